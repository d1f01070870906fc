"""What tsdb costs a host application: start-up, the driver, small collections and the classifiers."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw
import numpy as np
from numpy.typing import NDArray

import tsdb
from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each

_ANSWER = """
import sys, tsdb
tsdb.connect(sys.argv[1]).execute("SELECT * FROM dtw_knn(?, 3)", [range(128)]).fetchall()
"""
_LOAD_AND_ANSWER = """
import sys, numpy, tsdb
con = tsdb.connect(sys.argv[1], autocommit=True)
con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize='zscore', band='10%')")
con.insert("t", numpy.random.default_rng(0).normal(size=(10_000, 128)).cumsum(axis=1))
con.execute("SELECT * FROM dtw_knn(?, 3)", [range(128)]).fetchall()
"""
_CONNECT = """
import sys, time
start = time.perf_counter()
import {0}
{1}(sys.argv[1])
print(time.perf_counter() - start)
"""
_TRIVIAL = """
import numba

@numba.njit(cache=True)
def add(a, b):
    return a + b

add(1, 2)
"""


def _in_turns(rounds: int, *measurements: Callable[[], Measure]) -> list[Measure]:
    """The best of each. Taking turns exposes all alike to a busy spell, and the first round warms."""
    results = [[measure() for measure in measurements] for _ in range(rounds + 1)]
    return [min(each, key=lambda measure: measure.value) for each in zip(*results[1:])]


def _starting(bench: Bench) -> Iterator[Result]:
    with (
        database(datasets.walks(bench.scaled(10_000), 128, 0), "normalize=zscore, band='10%'") as con,
        tempfile.TemporaryDirectory() as folder,
    ):
        path, trivial = con.execute("PRAGMA database_list").fetchone()[2], Path(folder, "trivial.py")
        trivial.write_text(_TRIVIAL)
        # Processes keep their bytecode, as an installed package has it, even in a read-only checkout.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}

        def python(*arguments: Any, **variables: str) -> str:
            return subprocess.check_output([sys.executable, *arguments], env=settings | variables, text=True)

        python("-c", _ANSWER, path)
        python(trivial)

        def connecting(modules: str, function: str) -> Callable[[], Measure]:
            return lambda: Measure(float(python("-c", _CONNECT.format(modules, function), path)))

        if bench.wants("start, import and connect"):
            ours, theirs = _in_turns(
                5, connecting("tsdb", "tsdb.connect"), connecting("apsw, numpy", "apsw.Connection")
            )
            yield Result("start, import and connect", ours, "the same with numpy and APSW", theirs)
        if bench.wants("start, first answer"):
            ours, theirs = _in_turns(
                5,
                lambda: timed(lambda: python("-c", _ANSWER, path)),
                lambda: timed(lambda: python(trivial)),
            )
            yield Result("start, first answer", ours, "a trivial cached numba function", theirs)
        if bench.wants("start, first answer ever"):
            ours = timed(lambda: python("-c", _LOAD_AND_ANSWER, f"{folder}/new.db", TSDB_CACHE_DIR=folder))
            theirs = timed(lambda: python(trivial, NUMBA_CACHE_DIR=folder))
            yield Result("start, first answer ever", ours, "compiling that trivial function", theirs)


def _driving(bench: Bench) -> Iterator[Result]:
    rows = [(series,) for series in datasets.walks(bench.scaled(10_000), 128, 0)]
    insert, select = "INSERT INTO t(series) VALUES (?)", "SELECT id FROM t WHERE id = ?"

    def inserting(con: Any, given: list[Any]) -> Callable[[], Measure]:
        return lambda: timed(lambda: con.executemany(insert, given))

    def selecting(con: Any) -> Callable[[], Measure]:
        return lambda: timed_each(lambda id: con.execute(select, (id,)).fetchall(), range(len(rows)))

    with closing(tsdb.connect(":memory:")) as con, closing(apsw.Connection(":memory:")) as bare:
        for each in con, bare:
            each.execute("CREATE TABLE t(id INTEGER PRIMARY KEY, series)")
            each.execute("BEGIN")
        packed = [(tsdb.pack(series),) for (series,) in rows]
        ours, theirs = _in_turns(3, inserting(con, rows), inserting(bare, packed))
        yield Result(f"driver, executemany of {len(rows)} arrays", ours, "APSW, of packed BLOBs", theirs)
        ours, theirs = _in_turns(3, selecting(con), selecting(bare))
        yield Result("driver, a query for one row", ours, "APSW", theirs)


def _strokes(count: int, seed: int) -> NDArray[Any]:
    """Twenty smooth paths in space, each repeated at an uneven pace, at another size and with tremor."""
    rng, harmonics = np.random.default_rng(seed), np.arange(1, 5)
    weights, phases = np.random.default_rng(0).normal(size=(2, 20, 1, 3, 4))[:, rng.integers(20, size=count)]
    pace = np.exp(0.05 * rng.normal(size=(count, 100)).cumsum(axis=1)).cumsum(axis=1)
    turn = 2 * np.pi * (pace / pace[:, -1:])[..., None, None]
    paths = (weights / harmonics * np.sin(harmonics * turn + np.pi * phases)).sum(axis=3)
    return paths * rng.uniform(0.8, 1.2, (count, 1, 3)) + 0.1 * rng.normal(size=paths.shape)


def _wanders(count: int, seed: int) -> NDArray[Any]:
    return np.random.default_rng(seed).normal(size=(count, 100, 3)).cumsum(axis=1)


def _gestures(name: str, gestures: NDArray[Any], queries: NDArray[Any]) -> Result:
    from dtaidistance.dtw_ndim import distance_fast

    with database([], "channels=3, band='10%'") as con:
        with con:
            for gesture in gestures:
                con.execute("INSERT INTO t(series) VALUES (?)", [gesture])

        def search(query: Any) -> list[Any]:
            return con.execute("SELECT id, distance FROM dtw_knn(?, 3)", [query]).fetchall()

        def compare(query: Any, others: Any = gestures[:60]) -> list[float]:
            return [distance_fast(query, gesture, window=11) for gesture in others]

        nearest = np.sort(compare(queries[0], gestures))[:3]
        np.testing.assert_allclose(np.array(search(queries[0]))[:, 1], nearest)
        ours, theirs = _in_turns(3, lambda: timed_each(search, queries), lambda: timed_each(compare, queries))
    return Result(name, ours, "60 calls of dtaidistance", theirs)


def _classifying(name: str, count: int, mine: Any, peer: Any, shape: tuple[int, ...]) -> Result:
    X, queries = (datasets.walks(n, 128, seed).reshape(-1, *shape) for seed, n in enumerate((count, 50)))
    answers = []

    def classifying(model: Any) -> Callable[[], Measure]:
        model.fit(X, np.arange(count) % 5).predict(queries[:2])  # Compiles.
        return lambda: timed(lambda: answers.append(model.fit(X, np.arange(count) % 5).predict(queries)))

    ours, theirs = classifying(mine)(), classifying(peer)()
    note = f"{(answers[0] == answers[1]).sum()}/{len(queries)} answers agree"
    return Result(name, ours, type(peer).__module__.partition(".")[0], theirs, note)


def cases(bench: Bench) -> Iterator[Result]:
    if any(bench.only in f"start, {case}" for case in ("import and connect", "first answer ever")):
        yield from _starting(bench)
    if bench.wants("driver"):
        yield from _driving(bench)
    count = bench.scaled(1000)
    for kind, generate in ("strokes", _strokes), ("random walks", _wanders):
        if bench.wants(name := f"gestures: top 3 of {count} {kind}, 100 × 3", "dtaidistance"):
            yield _gestures(name, generate(count, 1), generate(100, 2))
    if bench.wants(name := f"classifier, fit {count} × 128 and predict 50, as tslearn", "tslearn"):
        from tslearn.neighbors import KNeighborsTimeSeriesClassifier as Peer

        from tsdb.integrations.sklearn import KNeighborsTimeSeriesClassifier as Mine

        options: dict[str, Any] = {"metric_params": {"sakoe_chiba_radius": 12}, "n_jobs": THREADS}
        yield _classifying(name, count, Mine(1, **options), Peer(1, **options), (128, 1))
    if bench.wants(name := f"classifier, fit {count} × 128 and predict 50, as aeon", "aeon"):
        from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier as AeonPeer

        from tsdb.integrations.aeon import KNeighborsTimeSeriesClassifier as AeonMine

        options = {"distance": "dtw", "distance_params": {"window": 0.1}, "n_jobs": THREADS}
        yield _classifying(name, count, AeonMine(**options), AeonPeer(**options), (1, 128))
