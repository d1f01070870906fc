"""SBD, k-Shape and GRAIL on random walks: tsdb on a database file, its peers on arrays in memory.

Peers: pip install scipy kshape tslearn grailts scikit-learn
"""

import io
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np

import tsdb
from tools.datasets import standardized, walks
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each
from tools.speed.knn import rows_and_queries

_SOURCES = "walks", "ecg", "icu", "seismic"
_SBD_RACES = [
    ("z-normalised", "zscore", _SOURCES, 2**18, 256),
    ("as given", "none", _SOURCES, 2**18, 256),
    ("others", "zscore", ["noise"], 2**17, 256),
    ("others", "zscore", ["walks"], 1000, 256),
    ("others", "zscore", ["walks"], 100_000, 100),
    ("others", "zscore", ["walks"], 20_000, 1024),
]


def cases(bench: Bench) -> Iterator[Result]:
    for group, normalize, sources, count, length in _SBD_RACES:
        for source in sources:
            name = f"sbd_knn, {group}: {source}, {bench.scaled(count):,} × {length}"
            if bench.wants(name, "scipy", data=source not in ("walks", "noise")):
                yield _sbd_knn(name, *rows_and_queries(bench, source, bench.scaled(count), length), normalize)
    if bench.wants("scalars", "kshape", "GRAIL"):
        yield from _scalars(bench.scaled(2000))
    if bench.wants("k-Shape iteration", "kshape", "tslearn"):
        yield from _iteration(bench.scaled(10_000))
    if bench.wants("k-Shape growth"):
        yield from _growth(bench.scaled(62_500))
    if bench.wants("GRAIL fit", "GRAIL"):
        yield _grail_fit(max(bench.scaled(300), 50))
    if bench.wants("GRAIL embedding", "scipy"):
        for length in 256, 100:
            yield from _embedding(bench.scaled(10_000), length)
    if bench.wants("GRAIL tasks", "sklearn"):
        yield from _tasks(bench.scaled(50_000))


def fit(con: tsdb.Connection, model: str, repeats: int = 1) -> Measure:
    """Time the committed CREATE of the model `m`."""

    def create() -> None:
        with con:
            con.execute("DROP TABLE IF EXISTS m")
            con.execute(f"CREATE VIRTUAL TABLE m USING {model}")

    return timed(create, repeats)


def load_kernels(con: tsdb.Connection) -> None:
    with con:
        con.execute("CREATE VIRTUAL TABLE few USING tsdb()")
        con.insert("few", walks(2000, 8))
    fit(con, "grail(few, landmarks=2)")


def _query(con: tsdb.Connection, sql: str, *parameters: Any, repeats: int = 3) -> Measure:
    return timed(lambda: con.execute(sql, parameters).fetchall(), repeats)


def _scipy_scan(rows: Any, query: Any, pool: ThreadPoolExecutor) -> Any:
    import scipy.fft

    size = scipy.fft.next_fast_len(2 * len(query) - 1, real=True)
    spectrum = scipy.fft.rfft(standardized(query[None])[0], size).conj()

    def scan(start: int) -> Any:
        block = rows[start : start + 256]
        block = block - block.mean(axis=1, keepdims=True)
        lags = scipy.fft.irfft(scipy.fft.rfft(block, size) * spectrum, size, overwrite_x=True)
        return -lags.max(axis=1) / np.sqrt(np.vecdot(block, block) + 1e-30)

    return np.concatenate(list(pool.map(scan, range(0, len(rows), 256)))).argpartition(10)[:10] + 1


def _sbd_knn(name: str, rows: Any, queries: Any, normalize: str) -> Result:
    rows, (queries, others) = np.ascontiguousarray(rows), np.split(queries, 2)
    with database(rows, f"dtype=float32, normalize={normalize}") as con, ThreadPoolExecutor(THREADS) as pool:

        def search(query: Any) -> Any:
            return con.execute("SELECT id, distance FROM sbd_knn(?, 10)", [query]).fetchall()

        timed_each(search, others)  # Warm the cache with other queries than those timed.
        ours = timed_each(search, queries)
        measured = "SELECT avg(1.0 * series_read / candidates) FROM tsdb_io WHERE search_id > ?"
        (share,) = con.execute(measured, [len(others)]).fetchone()
        theirs = timed(lambda: _scipy_scan(rows, queries[0], pool), 3)
        farthest = "SELECT max(sbd(?, series)) FROM t WHERE id IN (SELECT value FROM json_each(?))"
        (bound,) = con.execute(
            farthest, [queries[0], tsdb.ids(_scipy_scan(rows, queries[0], pool))]
        ).fetchone()
        assert search(queries[0])[-1][1] <= bound
    return Result(name, ours, "scipy, float32", theirs, f"{share:.2%} of rows measured")


def _scalars(count: int) -> Iterator[Result]:
    from GRAIL.SINK import SINK
    from kshape.core import _ncc_c_3dim

    rows, query = standardized(walks(count)), standardized(walks(1, seed=1))[0]
    with database(rows) as con:
        load_kernels(con)
        fit(con, "kshape(t, k=8, max_iter=1)")
        centroids = [row[0][:, None] for row in con.execute("SELECT centroid FROM kshape_centroids('m')")]
        for call, peer, work in (
            ("sbd(?1, series)", "kshape", lambda row: _ncc_c_3dim([query[:, None], row[:, None]]).max()),
            ("sink(?1, series, 5)", "grailts", lambda row: SINK(query, row, 5)),
            (
                "kshape_predict('m', series)",
                "kshape",
                lambda row: np.argmax([_ncc_c_3dim([row[:, None], each]).max() for each in centroids]),
            ),
        ):
            ours = _query(con, f"SELECT {call} FROM t WHERE ?1 NOTNULL", query)
            name = f"scalars: {call.partition('(')[0]}, a row"
            yield Result(name, Measure(ours.value / count), peer, timed_each(work, rows))


