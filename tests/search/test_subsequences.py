import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tsdb
from tests.naive import dtw as naive
from tests.search.data import last_search
from tests.search.differential import FIND, check_every_form, every_window
from tsdb.search import greedy, subsequences


def windows_of(series, size):
    return sliding_window_view(naive.shaped(series), size, axis=0).swapaxes(1, 2)


@pytest.mark.parametrize(("size", "band", "channels"), [(128, "10%", 1), (203, 4, 1), (70, "full", 2)])
def test_longer_queries(con, rng, size, band, channels):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, channels={channels})")
    series = rng.normal(size=(1500, channels)).cumsum(axis=0)
    series[400:700] = series[400]
    con.insert("t", [series])
    check_every_form(con, rng, {1: series}, rng.normal(size=(size, channels)).cumsum(axis=0), band, "zscore")


@pytest.mark.parametrize("cliff", [1e9, 1e100])
def test_quiet_windows_after_a_cliff_are_still_told_apart(con, rng, cliff):
    """Running sums that have held the cliff keep nothing of what follows it."""
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore)")
    quiet = rng.normal(size=(3, 200)).cumsum(axis=1)
    series = np.r_[quiet[0] + cliff, quiet[1] * 1e-6, cliff, -cliff, quiet[2], [0.1] * 60, quiet[0] + 1e9]
    con.insert("t", [series])
    for query in quiet[1, 5:29], quiet[2, :24], np.ones(24):
        check_every_form(con, rng, {1: series}, query, 2, "zscore")


@pytest.mark.parametrize(
    ("mode", "channels", "dtype", "threads"),
    [("none", 1, "float32", 1), ("zscore", 1, "float64", 3), ("shared", 3, "float64", 2)],
)
def test_a_long_row_built_by_appends(path, rng, mode, channels, dtype, threads):
    size, length = 12, 140_000 // channels
    series = rng.normal(size=(length, channels)).cumsum(axis=0).astype(dtype)
    query = rng.normal(size=(size, channels)).cumsum(axis=0)
    # Near copies lie across powers of two, where chunks and threads' stretches end, and at both ends.
    for start in 0, 2**13 - 8, 2**14 - 9, 2**16 // channels - 1, 2**17 // channels, length - size:
        series[start : start + size] = query + rng.normal(scale=0.05, size=query.shape)
    con = tsdb.connect(path, threads=threads)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels}, dtype={dtype}, normalize={mode})")
    first, *rest = np.split(series, [10, 900, 5000, 5001, 30_000, length - 20, length - 5])
    con.insert("t", [first])
    for part in rest:
        con.append("t", 1, part)

    windows = np.concatenate([query[None], windows_of(series, size)])
    if mode != "none":
        windows = windows - windows.mean(axis=1, keepdims=True)
        windows /= np.sqrt((windows**2).mean(axis=1 if mode == "zscore" else (1, 2), keepdims=True))
    distances = naive.dtw_many(windows[0], windows[1:], 2)
    radius = np.sort(distances)[3000:3002].mean()
    near = [(distances[start], 1, start) for start in np.flatnonzero(distances <= radius).tolist()]
    for k, max_distance, overlap in (1, None, 0), (40, None, 0), (None, radius, 0), (200, radius, 0.75):
        found = con.execute(FIND, [query, k, 2, max_distance, overlap]).fetchall()
        np.testing.assert_allclose(found, naive.greedy(near, size, overlap, k), rtol=1e-9)
        io = last_search(con)
        assert io["candidates"] == len(distances)
        assert io["bytes_read"] >= series.nbytes
        assert len(found) <= io["dtw_computed"] < len(distances)
    con.close()


@pytest.mark.parametrize("mode", ["none", "zscore"])
def test_ties_all_along_a_long_row_go_by_position(con, mode):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(normalize={mode})")
    con.insert("t", [np.full(70_000, 0.1), np.full(30, 0.1)])
    assert con.execute(FIND, [[0.1] * 9, 3, 1, None, 0]).fetchall() == [(0, 1, 0), (0, 1, 9), (0, 1, 18)]
    expected = [(0, row, at) for row, length in ((1, 70_000), (2, 30)) for at in range(0, length - 8, 9)]
    assert con.execute(FIND, [[0.1] * 9, None, 1, 0, 0]).fetchall() == expected


