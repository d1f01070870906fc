"""Every window of a stretch of a recording as a candidate. Consecutive windows are lanes already.

Running sums give each window's moments and segment means in constant time. They lose precision where
a window barely moves compared with the rest of its block, so such windows are measured directly.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Singles,
    Struct,
    address,
    bit_count,
    local,
    lowest_bit,
    offset,
    pointer,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import (
    at_most,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    rows,
    splat,
    square_root,
    store,
)
from tsdb.kernels.dtw.collector import offer
from tsdb.kernels.dtw.corners import least_way_out
from tsdb.kernels.dtw.probe import STEP, aim, cutoff, set_query
from tsdb.kernels.dtw.refine import Refiner, admit, finish, new_refiner
from tsdb.kernels.normalize import NONE, SHARED, measure

_TWIN = -2.0
_ALL = (1 << STEP) - 1
_SIDE = 4
_CORNER_ITEMS = _SIDE * _SIDE * STEP
_SEGMENTS = 64
_LEAST_BLOCK = 1024
_TRUST = 1e-3  # The least deviation, as a share of the block's reach, for which running sums will do.


@struct
class Scanner(Struct):
    refiner: Refiner
    width: int
    segments: int
    margin: float
    scale: float
    lower: Singles  # The envelope's mean on each segment of each channel.
    upper: Singles
    ends: Singles  # The query, the lower and the upper envelope in each corner of each channel.
    # For one block of windows, one array a channel, `pitch` apart:
    block: int
    pitch: int
    sums: Doubles
    squares: Doubles
    points: Singles
    boxes: Singles  # The mean of the `width` values from each position on.
    gains: Singles  # With `shifts`, takes those means to the probe's frame.
    shifts: Singles
    means: Doubles
    deviations: Doubles
    trusted_bits: Ints  # A bit for each window whose sums are trusted.
    reaches: Doubles
    moments: Doubles


_scanner_at = struct_at(Scanner)


def new_scanner(size: int, channels: int) -> Scanner:
    block = max(_LEAST_BLOCK, 2 * size // STEP * STEP)
    pitch = block + size + 2 * STEP
    scanner, planes = Scanner(block=block, pitch=pitch), pitch * channels
    scanner.point(refiner=new_refiner(size, size, channels))
    scanner.allocate(
        lower=_SEGMENTS * channels, upper=_SEGMENTS * channels, ends=6 * _SIDE * channels, sums=pitch,
        squares=pitch, points=planes, boxes=planes, gains=planes, shifts=planes, means=planes,
        deviations=planes, trusted_bits=block // STEP, reaches=channels, moments=2 * channels,
    )  # fmt: skip
    return scanner


@kernel
def aim_scanner(scanner_address: int, query: Any) -> None:
    scanner = _scanner_at(scanner_address)
    probe, size = scanner.refiner.probe, len(query)
    set_query(probe, address(query), size)
    aim(probe, size, size)
    scanner.scale = 1.0 / probe.reach if probe.mode == NONE and probe.reach > 1e-150 else 1.0
    width = scanner.width = maximum((size + _SEGMENTS - 1) // _SEGMENTS, minimum((size + 31) // 32, 8))
    scanner.segments = size // width
    for channel in range(probe.channels):
        for part in range(scanner.segments):
            low = high = 0.0
            for j in range(part * width, (part + 1) * width):
                low += probe.lower[j * probe.channels + channel]
                high += probe.upper[j * probe.channels + channel]
            scanner.lower[channel * _SEGMENTS + part] = low / width * scanner.scale
            scanner.upper[channel * _SEGMENTS + part] = high / width * scanner.scale
        for corner in range(probe.corners):
            for j in range(_SIDE):
                ends = offset(scanner.ends, 3 * _SIDE * (2 * channel + corner) + j)
                at = (size - 1 - j if corner else j) * probe.channels + channel
                ends[0], ends[_SIDE] = probe.centred[at] * scanner.scale, probe.lower[at] * scanner.scale
                ends[2 * _SIDE] = probe.upper[at] * scanner.scale
    # What a trusted window can be off by: from the running sums, and more from float32 box means.
    error = 2.0**-50 * scanner.pitch * scanner.pitch / size / _TRUST**2
    extent = math.sqrt(2 * size * probe.channels) * (probe.reach + (probe.mode != NONE))
    probe.absolute_margin += extent * error
    probe.relative_margin += error
    scanner.margin = extent * 2.0**-22 / _TRUST


@routine(apart=True)
def _survey(scanner: Scanner, values: Doubles, count: int) -> None:
    """Find the moments and box means of the `count` windows that start at `values`."""
    probe, sums, squares, trusted_bits = (
        scanner.refiner.probe,
        scanner.sums,
        scanner.squares,
        scanner.trusted_bits,
    )
    size, channels, width, pitch = probe.size, probe.channels, scanner.width, scanner.pitch
    points, largest = count + size - 1, 0.0
    for channel in range(channels):
        origin = probe.centre[channel] if probe.mode == NONE else values[channel]
        reach = 1e-300
        for at in range(points):
            value = sums[at + 1] = values[at * channels + channel] - origin
            reach = maximum(reach, abs(value))
        scanner.reaches[channel], shrink, largest = reach, 1.0 / reach, maximum(largest, reach)
        plane, singles = channel * pitch, offset(scanner.points, channel * pitch)
        total = square = sums[0] = squares[0] = 0.0
        for at in range(points):
            value = singles[at] = sums[at + 1] * shrink
            total += value
            square += value * value
            sums[at + 1], squares[at + 1] = total, square
        for at in range(0, points + 1 - width, STEP):
            box = (load(sums, at + width, STEP) - load(sums, at, STEP)) * (1.0 / width)
            store(scanner.boxes, plane + at, convert(box, np.float32))
        for at in range(0, count, STEP):
            mean = (load(sums, at + size, STEP) - load(sums, at, STEP)) * (1.0 / size)
            variance = (load(squares, at + size, STEP) - load(squares, at, STEP)) * (1.0 / size) - mean * mean
            store(scanner.means, plane + at, mean)
            store(scanner.deviations, plane + at, square_root(maximum(variance, 0.0)) * reach)

    for at in range(0, count, STEP):
        pooled, trusted = splat(0.0, STEP), _ALL
        for channel in range(channels if probe.mode == SHARED else 0):
            share = load(scanner.deviations, channel * pitch + at, STEP) / largest
            pooled = multiply_add(share, share, pooled)
        for channel in range(channels):
            reach, place = scanner.reaches[channel], channel * pitch + at
            if probe.mode == SHARED:
                store(scanner.deviations, place, square_root(pooled / channels) * largest)
            if probe.mode == NONE:
                gain, shift = splat(reach * scanner.scale, STEP), splat(0.0, STEP)
                trusted &= _ALL if reach * _TRUST <= probe.reach else 0
            else:
                gain = reach / maximum(load(scanner.deviations, place, STEP), 1e-300)
                shift = 0.0 - load(scanner.means, place, STEP) * gain
                trusted &= at_most(gain, 1 / _TRUST)
            store(scanner.gains, place, convert(gain, np.float32))
            store(scanner.shifts, place, convert(shift, np.float32))
        trusted_bits[at // STEP] = trusted


@routine(forceinline=True)
def _pass_paa(scanner: Scanner, start: int, limit: float) -> int:
    """Which of the STEP windows from `start` on pass LB_PAA and their corners, if their sums are trusted."""
    probe, pitch, width = scanner.refiner.probe, scanner.pitch, scanner.width
    bound, channels = splat(np.float32(0), STEP), probe.channels
    for channel in range(channels):
        at = channel * pitch + start
        gain, shift = load(scanner.gains, at, STEP), load(scanner.shifts, at, STEP)
        lower, upper = offset(scanner.lower, channel * _SEGMENTS), offset(scanner.upper, channel * _SEGMENTS)
        for part in range(scanner.segments):
            mean = multiply_add(load(scanner.boxes, at + part * width, STEP), gain, shift)
            gap = mean - minimum(maximum(mean, lower[part]), upper[part])
            bound = multiply_add(gap, gap, bound)
    bound *= width

    cells = rows(local(_CORNER_ITEMS, np.float32), 0, STEP)
    for corner in range(probe.corners * channels):
        if not at_most(bound, limit):
            break
        at_end, channel = corner & 1, corner >> 1
        at, ends = channel * pitch + start, offset(scanner.ends, 3 * _SIDE * corner)
        gain, shift = load(scanner.gains, at, STEP), load(scanner.shifts, at, STEP)
        for j in range(_SIDE):
            value = multiply_add(
                load(scanner.points, at + (probe.size - 1 - j if at_end else j), STEP), gain, shift
            )
            inside = minimum(maximum(value, ends[_SIDE + j]), ends[2 * _SIDE + j])
            for i in range(_SIDE):  # (value - q)² - (value - inside)², with no digits lost.
                cells[j * _SIDE + i] = maximum((inside - ends[i]) * ((value - ends[i]) + (value - inside)), 0)
        bound += least_way_out(cells, _SIDE)
    return at_most(bound, limit)


@routine(forceinline=True)
def _is_still(values: Doubles, count: int, channels: int, known: int) -> bool:
    """Whether `count` points equal the point before them, given that the first `known` do."""
    for at in range(count * channels - 1, known * channels - 1, -1):
        if values[at] != values[at - channels]:
            return False
    return True


@kernel
def search_windows(scanner_address: int, stretch: int, row: int, first: int, step: int, found: Any) -> None:
    """Offer every `step`-th window of the float64 stretch at an address, which starts at `first` in a row.

    `found` has an item for each window, and gets the distance of each that may be in the answer.
    """
    scanner = _scanner_at(scanner_address)
    refiner, moments = scanner.refiner, scanner.moments
    probe, counters, best = refiner.probe, refiner.counters, refiner.best
    size, channels = probe.size, probe.channels
    refiner.found, refiner.found_from = offset(found, 0), first
    chosen, last_twin = 0, -size
    for lane in range(0, STEP, step):
        chosen |= 1 << lane
    for block in range(0, len(found), scanner.block):
        count = minimum(scanner.block, len(found) - block)
        values = offset(pointer(stretch, np.float64), block * channels)
        _survey(scanner, values, count)
        spend(refiner.poller, 16 * (count + size) * channels)
        for start in range(0, count, STEP):
            present = chosen & ((1 << minimum(count - start, STEP)) - 1)
            trusted = scanner.trusted_bits[start // STEP]
            limit = cutoff(probe, best.threshold + scanner.margin) * scanner.scale * scanner.scale
            wanted = present & (~trusted | _pass_paa(scanner, start, maximum(limit, 1e-30)))
            counters.pruned_paa += bit_count(present) - bit_count(wanted) if step == 1 else 0
            while wanted:
                lane = lowest_bit(wanted)
                wanted &= wanted - 1
                at = start + lane
                window, position = offset(values, at * channels), block + at
                # In a flat stretch each window is its predecessor's twin, and all would tie.
                if position and _is_still(window, size, channels, maximum(size - position + last_twin, 0)):
                    found[position], last_twin = _TWIN, position
                    counters.series_read += 1
                    continue
                if probe.mode != NONE and not trusted >> lane & 1:
                    measure(window, size, channels, probe.mode, moments)
                else:
                    for channel in range(channels):
                        place = channel * scanner.pitch + at
                        mean = scanner.means[place] * scanner.reaches[channel]
                        moments[2 * channel] = mean - (window[channel] - values[channel])
                        moments[2 * channel + 1] = maximum(scanner.deviations[place], 1e-300)
                admit(refiner, address(window), size, moments, row, first + position)
    finish(refiner)
    for position in range(1, last_twin + 1):
        if found[position] == _TWIN:
            distance = found[position - 1]
            found[position] = (
                distance if distance >= 0 and offer(best, distance, row, first + position) else -1.0
            )
            spend(refiner.poller, best.count)
