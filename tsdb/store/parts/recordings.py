"""Long rows, as lists of immutable chunks: a part is read alone, and an append adds to the end.

Every whole chunk is one value, and narrow (see kernels/narrow.py) if it can be. What is left over stays in
SQLite, one piece per append, until it fills a chunk. A splice leaves such a piece where it cuts, so a chunk
may start at any position.
"""

import ctypes
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tsdb.kernels.narrow import FRAME_BYTES, narrow_bytes, narrowed, widened
from tsdb.runner import Runner
from tsdb.series import Series
from tsdb.store.parts.listing import Listing
from tsdb.store.values import KeyRange, ValueName, checksum

CHUNK_BYTES = 64 << 10  # Of plain values, at the most, unless that is too few points.
_LEAST_POINTS = 128  # So that a narrow chunk's frames are a small part of it.
_LMDB_HEADER = 16
_FORMAT_1_BYTES = 65520  # Its chunks store no length. Each has as many points as fit in this.
_CHUNKS_BETWEEN_POLLS = 64
_NARROWED_AT_ONCE = 16


class Extent(NamedTuple):
    """Some points of a chunk or a piece."""

    address: int
    narrow: bool
    skipped: int  # The points before them.
    points: int


def _chunk_length(channels: int, itemsize: int) -> int:
    """With LMDB's header, a narrow chunk fills whole disk pages of 4 or 16 KB, and a plain one nearly."""
    unit = CHUNK_BYTES * 2 // itemsize
    size = -(-(_LMDB_HEADER + narrow_bytes(_LEAST_POINTS, channels)) // unit) * unit
    return (size - _LMDB_HEADER - FRAME_BYTES * channels) // (2 * channels)


class Recordings:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._store, self._db = listing, listing.store, listing.db
        self._table, self._settings = listing.tables.chunks, listing.settings
        self.chunk_length = _chunk_length(self._settings.channels, self._settings.itemsize)  # Of new ones.
        self._readable = listing.readable("chunks")
        self._length = f"coalesce(length, {_FORMAT_1_BYTES // self._settings.step_bytes})"  # In SQL.

    def read(self, row: int, start: int, stop: int) -> Series:
        channels, dtype, step_bytes = self._settings.channels, self._settings.dtype, self._settings.step_bytes
        held: list[Any] = []
        extents = self.extents(row, start, stop, held)
        result, done = np.empty((max(stop - start, 0), channels), dtype), 0
        target = result.ctypes.data
        for address, narrow, skipped, points in extents:
            if narrow:
                packed = ctypes.string_at(address, narrow_bytes(skipped + points, channels))
                result[done : done + points] = widened(packed, channels, dtype, skipped, skipped + points)
            else:
                ctypes.memmove(
                    target + done * step_bytes, address + skipped * step_bytes, points * step_bytes
                )
            done += points
        return result

    def extents(self, row: int, start: int, stop: int, held: list[Any]) -> list[Extent]:
        """Where some points lie. What keeps the addresses good is added to `held`."""
        entries: list[Any] = self._db.execute(
            f"SELECT start, key, checksum, tail, {self._length}, narrow FROM {self._readable} "
            "WHERE id = ? AND start >= ? AND start < ? ORDER BY start",
            (row, self._boundary(row, start), stop),
        ).fetchall()
        pieces = [(first, tail, expected) for first, key, expected, tail, *_ in entries if key is None]
        self._listing.verify(pieces, f"row {row} from position {{}}")
        pin: Any = self._store.values.pin() if len(pieces) < len(entries) else None
        held += pin, pieces
        found, reached = [], start
        for number, (first, key, expected, tail, length, narrow) in enumerate(entries, 1):
            if type(first) is not int:
                raise self._listing.damaged(f"a chunk of row {row} has no position")
            if key is None:
                address, narrow = np.frombuffer(tail, np.uint8).ctypes.data, False
                length = len(tail) // self._settings.step_bytes
            else:
                address = pin.address(*self._name(key, expected, length, narrow))
            if first <= reached < (end := min(first + length, stop)):
                found.append(Extent(address, narrow, reached - first, end - reached))
                reached = end
            if not number % _CHUNKS_BETWEEN_POLLS:
                self._store.runner.poll()
        if reached < stop:
            raise self._listing.damaged(f"row {row} lacks its values from position {reached}")
        return found

    def stored_length(self, row: int) -> int:
        points = f"iif(key IS NULL, length(tail) / {self._settings.step_bytes}, {self._length})"
        return int(self._db.execute(f"SELECT total({points}) FROM {self._readable} WHERE id = ?", (row,)).get)

    def values(self, row: int | None = None) -> Iterator[ValueName]:
        """Each whole chunk of one recording, or of all, by key."""
        which, values = _only(row)
        columns = f"key, checksum, {self._length}, narrow"
        sql = f"SELECT {columns} FROM {self._readable} WHERE key NOT NULL {which} ORDER BY key"
        return itertools.starmap(self._name, self._db.execute(sql, values))

    def _name(self, key: int, expected: int, length: int, narrow: int) -> ValueName:
        """The checksum covers the size, and so what it is worked out from."""
        if not (type(key) is type(length) is int and length > 0 and narrow in (0, 1)):
            raise self._listing.damaged(f"the entry of chunk {key!r:.40} is malformed")
        settings = self._settings
        return (
            key,
            narrow_bytes(length, settings.channels) if narrow else length * settings.step_bytes,
            expected,
        )

    def extend(self, row: int, length: int, values: Series) -> None:
        """Add values to a recording that has `length` points so far."""
        size = self.chunk_length
        if length and length % size + len(values) >= size:  # Once for each chunk's worth, pieces are joined.
            sql = f"SELECT start + {self._length} FROM {self._table} WHERE id = ? AND key NOT NULL"
            sql += " ORDER BY start DESC LIMIT 1"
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
        ranges: list[Any] = self._db.execute(
            f"DELETE FROM {table} WHERE id = ? AND start >= ? AND start < ? RETURNING key, key + 1",
            (row, low, high),
        ).fetchall()
        self._store.values.discard(
            self._listing.checked_ranges([keys for keys in ranges if keys[0] is not None])
        )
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
        self._db.execute(f"INSERT INTO {self._table}(id, start, checksum, tail) VALUES (?, ?, ?, ?)", piece)

    def _write_chunks(self, row: int, start: int, values: Series) -> None:
        length = self.chunk_length
        chunks, entries = values.reshape(-1, length, self._settings.channels), []
        first_key = self._store.values.prepare_write()
        with self._store.values.writing(first_key + len(chunks)) as put:
            for number, (data, narrow) in enumerate(_as_stored(self._store.runner, chunks)):
                self._store.runner.report("write", number, len(chunks))
                key = first_key + number
                entries.append((row, start + number * length, key, checksum(key, data), length, narrow))
                put(key, data)
        columns = "id, start, key, checksum, length, narrow"
        self._db.executemany(f"INSERT INTO {self._table}({columns}) VALUES (?, ?, ?, ?, ?, ?)", entries)

    def renumber(self, row: int, new_row: int) -> None:
        self._db.execute(f"UPDATE {self._table} SET id = ? WHERE id = ?", (new_row, row))
        self._listing.restamp("rows")

    def remove(self, row: int) -> None:
        ranges = self.key_ranges(row)
        self._db.execute(f"DELETE FROM {self._table} WHERE id = ?", (row,))
        self._store.values.discard(self._listing.checked_ranges(ranges))

    def key_ranges(self, row: int | None = None) -> list[KeyRange]:
        """The ranges of consecutive keys that hold one recording, or all."""
        which, values = _only(row)
        return self._db.execute(  # type: ignore[return-value]
            f"""SELECT min(key), max(key) + 1 FROM (
                SELECT key, key - row_number() OVER (ORDER BY key) AS stretch FROM {self._table}
                WHERE key IS NOT NULL {which}) GROUP BY stretch""",
            values,
        ).fetchall()


def _as_stored(runner: Runner, chunks: Any) -> Iterator[tuple[memoryview, bool]]:
    """Each chunk's bytes, and whether they are narrow."""
    groups = [chunks[first : first + _NARROWED_AT_ONCE] for first in range(0, len(chunks), _NARROWED_AT_ONCE)]
    for some, forms in zip(groups, runner.map(narrowed, groups) if groups[1:] else map(narrowed, groups)):
        for plain, packed, fits in zip(some, *forms):
            yield (packed if fits else plain.reshape(-1).view(np.uint8)).data, bool(fits)


def _only(row: int | None) -> tuple[str, tuple[int, ...]]:
    return ("", ()) if row is None else ("AND id = ?", (row,))
