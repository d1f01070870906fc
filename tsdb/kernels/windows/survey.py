"""A survey: the moments and segment means of every window of a stretch. It depends on no query.

Running sums give them in constant time, a block of windows at once. The sums lose precision where a window
barely moves compared with the rest of its block, so such a window is not *trusted*.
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
    Singles,
    Struct,
    contiguous,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import at_most, convert, load, maximum, minimum, splat, square_root, store
from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.normalize import LEAST_DEVIATION, NONE, SHARED

EVERY_LANE = (1 << STEP) - 1
SEGMENTS = 64  # The most that a window has.
TRUST = 1e-3  # The least deviation, as a share of the block's reach, for which running sums will do.
_LEAST_BLOCK = 1024


@struct
class Survey(Struct):
    size: int
    channels: int
    mode: int
    segments: int
    width: int  # Of a segment.
    block: int  # How many windows share running sums.
    values: Doubles  # The stretch.
    windows: int
    kept: int  # Whether every block is here. If not, there is room for one, and a scan fills it as it goes.

    # A *plane* is one channel of one block. Each has an item in these:
    origins: Doubles  # The middle of its values.
    reaches: Doubles  # Their greatest distance from that.
    # And `pitch` items in these. The first three are measured from the origin, in reaches.
    pitch: int
    points: Singles
    segment_means: Singles  # Of the `width` points from each on.
    means: Doubles  # This and the rest are of the window that starts at each point, unless the mode is NONE.
    deviations: Doubles
    gains: Singles  # point * gain + shift is normalised.
    shifts: Singles
    trusted: Ints  # For each block, a word for every STEP windows with a bit for each.
    sums: Doubles  # Scratch.
    squares: Doubles


survey_at, _poller_at = struct_at(Survey), struct_at(Poller)


def new_survey(size: int, channels: int, mode: int, windows: int = 1) -> Survey:
    """Room for the blocks of so many windows."""
    block = max(_LEAST_BLOCK, 2 * size // STEP * STEP)
    pitch = block + size + 2 * STEP  # The last vectors overhang.
    width = max(math.ceil(size / SEGMENTS), min(math.ceil(size / 32), 8))
    survey = Survey(size=size, channels=channels, mode=mode, width=width, block=block, pitch=pitch)
    survey.segments, blocks = size // width, math.ceil(windows / block)
    planes, items = blocks * channels, blocks * channels * pitch
    survey.allocate(
        origins=planes, reaches=planes, points=items, segment_means=items, means=items, deviations=items,
        gains=items, shifts=items, trusted=blocks * block // STEP, sums=pitch, squares=pitch,
    )  # fmt: skip
    return survey


def cover(survey: Survey, stretch: NDArray[Any]) -> Survey:
    """Point a survey at a (length, channels) stretch."""
    if len(stretch) < survey.size or stretch.shape[1] != survey.channels:
        raise ValueError(f"a stretch of {stretch.shape} has no window of {survey.size, survey.channels}")
    survey.values, survey.windows = (
        contiguous(stretch),
        len(stretch) - survey.size + 1,
    )
    return survey


def kept_survey(stretch: NDArray[Any], size: int, mode: int, poll: Callback) -> Survey:
    """All of a stretch's survey, which any number of queries and threads can scan."""
    survey = cover(new_survey(size, stretch.shape[1], mode, max(len(stretch) - size + 1, 1)), stretch)
    survey.kept, poller = True, Poller(poll=poll)
    _survey_all(survey.address, poller.address)
    return survey


@kernel
def _survey_all(survey_address: int, poller: int) -> None:
    survey = survey_at(survey_address)
    for first in range(0, survey.windows, survey.block):
        survey_block(survey, first, first // survey.block)
        spend(_poller_at(poller), 16 * survey.pitch * survey.channels)


@routine(forceinline=True)
def sums_error(survey: Survey) -> float:
    """The most that a trusted window's mean and deviation are off by, as a share of that deviation.

    A running sum is at most `pitch` and is rounded `pitch` times, so it is off by pitch² * 2**-53. Divided
    by `size`, that is the error of a mean or a mean square. A variance has three such (8 are allowed), and
    is at least TRUST².
    """
    return 8 * 2.0**-53 * survey.pitch * survey.pitch / survey.size / TRUST**2


@routine(apart=True)
def survey_block(survey: Survey, first: int, place: int) -> None:
    """Survey the block that starts at window `first`, into the room for block number `place`."""
    count, channels = minimum(survey.block, survey.windows - first), survey.channels
    for channel in range(channels):
        _sum_plane(
            survey, offset(survey.values, first * channels + channel), count, place * channels + channel
        )
    if survey.mode != NONE:
        _set_gains(survey, count, place)


@routine(forceinline=True)
def _sum_plane(survey: Survey, values: Doubles, count: int, plane: int) -> None:
    size, width, channels, sums, squares = (
        survey.size,
        survey.width,
        survey.channels,
        survey.sums,
        survey.squares,
    )
    length, start = count + size - 1, plane * survey.pitch
    low = high = values[0]
    for at in range(length):
        low, high = minimum(low, values[at * channels]), maximum(high, values[at * channels])
    origin = survey.origins[plane] = low + (high - low) / 2
    reach = survey.reaches[plane] = maximum(maximum(high - origin, origin - low), LEAST_DEVIATION)

    points, shrink = offset(survey.points, start), 1.0 / reach
    total = square = 0.0
    for at in range(length):
        point = points[at] = (values[at * channels] - origin) * shrink
        total += point
        square += point * point
        sums[at + 1], squares[at + 1] = total, square
    for at in range(0, length + 1 - width, STEP):
        mean = (load(sums, at + width, STEP) - load(sums, at, STEP)) * (1.0 / width)
        store(survey.segment_means, start + at, convert(mean, np.float32))
    for at in range(0, count if survey.mode != NONE else 0, STEP):
        mean = (load(sums, at + size, STEP) - load(sums, at, STEP)) * (1.0 / size)
        variance = (load(squares, at + size, STEP) - load(squares, at, STEP)) * (1.0 / size) - mean * mean
        store(survey.means, start + at, mean)
        store(survey.deviations, start + at, square_root(maximum(variance, 0.0)) * reach)


@routine(forceinline=True)
def _set_gains(survey: Survey, count: int, place: int) -> None:
    channels, pitch, deviations, largest = survey.channels, survey.pitch, survey.deviations, 0.0
    first, stop = place * channels, (place + 1) * channels
    for plane in range(first, stop):
        largest = maximum(largest, survey.reaches[plane])
    for window in range(0, count, STEP):
        pooled, trusted = splat(0.0, STEP), EVERY_LANE
        if survey.mode == SHARED:  # Channels share the root mean square of their deviations.
            for plane in range(first, stop):
                share = load(deviations, plane * pitch + window, STEP) / largest
                pooled += share * share
            pooled = square_root(pooled / channels) * largest
        for plane in range(first, stop):
            at = plane * pitch + window
            deviation = maximum(
                pooled if survey.mode == SHARED else load(deviations, at, STEP), LEAST_DEVIATION
            )
            gain = survey.reaches[plane] / deviation
            store(deviations, at, deviation)
            store(survey.gains, at, convert(gain, np.float32))
            store(survey.shifts, at, convert(0.0 - load(survey.means, at, STEP) * gain, np.float32))
            trusted &= at_most(gain, 1 / TRUST)
        survey.trusted[(place * survey.block + window) // STEP] = trusted
