"""DTW k-means, averages and distance matrices, beside dtaidistance's C functions on as many threads."""

import multiprocessing
import os
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import tsdb
from tools.datasets import standardized, walks
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed

K, LENGTH, WINDOW = 8, 256, 26  # dtaidistance's window is one more than the radius of a 10% band.
ROUNDS = 10
_PEERS_ROWS = 4000  # Its time for more is scaled from this many.


def cases(bench: Bench) -> Iterator[Result]:
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    for count in bench.scaled(2000), bench.scaled(200_000):
        if bench.wants(name := f"k-means iteration: {count:,} × {LENGTH}", "dtaidistance"):
            yield _iteration(name, count)
    if bench.wants(name := f"every pair: {bench.scaled(2000):,} × {LENGTH}", "dtaidistance"):
        yield _matrix(name, bench.scaled(2000))
    if bench.wants(name := f"dtw_average, a round: {bench.scaled(2000):,} × {LENGTH}", "dtaidistance"):
        yield _average(name, bench.scaled(2000))
    if bench.wants(name := f"default fit: {bench.scaled(300_000):,} × 48"):
        yield from _default_fit(name, bench.scaled(300_000))


def _fit(con: tsdb.Connection, options: str) -> int:
    """How many rounds it took."""
    con.execute("DROP TABLE IF EXISTS m")
    con.execute(f"CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k={K}{options})")
    return con.execute("SELECT iterations FROM tsdb_models").fetchone()[0]


def _peers_round(rows: Any, centroids: Any) -> None:
    from dtaidistance import dtw, dtw_barycenter

    clusters = np.array(
        [np.argmin([dtw.distance_fast(row, each, window=WINDOW) for each in centroids]) for row in rows]
    )
    for cluster in set(clusters):
        members, start = rows[clusters == cluster], centroids[cluster].copy()
        dtw_barycenter.dba_loop(members, start, max_it=1, thr=None, use_c=True, window=WINDOW)


def _iteration(name: str, count: int) -> Result:
    """Ours is a whole fit with one start, seeding and storing included, over its rounds."""
    rows, rounds = standardized(walks(count, LENGTH)), []
    with database(rows, "band='10%'") as con:
        _fit(con, ", where='id < 20'")
        ours = timed(
            lambda: rounds.append(_fit(con, f", n_init=1, max_iter={ROUNDS}")), 1 + 2 * (count < 10**4)
        )
    parts = np.array_split(some := rows[:_PEERS_ROWS], THREADS)
    with ProcessPoolExecutor(THREADS, multiprocessing.get_context("spawn")) as pool:  # Its C keeps the GIL.
        theirs = timed(lambda: list(pool.map(_peers_round, parts, [rows[:K]] * THREADS)), 3)
    each, scaled = ours._replace(value=ours.value / rounds[0]), Measure(theirs.value * count / len(some))
    return Result(name, each, "dtaidistance", scaled, f"{rounds[0]} rounds")


def _matrix(name: str, count: int) -> Result:
    from dtaidistance import dtw

    rows, found = standardized(walks(count, LENGTH)), []
    with database(rows, "band='10%'") as con:
        con.distances("t", among=[1, 2])
        ours = timed(lambda: found.append(con.distances("t")[1]))
    theirs = timed(lambda: found.append(dtw.distance_matrix_fast(rows, window=WINDOW, compact=True)))
    assert np.allclose(found[0], found[-1])
    return Result(name, ours, "dtaidistance", theirs)


def _average(name: str, count: int) -> Result:
    from dtaidistance import dtw_barycenter

    rows, passes = standardized(walks(count, LENGTH)), set()
    with database(rows) as con:
        con.execute("SELECT dtw_average(series) FROM t WHERE id < 3").fetchall()
        con.on_progress(lambda _, done, total: done < total and passes.add((done - 1) // count))
        ours = timed(lambda: con.execute("SELECT dtw_average(series, '10%') FROM t").fetchall(), 2)
    rounds = len({number for number in passes if number > 2})  # The first ones draw and measure a start.
    theirs = timed(
        lambda: dtw_barycenter.dba_loop(rows, rows[0].copy(), max_it=1, thr=None, use_c=True, window=WINDOW),
        3,
    )
    each = ours._replace(value=ours.value / rounds)
    return Result(name, each, "dtaidistance, one thread", theirs, f"{rounds} rounds")


def _default_fit(name: str, count: int) -> Iterator[Result]:
    """Then the most memory that one round allocates, beside that of three times the rows."""
    rounds, peaks = [], []
    with database(walks(count, 48)) as con:
        _fit(con, ", where='id < 20'")
        whole, single = (timed(lambda o=o: rounds.append(_fit(con, o))) for o in ("", ", n_init=1"))
        yield Result(name, whole, "one start", single, f"{rounds[0]} and {rounds[1]} rounds")
        for more in 0, 2 * count:
            con.insert("t", walks(more, 48, 1))
            tracemalloc.start()
            _fit(con, ", n_init=1, max_iter=1")
            peaks.append(Measure(tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
    yield Result(f"memory of a fit: {count:,} × 48", peaks[0], "three times the rows", peaks[1], unit="B")
