"""FastABOD: ABOF over the pairs among each row's nearest neighbours."""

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

    def score(leaves: slice) -> None:
        found = [
            tree.neighbors_in_leaf(index, points, leaf, neighbors)
            for leaf in range(leaves.start, leaves.stop)
        ]
        own, nearest = map(np.concatenate, zip(*found))
        for batch in slices(len(own), size):
            chosen = _with_repeats(nearest[batch], counts) if repeats else nearest[batch]
            result[own[batch]] = moments.scores_among(points[own[batch]], points, chosen, weighted)

    leaves_at_once = max(1, min(size // LEAF, 2**24 // points.size))
    for _ in in_batches(score, len(index.members), leaves_at_once, runner, "neighbours"):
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
