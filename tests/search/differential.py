"""Every kind of search against a naive scan, on awkward data that a seed decides.

The tests run the first few seeds, and tools/differential.py as many as one likes.
"""

from functools import partial

import numpy as np

import tsdb
from tests.naive import dtw as naive
from tests.naive import windows as naive_windows
from tests.search.data import KINDS, as_compared, awkward, last_search

MODES = "none", "zscore", "shared"
CYCLE = len(KINDS) * len(MODES)  # So many seeds in a row try every kind of data in every mode.
FIND = "SELECT distance, id, start FROM dtw_find(?, ?, 't', ?) WHERE max_distance = ? AND overlap = ?"


def _create(con, seed):
    """Make the collection `t`. Returns a generator, the mode, and a function that makes a series."""
    rng = np.random.default_rng(seed)
    kind, mode = KINDS[seed % len(KINDS)], MODES[seed // len(KINDS) % len(MODES)]
    channels, dtype = int(rng.choice([1, 1, 2, 3, 7])), rng.choice(["float32", "float64"])
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels}, dtype={dtype}, normalize={mode})")
    return rng, mode, lambda length: awkward(rng, kind, length, channels).astype(dtype)


def check_counters(con):
    """Each candidate of the last search of rows was pruned by one stage, or else warped."""
    io = last_search(con)
    pruned = [count for name, count in io.items() if name.startswith("pruned")]
    assert min(pruned) >= 0, io
    assert io["candidates"] == sum(pruned) + io["dtw_computed"], io


def check_every_way(con, rng, rows, query, band, mode):
    compared = {row: as_compared(con, series, mode) for row, series in rows.items()}
    expected = naive.nearest(as_compared(con, query, mode), compared, band)
    k = int(rng.choice([1, 3, 10, 70, 300]))
    for strategy in "index", "scan":
        sql = "SELECT id, distance FROM dtw_knn(?, ?, 't', ?) WHERE strategy = ?"
        assert con.execute(sql, [query, k, band, strategy]).fetchall() == expected[:k]
        check_counters(con)

    radius = expected[min(k, len(expected) - 1)][1]
    within = con.execute("SELECT * FROM dtw_range(?, ?, 't', ?)", [query, radius, band]).fetchall()
    assert within == [match for match in expected if match[1] <= radius]
    check_counters(con)

    sql = "SELECT id, match_distance FROM t WHERE series MATCH ? AND match_band = ? ORDER BY match_distance"
    assert con.execute(sql, [query, band]).fetchmany(40) == expected[:40]

    among = set(rng.integers(1, max(rows) + 5, 60).tolist())
    found = con.execute("SELECT * FROM dtw_knn(?, ?, 't', ?, ?)", [query, k, band, tsdb.ids(among)])
    assert found.fetchall() == [match for match in expected if match[0] in among][:k]
    check_counters(con)

    ids, distances = con.knn("t", [query] * 3, k, band)
    assert list(zip(ids[2].tolist(), distances[2].tolist())) == expected[:k]
    check_counters(con)


def check_rows(con, seed, count=700, lengths=(1, 2, 5, 16, 23, 40)):
    """k-NN, range and MATCH, over `count` rows in pages, some in the write buffer and some deleted."""
    rng, mode, series_of = _create(con, seed)
    shortest, spread = int(rng.choice(lengths)), int(rng.choice([0, 0, 6]))

    def make():
        return series_of(shortest + rng.integers(spread + 1))

    batch = [make() for _ in range(count)]
    rows = dict(zip(con.insert("t", batch).tolist(), batch))
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    for series in [*batch[:5], *(make() for _ in range(40))]:
        rows[con.execute("INSERT INTO t(series) VALUES (?)", [series]).lastrowid] = series
    for row in rng.choice(list(rows), 50, replace=False).tolist():
        con.execute("DELETE FROM t WHERE id = ?", [row])
        del rows[row]

    bands = [0, 1, 3, "10%", "full", *(["itakura", "itakura:1.5"] if not spread else [])]
    for query in batch[0], make().astype(np.float64):
        check_every_way(con, rng, rows, query, bands[rng.integers(len(bands))], mode)


