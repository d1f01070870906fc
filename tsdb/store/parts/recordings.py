"""Long rows, as lists of immutable chunks: a part is read alone, and an append adds to the end.

Every whole chunk is one value. What is left over stays in SQLite, one piece per append, until it
fills a chunk. A splice leaves such a piece where it cuts, so a chunk may start at any position.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from tsdb.series import Series
from tsdb.store.parts.listing import Listing
from tsdb.store.values import KeyRange, ValueName, checksum

CHUNK_BYTES = (64 << 10) - 16  # With LMDB's header, whole pages of any size up to 64 KB.
_CHUNKS_BETWEEN_POLLS = 64


class Recordings:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._store, self._db = listing, listing.store, listing.db
        self._table, self._settings = listing.tables.chunks, listing.settings
        self.chunk_length = CHUNK_BYTES // self._settings.step_bytes
        self.chunk_bytes = self.chunk_length * self._settings.step_bytes

    def read(self, row: int, start: int, stop: int) -> Series:
        result = np.empty((max(stop - start, 0), self._settings.channels), self._settings.dtype)
        target, step_bytes, held = result.ctypes.data, self._settings.step_bytes, list[Any]()
        for address, skipped, points in self.extents(row, start, stop, held):
            ctypes.memmove(target, address + skipped * step_bytes, points * step_bytes)
            target += points * step_bytes
        return result

    def extents(self, row: int, start: int, stop: int, held: list[Any]) -> list[tuple[int, int, int]]:
        """Where some points lie: each chunk or piece's address, the points to skip in it, and those to take.

        What keeps the addresses good is added to `held`.
        """
        entries: list[Any] = self._db.execute(
            f"SELECT start, key, checksum, tail FROM {self._table} "
            "WHERE id = ? AND start >= ? AND start < ? ORDER BY start",
            (row, self._boundary(row, start), stop),
        ).fetchall()
        pieces = [(first, tail, expected) for first, key, expected, tail in entries if key is None]
        self._listing.verify(pieces, f"row {row} from position {{}}")
        pin: Any = self._store.values.pin() if len(pieces) < len(entries) else None
        held += pin, pieces
        found, reached = [], start
        for number, (first, key, expected, tail) in enumerate(entries, 1):
            if key is None:
                address, length = (
                    np.frombuffer(tail, np.uint8).ctypes.data,
                    len(tail) // self._settings.step_bytes,
                )
            else:
                address, length = pin.address(key, self.chunk_bytes, expected), self.chunk_length
            if first <= reached < (end := min(first + length, stop)):
                found.append((address, reached - first, end - reached))
                reached = end
            if not number % _CHUNKS_BETWEEN_POLLS:
                self._store.runner.poll()
        if reached < stop:
            raise self._listing.damaged(f"row {row} lacks its values from position {reached}")
        return found

    def stored_length(self, row: int) -> int:
        sql = f"SELECT total(iif(key IS NULL, length(tail), ?)) FROM {self._table} WHERE id = ?"
        return int(self._db.execute(sql, (self.chunk_bytes, row)).get) // self._settings.step_bytes

    def values(self, row: int | None = None) -> Iterator[ValueName]:
        """Each whole chunk of one recording, or of all, by key."""
        which, values = _only(row)
        return self._db.execute(
            f"SELECT key, {self.chunk_bytes}, checksum FROM {self._table} "
            f"WHERE key NOT NULL {which} ORDER BY key",
            values,
        )

    def extend(self, row: int, length: int, values: Series) -> None:
        """Add values to a recording that has `length` points so far."""
        size = self.chunk_length
        if length and length % size + len(values) >= size:  # Once for each chunk's worth, pieces are joined.
            sql = f"SELECT max(start) + {size} FROM {self._table} WHERE id = ? AND key NOT NULL"
            start = self._db.execute(sql, (row,)).get or 0
            if start < length:
                filling = (start - length) % size
                joined = np.concatenate([self.read(row, start, length), values[:filling]])
                self._db.execute(f"DELETE FROM {self._table} WHERE id = ? AND start >= ?", (row, start))
                self._write(row, start, joined)
                length, values = start + len(joined), values[filling:]
        self._write(row, length, values)

    def splice(self, row: int, length: int, start: int, stop: int, values: Series) -> None:
        """Put any number of values in place of the points from `start` to `stop`, of `length` in all.

        Only the chunks at the two cuts are rewritten.
        """
        if start == length:
            return self.extend(row, length, values)
        table, low = self._table, self._boundary(row, start)
        high = self._db.execute(
            f"SELECT min(start) FROM {table} WHERE id = ? AND start >= ?", (row, stop)
        ).get
        high = length if high is None else high
        shift = len(values) - (stop - start)
        values = np.concatenate([self.read(row, low, start), values, self.read(row, stop, high)])
        keys: list[Any] = self._db.execute(
            f"DELETE FROM {table} WHERE id = ? AND start >= ? AND start < ? RETURNING key", (row, low, high)
        ).fetchall()
        self._store.values.discard([(key, key + 1) for (key,) in keys if key is not None])
        if shift:
            self._shift(row, high, shift)
        return self._write(row, low, values)

    def _boundary(self, row: int, position: int) -> int:
        """Where the chunk or piece with that position starts."""
        sql = f"SELECT max(start) FROM {self._table} WHERE id = ? AND start <= ?"
        return self._db.execute(sql, (row, position)).get or 0

    def _shift(self, row: int, start: int, shift: int) -> None:
        """Move all that lies from `start` on. Negative starts keep them unique on the way."""
        table, later = self._table, "id = ? AND start >= ?"
        pieces: list[Any] = self._db.execute(
            f"DELETE FROM {table} WHERE {later} AND key IS NULL RETURNING start, tail, checksum", (row, start)
        ).fetchall()
        self._listing.verify(pieces, f"row {row} from position {{}}")
        self._db.execute(f"UPDATE {table} SET start = ~(start + ?) WHERE {later}", (shift, row, start))
        self._db.execute(f"UPDATE {table} SET start = ~start WHERE id = ? AND start < 0", (row,))
        for first, tail, _ in pieces:
            self._write_piece(row, first + shift, tail)

    def _write(self, row: int, start: int, values: Series) -> None:
        whole = len(values) - len(values) % self.chunk_length
        if whole:
            self._write_chunks(row, start, values[:whole])
        if whole < len(values):
            self._write_piece(row, start + whole, values[whole:].tobytes())
        self._listing.restamp("rows")

    def _write_piece(self, row: int, start: int, tail: bytes) -> None:
        piece = row, start, checksum(start, tail), tail
        self._db.execute(f"INSERT INTO {self._table} VALUES (?, ?, NULL, ?, ?)", piece)

    def _write_chunks(self, row: int, start: int, values: Series) -> None:
        chunks = values.reshape(-1, self.chunk_length * self._settings.channels).view(np.uint8)
        first_key, entries = self._store.values.prepare_write(), []
        with self._store.values.writing(first_key + len(chunks)) as put:
            for number, chunk in enumerate(chunks):
                self._store.runner.report("write", number, len(chunks))
                key = first_key + number
                entries.append((row, start + number * self.chunk_length, key, checksum(key, chunk.data)))
                put(key, chunk.data)
        self._db.executemany(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?, NULL)", entries)

    def renumber(self, row: int, new_row: int) -> None:
        self._db.execute(f"UPDATE {self._table} SET id = ? WHERE id = ?", (new_row, row))
        self._listing.restamp("rows")

    def remove(self, row: int) -> None:
        ranges = self.key_ranges(row)
        self._db.execute(f"DELETE FROM {self._table} WHERE id = ?", (row,))
        self._store.values.discard(ranges)

    def key_ranges(self, row: int | None = None) -> list[KeyRange]:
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
