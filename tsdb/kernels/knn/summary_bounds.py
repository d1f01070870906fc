"""Lower bounds from a page's summaries alone: its box, LB_PAA, its corners and the two-pass bound.

The two-pass bound is LB_Improved on segments. Pass one is LB_PAA. Clipped to the envelope, the
candidate lies on each segment between two values known from its minimum and maximum. Pass two adds
the gap from the query's own segment means to the hull of those that each can be matched to.

Bytes are compared as 16-bit lanes in 256ths of the page's step, a block of series at a time. All
rounding widens intervals, and sums saturate, so a bound is only ever too low.
"""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Bytes, Shorts, Singles, local, offset, pointer, prefetch_line
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    convert,
    high_bytes,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    rows,
    splat,
)
from tsdb.kernels.dtw.corners import least_way_out
from tsdb.kernels.dtw.corridor import open_window, slide
from tsdb.kernels.knn.query_summary import (
    COARSE_LOWER,
    COARSE_QUERY,
    COARSE_UPPER,
    END_CEILING,
    END_FLOOR,
    END_LOWER,
    END_UPPER,
    LEAST_LOWER,
    LEAST_UPPER,
    LOWER,
    MOST_LOWER,
    MOST_UPPER,
    QUERY_CEILING,
    QUERY_FLOOR,
    STATISTICS,
    UPPER,
    QuerySummary,
)
from tsdb.kernels.pages.format import BLOCK_ROWS, COARSE_SEGMENTS, END_POINTS
from tsdb.kernels.pages.structs import Scale

_CORNER_ITEMS = END_POINTS * END_POINTS * BLOCK_ROWS
_NONE = np.uint16(0)
_BYTE_ERROR = 0.501  # In steps: half for rounding to the nearest byte, and the rest for float64's rounding.


@routine
def bound_box(query: QuerySummary, scales: Scale, box: Bytes) -> tuple[float, float]:
    """A page's squared MINDIST on the coarse segments, and how far the query is from its centre."""
    probe, layout = query.probe, query.layout
    bound = remoteness = splat(0.0, COARSE_SEGMENTS)
    for channel in range(probe.channels):
        statistics = offset(query.statistics, channel * STATISTICS)
        lower = load(statistics, COARSE_LOWER, COARSE_SEGMENTS)
        upper = load(statistics, COARSE_UPPER, COARSE_SEGMENTS)
        least = load(box, 2 * channel * COARSE_SEGMENTS, COARSE_SEGMENTS)
        most = load(box, (2 * channel + 1) * COARSE_SEGMENTS, COARSE_SEGMENTS)
        base, step = scales[channel].base - probe.centre[channel], scales[channel].step
        low = multiply_add(convert(least, np.float64), step, base - _BYTE_ERROR * step)
        high = multiply_add(convert(most, np.float64), step, base + _BYTE_ERROR * step)
        gap = maximum(maximum(low - upper, lower - high), 0.0)
        bound = multiply_add(gap, gap, bound)
        # Unused segments have an endless envelope, which zeroes their share.
        used = minimum(maximum(1e300 - upper, 0.0), 1.0)
        apart = multiply_add(low + high, 0.5, 0.0 - load(statistics, COARSE_QUERY, COARSE_SEGMENTS)) * used
        remoteness = multiply_add(apart, apart, remoteness)
    return lane_sum(bound) * layout.coarse_width, lane_sum(remoteness)


@routine(forceinline=True)
def _gap_square(value: Vector, lower: int, upper: int) -> Vector:
    gap = maximum(value - upper, lower - value)
    return gap * gap


@routine(forceinline=True)
def _paa_sum(means: Any, lower: Shorts, upper: Shorts, segments: int, ahead: int) -> Vector:
    """Meanwhile, prefetches as many bytes as it reads, from the address `ahead` on."""
    total = splat(_NONE, BLOCK_ROWS)
    for part in range(segments):
        prefetch_line(ahead + part * BLOCK_ROWS)
        total += _gap_square(high_bytes(means[part]), lower[part], upper[part])
    return convert(total, np.float32)


