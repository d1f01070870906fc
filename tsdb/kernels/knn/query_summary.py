"""A sketch: a probe reduced to the segments of one layout of page, and put on each page's own scale."""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Shorts,
    Singles,
    Struct,
    offset,
    struct,
)
from tsdb.kernels.compiler.vectors import (
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
)
from tsdb.kernels.dtw.probe import Probe, aim
from tsdb.kernels.pages.format import (
    BLOCK_ROWS,
    COARSE_SEGMENTS,
    END_POINTS,
    FINE_SEGMENTS,
    TREE_DIMENSIONS,
    TREE_LIMIT,
    PageSizes,
    segment_width,
    tree_segment,
)

# Each channel's levels: the query as the summaries see it, one array after another.
COARSE_LOWER, COARSE_UPPER, COARSE_QUERY = (part * COARSE_SEGMENTS for part in range(3))
END_CEILING, END_FLOOR, END_LOWER, END_UPPER = (
    3 * COARSE_SEGMENTS + part * 2 * END_POINTS for part in range(4)
)
LOWER, UPPER, LEAST_LOWER, LEAST_UPPER, MOST_LOWER, MOST_UPPER, QUERY_CEILING, QUERY_FLOOR = (
    END_UPPER + 2 * END_POINTS + part * FINE_SEGMENTS for part in range(8)
)
LEVELS = QUERY_FLOOR + FINE_SEGMENTS
# Added before levels are truncated to 16 bits. A stored mean or end may be off by half a step, which is 128.
_NUDGES = np.concatenate([
    np.repeat([-129.0, 130.0, 0.0], COARSE_SEGMENTS),
    np.repeat([130.0, -129.0, 130.0, -129.0], 2 * END_POINTS),
    np.repeat([-129.0, 130.0, -1.0, -1.0, 2.0, 2.0, 2.0, -1.0], FINE_SEGMENTS),
])  # fmt: skip

_segment_width = routine(segment_width)
_tree_segment = routine(tree_segment)


@struct
class PageLayout(Struct):
    """A `PageSizes`, as kernels read it."""

    __annotations__ = dict.fromkeys(PageSizes._fields, int)


@struct
class Sketch(Struct):
    probe: Probe
    layout: PageLayout
    levels: Doubles
    nudges: Doubles
    query_width: int
    query_segments: int
    first_middle: int  # The query segments that are clear of the corners.
    middle_stop: int
    first_segment: Ints
    last_segment: Ints
    tree: Doubles  # (lower, upper, query mean, width) for each dimension.
    # For the page in hand:
    fixed: Shorts
    weights: Singles  # Each channel's squared step, as a share of the cutoff.
    hulls: Shorts
    tails: Shorts


def new_sketch(probe: Probe) -> Sketch:
    sketch, channels, vectors = Sketch(), probe.channels, 2 * FINE_SEGMENTS * BLOCK_ROWS
    sketch.point(probe=probe, nudges=_NUDGES)
    sketch.allocate(
        levels=channels * LEVELS, fixed=channels * LEVELS, weights=channels, hulls=vectors, tails=vectors,
        first_segment=FINE_SEGMENTS, last_segment=FINE_SEGMENTS, tree=4 * TREE_DIMENSIONS,
    )  # fmt: skip
    return sketch


@routine
def describe(values: Doubles, stride: int, start: int, stop: int, end: int) -> tuple[float, float, float]:
    """The mean of values start..stop - 1, and the least and greatest of start..end - 1."""
    total, least, most = 0.0, math.inf, -math.inf
    for at in range(start, end):
        value = values[at * stride]
        total += value if at < stop else 0.0
        least, most = minimum(least, value), maximum(most, value)
    return total / maximum(stop - start, 1), least, most


