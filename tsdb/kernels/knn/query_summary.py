"""A probe reduced to the segments of one layout of page, and put on each page's own scale."""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Ints, Shorts, Singles, Struct, offset, struct
from tsdb.kernels.compiler.vectors import convert, load, maximum, minimum, multiply_add, store
from tsdb.kernels.dtw.probe import Probe, aim
from tsdb.kernels.pages.format import (
    BLOCK_ROWS,
    COARSE_SEGMENTS,
    END_POINTS,
    FINE_SEGMENTS,
    TREE_DIMENSIONS,
    TREE_LIMIT,
    segment_width,
    tree_segment,
)
from tsdb.kernels.pages.structs import PageLayout, Scale

# A channel's statistics, one array after another. LOWER and UPPER are the envelope's two edges: their means
# on each segment, their LEAST and MOST there, and their END points. CEILING and FLOOR are the query itself.
COARSE_LOWER, COARSE_UPPER, COARSE_QUERY = (part * COARSE_SEGMENTS for part in range(3))
END_CEILING, END_FLOOR, END_LOWER, END_UPPER = (
    3 * COARSE_SEGMENTS + part * 2 * END_POINTS for part in range(4)
)
LOWER, UPPER, LEAST_LOWER, LEAST_UPPER, MOST_LOWER, MOST_UPPER, QUERY_CEILING, QUERY_FLOOR = (
    END_UPPER + 2 * END_POINTS + part * FINE_SEGMENTS for part in range(8)
)
STATISTICS = QUERY_FLOOR + FINE_SEGMENTS

# A statistic becomes a level, in 256ths of the page's step, by adding its nudge and truncating. Each is
# nudged the way that lowers the bound: by 1 for float64's rounding, by 1 more if it must go up, since
# truncation goes down, and by half a step if it meets a byte that was rounded to the nearest. Those are
# the means and the end points; a page's minima and maxima are rounded outward already.
_DOWN, _UP, _HALF_STEP = -1.0, 2.0, 128.0
_NUDGES = np.zeros(STATISTICS)
for _starts, _count, _nudge in (
    ([COARSE_LOWER], COARSE_SEGMENTS, _DOWN - _HALF_STEP),
    ([COARSE_UPPER], COARSE_SEGMENTS, _UP + _HALF_STEP),
    # A corner subtracts its LB_Keogh term, so there the envelope narrows, to make the term greater.
    ([END_FLOOR, END_UPPER], 2 * END_POINTS, _DOWN - _HALF_STEP),
    ([END_CEILING, END_LOWER], 2 * END_POINTS, _UP + _HALF_STEP),
    ([LOWER], FINE_SEGMENTS, _DOWN - _HALF_STEP),
    ([UPPER], FINE_SEGMENTS, _UP + _HALF_STEP),
    ([LEAST_LOWER, LEAST_UPPER, QUERY_FLOOR], FINE_SEGMENTS, _DOWN),
    ([MOST_LOWER, MOST_UPPER, QUERY_CEILING], FINE_SEGMENTS, _UP),
):
    _NUDGES[np.add.outer(_starts, range(_count))] = _nudge
assert LOWER % BLOCK_ROWS == STATISTICS % BLOCK_ROWS == 0  # They are scaled a vector at a time.

# A lower weight only lowers a bound. At this one a sum of 2**16, times a segment's width and the number of
# channels, is still far short of float32's 3e38, and an infinite one would make NaN of a sum of 0.
_MOST_WEIGHT = 1e20

_segment_width = routine(segment_width)
_tree_segment = routine(tree_segment)


@struct
class TreeSegment(Struct):
    """The means of the envelope and of the query, over the values behind one dimension of the R-tree."""

    lower: float
    upper: float
    mean: float
    width: float


@struct
class QuerySummary(Struct):
    probe: Probe
    layout: PageLayout
    statistics: Doubles  # Less the probe's centre.
    nudges: Doubles
    query_width: int
    query_segments: int
    first_middle: int  # The query segments that are clear of the corners.
    middle_stop: int
    first_segment: Ints  # The candidate's segments that each of the query's can be matched to.
    last_segment: Ints
    tree: TreeSegment
    # For the page in hand:
    levels: Shorts
    weights: Singles  # Each channel's squared step, as a share of the cutoff.
    hulls: Shorts  # Like `tails`, a low and a high vector for each fine segment.
    tails: Shorts


def new_query_summary(probe: Probe) -> QuerySummary:
    channels, vectors = probe.channels, 2 * FINE_SEGMENTS * BLOCK_ROWS
    query = QuerySummary(probe=probe, nudges=_NUDGES, tree=np.zeros(TREE_DIMENSIONS, np.dtype(TreeSegment)))
    query.allocate(
        statistics=channels * STATISTICS, levels=channels * STATISTICS, weights=channels,
        hulls=vectors, tails=vectors, first_segment=FINE_SEGMENTS, last_segment=FINE_SEGMENTS,
    )  # fmt: skip
    return query


@routine
def _mean_and_extremes(
    values: Doubles, stride: int, start: int, stop: int, end: int
) -> tuple[float, float, float]:
    """The mean of values start..stop - 1, and the least and greatest of start..end - 1."""
    total, least, most = 0.0, math.inf, -math.inf
    for at in range(start, end):
        value = values[at * stride]
        total += value if at < stop else 0.0
        least, most = minimum(least, value), maximum(most, value)
    return total / maximum(stop - start, 1), least, most


