"""Every search and model gives the naive answer, however its rows came to be stored."""

from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.format.contents import copy_of
from tests.naive import dtw, profile, shapes, windows
from tests.search.data import as_compared
from tests.search.test_profile import ask

START = 1_700_000_000


def readings(rng, points, channels):
    """Counts, short decimals or full floats, with flat stretches."""
    moves = np.repeat(rng.random((points // 9 + 1, 1)) < 0.8, 9, axis=0)[:points]
    walk = (rng.normal(size=(points, channels)) * moves).cumsum(axis=0)
    return np.round(walk, rng.choice([0, 0, 2, 15]))


def random_collection(con, rng, timed):
    channels, mode = int(rng.choice([1, 1, 2])), str(rng.choice(["none", "zscore", "shared"]))
    band, dtype = [0, 2, "20%", "full"][rng.integers(4)], rng.choice(["float32", "float64"])
    options = f"channels={channels}, normalize={mode}, band='{band}', dtype={dtype}, timed={timed}"
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(sensor TEXT, {options})")
    return channels, mode, band


def stored(con, table="t"):
    rows = con.execute(f"SELECT id, series FROM {table} ORDER BY id")
    return {row: dtw.shaped(series).astype(float) for row, series in rows}


def check_windows(con, rng, table, parts, mode, band, **named):
    """`parts` has, for each id, the position and the values of the part that `named` leaves."""
    rows, size = {row: part for row, (_, part) in parts.items()}, int(rng.integers(5, 20))
    named["collection"] = table

    def compared(window, _=None):
        return as_compared(con, window, mode)

    def placed(found):
        return [(a, at + parts[a][0], d, b, there + parts[b][0]) for a, at, d, b, there in found]

    pairs = profile.every_pair(rows, size, band, compared)
    assert ask(con, "dtw_discords", size, 4, **named) == placed(profile.discords(*pairs, size, k=4))
    assert ask(con, "dtw_motifs", size, 4, **named) == placed(profile.motifs(*pairs, size, rows, k=4))

    query = max(rows.values(), key=len)[3 : 3 + size]
    query = query + rng.normal(scale=0.1, size=query.shape)
    choices = {"stretch": 1.25, "max_scale": 2.5, "max_shift": 4.3}
    options = {name: value for name, value in choices.items() if rng.random() < 0.5}
    expected = windows.greedy(windows.windows(rows, query, band, mode, normalize=compared, **options), k=5)
    where = " AND ".join(f"{name} = :{name}" for name in named | options)
    sql = f"SELECT distance, id, start, stop FROM dtw_find(:query, 5) WHERE {where}"
    found = con.execute(sql, {"query": tsdb.pack(query), **named, **options}).fetchall()
    assert [row[1:] for row in found] == [(r, a + parts[r][0], b + parts[r][0]) for _, r, a, b in expected]
    assert [row[0] for row in found] == pytest.approx([row[0] for row in expected])


def check_recordings(con, rng):
    channels, mode, band = random_collection(con, rng, timed=True)
    points, middle = 50_000, int(rng.choice([16_384, 32_768, 40_000, 49_950]))
    for sensor in "abc":
        values, gap = readings(rng, points, channels), middle + rng.integers(-60, 60)
        times = np.arange(points)
        kept = (times < gap) | (times >= gap + rng.choice([0, 2, 30]))
        for lot in np.array_split(np.flatnonzero(kept), [middle - 20, middle + 5]):
            con.add_readings("t", START + times[lot], values[lot], sensor=sensor)
            if rng.random() < 0.5:
                con.commit()
    con.trim("t", START + int(rng.choice([1, 8191, middle - 30])))
    con.execute("DELETE FROM t WHERE sensor = 'b'")
    since, until, rows, parts = START + middle - 70, START + middle + 70, stored(con), {}
    for row, first in con.execute("SELECT id, unixepoch(first_time) FROM t").fetchall():
        start, stop = max(since - first, 0), max(until - first, 0)
        parts[row] = start, rows[row][start:stop]
    check_windows(con, rng, "t", parts, mode, band, since=since, until=until)


def check_rows(con, rng, table, mode, band):
    rows = stored(con, table)
    ids, arrays = con.arrays(table)
    assert ids.tolist() == list(rows)
    assert all(np.array_equal(dtw.shaped(one), rows[row]) for row, one in zip(rows, arrays))

    compared = {row: dtw.shaped(as_compared(con, series, mode)) for row, series in rows.items()}
    matrix = np.array([dtw.distances(one, list(compared.values()), band) for one in compared.values()])
    assert np.array_equal(con.distances(table)[1], matrix[np.triu_indices(len(rows), 1)])
    scores = sorted(zip(rows, np.sort(matrix)[:, 5]), key=lambda scored: (-scored[1], scored[0]))
    assert con.execute("SELECT * FROM dtw_outliers(4, ?)", [table]).fetchall() == scores[:4]

    query = rows[ids[3]]
    among = [row for row in rows if len(rows[row]) == len(query)]
    sql = "SELECT distance FROM sbd_knn(?, 5, ?, ?)"
    found = [distance for (distance,) in con.execute(sql, [tsdb.pack(query), table, str(among)])]
    assert found == pytest.approx(sorted(shapes.sbd(query, rows[row]) for row in among)[:5], abs=1e-9)

    average = f"SELECT dtw_average(series) FROM (SELECT series FROM {table} ORDER BY id {{}} LIMIT -1)"
    assert np.array_equal(*(con.execute(average.format(way)).fetchone()[0] for way in ("ASC", "DESC")))
    con.execute(f"CREATE VIRTUAL TABLE m USING dtw_kmeans({table}, k=3, n_init=1)")
    centroids = [dtw.shaped(c) for (c,) in con.execute("SELECT centroid FROM dtw_kmeans_centroids('m')")]
    apart = np.array([dtw.distances(series, centroids, band) for series in compared.values()])
    labelled = con.execute("SELECT id, cluster, distance FROM m ORDER BY id").fetchall()
    assert labelled == list(zip(rows, apart.argmin(axis=1), apart.min(axis=1)))
    assert len({cluster for _, cluster, _ in labelled}) == 3


def check_short_rows(con, rng):
    channels, mode, band = random_collection(con, rng, timed=False)
    lengths = 20 + rng.integers(rng.choice([1, 4]), size=300)
    rows = [tsdb.pack(readings(rng, length, channels)) for length in lengths]
    con.insert("t", rows[:290] + rows[:3])
    con.commit()
    con.execute("DELETE FROM t WHERE id % 2 = 0 AND id < 280")
    con.executemany("INSERT INTO t(series) VALUES (?)", [(row,) for row in rows[290:]])
    con.execute("UPDATE t SET series = ts_slice(series, 1, 19) WHERE id = 5")
    check_rows(con, rng, "t", mode, band)
    parts = {row: (0, series) for row, series in stored(con).items() if row < 12 or row > 296}
    check_windows(con, rng, "t", parts, mode, band, among=str(list(parts)))


@pytest.mark.parametrize("check", [check_recordings, check_short_rows])
@pytest.mark.parametrize("seed", range(2))
def test_a_collection_with_a_history(path, check, seed):
    with closing(tsdb.connect(path, single_file=seed % 2 == 1)) as con:
        check(con, np.random.default_rng(seed))


@pytest.mark.parametrize("readonly", [True, False])
def test_a_database_of_format_1(path, rng, readonly):
    copy_of(1, path)
    with closing(tsdb.connect(path, readonly=readonly)) as con:
        if not readonly:
            check_rows(con, rng, "gestures", "shared", "10%")
        parts = {1: (16_300, stored(con, "sensors")[1][16_300:16_450])}
        sql = "SELECT unixepoch(first_time, 'subsec'), step FROM sensors WHERE id = 1"
        first, step = con.execute(sql).fetchone()
        since, until = first + 16_299.5 * step, first + 16_449.5 * step
        check_windows(con, rng, "sensors", parts, "none", 2, among="[1]", since=since, until=until)
