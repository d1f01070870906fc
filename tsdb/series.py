"""Series values: checking them, and their BLOB form.

A BLOB is a 16-byte header and then the values, little-endian, one time step after another:

    magic "\\x89TSD" | u16 bytes per value (4 or 8) | u16 channels | u64 length

Inside tsdb a series is a C-contiguous float array of shape (length, channels). Users see
one-channel series as flat arrays.
"""

import functools
import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError

Series = NDArray[Any]

MAGIC = b"\x89TSD"
HEADER = struct.Struct("<4sHHQ")
MAX_CHANNELS = 1024
MAX_LENGTH = 2**31 - 1
MAX_MAGNITUDE = 1e150  # Squares of differences must stay finite.
NORMALIZATIONS = ("none", "zscore", "shared")  # In the order of the kernels' modes.

_MOST_AXES = 64  # numpy's own limit.
_DTYPES: dict[int, np.dtype[Any]] = {4: np.dtype("<f4"), 8: np.dtype("<f8")}
# The top bytes of floats that are surely within MAX_MAGNITUDE: any finite float32, and under 2**497.
_SAFE_TOPS = {size: bytes(b for b in range(256) if b & 0x7F < top) for size, top in ((4, 0x7F), (8, 0x5F))}
_SHORT_BYTES = 1 << 13  # Past this, numpy checks a BLOB sooner.
_UNTHREADED_VALUES = 10_000  # For more, OpenBLAS wakes its threads, which then spin on every core.


def as_series(value: object, what: str = "series") -> Series:
    """Check a BLOB, JSON text, list or array and return it as (length, channels).

    float32 stays float32 and all else becomes float64. The result may be read-only and share
    memory with `value`. `what` names the value in errors.
    """
    if isinstance(value, bytes | bytearray | memoryview):
        series = view(value, what)
    else:
        series = _shaped(as_floats(_parse(value, what) if isinstance(value, str) else value, what), what)
    check_values(series, what)
    return series


def length_of(value: object) -> int:
    """`len(as_series(value))`, with no array made of a short BLOB."""
    if type(value) is bytes and (form := _short_form(value[: HEADER.size])):
        size, length, tops, safe = form
        if len(value) == size and not value[tops].translate(None, safe):
            return length
    return len(as_series(value))


@functools.lru_cache(1024)
def _short_form(head: bytes) -> tuple[int, int, slice, bytes] | None:
    """The size and length of a short BLOB with this header, where its top bytes are, and which are safe."""
    magic, itemsize, channels, length = HEADER.unpack(head.ljust(HEADER.size))
    size = length * channels * itemsize
    if magic != MAGIC or itemsize not in _DTYPES or channels > MAX_CHANNELS or not 0 < size <= _SHORT_BYTES:
        return None
    return HEADER.size + size, length, slice(HEADER.size + itemsize - 1, None, itemsize), _SAFE_TOPS[itemsize]


