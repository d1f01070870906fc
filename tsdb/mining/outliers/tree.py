"""A k-d tree for the exact nearest neighbours of every row at once.

Rows are turned to their principal axes, so that the first few coordinates hold most of any
distance. Boxes on those prune whole branches, and the sums within a leaf are abandoned early.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.memory import aligned_zeros
from tsdb.kernels.outliers.kd_tree import LEAF, search_leaf
from tsdb.mining.outliers.rows import Floats, Indices, empty_neighbors, slices
from tsdb.runner import Runner

_BOX_DIMENSIONS = 16
_SAMPLE = 2048
_MOST_TURNED = 1024  # Finding the axes is cubic in the dimensions.
_LEAVES_AT_ONCE = 64


class Tree(NamedTuple):
    """A branch is a range of leaves, which splits at its middle."""

    leaves: NDArray[np.float32]  # (leaves, dimensions padded to a multiple of 8, LEAF)
    members: Indices  # (leaves, LEAF): row numbers, and -1 for padding.
    boxes: NDArray[np.float32]  # Each branch's at its middle, then each leaf's.
    slack: Floats  # The most that narrowing adds to a distance from each member.
    scale: float


def build(points: Floats, runner: Runner) -> Tree:
    count, dimensions = points.shape
    sample = points[:: -(-count // _SAMPLE)]
    centre = np.median(sample[:: -(-len(sample) // 64)], axis=0)
    reach = max(points.max() - centre.min(), centre.max() - points.min(), 1e-200)
    scale = 2.0**50 / (reach * math.sqrt(dimensions))  # No float32 square overflows.
    axes = _principal_axes((sample - centre) * scale) if dimensions <= min(_MOST_TURNED, count // 8) else None

    def turned(rows: Floats, kept: int) -> Floats:
        centred = (rows - centre) * scale
        return centred[:, :kept] if axes is None else centred @ axes[:, :kept]

    boxed = min(dimensions, _BOX_DIMENSIONS)
    leading = np.empty((boxed, count), np.float32)
    for batch in slices(count, _LEAVES_AT_ONCE * LEAF):
        runner.poll()
        leading[:, batch] = turned(points[batch], boxed).T
    members = np.full((-(-count // LEAF), LEAF), -1)
    members.reshape(-1)[:count] = _leaf_order(leading, runner)

    leaves = aligned_zeros((len(members), dimensions + -dimensions % 8, LEAF), np.float32)
    slack = np.empty(members.shape)
    for batch in slices(len(members), _LEAVES_AT_ONCE):
        filled = np.where(members[batch] < 0, members[batch, :1], members[batch])
        values = turned(points[filled.ravel()], dimensions).reshape(-1, LEAF, dimensions)
        leaves[batch, :dimensions] = values.mT
        slack[batch] = 2e-7 * np.sqrt(np.vecdot(values, values)) + 1e-18
        runner.report("abod_outliers: index", batch.stop, len(members))
    return Tree(leaves, members, _boxes(leaves[:, :boxed]), slack, scale)


def neighbors_in_leaf(tree: Tree, points: Floats, leaf: int, count: int) -> tuple[Indices, Indices]:
    """A leaf's rows, and the `count` nearest other rows of each, ties by row number; -1 past the last."""
    real = tree.members[leaf] >= 0
    squares, rows = empty_neighbors(LEAF, count)
    limits = np.where(real, np.float32(np.inf), np.float32(-1))
    search_leaf(leaf, points, tuple(tree), limits, squares, rows)
    return tree.members[leaf, real], rows[real]


def _principal_axes(sample: Floats) -> Floats:
    centred = sample - sample.mean(axis=0)
    return np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1][:, ::-1])


def _leaf_order(leading: NDArray[np.float32], runner: Runner) -> Indices:
    order = np.arange(leading.shape[1])
    branches = [(0, -(-len(order) // LEAF))]
    for start, stop in branches:
        if stop - start > 1:
            runner.poll()
            middle, rows = (start + stop) // 2, order[start * LEAF : stop * LEAF]
            sample = leading[:, rows[:: stop - start]]
            widest = np.abs(sample[:, 1:] - sample[:, :-1]).sum(axis=1).argmax()
            rows[:] = rows[np.argpartition(leading[widest, rows], (middle - start) * LEAF)]
            branches += [(start, middle), (middle, stop)]
    return order


def _boxes(leaves: NDArray[np.float32]) -> NDArray[np.float32]:
    count = len(leaves)
    boxes = np.zeros((2 * count, 2, leaves.shape[1]), np.float32)
    boxes[count:, 0], boxes[count:, 1] = leaves.min(axis=2), leaves.max(axis=2)

    def enclose(start: int, stop: int) -> NDArray[np.float32]:
        if stop - start == 1:
            return boxes[count + start]
        middle = (start + stop) // 2
        left, right = enclose(start, middle), enclose(middle, stop)
        boxes[middle] = np.minimum(left[0], right[0]), np.maximum(left[1], right[1])
        return boxes[middle]

    enclose(0, count)
    return boxes
