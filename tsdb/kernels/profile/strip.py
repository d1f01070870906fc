"""A strip: rows laid end to end, so that a window is known by one position.

Two windows that each lie within a row share no point exactly if they start at least their size apart.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Doubles, Shorts, Singles, Struct, address, offset, struct, struct_at
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    convert,
    load,
    maximum,
    multiply_add,
    pick,
    rows,
    splat,
    square_root,
)
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP
from tsdb.kernels.normalize import NONE, SHARED, ZSCORE, measure

UNKNOWN = -1  # In place of a neighbour's position.
_LEAST_REACH = 1e-140  # Smaller differences have squares that lose digits in float64.


@struct
class Strip(Struct):
    size: int  # Of a window.
    channels: int
    mode: int
    windows: int  # Those that straddle two rows included.
    values: Doubles
    planes: Doubles  # The same by channel, each `pitch` long, with STEP spare items before and after it.
    pitch: int
    scale: float  # Brings every difference within 1, so that float32 holds its square. 1 if normalising.


strip_at, _poller_at = struct_at(Strip), struct_at(Poller)


def padded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """(points, channels) values with a margin at each end, for the lanes that overhang them."""
    return np.pad(values, ((STEP, STEP), (0, 0)), "edge")


def new_strip(room: NDArray[np.float64], size: int, mode: int) -> Strip:
    """A strip of values that have been `padded`."""
    values = room[STEP:-STEP]
    planes = np.ascontiguousarray(room.T)
    strip = Strip(size=size, channels=room.shape[1], mode=mode, windows=len(values) - size + 1, scale=1.0)
    strip.point(values=values, planes=planes, pitch=len(room))
    if mode == NONE:
        strip.scale = 1 / max(np.ptp(planes, axis=1).max(), _LEAST_REACH)
    return strip


def packed(flags: NDArray[np.bool_]) -> NDArray[np.uint16]:
    """A bit for each window, with a spare word at the end."""
    bits = np.packbits(flags, bitorder="little")
    return np.pad(bits, (0, 2 + len(bits) % 2)).view("<u2")


@routine(forceinline=True)
def bits_from(words: Shorts, windows: int, first: int) -> int:
    """The bits of the STEP windows from `first` on. Those outside the strip are clear."""
    if first <= -STEP or first >= windows:
        return 0
    low = np.int64(words[first // STEP]) if first >= 0 else 0
    return int(low | np.int64(words[first // STEP + 1]) << STEP) >> first % STEP & ((1 << STEP) - 1)


@routine(forceinline=True)
def window_address(strip: Strip, position: int) -> int:
    return address(offset(strip.values, position * strip.channels))


@routine(apart=True)
def fill_lanes(strip: Strip, first: int, anchor: int, target: Singles, moments: Doubles) -> Vector:
    """Put the STEP windows from `first` on in lanes, as they are compared, and return each one's error.

    Windows that are not normalised are measured from the first point of those from `anchor` on.
    `moments` is scratch for two vectors a channel.
    """
    size, channels = strip.size, strip.channels
    lanes, means, variances = (
        rows(target, 0, STEP),
        rows(moments, 0, STEP),
        rows(moments, channels * STEP, STEP),
    )
    if strip.mode == NONE:
        reach = splat(np.float32(0), STEP)
        for channel in range(channels):
            plane = offset(strip.planes, channel * strip.pitch + STEP)
            origin = load(plane, anchor, STEP)
            for at in range(size):
                value = convert((load(plane, first + at, STEP) - origin) * strip.scale, np.float32)
                lanes[at * channels + channel] = value
                reach = maximum(reach, maximum(value, 0 - value))
        return convert(reach, np.float64) * (2 * ROUNDOFF)

    pooled, faint = splat(0.0, STEP), 0
    for channel in range(channels):
        plane = offset(strip.planes, channel * strip.pitch + STEP + first)
        origin = load(plane, 0, STEP)
        total = squares = reach_so_far = splat(0.0, STEP)
        for at in range(size):
            difference = load(plane, at, STEP) - origin
            total += difference
            squares = multiply_add(difference, difference, squares)
            reach_so_far = maximum(reach_so_far, maximum(difference, 0.0 - difference))
        mean = means[channel] = total / size
        variance = variances[channel] = squares / size - mean * mean
        pooled += variance / channels
        faint |= at_most(reach_so_far, _LEAST_REACH) & ~at_most(reach_so_far, 0.0)
    for channel in range(channels):
        plane = offset(strip.planes, channel * strip.pitch + STEP + first)
        origin, mean = load(plane, 0, STEP), means[channel]
        gain = 1.0 / square_root(maximum(pooled if strip.mode == SHARED else variances[channel], 1e-300))
        for at in range(size):
            lanes[at * channels + channel] = convert(
                (load(plane, at, STEP) - origin - mean) * gain, np.float32
            )
    # No value passes √(size × channels). Each is rounded to float32, and its moments are off: the sums are
    # rounded `size` times, and the mean square about the first point is at most `size` variances.
    error = math.sqrt(size * channels) * (2 * ROUNDOFF + 8 * 2.0**-53 * size * size)
    return pick(faint, splat(math.inf, STEP), splat(error, STEP))


@kernel
def clear_quiet(strip_address: int, least: float, flags: Any, moments: Any, poller: int) -> None:
    """Clear the flag of each window in which no channel's deviation reaches `least`."""
    strip = strip_at(strip_address)
    size, channels = strip.size, strip.channels
    for position in range(strip.windows):
        if flags[position]:
            measure(offset(strip.values, position * channels), size, channels, ZSCORE, offset(moments, 0))
            lively = False
            for channel in range(channels):
                lively |= moments[2 * channel + 1] >= least
            flags[position] = lively
            spend(_poller_at(poller), 4 * size * channels)
