"""Long rows, as lists of immutable chunks: a part is read alone, and an append adds to the end.

Every whole chunk is an LMDB value. What is left over stays in SQLite, one piece per append, until it
fills a chunk.
"""

import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tsdb.series import Series
from tsdb.store.sidecar.addresses import checksum

if TYPE_CHECKING:
    from tsdb.store.collection import Collection

CHUNK_BYTES = (64 << 10) - 16


class Recordings:
    def __init__(self, collection: "Collection") -> None:
        self._collection, self._store, self._db = collection, collection.store, collection.db
        self._table, self._settings = collection.tables.chunks, collection.settings
        self.chunk_length = CHUNK_BYTES // self._settings.step_bytes
        self.chunk_bytes = self.chunk_length * self._settings.step_bytes

    def read(self, row: int, start: int, stop: int) -> Series:
        step_bytes = self._settings.step_bytes
        result = np.empty((max(stop - start, 0), self._settings.channels), self._settings.dtype)
        pieces: list[Any] = self._db.execute(
            f"SELECT start, key, checksum, tail FROM {self._table} "
            "WHERE id = ? AND start >= ? AND start < ? ORDER BY start",
            (row, start - start % self.chunk_length, stop),
        ).fetchall()
        target, reached = result.ctypes.data, start

        def copy(first: int, source: Any, length: int) -> None:
            nonlocal reached
            if first <= reached < (end := min(first + length, stop)):
                skipped, size = (reached - first) * step_bytes, (end - reached) * step_bytes
                origin = source + skipped if isinstance(source, int) else source[skipped:]
                ctypes.memmove(target + (reached - start) * step_bytes, origin, size)
                reached = end

        if sealed := [piece for piece in pieces if piece[1] is not None]:
            with self._store.pin() as pin:
                for first, key, expected, _ in sealed:
                    copy(first, pin.address(key, self.chunk_bytes, expected), self.chunk_length)
        for first, _, _, tail in pieces[len(sealed) :]:
            if isinstance(tail, bytes):
                copy(first, tail, len(tail) // step_bytes)
        if reached < stop:
            raise self._collection.damaged(f"row {row} lacks its values from position {reached}")
        return result

    def stored_length(self, row: int) -> int:
        sql = f"SELECT total(iif(key IS NULL, length(tail), ?)) FROM {self._table} WHERE id = ?"
        return int(self._db.execute(sql, (self.chunk_bytes, row)).get) // self._settings.step_bytes

    def values(self, row: int | None = None) -> Iterator[tuple[int, int, int]]:
        """The key, size and checksum of each whole chunk of one recording, or of all, by key."""
        which, values = _only(row)
        return self._db.execute(
            f"SELECT key, {self.chunk_bytes}, checksum FROM {self._table} "
            f"WHERE key NOT NULL {which} ORDER BY key",
            values,
        )

    def extend(self, row: int, length: int, values: Series) -> None:
        """Add values to a recording that has `length` points so far."""
        size = self.chunk_length
        if length % size + len(values) >= size and length % size:
            start, filling = length - length % size, size - length % size
            first = np.concatenate([self.read(row, start, length), values[:filling]])
            self._db.execute(f"DELETE FROM {self._table} WHERE id = ? AND start >= ?", (row, start))
            self._seal(row, start, first)
            length, values = length + filling, values[filling:]
        whole = len(values) - len(values) % size
        if whole:
            self._seal(row, length, values[:whole])
        if whole < len(values):
            piece = (row, length + whole, values[whole:].tobytes())
            self._db.execute(f"INSERT INTO {self._table} VALUES (?, ?, NULL, NULL, ?)", piece)
        self._collection.restamp("rows")

    def _seal(self, row: int, start: int, values: Series) -> None:
        chunks = values.reshape(-1, self.chunk_length * self._settings.channels).view(np.uint8)
        first_key = self._store.next_key()
        listed = []

        def checked(number: int) -> Any:
            self._store.runner.report("write", number, len(chunks))
            key, chunk = first_key + number, chunks[number].data
            listed.append((row, start + number * self.chunk_length, key, checksum(key, chunk)))
            return chunk

        self._store.write_values(first_key, len(chunks), map(checked, range(len(chunks))))
        self._db.executemany(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?, NULL)", listed)

    def renumber(self, row: int, new_row: int) -> None:
        self._db.execute(f"UPDATE {self._table} SET id = ? WHERE id = ?", (new_row, row))
        self._collection.restamp("rows")

    def remove(self, row: int) -> None:
        ranges = self.key_ranges(row)
        self._db.execute(f"DELETE FROM {self._table} WHERE id = ?", (row,))
        self._store.discard(ranges)

    def key_ranges(self, row: int | None = None) -> list[tuple[int, int]]:
        """The ranges of consecutive keys that hold one recording, or all."""
        which, values = _only(row)
        return self._db.execute(  # type: ignore[return-value]
            f"""SELECT min(key), max(key) + 1 FROM (
                SELECT key, key - row_number() OVER (ORDER BY key) AS stretch FROM {self._table}
                WHERE key IS NOT NULL {which}) GROUP BY stretch""",
            values,
        ).fetchall()


def _only(row: int | None) -> tuple[str, tuple[int, ...]]:
    return ("", ()) if row is None else ("AND id = ?", (row,))
