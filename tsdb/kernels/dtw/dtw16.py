"""LB_Improved and DTW in 16 bits, on a vector of candidates: one to a lane, so none waits on another.

The matrix has a row for each of the candidate's positions and a column for each of the query's. Both are
taken in strips. The bound leaves a *remainder* for each strip: the least that a path must pay beyond it.
"""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Ints, Shorts, Struct, local, offset, struct
from tsdb.kernels.compiler.transpose import into_lanes, out_of_lanes
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    maximum,
    minimum,
    rows,
    splat,
    wrapped_product,
    wrapped_square,
)
from tsdb.kernels.dtw.corners import least_way_out
from tsdb.kernels.dtw.corridor import open_window, slide
from tsdb.kernels.dtw.probe import STEP, STRIP, Probe
from tsdb.kernels.dtw.quantize_query import FAR, LANES, Quantizer

_ZERO = np.uint16(0)
_STRIP_BITS = STRIP.bit_length() - 1
_STRIP_ITEMS = STRIP * LANES
_EVERY_ROW = -1


@struct
class LaneGroup(Struct):
    """Each array holds one vector per position."""

    probe: Probe
    quantizer: Quantizer
    sources: Ints  # The address of each lane's slot: see `slot_items`.
    levels: Shorts
    phases: Shorts  # Of one strip, by channel and then row.
    lows: Shorts  # The extremes of each pair of positions, clipped to the envelope.
    highs: Shorts
    tails: Shorts
    remainders: Shorts  # LB_Keogh's for the strips of rows, then the second pass's for those of columns.
    cells: Shorts


def new_group(size: int, longest: int, channels: int) -> LaneGroup:
    group, positions = LaneGroup(), (longest + STRIP) * LANES
    group.allocate(
        sources=LANES, levels=positions * channels, phases=_STRIP_ITEMS * channels, lows=positions // 2,
        highs=positions // 2, tails=positions + STRIP * _STRIP_ITEMS,
        remainders=_remainder_room(size, longest) * LANES, cells=(size + 1 + STRIP) * LANES,
    )  # fmt: skip
    return group


def _remainder_room(size: int, longest: int) -> int:
    """Each side may end in part of a strip, and `_scatter` writes whole strips."""
    return (size + longest) // STRIP + 2 + STRIP


def slot_items(size: int, longest: int, channels: int) -> int:
    """The room that a source needs: for its levels, its remainders and a row of cells."""
    return (longest + STRIP) * channels + STEP + _remainder_room(size, longest) + size + STRIP


@routine(forceinline=True)
def _remainder_count(probe: Probe) -> int:
    return (probe.padded + probe.size + STRIP - 1) // STRIP


@routine
def _gather(sources: Ints, start: int, count: int, target: Shorts) -> None:
    for at in range(0, count, STRIP):
        into_lanes(sources, start + at, rows(target, at * LANES, LANES))


@routine
def _scatter(sources: Ints, start: int, count: int, vectors: Shorts) -> None:
    for at in range(0, count, STRIP):
        out_of_lanes(sources, start + at, rows(vectors, at * LANES, LANES))


