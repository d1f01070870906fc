"""dtw_discords and dtw_motifs, bit for bit against a loop over every pair of windows."""

from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.naive import profile as naive
from tests.search.data import KINDS, as_compared, awkward, last_search

COLUMNS = "id, start, distance, neighbor_id, neighbor_start"


def ask(con, function, size, k, **named):
    where = " AND ".join(f"{name} = :{name}" for name in named) or "1"
    sql = f"SELECT {COLUMNS} FROM {function}(:size, :k) WHERE {where}"
    return con.execute(sql, {"size": size, "k": k, **named}).fetchall()


def check_random_case(con, seed):
    rng = np.random.default_rng(seed)
    kind, mode = KINDS[seed % len(KINDS)], rng.choice(["none", "zscore", "shared"])
    size, channels = int(rng.choice([2, 5, 9, 17, 24, 37])), int(rng.choice([1, 1, 2, 3]))
    band = [0, 1, "15%", "full", "itakura", "itakura:1.2"][rng.integers(6)]
    count = rng.choice([1, 2, 6])
    rows = {
        row + 1: awkward(rng, kind, rng.integers(1, 160 // count + size), channels) for row in range(count)
    }
    if rng.random() < 0.3:  # Copies, which tie.
        rows[1] = np.tile(rows[1][: size + 3], (4, 1))
    con.execute("DROP TABLE IF EXISTS t")
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(normalize={mode}, channels={channels}, band='{band}')")
    con.insert("t", [tsdb.pack(row) for row in rows.values()])

    choices = {"since": 3, "until": 70, "min_deviation": 0.77 * float(np.median(np.std(rows[1], axis=0)))}
    named = {name: value for name, value in choices.items() if rng.random() < 0.25}
    pairs = naive.every_pair(rows, size, band, lambda window: as_compared(con, window, mode), **named)
    for k in 1, 3, 1000:
        assert ask(con, "dtw_discords", size, k, **named) == naive.discords(*pairs, size)[:k]
        assert ask(con, "dtw_motifs", size, k, **named) == naive.motifs(*pairs, size, rows)[:k]
    until = int(rng.integers(size, 50))
    assert (
        ask(con, "dtw_discords", size, 4, normal_until=until, **named)
        == naive.discords(*pairs, size, until)[:4]
    )


@pytest.mark.parametrize("seed", range(18))
def test_awkward_rows(con, seed):
    check_random_case(con, seed)


def test_a_row_of_several_tiles_with_flat_stretches(path, rng):
    series, size = np.round(3 * np.sin(np.arange(4300) / 3) + rng.normal(size=4300)), 6
    series[2040:2049] = 9  # Too short to be its own neighbour.
    series[4000:4200] = 2
    with tsdb.connect(path, threads=3) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, band=1)")
        con.insert("t", [series])
        places, distances = naive.every_pair({1: series}, size, 1, lambda w: as_compared(con, w, "zscore"))
        assert ask(con, "dtw_discords", size, 12) == naive.discords(places, distances, size, k=12)
        assert ask(con, "dtw_motifs", size, 5) == naive.motifs(places, distances, size, {1: series}, k=5)
    con.close()


def noiseless(kind, points, period):
    """Signals whose windows tie, exactly or but for rounding, with a glitch two thirds of the way along."""
    time, rng = np.arange(points), np.random.default_rng(points)
    series = {
        "sine": np.sin(2 * np.pi * time / period),
        "drifting sine": np.sin(time / period * 6.25),
        "square": time // (period // 2) % 2 * 1.0,
        "ramp": time * 0.01,
        "flicker": 20 + 0.1 * (rng.random(points) < 1 / period),
        "steps": np.round(rng.normal(scale=0.03, size=points).cumsum(), 1),
    }[kind]
    series[2 * points // 3 :][:3] += 1
    return series


@pytest.mark.parametrize("kind", ["sine", "drifting sine", "square", "ramp", "flicker", "steps"])
@pytest.mark.parametrize(("mode", "band"), [("none", "full"), ("zscore", 2)])
def test_ties_are_broken_exactly(con, kind, mode, band):
    series, size = noiseless(kind, 500, 20), 16
    rows = {1: series, 2: series[:90]} if kind == "steps" else {1: series}
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(normalize={mode}, band='{band}')")
    con.insert("t", list(rows.values()))
    pairs = naive.every_pair(rows, size, band, lambda window: as_compared(con, window, mode))
    assert ask(con, "dtw_discords", size, 8) == naive.discords(*pairs, size, k=8)
    assert ask(con, "dtw_discords", size, 5, normal_until=70) == naive.discords(*pairs, size, 70, k=5)
    assert ask(con, "dtw_motifs", size, 3) == naive.motifs(*pairs, size, rows, k=3)


@pytest.mark.parametrize(
    ("kind", "function", "most"),
    [
        ("sine", "dtw_discords", 5),
        ("square", "dtw_discords", 0.2),
        ("ramp", "dtw_discords", 100),
        ("drifting sine", "dtw_motifs", 10),
    ],
)
def test_ties_cost_few_candidates_a_window(path, kind, function, most):
    with closing(tsdb.connect(path, threads=1)) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", [noiseless(kind, 20_000, 50)])
        assert len(ask(con, function, 8 if kind == "ramp" else 64, 4)) == 4
        assert last_search(con)["series_read"] < most * 20_000


def check_long_windows(con, seed):
    """Too many cells for the naive loop, so every pair's distance comes from a matrix of the windows."""
    rng = np.random.default_rng(seed)
    size, band, channels = [(100, 0, 1), (83, 7, 2), (130, "full", 1), (96, "itakura", 1)][seed % 4]
    options = f"normalize={['zscore', 'shared', 'none'][seed % 3]}, channels={channels}, band='{band}'"
    series = awkward(rng, KINDS[seed % len(KINDS)], 6 * size, channels)
    starts = np.arange(len(series) - size + 1)
    for name, rows in ("t", [series]), ("cut", [series[start : start + size] for start in starts]):
        con.execute(f"DROP TABLE IF EXISTS {name}")
        con.execute(f"CREATE VIRTUAL TABLE {name} USING tsdb({options})")
        con.insert(name, [tsdb.pack(row) for row in rows])
    distances = np.zeros((len(starts), len(starts)))
    distances[np.triu_indices(len(starts), 1)] = con.distances("cut")[1]
    distances = np.where(abs(starts[:, None] - starts) < size, np.inf, distances + distances.T)
    pairs = [(1, start) for start in starts], distances, size
    assert ask(con, "dtw_discords", size, 3, collection="t") == naive.discords(*pairs, k=3)
    for k in 1, 2:
        assert ask(con, "dtw_motifs", size, k, collection="t") == naive.motifs(*pairs, {1: series}, k=k)


@pytest.mark.parametrize("seed", [0, 9, 7])
def test_long_windows(con, seed):
    check_long_windows(con, seed)


def test_a_fault_that_recurs_is_found_only_with_normal_until(con, rng):
    series = np.sin(np.arange(6000) / 8) + rng.normal(scale=0.01, size=6000)
    series[1500:1505] += 0.3
    for start in 4021, 5026:  # Twenty periods apart.
        series[start : start + 10] += 2
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(timed=true, band='10%')")
    con.insert("t", [series], first_time=["2025-01-01 00:00:00"], step=[1])
    [(_, start, *_)] = ask(con, "dtw_discords", 50, 1)
    assert 1450 < start < 1505
    sql = """SELECT start, stop, start_time, excerpt, neighbor_start FROM dtw_discords(50, 2)
        WHERE normal_until = '2025-01-01 00:50:00' ORDER BY start"""
    for (start, stop, time, excerpt, neighbor), fault in zip(con.execute(sql), [4021, 5026], strict=True):
        assert start <= fault < stop == start + 50
        assert neighbor + 50 <= 3000
        assert np.datetime64(time) == np.datetime64("2025-01-01") + np.timedelta64(start, "s")
        assert np.array_equal(excerpt, series[start:stop])


@pytest.mark.parametrize("function", ["dtw_discords", "dtw_motifs"])
def test_progress_and_the_log(con, rng, function):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore, band=3)")
    con.insert("t", rng.normal(size=(3, 2000)).cumsum(axis=1))
    reports = []
    con.on_progress(lambda *report: reports.append(report))
    assert {row for row, *_ in ask(con, function, 64, 9, among="[1, 3]")} <= {1, 3}
    tasks, done, totals = zip(*reports)
    assert (set(tasks), list(done), done[-1]) == ({function}, sorted(done), totals[-1])
    entry = last_search(con)
    assert (entry["function"], entry["candidates"], entry["bytes_read"]) == (function, 2 * 1937, 32_000)
    assert 0 < entry["dtw_computed"] < entry["candidates"] ** 2 / 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("dtw_discords(1, 1)", "length must be an integer at least 2"),
        ("dtw_motifs(NULL, 1)", "length must be an integer"),
        ("dtw_motifs(8, -1)", "k must be an integer"),
        ("dtw_motifs(8, 1) WHERE min_deviation = -1", "min_deviation must be a number"),
        ("dtw_discords(8, 1) WHERE normal_until = 'noon'", "normal_until must be a position"),
        ("dtw_motifs(8, 1)", "past its limit of 2,097,152; choose a part"),
        ("dtw_discords(10000, 1)", "use a band of up to 418, a shorter length"),
        ("dtw_discords(2100000, 1, 't', 0)", "use a length of up to 2,097,152"),
    ],
)
def test_refusals(con, call, message):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(dtype=float32)")
    con.insert("t", [np.zeros(2_100_000 if "up to" in message or "past" in message else 99, np.float32)])
    with pytest.raises(tsdb.DatabaseError, match=message):
        con.execute(f"SELECT * FROM {call}")


