"""con.knn on the UCR archive's sets and against FAISS, and k-NN over several channels and unequal lengths."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each
from tools.speed.knn import rows_and_queries

_PEER_CELLS = 4 * 10**8  # Peers classify only so large a sample of a test set; their time is scaled up.
_FLAT_QUERIES = 500


def _classify(bench: Bench, name: str, case: str) -> Result:
    from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier
    from dtaidistance import dtw

    assert bench.data
    (train, labels), (test, _) = datasets.split(bench.data, name)
    length = train.shape[1]
    radius = length // 10
    with database(train, "normalize=zscore") as con:
        found = con.knn("t", test, 1, radius)[1][:, 0]
        ours = timed(lambda: con.knn("t", test, 1, radius), 3)

    count = min(len(test), max(16, _PEER_CELLS // (train.size * (2 * radius + 1))))
    train, sample = datasets.standardized(train), datasets.standardized(test[:count])
    both, block = np.vstack([sample, train]), ((0, count), (count, count + len(train)))
    matrices: list[Any] = []
    options = {"window": radius + 1, "block": block, "compact": True, "use_pruning": False}
    aeon = KNeighborsTimeSeriesClassifier(
        distance="dtw", distance_params={"window": (radius + 0.5) / length}, n_jobs=THREADS
    ).fit(train, labels)
    aeon.predict(sample[:2])
    times = {
        "dtaidistance": timed(lambda: matrices.append(dtw.distance_matrix_fast(both, **options))),
        "aeon": timed(lambda: aeon.predict(sample)),
    }
    peer, theirs = min(times.items(), key=lambda item: item[1].value)
    same = np.isclose(found[:count], np.reshape(matrices[0], (count, -1)).min(axis=1)).sum()
    return Result(
        case, ours, peer, Measure(theirs.value * len(test) / count), f"{same}/{count} distances agree"
    )


def _gestures(count: int, name: str) -> Result:
    from dtaidistance import dtw_ndim

    rng = np.random.default_rng(0)
    rows = [rng.standard_normal((length, 3)).cumsum(axis=0) for length in rng.integers(80, 121, count + 60)]
    rows, warming, queries = rows[:count], rows[count : count + 30], rows[count + 30 :]
    with database(rows, "channels=3, normalize=zscore, band='10%'") as con:

        def search(query: Any) -> Any:
            return con.execute("SELECT id, distance FROM dtw_knn(?, 10)", [query]).fetchall()

        timed_each(search, warming)
        ours = timed_each(search, queries)
        nearest = search(queries[0])[0][1]

    query, *rows = (np.ascontiguousarray(datasets.standardized(row.T).T) for row in [queries[0], *rows])
    distances: list[float] = []
    theirs = timed(
        lambda: distances.extend(
            dtw_ndim.distance_fast(query, row, window=max(len(row), len(query)) // 10 + 1, use_pruning=False)
            for row in rows
        )
    )
    note = "the nearest distance " + ("agrees" if np.isclose(nearest, min(distances)) else "differs")
    return Result(name, ours, "dtaidistance loop", theirs, note)


def _euclidean(bench: Bench, source: str, count: int, name: str) -> Result:
    import faiss

    rows, queries = rows_and_queries(bench, source, count, 256, _FLAT_QUERIES)
    with database(rows, "dtype=float32, normalize=zscore") as con:
        distances = con.knn("t", queries, 10, 0)[1]
        ours = timed(lambda: con.knn("t", queries, 10, 0), 3)
    faiss.omp_set_num_threads(THREADS)
    index, queries = faiss.IndexFlatL2(256), datasets.standardized(queries)
    index.add(datasets.standardized(rows))
    squares = index.search(queries, 10)[0]
    theirs = timed(lambda: index.search(queries, 10), 3)
    same = np.isclose(distances**2, squares, rtol=1e-3, atol=1e-3).all(axis=1).sum()
    return Result(name, ours, "FAISS IndexFlatL2", theirs, f"{same}/{len(queries)} answers agree")


def cases(bench: Bench) -> Iterator[Result]:
    count = bench.scaled(1 << 18)
    for source in "noise", "walks", "ecg", "seismic":
        name = f"flat: {_FLAT_QUERIES} Euclidean queries on {count} rows of {source}"
        if bench.wants(name, "faiss", data=source in datasets.RECORDINGS):
            yield _euclidean(bench, source, count, name)
    if bench.wants("con.knn", "aeon", "dtaidistance", data=True):
        assert bench.data
        for name in datasets.ucr_names(bench.data)[:: 8 if bench.size == "small" else 1]:
            yield _classify(bench, name, f"con.knn: {name}")
    count = bench.scaled(100_000)
    if bench.wants(name := f"dtw_knn on {count} three-channel walks of 80 to 120 points", "dtaidistance"):
        yield _gestures(count, name)
