"""Exact DTW of eight pairs at once, one to a lane, and their paths. Each cell has the bits of `exact_dtw`'s.

As in dtw16, the matrix has a row for each position of the series and a column for each of the query's, and
it is filled in strips of rows. Pairs of any lengths can share it. Rows are padded at the top, so that all
lanes end in the last one, and the padding is open only at column 0, which stands before the query. Both hold
zeros, so a lane comes to its first cell at no cost.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Bytes, Doubles, Ints, Struct, local, offset, pointer, struct
from tsdb.kernels.compiler.transpose import into_lanes
from tsdb.kernels.compiler.vectors import (
    DOUBLE_LANES,
    Vector,
    at_most,
    cost_minimum,
    load,
    maximum,
    minimum,
    pick,
    rows,
    splat,
)
from tsdb.kernels.dtw.corridor import fill_corridor

LANES = 8
STRIP = DOUBLE_LANES  # As many rows as keep their cells in registers.
MOVE_BYTES = 2  # A cell has a bit for each lane whose path steps back in both series, then in the query.

_STRIP_BITS = STRIP.bit_length() - 1
_STRIP_ITEMS = STRIP * LANES
# Only AVX-512 has a minimum of 64-bit integers. It takes other ports than that of floats.
_other_minimum = cost_minimum if DOUBLE_LANES == 8 else minimum


@struct
class Side(Struct):
    """The queries, or the series."""

    addresses: Ints  # Of each lane's float64 values.
    lengths: Ints
    moved: int  # Whether `values` is out of date.
    values: Doubles  # A vector for each position and channel.


@struct
class Strip(Struct):
    """The columns that any lane needs in some rows, and among them those that all may use in every row."""

    start: int
    whole_from: int
    whole_to: int
    stop: int
    origin: int  # Where the moves of column 0 would be, in cells.


@struct
class PairLanes(Struct):
    channels: int
    radius: int
    share: int
    slope: int
    poller: Poller
    queries: Side
    series: Side
    resized: int  # Whether the corridors are out of date.
    height: int  # The longest series, rounded up to whole strips.
    rigid: int  # Whether every corridor is the same diagonal.
    first: Doubles  # The corridors: a vector of columns for each row.
    last: Doubles
    ends: Ints  # Scratch for one corridor.
    strips: Strip
    cells: Doubles  # One row, from column -1.
    moves: Bytes


def new_lanes(size: int, longest: int, channels: int) -> PairLanes:
    """For queries of up to `size` points and series of up to `longest`."""
    height, queries, series = longest + STRIP, Side(), Side()
    queries.allocate(addresses=LANES, lengths=LANES, values=(size + 1) * channels * LANES)
    series.allocate(addresses=LANES, lengths=LANES, values=height * channels * LANES)
    lanes = PairLanes(channels=channels, queries=queries, series=series)
    lanes.allocate(first=height * LANES, last=height * LANES, ends=2 * longest, cells=(size + 2) * LANES)
    lanes.point(strips=np.empty((height // STRIP, len(Strip.kind.fields)), np.int64))
    return lanes


@routine(forceinline=True)
def seat(lanes: PairLanes, side: Side, lane: int, address: int, length: int) -> None:
    """Give a lane its query or its series. What stays the same is not prepared again."""
    side.moved |= side.addresses[lane] != address
    lanes.resized |= side.lengths[lane] != length
    side.addresses[lane], side.lengths[lane] = address, length


@routine(apart=True)
def _lay_corridors(lanes: PairLanes) -> None:
    sizes, lengths, first, last = lanes.queries.lengths, lanes.series.lengths, lanes.first, lanes.last
    longest = 0
    for lane in range(LANES):
        longest = maximum(longest, lengths[lane])
    height = lanes.height = (longest + STRIP - 1) // STRIP * STRIP
    lows, highs = lanes.ends, offset(lanes.ends, longest)
    lanes.rigid = True
    for lane in range(LANES):
        size, length = sizes[lane], lengths[lane]
        fill_corridor((lanes.radius, lanes.share, lanes.slope), size, length, length, lows, highs)
        lanes.rigid &= size == length == longest and lows[length // 2] == highs[length // 2]
        for row in range(height):
            j = row - (height - length)
            first[row * LANES + lane] = lows[j] + 1 if j >= 0 else 0
            last[row * LANES + lane] = highs[j] + 1 if j >= 0 else 0

    cells = 0
    for number in range(height // STRIP):
        strip, top = lanes.strips[number], number * _STRIP_ITEMS
        bottom = top + _STRIP_ITEMS - LANES
        start, whole_from, whole_to, stop = math.inf, 0.0, math.inf, 0.0
        for lane in range(LANES):
            start, whole_from = minimum(start, first[top + lane]), maximum(whole_from, first[bottom + lane])
            whole_to, stop = minimum(whole_to, last[top + lane] + 1), maximum(stop, last[bottom + lane] + 1)
        strip.start, strip.whole_from, strip.whole_to, strip.stop = start, whole_from, whole_to, stop
        strip.origin = cells - strip.start * STRIP
        cells += (strip.stop - strip.start) * STRIP


@routine(apart=True)
def _gather(side: Side, channels: int, height: int) -> None:
    """Put each lane's values after one position of zeros or, given a height, after enough to reach it."""
    lengths, turned = side.lengths, side.lengths[0] * channels // 8 * 8
    for lane in range(LANES):
        if lengths[lane] != lengths[0]:
            turned = 0
    for lane in range(LANES):
        source, target = pointer(side.addresses[lane], np.float64), offset(side.values, lane)
        padding = (height - lengths[lane] if height else 1) * channels
        for at in range(padding):
            target[at * LANES] = 0.0
        for at in range(turned, lengths[lane] * channels):
            target[(padding + at) * LANES] = source[at]
    for at in range(0, turned, 8):
        into_lanes(side.addresses, at, rows(side.values, (padding + at) * LANES, LANES))
    side.moved = False


