"""Copies of values in memory, since kernels read by address and SQLite gives none."""

import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tsdb.store.single_file.pieces import PIECE_BYTES, Pieces
from tsdb.store.values import Pin, checksum

_START = 16  # Values are laid out to begin this far into a page of memory, as they do in a sidecar.
_PADDING = mmap.PAGESIZE + 64  # Room for that, and for a vector that reaches past the end.
_LARGEST_VALUE = 1 << 30


class Copy(NamedTuple):
    data: memoryview
    address: int
    writer: Any


def cost(size: int) -> int:
    """The memory that a copy takes."""
    return size + _PADDING


class CachePin(Pin):
    """It only grows, so that its addresses last. The store evicts by going on to another with fewer copies.

    `retire` is called once this one has more than `room` bytes, or a damaged value.
    """

    def __init__(
        self, pieces: Pieces, room: int, copies: dict[int, Copy], retire: Callable[["CachePin"], None]
    ) -> None:
        super().__init__()
        self._pieces, self._retire = pieces, retire
        self.copies = copies  # The latest last.
        self.free = room - sum(cost(len(copy.data)) for copy in copies.values())

    def find(self, key: int, size: int) -> int:
        return self._copy_of(key, size).address

    def has_room_for(self, key: int, size: int) -> bool:
        return key in self.copies or cost(size) <= self.free

    def parts(self, key: int, size: int, offsets: list[int], count: int) -> bytes:
        if self.has_room_for(key, size):
            data = self._copy_of(key, size).data
        elif len(offsets) * PIECE_BYTES > size:
            data, _ = self._load(key, size)
        else:
            found = memoryview(bytearray(len(offsets) * count))
            for number, offset in enumerate(offsets):
                self._pieces.read_into(found[number * count :][:count], key, offset)
            return bytes(found)
        return b"".join([data[offset : offset + count] for offset in offsets])

    def verify(self, key: int, size: int, expected: int) -> int:
        data, address, _ = self._copy_of(key, size)
        if checksum(key, data) != expected:
            raise self.failure(key)
        self._remember(key, address, expected)
        return address

    def read(self, key: int, size: int, expected: int) -> memoryview:
        data, _ = self._load(key, size)
        if checksum(key, data) != expected:
            raise self.failure(key)
        return data

    def failure(self, key: int) -> Exception:
        self._retire(self)  # The file may yet be mended.
        return self._pieces.damaged(f"value {key} fails its checksum")

    def _copy_of(self, key: int, size: int) -> Copy:
        if (copy := self.copies.get(key)) is None:
            copy = Copy(*self._load(key, size), self._pieces.writer_of(key))
            self.free -= cost(size)
            self.copies[key] = copy
            if self.free < 0:
                self._retire(self)
        if len(copy.data) != size:
            raise self.failure(key)
        return copy

    def _load(self, key: int, size: int) -> tuple[memoryview, int]:
        if size > _LARGEST_VALUE:
            raise self.failure(key)
        memory = np.empty(cost(size), np.uint8)
        start = (_START - (base := memory.ctypes.data)) % mmap.PAGESIZE
        data = memory.data[start : start + size]
        self._pieces.read_into(data, key)
        return data, base + start
