"""dtw_knn through SQL on a database file, against DaiSy's in-memory indexes. Answers are compared."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import tsdb
from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each

QUERIES = 30


class Race(NamedTuple):
    group: str
    source: str
    count: int
    length: int = 256
    radii: Sequence[int] = (12, 25)
    ks: Sequence[int] = (1, 10)
    dtype: str = "float32"
    normalize: str = "zscore"


_SETS = ("walks", 1 << 20), ("ecg", 1 << 19), ("seismic", 1 << 19)
RACES = [
    *(Race("headline", *rows) for rows in _SETS),
    *(Race("euclidean", *rows, radii=[0]) for rows in _SETS),
    Race("varied", "walks", 1 << 19, 96, [9], [10]),
    Race("varied", "walks", 1 << 16, 1000, [50], [10]),
    Race("varied", "walks", 1 << 18, 256, [12], [10], dtype="float64"),
    Race("varied", "walks", 1 << 18, 256, [12], [10], normalize="none"),
    Race("varied", "ecg-v5", 1 << 18, 128, [12], [10]),
    Race("varied", "icu", 1 << 18, 256, [12], [10]),
    Race("varied", "noise", 1 << 14, 256, [12], [10]),
    Race("varied", "walks", 1 << 18, 256, [25], [1000]),
    Race("varied", "walks", 1 << 12, 256, [255], [10]),
    *(Race("sizes", "walks", count, 256, [25], [10]) for count in (1000, 1 << 12, 1 << 14, 1 << 16)),
]


def rows_and_queries(
    bench: Bench, source: str, count: int, length: int, queries: int = 2 * QUERIES
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Queries on a recording are windows of the part after the stored ones."""
    if source in ("walks", "noise"):
        generate = getattr(datasets, source)
        return generate(count, length, 0, np.float32), generate(queries, length, 1, np.float32)
    assert bench.data
    windows = sliding_window_view(datasets.recording(bench.data, source).astype(np.float32), length)
    count = min(count, len(windows) * 9 // 10)
    later = np.random.default_rng(1).integers(count + length, len(windows), queries)
    return windows[:count], windows[later]


def _daisy(kind: str, rows: NDArray[Any], queries: NDArray[Any], radius: int, k: int) -> tuple[Measure, Any]:
    import daisy

    index = getattr(daisy, kind)(daisy.DistanceType.DTW if radius else daisy.DistanceType.L2_SQUARED)
    index.setNumThreads(THREADS)
    if kind == "Messi":
        index.setSearchWorkers(THREADS)
    if radius:
        index.setWarpingWindow(radius)
    index.buildIndex(rows)
    index.searchIndex(queries[:1], k)
    answers = []
    whole = timed(lambda: answers.append(index.searchIndex(queries, k)))
    return Measure(whole.value / len(queries)), [part.reshape(len(queries), k) for part in answers[0]]


def _distances(con: tsdb.Connection, race: Race, query: NDArray[Any], radius: int, rows: Any) -> list[float]:
    """The true distances, in order, to the rows that DaiSy gave, which it counts from 0."""
    pair = "ts_znorm(?), ts_znorm(series)" if race.normalize == "zscore" else "?, series"
    sql = f"SELECT dtw({pair}, ?) FROM t WHERE id = ?"
    found = sorted(con.execute(sql, (query, radius, row + 1)).fetchone()[0] for row in set(rows.tolist()))
    return found + [np.inf] * (len(rows) - len(found))


def _run(bench: Bench, race: Race, name: str) -> Iterator[Result]:
    rows, queries = rows_and_queries(bench, race.source, bench.scaled(race.count), race.length)
    queries, others = np.split(queries, 2)
    prepared = datasets.standardized if race.normalize == "zscore" else np.ascontiguousarray
    their_rows, their_queries = prepared(rows), prepared(queries)
    with database(rows, f"dtype={race.dtype}, normalize={race.normalize}") as con:
        for radius, k in itertools.product(race.radii, race.ks):

            def search(query: Any, radius: int = radius, k: int = k) -> Any:
                return con.execute(
                    "SELECT id, distance FROM dtw_knn(?, ?, 't', ?)", (query, k, radius)
                ).fetchall()

            # Warm the cache with other queries than those timed.
            con.execute("SELECT * FROM dtw_knn(?, 1, 't', 0) WHERE strategy = 'scan'", [others[0]]).fetchall()
            timed_each(search, others)
            ours = timed_each(search, queries)
            examined, fetched = con.execute(
                "SELECT avg(1.0 * series_read / candidates), avg(bytes_read)"
                " FROM (SELECT * FROM tsdb_io ORDER BY search_id DESC LIMIT ?)",
                [len(queries)],
            ).fetchone()
            distances = np.array([search(query) for query in queries])[..., 1]
            peers = {kind: _daisy(kind, their_rows, their_queries, radius, k) for kind in ("Messi", "Fresh")}
            kind, (theirs, (their_ids, squares)) = min(peers.items(), key=lambda peer: peer[1][0].value)
            for query, found, ids in zip(queries, distances, their_ids):
                assert (found <= _distances(con, race, query, radius, ids)).all(), "DaiSy found a nearer row"
            same = np.isclose(distances, np.sqrt(np.sort(squares)), rtol=1e-3, atol=1e-3).all(axis=1).sum()
            note = f"{examined:.2%} examined, {fetched / 1e6:.0f} MB; {same}/{len(queries)} answers agree"
            yield Result(f"{name}, r={radius}, k={k}", ours, f"DaiSy {kind}", theirs, note)


def cases(bench: Bench) -> Iterator[Result]:
    for race in RACES:
        name = f"{race.group}: {race.source} {bench.scaled(race.count)} × {race.length}"
        name += "".join(f", {o}" for o in (race.dtype, race.normalize) if o not in ("float32", "zscore"))
        if bench.wants(name, "daisy", data=race.source in datasets.RECORDINGS):
            yield from _run(bench, race, name)
