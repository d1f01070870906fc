"""The series that a model is fitted on, wherever they are.

A fit sees them only through `Population.reduce`: a step on each block, and a merge of the small
results. Random choices are hashes of ids, so they do not depend on how rows fall into blocks.

For a kind of model that takes series of any lengths, each array pads its shorter ones with NaN.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tsdb.runner import Runner

Floats = NDArray[np.float64]
Ids = NDArray[np.int64]
Batch = tuple[Ids, NDArray[Any]]  # Ids, and their series as (rows, length, channels).
Partial = TypeVar("Partial")
Prepare = Callable[[NDArray[Any]], Floats]  # From raw series to those that a kind of model compares.
Step = Callable[[Ids, Floats], Partial]
Merge = Callable[[Partial, Partial], Partial]

_BLOCK_VALUES = 2**17
_BLOCK_WORK = 2**23  # Values times comparisons: some ten milliseconds.
_KEPT_VALUES = 2**23


class Population(Protocol):
    count: int
    shape: tuple[int, int]  # Of the longest.

    def reduce(
        self, step: Step[Partial], merge: Merge[Partial], comparisons: int, progress: Callable[[int], object]
    ) -> Partial:
        """Merge `step(ids, prepared series)` of all blocks, telling `progress` how many rows are done.

        `comparisons`, the series that `step` compares each row with, sizes the blocks.
        `merge` may change its first argument.
        """

    def sample(self, share: float, seed: int) -> "Population":
        """The rows that `sampled` keeps."""


class LocalPopulation:
    """Raw batches on this machine: read afresh for each pass, unless they are small enough to keep."""

    def __init__(
        self,
        read: Callable[[], Iterable[Batch]],
        count: int,
        shape: tuple[int, int],
        prepare: Prepare,
        runner: Runner,
    ) -> None:
        self.count, self.shape = count, shape
        self._read, self._prepare, self._runner = read, prepare, runner
        self._kept: list[Batch] = []

    def reduce(
        self, step: Step[Partial], merge: Merge[Partial], comparisons: int, progress: Callable[[int], object]
    ) -> Partial:
        if not self._kept and self.count * self.shape[0] * self.shape[1] <= _KEPT_VALUES:
            ids, series = zip(*self._read())
            self._kept = [(np.concatenate(ids), self._prepare(joined(series)))]

        def run(block: Batch) -> tuple[int, Partial]:
            ids, series = block
            return len(ids), step(ids, series if self._kept else self._prepare(series))

        total: Any = None
        done = 0
        results: Any = self._runner.map(run, blocks(self._kept or self._read(), comparisons))
        with closing(results):
            for rows, partial in results:
                total, done = merge(total, partial) if done else partial, done + rows
                progress(done)
        return total

    def sample(self, share: float, seed: int) -> "LocalPopulation":
        def read() -> Iterator[Batch]:
            for batch in self._read():
                self._runner.poll()
                yield sampled(batch, share, seed)

        count = sum(len(ids) for ids, _ in read())
        return LocalPopulation(read, count, self.shape, self._prepare, self._runner)


def block_rows(shape: tuple[int, ...], comparisons: int = 1) -> int:
    """How many series make a block that fits the cache and is soon done. It fills whole vectors."""
    values = min(_BLOCK_VALUES, _BLOCK_WORK // max(comparisons, 1))
    return 8 * min(max(values // (8 * shape[0] * shape[1]), 1), 1024)


def blocks(batches: Iterable[Batch], comparisons: int) -> Iterator[Batch]:
    for ids, series in batches:
        rows = block_rows(series.shape[1:], comparisons)
        for start in range(0, len(ids), rows):
            yield ids[start : start + rows], series[start : start + rows]


def padding_runs(lengths: Ids, channels: int) -> Iterator[slice]:
    """Runs of series that, padded to their longest, make a few blocks."""
    start = 0
    while start < len(lengths):
        widths = np.maximum.accumulate(lengths[start : start + 4 * block_rows((lengths[start], channels))])
        values = widths * channels * np.arange(1, len(widths) + 1)
        stop = start + max(int(values.searchsorted(4 * _BLOCK_VALUES, "right")), 8)
        yield slice(start, stop)
        start = stop


def padded(points: NDArray[Any], lengths: Ids) -> NDArray[Any]:
    """Series that lie end to end as (rows, length, channels)."""
    shape = len(lengths), int(lengths.max()), points.shape[1]
    if len(points) == shape[0] * shape[1]:
        return points.reshape(shape)
    series = np.full(shape, np.nan, points.dtype)
    series[np.arange(shape[1]) < lengths[:, None]] = points
    return series


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """`np.concatenate`, which first pads arrays of series to one length."""
    if len({part.shape[1:] for part in parts}) > 1:
        longest = max(part.shape[1] for part in parts)
        parts = [
            np.pad(part, ((0, 0), (0, longest - part.shape[1]), (0, 0)), constant_values=np.nan)
            for part in parts
        ]
    return np.concatenate(parts)


def sampled(batch: Batch, share: float, seed: int) -> Batch:
    # Its own stream, so that the sample's draws from `seed` are as random as any others.
    kept = hashed(batch[0], ~seed) < share * 2.0**64
    return batch[0][kept], batch[1][kept]


def hashed(values: NDArray[Any], seed: int) -> NDArray[np.uint64]:
    """SplitMix64 of 64-bit integers: distinct, and as good as random for each seed."""
    mixed = values.view(np.uint64) + np.uint64((seed + 1) * 0xD1342543DE82EF95 % 2**64)
    mixed = mixed * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)


class Least:
    """The few rows with the least keys, ties by id: mergeable, in order, each with a payload."""

    def __init__(self, limit: int, keys: NDArray[Any], ids: Ids, payload: NDArray[Any]) -> None:
        near = np.arange(len(keys))
        if len(keys) > limit > 0:
            near = near[keys <= np.partition(keys, limit - 1)[limit - 1]]
        order = near[np.lexsort((ids[near], keys[near]))[:limit]]
        self.limit, self.keys, self.ids, self.payload = limit, keys[order], ids[order], payload[order]

    def merge(self, *others: "Least") -> "Least":
        parts = [(part.keys, part.ids, part.payload) for part in (self, *others)]
        return Least(self.limit, *map(joined, zip(*parts)))
