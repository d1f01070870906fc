"""Damage gives an error that names it, or changes no answer."""

import gc
import mmap
import os
import shutil
import struct
from contextlib import closing, suppress

import apsw
import lmdb
import numpy as np
import pytest

import tsdb
from tests.store.helpers import (
    build,
    contents,
    files_of,
    numbered,
    problems,
    sidecar_of,
    survives,
    used,
    walks,
)
from tsdb.kernels.pages.checksums import seal_page
from tsdb.store.parts.pages import sealed
from tsdb.store.values import checksum

ROWS = walks(600)
QUERY = walks(1, seed=1)[0]


def nearest(con, strategy=None):
    sql = "SELECT * FROM dtw_knn(?, 2000, 't', 1) WHERE strategy = ?"
    return con.execute(sql, [QUERY, strategy]).fetchall()


def cut(file, size):
    os.truncate(file, size if size >= 0 else file.stat().st_size + size)


def flip(file, position, mask=1):
    with open(file, "r+b") as opened:
        opened.seek(position)
        byte = opened.read(1)[0]
        opened.seek(position)
        opened.write(bytes([byte ^ mask]))


HARMS = {
    "missing": (lambda file: file.unlink(), "is missing"),
    "emptied": (lambda file: cut(file, 0), "is empty"),
    "cut in its first page": (lambda file: cut(file, 100), "truncated"),
    "halved": (lambda file: cut(file, used(file) // 2), "truncated"),
    "cut by a byte": (lambda file: cut(file, used(file) - 1), "truncated"),
    "text": (lambda file: file.write_text("not a database\n" * 10**5), "does not begin as"),
    "foreign, copied": (
        lambda file: shutil.copy(file.with_name("foreign.db-lmdb"), file),
        "another database",
    ),
    "foreign, moved": (lambda file: file.with_name("foreign.db-lmdb").replace(file), "another database"),
    "older, copied": (lambda file: shutil.copy(file.with_name("older"), file), "is older"),
    "older, moved": (lambda file: file.with_name("older").replace(file), "is older"),
    "flipped": (lambda file: flip(file, file.read_bytes().index(ROWS[7].tobytes())), "fails its checksum"),
}


@pytest.mark.parametrize("while_open", [False, True])
@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_sidecar_is_named_until_it_is_restored(path, harm, while_open):
    build(path.with_name("foreign.db"), walks(2000, seed=1))
    build(path, ROWS[:300])
    shutil.copy(file := sidecar_of(path), path.with_name("older"))
    with closing(tsdb.connect(path)) as con, con:
        con.insert("t", ROWS[300:])
        expected = nearest(con)
    good, (damage, message) = file.read_bytes(), HARMS[harm]
    os.utime(file, (0, 0))  # Clocks are coarse.

    def use():
        con = tsdb.connect(path)
        if while_open:
            nearest(con)
        with suppress(OSError):
            damage(file)
        if file.exists() and file.read_bytes() == good:
            assert while_open and os.name == "nt", "only Windows protects a file that is in use"
            assert (nearest(con), problems(con)) == (expected, [])
            return
        writes = [] if harm == "flipped" else [lambda con: con.insert("t", ROWS)]
        for work in (
            nearest,
            contents,
            *writes,
            lambda con: con.backup(path.with_name("copy")),
            type(con).optimize,
        ):
            with pytest.raises(tsdb.DatabaseError, match=f"test.db-lmdb .*{message}"):
                work(con)
            con.rollback()
        assert any(message in problem for problem in problems(con))
        path.with_name("good").write_bytes(good)
        if os.name == "nt" and harm.startswith(("foreign", "older", "flipped")):  # It is mapped.
            con.close()
            gc.collect()
            con = tsdb.connect(path)
        path.with_name("good").replace(file)
        assert (nearest(con), problems(con)) == (expected, [])

    assert survives(use)


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be replaced")
def test_a_commit_fails_if_its_pages_went_to_a_deleted_file(con, path):
    build(path, ROWS)
    shutil.copy(sidecar_of(path), older := path.with_name("older"))
    con.insert("t", ROWS)
    older.replace(sidecar_of(path))
    with pytest.raises(tsdb.DatabaseError, match="is older"):
        con.commit()
    assert (contents(con), problems(con)) == (numbered(ROWS), [])


def test_newer_formats_are_named(path):
    build(path, ROWS)
    with closing(lmdb.open(str(sidecar_of(path)), subdir=False)) as env, env.begin(write=True) as transaction:
        transaction.put(bytes(8), b"tsdbpage" + struct.pack("<I", 98) + bytes(100))
    with closing(tsdb.connect(path)) as con:
        with pytest.raises(tsdb.DatabaseError, match="db-lmdb has format version 98"):
            nearest(con)
        con.executescript("DROP TABLE tsdb_catalog; UPDATE tsdb_store SET format = 99")
        for sql in "SELECT * FROM t", "CREATE VIRTUAL TABLE u USING tsdb()":
            with pytest.raises(tsdb.DatabaseError, match="db has format version 99"):
                con.execute(sql)


def test_what_a_newer_release_declares_is_not_called_damage(path):
    build(path, ROWS, "band=3")
    with closing(apsw.Connection(str(path))) as plain:
        plain.execute("""UPDATE tsdb_catalog SET definition = json_set(definition, '$.settings.tides', 1)""")
        with closing(tsdb.connect(path)) as con, pytest.raises(tsdb.DatabaseError, match="newer.*'tides'"):
            nearest(con)
        plain.execute("""PRAGMA writable_schema = ON; UPDATE tsdb_store SET format = format + 1;
            UPDATE sqlite_schema SET sql = replace(sql, 'band', 'tides') WHERE name = 't'""")
    with closing(tsdb.connect(path)) as con, pytest.raises(tsdb.DatabaseError, match="newer.*upgrade tsdb"):
        contents(con)


def survives_flips(path, flips):
    """Read, check and write with each (position, mask) flipped. A write may fail, but never mislead."""
    files = {file: file.read_bytes() for file in files_of(path)}
    *_, holder = files
    with closing(tsdb.connect(path)) as con:
        stored, ranked = contents(con), nearest(con)

    def use():
        for position, mask in flips:
            for file, good in files.items():
                file.write_bytes(good)
            flip(holder, position, mask)
            print(position, mask, flush=True)
            with closing(tsdb.connect(path, threads=1)) as con:
                con.execute("PRAGMA synchronous = OFF")
                found = problems(con)
                try:
                    assert nearest(con) == ranked
                    with con:
                        added = con.insert("t", ROWS[:260] + 1e6)
                        con.execute("DELETE FROM t WHERE id >= ?", [added[0]])
                    assert contents(con) == stored
                except tsdb.DatabaseError as error:
                    assert holder.name in str(error)
                    assert found

    return survives(use)


def test_flipped_bytes_in_values_and_in_lmdbs_own_pages(path, rng):
    build(path, ROWS)
    stored = np.fromfile(sidecar_of(path), np.uint8, used(sidecar_of(path))).reshape(-1, mmap.PAGESIZE)
    own = (stored[:, :8].copy().view("<u8") == np.arange(len(stored))[:, None]) & (stored[:, 10:11] != 4)
    positions = [*rng.choice(np.flatnonzero(own & (stored > 0)), 12), *rng.integers(stored.size, size=3)]
    assert survives_flips(path, [(int(at), 1 << int(rng.integers(8))) for at in positions])


def test_flipped_bytes_in_the_values_of_a_single_file(path, rng):
    build(path, ROWS, single_file=True)
    with closing(apsw.Connection(str(path))) as db:
        sql = "SELECT pgoffset FROM dbstat WHERE name = 'tsdb_values' AND pagetype = 'overflow'"
        starts = rng.choice([start for (start,) in db.execute(sql)], 8)
    # A disk page begins with the number of the next, which is SQLite's to check.
    positions = [path.read_bytes().index(ROWS[7].tobytes()[:16]), *(starts + rng.integers(4, 4096, size=8))]
    assert survives_flips(path, [(int(at), 1 << int(rng.integers(8))) for at in positions])


@pytest.mark.parametrize("size", [100, 5000, 200_000, -5000])
def test_a_single_file_that_is_cut_short(path, size):
    build(path, ROWS, single_file=True)
    cut(path, size)
    with pytest.raises(tsdb.DatabaseError, match="malformed|damaged"), closing(tsdb.connect(path)) as con:
        nearest(con)


def test_flipped_bytes_in_the_list_of_free_pages(path):
    """LMDB itself would abort, or put new values over live ones."""
    build(path, ROWS)
    stored, size = sidecar_of(path).read_bytes(), mmap.PAGESIZE
    _, root = max(
        struct.unpack_from("=Q", stored, at + 144) + struct.unpack_from("=Q", stored, at + 80)
        for at in (0, size)
    )
    oldest = root * size + struct.unpack_from("=H", stored, root * size + 16)[0]
    assert survives_flips(path, [(oldest + field, mask) for field in (8, 16, 24) for mask in (8, 64)])


EDITS = [
    *(f"UPDATE tsdb_1_pages SET {change} WHERE rows < 256" for change in (
        "key = key + 1", "span = 1", "length = 30000", "rows = 256", "rows = 'x'", "live = x'ff'",
        "live = NULL", "live = unhex(printf('%.64c', 'f'))", "live = zeroblob(32)",
        "outline = x'00'", "checksums = NULL", "plan = NULL", "plan = zeroblob(40)", "plan = 3",
        "outline = unhex(printf('%.*c', 2 * length(outline), 'f'))",
    )),
    *(f"UPDATE tsdb_1_runs SET {change}" for change in (
        "pages = 1", "pages = 1e15", "rows = 0", "live = 1", "live = -1", "stop = 1e18",
        "shapes = '[[1, 1e9]]'", "shapes = '[]'", "shapes = 'x'", "class = 2",
    )),
    *(f"UPDATE tsdb_1_rows SET {change}" for change in (
        "tsdb_place = tsdb_place + 1", "tsdb_place = tsdb_place + 200", "tsdb_place = 0",
        "tsdb_place = -1", "tsdb_place = -1073741824", "tsdb_place = 1 << 62", "tsdb_length = 1000000",
        "tsdb_length = -1",
    )),
    *(f"UPDATE tsdb_1_chunks SET {change}" for change in (
        "key = 1 WHERE key", "key = -1 WHERE key", "start = start - 9", "tail = 'text'", "tail = x'00'",
        "length = NULL", "length = 1 << 60", "length = -1", "length = length - 1", "narrow = NOT narrow",
    )),
    *(f"UPDATE tsdb_catalog SET definition = replace(definition, {change})" for change in (
        "'float64', 'object'", "'float64', 'float32'", "'s\": 1', 's\": 9'", "'none', 'zscore'", "'{', ''",
    )),
    *(f"DELETE FROM tsdb_{table}" for table in (
        "1_pages", "1_runs", "1_rows", "1_buffer", "1_chunks", "1_tree", "store", "catalog",
    )),
    "UPDATE tsdb_1_buffer SET series = substr(series, 1, 30)",
    "UPDATE tsdb_1_buffer SET series = 7",
    "UPDATE tsdb_1_tree SET low0 = high0",
    "UPDATE tsdb_1_tree_node SET data = CAST(x'00000033' || substr(data, 5) AS BLOB)",
    "UPDATE tsdb_1_tree_node SET data = CAST(x'0009' || substr(data, 3) AS BLOB)",
    "UPDATE tsdb_1_tree_node SET data = CAST(substr(data, 1, 52) || substr(data, 5, 2400) AS BLOB)",
    "UPDATE tsdb_store SET next_key = 2",
    "UPDATE tsdb_store SET format = 0",
    "UPDATE tsdb_store SET first_key = NOT first_key",
]  # fmt: skip
SIDECAR_EDITS = ["INSERT INTO tsdb_dead VALUES (0, 1 << 62, 0, 0)"]
SINGLE_FILE_EDITS = [
    *(f"UPDATE tsdb_values SET {change} WHERE id % 7 = 3" for change in (
        "piece = NULL", "piece = 7", "piece = substr(piece, 2)", "piece = zeroblob(length(piece))",
        "id = -id",
    )),
    "INSERT INTO tsdb_values VALUES (1 << 40, 0, x'00')",
    "DELETE FROM tsdb_values",
    "DROP TABLE tsdb_values",
]  # fmt: skip


def test_edits_to_the_tables_are_reported_and_steer_nothing_astray(path, small, single_file):
    build(path, ROWS)
    works = [
        nearest, contents, lambda con: nearest(con, "scan"), lambda con: con.knn("t", ROWS[:2], 3, 1),
        lambda con: con.execute("SELECT * FROM dtw_knn(?, 3, 't', 1, '[1, 300, 601]')", [QUERY]).fetchall(),
        lambda con: con.execute("INSERT INTO t(t) VALUES ('optimize')"),
    ]  # fmt: skip
    with closing(tsdb.connect(path)) as con:
        con.append("t", 5, np.ones(25))
        con.execute("INSERT INTO t(series) VALUES (?)", [QUERY])
        con.commit()
        for work in works:
            work(con)
        con.rollback()
    files = {file: file.read_bytes() for file in files_of(path)}

    def use():
        for edit in EDITS[::-4] + SINGLE_FILE_EDITS if single_file else EDITS + SIDECAR_EDITS:
            print(edit, flush=True)
            for file, good in files.items():
                file.write_bytes(good)
            with (
                closing(tsdb.connect(path, threads=1)) as warm,
                closing(tsdb.connect(path, threads=1)) as con,
            ):
                contents(warm)  # Values that this process has verified are not checked again.
                with closing(apsw.Connection(str(path))) as plain:
                    plain.execute(edit)
                assert problems(con)
                for work in works:
                    with suppress(tsdb.DatabaseError):
                        work(con)

    assert survives(use)


def test_a_forged_length_with_a_good_checksum_overruns_nothing(path):
    build(path, ROWS)
    with closing(tsdb.connect(path)) as con, con:
        collection = con._guard.session.catalog.collection()
        page, start = collection.pages[1], con._guard.session.store.values.sidecar.locate(1)[1]
        layout, plan, (size,), _ = page.form
        stored = np.memmap(sidecar_of(path), np.uint8, "r+", start, size)
        stored[plan.records_at + 11] ^= 0x40
        seal_page(np.asarray(stored), 1, layout, plan)
        checksums = sealed(
            1, page.form, checksum(1, stored.data).to_bytes(8, "little") + page.checksums[8:-8]
        )
        con.execute("UPDATE tsdb_1_pages SET checksums = ? WHERE key = 1", [checksums])
        del stored

    def use():
        con = tsdb.connect(path)
        assert len(nearest(con)) == len(ROWS)
        assert any("wrong length" in problem for problem in problems(con))
        con.insert("t", ROWS[:1])
        with pytest.raises(tsdb.DatabaseError, match="wrong length"):
            con.execute("INSERT INTO t(t) VALUES ('optimize')")

    assert survives(use)
