"""Series into pages: put similar ones together, then write their records and summaries.

Series are given by address, so that arrays, memory maps, BLOBs and older pages are all read in place.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import address, copy_bytes, local, offset, pointer, prefetch
from tsdb.kernels.compiler.vectors import lane_sum, maximum, minimum, multiply_add, rows, splat
from tsdb.kernels.normalize import NONE, normalize_in_place, read_doubles
from tsdb.kernels.pages.format import (
    BLOCK_ROWS,
    COARSE_SEGMENTS,
    END_POINTS,
    PAGE_ROWS,
    RECORD_HEADER,
    SUMMARY_PADDING,
    TREE_DIMENSIONS,
    TREE_LIMIT,
    PageSizes,
    tree_segment,
)

FEATURES = 32
Format = tuple[int, int, int]  # channels, bytes per value, normalisation mode

_SAMPLE = 128
_POWER_STEPS = 3
_tree_segment = routine(tree_segment)


@routine
def _load(source: int, length: int, form: Format, series: Any, moments: Any) -> None:
    channels, itemsize, mode = form
    read_doubles(source, itemsize, length * channels, series)
    normalize_in_place(series, length, channels, mode, moments)


@routine
def _mean(values: Any, stride: int, start: int, stop: int, origin: float) -> float:
    total = 0.0
    for at in range(start, stop):
        total += values[at * stride] - origin
    return total / maximum(stop - start, 1)


@kernel
def extract_features(
    sources: Any, lengths: Any, start: int, stop: int, form: Format, scratch: Any, features: Any
) -> None:
    """A few segment means for each of the rows start..stop - 1, on the scale of row 0."""
    channels, mode = form[0], form[2]
    moments, origins, series = (
        offset(scratch, 0),
        offset(scratch, 2 * channels),
        offset(scratch, 3 * channels),
    )
    _load(sources[0], lengths[0], form, series, moments)
    reach = 1e-150
    for at in range(lengths[0] * channels):
        origins[at % channels] = series[at % channels] if mode == NONE else 0.0
        reach = maximum(reach, abs(series[at] - origins[at % channels]))
    gain = 1.0 / reach if reach > 1e-150 else 1.0
    for row in range(start, stop):
        length = lengths[row]
        _load(sources[row], length, form, series, moments)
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
def split_rows(features: Any, order: Any, keys: Any, start: int, stop: int) -> int:
    """Halve order[start:stop] across its widest direction, between pages or else blocks. Returns the cut."""
    vectors, order, keys = rows(features, 0, FEATURES), offset(order, 0), offset(keys, 0)
    direction = _widest_direction(vectors, order, start, stop)
    for at in range(start, stop):
        prefetch(address(features) + 4 * FEATURES * order[minimum(at + 16, stop - 1)], 4 * FEATURES)
        keys[at] = lane_sum(vectors[order[at]] * direction)
    unit = PAGE_ROWS if stop - start > PAGE_ROWS else BLOCK_ROWS
    middle = start + (stop - start + unit - 1) // unit // 2 * unit
    _select(keys, order, start, stop - 1, middle)
    return middle


@kernel
def arrange_rows(features: Any, order: Any, keys: Any, start: int, stop: int) -> None:
    """Split order[start:stop] again and again, until each block holds similar rows."""
    stops, depth = local(64, np.int64), 0
    while True:
        if stop - start > BLOCK_ROWS:
            stops[depth] = stop
            depth += 1
            stop = split_rows(features, order, keys, start, stop)
        elif depth:
            depth -= 1
            start, stop = stop, stops[depth]
        else:
            return


def scratch_size(layout: PageSizes, channels: int, count: int) -> int:
    return channels * (layout.length + 3) + count * layout.block_bytes // BLOCK_ROWS


@kernel
def write_page(
    sources: Any,
    lengths: Any,
    ids: Any,
    form: Format,
    layout: PageSizes,
    scratch: Any,
    page: Any,
    outline: Any,
    box: Any,
) -> None:
    """Fill a zeroed page, its outline and its tree box from one page's worth of series."""
    channels, itemsize, _ = form
    count, segments, coarse_segments, width = len(ids), layout.segments, layout.coarse_segments, layout.width
    blocks, levels = (count + BLOCK_ROWS - 1) // BLOCK_ROWS, coarse_segments + 3 * segments + 2 * END_POINTS
    origins, series = offset(scratch, 0), offset(scratch, channels)
    summaries = offset(series, channels * layout.length)  # [row][channel][level], less the channel's origin.
    scales, ends = pointer(address(outline), np.float64), offset(outline, 16 * channels)
    for channel in range(channels):
        scales[2 * channel], scales[2 * channel + 1] = math.inf, -math.inf
    for dimension in range(TREE_DIMENSIONS):
        box[2 * dimension], box[2 * dimension + 1] = math.inf, -math.inf

    for row in range(count):
        length, ahead = lengths[row], minimum(row + 2, count - 1)
        prefetch(sources[ahead], minimum(lengths[ahead] * channels * itemsize, 4096))
        record = address(page) + SUMMARY_PADDING + blocks * layout.block_bytes + row * layout.stride
        header = pointer(record, np.int64)
        header[0], header[1] = ids[row], length
        copy_bytes(record + layout.values_at, sources[row], length * channels * itemsize)
        _load(record + layout.values_at, length, form, series, pointer(record + RECORD_HEADER, np.float64))
        for channel in range(channels):
            if row == 0:
                origins[channel] = series[channel]
            values, origin = offset(series, channel), origins[channel]
            coarse = offset(summaries, (row * channels + channel) * levels)
            fine = offset(coarse, coarse_segments)
            lowest, highest = scales[2 * channel], scales[2 * channel + 1]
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
                lowest, highest = minimum(lowest, least), maximum(highest, most)
            scales[2 * channel], scales[2 * channel + 1] = lowest, highest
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

    for end in range(2 * TREE_DIMENSIONS):  # Outward, past any rounding in the means or in float32.
        channel = end // 2 % channels
        slack = 1e-6 * maximum(abs(scales[2 * channel]), abs(scales[2 * channel + 1])) + 1e-30
        box[end] = minimum(maximum(box[end] + (slack if end % 2 else -slack), -TREE_LIMIT), TREE_LIMIT)

    for channel in range(channels):
        step = scales[2 * channel + 1] = maximum(
            (scales[2 * channel + 1] - scales[2 * channel]) / 255, 1e-300
        )
        gain, base = 1.0 / step, scales[2 * channel] - origins[channel]
        least_means = offset(ends, 2 * channel * COARSE_SEGMENTS)
        for part in range(coarse_segments):
            least_means[part] = 255
        for row in range(count):
            plane, lane = row // BLOCK_ROWS * channels + channel, row % BLOCK_ROWS
            summary = offset(summaries, (row * channels + channel) * levels)
            coarse_bytes = offset(page, SUMMARY_PADDING + plane * coarse_segments * BLOCK_ROWS + lane)
            for part in range(coarse_segments):
                byte = coarse_bytes[part * BLOCK_ROWS] = _byte((summary[part] - base) * gain + 0.5)
                least_means[part] = minimum(least_means[part], byte)
                least_means[COARSE_SEGMENTS + part] = maximum(least_means[COARSE_SEGMENTS + part], byte)
            ends_at = (blocks * channels * coarse_segments + plane * 2 * END_POINTS) * BLOCK_ROWS
            for point in range(2 * END_POINTS):
                level = (summary[coarse_segments + 3 * segments + point] - base) * gain + 0.5
                page[SUMMARY_PADDING + ends_at + point * BLOCK_ROWS + lane] = _byte(level)
            fine_at = (
                blocks * channels * (coarse_segments + 2 * END_POINTS) + plane * 3 * segments
            ) * BLOCK_ROWS
            fine_bytes = offset(page, SUMMARY_PADDING + fine_at + lane)
            for part in range(3 * segments):
                rounding = 0.5 if part < segments else -1e-6 if part < 2 * segments else 1.000001
                fine_bytes[part * BLOCK_ROWS] = _byte(
                    (summary[coarse_segments + part] - base) * gain + rounding
                )


@routine(forceinline=True)
def _byte(level: float) -> int:
    return int(minimum(maximum(level, 0.0), 255.0))