@pytest.mark.parametrize("mode", ["none", "zscore"])
def test_with_no_length_each_row_is_a_discord_of_its_own(con, rng, mode):
    series = np.sin(np.arange(5000) / 8) + rng.normal(scale=0.03, size=5000)
    series[1200] += 1  # A spike, and a slow stretch.
    series[3300:3450] = np.sin(3300 / 8 + np.arange(150) / 12)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(normalize={mode}, band='5%')")
    con.insert("t", [series, series[:40], series[:7]])
    found = con.execute(f"SELECT stop - start, {COLUMNS} FROM dtw_discords(NULL, 3)").fetchall()
    for rank, (size, *row) in enumerate(found, 1):
        assert tuple(row) in ask(con, "dtw_discords", size, rank if rank < 3 else 10)
    (spike, spike_end), (slow, slow_end) = sorted((start, start + size) for size, _, start, *_ in found[:2])
    assert spike <= 1200 < spike_end and slow < 3450 and slow_end > 3300
    assert len(found) == 3 and ask(con, "dtw_discords", None, 1) == [found[0][1:]]
    assert (
        ask(con, "dtw_discords", None, 1, among="[3]")
        == ask(con, "dtw_discords", None, 1, until=20, among="[1]")
        == []
    )
    assert len(ask(con, "dtw_discords", None, 1, among="[2]")) == 1


