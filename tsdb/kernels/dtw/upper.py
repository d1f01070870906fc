"""Upper bounds on DTW, for STEP pairs of one length at once: the cheapest path near the diagonal, in float32.

The cascade proves that candidates are far. These prove that a pair is near, which is all that it takes
to clear a window or a row of being unusual.
"""

import math
from typing import Any

import numpy as np

from tsdb.bands import Band
from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Ints, Singles, Struct, local, struct
from tsdb.kernels.compiler.vectors import (
    Vector,
    convert,
    cost_minimum,
    maximum,
    minimum,
    multiply_add,
    rows,
    splat,
    square_root,
)
from tsdb.kernels.dtw.pairs import corridor, greatest_radius
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, STRIP

_FAR = np.float32(np.inf)
_STRIP_ITEMS, _EVERY_ROW = STRIP * STEP, -1
_VANISHING = 2e-19  # Smaller differences have squares that underflow in float32.


@struct
class UpperLanes(Struct):
    size: int
    channels: int
    radius: int  # The farthest that the band strays from the diagonal.
    left: Singles  # A vector for each value of the pairs' first members.
    right: Singles
    first: Ints  # The corridor. It is closed to the rows that fill up the last strip.
    last: Ints
    cells: Singles  # A row of the matrix.


def new_upper_lanes(size: int, channels: int, band: Band) -> UpperLanes:
    lanes = UpperLanes(size=size, channels=channels, radius=greatest_radius(band, size))
    lanes.first, lanes.last = np.pad(corridor(band, size, size), ((0, 0), (0, STRIP)), constant_values=size)
    values = (size + STRIP) * channels * STEP
    lanes.allocate(left=values, right=values, cells=(size + 1) * STEP)
    return lanes


@routine(forceinline=True)
def _advance(
    own: Any, other: Any, channels: int, left: Any, corner: Vector, above: Vector, opened: int
) -> Vector:
    """Fill a column in the rows of a strip whose bits are set, and return its last cell."""
    for row in range(STRIP):
        before = left[row]
        if opened >> row & 1:
            above = cost_minimum(cost_minimum(corner, before), above)
            for channel in range(channels):
                difference = own[row * channels + channel] - other[channel]
                above = multiply_add(difference, difference, above)
        else:
            above = splat(_FAR, STEP)
        left[row], corner = above, before
    return above


@routine(forceinline=True)
def _warp(lanes: UpperLanes, channels: int, radius: int, poller: Poller) -> Vector:
    size, cells, left = (
        lanes.size,
        rows(lanes.cells, STEP, STEP),
        rows(local(_STRIP_ITEMS, np.float32), 0, STEP),
    )
    firsts, lasts, filled = local(STRIP, np.int64), local(STRIP, np.int64), 0
    cells[-1] = 0
    for top in range(0, size, STRIP):
        for row in range(STRIP):
            firsts[row] = maximum(lanes.first[top + row], top + row - radius)
            lasts[row] = minimum(lanes.last[top + row], top + row + radius)
            left[row] = _FAR
        column, stop = firsts[0], minimum(lasts[STRIP - 1] + 1, size)
        for beyond in range(filled, stop):
            cells[beyond] = _FAR
        own, corner, filled = rows(lanes.left, top * channels * STEP, STEP), cells[column - 1], stop
        cells[column - 1] = _FAR
        spend(poller, STRIP * (stop - column) * channels)
        while column < stop:
            other, above = rows(lanes.right, column * channels * STEP, STEP), cells[column]
            if firsts[STRIP - 1] <= column <= lasts[0]:  # Compiled apart, without the tests of each row.
                cells[column] = _advance(own, other, channels, left, corner, above, _EVERY_ROW)
            else:
                opened = 0
                for row in range(STRIP):
                    opened |= ((firsts[row] <= column) & (column <= lasts[row])) << row
                cells[column] = _advance(own, other, channels, left, corner, above, opened)
            corner, column = above, column + 1
    cost = left[0]
    for row in range(1, STRIP):  # Under a constant index, the strip stays in registers.
        cost = left[row] if row == (size - 1) % STRIP else cost
    return cost


@routine(apart=True)
def upper_bounds(lanes: UpperLanes, radius: int, error: Vector, poller: Poller) -> Vector:
    """More than each pair's distance, from the paths within `radius` (at most the band's) of the diagonal.

    `error` is the most that a difference of two values is off by, beyond a few roundoffs of itself.
    """
    size, channels = lanes.size, lanes.channels
    if not radius:
        left, right, costs = rows(lanes.left, 0, STEP), rows(lanes.right, 0, STEP), splat(np.float32(0), STEP)
        for at in range(size * channels):
            costs = multiply_add(left[at] - right[at], left[at] - right[at], costs)
    elif channels == 1:  # Compiled apart, without the loop over channels.
        costs = _warp(lanes, 1, radius, poller)
    else:
        costs = _warp(lanes, channels, radius, poller)
    spend(poller, 16 * size * channels)
    terms = 2 * size * channels  # No path has more. The margins are a probe's, taken the other way.
    relative, absolute = 1.0 + 2 * (terms + 64) * ROUNDOFF, math.sqrt(terms) * (error + _VANISHING)
    return (square_root(convert(costs, np.float64)) + absolute) * relative