@routine
def _stretched_mean(probe: Probe, channel: int, start: int, stop: int) -> float:
    """The query's mean where candidate positions start..stop - 1 would fall on it. Used only for ordering."""
    low = start * probe.size // probe.length
    high = minimum(maximum(stop * probe.size // probe.length, low + 1), probe.size)
    return describe(offset(probe.centred, channel), probe.channels, low, high, high)[0]


@routine(apart=True)
def aim_sketch(sketch: Sketch, layout: PageLayout) -> None:
    """Prepare the probe and its sketch for pages of one layout."""
    probe = sketch.probe
    if probe.span == layout.span and probe.length == layout.length:
        return
    aim(probe, layout.span, layout.length)
    sketch.layout = layout
    channels, width, segments = probe.channels, layout.width, layout.segments
    query_width = sketch.query_width = _segment_width(probe.size)
    sketch.query_segments = probe.size // query_width
    sketch.first_middle = (END_POINTS + query_width - 1) // query_width
    sketch.middle_stop = (probe.size - END_POINTS * (probe.corners > 1)) // query_width
    for part in range(sketch.query_segments):
        sketch.first_segment[part] = minimum(probe.first_row[part * query_width] // width, segments - 1)
        sketch.last_segment[part] = minimum(
            probe.last_row[(part + 1) * query_width - 1] // width, segments - 1
        )

    for channel in range(channels):
        levels = offset(sketch.levels, channel * LEVELS)
        lower, upper = offset(probe.lower, channel), offset(probe.upper, channel)
        for part in range(segments):
            start, stop = part * width, (part + 1) * width
            end = stop if part < segments - 1 else layout.length
            at = offset(levels, part)
            at[LOWER], at[LEAST_LOWER], at[MOST_LOWER] = describe(lower, channels, start, stop, end)
            at[UPPER], at[LEAST_UPPER], at[MOST_UPPER] = describe(upper, channels, start, stop, end)
        for part in range(sketch.query_segments):
            start, stop = part * query_width, (part + 1) * query_width
            mean = describe(offset(probe.centred, channel), channels, start, stop, stop)[0]
            levels[QUERY_CEILING + part] = levels[QUERY_FLOOR + part] = mean
        for point in range(probe.corners * END_POINTS):
            back = point - END_POINTS
            i, j = (point, point) if back < 0 else (probe.size - 1 - back, layout.length - 1 - back)
            at = offset(levels, point)
            at[END_CEILING] = at[END_FLOOR] = probe.centred[i * channels + channel]
            at[END_LOWER], at[END_UPPER] = lower[j * channels], upper[j * channels]
        for part in range(COARSE_SEGMENTS):
            low, high, mean = -math.inf, math.inf, 0.0
            if part < layout.coarse_segments:
                start, stop = part * layout.coarse_width, (part + 1) * layout.coarse_width
                low, high = (
                    describe(lower, channels, start, stop, stop)[0],
                    describe(upper, channels, start, stop, stop)[0],
                )
                mean = _stretched_mean(probe, channel, start, stop)
            at = offset(levels, part)
            at[COARSE_LOWER], at[COARSE_UPPER], at[COARSE_QUERY] = low, high, mean

    for dimension in range(TREE_DIMENSIONS):
        channel, start, stop = _tree_segment(dimension, layout.span, channels)
        tree = offset(sketch.tree, 4 * dimension)
        tree[0] = describe(offset(probe.lower, channel), channels, start, stop, stop)[0]
        tree[1] = describe(offset(probe.upper, channel), channels, start, stop, stop)[0]
        tree[2], tree[3] = _stretched_mean(probe, channel, start, stop), stop - start
        for part in range(3):
            tree[part] = minimum(maximum(tree[part] + probe.centre[channel], -TREE_LIMIT), TREE_LIMIT)


@routine
def fix_levels(sketch: Sketch, scales: Doubles, limit: float, fine: bool) -> None:
    """Put the coarse or the fine levels on a page's scale, so that a bound of 1 means `limit`."""
    probe = sketch.probe
    for channel in range(probe.channels):
        base, step = scales[2 * channel] - probe.centre[channel], scales[2 * channel + 1]
        gain = 256.0 / step
        sketch.weights[channel] = minimum(step * step / limit, 1e20)
        for at in range(LOWER if fine else 0, LEVELS if fine else LOWER, BLOCK_ROWS):
            level = load(sketch.levels, channel * LEVELS + at, BLOCK_ROWS) - base
            level = multiply_add(level, gain, load(sketch.nudges, at, BLOCK_ROWS))
            level = convert(minimum(maximum(level, 0.0), 65535.0), np.int32)
            store(sketch.fixed, channel * LEVELS + at, convert(level, np.uint16))
