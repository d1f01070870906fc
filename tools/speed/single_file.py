"""A database of one file beside the same with a sidecar, and ":memory:" beside a temporary one of those.

The rows are random walks, z-normalised. The largest case is past the cache.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import tsdb
from tools.datasets import walks
from tools.speed.harness import THREADS, Bench, Measure, Result, timed, timed_each

_PEER = "with a sidecar"
_KNN = "SELECT * FROM dtw_knn(?, 10)"
_SHAPES = (1_000, 128), (20_000, 64), (100_000, 256), (100_000, 512)
_PAST_THE_CACHE = 500_000, 256

Work = Callable[[tsdb.Connection], Measure]


def cases(bench: Bench) -> Iterator[Result]:
    for rows, length in _SHAPES:
        if bench.wants(name := f"one file, {bench.scaled(rows):,} × {length}"):
            yield from _both_kinds(name, walks(bench.scaled(rows), length), 20)
    rows, length = _PAST_THE_CACHE
    if bench.wants(name := f"past the cache, {bench.scaled(rows):,} × {length}"):
        yield from _both_kinds(name, walks(bench.scaled(rows), length), 3)
    for rows, length in (100, 128), *_SHAPES[:-1]:
        if bench.wants(name := f"in memory: {bench.scaled(rows):,} × {length}, load and 100 queries"):
            yield _in_memory(name, walks(bench.scaled(rows), length))


def _load(con: tsdb.Connection, rows: Any) -> None:
    with con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize='zscore', band='10%')")
        con.insert("t", rows)


def _both_kinds(name: str, rows: Any, count: int) -> Iterator[Result]:
    queries, found = walks(count, rows.shape[1], seed=1), {}

    def each(sql: str, given: Any = queries, repeats: int = 4) -> Work:
        def work(con: tsdb.Connection) -> Measure:
            answers = [con.execute(sql, [query]).fetchall() for query in given]
            assert found.setdefault(sql, answers) == answers
            return timed_each(lambda query: con.execute(sql, [query]).fetchall(), given, repeats)

        return work

    works: dict[str, Work] = {
        "load": lambda con: timed(lambda: _load(con, rows)),
        "first dtw_knn": lambda con: timed(lambda: con.execute(_KNN, [queries[0]]).fetchall()),
        "warm dtw_knn": each(_KNN),
        "warm con.knn": lambda con: timed(lambda: con.knn("t", queries, 10), 4),
        "warm sbd_knn": each("SELECT * FROM sbd_knn(?, 10)"),
        "warm dtw_find": each("SELECT id, start FROM dtw_find(?, 10)", queries[:2, :48], 2),
        "every row by SQL": lambda con: timed(lambda: sum(1 for _ in con.execute("SELECT series FROM t"))),
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        paths = [Path(folder, file) for file in ("kernels.db", "one.db", "two.db")]
        first, one, two = (
            stack.enter_context(closing(tsdb.connect(path, threads=THREADS, single_file=path is paths[1])))
            for path in paths
        )
        _load(first, rows[:600])
        first.knn("t", queries, 1)
        for case, work in works.items():
            yield Result(f"{name}: {case}", work(one), _PEER, work(two))
        stack.close()
        ours, theirs = (
            sum(file.stat().st_size for file in Path(folder).glob(f"{p.name}*")) for p in paths[1:]
        )
        yield Result(f"{name}: files", Measure(ours), _PEER, Measure(theirs), unit="B")


def _in_memory(name: str, rows: Any) -> Result:
    """What an estimator does with its training series."""
    queries = walks(100, rows.shape[1], seed=1)

    def fit_and_predict(path: Path | str) -> None:
        with closing(tsdb.connect(path, threads=THREADS)) as con:
            con.execute("PRAGMA synchronous = OFF")
            _load(con, rows)
            con.knn("t", queries, 1)

    def on_disk() -> None:
        with tempfile.TemporaryDirectory() as folder:
            fit_and_predict(Path(folder, "x.db"))

    return Result(
        name, timed(lambda: fit_and_predict(":memory:"), 4), "a temporary sidecar", timed(on_disk, 4)
    )
