"""DTW in 16 bits, on a vector of candidates: one to a lane, so none waits on another.

The matrix is as in bound16.py. A cell is dead once its cost and its remainders pass the limit.
"""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Shorts, local, offset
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
from tsdb.kernels.dtw.lane_group import LaneGroup, gather
from tsdb.kernels.dtw.probe import STRIP
from tsdb.kernels.dtw.quantize_query import FAR, LANES

_ZERO = np.uint16(0)
_STRIP_BITS = STRIP.bit_length() - 1
_STRIP_ITEMS = STRIP * LANES
_EVERY_ROW = -1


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
def _fill_strip(
    group: LaneGroup, channels: int, top: int, start: int, filled: int, allowance: Vector, wanted: int
) -> int:
    """Replace the row above the strip, in `cells`, with the strip's last, and return where that ends.

    The row above is dead from `filled` on. Past there, the strip ends with any column that is dead too.
    """
    probe, query = group.probe, group.quantizer.phases
    phases, cells = rows(group.phases, 0, LANES), rows(group.cells, LANES, LANES)
    left = rows(local(_STRIP_ITEMS, np.uint16), 0, LANES)
    for row in range(STRIP):
        left[row] = FAR
    corner = cells[start - 1]
    cells[start - 1] = FAR
    by_column = rows(group.remainders, probe.padded // STRIP * LANES, LANES)
    first_row, last_row, end = probe.first_row, probe.last_row, probe.size - 1
    whole_from, corridor_end = probe.first[top + STRIP - 1], probe.last[top + STRIP - 1] + 1
    i = start
    while True:
        stop = minimum(maximum(filled, i) + STRIP, corridor_end)
        for column in range(STRIP):
            cells[maximum(filled, i) + column] = FAR
        whole_to = minimum(probe.last[top] + 1, stop)
        while i < stop:
            if whole_from <= i < whole_to:  # Every row is open, so this loop compiles without their tests.
                while i < whole_to:
                    above = cells[i]
                    cells[i] = _advance(phases, query, channels, i, left, corner, above, _EVERY_ROW)
                    corner = above
                    i += 1
            else:
                bottom = minimum(last_row[i] - top, STRIP) if i < end else STRIP  # Padding meets the end.
                opened = (2 << bottom) - (1 << maximum(first_row[i] - top, 0))
                above = cells[i]
                cells[i] = _advance(phases, query, channels, i, left, corner, above, opened)
                corner = above
                i += 1
        if stop == corridor_end:
            return stop
        least = left[0]
        for row in range(1, STRIP):
            least = minimum(least, left[row])
        if not at_most(least + by_column[(stop - 1) >> _STRIP_BITS], allowance) & wanted:
            return stop


@routine(forceinline=True)
def _live_columns(
    cells: Any, by_column: Any, start: int, stop: int, allowance: Vector, wanted: int
) -> tuple[int, int]:
    """The range, less the columns at either end that are dead in every wanted lane."""
    while start < stop and not at_most(cells[start] + by_column[start >> _STRIP_BITS], allowance) & wanted:
        start += 1
    while (
        start < stop
        and not at_most(cells[stop - 1] + by_column[(stop - 1) >> _STRIP_BITS], allowance) & wanted
    ):
        stop -= 1
    return start, stop


@routine(apart=True)
def warp_lanes(group: LaneGroup, first: int, stop: int, limit: int, wanted: int, poller: Poller) -> int:
    """Take DTW through the strips first..stop - 1, and return the `wanted` lanes that are still alive."""
    probe, sources, channels, zoom = group.probe, group.sources, group.probe.channels, group.quantizer.zoom
    levels, phases = rows(group.levels, 0, LANES), rows(group.phases, 0, LANES)
    cells, by_row = rows(group.cells, LANES, LANES), rows(group.remainders, 0, LANES)
    strips, remainders_at = probe.padded // STRIP, probe.padded * channels
    by_column = rows(group.remainders, strips * LANES, LANES)
    start, filled = (group.start, group.filled) if first else (0, 0)
    if not group.is_whole:
        of_rows = maximum(first - 1, 0), stop
        last = probe.last[stop * STRIP - 1]
        of_columns = strips + (start >> _STRIP_BITS), strips + (last >> _STRIP_BITS) + 1
        for low, high in of_rows, of_columns:  # The remainders that this stage needs.
            gather(sources, remainders_at + low, high - low, offset(group.remainders, low * LANES))
    if first:
        start, filled = _live_columns(cells, by_column, start, filled, limit - by_row[first - 1], wanted)
        if start >= filled:
            return 0
    else:
        cells[-1] = _ZERO

    for strip in range(first, stop):
        at = strip * STRIP * channels if group.is_whole else 0
        if not group.is_whole:
            gather(sources, strip * STRIP * channels, STRIP * channels, group.levels)
        for channel in range(channels):
            for row in range(STRIP):
                phases[channel * STRIP + row] = wrapped_product(levels[at + row * channels + channel], zoom)
        top, allowance = strip * STRIP, limit - by_row[strip]
        start = maximum(start, probe.first[top])
        if start > filled:  # The corridor has moved on past every live cell.
            return 0
        if channels == 1:  # Compiled apart, without the loop over channels.
            filled = _fill_strip(group, 1, top, start, filled, allowance, wanted)
        else:
            filled = _fill_strip(group, channels, top, start, filled, allowance, wanted)
        spend(poller, (filled - start) * STRIP * (channels + 1))
        start = maximum(start, probe.first[top + STRIP - 1])
        start, filled = _live_columns(cells, by_column, start, filled, allowance, wanted)
        if start >= filled:
            return 0

    if stop == strips and filled < probe.size:
        return 0
    group.start, group.filled, least = start, filled, splat(FAR, LANES)
    for i in range(start, filled):
        least = minimum(least, cells[i] + by_column[i >> _STRIP_BITS])
    return at_most(least + by_row[stop - 1], limit) & wanted