@routine(forceinline=True)
def _first_pass(group: LaneGroup, channel: int, by_row: Any) -> None:
    """Add LB_Keogh's running sum to each strip of rows, and keep the extremes of the clipped candidates."""
    probe, quantizer, levels = group.probe, group.quantizer, rows(group.levels, 0, LANES)
    lower, upper, zoom, channels = quantizer.lower, quantizer.upper, quantizer.zoom, probe.channels
    lows, highs = rows(group.lows, 0, LANES), rows(group.highs, 0, LANES)
    total = previous = splat(_ZERO, LANES)
    for strip in range(probe.padded // STRIP):
        for row in range(STRIP):
            at = (strip * STRIP + row) * channels + channel
            inside = minimum(maximum(levels[at], lower[at]), upper[at])
            total += wrapped_square(levels[at], inside, zoom)
            if row % 2:
                pair = strip * (STRIP // 2) + row // 2
                lows[pair], highs[pair] = minimum(previous, inside), maximum(previous, inside)
            previous = inside
        by_row[strip] = total + by_row[strip] if channel else total


@routine(forceinline=True)
def _second_pass(group: LaneGroup, channel: int, by_column: Any) -> None:
    """Add to each strip of columns the running sum of the query's gaps to the clipped candidates.

    It takes positions in pairs, which halves its cost and barely loosens it.
    """
    probe, query, zoom = group.probe, offset(group.quantizer.levels, channel), group.quantizer.zoom
    size, channels, first_row, last_row = probe.size, probe.channels, probe.first_row, probe.last_row
    lows, highs, tails = rows(group.lows, 0, LANES), rows(group.highs, 0, LANES), rows(group.tails, 0, LANES)
    total, window = splat(_ZERO, LANES), open_window(lows)
    for i in range(0, size, 2):
        other = minimum(i + 1, size - 1)
        window, low, high = slide(window, lows, highs, 1, first_row[i] >> 1, last_row[other] >> 1, tails)
        point = splat(query[i * channels], LANES)
        total += wrapped_square(minimum(maximum(low, point), high), point, zoom)
        if other > i:
            point = splat(query[other * channels], LANES)
            total += wrapped_square(minimum(maximum(low, point), high), point, zoom)
        if other % STRIP == STRIP - 1 or other == size - 1:
            by_column[i // STRIP] = total + by_column[i // STRIP] if channel else total


@routine(apart=True)
def bound_lanes(group: LaneGroup) -> Vector:
    """LB_Improved of the sources, with their corners. The remainders are left in their slots."""
    probe, strips = group.probe, group.probe.padded // STRIP
    column_strips, remainders_at = _remainder_count(probe) - strips, probe.padded * probe.channels
    by_row, by_column = rows(group.remainders, 0, LANES), rows(group.remainders, strips * LANES, LANES)
    _gather(group.sources, 0, remainders_at, group.levels)
    for channel in range(probe.channels):
        _first_pass(group, channel, by_row)
        _second_pass(group, channel, by_column)
    keogh, second = by_row[strips - 1], by_column[column_strips - 1]

    # A corner counts for what it costs beyond the second pass's terms for its columns.
    early = late = splat(_ZERO, LANES)
    late_strip = probe.size // STRIP - 1  # The first that the last corner touches.
    for at_end in range(probe.corners):
        excess = _corner_excess(group, at_end)
        if at_end:
            late = excess - (second - by_column[late_strip - 1])
        else:
            early = excess - by_column[0]

    # From running sums to remainders. The first corner is passed at once, so it is in none of them.
    for strip in range(strips):
        by_row[strip] = keogh - by_row[strip]
    for strip in range(column_strips):
        remainder = second - by_column[strip]
        by_column[strip] = remainder + late if strip < late_strip else remainder
    _scatter(group.sources, remainders_at, strips + column_strips, group.remainders)
    return keogh + second + early + late


@routine(forceinline=True)
def _corner_excess(group: LaneGroup, at_end: int) -> Vector:
    probe, quantizer, channels, zoom = (
        group.probe,
        group.quantizer,
        group.probe.channels,
        group.quantizer.zoom,
    )
    levels, cells = rows(group.levels, 0, LANES), rows(group.tails, 0, LANES)
    way = -channels if at_end else channels
    for channel in range(channels):
        query = offset(quantizer.phases, at_end * (probe.size - 1) * channels + channel)
        for row in range(STRIP):
            at = at_end * (probe.length - 1) * channels + channel + row * way
            keogh = wrapped_square(
                levels[at], minimum(maximum(levels[at], quantizer.lower[at]), quantizer.upper[at]), zoom
            )
            phase = wrapped_product(levels[at], zoom)
            for i in range(STRIP):
                excess = wrapped_square(phase, query[i * way], 1) - keogh
                cells[row * STRIP + i] = excess + cells[row * STRIP + i] if channel else excess
    return least_way_out(cells, STRIP)


@routine(forceinline=True)
def _advance(
    phases: Any, query: Shorts, channels: int, i: int, left: Any, corner: Vector, above: Vector, opened: int
) -> Vector:
    """Fill query position `i` in the rows of a strip whose bits are set, and return its last cell."""
    costs = rows(local(_STRIP_ITEMS, np.uint16), 0, LANES)
    for channel in range(channels - 1):
        for row in range(STRIP):
            cost = wrapped_square(query[i * channels + channel], phases[channel * STRIP + row], 1)
            costs[row] = costs[row] + cost if channel else cost
    point = splat(query[(i + 1) * channels - 1], LANES)
    for row in range(STRIP):
        before = left[row]
        if opened >> row & 1:
            cost = wrapped_square(point, phases[(channels - 1) * STRIP + row], 1)
            above = minimum(minimum(corner, before), above) + (cost + costs[row] if channels > 1 else cost)
        else:
            above = splat(FAR, LANES)
        left[row], corner = above, before
    return above


@routine(forceinline=True)
def _fill_strip(group: LaneGroup, channels: int, top: int, start: int, stop: int) -> None:
    """Replace the row above the strip, in `cells`, with the strip's last."""
    probe, query = group.probe, group.quantizer.phases
    phases, cells = rows(group.phases, 0, LANES), rows(group.cells, LANES, LANES)
    left = rows(local(_STRIP_ITEMS, np.uint16), 0, LANES)
    for row in range(STRIP):
        left[row] = FAR
    corner = cells[start - 1]
    cells[start - 1] = FAR
    whole_from, whole_to = probe.first[top + STRIP - 1], minimum(probe.last[top] + 1, stop)
    first_row, last_row, end = probe.first_row, probe.last_row, probe.size - 1
    i = start
    while i < stop:
        if whole_from <= i < whole_to:  # Every row is open, so this loop compiles without their tests.
            while i < whole_to:
                above = cells[i]
                cells[i] = _advance(phases, query, channels, i, left, corner, above, _EVERY_ROW)
                corner = above
                i += 1
        else:
            bottom = minimum(last_row[i] - top, STRIP) if i < end else STRIP  # Padding meets the last point.
            opened = (2 << bottom) - (1 << maximum(first_row[i] - top, 0))
            above = cells[i]
            cells[i] = _advance(phases, query, channels, i, left, corner, above, opened)
            corner = above
            i += 1


@routine(apart=True)
def warp_lanes(group: LaneGroup, first: int, stop: int, limit: int, wanted: int, poller: Poller) -> int:
    """Take DTW through the strips first..stop - 1, and return the `wanted` lanes that are still alive.

    A cell is dead once its cost and its remainders pass the limit. The last row is left
    in the sources' slots, and in `cells`.
    """
    probe, sources, channels, zoom = group.probe, group.sources, group.probe.channels, group.quantizer.zoom
    levels, phases = rows(group.levels, 0, LANES), rows(group.phases, 0, LANES)
    cells, by_row = rows(group.cells, LANES, LANES), rows(group.remainders, 0, LANES)
    strips, remainders_at = probe.padded // STRIP, probe.padded * channels
    by_column, cells_at = (
        rows(group.remainders, strips * LANES, LANES),
        remainders_at + _remainder_count(probe) + STRIP,
    )
    start = filled = 0  # The columns of the row in `cells` that may be alive.
    cells[-1] = _ZERO
    if first:  # Go on from the row that the last stage left.
        start, filled = probe.first[first * STRIP - 1], probe.last[first * STRIP - 1] + 1
        _gather(sources, cells_at, filled - start, offset(group.cells, (start + 1) * LANES))
        cells[start - 1] = FAR
    of_rows = maximum(first - 1, 0), stop
    of_columns = strips + (start >> _STRIP_BITS), strips + (probe.last[stop * STRIP - 1] >> _STRIP_BITS) + 1
    for low, high in of_rows, of_columns:  # The remainders that this stage needs.
        _gather(sources, remainders_at + low, high - low, offset(group.remainders, low * LANES))

    for strip in range(first, stop):
        top = strip * STRIP
        if strip:  # Skip the columns that are dead in every lane.
            allowance, start = limit - by_row[strip - 1], maximum(start, probe.first[top - 1])
            while not at_most(cells[start] + by_column[start >> _STRIP_BITS], allowance) & wanted:
                start += 1
                if start == filled:
                    return 0
        _gather(sources, top * channels, STRIP * channels, group.levels)
        for channel in range(channels):
            for row in range(STRIP):
                phases[channel * STRIP + row] = wrapped_product(levels[row * channels + channel], zoom)
        end = probe.last[top + STRIP - 1] + 1
        for i in range(filled, end):
            cells[i] = FAR
        start, filled = maximum(start, probe.first[top]), end
        if channels == 1:  # Compiled apart, without the loop over channels.
            _fill_strip(group, 1, top, start, end)
        else:
            _fill_strip(group, channels, top, start, end)
        spend(poller, (end - start) * STRIP * (channels + 1))

    edge, least = probe.first[stop * STRIP - 1], splat(FAR, LANES)
    for i in range(edge, start):
        cells[i] = FAR
    for i in range(edge, filled):
        least = minimum(least, cells[i] + by_column[i >> _STRIP_BITS])
    _scatter(sources, cells_at, filled - edge, offset(group.cells, (edge + 1) * LANES))
    return at_most(least + by_row[stop - 1], limit) & wanted
