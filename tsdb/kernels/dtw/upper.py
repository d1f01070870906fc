"""Upper bounds on DTW, for STEP pairs of one length at once: the cheapest path near the diagonal, in float32.

The cascade proves that candidates are far. These prove that a pair is near, which is all that it takes
to clear a window or a row of being unusual.
"""

import math

import numpy as np

from tsdb.bands import Band
from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Ints, Singles, Struct, struct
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
_VANISHING = 2e-19  # Smaller differences have squares that underflow in float32.


@struct
class PairLanes(Struct):
    size: int
    channels: int
    radius: int  # The farthest that the band strays from the diagonal.
    left: Singles  # A vector for each value of the pairs' first members.
    right: Singles
    lows: Ints  # For each anti-diagonal, the first and last positions of `right` that the band allows.
    highs: Ints
    cells: Singles  # A vector for each diagonal, holding its latest cell.


def new_pair_lanes(size: int, channels: int, band: Band) -> PairLanes:
    (first, last), positions, sums = corridor(band, size, size), np.arange(size), np.arange(2 * size - 1)
    lanes = PairLanes(size=size, channels=channels, radius=greatest_radius(band, size))
    lanes.lows = np.searchsorted(positions + last, sums)
    lanes.highs = np.searchsorted(positions + first, sums, "right") - 1
    values = (size * channels + STRIP) * STEP  # They may be filled a strip at a time.
    lanes.allocate(left=values, right=values, cells=(2 * lanes.radius + 5) * STEP)
    return lanes


@routine(forceinline=True)
def _warp(lanes: PairLanes, channels: int, radius: int, poller: Poller) -> Vector:
    """The cells of an anti-diagonal lie on every other diagonal, so they can be replaced in any order."""
    cells, left, right = (
        rows(lanes.cells, (radius + 2) * STEP, STEP),
        rows(lanes.left, 0, STEP),
        rows(lanes.right, 0, STEP),
    )
    for diagonal in range(-radius - 2, radius + 3):
        cells[diagonal] = _FAR
    cells[0] = 0
    for both in range(2 * lanes.size - 1):  # The sum of a cell's two positions.
        low = maximum(lanes.lows[both], (both - radius + 1) >> 1)
        stop = minimum(lanes.highs[both], (both + radius) >> 1) + 1
        before = cells[both - 2 * low + 1]
        for j in range(low, stop):
            after = cells[both - 2 * j - 1]
            total = cost_minimum(cost_minimum(before, after), cells[both - 2 * j])
            for channel in range(channels):
                difference = left[(both - j) * channels + channel] - right[j * channels + channel]
                total = multiply_add(difference, difference, total)
            cells[both - 2 * j], before = total, after
        cells[both - 2 * low + 2] = cells[both - 2 * stop] = _FAR
        if both % 256 == 255:
            spend(poller, 512 * (stop - low) * channels)
    return cells[0]


@routine(apart=True)
def upper_bounds(lanes: PairLanes, radius: int, error: Vector, poller: Poller) -> Vector:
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