def every_window(con, rows, query, band, mode):
    """(distance, id, start), to the bit: on the values that ts_znorm gives."""
    places = [(row, at) for row, series in rows.items() for at in range(len(series) - len(query) + 1)]
    windows = [naive.shaped(as_compared(con, rows[row][at : at + len(query)], mode)) for row, at in places]
    distances = naive.dtw_many(as_compared(con, query, mode), np.array(windows), band)
    return [(distance, *place) for distance, place in zip(distances.tolist(), places)]


def check_every_form(con, rng, rows, query, band, mode):
    windows, size = every_window(con, rows, query, band, mode), len(query)
    for overlap in 0, float(rng.choice([0.1, 0.25, 0.5, 0.9, 1])):
        expected = naive.greedy(windows, size, overlap)
        for k in 1, int(rng.choice([2, 5, 30, 5000])):
            assert con.execute(FIND, [query, k, band, None, overlap]).fetchall() == expected[:k]
        radius = expected[min(6, len(expected) - 1)][0]
        within = [match for match in expected if match[0] <= radius]
        for k in None, 3, 20:
            assert con.execute(FIND, [query, k, band, radius, overlap]).fetchall() == within[:k]

    among = {*rng.choice(list(rows), 3).tolist(), 10**6}
    found = con.execute(FIND + " AND among = ?", [query, 4, band, None, 0, tsdb.ids(among)]).fetchall()
    assert found == naive.greedy([window for window in windows if window[1] in among], size, k=4)


def check_arguments(con, rng, rows, query, band, mode):
    """Some of since, until, stretch, max_scale and max_shift at once. No window ties with a limit."""
    shift = float(np.ptp(naive.shaped(query))) * np.pi * rng.random()
    choices = {
        "since": 7,
        "until": 88,
        "stretch": rng.choice([1.1, 1.3, 2]),
        "max_scale": np.e,
        "max_shift": shift,
    }
    given = {name: value for name, value in choices.items() if rng.random() < 0.6 and value}
    windows = naive_windows.windows(rows, query, band, mode, **given, normalize=partial(as_compared, con))
    sql = FIND.replace("start", "start, stop") + "".join(f" AND {name} = ?" for name in given)
    for overlap in 0, float(rng.choice([0.25, 0.5, 0.9])):
        expected = naive_windows.greedy(windows, overlap, 12)
        radius = expected[len(expected) // 2][0] if expected else 1
        for k in 1, 3, 12:
            assert (
                con.execute(sql, [query, k, band, None, overlap, *given.values()]).fetchall() == expected[:k]
            )
        within = naive_windows.greedy([window for window in windows if window[0] <= radius], overlap)
        assert con.execute(sql, [query, None, band, radius, overlap, *given.values()]).fetchall() == within


def check_windows(con, seed, longest=300):
    """dtw_find, over rows in pages and in the write buffer, each with a flat stretch."""
    rng, mode, series_of = _create(con, seed)
    size = int(rng.choice([1, 2, 3, 8, 17, 33]))

    def make(length):
        series = series_of(length)
        flat = rng.integers(length)
        series[flat : flat + 2 * size] = series[flat]
        return series

    batch = [make(length) for length in (longest, max(size - 1, 1), size, size + 1, 90, 70)]
    rows = dict(zip(con.insert("t", batch).tolist(), batch))
    con.execute("INSERT INTO t(t) VALUES ('optimize')")  # Those rows are now in pages, and the next are not.
    for row, series in (-4, batch[4]), (20, make(120)):
        con.execute("INSERT INTO t(id, series) VALUES (?, ?)", [row, series])
        rows[row] = series
    con.append("t", 3, more := make(50))
    rows[3] = np.concatenate([rows[3], more])
    con.execute("DELETE FROM t WHERE id = 6")
    del rows[6]

    bands = [0, 1, 3, "10%", "full", "itakura"]
    query = batch[4][20 : 20 + size] if rng.random() < 1 / 3 else series_of(size)
    check_every_form(con, rng, rows, query, bands[rng.integers(len(bands))], mode)
    few = {row: series for row, series in rows.items() if row in (3, 4, 20)}
    con.execute("DELETE FROM t WHERE id NOT IN (3, 4, 20)")
    check_arguments(con, rng, few, query, bands[rng.integers(len(bands))], mode)