@routine(forceinline=True)
def _cost(query: Any, series: Any, channels: int) -> Vector:
    difference = series[0] - query[0]
    cost = difference * difference
    for channel in range(1, channels):
        difference = series[channel] - query[channel]
        cost += difference * difference
    return cost


@routine(forceinline=True)
def _advance(
    strip: Any, channels: int, i: int, left: Any, corner: Vector, above: Vector, whole: bool, traced: bool
) -> Vector:
    """Fill column `i` of a strip, and return its last cell."""
    queries, series, first, last, moves = strip
    query, column = rows(queries, i * channels * LANES, LANES), splat(np.float64(i), LANES)
    for row in range(STRIP):
        cost = _cost(query, rows(series, row * channels * LANES, LANES), channels)
        if not whole:
            cost = pick(
                at_most(first[row], column) & at_most(column, last[row]), cost, splat(math.inf, LANES)
            )
        before = left[row]
        best = minimum(_other_minimum(corner, before), above)
        if traced:
            moves[(i * STRIP + row) * MOVE_BYTES] = at_most(corner, best)
            moves[(i * STRIP + row) * MOVE_BYTES + 1] = at_most(before, best)
        left[row] = above = cost + best
        corner = before
    return above


@routine(forceinline=True)
def _fill_strip(lanes: PairLanes, channels: int, number: int, traced: bool) -> Vector:
    """Replace the row above the strip, in `cells`, with the strip's last. Return the least of that."""
    columns, top, cells = lanes.strips[number], number * _STRIP_ITEMS, rows(lanes.cells, LANES, LANES)
    strip = (
        lanes.queries.values, offset(lanes.series.values, top * channels), rows(lanes.first, top, LANES),
        rows(lanes.last, top, LANES), offset(lanes.moves, columns.origin * MOVE_BYTES),
    )  # fmt: skip
    i, whole_from, whole_to, stop = columns.start, columns.whole_from, columns.whole_to, columns.stop
    left, least = rows(local(_STRIP_ITEMS, np.float64), 0, LANES), splat(math.inf, LANES)
    for row in range(STRIP):
        left[row] = least
    corner = cells[i - 1]
    cells[i - 1] = least
    while i < stop:
        if whole_from <= i < whole_to:  # This loop compiles without the corridors' tests.
            while i < whole_to:
                above = cells[i]
                cells[i] = cell = _advance(strip, channels, i, left, corner, above, True, traced)
                corner, least, i = above, minimum(least, cell), i + 1
        else:
            above = cells[i]
            cells[i] = cell = _advance(strip, channels, i, left, corner, above, False, traced)
            corner, least, i = above, minimum(least, cell), i + 1
    return least


@routine(forceinline=True)
def warp(lanes: PairLanes, limits: Doubles, totals: Doubles, traced: bool) -> None:
    """Write each lane's squared distance to `totals`, or perhaps infinity if it is over its limit.

    If it is `traced`, `moves` needs room for every strip's columns.
    """
    queries, series, channels = lanes.queries, lanes.series, lanes.channels
    if lanes.resized:
        _lay_corridors(lanes)
        lanes.resized, queries.moved, series.moved = False, True, True
    if queries.moved:
        _gather(queries, channels, 0)
    if series.moved:
        _gather(series, channels, lanes.height)
    results, length = rows(totals, 0, LANES), series.lengths[0]
    if lanes.rigid and not traced:
        total, step = splat(0.0, LANES), channels * LANES
        for j in range(length):
            position = rows(series.values, (lanes.height - length + j) * step, LANES)
            total += _cost(rows(queries.values, (j + 1) * step, LANES), position, channels)
        results[0] = total
        spend(lanes.poller, length * step)
        return

    cells, strips = rows(lanes.cells, LANES, LANES), lanes.height // STRIP
    for i in range(-1, lanes.strips[strips - 1].stop):
        cells[i] = math.inf
    cells[0], results[0] = 0.0, math.inf
    for number in range(strips):
        # One channel is compiled apart, without the loop over channels.
        least = (
            _fill_strip(lanes, 1, number, traced)
            if channels == 1
            else _fill_strip(lanes, channels, number, traced)
        )
        spend(lanes.poller, (lanes.strips[number].stop - lanes.strips[number].start) * STRIP * (channels + 1))
        if not at_most(least, load(limits, 0, LANES)):
            return
    for lane in range(LANES):
        totals[lane] = lanes.cells[(queries.lengths[lane] + 1) * LANES + lane]


@routine(forceinline=True)
def step_back(lanes: PairLanes, lane: int, i: int, j: int) -> tuple[Any, Any]:
    """The cell before query position `i` and series position `j` on a traced lane's path, as in dtw_path().

    The lane's distance must be finite. Before the first cell comes (-1, -1).
    """
    row = j + lanes.height - lanes.series.lengths[lane]
    cell = lanes.strips[row >> _STRIP_BITS].origin + (i + 1) * STRIP + (row & STRIP - 1)
    in_both = np.int64(lanes.moves[cell * MOVE_BYTES]) >> lane & 1
    in_query = np.int64(lanes.moves[cell * MOVE_BYTES + 1]) >> lane & 1
    return i - (in_both | in_query), j - (in_both | in_query ^ 1)
