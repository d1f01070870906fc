"""Reads the sidecar through a mapping of its own, rather than through LMDB.

Its addresses last as long as a `Pin` promises, because:
- every value is large enough for LMDB to give it pages of its own, which never move while its key exists;
- a key exists for as long as any snapshot can name it (see reclaim.py);
- LMDB may be closed or map the file anew without touching this mapping.
"""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

import numpy as np

from tsdb.store.filesystem import POSIX
from tsdb.store.values import Pin, checksum

_KNOWN_OFFSETS = 1 << 18
# A value that takes this long to verify came from the disk, and so probably will the next few.
_DISK_SECONDS, _SECONDS_PER_BYTE, _COLD_VALUES = 50e-6, 1e-9, 64
_NEARBY_BYTES = 1 << 20
_AHEAD_BYTES = 4 << 20
_ADVICE_BYTES = 128 << 10  # Linux reads only so much for one call.
_WINDOW_BYTES = 32 << 10  # It takes a disk little longer to read this than to read less.
_LINGER = 4  # How many times `is_cold` says yes after the last read from a disk.

if POSIX:  # Python's own mmap cannot reach past the end of a file, which a growing one needs.
    import resource

    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class MappedPin(Pin):
    """`locate` gives the offsets of a key and its neighbours, and `damaged` makes the file's error."""

    def __init__(
        self,
        descriptor: int,
        size: int,
        locate: Callable[[int], dict[int, int]],
        damaged: Callable[[str], Exception],
    ) -> None:
        super().__init__()
        self._locate, self._damaged = locate, damaged
        self.memory = _map(descriptor, size)
        self.size = 0  # How much of the map the file is known to fill.
        self._base: int = np.frombuffer(self.memory, np.uint8).ctypes.data
        self._offsets: dict[int, int] = {}
        self._neighbours: dict[int, int] = {}  # Those of the latest lookup.
        self._disk_reads, self._lingering = _disk_reads(), 0
        if POSIX:
            self.announcer = ctypes.cast(_libc.madvise, ctypes.c_void_p).value or 0, mmap.MADV_WILLNEED
        self._cold = self._last = self._streak = self._fetched_to = 0

    def find(self, key: int, size: int) -> int:
        if (offset := self._offsets.get(key)) is None:
            if len(self._offsets) > _KNOWN_OFFSETS:
                self._offsets.clear()
            self._neighbours = found = self._locate(key)
            self._offsets.update(found)
            offset = found[key]
        if offset + size > self.size:
            raise self.failure(key)
        return self._base + offset

    def found_with(self, key: int) -> Iterable[int]:
        if key not in (found := self._neighbours):
            self._neighbours = found = self._locate(key)
        return found

    def failure(self, key: int) -> Exception:
        return self._damaged(f"value {key} fails its checksum")

    def verify(self, key: int, size: int, expected: int) -> int:
        offset = (address := self.find(key, size)) - self._base
        if self._cold or size > _ADVICE_BYTES:
            self._fetch(offset, size)
        start = perf_counter()
        if checksum(key, self.memory[offset : offset + size]) != expected:
            raise self.failure(key)
        if perf_counter() - start > _DISK_SECONDS + size * _SECONDS_PER_BYTE:
            self._cold = _COLD_VALUES
        self._remember(key, address, expected)
        return address

    def read(self, key: int, size: int, expected: int) -> memoryview:
        offset = self.verify(key, size, expected) - self._base
        return self.memory[offset : offset + size]

    def forget(self, first: int, stop: int) -> None:
        self._offsets.clear()
        super().forget(first, stop)

    def is_cold(self) -> bool:
        """By the process's own counts. The system may drop a page at any time, so nothing else can tell."""
        if (reads := _disk_reads()) != self._disk_reads:
            self._disk_reads, self._lingering = reads, _LINGER
        self._lingering -= 1
        return self._lingering >= 0

    def read_ahead(self, addresses: Any, sizes: Any) -> None:
        order = np.argsort(addresses)
        starts, stops = addresses[order] // _WINDOW_BYTES, -(-(addresses + sizes)[order] // _WINDOW_BYTES)
        apart = starts[1:] > stops[:-1]
        starts, stops = starts[np.append(True, apart)], stops[np.append(apart, True)]
        for start, stop in zip((starts * _WINDOW_BYTES).tolist(), (stops * _WINDOW_BYTES).tolist()):
            self._announce(start - self._base, stop - self._base)

    def _announce(self, start: int, stop: int) -> None:
        for at in range(max(start, 0), stop := min(stop, self.size), _ADVICE_BYTES):
            _advise(self._base + at, min(_ADVICE_BYTES, stop - at), "MADV_WILLNEED")

    def _fetch(self, offset: int, size: int) -> None:
        """Ask the disk for a value in one read, and for what follows it once reads look like a scan."""
        self._cold = max(self._cold - 1, 0)
        self._streak = self._streak + size if abs(offset - self._last) < _NEARBY_BYTES else 0
        self._last = offset
        if self._streak < _AHEAD_BYTES // 2:
            self._fetched_to = 0
            self._announce(offset, offset + size)
        elif offset + size + _AHEAD_BYTES // 2 > self._fetched_to:
            start, self._fetched_to = max(offset, self._fetched_to), offset + size + _AHEAD_BYTES
            self._announce(start, self._fetched_to)


def _disk_reads() -> int:
    if not POSIX:  # There nothing is announced, and the system reads clusters of pages by itself.
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt + usage.ru_inblock


def _map(descriptor: int, size: int) -> memoryview:
    if not POSIX:  # There LMDB makes the file as large as its own map.
        return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    _advise(address, size, "MADV_RANDOM")
    return memoryview(memory).cast("B").toreadonly()


def _advise(address: int, size: int, advice: str) -> None:
    if POSIX:
        before = address % mmap.PAGESIZE
        _libc.madvise(address - before, size + before, getattr(mmap, advice))
