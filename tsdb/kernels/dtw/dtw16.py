"""LB_Improved and DTW in 16 bits, on a vector of candidates: one to a lane, so none waits on another."""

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
    terms: Shorts  # LB_Keogh's terms past each strip, then the others past each block of STRIP columns.
    cells: Shorts


def new_group(size: int, longest: int, channels: int) -> LaneGroup:
    group, positions = LaneGroup(), (longest + STRIP) * LANES
    group.allocate(
        sources=LANES, levels=positions * channels, phases=_STRIP_ITEMS * channels, lows=positions // 2,
        highs=positions // 2, tails=positions + STRIP * _STRIP_ITEMS,
        terms=_term_room(size, longest) * LANES, cells=(size + 1 + STRIP) * LANES,
    )  # fmt: skip
    return group


def _term_room(size: int, longest: int) -> int:
    return (size + longest) // STRIP + 2 + STRIP


def slot_items(size: int, longest: int, channels: int) -> int:
    """The room that a source needs: for its levels, its bound's terms and a row of cells."""
    return (longest + STRIP) * channels + STEP + _term_room(size, longest) + size + STRIP


@routine(forceinline=True)
def _term_count(probe: Probe) -> int:
    return (probe.padded + probe.size + STRIP - 1) // STRIP


@routine
def _gather(sources: Ints, start: int, count: int, target: Shorts) -> None:
    for at in range(0, count, STRIP):
        into_lanes(sources, start + at, rows(target, at * LANES, LANES))


@routine
def _scatter(sources: Ints, start: int, count: int, vectors: Shorts) -> None:
    for at in range(0, count, STRIP):
        out_of_lanes(sources, start + at, rows(vectors, at * LANES, LANES))


@routine(apart=True)
def bound_lanes(group: LaneGroup) -> Vector:
    """LB_Improved of the sources, with their corners. Its terms are left in their slots, for `warp_lanes`.

    The second pass takes positions in pairs, which halves its cost and barely loosens it.
    """
    probe, quantizer, size = group.probe, group.quantizer, group.probe.size
    channels, strips, zoom = probe.channels, probe.padded // STRIP, quantizer.zoom
    _gather(group.sources, 0, probe.padded * channels, group.levels)
    levels, terms = rows(group.levels, 0, LANES), rows(group.terms, 0, LANES)
    lows, highs, tails = rows(group.lows, 0, LANES), rows(group.highs, 0, LANES), rows(group.tails, 0, LANES)
    lower, upper, query, first_row, last_row = (
        quantizer.lower,
        quantizer.upper,
        quantizer.levels,
        probe.first_row,
        probe.last_row,
    )
    for channel in range(channels):
        total = previous = splat(_ZERO, LANES)
        for strip in range(strips):
            for row in range(STRIP):
                at = (strip * STRIP + row) * channels + channel
                inside = minimum(maximum(levels[at], lower[at]), upper[at])
                total += wrapped_square(levels[at], inside, zoom)
                if row % 2:
                    pair = strip * (STRIP // 2) + row // 2
                    lows[pair], highs[pair] = minimum(previous, inside), maximum(previous, inside)
                previous = inside
            terms[strip] = total + terms[strip] if channel else total

        total = splat(_ZERO, LANES)
        window = open_window(lows)
        for i in range(0, size, 2):
            other = minimum(i + 1, size - 1)
            window, low, high = slide(window, lows, highs, 1, first_row[i] >> 1, last_row[other] >> 1, tails)
            point = splat(query[i * channels + channel], LANES)
            total += wrapped_square(minimum(maximum(low, point), high), point, zoom)
            if other > i:
                point = splat(query[other * channels + channel], LANES)
                total += wrapped_square(minimum(maximum(low, point), high), point, zoom)
            if other % STRIP == STRIP - 1 or other == size - 1:
                at = strips + i // STRIP
                terms[at] = total + terms[at] if channel else total

    # From sums so far to sums still to come. The first corner is passed at once, so adds only to the whole.
    by_column, blocks = rows(group.terms, strips * LANES, LANES), _term_count(probe) - strips
    keogh, further, early = terms[strips - 1], by_column[blocks - 1], splat(_ZERO, LANES)
    before_corner, late = size // STRIP - 1, splat(_ZERO, LANES)
    for corner in range(probe.corners):
        excess = _corner_excess(group, corner)
        if corner:
            late = excess - (further - by_column[before_corner - 1])
        else:
            early = excess - by_column[0]
    for strip in range(strips):
        terms[strip] = keogh - terms[strip]
    for block in range(blocks):
        by_column[block] = (
            further - by_column[block] + late if block < before_corner else further - by_column[block]
        )
    _scatter(group.sources, probe.padded * channels, strips + blocks, group.terms)
    return keogh + further + early + late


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
    phases: Any,
    query: Shorts,
    channels: int,
    i: int,
    left: Any,
    corner: Vector,
    above: Vector,
    open_rows: int,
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
        if open_rows >> row & 1:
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
        if whole_from <= i < whole_to:
            while i < whole_to:
                above = cells[i]
                cells[i] = _advance(phases, query, channels, i, left, corner, above, -1)
                corner = above
                i += 1
        else:
            bottom = minimum(last_row[i] - top, STRIP) if i < end else STRIP  # Padding meets the last point.
            open_rows = (2 << bottom) - (1 << maximum(first_row[i] - top, 0))
            above = cells[i]
            cells[i] = _advance(phases, query, channels, i, left, corner, above, open_rows)
            corner = above
            i += 1


@routine(apart=True)
def warp_lanes(group: LaneGroup, first: int, stop: int, limit: int, wanted: int, poller: Poller) -> int:
    """Take DTW through the strips first..stop - 1, and return the `wanted` lanes that are still alive.

    A cell is dead once its cost and the bound's terms beyond it pass the limit. The last row is left
    in the sources' slots, and in `cells`.
    """
    probe, sources, channels, zoom = group.probe, group.sources, group.probe.channels, group.quantizer.zoom
    levels, phases = rows(group.levels, 0, LANES), rows(group.phases, 0, LANES)
    cells, by_strip = rows(group.cells, LANES, LANES), rows(group.terms, 0, LANES)
    strips, terms_at = probe.padded // STRIP, probe.padded * channels
    by_column, cells_at = rows(group.terms, strips * LANES, LANES), terms_at + _term_count(probe) + STRIP
    start = filled = 0
    cells[-1] = _ZERO
    if first:
        start, filled = probe.first[first * STRIP - 1], probe.last[first * STRIP - 1] + 1
        _gather(sources, cells_at, filled - start, offset(group.cells, (start + 1) * LANES))
        cells[start - 1] = FAR
    for low, high in (
        (maximum(first - 1, 0), stop),
        (strips + (start >> _STRIP_BITS), strips + 1 + (probe.last[stop * STRIP - 1] >> _STRIP_BITS)),
    ):
        _gather(sources, terms_at + low, high - low, offset(group.terms, low * LANES))

    for strip in range(first, stop):
        top = strip * STRIP
        if strip:
            allowance, start = limit - by_strip[strip - 1], maximum(start, probe.first[top - 1])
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
    return at_most(least + by_strip[stop - 1], limit) & wanted