@routine
def _mean(values: Doubles, stride: int, start: int, stop: int) -> float:
    mean, _, _ = _mean_and_extremes(values, stride, start, stop, stop)
    return mean


@routine
def _stretched_mean(probe: Probe, channel: int, start: int, stop: int) -> float:
    """The query's mean where candidate positions start..stop - 1 would fall on it. Used only for ordering."""
    low = start * probe.size // probe.length
    high = minimum(maximum(stop * probe.size // probe.length, low + 1), probe.size)
    return _mean(offset(probe.centred, channel), probe.channels, low, high)


@routine
def _on_tree(value: float) -> float:
    return minimum(maximum(value, -TREE_LIMIT), TREE_LIMIT)


@routine(forceinline=True)
def is_aimed(query: QuerySummary, layout: PageLayout) -> bool:
    return query.probe.span == layout.span and query.probe.length == layout.length


@routine(apart=True)
def aim_summary(query: QuerySummary, layout: PageLayout) -> None:
    """Prepare the probe and its summary for pages of one layout."""
    probe = query.probe
    if is_aimed(query, layout):
        return
    aim(probe, layout.span, layout.length)
    query.layout = layout
    channels, width, segments = probe.channels, layout.width, layout.segments
    query_width = query.query_width = _segment_width(probe.size)
    query.query_segments = probe.size // query_width
    query.first_middle = (END_POINTS + query_width - 1) // query_width
    query.middle_stop = (probe.size - END_POINTS * (probe.corners > 1)) // query_width
    for part in range(query.query_segments):
        query.first_segment[part] = minimum(probe.first_row[part * query_width] // width, segments - 1)
        query.last_segment[part] = minimum(
            probe.last_row[(part + 1) * query_width - 1] // width, segments - 1
        )

    for channel in range(channels):
        statistics = offset(query.statistics, channel * STATISTICS)
        lower, upper = offset(probe.lower, channel), offset(probe.upper, channel)
        for part in range(segments):
            start, stop = part * width, (part + 1) * width
            end = stop if part < segments - 1 else layout.length
            at = offset(statistics, part)
            at[LOWER], at[LEAST_LOWER], at[MOST_LOWER] = _mean_and_extremes(lower, channels, start, stop, end)
            at[UPPER], at[LEAST_UPPER], at[MOST_UPPER] = _mean_and_extremes(upper, channels, start, stop, end)
        for part in range(query.query_segments):
            start, stop = part * query_width, (part + 1) * query_width
            mean = _mean(offset(probe.centred, channel), channels, start, stop)
            statistics[QUERY_CEILING + part] = statistics[QUERY_FLOOR + part] = mean
        for point in range(probe.corners * END_POINTS):
            back = point - END_POINTS
            i, j = (point, point) if back < 0 else (probe.size - 1 - back, layout.length - 1 - back)
            at = offset(statistics, point)
            at[END_CEILING] = at[END_FLOOR] = probe.centred[i * channels + channel]
            at[END_LOWER], at[END_UPPER] = lower[j * channels], upper[j * channels]
        for part in range(COARSE_SEGMENTS):
            low, high, mean = -math.inf, math.inf, 0.0
            if part < layout.coarse_segments:
                start, stop = part * layout.coarse_width, (part + 1) * layout.coarse_width
                low, high = _mean(lower, channels, start, stop), _mean(upper, channels, start, stop)
                mean = _stretched_mean(probe, channel, start, stop)
            at = offset(statistics, part)
            at[COARSE_LOWER], at[COARSE_UPPER], at[COARSE_QUERY] = low, high, mean

    for dimension in range(TREE_DIMENSIONS):
        channel, start, stop = _tree_segment(dimension, layout.span, channels)
        segment, centre = query.tree[dimension], probe.centre[channel]
        segment.lower = _on_tree(_mean(offset(probe.lower, channel), channels, start, stop) + centre)
        segment.upper = _on_tree(_mean(offset(probe.upper, channel), channels, start, stop) + centre)
        segment.mean = _on_tree(_stretched_mean(probe, channel, start, stop) + centre)
        segment.width = stop - start


@routine
def scale_to_page(query: QuerySummary, scales: Scale, limit: float, fine: bool) -> None:
    """Make levels of the coarse or the fine statistics, so that a bound of 1 means `limit`."""
    probe = query.probe
    for channel in range(probe.channels):
        base, step = scales[channel].base - probe.centre[channel], scales[channel].step
        gain = 256.0 / step
        query.weights[channel] = minimum(step * step / limit, _MOST_WEIGHT)
        for at in range(LOWER if fine else 0, STATISTICS if fine else LOWER, BLOCK_ROWS):
            level = load(query.statistics, channel * STATISTICS + at, BLOCK_ROWS) - base
            level = multiply_add(level, gain, load(query.nudges, at, BLOCK_ROWS))
            level = convert(minimum(maximum(level, 0.0), 65535.0), np.int32)
            store(query.levels, channel * STATISTICS + at, convert(level, np.uint16))
