"""Narrow storage changes nothing that can be seen, and no part of a page is used unverified."""

import ctypes
from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.search.data import as_compared, last_search
from tests.store.helpers import contents, problems, sidecar_of, used
from tsdb.kernels.pages.format import HEAD_AT
from tsdb.store.sidecar.mapping import MappedPin


def readings(rng, count, length, channels=1, digits=0):
    """As an instrument gives them. Rounding leaves some -0.0."""
    return np.round(rng.normal(size=(count, length, channels)).cumsum(axis=1) * 3 / 10**digits, digits)


def plans(con):
    pages = con._guard.session.catalog.collection("t").pages
    return {key: pages[key].form.plan for (key,) in con.execute("SELECT key FROM tsdb_1_pages")}


@pytest.mark.parametrize(
    ("dtype", "mode", "channels", "digits"),
    [
        ("float64", "none", 1, 0),
        ("float32", "zscore", 1, 0),
        ("float32", "none", 3, 2),
        ("float64", "shared", 2, 3),
    ],
)
def test_narrow_pages_among_plain_ones(con, rng, tmp_path, dtype, mode, channels, digits):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(dtype={dtype}, normalize={mode}, channels={channels})")
    rows = readings(rng, 1100, 42, channels, digits).astype(dtype)
    rows[7] *= np.pi
    rows = [row[: 40 + number % 3] for number, row in enumerate(rows)]
    query = rows[3] + rng.normal(size=rows[3].shape) / 10**digits
    compared = {row: as_compared(con, series, mode) for row, series in enumerate(rows, 1)}
    nearest = naive.nearest(as_compared(con, query, mode), compared, 4)[:40]
    with con:
        con.insert("t", rows[:600])
        con.insert("t", rows[600:])
    for _ in "as loaded", "merged":
        assert sorted(plan.narrow for plan in plans(con).values())[:2] == [0, 1]
        assert contents(con) == {row: series.tobytes() for row, series in enumerate(rows, 1)}
        for strategy in "index", "scan":
            sql = "SELECT * FROM dtw_knn(?, 40, 't', 4) WHERE strategy = ?"
            assert con.execute(sql, [query, strategy]).fetchall() == nearest
        found = con.execute("SELECT id, start, distance FROM dtw_find(?, 1, 't', 2)", [rows[900][9:33]])
        assert found.fetchall() == [(901, 9, 0)]
        (block,) = con._guard.session.catalog.collection("t").blocks(np.arange(1, 1101, 3))
        assert block.values.tobytes() == np.array(rows[::3]).tobytes()
        assert problems(con) == []
        con.optimize()


@pytest.mark.parametrize(("dtype", "channels"), [("float64", 1), ("float32", 3)])
def test_narrow_chunks_among_plain_ones(con, rng, dtype, channels):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(dtype={dtype}, channels={channels})")
    whole = readings(rng, 1, 50_000, channels, 1)[0].astype(dtype)
    whole[20_000] *= np.pi
    con.insert("t", [whole[:35_000]])
    con.append("t", 1, whole[35_000:])
    kinds = [narrow for (narrow,) in con.execute("SELECT narrow FROM tsdb_1_chunks WHERE key ORDER BY start")]
    assert kinds.count(0) == 1 < len(kinds)
    assert contents(con) == {1: whole.tobytes()}
    for start in 100, 8150, 19_990, 49_930:
        sql = "SELECT start, distance FROM dtw_find(?, 1, 't', 3)"
        assert con.execute(sql, [whole[start : start + 64]]).fetchall() == [(start, 0)]
    assert problems(con) == []


@pytest.mark.parametrize(("shape", "most"), [((4096, 256), 3.6), ((1, 1 << 21), 2.2)])
def test_counts_take_little_room(path, rng, shape, most):
    with closing(tsdb.connect(path)) as con, con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", rng.integers(-(2**15), 2**15, shape, np.int16))
    assert path.stat().st_size + used(sidecar_of(path)) <= most * np.prod(shape)


@pytest.mark.parametrize("part", ["head", "fine", "record", "checksum"])
@pytest.mark.parametrize("scale", [1, np.pi])
def test_each_part_of_a_page_is_verified_before_it_is_used(path, rng, part, scale):
    rows = readings(rng, 256, 48) * scale
    near = "SELECT count(*) FROM dtw_range(?, 1e4, 't', 2)"  # It needs every part.
    with closing(tsdb.connect(path)) as con, con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", rows)
        ((key, plan),), values = plans(con).items(), con._guard.session.store.values
        start = values.sidecar.locate(key)[key]
        assert con.execute(near, [rows[0]]).fetchone() == (256,)
    record = plan.records_at + 200 * plan.stride
    at = {"head": HEAD_AT, "fine": plan.records_at - 1, "record": record + 60, "checksum": record - 1}[part]
    stored = bytearray(sidecar_of(path).read_bytes())
    stored[start + at] ^= 1
    sidecar_of(path).write_bytes(stored)

    readers = [lambda con: con.execute(near, [rows[0]]).fetchall()]
    if at >= plan.records_at:
        readers += contents, lambda con: con.execute("SELECT * FROM dtw_find(?, 1)", [rows[0, :9]]).fetchall()
    with closing(tsdb.connect(path)) as con:
        for read in [*readers, lambda con: con.backup(path.with_name("copy"))]:
            with pytest.raises(tsdb.DatabaseError, match=f"value {key} fails its checksum"):
                read(con)
        assert problems(con)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cold_search_announces_what_it_counts_and_finds_the_same(path, rng, monkeypatch, threads):
    rows, announced = rng.normal(size=(30_000, 64)).cumsum(axis=1), []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    def advise(start, size, advice):
        announced.append(size)
        return 0

    with closing(tsdb.connect(path, threads=threads)) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", [*rows, *rows[:700, :50]])
        con._guard.session.store.values.pin().announcer = ctypes.cast(advise, ctypes.c_void_p).value, 0
        for strategy, k in ("index", 5), ("index", 500), ("scan", 5):
            sql, values = (
                "SELECT * FROM dtw_knn(?, ?, 't', 16) WHERE strategy = ?",
                [rows[0] + 1, k, strategy],
            )
            monkeypatch.setattr(MappedPin, "is_cold", lambda _: False)
            warm = con.execute(sql, values).fetchall()
            assert not announced
            monkeypatch.setattr(MappedPin, "is_cold", lambda _: True)
            assert con.execute(sql, values).fetchall() == warm
            assert sum(announced) == last_search(con)["bytes_read"] > 0
            announced.clear()
        assert con.execute("SELECT series FROM t WHERE id = 9").fetchone()[0].tobytes() == rows[8].tobytes()
