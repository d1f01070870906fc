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
_SAMPLE = 16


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
    lines, step = rows.swapaxes(1, 2), max(length // _SAMPLE, 1)
    # A few values of each row show which divisors are worth a try, and that most floats have none.
    hopeful = _suit(lines[:, 0, ::step][: 1 if every else count, None], _DIVISORS[:, None]).any(axis=1)
    waiting = np.repeat(np.broadcast_to(hopeful, count)[:, None], channels, axis=1)
    done = np.zeros_like(waiting)
    for divisor in _DIVISORS.tolist():
        if not waiting.any():
            break
        tried = waiting & _suit(lines[:, :, ::step], divisor)
        if tried.any():
            which = slice(None) if tried.all() else tried
            frames[which], numbers[which], done[which] = _encoded(lines[which], divisor)
            waiting &= ~done
    return packed, done.all(axis=1)


def _suit(lines: NDArray[Any], divisor: Any) -> Any:
    counts = np.rint(lines.astype(np.float64) * divisor)
    exact = (counts / divisor).astype(lines.dtype) == lines
    return exact.all(axis=-1) & (np.ptp(counts, axis=-1) <= _TOP)


def _encoded(lines: NDArray[Any], divisor: float) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """The frame and the numbers of each line of one channel's values, and whether they are exact."""
    lines = np.ascontiguousarray(lines)
    counts = np.rint(lines if divisor == 1 else np.multiply(lines, divisor, dtype=np.float64))
    exact = (counts if divisor == 1 else (counts / divisor).astype(lines.dtype, copy=False)) == lines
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
    return frames, numbers, exact.all(axis=-1) & (room >= 0)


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
