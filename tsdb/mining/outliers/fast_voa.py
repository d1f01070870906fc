"""FastVOA as published (Pham and Pagh 2012): random hyperplanes, AMS sketches, a median of means.

A random direction puts a before p and b after it with the chance θ / 2π, where θ is their angle
at p. So the counts on either side estimate the mean angle. The mean squared angle needs |P|²,
where P counts such directions for every pair, and the sketches estimate that.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.memory import aligned_zeros
from tsdb.kernels.outliers.voa import SKETCHES, add_sketches
from tsdb.mining.outliers.rows import Floats, slices
from tsdb.runner import Runner

Orders = NDArray[np.int32]

_DIRECTIONS_AT_ONCE = 32
_STEPS_AT_ONCE = 2**24


def scores(points: Floats, projections: int, s1: int, s2: int, seed: int, runner: Runner) -> Floats:
    generator = np.random.default_rng(seed)
    orders = orders_along(points, generator.normal(size=(projections, points.shape[1])), runner)
    first, second = moments(orders, squared_norms(orders, s1, s2, generator, runner), runner)
    return second - first**2


def orders_along(points: Floats, directions: Floats, runner: Runner) -> Orders:
    orders = np.empty((len(directions), len(points)), np.int32)
    centre = np.median(points[:: -(-len(points) // 64)], axis=0)
    for group in slices(len(directions), _DIRECTIONS_AT_ONCE):
        projected = np.empty(orders[group].shape)
        for batch in slices(len(points), 2048):
            runner.poll()
            projected[:, batch] = directions[group] @ (points[batch] - centre).T
        for direction, order in enumerate(runner.map(np.argsort, projected), group.start):
            orders[direction] = order
        runner.report("abod_outliers: projections", group.stop, len(directions))
    return orders


def moments(orders: Orders, norms: Floats, runner: Runner) -> tuple[Floats, Floats]:
    """Estimates of the mean angle and mean squared angle at each point, given its |P|²."""
    projections, count = orders.shape
    pairs = (count - 1) * (count - 2)
    separated_at = np.arange(count, dtype=np.float64) * np.arange(count)[::-1]
    separated = np.zeros(count)
    for order in orders:
        runner.poll()
        np.add.at(separated, order, separated_at)
    first = 2 * math.pi * separated / (projections * pairs)
    second = 4 * math.pi**2 * norms / (projections * (projections - 1) * pairs)
    return first, second - 2 * math.pi * first / (projections - 1)


def squared_norms(orders: Orders, s1: int, s2: int, generator: np.random.Generator, runner: Runner) -> Floats:
    """The median of `s2` means of `s1` squared sketches each."""
    count = orders.shape[1]
    means = np.zeros((s2, count))
    batches = slices(s1, SKETCHES)
    for repeat, total in enumerate(means):
        for turn in slices(len(batches), runner.threads):
            work = [_Sketches(count, batch.stop - batch.start, generator) for batch in batches[turn]]
            # Sweeps go in rounds, so that even on many rows an interrupt is noticed soon.
            for directions in slices(len(orders), max(1, _STEPS_AT_ONCE // count)):
                list(runner.map(functools.partial(_Sketches.sweep, orders=orders[directions]), work))
            for sketches in work:
                total += np.vecdot(sketches.used, sketches.used)
            runner.report("abod_outliers: sketches", repeat * len(batches) + turn.stop, s2 * len(batches))
    return np.median(means, axis=0) / s1


class _Sketches:
    """Fresh signs for every row, and the sketches that they give."""

    def __init__(self, rows: int, wanted: int, generator: np.random.Generator) -> None:
        self._signs = generator.integers(-(2**63), 2**63, rows)
        self._values = aligned_zeros((rows, SKETCHES), np.float32)
        self.used = self._values[:, :wanted]

    def sweep(self, orders: Orders) -> None:
        add_sketches(orders, self._signs, self._values)
