"""LB_Improved in 16 bits, on a vector of candidates.

The matrix has a row for each of the candidate's positions and a column for each of the query's. Both are
taken in strips. The bound leaves a *remainder* for each strip: the least that a path must pay beyond it.
"""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import offset
from tsdb.kernels.compiler.vectors import (
    Vector,
    maximum,
    minimum,
    rows,
    splat,
    wrapped_product,
    wrapped_square,
)
from tsdb.kernels.dtw.corners import least_way_out
from tsdb.kernels.dtw.corridor import open_window, slide
from tsdb.kernels.dtw.lane_group import LaneGroup, gather, remainder_count
from tsdb.kernels.dtw.probe import STRIP
from tsdb.kernels.dtw.quantize_query import LANES

_ZERO = np.uint16(0)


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
    """LB_Improved of the sources, with their corners. Their levels and remainders are left in the group."""
    probe, strips = group.probe, group.probe.padded // STRIP
    column_strips = remainder_count(probe) - strips
    by_row, by_column = rows(group.remainders, 0, LANES), rows(group.remainders, strips * LANES, LANES)
    gather(group.sources, 0, probe.padded * probe.channels, group.levels)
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
    group.is_whole = True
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
