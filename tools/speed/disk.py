"""dtw_knn from a cold cache against DaiSy's ParIS+, a new connection's first searches, and narrow storage.

A file is made cold by evicting its own pages, which needs Linux. `--only beyond` builds 24 GB of files.
"""

import ctypes
import functools
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.lib.stride_tricks import sliding_window_view

import tsdb
from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, timed, timed_each
from tools.speed.knn import rows_and_queries

LENGTH, K, RADII = 256, 10, (12, 25)
DATABASE, RAW = "rows.db", "rows.bin"

_SETS = ("walks", 1 << 20), ("ecg", 1 << 19), ("seismic", 1 << 19)
_COLD_QUERIES, _LARGE_QUERIES = 12, 4


class Cost(NamedTuple):
    """The means for a query, and each one's distances."""

    time: Measure
    read: float  # Bytes, by the system's count.
    distances: Any


def cases(bench: Bench) -> Iterator[Result]:
    tsdb.warm_up()
    for source, count in _SETS:
        name = f"{source} {bench.scaled(count)} × {LENGTH}"
        if bench.wants(f"cold: {name}", "daisy", data=source != "walks"):
            rows, queries = rows_and_queries(bench, source, bench.scaled(count), LENGTH)
            with tempfile.TemporaryDirectory() as folder:
                build(Path(folder), [rows])
                yield from cold(Path(folder), name, queries[:_COLD_QUERIES])
                yield from first_searches(Path(folder), name, queries[:30])
    if bench.only == "beyond" and bench.wants("beyond", "daisy"):
        with tempfile.TemporaryDirectory() as folder:
            build(Path(folder), many_walks(bench))
            yield from beyond_memory(Path(folder))
    if bench.wants("narrow", data=True):
        yield from _narrow(bench)


def many_walks(bench: Bench) -> Iterator[Any]:
    return (datasets.walks(bench.scaled(1 << 20), LENGTH, seed, np.float32) for seed in range(2, 12))


def build(folder: Path, batches: Iterable[Any]) -> None:
    """The same rows as a database, and as the file of normalised values that ParIS+ takes."""
    with closing(tsdb.connect(folder / DATABASE, threads=THREADS)) as con, open(folder / RAW, "wb") as raw:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(dtype=float32, normalize=zscore)")
        for rows in map(np.ascontiguousarray, batches):
            with con:
                con.insert("t", rows)
            raw.write(datasets.standardized(rows))
        raw.flush()
        os.fsync(raw.fileno())