def as_floats(value: object, what: str) -> NDArray[Any]:
    """Any regular nest of real numbers as a float32 or float64 array of the same shape."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    if isinstance(value, list | tuple) and _has_text(value):
        raise DataError(f"{what} must hold real numbers, not text")
    try:
        array = np.asarray(value)
    except ValueError:
        raise DataError(f"{what} is ragged: every time step needs the same number of channels") from None
    if array.dtype.char in "fd" and array.dtype.isnative:
        return array
    if array.dtype.kind not in "fiubO":
        kind = "text" if array.dtype.kind in "US" else array.dtype.name
        raise DataError(f"{what} must hold real numbers, not {kind}")
    if array.dtype.kind == "O" and any(isinstance(item, str | bytes) for item in array.flat):
        raise DataError(f"{what} must hold real numbers, not text")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{what} must hold real numbers: {error}") from None


def all_usable(values: NDArray[Any]) -> bool:
    """Whether there is no NaN, infinity or huge value."""
    if values.size <= _UNTHREADED_VALUES and float(np.vdot(values, values)) <= 1e300:  # The quickest pass.
        return True
    return float(values.min()) >= -MAX_MAGNITUDE and float(values.max()) <= MAX_MAGNITUDE


def check_values(series: Series, what: str) -> None:
    """Refuse NaN, infinity and huge values, naming the first."""
    if all_usable(series):
        return
    usable = np.isfinite(series) if series.itemsize == 4 else np.abs(series) <= MAX_MAGNITUDE
    position, channel = np.unravel_index(np.argmin(usable), series.shape)
    value = float(series[position, channel])
    place = f"position {position}" + (f", channel {channel}" if series.shape[1] > 1 else "")
    if np.isnan(value):
        raise DataError(f"{what} has NaN (a missing value) at {place}")
    if np.isinf(value):
        raise DataError(f"{what} has infinity at {place}")
    raise DataError(f"{what} has {value:g} at {place}; magnitudes are limited to {MAX_MAGNITUDE:g}")


def check_shapes(what: str, shape: tuple[int, ...], other: str, other_shape: tuple[int, ...]) -> None:
    if shape[1] != other_shape[1]:
        raise DataError(f"channels differ: {shape[1]} in {what}, {other_shape[1]} in {other}")
    if shape[0] != other_shape[0]:
        raise DataError(
            f"lengths differ: {shape[0]} in {what}, {other_shape[0]} in {other}; "
            f"shapes are compared at one length, which ts_resample(series, {other_shape[0]}) gives"
        )


def unpadded(row: Any) -> Any:
    """A row of a batch, flat or not, without the trailing steps of NaN that pad the shorter ones."""
    if row.ndim in (1, 2) and row.dtype.kind == "f" and np.isnan(row[-1]).all():
        return row[: len(row) - np.argmin(np.isnan(row[::-1]).reshape(len(row), -1).all(axis=1))]
    return row


def header(length: int, channels: int, itemsize: int) -> bytes:
    return HEADER.pack(MAGIC, itemsize, channels, length)


def encode(series: Series) -> bytes:
    """The BLOB of a float array, flat or (length, channels), whose values are known to be good."""
    channels = series.shape[1] if series.ndim == 2 else 1
    return HEADER.pack(MAGIC, series.itemsize, channels, len(series)) + series.tobytes()


def view(blob: bytes | bytearray | memoryview, what: str = "series") -> Series:
    """A BLOB's values as (length, channels), neither copied nor checked."""
    if len(blob) < HEADER.size or blob[:4] != MAGIC:
        raise DataError(
            f"{what} is a BLOB without tsdb's header, so its type is unknown; "
            "bind an array, JSON text or tsdb.pack(array)"
        )
    _, itemsize, channels, length = HEADER.unpack_from(blob)
    if itemsize not in _DTYPES or len(blob) != HEADER.size + length * channels * itemsize:
        raise DataError(f"{what} is a damaged BLOB: its {len(blob)} bytes do not match its header")
    _check_shape(length, channels, what)
    return np.ndarray((length, channels), _DTYPES[itemsize], blob, HEADER.size)


def is_packed(value: object) -> bool:
    """Whether an SQL value is a whole series BLOB."""
    if not isinstance(value, bytes) or len(value) <= HEADER.size or value[:4] != MAGIC:
        return False
    _, itemsize, channels, length = HEADER.unpack_from(value)
    return itemsize in _DTYPES and len(value) == HEADER.size + length * channels * itemsize


def pack(values: object) -> bytes:
    """The BLOB of an array or list of shape (length,) or (length, channels)."""
    return encode(as_series(values))


def unpack(blob: bytes) -> Series:
    """A new array with a BLOB's values: flat for one channel, else (length, channels)."""
    return squeezed(view(blob)).copy()


def squeezed(series: Series) -> Series:
    return series[:, 0] if series.shape[1] == 1 else series


def _has_text(items: Sequence[Any]) -> bool:
    """numpy must not see such a list, as it would make every item as large as the longest text."""
    for _ in range(_MOST_AXES):
        kinds = set(map(type, items))
        if any(issubclass(kind, str | bytes) for kind in kinds):
            return True
        if kinds.isdisjoint((list, tuple)):
            break
        items = [inner for item in items if type(item) in (list, tuple) for inner in item]
    return False


def _parse(text: str, what: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise DataError(f"{what} is text but not a JSON array such as '[1,2,3]': {text[:40]!r}") from None


def _shaped(array: NDArray[Any], what: str) -> Series:
    if array.ndim == 1:
        array = array[:, None]
    elif array.ndim != 2:
        found = "a single value" if array.ndim == 0 else f"of shape {array.shape}"
        raise DataError(f"{what} must have the shape (length,) or (length, channels), but is {found}")
    _check_shape(array.shape[0], array.shape[1], what)
    return np.ascontiguousarray(array)


def _check_shape(length: int, channels: int, what: str) -> None:
    if not length or not channels:
        raise DataError(f"{what} is empty")
    if channels > MAX_CHANNELS:
        raise DataError(
            f"{what} has {channels} channels, past the limit of {MAX_CHANNELS}; "
            "the shape of a series is (length, channels)"
        )
    if length > MAX_LENGTH:
        raise DataError(f"{what} has {length} points, past the limit of {MAX_LENGTH}")