@pytest.mark.parametrize("kind", ["sine", "square", "ramp"])
def test_with_no_length_a_glitch_in_a_noiseless_signal_comes_first(con, kind):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", [noiseless(kind, 1500, 50), np.zeros(900)])
    found = con.execute("SELECT start, stop FROM dtw_discords(NULL, 4) WHERE among = '[1]'").fetchall()
    assert len(found) == 4 and found[0][0] < 1003 and found[0][1] > 1000
    assert ask(con, "dtw_discords", None, 2, among="[2]") == [(2, 0, 0, 2, 16), (2, 16, 0, 2, 0)]


def test_with_no_length_raw_values_do_not_hide_a_fault_of_shape(con, rng):
    time = np.arange(6000)
    series = np.sin(time / 8) + rng.normal(scale=0.01, size=6000)
    series[4020:4070] = np.sin(4020 / 8 + 2 * np.pi * (np.arange(50) / 50) ** 2)  # One beat starts slowly.
    series[1500:1700] *= 1 + 0.1 * np.hanning(200)  # Some are a little larger.
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", [series])
    [(size, *row)] = con.execute(f"SELECT stop - start, {COLUMNS} FROM dtw_discords")
    assert 4020 - size < row[1] < 4070 and tuple(row) in ask(con, "dtw_discords", size, 10)


def test_with_no_length_several_faults_do_not_hide_each_other(con, rng):
    series, faults = np.sin(np.arange(4000) / 8) + rng.normal(scale=0.05, size=4000), range(1500, 4000, 500)
    for start in faults:
        series[start : start + 30] += 2 * np.hanning(30)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", [series])
    sql = "SELECT start, stop FROM dtw_discords(NULL, 5) WHERE normal_until = 1000 ORDER BY start"
    for (start, stop), fault in zip(con.execute(sql), faults, strict=True):
        assert start < fault + 30 and stop > fault
