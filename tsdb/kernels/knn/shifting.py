"""SBD as a measure for the search over pages (see warping.py), with the bound of shift_cones.py.

Candidates lie one to a lane. They meet the groups of lags that have energy enough, then the leaves of those
groups that any lane passes, and last the fine leaves of the groups that any lane passes again.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Bytes,
    Masks,
    Singles,
    address,
    local,
    lowest_bit,
    offset,
    pointer,
    prefetch,
)
from tsdb.kernels.compiler.vectors import (
    VECTOR_BYTES,
    Vector,
    at_most,
    convert,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    pick,
    rows,
    splat,
    square_root,
)
from tsdb.kernels.knn.shift_cones import (
    BUNDLE,
    MOST_GROUPS,
    SLACK,
    Cones,
    ShiftSummary,
    aim_summary,
    is_aimed,
    make_groups,
    make_leaves,
    set_query,
)
from tsdb.kernels.knn.shift_refiner import ShiftProbe, admit, finish
from tsdb.kernels.pages.format import BLOCK_ROWS, COARSE_SEGMENTS, FINE_SEGMENTS, PAGE_BLOCKS
from tsdb.kernels.pages.structs import Scale

__all__ = ["admit", "aim_summary", "finish", "is_aimed", "set_query"]

_LANES = VECTOR_BYTES // 4
_EVERY_LANE = (1 << _LANES) - 1
_BUNDLE_ITEMS = BUNDLE * _LANES
_GAIN, _BLUR, _CHANNEL_VECTORS = range(FINE_SEGMENTS, FINE_SEGMENTS + 3)  # After a channel's means.
MEANS_ROOM = _CHANNEL_VECTORS * _LANES
_BYTE_ERROR = 0.502  # In steps: half for rounding to the nearest byte, and the rest for the floats' rounding.
_ZERO = np.float32(0)
_LIKELY_ENERGY = 0.6  # Lags with less are not asked where to look first.


@routine(forceinline=True)
def cutoff(probe: ShiftProbe, threshold: float) -> float:
    """No distance is over 1, so from there on nothing can be ruled out."""
    return threshold if threshold < 1 else math.inf


@routine
def scale_to_page(query: ShiftSummary, scales: Scale, limit: float, fine: bool) -> None:
    """The bound needs no scale, only the limit. The slack is for energies and weights in float32."""
    if not query.grouped:
        make_groups(query)
    query.floor, energies = (1 - limit) * (1 - limit) - SLACK, query.groups.energies
    first, stop = 0, query.group_count
    while first < stop and energies[first] < query.floor:
        first += 1
    while first < stop and energies[stop - 1] < query.floor:
        stop -= 1
    query.first_group, query.group_stop = first, stop


@routine
def bound_box(query: ShiftSummary, scales: Scale, box: Bytes) -> tuple[float, float]:
    """A box spans too wide an angle to bound anything, but its centre tells which pages to visit first."""
    if not query.grouped:
        make_groups(query)
    groups, channels, centres = query.groups, query.probe.channels, rows(query.means, 0, COARSE_SEGMENTS)
    used, zeros = (1 << groups.segments) - 1, splat(_ZERO, COARSE_SEGMENTS)
    for channel in range(channels):
        least, most = (
            rows(box, 0, COARSE_SEGMENTS)[2 * channel],
            rows(box, 0, COARSE_SEGMENTS)[2 * channel + 1],
        )
        centre = pick(used, convert(least, np.float32) + convert(most, np.float32), zeros)
        centre = pick(used, centre - lane_sum(centre) / maximum(groups.segments, 1), zeros)
        centres[channel] = centre / math.sqrt((lane_sum(centre * centre) + 1) * channels)
    best, directions = 0.0, rows(groups.directions, 0, COARSE_SEGMENTS)
    for group in range(query.group_count):
        if groups.energies[group] >= _LIKELY_ENERGY:
            products = zeros
            for channel in range(channels):
                at = group * channels + channel
                products += centres[channel] * directions[at] * math.sqrt(groups.weights[at])
            best = maximum(best, lane_sum(products))
    return 0.0, maximum(1 - best, SLACK)


@routine(apart=True)
def _take_means(query: ShiftSummary, start: int, pitch: int, segments: int) -> None:
    """Centre a vector of candidates' bytes, which begin at an address and lie `pitch` apart by channel.

    After them go what makes their norm 1, and the sine of the most that rounding can have turned them.
    """
    error = _BYTE_ERROR * math.sqrt(segments)
    for channel in range(query.probe.channels):
        means, source = (
            rows(query.means, channel * MEANS_ROOM, _LANES),
            pointer(start + channel * pitch, np.uint8),
        )
        total, even, odd = splat(np.uint16(0), _LANES), splat(_ZERO, _LANES), splat(np.float32(1e-30), _LANES)
        for part in range(segments):
            total += convert(load(source, part * BLOCK_ROWS, _LANES), np.uint16)
        mean = convert(total, np.float32) / segments
        for part in range(segments):  # Two sums in turn, so that each need not wait for the last.
            means[part] = value = convert(load(source, part * BLOCK_ROWS, _LANES), np.float32) - mean
            even, odd = odd, multiply_add(value, value, even)
        means[_GAIN] = 1.0 / square_root(even + odd)
        means[_BLUR] = means[_GAIN] * error


@routine(forceinline=True)
def _cosines(query: ShiftSummary, cones: Cones, first: int, channel: int, cosines: Any) -> None:
    """Of the candidates in hand to a bundle of cones, but not below 0."""
    channels, means = query.probe.channels, rows(query.means, channel * MEANS_ROOM, _LANES)
    directions, pitch = (
        offset(cones.directions, (first * channels + channel) * cones.pitch),
        channels * cones.pitch,
    )
    for cone in range(BUNDLE):
        cosines[cone] = _ZERO
    for part in range(cones.segments):
        for cone in range(BUNDLE):
            cosines[cone] = multiply_add(means[part], directions[cone * pitch + part], cosines[cone])
    for cone in range(BUNDLE):
        cosines[cone] = maximum(cosines[cone] * means[_GAIN], _ZERO)


@routine(apart=True)
def _try_bundle(query: ShiftSummary, cones: Cones, first: int, wanted: int) -> tuple[int, int]:
    """The `wanted` lanes that pass any of a bundle of cones, and the cones that any of them passes."""
    channels = query.probe.channels
    cosines = rows(local(_BUNDLE_ITEMS, np.float32), 0, _LANES)
    losses = rows(local(_BUNDLE_ITEMS, np.float32), 0, _LANES)
    for cone in range(BUNDLE):
        losses[cone] = query.floor
    for channel in range(channels):
        _cosines(query, cones, first, channel, cosines)
        blur = rows(query.means, channel * MEANS_ROOM, _LANES)[_BLUR]
        for cone in range(BUNDLE):
            at = (first + cone) * channels + channel
            sine = square_root(maximum(1 - SLACK - cosines[cone] * cosines[cone], _ZERO))
            sine = maximum(sine - blur - cones.spreads[at], _ZERO)
            losses[cone] = multiply_add(sine * cones.weights[at], sine, losses[cone])
    lanes = passed = 0
    for cone in range(BUNDLE):
        passing = at_most(losses[cone], cones.energies[first + cone]) & wanted
        lanes |= passing
        passed |= (passing != 0) << cone
    return lanes, passed


@routine(forceinline=True)
def _try_leaves(query: ShiftSummary, leaves: Cones, groups: int, wanted: int) -> tuple[int, int]:
    """The `wanted` lanes that pass a leaf of these groups, and the groups less those that none passes."""
    passed, untried = 0, groups
    while untried and passed != wanted:
        group = lowest_bit(untried)
        untried &= untried - 1
        lanes, _ = _try_bundle(query, leaves, group * BUNDLE, wanted)
        passed |= lanes
        groups &= ~((lanes == 0) << group)
    return passed, groups


@routine(apart=True)
def pass_coarse(
    query: ShiftSummary, coarse: int, ends: int, masks: Masks, notes: Singles, ahead: int
) -> None:
    """The notes are, for each vector of rows, the groups that they may yet pass."""
    size, segments = query.layout.coarse_bytes, query.layout.coarse_segments
    known = -1 if query.group_count == MOST_GROUPS else (1 << query.group_count) - 1
    for block in range(PAGE_BLOCKS):
        left, noted = 0, pointer(address(offset(notes, block * BLOCK_ROWS)), np.int64)
        for lane in range(0, BLOCK_ROWS, _LANES):
            wanted = np.int64(masks[block]) >> lane & _EVERY_LANE
            if wanted:
                prefetch(ahead + block * size + lane * size // BLOCK_ROWS, _LANES * size // BLOCK_ROWS)
                _take_means(query, coarse + block * size + lane, segments * BLOCK_ROWS, segments)
                groups = hopeful = 0
                for first in range(query.first_group, query.group_stop, BUNDLE):
                    lanes, passed = _try_bundle(query, query.groups, first, wanted)
                    hopeful, groups = hopeful | lanes, groups | passed << first
                lanes, noted[lane // _LANES] = _try_leaves(query, query.coarse, groups & known, hopeful)
                left |= lanes << lane
        masks[block] = left


@routine(apart=True)
def pass_fine(query: ShiftSummary, block: int, notes: Singles, wanted: int, ahead: int) -> int:
    segments, left = query.layout.segments, 0
    prefetch(ahead, segments * BLOCK_ROWS)
    for lane in range(0, BLOCK_ROWS, _LANES):
        lanes = wanted >> lane & _EVERY_LANE
        if lanes:
            groups = pointer(address(notes), np.int64)[lane // _LANES]
            while groups & ~query.fine_made:
                group = lowest_bit(groups & ~query.fine_made)
                make_leaves(query, query.fine, group)
                query.fine_made |= 1 << group
            _take_means(query, block + lane, 3 * segments * BLOCK_ROWS, segments)
            left |= _try_leaves(query, query.fine, groups, lanes)[0] << lane
    return left


@routine
def score_seeds(query: ShiftSummary, block: int, ahead: int) -> Vector:
    """Lower for rows that correlate well with the middle lag of some group."""
    groups, channels, segments = query.groups, query.probe.channels, query.layout.coarse_segments
    scores, cosines = local(BLOCK_ROWS, np.float32), rows(local(_BUNDLE_ITEMS, np.float32), 0, _LANES)
    totals = rows(local(_BUNDLE_ITEMS, np.float32), 0, _LANES)
    for lane in range(0, BLOCK_ROWS, _LANES):
        _take_means(query, block + lane, segments * BLOCK_ROWS, segments)
        best = splat(_ZERO, _LANES)
        for first in range(0, query.group_count, BUNDLE):
            for channel in range(channels):
                _cosines(query, groups, first, channel, cosines)
                for cone in range(BUNDLE):
                    term = cosines[cone] * math.sqrt(groups.weights[(first + cone) * channels + channel])
                    totals[cone] = totals[cone] + term if channel else term
            for cone in range(minimum(BUNDLE, query.group_count - first)):
                best = maximum(best, totals[cone])
        rows(scores, lane, _LANES)[0] = 0.0 - best
    return load(scores, 0, BLOCK_ROWS)
