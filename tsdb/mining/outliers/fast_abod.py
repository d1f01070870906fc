"""FastABOD: ABOF over the pairs among each row's nearest neighbours."""

from contextlib import closing
from typing import Any

import numpy as np

from tsdb.kernels.outliers.kd_tree import LEAF
from tsdb.mining.outliers import moments, tree
from tsdb.mining.outliers.rows import Floats, Indices, batch_size, in_batches, slices
from tsdb.runner import Runner


def scores(points: Floats, counts: Indices, neighbors: int, weighted: bool, runner: Runner) -> Floats:
    """The score of each of the distinct `points`, which stand for `counts` rows each."""
    neighbors = min(neighbors, int(counts.sum()) - 1)
    index = tree.build(points, runner)
    size = batch_size(neighbors * (neighbors + points.shape[1]))
    repeats = counts.max() > 1
    result = np.empty(len(points))

    def search(leaves: slice) -> tuple[Indices, ...]:
        found = [
            tree.neighbors_in_leaf(index, points, leaf, neighbors)
            for leaf in range(leaves.start, leaves.stop)
        ]
        return tuple(map(np.concatenate, zip(*found)))

    def score(batch: tuple[Indices, Indices]) -> None:
        own, nearest = batch
        chosen = _with_repeats(nearest, counts) if repeats else nearest
        result[own] = moments.scores_among(points[own], points, chosen, weighted)

    # With many neighbours a leaf's scores take seconds, so they are tasks of their own, to stop between.
    leaves_at_once = max(1, min(size // LEAF, 2**24 // points.size))
    searches: Any = in_batches(search, len(index.members), leaves_at_once, runner, "neighbours")
    batches = ((own[at], nearest[at]) for own, nearest in searches for at in slices(len(own), size))
    with closing(searches):
        for _ in runner.map(score, batches):
            pass
    return result


def _with_repeats(nearest: Indices, counts: Indices) -> Indices:
    """The nearest rows, given as many nearest distinct points.

    Copies of one point never fill the list: their variance of 0 would pass for the strongest outlier.
    """
    size = nearest.shape[1]
    copies = np.where(nearest >= 0, np.minimum(counts[nearest], size - 1), size)
    taken = np.diff(np.minimum(copies.cumsum(axis=1), size), axis=1, prepend=0)
    return np.repeat(nearest.ravel(), taken.ravel()).reshape(nearest.shape)
