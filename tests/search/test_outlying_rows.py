"""dtw_outliers, bit for bit against a loop over every pair of rows."""

import numpy as np
import pytest

import tsdb
from tests.naive import profile as naive
from tests.search.data import KINDS, as_compared, awkward, last_search


def outliers(con, k, **named):
    where = " AND ".join(f"{name} = :{name}" for name in named) or "1"
    return con.execute(f"SELECT id, score FROM dtw_outliers(:k) WHERE {where}", {"k": k, **named}).fetchall()


def check_random_case(con, seed):
    rng = np.random.default_rng(seed)
    kind, mode = KINDS[seed % len(KINDS)], rng.choice(["none", "zscore", "shared"])
    size, channels, ragged = rng.choice([1, 7, 17]), rng.choice([1, 3]), rng.random() < 0.3
    band = [0, 2, "full", "20%" if ragged else "itakura"][rng.integers(4)]
    lengths = size + ragged * rng.integers(2, size=rng.choice([12, 70]))
    rows = [awkward(rng, kind, length, channels) for length in lengths]
    con.execute("DROP TABLE IF EXISTS t")
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(normalize={mode}, channels={channels}, band='{band}')")
    con.insert("t", [tsdb.pack(row) for row in rows])
    compared = {row: as_compared(con, series, mode) for row, series in enumerate(rows, 1)}

    expected = naive.outliers(compared, band, 5)
    for k in 1, 8, None:
        assert outliers(con, k) == expected[:k]
    neighbors, normal = (
        int(rng.integers(1, 5)),
        set((1 + rng.permutation(len(rows))[: rng.integers(4, 12)]).tolist()),
    )
    expected = naive.outliers(compared, band, neighbors, normal)
    assert outliers(con, 6, neighbors=neighbors, normal=tsdb.ids(normal)) == expected[:6]
    odd = [(row, score) for row, score in expected if row % 2]
    among = tsdb.ids(range(1, 99, 2))
    assert outliers(con, 3, neighbors=neighbors, normal=tsdb.ids(normal), among=among) == odd[:3]


@pytest.mark.parametrize("seed", range(9))
def test_awkward_rows(con, seed):
    check_random_case(con, seed)


def test_most_rows_in_pages_need_no_search(con, rng):
    rows = rng.normal(size=(5000, 32)).cumsum(axis=1)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, band=2)")
    con.insert("t", rows)
    con.execute("DELETE FROM t WHERE id % 10 = 0")
    ids = np.flatnonzero(np.arange(1, 5001) % 10) + 1
    scores = con.knn("t", rows[ids - 1], 6)[1][:, -1]
    reports = []
    con.on_progress(lambda *report: reports.append(report))
    assert outliers(con, 10) == sorted(zip(ids, scores), key=lambda pair: -pair[1])[:10]
    assert {task for task, *_ in reports} == {"dtw_outliers"}
    assert reports[-1][1] == reports[-1][2]
    entry = last_search(con)
    assert entry["function"] == "dtw_outliers"
    assert 10 <= entry["candidates"] / len(ids) < len(ids) / 5


def test_windows_of_noise_are_bounded_by_those_cut_beside_them(con, rng):
    rows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=3063), 64)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=4)")
    con.insert("t", rows)
    scores = con.knn("t", rows, 6)[1][:, -1]
    assert outliers(con, 5) == sorted(enumerate(scores, 1), key=lambda pair: -pair[1])[:5]
    assert last_search(con)["candidates"] / len(rows) < len(rows) / 5


def test_shuffled_windows_of_noise_are_bounded_by_what_searches_find(con, rng):
    rows = rng.permutation(np.lib.stride_tricks.sliding_window_view(rng.normal(size=3063), 64))
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=4)")
    con.insert("t", rows)
    scores = con.knn("t", rows, 3)[1][:, -1]
    expected = sorted(enumerate(scores, 1), key=lambda pair: -pair[1])
    assert outliers(con, 5, neighbors=2) == expected[:5]
    among, normal = tsdb.ids(range(1, 2500)), tsdb.ids(range(1, 3001))
    found = outliers(con, 5, neighbors=2, among=among, normal=normal)
    assert found == [(row, score) for row, score in expected if row < 2500][:5]


def test_refusals(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(dtype=float32)")
    assert outliers(con, 1) == []
    con.insert("t", [np.zeros(2_100_000, np.float32), np.zeros(9, np.float32)])
    for named, message in [
        ({}, "with 5 others, but has 2 in all; give a lower value of neighbors, or use dtw_discords"),
        ({"neighbors": 0}, "neighbors must be an integer from 1"),
        ({"normal": 3}, "normal must be a JSON array"),
        ({"neighbors": 1}, "past dtw_outliers' limits"),
        ({"neighbors": 1, "band": "itakura"}, "needs equal lengths"),
    ]:
        with pytest.raises(tsdb.DatabaseError, match=message):
            outliers(con, 1, **named)
