"""Copies of values in memory, since kernels read by address and SQLite gives none."""

import mmap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tsdb.store.single_file.pieces import PIECE_BYTES, Pieces
from tsdb.store.values import Pin, checksum

_START = 16  # Values are laid out to begin this far into a page of memory, as they do in a sidecar.
_PADDING = mmap.PAGESIZE + 64  # Room for that, and for a vector that reaches past the end.
_LARGEST_VALUE = 1 << 30
_SLAB_BYTES = 16 << 20  # Enough for huge pages, which the system gives several times faster than small ones.


class Copy(NamedTuple):
    data: memoryview
    address: int
    writer: Any
    slab: int  # The address of the block of memory that it is in, and that block's size.
    slab_size: int


def slab_sizes(copies: dict[int, Copy]) -> dict[int, int]:
    return {copy.slab: copy.slab_size for copy in copies.values()}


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
        self.free = room - sum(slab_sizes(copies).values())

    def find_all(self, sizes: Mapping[int, int], poll: Callable[[], None]) -> None:
        slab: dict[int, int] = {}
        filled = 0
        for key in sorted(sizes.keys() - self.copies.keys()):
            slab[key], filled = sizes[key], filled + cost(sizes[key])
            if filled >= _SLAB_BYTES:
                poll()
                self._keep(slab)
                slab, filled = {}, 0
        self._keep(slab)

    def find(self, key: int, size: int) -> int:
        return self._copy_of(key, size).address

    def has_room_for(self, key: int, size: int) -> bool:
        return key in self.copies or cost(size) <= self.free

    def parts(self, key: int, size: int, offsets: list[int], count: int) -> bytes:
        if self.has_room_for(key, size):
            data = self._copy_of(key, size).data
        elif len(offsets) * PIECE_BYTES > size:
            data = self._load({key: size})[key].data
        else:
            found = memoryview(bytearray(len(offsets) * count))
            for number, offset in enumerate(offsets):
                self._pieces.read_into(found[number * count :][:count], key, offset)
            return bytes(found)
        return b"".join([data[offset : offset + count] for offset in offsets])

    def verify(self, key: int, size: int, expected: int) -> int:
        data, address, *_ = self._copy_of(key, size)
        if checksum(key, data) != expected:
            raise self.failure(key)
        self._remember(key, address, expected)
        return address

    def read(self, key: int, size: int, expected: int) -> memoryview:
        data = self._load({key: size})[key].data
        if checksum(key, data) != expected:
            raise self.failure(key)
        return data

    def failure(self, key: int) -> Exception:
        self._retire(self)  # The file may yet be mended.
        return self._pieces.damaged(f"value {key} fails its checksum")

    def _copy_of(self, key: int, size: int) -> Copy:
        if key not in self.copies:
            self._keep({key: size})
        if len((copy := self.copies[key]).data) != size:
            raise self.failure(key)
        return copy

    def _keep(self, sizes: dict[int, int]) -> None:
        self.copies.update(self._load(sizes))
        self.free -= sum(map(cost, sizes.values()))
        if self.free < 0:
            self._retire(self)

    def _load(self, sizes: dict[int, int]) -> dict[int, Copy]:
        """Fresh copies, in one slab of memory that lasts as long as any of them."""
        for key, size in sizes.items():
            if size > _LARGEST_VALUE:
                raise self.failure(key)
        slab, copies, at = np.empty(sum(map(cost, sizes.values())), np.uint8), {}, 0
        memory, base = slab.data, slab.ctypes.data
        for key, size in sizes.items():
            start = at + (_START - base - at) % mmap.PAGESIZE
            self._pieces.read_into(data := memory[start : start + size], key)
            copies[key] = Copy(data, base + start, self._pieces.writer_of(key), base, len(slab))
            at += cost(size)
        return copies