def test_a_slope_down_to_the_best_window_is_settled_from_its_end(con):
    """Every window is beaten by the next, so nothing can be decided until the last."""
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=0)")
    con.insert("t", [np.arange(70_003.0)[::-1]])
    found = con.execute("SELECT start FROM dtw_find('[3,2,1,0]') WHERE max_distance = 1e9").fetchall()
    assert found == [(start,) for start in range(69_999, -1, -4)]


def test_one_event_is_reported_once_with_its_place(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, band=1)")
    con.insert("t", [[0, 0, 1, 3, 1, 0, 0, 0, 0, 2, 6, 2, 0, 0]])
    sql = """SELECT start, stop, ts_json(excerpt), start_time FROM dtw_find('[0,1,3,1,0]')
             WHERE max_distance = ? AND overlap = ? ORDER BY start"""
    events = [(1, 6, "[0.0,1.0,3.0,1.0,0.0]", None), (8, 13, "[0.0,2.0,6.0,2.0,0.0]", None)]
    assert con.execute(sql, [0.01, 0]).fetchall() == con.execute(sql, [0.95, 0]).fetchall() == events
    assert [start for start, *_ in con.execute(sql, [0.95, 1])] == [0, 1, 2, 7, 8, 9]


@pytest.mark.parametrize("step", [1, -1])
def test_a_late_match_knocks_out_two_earlier_ones(con, step):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=0)")
    series, query = np.full(24, 900.0), np.array([0.0, 50, -50, 0])
    series[:10], series[20:] = [2, 50, -50, 0, 50, -49, 0, 50, -50, 2], [3, 50, -50, 0]
    con.insert("t", [series[::step]])
    found = con.execute("SELECT distance, start FROM dtw_find(?, 2)", [query[::step]]).fetchall()
    assert found == ([(1, 3), (3, 20)] if step == 1 else [(1, 17), (3, 0)])


def test_no_window_gives_no_rows(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    assert con.execute("SELECT * FROM dtw_find('[1,2,3]', 1)").fetchall() == []
    con.insert("t", [[1, 2]])
    for arguments in "'[1,2,3]', 1", "'[1]', 0", "NULL, 1", "'[1]', 1, 't', 0, '[]'":
        assert con.execute(f"SELECT * FROM dtw_find({arguments})").fetchall() == []


@pytest.mark.parametrize("shape", ["flat", "up", "down", "saw", "noise"])
def test_matches_settle_across_many_small_stretches(con, rng, monkeypatch, shape):
    """Ties and slopes chain each match to the one before, but must not make each pass go over them all."""
    ranked, take = [], greedy.take_greedily
    monkeypatch.setattr(subsequences, "_LOT_VALUES", 20)
    monkeypatch.setattr(subsequences, "_MOST_WITNESSES", 0)
    monkeypatch.setattr(greedy, "take_greedily", lambda *a: ranked.append(len(a[-1])) or take(*a))
    ramp = np.arange(1200.0)
    series = {"flat": 0 * ramp, "up": ramp, "down": ramp[::-1], "saw": ramp % 37, "noise": rng.random(1200)}
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", [series[shape]] * 2)
    windows = every_window(con, dict.fromkeys((1, 2), series[shape]), np.zeros(7), 0, "none")
    for k, overlap in (None, 0), (None, 0.5), (40, 0):
        ranked.clear()
        found = con.execute(FIND, [np.zeros(7), k, 0, 1e9, overlap]).fetchall()
        assert found == naive.greedy(windows, 7, overlap, k)
        assert sum(ranked) < 4 * len(windows)
        assert shape == "down" or max(ranked) < 150
        io = last_search(con)
        assert io["series_read"] + io["pruned_paa"] >= io["candidates"]
