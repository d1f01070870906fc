"""A candidate's raw values into 16-bit levels, checked by LB_Keogh on the way."""

from typing import Any

import numpy as np

from tsdb.kernels.codec import (
    FLOAT32,
    FLOAT64,
    SINGLE_BASE,
    Codec,
    decode,
    frame_of,
    is_plain,
    numbers_of,
    restore,
)
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Shorts, Singles, address, local, offset, pointer
from tsdb.kernels.compiler.vectors import (
    Vector,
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
from tsdb.kernels.normalize import NONE

# A decimal and its origin each differ from their quotients by a roundoff of themselves. Near the query, with
# an origin of up to so many times reach + spread, that makes the 8 roundoffs which the probe allows.
_FARTHEST_DECIMAL = 3.5
_PAIR = 2 * STEP
_ONE_FRAME = 3 * (1 + STEP)  # That of one channel.


@routine(forceinline=True)
def _set_frame(
    quantizer: Quantizer, probe: Probe, values: int, single: bool, moments: Doubles, count: int
) -> bool:
    """Set each channel's (raw - origin) * gain + shift, and say whether float32 can work that out."""
    scale, channels = quantizer.scale, probe.channels
    in_singles = single and count >= STEP
    for channel in range(channels):
        if probe.mode == NONE:
            centre, gain = probe.centre[channel], scale
            origin = np.float64(np.float32(minimum(maximum(centre, -1e38), 1e38)))
            if abs(origin - centre) > probe.spread:  # The margin allows for no greater shift.
                origin, in_singles = centre, False
            shift = (origin - centre) * scale
        else:
            origin = pointer(values, np.float32)[channel] if single else pointer(values, np.float64)[channel]
            gain = scale / moments[2 * channel + 1]
            shift = -moments[2 * channel] * gain
        # So the gain is a normal float32, and a difference that overflows is truly far out of range.
        in_singles = in_singles and 1e-20 < gain < 1e30
        _put_frame(quantizer, channels, channel, in_singles, origin, gain, shift)
    return in_singles


@routine(forceinline=True)
def _set_narrow_frame(
    quantizer: Quantizer, probe: Probe, codec: Codec, values: int, moments: Doubles
) -> bool:
    """The same for the numbers of a narrow series, if they will serve as well as its values."""
    scale, single = quantizer.scale, codec.value_kind == FLOAT32
    room = _FARTHEST_DECIMAL * (probe.reach + probe.spread) * scale
    for channel in range(probe.channels):
        base, divisor, minus_zero = frame_of(values, channel)
        if probe.mode == NONE:
            centre = probe.centre[channel] * divisor - base
            gain, origin = scale / divisor, np.float64(np.float32(centre))
            shift = (origin - centre) * gain
        else:
            gain = scale / (moments[2 * channel + 1] * divisor)
            origin = np.float64(numbers_of(codec, values)[channel])
            shift = -moments[2 * channel] * divisor * gain
        # Float64's roundoff is 2**-29 of float32's. It is counted 8 times over, for that of `centre` too.
        roundoffs = 1.0 if single and (divisor > 1 or abs(base) > SINGLE_BASE) else 2.0**-26
        rounded = (abs(base + origin) * gain + abs(shift)) * roundoffs
        fits = rounded <= room and abs(shift) <= probe.spread * scale
        if minus_zero >= 0 or not (fits and 1e-20 < gain < 1e30 and abs(origin) < SINGLE_BASE):
            return False
        _put_frame(quantizer, probe.channels, channel, True, origin, gain, shift)
    return True


@routine(forceinline=True)
def _put_frame(
    quantizer: Quantizer,
    channels: int,
    channel: int,
    in_singles: bool,
    origin: float,
    gain: float,
    shift: float,
) -> None:
    frame, single_frame, pitch = quantizer.frame, quantizer.single_frame, channels + STEP
    if channels > 1:  # A later channel may yet need float64.
        at = channel
        while at < pitch:
            frame[at], frame[pitch + at], frame[2 * pitch + at] = origin, gain, shift
            single_frame[at], single_frame[pitch + at], single_frame[2 * pitch + at] = origin, gain, shift
            at += channels
        return
    for part in range(3):
        number = origin if part == 0 else gain if part == 1 else shift
        if in_singles:
            store(single_frame, part * pitch, splat(np.float32(number), STEP))
        else:
            store(frame, part * pitch, splat(number, STEP))


@routine(forceinline=True)
def _load_frame(frame: Any, channels: int, channel: int) -> tuple[Vector, Vector, Vector]:
    """The origins, gains and shifts for a vector whose first value is of this channel."""
    start, pitch = offset(frame, channel), channels + STEP
    return load(start, 0, STEP), load(start, pitch, STEP), load(start, 2 * pitch, STEP)


@routine(forceinline=True)
def _convert(
    quantizer: Quantizer, channels: int, values: Any, frame: Any, kind: Any, count: int, levels: Shorts
) -> float:
    """Write the levels, and return the square of LB_Keogh on their scale. The frame is of the type `kind`."""
    lower, upper, backward = quantizer.scaled_lower, quantizer.scaled_upper, quantizer.backward
    total = gap = splat(np.float32(0), STEP)
    drift = STEP % channels if channels > 1 else 0  # How many channels on each vector starts from the last.
    channel, first, stop = 0, 0, maximum(count - count % STEP, STEP)
    totals = splat(np.float32(0), _PAIR)
    if channels == 1:  # Two vectors at a time have a sum each, and share the work of packing their levels.
        first, zero, times, plus = count - count % _PAIR, frame[0], frame[1 + STEP], frame[2 * (1 + STEP)]
        for at in range(0, first, _PAIR):
            raws = convert(load(values, at, _PAIR), kind)
            pair = convert(multiply_add(raws - zero, times, plus), np.float32)
            if backward:
                store(levels, count - _PAIR - at, reverse(levels_of(pair)))
            else:
                store(levels, at, levels_of(pair))
            gaps = pair - minimum(maximum(pair, load(lower, at, _PAIR)), load(upper, at, _PAIR))
            totals = multiply_add(gaps, gaps, totals)
        if first == count:
            return lane_sum(totals)
    while True:  # The whole vectors; then, not to pass the end, one that overlaps the last of them.
        origin, gain, shift = _load_frame(frame, channels, channel)
        for at in range(first, stop, STEP):
            total = multiply_add(gap, gap, total)  # A vector late, so that the last can be treated apart.
            raw = convert(load(values, at, STEP), kind)
            value = convert(multiply_add(raw - origin, gain, shift), np.float32)
            if backward:
                store(levels, count - STEP - at, reverse(levels_of(value)))
            else:
                store(levels, at, levels_of(value))
            gap = value - minimum(maximum(value, load(lower, at, STEP)), load(upper, at, STEP))
            if drift:
                channel += drift - channels if channel + drift >= channels else drift
                origin, gain, shift = _load_frame(frame, channels, channel)
        if stop >= count:
            break
        channel, first, stop = (count - STEP) % channels, count - STEP, count
    # Count only the last vector's new values.
    caps = load(quantizer.caps, (count - 1) % STEP + 1 if count >= STEP else 2 * STEP - count, STEP)
    return lane_sum(total + minimum(gap * gap, caps)) + lane_sum(totals)


@routine(forceinline=True)
def quantize_candidate(
    quantizer: Quantizer,
    probe: Probe,
    values: int,
    codec: Codec,
    count: int,
    moments: Doubles,
    threshold: float,
    levels: Shorts,
) -> bool:
    """Write the levels of the `count` values at an address, and say if they may be within `threshold`."""
    radius, channels, frame = (
        with_margin(probe, threshold) * quantizer.scale,
        probe.channels,
        quantizer.single_frame,
    )
    if codec.frames and count >= STEP and _set_narrow_frame(quantizer, probe, codec, values, moments):
        numbers = numbers_of(codec, values)
        return _convert(quantizer, channels, numbers, frame, np.float32, count, levels) <= radius * radius
    single, doubles, source = codec.value_kind == FLOAT32, quantizer.doubles, values
    if is_plain(codec, FLOAT64) and count >= STEP:  # With fewer, a vector would pass their end.
        doubles = pointer(values, np.float64)
    elif not is_plain(codec, FLOAT32):
        source = address(doubles)
        restore(codec, values, count, source)
    if _set_frame(quantizer, probe, source, single, moments, count):
        keogh = _convert(quantizer, channels, pointer(source, np.float32), frame, np.float32, count, levels)
    else:
        if single:
            decode(codec, values, count, doubles)
        keogh = _convert(quantizer, channels, doubles, quantizer.frame, np.float64, count, levels)
    return keogh <= radius * radius


@routine(forceinline=True)
def quantize_points(
    quantizer: Quantizer, probe: Probe, points: Singles, gain: float, shift: float, threshold: float,
    levels: Shorts,
) -> bool:  # fmt: skip
    """The same for one channel of the query's size, which float32 points * gain + shift normalises."""
    frame, scale = local(_ONE_FRAME, np.float32), np.float32(quantizer.scale)
    store(frame, 0, splat(np.float32(0), STEP))
    store(frame, 1 + STEP, splat(gain * scale, STEP))
    store(frame, 2 * (1 + STEP), splat(shift * scale, STEP))
    radius = with_margin(probe, threshold) * quantizer.scale
    return _convert(quantizer, 1, points, frame, np.float32, probe.size, levels) <= radius * radius
