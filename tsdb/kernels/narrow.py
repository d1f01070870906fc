"""Narrow series: counts and short decimals in 16 bits each, from which they come back bit for bit.

    narrow series   a frame per channel | a u16 for each value
    frame           f64 base | f32 divisor | i32 the number that stands for -0.0, or -1

The number n stands for (base + n) / divisor, worked out in float64 and rounded to the series' own type.
That is the idea of ALP (Afroozeh, Kuffó and Boncz, 2023). This module needs no compiler; kernels read the
same bytes through codec.py.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

FRAME = np.dtype([("base", "<f8"), ("divisor", "<f4"), ("minus_zero", "<i4")])
FRAME_BYTES = FRAME.itemsize

_ONE_FRAME = struct.Struct("<dfi")
# Each is exact in float32. 16-bit sound is usually read as counts over 2**15.
_DIVISORS = np.array([*(10.0**digits for digits in range(10)), 2.0**15])
_TOP = (1 << 16) - 1
_SAMPLE = 8


def narrow_bytes(length: int, channels: int) -> int:
    return channels * (FRAME_BYTES + 2 * length)


def narrowed(rows: NDArray[Any], every: bool = False) -> tuple[NDArray[np.uint8], Any]:
    """The narrow form of each of a (rows, length, channels) array, and which of them can have it.

    With `every`, it may give up on all as soon as one cannot.
    """
    count, length, channels = rows.shape
    packed = np.empty((count, narrow_bytes(length, channels)), np.uint8)
    frames = packed[:, : channels * FRAME_BYTES].view(FRAME)
    numbers = packed[:, channels * FRAME_BYTES :].view("<u2").reshape(rows.shape).swapaxes(1, 2)
    lines, done = rows.swapaxes(1, 2), np.zeros((count, channels), bool)
    # A few points of each row show which divisors are worth a try, and that most floats have none.
    sample = rows[:, :: max(length // _SAMPLE, 1)].swapaxes(0, 1)
    counts, exact = _counted(sample[:, : 1 if every else count, :1].copy(), _DIVISORS)
    hopeful = (exact.all(axis=0) & (np.ptp(counts, axis=0) <= _TOP)).any(axis=1, keepdims=True)
    if hopeful.any():
        sample = sample.copy()  # With points outermost, which numpy reduces over far sooner.
        for divisor in _DIVISORS.tolist():
            tried = hopeful & ~done & _counted(sample, divisor)[1].all(axis=0)
            if tried.any():
                which = slice(None) if tried.all() else tried
                frames[which], own, done[which] = _encoded(lines[which], divisor)
                if (
                    tried.all()
                ):  # An assignment would loop over the few channels innermost, and be far slower.
                    np.positive(own, out=numbers)
                else:
                    numbers[tried] = own
                if done.all():
                    break
    return packed, done.all(axis=1)


def _counted(values: NDArray[Any], divisor: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The whole numbers nearest to values * divisor, and whether each gives its value back."""
    if isinstance(divisor, float) and divisor == 1:
        return (counts := np.rint(values)), counts == values
    counts = np.multiply(values, divisor, dtype=np.float64)
    np.rint(counts, out=counts)
    return counts, (counts / divisor).astype(values.dtype, copy=False) == values


def _encoded(lines: NDArray[Any], divisor: float) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """The frame and the numbers of each line of one channel's values, and whether they are exact."""
    lines = np.ascontiguousarray(lines)
    counts, exact = _counted(lines, divisor)
    least, most = counts.min(axis=-1, keepdims=True), counts.max(axis=-1, keepdims=True)
    frames = np.empty(lines.shape[:-1], FRAME)
    frames["base"], frames["divisor"], frames["minus_zero"] = least[..., 0] + 0.0, divisor, -1
    # Whole numbers that are this near each other subtract exactly. Others are not kept.
    with np.errstate(all="ignore"):
        room, numbers = _TOP - (most - least)[..., 0], np.subtract(counts, least, out=counts).astype("<u2")
    bits = lines.view(f"i{lines.itemsize}")
    if bits.min() == (
        sign := np.iinfo(bits.dtype).min
    ):  # Those of -0.0, which rounding leaves in many files.
        numbers[minus := bits == sign] = _TOP
        frames["minus_zero"][signed := minus.any(axis=-1)] = _TOP
        room -= signed
    return frames, numbers, (exact.all() or exact.all(axis=-1)) & (room >= 0)


def widened(packed: Any, channels: int, dtype: str, start: int, stop: int) -> NDArray[Any]:
    """The points start..stop - 1 of the narrow series in a buffer."""
    first = narrow_bytes(start, channels)
    numbers = np.ndarray((stop - start, channels), "<u2", packed, first)
    if channels == 1:  # Numbers are quicker than arrays of one.
        base, divisor, minus_zero = _ONE_FRAME.unpack_from(packed)
        whole, signed = divisor == 1, minus_zero >= 0
    else:
        frames = np.frombuffer(packed, FRAME, channels)
        base, divisor, minus_zero = frames["base"], frames["divisor"], frames["minus_zero"]
        whole, signed = False, minus_zero.max() >= 0
    values = numbers.astype(np.float64)
    values += base
    if not whole:
        values /= divisor
    if signed:
        values[numbers == minus_zero] = -0.0
    return values.astype(dtype, copy=False)
