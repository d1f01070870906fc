import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tsdb
from tests.naive import dtw as naive
from tests.naive import windows as naive_windows
from tests.search.data import last_search
from tests.search.differential import FIND, check_every_form, every_window
from tsdb.kernels.normalize import normalized
from tsdb.search import greedy, guessing, subsequences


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


@pytest.mark.parametrize("guess", [0.5, 2.0, 3.0])
def test_a_guess_that_is_too_low_loses_nothing(con, monkeypatch, guess):
    """The windows at 0 and 6 would both be within 2, but that at 3 displaces them."""
    monkeypatch.setattr(guessing.Guesser, "__iter__", lambda _: iter([guess]))
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=0)")
    con.insert("t", [[2, 50, -50, 0, 50, -49, 0, 50, -50, 2, *[900] * 10, 3, 50, -50, 0]])
    assert con.execute("SELECT distance, start FROM dtw_find('[0,50,-50,0]', 2)").fetchall() == [
        (1, 3),
        (3, 20),
    ]


@pytest.mark.parametrize("mode", ["none", "zscore", "shared"])
@pytest.mark.parametrize("cycles", [1.5, 9])
def test_rare_events_at_the_very_end_are_measured_first(con, rng, monkeypatch, mode, cycles):
    """Or most windows would be warped before any was known to be a good match. They come back to back."""
    monkeypatch.setattr(guessing, "_PILOT_FROM", 1 << 16)
    series, times = rng.normal(size=(120_000, 2)).cumsum(axis=0), np.linspace(0, 2 * np.pi * cycles, 128)
    query = np.c_[np.sin(times), np.cos(times)] * np.hanning(128)[:, None] * 5 + series[-1]
    starts = [119_600, 119_730, 119_861]
    for start in starts:
        series[start : start + 128] = query + rng.normal(scale=0.1, size=query.shape)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels=2, normalize={mode})")
    con.insert("t", [series])
    found = con.execute(FIND, [query, 3, "10%", None, 0]).fetchall()
    assert last_search(con)["dtw_computed"] < len(series) / 20
    assert found == con.execute(FIND, [query, None, "10%", found[-1][0], 0]).fetchall()
    assert np.abs(np.sort([start for *_, start in found]) - starts).max() < 12


def test_short_rows_far_apart_in_level_are_bounded_as_one_row_is(con, rng, monkeypatch):
    monkeypatch.setattr(subsequences, "_LOT_VALUES", 7001)
    rows = rng.normal(size=(600, 40)).cumsum(axis=1) + rng.normal(scale=1e4, size=(600, 1))
    rows[[5, 300, 599]] = rows[17]  # Ties, which pages do not keep in the order of their ids.
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore)")
    con.insert("t", rows)
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    query = rows[17, 9:33] + rng.normal(scale=0.1, size=24)
    windows = normalized(sliding_window_view(rows, 24, axis=1).reshape(-1, 24, 1))
    distances = naive.dtw_many(normalized(query[:, None]), windows, 2).tolist()
    expected = naive.greedy([(d, at // 17 + 1, at % 17) for at, d in enumerate(distances)], 24, k=9)
    for k in 9, 2:
        assert con.execute(FIND, [query, k, 2, None, 0]).fetchall() == expected[:k]
    assert last_search(con)["series_read"] < len(distances) / 10


@pytest.mark.parametrize("overlap", [0, 0.3, 1])
def test_matches_of_many_lengths_settle_across_reels(con, rng, monkeypatch, overlap):
    monkeypatch.setattr(subsequences, "_LOT_VALUES", 23)
    rows = {1: rng.integers(3, size=150).astype(float), 2: rng.normal(size=60)}
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", list(rows.values()))
    query = [0.0, 1, 2, 2, 1, 0, 1]
    windows = [window for window in naive_windows.windows(rows, query, 1, "none", stretch=2) if window[0] < 2]
    sql = """SELECT distance, id, start, stop FROM dtw_find(?, ?, 't', 1)
             WHERE max_distance = ? AND overlap = ? AND stretch = 2"""
    for k in None, 5:
        found = con.execute(sql, [query, k, max(windows)[0], overlap]).fetchall()
        assert found == naive_windows.greedy(windows, overlap, k)


@pytest.mark.parametrize("duration", [0.5, 0.8, 1.5, 2])
def test_an_event_at_another_speed_is_found_first(con, rng, duration):
    series, length = rng.normal(scale=0.1, size=6000).cumsum(), round(120 * duration)
    query = np.sin(np.linspace(1, 4, 120) ** 2)
    series = np.insert(series, 4000, series[4000] + naive_windows.resample(query[:, None], length)[:, 0])
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, band='5%')")
    con.insert("t", [series])
    start, stop = con.execute("SELECT start, stop FROM dtw_find(?, 1) WHERE stretch = 2", [query]).fetchone()
    assert abs(start - 4000) + abs(stop - 4000 - length) <= length / 10


def test_a_window_exactly_at_a_limit_counts(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, band=0)")
    query = np.array([0.0, 1, 3, 1, -5]) + 1e9
    con.insert("t", [query, query + 1, 2 * query - 1e9, (query + 1e9) / 2, query - 2, np.full(5, 1e9)])
    sql = "SELECT id FROM dtw_find(?, 9) WHERE max_scale = ? AND max_shift = ? ORDER BY id"
    for values, scale, shift, expected in [
        (query, 1, 0, [1]), (query, 1, 1, [1, 2]), (query, 2, 0, [1, 3, 4]), (query, 1.99, None, [1, 2, 5]),
        (query, None, 0.5, [1, 3, 4, 6]), (np.zeros(5), 1e6, None, [6]),
    ]:  # fmt: skip
        assert [row for (row,) in con.execute(sql, [values, scale, shift])] == expected


def test_only_the_part_between_since_and_until_is_read(con, rng):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(timed=true, band=2)")
    series = rng.normal(size=200_000)
    con.insert("t", [series], first_time=["2024-01-01"], step=[0.5])
    sql = "SELECT start, start_time FROM dtw_find(?, 1) WHERE since = ? AND until = ?"
    query, since = series[172_800:172_820], "2024-01-02"
    assert con.execute(sql, [query, since, "2024-01-02 00:00:10"]).fetchall() == [
        (172_800, f"{since} 00:00:00")
    ]
    assert (last_search(con)["candidates"], last_search(con)["bytes_read"] <= 20 * 8) == (1, True)
    assert con.execute(sql, [query, since, "2024-01-02 00:00:09.5"]).fetchall() == []


@pytest.mark.parametrize(
    "argument",
    ["stretch = 0.5", "stretch = 11", "stretch = 'x'", "max_scale = 0.9", "max_shift = -1", "until = 1.5"],
)
def test_a_bad_argument_is_named(con, argument):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    with pytest.raises(tsdb.ProgrammingError, match=f"^{argument.split()[0]} must be"):
        con.execute(f"SELECT * FROM dtw_find('[1,2]', 1) WHERE {argument}")


def test_too_many_values_over_all_the_lengths_are_refused(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    with pytest.raises(tsdb.DataError, match=r"15 lengths have .* past the limit"):
        con.execute("SELECT * FROM dtw_find(?, 1) WHERE stretch = 2", [np.zeros(200_000)])
