"""Batches of Euclidean queries, answered by a matrix product where the index leaves too many rows."""

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.search.data import KINDS, as_compared, awkward, last_search
from tests.search.differential import MODES, check_counters
from tsdb.search import crowds


@pytest.fixture
def in_crowds(monkeypatch):
    """However small the batch. Returns the number of queries that each search has given them."""
    counts, search = [], crowds.nearest_in_crowds

    def counted(index, selection, queries, *others):
        counts.append(len(queries))
        return search(index, selection, queries, *others)

    monkeypatch.setattr(crowds, "_LEAST_WORK", 0)
    monkeypatch.setattr(crowds, "nearest_in_crowds", counted)
    return counts


def matches(found):
    return [list(zip(ids.tolist(), distances.tolist())) for ids, distances in zip(*found)]


@pytest.mark.parametrize("seed", range(len(KINDS) * len(MODES)))
def test_crowds_give_the_naive_answers(con, in_crowds, monkeypatch, seed):
    monkeypatch.setattr(crowds, "is_quicker", lambda *_: True)
    monkeypatch.setattr(crowds, "_MOST", 40)
    rng, kind, mode = np.random.default_rng(seed), KINDS[seed % len(KINDS)], MODES[seed // len(KINDS)]
    length, channels = rng.choice([1, 5, 16, 37]), rng.choice([1, 3])
    dtype = rng.choice(["float32", "float64"])
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels}, dtype={dtype}, normalize={mode})")
    batch = [awkward(rng, kind, length, channels).astype(dtype) for _ in range(370)]
    con.insert("t", batch[:300])
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    con.executemany("INSERT INTO t(series) VALUES (?)", [[series] for series in batch[300:310]])
    con.execute("DELETE FROM t WHERE id % 7 = 0")
    rows = {row: as_compared(con, batch[row - 1], mode) for row in range(1, 311) if row % 7}
    queries, k = batch[295:], int(rng.choice([1, 4, 400]))

    everyone = matches(con.knn("t", queries, k, 0))
    check_counters(con)
    some = matches(con.knn("t", np.array(queries), k, 0, among=range(200, 305)))
    assert in_crowds == [len(queries) - crowds.PILOTS] * 2
    for number in range(0, len(queries), 9):
        expected = naive.nearest(as_compared(con, queries[number], mode), rows, 0)
        assert everyone[number] == expected[:k]
        assert some[number] == [match for match in expected if 200 <= match[0] < 305][:k]


@pytest.mark.parametrize("noise", [1e-9, 1e-4, 1e-2])
def test_float32_loses_no_near_tie(con, rng, in_crowds, noise):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    shapes = rng.normal(size=(2, 256))
    batch = shapes[np.arange(460) % 2] + noise * rng.normal(size=(460, 256))
    con.insert("t", batch[:400])
    sql = "SELECT id, dtw(?, series, 0) AS d FROM t ORDER BY d, id LIMIT 3"
    found = matches(con.knn("t", batch[400:], 3, 0))
    assert in_crowds
    assert found[-8:] == [con.execute(sql, [query]).fetchall() for query in batch[-8:]]


def test_crowds_are_only_for_euclidean_queries_that_the_index_fails(con, rng, in_crowds):
    noise = rng.normal(size=(3000, 64))
    for name, batch in ("noise", noise), ("levels", noise + np.arange(3000)[:, None]):
        con.execute(f"CREATE VIRTUAL TABLE {name} USING tsdb()")
        con.insert(name, batch)
    con.knn("levels", noise[:40] + 99, 1, 0)
    con.knn("noise", noise[:40] + 0.5, 2, 1)
    con.knn("noise", noise[:40, 1:], 2, 0)
    assert not in_crowds
    con.knn("noise", rng.normal(size=(40, 64)), 2, "1%")
    assert in_crowds == [40 - crowds.PILOTS]
    assert last_search(con)["dtw_computed"] < 0.02 * 40 * 3000

    con.execute("INSERT INTO noise(series) VALUES (?)", [noise[0, 1:]])
    assert con.knn("noise", np.tile(np.r_[noise[0, 1], noise[0, 1:]], (40, 1)), 1, 0)[0][-1] == 3001


def test_a_crowd_reports_progress_and_can_be_stopped(rng, in_crowds):
    con = tsdb.connect(":memory:", threads=1)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(dtype=float32)")
    con.insert("t", rng.normal(size=(4000, 256)))
    con.on_progress(lambda task, done, total: in_crowds and crowds.PILOTS < done < total and con.interrupt())
    with pytest.raises(tsdb.OperationalError, match="interrupted"):
        con.knn("t", rng.normal(size=(1500, 256)), 1, 0)
    con.close()