@routine
def bound_coarse(query: QuerySummary, block: int, to_query: bool, ahead: int) -> Vector:
    """LB_PAA of the block at an address, or with `to_query` its Euclidean distance on the same segments."""
    layout = query.layout
    bound = splat(np.float32(0), BLOCK_ROWS)
    for channel in range(query.probe.channels):
        levels, at = offset(query.levels, channel * STATISTICS), channel * layout.coarse_segments * BLOCK_ROWS
        lower = offset(levels, COARSE_QUERY if to_query else COARSE_LOWER)
        upper = offset(levels, COARSE_QUERY if to_query else COARSE_UPPER)
        means = rows(pointer(block, np.uint8), at, BLOCK_ROWS)
        total = _paa_sum(means, lower, upper, layout.coarse_segments, ahead + at)
        bound = multiply_add(total, query.weights[channel] * layout.coarse_width, bound)
    return bound


@routine
def bound_corners(query: QuerySummary, block: int) -> Vector:
    """The corners' excess, from the block of end points at an address. Each channel takes its own path."""
    bound, cells = splat(np.float32(0), BLOCK_ROWS), rows(local(_CORNER_ITEMS, np.uint16), 0, BLOCK_ROWS)
    for channel in range(query.probe.channels):
        total = splat(_NONE, BLOCK_ROWS)
        for end in range(query.probe.corners):
            levels = offset(query.levels, channel * STATISTICS + end * END_POINTS)
            values = rows(pointer(block, np.uint8), (2 * channel + end) * END_POINTS * BLOCK_ROWS, BLOCK_ROWS)
            for j in range(END_POINTS):
                value = high_bytes(values[j])
                # Squares are truncated, and this one is subtracted, so it is rounded up.
                keogh = _gap_square(value, levels[END_LOWER + j], levels[END_UPPER + j]) + 1
                for i in range(END_POINTS):
                    cost = _gap_square(value, levels[END_FLOOR + i], levels[END_CEILING + i])
                    cells[j * END_POINTS + i] = cost - keogh
            total += least_way_out(cells, END_POINTS)
        bound = multiply_add(convert(total, np.float32), query.weights[channel], bound)
    return bound


@routine(apart=True)
def pass_fine(query: QuerySummary, block: int, corners: Singles, wanted: int, ahead: int) -> int:
    """Which `wanted` lanes of the block at an address pass the two-pass bound. Prefetches that `ahead`."""
    layout, channels = query.layout, query.probe.channels
    segments, planes = layout.segments, pointer(block, np.uint8)
    bound = edges = splat(np.float32(0), BLOCK_ROWS)
    for channel in range(channels):
        levels, at = offset(query.levels, channel * STATISTICS), 3 * channel * segments * BLOCK_ROWS
        means = rows(planes, at, BLOCK_ROWS)
        total = _paa_sum(means, offset(levels, LOWER), offset(levels, UPPER), segments, ahead + at)
        bound = multiply_add(total, query.weights[channel] * layout.width, bound)

    lows, highs = rows(query.hulls, 0, BLOCK_ROWS), rows(query.hulls, BLOCK_ROWS, BLOCK_ROWS)
    tails, first, last = rows(query.tails, 0, BLOCK_ROWS), query.first_segment, query.last_segment
    for channel in range(0 if query.probe.rigid else channels):
        if not wanted & at_most(bound + load(corners, 0, BLOCK_ROWS), 1):
            break
        levels, at = offset(query.levels, channel * STATISTICS), (3 * channel + 1) * segments * BLOCK_ROWS
        extremes = rows(planes, at, BLOCK_ROWS)
        for part in range(segments):
            prefetch_line(ahead + at + part * BLOCK_ROWS)
            least, most = high_bytes(extremes[part]), high_bytes(extremes[segments + part])
            lows[2 * part] = maximum(minimum(least, levels[LEAST_UPPER + part]), levels[LEAST_LOWER + part])
            highs[2 * part] = minimum(maximum(most, levels[MOST_LOWER + part]), levels[MOST_UPPER + part])
        middle = edge = splat(_NONE, BLOCK_ROWS)
        window = open_window(lows)
        for part in range(query.query_segments):
            prefetch_line(ahead + at + (segments + part) * BLOCK_ROWS)
            window, low, high = slide(window, lows, highs, 2, first[part], last[part], tails)
            gap = maximum(low - levels[QUERY_CEILING + part], levels[QUERY_FLOOR + part] - high)
            if query.first_middle <= part < query.middle_stop:
                middle += gap * gap
            else:
                edge += gap * gap
        weight = query.weights[channel] * query.query_width
        bound = multiply_add(convert(middle, np.float32), weight, bound)
        edges = multiply_add(convert(edge, np.float32), weight, edges)
    return wanted & at_most(bound + maximum(edges, load(corners, 0, BLOCK_ROWS)), 1)
