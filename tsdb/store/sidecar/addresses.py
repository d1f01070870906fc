"""Turns the sidecar's keys into addresses, for kernels to read. This is the store's one unsafe spot.

An address is good for as long as its `Pin` is referred to and the caller's SQLite snapshot lasts:
- every value is large enough for LMDB to give it pages of its own, which never move while its key exists;
- a key exists for as long as any snapshot can name it (see reclaim.py);
- a pin maps the file for itself, so LMDB may be closed or map it anew without waiting for readers.
"""

import ctypes
import mmap
import os
import weakref
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from tsdb.kernels.pages.format import ADDRESS_BITS, DIRECTORY_BITS
from tsdb.store.filesystem import POSIX

if TYPE_CHECKING:
    from tsdb.store.sidecar.environment import Environment

_SLOT = (1 << DIRECTORY_BITS) - 1
_ADDRESS = (1 << ADDRESS_BITS) - 1
_FARTHEST, _GREATEST_KEY = 16 << ADDRESS_BITS, 1 << 63 - ADDRESS_BITS + DIRECTORY_BITS
_KNOWN_OFFSETS = 1 << 18
# A value that takes this long to verify came from the disk, and so probably will the next few.
_DISK_SECONDS, _SECONDS_PER_BYTE, _COLD_VALUES = 50e-6, 1e-9, 64
_NEARBY_BYTES = 1 << 20
_AHEAD_BYTES = 4 << 20

if POSIX:  # Python's own mmap cannot reach past the end of a file, which a growing one needs.
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def checksum(key: int, value: Any) -> int:
    """63 bits, so that SQLite can hold it."""
    return xxhash.xxh3_64_intdigest(value, key) >> 1


class Pin:
    """One mapping of the sidecar and the values verified in it. Any thread may use it."""

    def __init__(self, sidecar: "Environment", descriptor: int, size: int) -> None:
        self._sidecar = sidecar
        self.memory = _map(descriptor, size)
        self._base: int = np.frombuffer(self.memory, np.uint8).ctypes.data
        # An entry holds a verified value's address and the rest of its key.
        self._entries, self._checksums = _table(), _table()
        self.directory = np.frombuffer(self._entries, np.int64)
        self.directory_address: int = self.directory.ctypes.data
        self.size = 0  # How much of the map the file is known to fill.
        self._offsets: dict[int, int] = {}
        self._cold = self._last = self._streak = self._fetched_to = 0

    def __enter__(self) -> "Pin":
        return self

    def __exit__(self, *_: object) -> None:
        """The `with` block has held the reference that keeps addresses good."""

    def address(self, key: int, size: int, expected: int) -> int:
        """Where a value lies. It is checked against its checksum when this process first touches it."""
        entry = self._entries[key & _SLOT]
        known = entry and entry >> ADDRESS_BITS == key >> DIRECTORY_BITS
        if known and self._checksums[key & _SLOT] == expected:
            return (entry & _ADDRESS) << 4
        return self.verify(key, size, expected)

    def known_addresses(self, keys: Any) -> Any:
        """The addresses of an array of keys, with 0 for those that `address` must find."""
        entries = self.directory[keys & _SLOT]
        return np.where(entries >> ADDRESS_BITS == keys >> DIRECTORY_BITS, entries & _ADDRESS, 0) << 4

    def verify(self, key: int, size: int, expected: int) -> int:
        """Like `address`, but always reads the value. A new process's searches call it by the thousand."""
        if (offset := self._offsets.get(key)) is None:
            if len(self._offsets) > _KNOWN_OFFSETS:
                self._offsets.clear()
            self._offsets.update(found := self._sidecar.locate(key))
            offset = found[key]
        if self._cold:
            self._fetch(offset, size)
        start = perf_counter()
        if offset + size > self.size or checksum(key, self.memory[offset : offset + size]) != expected:
            raise self._sidecar.damaged(f"value {key} fails its checksum")
        if perf_counter() - start > _DISK_SECONDS + size * _SECONDS_PER_BYTE:
            self._cold = _COLD_VALUES
        address = self._base + offset
        if address < _FARTHEST and key < _GREATEST_KEY:
            self._entries[key & _SLOT] = key >> DIRECTORY_BITS << ADDRESS_BITS | address >> 4
            self._checksums[key & _SLOT] = expected
        return address

    def read(self, key: int, size: int, expected: int) -> memoryview:
        """A value, freshly checked. The view keeps its own memory mapped."""
        offset = self.verify(key, size, expected) - self._base
        return self.memory[offset : offset + size]

    def forget(self, first: int, stop: int) -> None:
        """Have a range of keys looked up again."""
        self._offsets.clear()
        self.directory[np.arange(first, min(stop, first + _SLOT + 1)) & _SLOT] = 0

    def _fetch(self, offset: int, size: int) -> None:
        """Ask the disk for a value in one read, and for what follows it once reads look like a scan."""
        self._cold = max(self._cold - 1, 0)
        self._streak = self._streak + size if abs(offset - self._last) < _NEARBY_BYTES else 0
        self._last = offset
        if self._streak < _AHEAD_BYTES // 2:
            self._fetched_to = 0
            _advise(self._base + offset, size, "MADV_WILLNEED")
        elif offset + _AHEAD_BYTES // 2 > self._fetched_to:
            start = max(offset, self._fetched_to)
            self._fetched_to = stop = min(offset + _AHEAD_BYTES, len(self.memory))
            for at in range(start, stop, 128 << 10):  # Linux reads only so much for one call.
                _advise(self._base + at, min(128 << 10, stop - at), "MADV_WILLNEED")


def _table() -> memoryview:
    """A slot for each key modulo its size, taking no memory until it is used."""
    return memoryview(mmap.mmap(-1, 8 << DIRECTORY_BITS, access=mmap.ACCESS_COPY)).cast("q")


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
