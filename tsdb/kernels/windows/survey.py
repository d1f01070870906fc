"""A survey: the moments and segment means of every window of a stretch. It depends on no query.

Running sums give them in constant time, a block of windows at once, and the same sums serve windows of
any length. They lose precision where a window barely moves compared with the rest of its block, so such
a window is not *trusted*.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Callback,
    Doubles,
    Ints,
    Shorts,
    Singles,
    Struct,
    contiguous,
    offset,
    pointer,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    convert,
    lane,
    lane_max,
    lane_min,
    load,
    maximum,
    minimum,
    multiply_add,
    running_sums,
    splat,
    square_root,
    store,
)
from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.normalize import LEAST_DEVIATION, NONE, SHARED

EVERY_LANE = (1 << STEP) - 1
COARSE_SEGMENTS = 8
FINE_SEGMENTS = 64  # The most that a window has.
TRUST = 1e-3  # The least deviation, as a share of the block's reach, for which running sums will do.
_LEAST_BLOCK = 2048
_HALF_STEP = STEP // 2


@struct
class Survey(Struct):
    size: int  # Of its longest windows.
    channels: int
    mode: int
    block: int  # How many windows share running sums.
    values: Doubles  # The stretch.
    windows: int

    # A *plane* is one channel of one block. Each has an item in these:
    origins: Doubles  # The middle of its values.
    reaches: Doubles  # At least their greatest distance from that.
    # And `pitch` items in these. The first three are measured from the origin, in reaches.
    pitch: int
    points: Singles
    coarse_means: Singles  # Of the segment that starts at each point.
    fine_means: Singles
    gains: Singles  # point * gain + shift normalises the window that starts there, unless the mode is NONE.
    shifts: Singles
    trusted: Shorts  # For each block, a word for every STEP windows with a bit for each.
    # For the planes of the latest block only:
    sums: Doubles  # Of the points before each.
    squares: Doubles


survey_at, _poller_at = struct_at(Survey), struct_at(Poller)


def new_survey(size: int, channels: int, mode: int, windows: int = 1) -> Survey:
    """Room for the blocks of so many windows."""
    block = max(_LEAST_BLOCK, 2 * size // STEP * STEP)
    pitch = block + ((size + size // COARSE_SEGMENTS) // STEP + 4) * STEP  # The last vectors overhang.
    survey = Survey(size=size, channels=channels, mode=mode, block=block, pitch=pitch)
    blocks = math.ceil(windows / block)
    planes, items = blocks * channels, blocks * channels * pitch
    survey.allocate(
        origins=planes, reaches=planes, points=items, coarse_means=items, fine_means=items, gains=items,
        shifts=items, trusted=blocks * block // STEP, sums=channels * pitch, squares=channels * pitch,
    )  # fmt: skip
    return survey


def kept_survey(stretch: NDArray[Any], size: int, mode: int, poll: Callback) -> Survey:
    """That of a whole (length, channels) stretch, which any number of queries and threads can scan."""
    if len(stretch) < size:
        raise ValueError(f"a stretch of {len(stretch)} points has no window of {size}")
    windows, poller = len(stretch) - size + 1, Poller(poll=poll)
    survey = new_survey(size, stretch.shape[1], mode, windows)
    survey.values, survey.windows = contiguous(stretch), windows
    _survey_all(survey.address, poller.address)
    return survey


@kernel
def _survey_all(survey_address: int, poller: int) -> None:
    survey = survey_at(survey_address)
    for first in range(0, survey.windows, survey.block):
        count, place = minimum(survey.block, survey.windows - first), first // survey.block
        sum_block(survey, first, count + survey.size - 1, place, pointer(0, np.int64), 0)
        frame_windows(survey, survey.size, count, place)
        spend(_poller_at(poller), 4 * survey.pitch * survey.channels)


@routine(forceinline=True)
def coarse_width(size: int) -> int:
    return maximum(size // COARSE_SEGMENTS, 1)


@routine(forceinline=True)
def fine_width(size: int) -> int:
    """That of 32 segments, or of more if those would be wider than 8."""
    return maximum((size + FINE_SEGMENTS - 1) // FINE_SEGMENTS, minimum((size + 31) // 32, 8))


@routine(forceinline=True)
def variance_error(survey: Survey, size: int) -> float:
    """The most that a window's mean or variance is off by, in reaches.

    A running sum is at most `pitch` and is rounded `pitch` times, so it is off by pitch² * 2**-53. Divided
    by `size`, that is the error of a mean or a mean square. A variance has three such, and 8 are allowed.
    """
    return 8 * 2.0**-53 * survey.pitch * survey.pitch / size


@routine(forceinline=True)
def copy_plane(values: Doubles, channels: int, length: int, target: Doubles) -> None:
    """Take one channel from among the others."""
    for at in range(length):
        target[at] = values[at * channels]


@routine(forceinline=True)
def _level(values: Doubles, channels: int, length: int, cuts: Ints, count: int, target: Doubles) -> None:
    """`copy_plane`, less the first value of each part. Normalised windows within a part do not notice."""
    first = 0
    for part in range(count + 1):
        stop, level = cuts[part] if part < count else length, values[first * channels]
        if channels == 1:  # Compiled apart, as whole vectors.
            for at in range(first, stop):
                target[at] = values[at] - level
        else:
            for at in range(first, stop):
                target[at] = values[at * channels] - level
        first = stop


@routine(forceinline=True)
def _copy_with_extremes(values: Doubles, length: int, target: Doubles) -> tuple[float, float]:
    """The last value is repeated for a further vector."""
    whole, last = length // STEP * STEP, values[length - 1]
    for at in range(whole, length):
        target[at] = values[at]
    store(target, length, splat(last, STEP))
    lows = highs = load(target, whole, STEP)
    for at in range(0, whole, STEP):
        some = load(values, at, STEP)
        store(target, at, some)
        lows, highs = minimum(lows, some), maximum(highs, some)
    return lane_min(lows), lane_max(highs)


@routine(apart=True)
def sum_block(survey: Survey, first: int, length: int, place: int, cuts: Ints, cut_count: int) -> None:
    """Sum `length` points from `first` on, as the block in the room of number `place`.

    Rows may lie at levels so far apart that no window would be trusted. If windows are normalised, `cuts` may
    say where in the block each further row begins. Then its origins say nothing of the values.
    """
    channels, pitch, largest = survey.channels, survey.pitch, LEAST_DEVIATION
    origins, reaches = offset(survey.origins, place * channels), offset(survey.reaches, place * channels)
    for channel in range(channels):
        # Each value in this copy later gives way to a running sum.
        values, plane = (
            offset(survey.values, first * channels + channel),
            offset(survey.squares, channel * pitch),
        )
        if cut_count:
            _level(values, channels, length, cuts, cut_count, plane)
        elif channels > 1:
            copy_plane(values, channels, length, plane)
        low, high = _copy_with_extremes(plane if cut_count or channels > 1 else values, length, plane)
        origin = origins[channel] = low + (high - low) / 2
        reaches[channel] = maximum(maximum(high - origin, origin - low), LEAST_DEVIATION)
        largest = maximum(largest, reaches[channel])

    for channel in range(channels):
        if survey.mode == SHARED:  # So that the channels' variances can be added.
            reaches[channel] = largest
        points = offset(survey.points, (place * channels + channel) * pitch)
        sums, squares = offset(survey.sums, channel * pitch), offset(survey.squares, channel * pitch)
        origin, shrink = origins[channel], 1.0 / reaches[channel]
        total = square = splat(0.0, _HALF_STEP)
        for at in range(0, length + 1, _HALF_STEP):
            point = (load(squares, at, _HALF_STEP) - origin) * shrink
            store(points, at, convert(point, np.float32))
            added, added_squares = running_sums(point), running_sums(point * point)
            store(sums, at, total + (added - point))
            store(squares, at, square + multiply_add(0.0 - point, point, added_squares))
            total += lane(added, _HALF_STEP - 1)
            square += lane(added_squares, _HALF_STEP - 1)


@routine(forceinline=True)
def _means(sums: Doubles, at: int, width: int) -> Vector:
    """Of the `width` points from each of STEP on."""
    return (load(sums, at + width, STEP) - load(sums, at, STEP)) * (1.0 / width)


@routine(forceinline=True)
def moments_at(sums: Doubles, squares: Doubles, at: int, size: int) -> tuple[Vector, Vector]:
    """The means and variances, in reaches, of STEP windows of the latest block."""
    mean = _means(sums, at, size)
    return mean, _means(squares, at, size) - mean * mean


@routine(apart=True)
def frame_windows(survey: Survey, size: int, count: int, place: int) -> None:
    """Work out the rest for the first `count` windows of `size` points in the latest block."""
    channels, pitch, mode = survey.channels, survey.pitch, survey.mode
    first = place * channels * pitch
    coarse, fine = coarse_width(size), fine_width(size)
    for channel in range(channels):
        sums, start = offset(survey.sums, channel * pitch), first + channel * pitch
        coarse_means, fine_means = offset(survey.coarse_means, start), offset(survey.fine_means, start)
        for at in range(0, count + size - fine, STEP):
            narrow, wide = _means(sums, at, fine), _means(sums, at, coarse)
            store(fine_means, at, convert(narrow, np.float32))
            store(coarse_means, at, convert(wide, np.float32))
    if mode == NONE:
        return

    trusted = offset(survey.trusted, place * survey.block // STEP)
    together = channels if mode == SHARED else 1  # They share the root mean square of their deviations.
    for channel in range(0, channels, together):
        sums, squares = offset(survey.sums, channel * pitch), offset(survey.squares, channel * pitch)
        gains, shifts = (
            offset(survey.gains, first + channel * pitch),
            offset(survey.shifts, first + channel * pitch),
        )
        # Below LEAST_DEVIATION, `measure` gives something other than the deviation.
        credible = (
            EVERY_LANE if survey.reaches[place * channels + channel] * TRUST > 2 * LEAST_DEVIATION else 0
        )
        if together == 1:  # Compiled apart, without the loops over channels.
            _set_gains(sums, squares, gains, shifts, trusted, 1, pitch, size, count, credible, channel == 0)
        else:
            _set_gains(sums, squares, gains, shifts, trusted, together, pitch, size, count, credible, True)


@routine(forceinline=True)
def _set_gains(
    sums: Doubles, squares: Doubles, gains: Singles, shifts: Singles, trusted: Shorts,
    planes: int, pitch: int, size: int, count: int, credible: int, is_first: bool,
) -> None:  # fmt: skip
    for at in range(0, count, STEP):
        mean, variance = moments_at(sums, squares, at, size)
        for plane in range(1, planes):
            variance += moments_at(sums, squares, plane * pitch + at, size)[1]
        pooled = maximum(convert(variance * (1.0 / planes), np.float32), (TRUST / 2) ** 2)
        gain = splat(np.float32(1), STEP) / square_root(pooled)
        for plane in range(planes):
            if plane:
                mean = _means(sums, plane * pitch + at, size)
            store(gains, plane * pitch + at, gain)
            store(shifts, plane * pitch + at, 0.0 - convert(mean, np.float32) * gain)
        lanes = at_most(gain, 1 / TRUST) & credible
        trusted[at // STEP] = lanes if is_first else lanes & trusted[at // STEP]
