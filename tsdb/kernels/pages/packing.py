"""Series into pages: put similar ones together, then write their records and summaries.

Series are given by address, so that arrays, memory maps, BLOBs and older pages are all read in place.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.codec import codec_at, decode, restore
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import address, local, offset, pointer, prefetch
from tsdb.kernels.compiler.vectors import lane_sum, maximum, minimum, multiply_add, rows, splat
from tsdb.kernels.normalize import NONE, normalize_in_place
from tsdb.kernels.pages.format import (
    BLOCK_ROWS,
    COARSE_SEGMENTS,
    END_POINTS,
    HEAD_AT,
    PAGE_ROWS,
    RECORD_HEADER,
    TREE_DIMENSIONS,
    TREE_LIMIT,
    PagePlan,
    PageSizes,
    tree_segment,
)
from tsdb.kernels.pages.structs import header_at, outline_at

FEATURES = 32

_SAMPLE = 128
_POWER_STEPS = 3
# Pages that are cut along the R-tree's own coordinates have boxes that overlap less. That is worth more than
# a cut across the widest direction, unless the variance there is this many times greater.
_AXIS_FAVOUR = 5.0
# A tree box grows by this share of its page's greatest magnitude. Storing an end as float32 moves it by
# 2**-24 of that, and the float64 mean of n values by at most n * 2**-52. Below 1e-38 float32 underflows.
_BOX_SLACK, _LEAST_BOX_SLACK = 1e-6, 1e-30
# Added to a count of steps that is then truncated. Extremes go outward, a millionth past float64's rounding.
_NEAREST, _DOWN, _UP = 0.5, -1e-6, 1.000001
_tree_segment = routine(tree_segment)


@routine
def _load(source: int, codec: int, length: int, channels: int, mode: int, series: Any, moments: Any) -> None:
    decode(codec_at(codec), source, length * channels, series)
    normalize_in_place(series, length, channels, mode, moments)


@routine
def _mean(values: Any, stride: int, start: int, stop: int, origin: float) -> float:
    total = 0.0
    for at in range(start, stop):
        total += values[at * stride] - origin
    return total / maximum(stop - start, 1)


def feature_scratch_size(longest: int, channels: int) -> int:
    return channels * (3 + longest)  # A mean, a deviation, an origin and the values.


@kernel
def extract_features(
    sources: Any, codecs: Any, lengths: Any, start: int, stop: int, channels: int, mode: int,
    scratch: Any, features: Any,
) -> None:  # fmt: skip
    """A few segment means for each of the rows start..stop - 1, on the scale of row 0."""
    moments, origins, series = (
        offset(scratch, 0),
        offset(scratch, 2 * channels),
        offset(scratch, 3 * channels),
    )
    _load(sources[0], codecs[0], lengths[0], channels, mode, series, moments)
    reach = 1e-150
    for at in range(lengths[0] * channels):
        origins[at % channels] = series[at % channels] if mode == NONE else 0.0
        reach = maximum(reach, abs(series[at] - origins[at % channels]))
    gain = 1.0 / reach if reach > 1e-150 else 1.0
    for row in range(start, stop):
        length = lengths[row]
        _load(sources[row], codecs[row], length, channels, mode, series, moments)
        parts = minimum(maximum(FEATURES // channels, 1), length)
        width = length // parts
        for channel in range(minimum(channels, FEATURES)):
            for part in range(parts):
                mean = _mean(
                    offset(series, channel), channels, part * width, (part + 1) * width, origins[channel]
                )
                features[row, channel * parts + part] = minimum(maximum(mean * gain, -1e8), 1e8)


@routine
def _widest_direction(features: Any, order: Any, start: int, stop: int) -> Any:
    """Roughly the first principal component of a sample of the rows."""
    step = (stop - start + _SAMPLE - 1) // _SAMPLE
    centre = splat(np.float32(0), FEATURES)
    for at in range(start, stop, step):
        centre += features[order[at]]
    centre /= (stop - start + step - 1) // step
    direction, farthest = centre, -1.0
    for at in range(start, stop, step):
        apart = features[order[at]] - centre
        square = lane_sum(apart * apart)
        if square > farthest:
            direction = apart
            farthest = square
    for _ in range(_POWER_STEPS):
        unit = direction / (lane_sum(maximum(direction, 0 - direction)) + 1e-30)
        direction = splat(np.float32(0), FEATURES)
        for at in range(start, stop, step):
            apart = features[order[at]] - centre
            direction = multiply_add(apart, lane_sum(apart * unit), direction)
    return direction / (lane_sum(maximum(direction, 0 - direction)) + 1e-30)


def tree_axes(length: int, channels: int) -> Any:
    """The R-tree's coordinates as directions among the features, each as long as it is favoured."""
    parts = min(max(FEATURES // channels, 1), length)
    edges, axes = np.arange(parts + 1) * (length // parts), np.zeros((TREE_DIMENSIONS, FEATURES), np.float32)
    for dimension, axis in enumerate(axes):
        channel, start, stop = tree_segment(dimension, length, channels)
        shares = np.diff(edges.clip(start, stop))
        axis[channel * parts :][:parts] = shares * math.sqrt(_AXIS_FAVOUR / max(int(shares @ shares), 1))
    return axes


@routine
def _spread(features: Any, order: Any, start: int, stop: int, direction: Any) -> float:
    """A multiple of the variance of a sample of the rows, along a direction that need not be of size 1."""
    total = squares = count = 0.0
    for at in range(start, stop, (stop - start + _SAMPLE - 1) // _SAMPLE):
        key = np.float64(lane_sum(features[order[at]] * direction))
        total, squares, count = total + key, squares + key * key, count + 1
    return count * squares - total * total


@routine
def _select(keys: Any, order: Any, low: int, high: int, middle: int) -> None:
    """Reorder low..high so that no key before `middle` is greater than any from it on."""
    while low < high:
        pivot, left, right = keys[low + (low + high) * 40503 % (high - low + 1)], low, high
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                order[left], order[right] = order[right], order[left]
                left += 1
                right -= 1
        if middle > right:
            low = left
        if middle < left:
            high = right


@kernel
def split_rows(features: Any, order: Any, keys: Any, axes: Any, start: int, stop: int) -> int:
    """Halve order[start:stop] across a wide direction, between pages or else blocks. Returns the cut."""
    vectors, order, keys = rows(features, 0, FEATURES), offset(order, 0), offset(keys, 0)
    direction = _widest_direction(vectors, order, start, stop)
    if stop - start > PAGE_ROWS:
        widest = _spread(vectors, order, start, stop, direction) / (lane_sum(direction * direction) + 1e-30)
        for dimension in range(TREE_DIMENSIONS):
            axis = rows(axes, 0, FEATURES)[dimension]
            spread = _spread(vectors, order, start, stop, axis)
            if spread > widest:
                direction, widest = axis, spread
    for at in range(start, stop):
        prefetch(address(features) + 4 * FEATURES * order[minimum(at + 16, stop - 1)], 4 * FEATURES)
        keys[at] = lane_sum(vectors[order[at]] * direction)
    unit = PAGE_ROWS if stop - start > PAGE_ROWS else BLOCK_ROWS
    middle = start + (stop - start + unit - 1) // unit // 2 * unit
    _select(keys, order, start, stop - 1, middle)
    return middle


@kernel
def arrange_rows(features: Any, order: Any, keys: Any, axes: Any, start: int, stop: int) -> None:
    """Split order[start:stop] again and again, until each block holds similar rows."""
    # A split leaves at most half the pages, or blocks, on its left: no 64-bit count goes 64 deep.
    stops, depth = local(64, np.int64), 0
    while True:
        if stop - start > BLOCK_ROWS:
            stops[depth] = stop
            depth += 1
            stop = split_rows(features, order, keys, axes, start, stop)
        elif depth:
            depth -= 1
            start, stop = stop, stops[depth]
        else:
            return


def scratch_size(layout: PageSizes, channels: int, count: int) -> int:
    """For `write_page`: three numbers and one series for each channel, and a float for each summary byte."""
    block_bytes = layout.coarse_bytes + layout.end_bytes + layout.fine_bytes
    return channels * (layout.length + 3) + count * block_bytes // BLOCK_ROWS


@kernel
def write_page(
    sources: Any, codecs: Any, lengths: Any, ids: Any, channels: int, mode: int,
    layout: PageSizes, plan: PagePlan, scratch: Any, page: Any, outline: Any, box: Any,
) -> None:  # fmt: skip
    """Fill a zeroed page with plain records and no checksums, and its outline and its tree box."""
    count, segments, coarse_segments, width = len(ids), layout.segments, layout.coarse_segments, layout.width
    levels = coarse_segments + 3 * segments + 2 * END_POINTS
    coarse_at, ends_at, fine_at, records_at = HEAD_AT, plan.ends_at, plan.fine_at, plan.records_at
    origins, lowest, highest = offset(scratch, 0), offset(scratch, channels), offset(scratch, 2 * channels)
    series = offset(scratch, 3 * channels)
    summaries = offset(series, channels * layout.length)  # [row][channel][level], less the channel's origin.
    for channel in range(channels):
        lowest[channel], highest[channel] = math.inf, -math.inf
    for dimension in range(TREE_DIMENSIONS):
        box[2 * dimension], box[2 * dimension + 1] = math.inf, -math.inf

    for row in range(count):
        length, ahead = lengths[row], minimum(row + 2, count - 1)
        prefetch(sources[ahead], minimum(plan.stride, 4096))
        record = address(page) + records_at + row * plan.stride
        header = header_at(record)
        header.id, header.length = ids[row], length
        restore(codec_at(codecs[row]), sources[row], length * channels, record + layout.values_at)
        moments = pointer(record + RECORD_HEADER, np.float64)
        _load(sources[row], codecs[row], length, channels, mode, series, moments)
        for channel in range(channels):
            if row == 0:
                origins[channel] = series[channel]
            values, origin = offset(series, channel), origins[channel]
            coarse = offset(summaries, (row * channels + channel) * levels)
            fine = offset(coarse, coarse_segments)
            low, high = lowest[channel], highest[channel]
            for part in range(segments):
                start, stop = part * width, (part + 1) * width
                total, least, most = 0.0, math.inf, -math.inf
                for at in range(start, stop if part < segments - 1 else length):
                    value = values[at * channels]
                    total += value - origin if at < stop else 0.0
                    least, most = minimum(least, value), maximum(most, value)
                fine[part], fine[segments + part], fine[2 * segments + part] = (
                    total / width,
                    least - origin,
                    most - origin,
                )
                low, high = minimum(low, least), maximum(high, most)
            lowest[channel], highest[channel] = low, high
            for point in range(END_POINTS):
                at = minimum(point, length - 1)
                fine[3 * segments + point] = values[at * channels] - origin
                fine[3 * segments + END_POINTS + point] = values[(length - 1 - at) * channels] - origin
            for part in range(coarse_segments):
                start = part * layout.coarse_width
                coarse[part] = _mean(values, channels, start, start + layout.coarse_width, origin)
        for dimension in range(TREE_DIMENSIONS):
            channel, start, stop = _tree_segment(dimension, layout.span, channels)
            mean = _mean(offset(series, channel), channels, start, stop, origins[channel]) + origins[channel]
            box[2 * dimension] = minimum(box[2 * dimension], mean)
            box[2 * dimension + 1] = maximum(box[2 * dimension + 1], mean)

    for end in range(2 * TREE_DIMENSIONS):
        channel = end // 2 % channels
        slack = _BOX_SLACK * maximum(abs(lowest[channel]), abs(highest[channel])) + _LEAST_BOX_SLACK
        box[end] = minimum(maximum(box[end] + (slack if end % 2 else -slack), -TREE_LIMIT), TREE_LIMIT)

    scales, outline_box = outline_at(address(outline), channels)
    for channel in range(channels):
        scale = scales[channel]
        scale.base, scale.step = lowest[channel], maximum((highest[channel] - lowest[channel]) / 255, 1e-300)
        gain, base = 1.0 / scale.step, scale.base - origins[channel]
        least_means = offset(outline_box, 2 * channel * COARSE_SEGMENTS)
        most_means = offset(least_means, COARSE_SEGMENTS)
        for part in range(coarse_segments):
            least_means[part] = 255
        for row in range(count):
            plane, lane = row // BLOCK_ROWS * channels + channel, row % BLOCK_ROWS
            summary = offset(summaries, (row * channels + channel) * levels)
            coarse_bytes = offset(page, coarse_at + plane * coarse_segments * BLOCK_ROWS + lane)
            for part in range(coarse_segments):
                byte = coarse_bytes[part * BLOCK_ROWS] = _byte((summary[part] - base) * gain + _NEAREST)
                least_means[part] = minimum(least_means[part], byte)
                most_means[part] = maximum(most_means[part], byte)
            fine = offset(summary, coarse_segments)
            end_bytes = offset(page, ends_at + plane * 2 * END_POINTS * BLOCK_ROWS + lane)
            for point in range(2 * END_POINTS):
                end_bytes[point * BLOCK_ROWS] = _byte((fine[3 * segments + point] - base) * gain + _NEAREST)
            fine_bytes = offset(page, fine_at + plane * 3 * segments * BLOCK_ROWS + lane)
            for part in range(3 * segments):
                rounding = _NEAREST if part < segments else _DOWN if part < 2 * segments else _UP
                fine_bytes[part * BLOCK_ROWS] = _byte((fine[part] - base) * gain + rounding)


@routine(forceinline=True)
def _byte(level: float) -> int:
    return int(minimum(maximum(level, 0.0), 255.0))
