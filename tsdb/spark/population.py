"""A DataFrame's series as a population to fit on."""

import functools
import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, functions

from tsdb.errors import DataError
from tsdb.mining.population import Batch, Merge, Partial, Prepare, Step, blocks, joined, sampled
from tsdb.spark.columns import check_alike, id_column, ids_of, map_batches, series_batches, series_column

_FAN_IN = 64  # The most partial results that one process merges.


class SparkPopulation:
    """Blocks cached on the executors until `cleanup` closes. Spark recomputes any that are lost."""

    def __init__(
        self, batches: RDD, count: int, shape: tuple[int, int], prepare: Prepare, cleanup: ExitStack
    ) -> None:
        self.count, self.shape = count, shape
        self._batches, self._prepare, self._cleanup = batches, prepare, cleanup

    @classmethod
    def of(
        cls,
        frame: DataFrame,
        series: str,
        id: str | None,
        prepare: Prepare,
        any_lengths: bool,
        cleanup: ExitStack,
    ) -> "SparkPopulation":
        values = series_column(frame, series)
        ids = functions.xxhash64(values) if id is None else id_column(frame, id)
        pack = functools.partial(_pack, any_lengths)
        packed = map_batches(frame.select(ids.alias("id"), values.alias("series")), pack, "block binary")
        batches = _cached(packed.rdd.map(lambda row: pickle.loads(row[0])), cleanup)
        count, shapes, problems = batches.map(_census).fold((0, set(), []), _add_census)
        if problems:
            raise problems[0]
        if not shapes:
            raise DataError("there are no rows to fit on in the DataFrame")
        check_alike(shapes, any_lengths)
        return cls(batches, count, max(shapes), prepare, cleanup)

    def reduce(
        self, step: Step[Partial], merge: Merge[Partial], comparisons: int, progress: Callable[[int], object]
    ) -> Partial:
        prepare = self._prepare  # What is sent to the executors must not refer to self.

        def summarize(batches: Iterable[Batch]) -> Iterator[Partial]:
            return (step(ids, prepare(series)) for ids, series in blocks(batches, comparisons))

        total = tree_reduce(self._batches.mapPartitions(summarize), merge)
        progress(self.count)
        return total

    def sample(self, share: float, seed: int) -> "SparkPopulation":
        # Every block and partition makes a result of full size, so the few rows are brought together.
        kept = self._batches.map(functools.partial(sampled, share=share, seed=seed)).mapPartitions(_joined)
        if kept.getNumPartitions() > _FAN_IN:
            kept = kept.repartition(_FAN_IN).mapPartitions(_joined)
        kept = _cached(kept, self._cleanup)
        count = kept.map(lambda batch: len(batch[0])).sum()
        return SparkPopulation(kept, count, self.shape, self._prepare, self._cleanup)


def tree_reduce(results: RDD, merge: Merge[Partial]) -> Partial:
    depth = max(math.ceil(math.log(results.getNumPartitions(), _FAN_IN)), 1)
    return results.treeReduce(merge, depth)


def _cached(batches: RDD, cleanup: ExitStack) -> RDD:
    cleanup.callback(batches.persist(StorageLevel.MEMORY_AND_DISK).unpersist)
    return batches


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    if parts := [batch for batch in batches if len(batch[0])]:
        ids, series = zip(*parts)
        yield np.concatenate(ids), joined(series)


def _pack(any_lengths: bool, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each block as one value, which the JVM then moves without looking inside.

    Bad data travels as a value too: raised here, it would be retried, and reach the user in a Java trace.
    """
    parts: Iterable[Any]
    for batch in batches:
        try:
            parts = list(blocks(series_batches(batch["series"], ids_of(batch["id"]), any_lengths), 1))
        except DataError as error:
            parts = [error]
        for part in parts:
            yield pa.record_batch({"block": [pickle.dumps(part, pickle.HIGHEST_PROTOCOL)]})


def _census(batch: Batch | DataError) -> tuple[int, set[Any], list[DataError]]:
    if isinstance(batch, DataError):
        return 0, set(), [batch]
    return len(batch[0]), {batch[1].shape[1:]}, []


def _add_census(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] | b[1], a[2] or b[2]
