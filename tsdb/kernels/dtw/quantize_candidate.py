"""A candidate's raw values into 16-bit levels, checked by LB_Keogh on the way."""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Shorts, offset, pointer
from tsdb.kernels.compiler.vectors import (
    convert,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    reverse,
    splat,
    store,
)
from tsdb.kernels.dtw.probe import STEP, Probe, with_margin
from tsdb.kernels.dtw.quantize_query import Quantizer, levels_of
from tsdb.kernels.normalize import NONE, read_doubles


@routine(forceinline=True)
def _set_frame(
    quantizer: Quantizer, probe: Probe, values: int, itemsize: int, moments: Doubles, count: int
) -> bool:
    """Work out how a candidate's raw values are scaled, and say whether float32 can do that."""
    scale, channels = quantizer.scale, probe.channels
    frame, single_frame = quantizer.frame, quantizer.single_frame
    single = itemsize == 4
    tame = single and count >= STEP
    for channel in range(channels):
        if probe.mode == NONE:
            centre, gain = probe.centre[channel], scale
            origin = np.float64(np.float32(minimum(maximum(centre, -1e38), 1e38)))
            if abs(origin - centre) > probe.spread:
                origin, tame = centre, False
            shift = (origin - centre) * scale
        else:
            origin = pointer(values, np.float32)[channel] if single else pointer(values, np.float64)[channel]
            gain = scale / moments[2 * channel + 1]
            shift = -moments[2 * channel] * gain
        tame = tame and 1e-20 < gain < 1e30
        for part in range(3):
            number, start = origin if part == 0 else gain if part == 1 else shift, part * (channels + STEP)
            if channels > 1:
                for at in range(start + channel, start + channels + STEP, channels):
                    frame[at] = single_frame[at] = number
            elif tame:
                store(single_frame, start, splat(np.float32(number), STEP))
            else:
                store(frame, start, splat(number, STEP))
    return tame


@routine(forceinline=True)
def _convert(
    quantizer: Quantizer, channels: int, values: Any, frame: Any, count: int, levels: Shorts
) -> float:
    lower, upper = quantizer.scaled_lower, quantizer.scaled_upper
    gains, shifts = offset(frame, channels + STEP), offset(frame, 2 * (channels + STEP))
    origin, gain, shift = load(frame, 0, STEP), load(gains, 0, STEP), load(shifts, 0, STEP)
    backward = quantizer.backward
    total = gap = splat(np.float32(0), STEP)
    phase, turn = 0, STEP % channels if channels > 1 else 0
    first, stop = 0, maximum(count - count % STEP, STEP)
    while True:
        for at in range(first, stop, STEP):
            total = multiply_add(gap, gap, total)
            value = convert(multiply_add(load(values, at, STEP) - origin, gain, shift), np.float32)
            if backward:
                store(levels, count - STEP - at, reverse(levels_of(value)))
            else:
                store(levels, at, levels_of(value))
            gap = value - minimum(maximum(value, load(lower, at, STEP)), load(upper, at, STEP))
            if turn:
                phase += turn - channels if phase + turn >= channels else turn
                origin, gain, shift = (
                    load(frame, phase, STEP),
                    load(gains, phase, STEP),
                    load(shifts, phase, STEP),
                )
        if stop >= count:
            break
        first, stop = count - STEP, count  # A last vector overlaps the one before, so as not to pass the end.
        phase = first % channels
        origin, gain, shift = load(frame, phase, STEP), load(gains, phase, STEP), load(shifts, phase, STEP)
    # Count only the last vector's new values.
    caps = load(quantizer.caps, (count - 1) % STEP + 1 if count >= STEP else 2 * STEP - count, STEP)
    return lane_sum(total + minimum(gap * gap, caps))


@routine(forceinline=True)
def quantize_candidate(
    quantizer: Quantizer,
    probe: Probe,
    values: int,
    itemsize: int,
    count: int,
    moments: Doubles,
    threshold: float,
    levels: Shorts,
) -> bool:
    """Write the levels of the `count` values at an address, and say if they may be within `threshold`."""
    if _set_frame(quantizer, probe, values, itemsize, moments, count):
        keogh = _convert(
            quantizer, probe.channels, pointer(values, np.float32), quantizer.single_frame, count, levels
        )
    else:
        doubles = pointer(values, np.float64)
        if itemsize == 4 or count < STEP:
            doubles = quantizer.doubles
            read_doubles(values, itemsize, count, doubles)
        keogh = _convert(quantizer, probe.channels, doubles, quantizer.frame, count, levels)
    radius = with_margin(probe, threshold) * quantizer.scale
    return keogh <= radius * radius