def _iteration(count: int) -> Iterator[Result]:
    from kshape.core import KShapeClusteringCPU
    from tslearn.clustering import KShape

    rows = standardized(walks(count))[..., None]
    starts: list[float] = []

    class OneIteration(KShape):
        def _update_centroids(self, X: Any) -> None:
            starts.append(time.perf_counter())
            if len(starts) == 2:
                raise InterruptedError
            super()._update_centroids(X)

    with database(rows) as con:
        whole = fit(con, "kshape(t, k=8, n_init=1, max_iter=10)", 3)
        [(iterations,)] = con.execute("SELECT iterations FROM tsdb_models")
    ours, note = whole._replace(value=whole.value / iterations), f"a whole fit / its {iterations} iterations"
    name = f"k-Shape iteration: {count:,} × 256, k = 8"
    authors = timed(lambda: KShapeClusteringCPU(8, max_iter=1, n_jobs=THREADS).fit(rows))
    yield Result(name, ours, "kshape", authors, note)
    KShape(2, max_iter=1, random_state=0).fit(rows[:20])  # Compiles.
    with suppress(InterruptedError):
        OneIteration(8, random_state=0).fit(rows)
    yield Result(name, ours, "tslearn", Measure(starts[1] - starts[0]), note)


def _growth(step: int) -> Iterator[Result]:
    """Fits of three iterations beside the smallest, scaled up. The command's heap is all of it."""
    model, held = "kshape(t, k=8, n_init=1, max_iter=3)", 1
    with database(walks(step, dtype=np.float32), "dtype=float32") as con:
        first = fit(con, model, 2)
        for steps in 4, 16:
            with con:
                for seed in range(held, held := steps):
                    con.insert("t", walks(step, seed=seed, dtype=np.float32))
            name, linear = f"k-Shape growth: {steps * step:,} × 256", Measure(steps * first.value)
            yield Result(f"{name}, SQL", fit(con, model), f"{steps} × the fit of {step:,}", linear)
        [(_, _, path), *_] = con.execute("PRAGMA database_list")
        command = [sys.executable, "-m", "tsdb", "sql", path, f"CREATE VIRTUAL TABLE n USING {model}"]
        yield Result(
            f"{name}, command", timed(lambda: subprocess.run(command, check=True)), "the same", linear
        )


def _grail_fit(count: int) -> Result:
    from GRAIL.Representation import GRAIL

    rows = standardized(walks(count, 128))
    with database(rows) as con:
        ours = fit(con, "grail(t, landmarks=20, variance=0.99)", 3)
    with redirect_stdout(io.StringIO()):
        theirs = timed(lambda: GRAIL(d=20, f=0.99).get_representation(rows))
    return Result(f"GRAIL fit and embedding, {count:,} × 128, 20 landmarks", ours, "grailts", theirs)


def _embedding(count: int, length: int) -> Iterator[Result]:
    """Rows added after the fit, against one forward FFT a row and one inverse for each of 100 landmarks."""
    import scipy.fft

    rows, size = walks(count, length, seed=1), scipy.fft.next_fast_len(2 * length - 1, real=True)
    with database(walks(300, length)) as con:
        fit(con, "grail(t, landmarks=100)")
        with con:
            con.execute("DELETE FROM t")
            con.insert("t", rows)
        ours = _query(con, "SELECT vector FROM m")

    def bare(part: Any) -> None:
        products = np.resize(scipy.fft.rfft(part, size), (400, size // 2 + 1))
        for _ in range(0, len(part), 4):
            scipy.fft.irfft(products, size)

    with ThreadPoolExecutor(THREADS) as pool:
        for dtype in "float32", "float64":
            parts = np.split(rows.astype(dtype), range(200, count, 200))
            theirs = timed(lambda parts=parts: list(pool.map(bare, parts)), 3)
            yield Result(f"GRAIL embedding: {count:,} × {length}", ours, f"bare scipy FFTs, {dtype}", theirs)


def _tasks(count: int) -> Iterator[Result]:
    rows, queries = walks(count), walks(20, seed=1)
    labels = [int(row[0] > row[-1]) if at % 10 == 0 else None for at, row in enumerate(rows)]
    with database(rows[:300], "label INTEGER", label=labels[:300]) as con:

        def search(query: Any) -> None:
            con.execute("SELECT * FROM grail_knn(?, 10, 'm')", [query]).fetchall()

        fit(con, "grail(t)")
        with con:
            con.insert("t", rows[300:], label=labels[300:])
        unpruned = timed_each(search, queries[:5], 2)  # Few rows have a vector yet.
        note = f"after a default fit of {fit(con, 'grail(t)').value:.1f} s"
        pruned = timed_each(search, queries, 3)
        yield Result(f"grail_knn, {count:,} × 256", pruned, "the same without vectors", unpruned, note)
        export = timed(lambda: np.stack([vector for (vector,) in con.execute("SELECT vector FROM m")]), 2)
        for task in "classify('m', 'label')", "cluster('m', 8)", "sample('m', 50)", "project('m')":
            ours = _query(con, f"SELECT * FROM grail_{task}", repeats=2)
            yield Result(f"grail_{task}", ours, "reading the vectors into numpy", export)
