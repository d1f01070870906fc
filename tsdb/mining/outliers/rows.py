"""Rows as points in space: their distances, nearest rows and duplicates."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.memory import aligned_zeros
from tsdb.kernels.outliers.abof import TILE, fill_squared_distances
from tsdb.kernels.outliers.kd_tree import fill_row_distances, hash_rows, match_duplicates, select_nearest
from tsdb.kernels.outliers.voa import STEP
from tsdb.runner import Runner

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Result = TypeVar("Result")

BATCH_VALUES = 2**18  # What one task's arrays should hold, to stay in a core's cache.
_BATCH_WORK = 2**29  # Multiply-adds between two chances to stop.


class Rows:
    """A matrix of points, with a copy laid out for the vector kernels."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.count, self.dimensions = values.shape
        self.padded_count = (self.count // TILE + 1) * TILE

    @cached_property
    def tiles(self) -> Floats:
        whole, left = divmod(self.count, TILE)
        tiles = aligned_zeros((whole + 1, self.dimensions, TILE))
        tiles[:whole] = self.values[: whole * TILE].reshape(whole, TILE, self.dimensions).mT
        tiles[whole, :, :left] = self.values[whole * TILE :].T
        return tiles

    def squared_distances(self, points: Floats) -> Floats:
        """A line for each point, padded with zeros."""
        squares = aligned_zeros((len(points), self.padded_count))
        if self.count < TILE // 4:  # A few long series would be lost in the padding of a tile.
            fill_row_distances(points, self.values, squares)
        else:
            fill_squared_distances(points, self.tiles, squares)
        squares[:, self.count :] = 0
        return squares

    def distance_matrix(self, runner: Runner) -> Floats:
        """All squared distances between the rows, each line ending in a whole vector of zeros or more."""
        matrix = aligned_zeros((self.count, self.padded_count + STEP))

        def fill(batch: slice) -> None:
            matrix[batch, : self.padded_count] = self.squared_distances(self.values[batch])

        size = min(batch_size(self.count), max(_BATCH_WORK // self.values.size, 8))
        for _ in in_batches(fill, self.count, size, runner, "distances"):
            pass
        return matrix


class Distinct(NamedTuple):
    firsts: Indices  # The first row of each group of coincident rows, ascending.
    groups: Indices  # Each row's position in `firsts`.
    counts: Indices

    def of(self, points: Floats) -> Floats:
        return points if len(self.firsts) == len(points) else points[self.firsts]


def find_distinct(points: Floats, coincident: float) -> Distinct:
    """Group rows whose squared distance is at most `coincident`, which is 0 unless they are normalised."""
    if coincident:
        direction = np.random.default_rng(0).normal(size=points.shape[1])
        keys = points @ (direction / np.linalg.norm(direction))
    else:
        keys = np.empty(len(points))
        hash_rows(points.view(np.uint64), keys)
    order, matches = np.argsort(keys), np.arange(len(points))
    match_duplicates(points, order, keys[order], 2 * coincident**0.5, coincident, matches)
    earliest = np.arange(len(points))
    np.minimum.at(earliest, matches, np.arange(len(points)))
    return Distinct(*np.unique(earliest[matches], return_inverse=True, return_counts=True))


def empty_neighbors(points: int, count: int) -> tuple[Floats, Indices]:
    return np.full((points, count), np.inf), np.full((points, count), -1)


def nearest(squares: Floats, count: int) -> Indices:
    """Where each line has its `count` least positive entries, in order; -1 where it has too few."""
    best_squares, best_rows = empty_neighbors(len(squares), count)
    select_nearest(squares, best_squares, best_rows)
    return best_rows


def batch_size(values_per_point: int) -> int:
    return min(max(BATCH_VALUES // values_per_point, 2), 1024)


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_batches(
    function: Callable[[slice], Result], count: int, size: int, runner: Runner, task: str
) -> Iterator[Result]:
    """`function` of each slice of `count` items, on the runner's threads, with progress."""
    batches = slices(count, size)
    for result, batch in zip(runner.map(function, batches), batches):
        runner.report(f"abod_outliers: {task}", batch.stop, count)
        yield result


def joined(
    function: Callable[[slice], Any], count: int, size: int, runner: Runner, task: str
) -> NDArray[Any]:
    return np.concatenate(list(in_batches(function, count, size, runner, task)))
