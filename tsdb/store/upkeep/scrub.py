"""Zeroes the unused bytes of an SQLite file, where parts of deleted rows linger even with `secure_delete`.

VACUUM would too, but it renumbers rows, and needs every function and collation that an index names.
"""

import itertools
import struct
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

import apsw

from tsdb.runner import Runner

_FILE_HEADER = struct.Struct(
    ">20xB11xII60x"
)  # Bytes reserved in each page; the first free trunk; free pages.
_TRUNK = struct.Struct(">II")  # The next one, and how many numbers of free pages follow.
_TREE_PAGE = struct.Struct(">xHHH")  # Its first free block, its number of cells, and where they start.
_FREE_BLOCK = struct.Struct(">HH")  # The next one, and its size.
_TREE_HEADER_BYTES = {"leaf": 8, "internal": 12}

Stretch = tuple[int, int]  # start, stop


def scrub(path: str, runner: Runner) -> None:
    """Nobody may have it open. The caller syncs it."""
    with closing(apsw.Connection(path)) as db:
        size = db.pragma("page_size")
        in_use: list[Any] = db.execute("SELECT pageno, pagetype, unused FROM dbstat('main')").fetchall()
    with open(path, "r+b") as file:
        pages = _Pages(file, size)
        try:
            for number, stretches in itertools.chain(
                pages.free(), itertools.starmap(pages.unused_in, in_use)
            ):
                pages.zero(number, stretches)
                runner.poll()
        except (struct.error, KeyError):
            raise apsw.CorruptError("database disk image is malformed") from None


class _Pages:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        reserved, self._first_trunk, self._free_count = _FILE_HEADER.unpack_from(self._read(1))
        self._end = size - reserved

    def _read(self, number: int) -> bytes:
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._size)

    def free(self) -> Iterator[tuple[int, list[Stretch]]]:
        trunk, left = self._first_trunk, self._free_count
        while trunk and left > 0:
            following, count = _TRUNK.unpack_from(page := self._read(trunk))
            yield trunk, [(_TRUNK.size + 4 * count, self._end)]
            yield from (
                (leaf, [(0, self._end)]) for leaf in struct.unpack_from(f">{count}I", page, _TRUNK.size)
            )
            trunk, left = following, left - 1 - count

    def unused_in(self, number: int, kind: str, unused: int) -> tuple[int, list[Stretch]]:
        if kind == "overflow":
            return number, [(self._end - unused, self._end)]
        page, header = self._read(number), _FILE_HEADER.size * (number == 1)
        block, cells, content = _TREE_PAGE.unpack_from(page, header)
        stretches = [(header + _TREE_HEADER_BYTES[kind] + 2 * cells, content or self._end)]
        while block:  # They ascend, or dbstat would have called the page corrupted.
            following, size = _FREE_BLOCK.unpack_from(page, block)
            stretches.append((block + _FREE_BLOCK.size, block + size))
            block = following
        return number, stretches

    def zero(self, number: int, stretches: list[Stretch]) -> None:
        page = bytearray(old := self._read(number))
        for start, stop in stretches:
            page[start:stop] = bytes(len(page[start:stop]))
        if page != old:
            self._file.seek((number - 1) * self._size)
            self._file.write(page)
