"""A candidate's raw values into 16-bit levels, checked by LB_Keogh on the way."""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Shorts, Singles, Struct, offset, pointer, struct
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
from tsdb.kernels.dtw.probe import STEP, Probe, widened
from tsdb.kernels.dtw.quantize_query import Lens, levels_of
from tsdb.kernels.normalize import NONE, widen

_CAPS = np.repeat(np.array([0, np.inf, 0], np.float32), STEP)


@struct
class Narrower(Struct):
    probe: Probe
    lens: Lens
    itemsize: int
    frame: Doubles  # Origin, gain and shift of each channel, repeated so that any vector can load its own.
    single_frame: Singles
    caps: Singles
    widened: Doubles


def new_narrower(probe: Probe, lens: Lens, longest: int) -> Narrower:
    narrower, frame = Narrower(), 3 * (probe.channels + STEP)
    narrower.point(probe=probe, lens=lens, caps=_CAPS)
    narrower.allocate(frame=frame, single_frame=frame, widened=longest * probe.channels + STEP)
    return narrower


@routine(forceinline=True)
def _set_frame(narrower: Narrower, values: int, moments: Doubles, count: int) -> bool:
    """Work out how a candidate's raw values are scaled, and say whether float32 can do that."""
    probe, scale, channels = narrower.probe, narrower.lens.scale, narrower.probe.channels
    frame, single_frame = narrower.frame, narrower.single_frame
    single = narrower.itemsize == 4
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
def _convert(narrower: Narrower, values: Any, frame: Any, count: int, levels: Shorts) -> float:
    channels, lower, upper = narrower.probe.channels, narrower.lens.scaled_lower, narrower.lens.scaled_upper
    gains, shifts = offset(frame, channels + STEP), offset(frame, 2 * (channels + STEP))
    origin, gain, shift = load(frame, 0, STEP), load(gains, 0, STEP), load(shifts, 0, STEP)
    backward = narrower.lens.backward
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
    caps = load(narrower.caps, (count - 1) % STEP + 1 if count >= STEP else 2 * STEP - count, STEP)
    return lane_sum(total + minimum(gap * gap, caps))


@routine(forceinline=True)
def narrow(
    narrower: Narrower, values: int, count: int, moments: Doubles, threshold: float, levels: Shorts
) -> bool:
    """Write the levels of the `count` values at an address, and say if they may be within `threshold`."""
    if _set_frame(narrower, values, moments, count):
        keogh = _convert(narrower, pointer(values, np.float32), narrower.single_frame, count, levels)
    else:
        doubles = pointer(values, np.float64)
        if narrower.itemsize == 4 or count < STEP:
            doubles = narrower.widened
            widen(values, narrower.itemsize, count, doubles)
        keogh = _convert(narrower, doubles, narrower.frame, count, levels)
    radius = widened(narrower.probe, threshold) * narrower.lens.scale
    return keogh <= radius * radius
