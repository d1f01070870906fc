"""dtw() of two short series straight from their BLOBs, which Python takes longer to check than to measure."""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.blobs import blob_address
from tsdb.kernels.compiler.interrupts import Poller
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Doubles, Struct, offset, pointer, struct, struct_at
from tsdb.kernels.dtw.exact import exact_dtw, scratch_size
from tsdb.series import HEADER, MAGIC, MAX_CHANNELS, MAX_MAGNITUDE

DECLINED = -1.0
_MOST_VALUES = 2048  # Two such series take well under the time between polls.
_MAGIC, _HEADER_BYTES = int.from_bytes(MAGIC, "little"), HEADER.size


@struct
class Room(Struct):
    first: Doubles
    second: Doubles
    scratch: Doubles
    poller: Poller


_room_at = struct_at(Room)


def new_room() -> Room:
    room = Room(poller=Poller(poll=bool))
    scratch = max(scratch_size(_MOST_VALUES // n, _MOST_VALUES // n, n) for n in range(1, MAX_CHANNELS + 1))
    room.allocate(first=_MOST_VALUES, second=_MOST_VALUES, scratch=scratch)
    return room


@routine
def _unpack(start: int, size: int, values: Doubles) -> tuple[int, int]:
    """Copy out a BLOB's values, and return its length and channels, or zeros unless it is short and sound."""
    if size <= _HEADER_BYTES or pointer(start, np.uint32)[0] != _MAGIC:
        return 0, 0
    itemsize, channels = np.int64(pointer(start, np.uint16)[2]), np.int64(pointer(start, np.uint16)[3])
    length = pointer(start, np.int64)[1]
    if not (0 < length <= _MOST_VALUES and channels <= MAX_CHANNELS and (itemsize == 4 or itemsize == 8)):
        return 0, 0
    count, sound = length * channels, 0
    if count > _MOST_VALUES or size != _HEADER_BYTES + count * itemsize:
        return 0, 0
    singles, doubles = pointer(start + _HEADER_BYTES, np.float32), pointer(start + _HEADER_BYTES, np.float64)
    for at in range(count):
        values[at] = singles[at] if itemsize == 4 else doubles[at]
        sound += abs(values[at]) <= MAX_MAGNITUDE
    return (length, int(channels)) if sound == count else (0, 0)


@kernel
def blob_distance(a: Any, b: Any, radius: int, share: int, slope: int, room_address: int) -> float:
    """DECLINED for a pair that is long, or that has a fault for Python to name."""
    room = _room_at(room_address)
    size, channels = _unpack(blob_address(a), len(a), room.first)
    length, other_channels = _unpack(blob_address(b), len(b), room.second)
    if not size or channels != other_channels or (slope and size != length):
        return DECLINED
    room.poller.spent = 0  # It never polls, so no signal handler can take the room meanwhile.
    return exact_dtw(
        offset(room.first, 0), size, offset(room.second, 0), length, channels, (radius, share, slope),
        math.inf, offset(room.scratch, 0), room.poller,
    )  # fmt: skip