def _evict(folder: Path) -> None:
    """Drop the files from the system's cache, even where this process has them mapped."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if str(folder.resolve()) in line and line.endswith("-lmdb"):
            start, stop = (int(end, 16) for end in line.split()[0].split("-"))
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED
            )
    for file in filter(Path.is_file, folder.iterdir()):
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _cost(folder: Path, search: Callable[[Any], Any], queries: Any, tidy: Callable[[], Any] = int) -> Cost:
    """`tidy` is called after each query, and is not timed."""
    process, found, seconds, read = psutil.Process(), [], 0.0, 0

    def each() -> None:
        nonlocal seconds, read
        for query in queries:
            _evict(folder)
            before, start = process.io_counters().read_bytes, time.perf_counter()
            found.append(search(query))
            seconds += time.perf_counter() - start
            read += process.io_counters().read_bytes - before
            tidy()

    heap = timed(each).heap
    return Cost(Measure(seconds / len(queries), heap), read / len(queries), np.array(found))


def _search(con: tsdb.Connection, query: Any, radius: int, strategy: str | None = None) -> list[float]:
    sql = "SELECT distance FROM dtw_knn(?, ?, 't', ?) WHERE strategy = ?"
    return [distance for (distance,) in con.execute(sql, [query, K, radius, strategy])]


def _paris(folder: Path, queries: Any) -> dict[int, Cost]:
    """Its index stays in memory, so only its raw file is cold."""
    import daisy

    with chdir(folder):
        index, costs = daisy.ParIS(daisy.DistanceType.DTW), {}
        index.setNumThreads(THREADS)
        index.buildIndex(str(folder / RAW), LENGTH, (folder / RAW).stat().st_size // (4 * LENGTH))
        for radius in RADII:
            index.setWarpingWindow(radius)
            costs[radius] = _cost(
                folder,
                lambda query: np.sqrt(np.sort(index.searchIndex(query[None], K)[1].ravel())),
                datasets.standardized(queries),
            )
    return costs


def _beside(name: str, ours: Cost, peer: str, theirs: Cost) -> Result:
    same = np.isclose(ours.distances, theirs.distances, rtol=1e-3, atol=1e-3).all(axis=1)
    note = f"{ours.read / 1e6:.0f} MB against {theirs.read / 1e6:.0f}; {same.sum()}/{len(same)} answers agree"
    return Result(name, ours.time, peer, theirs.time, note)


def cold(folder: Path, name: str, queries: Any) -> Iterator[Result]:
    """Each query opens the database anew, which is timed, with neither of its files in the cache."""
    opened: list[tsdb.Connection] = []
    counted: list[int] = []

    def search(query: Any, radius: int) -> list[float]:
        opened.append(con := tsdb.connect(folder / DATABASE, threads=THREADS))
        return _search(con, query, radius)

    def close() -> None:
        with closing(opened.pop()) as con:
            counted.extend(con.execute("SELECT bytes_read FROM tsdb_io").fetchone())

    for radius, theirs in _paris(folder, queries).items():
        counted.clear()
        ours = _cost(folder, functools.partial(search, radius=radius), queries, close)
        yield _beside(f"cold: {name}, r={radius}", ours, "ParIS+", theirs)
        counts = Measure(float(np.mean(counted))), "the system's count", Measure(ours.read)
        yield Result(f"tsdb_io.bytes_read for {name}, r={radius}", *counts, unit="B")


def first_searches(folder: Path, name: str, queries: Any) -> Iterator[Result]:
    """The files are cached, but nothing in them is mapped or verified. How they were cached matters."""

    def searches(con: tsdb.Connection) -> Measure:
        return timed_each(lambda query: _search(con, query, RADII[-1]), queries)

    def read_through() -> None:
        for file in folder.glob(f"{DATABASE}*"):
            with open(file, "rb", buffering=0) as opened:
                while opened.read(1 << 24):
                    pass

    def search_once() -> None:
        with closing(tsdb.connect(folder / DATABASE, threads=THREADS)) as con:
            searches(con)

    for how, cache in ("read through", read_through), ("searched", search_once):
        _evict(folder)
        cache()
        with closing(tsdb.connect(folder / DATABASE, threads=THREADS)) as con:
            first, again = searches(con), searches(con)
        yield Result(f"first {len(queries)} searches of {name}, once {how}", first, "the same again", again)


def beyond_memory(folder: Path) -> Iterator[Result]:
    """One connection, whose files the system drops from its cache after every query."""
    queries = datasets.walks(_LARGE_QUERIES, LENGTH, 1, np.float32)
    paris = _paris(folder, queries)
    with closing(tsdb.connect(folder / DATABASE, threads=THREADS)) as con:
        name = f"beyond: walks {con.execute('SELECT count(*) FROM t').fetchone()[0]} × {LENGTH}"
        for radius, theirs in paris.items():
            ours = _cost(folder, functools.partial(_search, con, radius=radius), queries)
            yield _beside(f"{name}, r={radius}", ours, "ParIS+", theirs)
        scan = _cost(folder, functools.partial(_search, con, radius=radius, strategy="scan"), queries)
        yield _beside(f"{name}, r={radius}".replace(":", ","), ours, "strategy='scan'", scan)


def _narrow(bench: Bench) -> Iterator[Result]:
    """The size of both files, under the default options."""
    assert bench.data
    counts = datasets.recording(bench.data, "ecg").astype(np.int16)
    long = np.tile(counts, bench.scaled(16))
    for name, rows in (
        (f"rows of {LENGTH} counts", sliding_window_view(counts, LENGTH)[: bench.scaled(1 << 18)]),
        ("a recording of counts", long[None]),
        ("a recording of decimals", (long[None] - 1024) / 200),
    ):
        with tempfile.TemporaryDirectory() as folder:
            with closing(tsdb.connect(Path(folder, DATABASE))) as con, con:
                con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
                con.insert("t", rows)
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
        note = f"{size / rows.size:.2f} bytes a value"
        yield Result(f"narrow, {name}", Measure(size), "float64", Measure(8 * rows.size), note, "B")
