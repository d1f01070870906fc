"""The variance of angles (VOA) at each of four or more distinct points: exact, and from sampled pairs."""

import numpy as np

from tsdb.kernels.outliers.voa import add_all_angles, add_pair_angles
from tsdb.mining.outliers.rows import Floats, Rows, batch_size, in_batches, joined, slices
from tsdb.runner import Runner

_POINTS_AT_ONCE = 8
_PAIRS_AT_ONCE = 4096
_VALUES_AT_ONCE = 2**22
_WORK_AT_ONCE = 2**27


def exact(points: Floats, runner: Runner) -> Floats:
    count = len(points)
    matrix = Rows(points).distance_matrix(runner)

    def add_up(batch: slice) -> Floats:
        radii = np.sqrt(matrix[batch])
        inverses = np.divide(1, radii, out=np.zeros_like(radii), where=radii > 0)
        sums = np.zeros((len(radii), 2))
        add_all_angles(matrix, count, radii, inverses, sums)
        return sums

    sums = joined(add_up, count, _POINTS_AT_ONCE, runner, "angles")
    first, second = sums.T / ((count - 1) * (count - 2) / 2)
    return np.maximum(second - first**2, 0)


def sampled(points: Floats, pairs: int, seed: int, runner: Runner) -> Floats:
    """An unbiased estimate; NaN for a point that is in all of the pairs but one.

    Every point sees the same pairs, so they stay in cache and much of the noise cancels in the ranking.
    """
    generator = np.random.default_rng(seed)
    sums = np.zeros((len(points), 3))
    for batch in slices(pairs, min(_PAIRS_AT_ONCE, 1 + _VALUES_AT_ONCE // points.shape[1])):
        firsts = generator.integers(len(points), size=batch.stop - batch.start)
        seconds = (firsts + generator.integers(1, len(points), size=len(firsts))) % len(points)
        _add_pairs(points, Rows(points[firsts]), Rows(points[seconds]), sums, runner)
    total, squared, count = sums.T
    usable = np.where(count > 1, count, np.nan)
    return np.maximum(squared - total**2 / usable, 0) / (usable - 1)


def _add_pairs(points: Floats, firsts: Rows, seconds: Rows, sums: Floats, runner: Runner) -> None:
    opposite = np.zeros(firsts.padded_count)
    opposite[: firsts.count] = np.square(firsts.values - seconds.values).sum(axis=1)

    def add(batch: slice) -> None:
        add_pair_angles(
            opposite, *(rows.squared_distances(points[batch]) for rows in (firsts, seconds)), sums[batch]
        )

    size = min(
        batch_size(2 * firsts.padded_count), 1 + _WORK_AT_ONCE // (firsts.padded_count * firsts.dimensions)
    )
    for _ in in_batches(add, len(points), size, runner, "angles"):
        pass
