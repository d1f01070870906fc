"""Exact Euclidean nearest neighbours and duplicates among the rows of a matrix.

A list of neighbours is two arrays, squared distances and row numbers, ordered by both. It starts
as infinity and -1.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import local, lowest_bit, offset
from tsdb.kernels.compiler.vectors import Vector, at_most, lane, load, maximum, multiply_add, splat

LEAF = 64
_STRIDE = 8  # Dimensions between two attempts to abandon a leaf.
_DEEPEST = 64  # Branches halve, and the stack holds one for each halving: enough for any int64 of leaves.
_SELECTED_AT_ONCE = 16


@routine
def _offer(squares: Any, rows: Any, square: float, row: int) -> None:
    at = len(rows)
    while at and (square < squares[at - 1] or (square == squares[at - 1] and row < rows[at - 1])):
        at -= 1
        if at + 1 < len(rows):
            squares[at + 1], rows[at + 1] = squares[at], rows[at]
    if at < len(rows):
        squares[at], rows[at] = square, row


@routine(fastmath={"reassoc", "contract"})
def _squared_distance(one: Any, other: Any) -> float:
    total = 0.0
    for dimension in range(len(one)):
        gap = one[dimension] - other[dimension]
        total += gap * gap
    return total


@kernel
def fill_row_distances(points: Any, rows: Any, squares: Any) -> None:
    for point in range(len(points)):
        for row in range(len(rows)):
            squares[point, row] = _squared_distance(points[point], rows[row])


@kernel
def select_nearest(squares: Any, best_squares: Any, best_rows: Any) -> None:
    """The least positive entries in each line of `squares`, whose length is a multiple of 16."""
    for point in range(len(squares)):
        line, best = squares[point], best_squares[point]
        for start in range(0, len(line), _SELECTED_AT_ONCE):
            close = at_most(load(line, start, _SELECTED_AT_ONCE), best[-1])
            while close:
                row = start + lowest_bit(close)
                close &= close - 1
                if line[row] > 0:
                    _offer(best, best_rows[point], line[row], row)


@routine
def _reaching(queries: Any, box: Any, limits: Any) -> int:
    """A bit for each query in a leaf that is within its limit of a box."""
    total = zero = splat(np.float32(0), LEAF)
    lows, highs = box[0], box[1]
    for dimension in range(box.shape[1]):
        values = load(queries, dimension * LEAF, LEAF)
        gap = maximum(maximum(lows[dimension] - values, values - highs[dimension]), zero)
        total = multiply_add(gap, gap, total)
    return at_most(total, load(limits, 0, LEAF))


@routine(forceinline=True)
def _compare(queries: Any, query: int, rows: Any, limit: float) -> Vector:
    """Squared distances from a query to a leaf, cut short once all are past the limit."""
    total = splat(np.float32(0), LEAF)
    for start in range(0, len(rows), _STRIDE):
        for step in range(_STRIDE):
            at = (start + step) * LEAF
            offsets = offset(queries, query)[at] - load(rows, at, LEAF)
            total = multiply_add(offsets, offsets, total)
        if not at_most(total, limit):
            break
    return total


@kernel
def search_leaf(home: int, points: Any, tree: Any, limits: Any, best_squares: Any, best_rows: Any) -> None:
    """Find the neighbours of every row in one leaf of a `tsdb.mining.outliers.tree.Tree`.

    Its float32 coordinates only discard rows; `points` decides among the rest. `limits` starts as
    infinity for each row of the leaf, and as -1 for its padding.
    """
    leaves, members, boxes, slack, scale = tree
    queries, count = leaves[home], len(leaves)
    # A float32 sum of squares is rounded by 6e-8 for each dimension, and thrice within a term.
    margin = 1.0 + 2e-7 * (len(queries) + 8)
    starts, stops = local(_DEEPEST, np.int64), local(_DEEPEST, np.int64)  # A stack of branches.
    starts[0], stops[0] = 0, count
    depth = 1
    while depth:
        depth -= 1
        start, stop = starts[depth], stops[depth]
        middle = (start + stop) >> 1
        active = _reaching(queries, boxes[middle if stop - start > 1 else count + start], limits)
        if active and stop - start > 1:
            own_side_last = int(home < middle)
            starts[depth + own_side_last], stops[depth + own_side_last] = start, middle
            starts[depth + 1 - own_side_last], stops[depth + 1 - own_side_last] = middle, stop
            depth += 2
            continue
        while active:
            query = lowest_bit(active)
            active &= active - 1
            rough = _compare(queries, query, leaves[start], limits[query])
            close = at_most(rough, limits[query])
            while close:
                slot = lowest_bit(close)
                close &= close - 1
                own, row = members[home, query], members[start, slot]
                if row >= 0 and row != own and lane(rough, slot) <= limits[query]:
                    square = _squared_distance(points[own], points[row])
                    _offer(best_squares[query], best_rows[query], square, row)
                    reach = math.sqrt(best_squares[query, -1]) * scale + slack[home, query]
                    limits[query] = reach * reach * margin


@kernel
def match_duplicates(
    points: Any, order: Any, keys: Any, window: float, coincident: float, firsts: Any
) -> None:
    """Point `firsts`, which starts as 0, 1, 2..., from each row to an earlier one in `order` that it repeats.

    `keys` ascend along `order`, and those of rows within `coincident` differ by at most `window`.
    """
    for position in range(1, len(order)):
        row, earlier = order[position], position - 1
        while earlier >= 0 and keys[position] - keys[earlier] <= window:
            first = firsts[order[earlier]]
            if _squared_distance(points[row], points[first]) <= coincident:
                firsts[row] = first
                break
            earlier -= 1


@kernel
def hash_rows(bits: Any, keys: Any) -> None:
    """A key for each row of float64 values, seen as uint64. Equal rows get equal keys."""
    for row in range(len(bits)):
        state = np.uint64(0)
        for value in bits[row]:
            if value << np.uint64(1):  # 0.0 and -0.0 are equal.
                state ^= value
            state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        keys[row] = state >> np.uint64(11)
