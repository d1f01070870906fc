"""From stored values to the float64 ones that are compared, or to those that were given."""

import functools
import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import linked, routine
from tsdb.kernels.compiler.memory import (
    Struct,
    address,
    copy_bytes,
    local,
    offset,
    pointer,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import Vector, at_most, convert, load, maximum, pick, splat, store
from tsdb.kernels.narrow import FRAME_BYTES

FLOAT64, FLOAT32 = 1, 2
_KINDS = {np.dtype(np.float64): FLOAT64, np.dtype(np.float32): FLOAT32}
_STEP = 16
_FRAME_LANES = 3 * _STEP
# With a base below this, base + n is exact in float32. A quotient of two float32 values comes out the same
# whether or not it is first rounded to float64, which has over twice the digits.
SINGLE_BASE = 2.0**24 - 2.0**16


@struct
class Codec(Struct):
    """How to read the series at an address. Only `value_kind` says what its values are."""

    value_kind: int
    size: int  # The bytes that each takes in that type.
    frames: int  # A narrow series (see narrow.py) begins with one for each channel. A plain one has none.


codec_at = struct_at(Codec)


@functools.cache  # For good, as kernels are given its bare address.
def _codec(dtype: np.dtype[Any], frames: int) -> Codec:
    if dtype not in _KINDS:
        raise TypeError(f"there is no codec for {dtype}")
    return Codec(value_kind=_KINDS[dtype], size=dtype.itemsize, frames=frames)


def codec_of(dtype: Any, frames: int = 0) -> Codec:
    """It is shared, so leave it as it is. A type that `decode` cannot read is refused."""
    return _codec(np.dtype(dtype), frames)


@routine(forceinline=True)
def is_plain(codec: Codec, kind: int) -> bool:
    """Whether the values are of this kind and stand for themselves, so that they can be read in place."""
    return codec.value_kind == kind and not codec.frames


@routine(forceinline=True)
def decode(codec: Codec, source: int, count: int, target: Any) -> None:
    """Write the first `count` values of the series at an address to the float64 `target`."""
    decode_part(codec, source, 0, count, address(target))


@routine
def decode_part(codec: Codec, source: int, first: int, count: int, target: int) -> None:
    """Write `count` values as float64 to an address, from value `first` on, which begins a point."""
    doubles = pointer(target, np.float64)
    if codec.frames:
        _widen(codec, source, first, count, target, False)
    elif codec.value_kind == FLOAT32:
        singles = pointer(source + 4 * first, np.float32)
        for at in range(count):
            doubles[at] = singles[at]
    elif codec.value_kind == FLOAT64:
        copy_bytes(target, source + 8 * first, 8 * count)
    else:
        for at in range(count):
            doubles[at] = math.nan


@routine(forceinline=True)
def restore(codec: Codec, source: int, count: int, target: int) -> None:
    """Write the first `count` values to an address in their own type, as they were given."""
    if codec.frames:
        _widen(codec, source, 0, count, target, codec.value_kind == FLOAT32)
    else:
        copy_bytes(target, source, count * codec.size)


@routine(forceinline=True)
def frame_of(source: int, channel: int) -> tuple[float, float, float]:
    """A narrow series' base, divisor and number for -0.0."""
    at = source + channel * FRAME_BYTES
    base, divisor, minus_zero = (
        pointer(at, np.float64),
        pointer(at + 8, np.float32),
        pointer(at + 12, np.int32),
    )
    return base[0], np.float64(divisor[0]), np.float64(minus_zero[0])


@routine(forceinline=True)
def numbers_of(codec: Codec, source: int) -> Any:
    return pointer(source + codec.frames * FRAME_BYTES, np.uint16)


@routine(forceinline=True)
def _lane_frames(source: int, channels: int, channel: int) -> tuple[Vector, Vector, Vector]:
    """The frames of a vector whose first value is of this channel."""
    if channels == 1:
        base, divisor, minus_zero = frame_of(source, 0)
        return splat(base, _STEP), splat(divisor, _STEP), splat(minus_zero, _STEP)
    lanes = local(_FRAME_LANES, np.float64)
    for lane in range(_STEP):
        lanes[lane], lanes[_STEP + lane], lanes[2 * _STEP + lane] = frame_of(source, channel)
        channel = channel + 1 if channel + 1 < channels else 0
    return load(lanes, 0, _STEP), load(lanes, _STEP, _STEP), load(lanes, 2 * _STEP, _STEP)


@routine(forceinline=True)
def _values(
    stored: Vector, bases: Vector, divisors: Vector, minus_zeros: Vector, counts_only: bool
) -> Vector:
    if counts_only:
        return stored + bases
    signed = at_most(stored, minus_zeros) & at_most(minus_zeros, stored)
    return pick(signed, stored * -0.0, (stored + bases) / divisors)


@linked
def _widen(codec: Codec, source: int, first: int, count: int, target: int, as_singles: int) -> None:
    channels, single = codec.frames, codec.value_kind == FLOAT32
    numbers = offset(numbers_of(codec, source), first)
    singles, doubles = pointer(target, np.float32), pointer(target, np.float64)
    # Vectors a whole number of points apart have the same frames. They overlap where they must.
    period, last, covered = _STEP, 0, count - count % _STEP
    if channels > 1:
        period, last = channels * maximum(_STEP // channels, 1), (channels - 1) // _STEP * _STEP
        covered = maximum((count - last - _STEP) // period + 1, 0) * period
    for channel in range(0, last + 1, _STEP):
        bases, divisors, minus_zeros = _lane_frames(source, channels, channel)
        counts_only = not (at_most(2.0, divisors) | at_most(0.0, minus_zeros))
        at = channel
        if as_singles and not at_most(SINGLE_BASE, maximum(bases, 0.0 - bases)):
            frames = (
                convert(bases, np.float32),
                convert(divisors, np.float32),
                convert(minus_zeros, np.float32),
            )
            while at < covered:
                counts = convert(load(numbers, at, _STEP), np.float32)
                store(singles, at, _values(counts, frames[0], frames[1], frames[2], counts_only))
                at += period
        while at < covered:
            stored = convert(load(numbers, at, _STEP), np.float64)
            values = _values(stored, bases, divisors, minus_zeros, counts_only)
            if as_singles:
                store(singles, at, convert(values, np.float32))
            else:
                store(doubles, at, convert(convert(values, np.float32), np.float64) if single else values)
            at += period
    channel = 0
    for at in range(covered, count):
        base, divisor, minus_zero = frame_of(source, channel)
        channel = channel + 1 if channel + 1 < channels else 0
        value = -0.0 if numbers[at] == minus_zero else (numbers[at] + base) / divisor
        if as_singles:
            singles[at] = value
        else:
            doubles[at] = np.float32(value) if single else value
