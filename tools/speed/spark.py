"""The same work on Spark (two one-core executors) and on one machine (two threads).

One machine starts from a database and Spark from Parquet files, both of random walks of length 256.
Spark's start and a small first fit are not timed.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tsdb
from tools.datasets import walks
from tools.speed.harness import Bench, Result, database, timed
from tools.speed.shapes import fit, load_kernels

_ITERATIONS = 10
_PEER = "one machine"


def cases(bench: Bench) -> Iterator[Result]:
    races = {"Spark k-Shape": _kshape, "Spark shards": _shards, "Spark GRAIL": _grail}
    if not (wanted := [race for name, race in races.items() if bench.wants(name, "pyspark", "pyarrow")]):
        return
    from tools import local_cluster
    from tsdb.spark import fit_kshape

    rows = walks(bench.scaled(200_000))
    with (
        tempfile.TemporaryDirectory() as name,
        database(rows, "normalize='zscore'") as con,
        local_cluster.start(Path(name), 2048) as spark,
    ):
        frame = spark.read.parquet(*_write_parquet(rows, Path(name)))
        load_kernels(con)
        few = spark.range(100, numPartitions=2).selectExpr("id", "array(sin(id), cos(id), 0.0) AS series")
        fit_kshape(few, 1, max_iter=1)
        for race in wanted:
            yield from race(con, frame, rows)


def _write_parquet(rows: Any, folder: Path) -> Iterator[str]:
    import pyarrow as pa
    import pyarrow.parquet

    for part, at in enumerate(np.array_split(np.arange(len(rows)), 2)):
        series = pa.ListArray.from_arrays(np.arange(len(at) + 1) * rows.shape[1], rows[at].ravel())
        table, path = pa.table({"id": at + 1, "series": series}), str(folder / f"{part}.parquet")
        pyarrow.parquet.write_table(table, path, row_group_size=10_000, use_dictionary=False)
        yield path


def _kshape(con: tsdb.Connection, frame: Any, rows: Any) -> Iterator[Result]:
    from tsdb.spark import fit_kshape, load_model

    models = []
    here = fit(con, f"kshape(t, k=8, max_iter={_ITERATIONS})")
    there = timed(lambda: models.append(fit_kshape(frame, 8, max_iter=_ITERATIONS)))
    assert np.array_equal(models[0].fit.centroids, load_model(con, "m").fit.centroids)
    yield Result(
        f"Spark k-Shape, {len(rows):,} × 256", there, _PEER, here, f"k = 8, {_ITERATIONS} iterations"
    )


def _grail(con: tsdb.Connection, frame: Any, rows: Any) -> Iterator[Result]:
    from tsdb.spark import fit_grail, load_model

    models = []

    def fit_and_embed() -> None:  # As CREATE does.
        models.append(fit_grail(frame))
        models[0].transform(frame).write.format("noop").mode("overwrite").save()

    here, there = fit(con, "grail(t)"), timed(fit_and_embed)
    assert np.array_equal(models[0].fit.landmarks, load_model(con, "m").fit.landmarks)
    yield Result(f"Spark GRAIL, {len(rows):,} × 256", there, _PEER, here, "fit and embed")


def _shards(con: tsdb.Connection, frame: Any, rows: Any) -> Iterator[Result]:
    from tsdb.spark import dtw_knn, write_shards

    def load() -> None:
        with database(rows, "normalize='zscore'"):
            pass

    def discard(batches: Iterator[Any]) -> Iterator[Any]:
        return (batch for batch in batches if not len(batch))

    queries, found = walks(200, seed=1), []
    with tempfile.TemporaryDirectory() as folder:
        there = timed(lambda: write_shards(frame, folder, normalize="zscore"))
        reading = timed(lambda: frame.mapInArrow(discard, "id long").collect())
        note, here = f"Spark takes {reading.value:.1f} s to hand Python the rows", timed(load)
        yield Result(f"Spark shards, writing {len(rows):,} × 256", there, _PEER, here, note)
        there = timed(lambda: write_shards(frame, folder, overwrite=True, normalize="zscore"))
        yield Result("Spark shards, writing again", there, _PEER, timed(load), "both sides are warm")
        there = timed(lambda: found.append(dtw_knn(frame.sparkSession, folder, queries, 10, "10%")), 2)
    here = timed(lambda: found.append(con.knn("t", queries, 10, "10%")), 2)
    assert np.array_equal(found[0], found[-1])
    yield Result(f"Spark shards, {len(queries)} queries", there, _PEER, here, "k = 10, band 10%")
