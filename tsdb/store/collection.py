"""Reading a collection. Callers hold a snapshot: a running statement, or `Store.snapshot()`."""

import ctypes
import heapq
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb import series
from tsdb.errors import DatabaseError, DataError
from tsdb.kernels.pages.format import PAGE_ROWS, PageSizes, layout_of
from tsdb.series import Series
from tsdb.sqltext import BUILT_IN
from tsdb.store import definition
from tsdb.store.recordings import Recordings
from tsdb.store.schema import RECORDING, Tables, select_integers
from tsdb.store.sidecar.addresses import Pin, checksum

if TYPE_CHECKING:
    from tsdb.store.store import Store

Ids = NDArray[np.int64]

MOST_PAGED_VALUES = 1 << 15  # A row with more is a recording.

_SEALED = struct.Struct("<6q")
_KNOWN_PAGES = 1 << 16
_IDS_AT_ONCE = 1 << 16


class Block(NamedTuple):
    ids: Ids
    revisions: Ids
    values: NDArray[Any]  # (rows, length, channels), raw


class StoredPage(NamedTuple):
    """What never changes about a page."""

    key: int
    rows: int
    layout: PageSizes
    checksums: bytes  # Of each value, of the outline, and last the seal.

    def value(self, number: int) -> tuple[int, int, int]:
        """The key, size and checksum of the summary (0) or of a raw value."""
        layout = self.layout
        rows = min(layout.per_value, self.rows - (number - 1) * layout.per_value)
        size = rows * layout.stride if number else layout.summary_bytes(self.rows)
        return self.key + number, size, int.from_bytes(self.checksums[8 * number : 8 * number + 8], "little")

    def values(self) -> Iterator[tuple[int, int, int]]:
        return map(self.value, range(1 - -self.rows // self.layout.per_value))

    def has_outline(self, outline: bytes) -> bool:
        return checksum(self.key, outline) == int.from_bytes(self.checksums[-16:-8], "little")

    def record(self, pin: Pin, slot: int) -> int:
        number, position = divmod(slot, self.layout.per_value)
        return pin.address(*self.value(number + 1)) + position * self.layout.stride


class Collection:
    def __init__(self, store: "Store", key: int, name: str, text: str) -> None:
        self.store, self.db, self.key, self.name, self.definition = store, store.db, key, name, text
        if (declared := definition.from_json(text)) is None:
            raise self.damaged("its definition is malformed")
        self.settings, self.columns = declared
        self.tables = Tables(key)
        self.recordings = Recordings(self)
        self.search_index: Any = None  # The search layer's, which lives and dies with this.
        self._pages: dict[int, StoredPage] = {}
        self._stamp_sql = (
            "SELECT pages_stamp, rows_stamp, "
            f"(SELECT revision FROM {self.tables.buffer} ORDER BY arrival DESC LIMIT 1) "
            f"FROM main.tsdb_catalog WHERE key = {key:d}"
        )

    def damaged(self, how: str) -> DatabaseError:
        return DatabaseError(f"collection {self.name!r} is damaged: {how}")

    def stamp(self) -> tuple[int, int, int | None]:
        """Changes whenever a series does. Its parts follow pages, removals or recordings, and the buffer."""
        return self.db.execute(self._stamp_sql).get

    def restamp(self, part: str) -> None:
        self.db.execute(
            f"UPDATE main.tsdb_catalog SET {part}_stamp = ? WHERE key = ?", (self.store.token(), self.key)
        )

    def count(self) -> int:
        tables = self.tables
        return int(
            self.db.execute(
                f"SELECT (SELECT total(live) FROM {tables.runs}) + (SELECT count(*) FROM {tables.buffer}) "
                f"+ (SELECT count(*) FROM {tables.rows} WHERE tsdb_place = {RECORDING})"
            ).get
        )

    def key_ranges(self) -> list[tuple[int, int]]:
        """The (first, stop) ranges of the sidecar's keys that hold this collection."""
        runs: list[Any] = self.db.execute(f"SELECT first, stop FROM {self.tables.runs}").fetchall()
        return runs + self.recordings.key_ranges()

    def values(self) -> Iterator[tuple[int, int, int]]:
        """The key, size and checksum of each of its values in the sidecar, by key."""
        pages: Any = self.db.execute(
            f"SELECT key, span, length, rows, checksums FROM {self.tables.pages} ORDER BY key"
        )
        paged = (value for page in pages for value in self.stored_page(*page).values())
        return heapq.merge(paged, self.recordings.values())

    # Columns of the rows table

    def scan(
        self, columns: str, ids: Ids | None = None, rows: int = _IDS_AT_ONCE
    ) -> Iterator[NDArray[np.int64]]:
        """The ids and some integer columns of all rows, or of the sorted `ids`, in pieces and in order."""
        table, columns = self.tables.rows, f"id, {columns}".rstrip(", ")
        if ids is not None:
            for start in range(0, len(ids), rows):
                chosen = apsw.carray(np.ascontiguousarray(ids[start : start + rows], np.int64))
                if (piece := select_integers(self.db, columns, self.tables.chosen_rows, [chosen])).size:
                    yield piece
            return
        least = -(2**63)
        while least < 2**63:
            piece = select_integers(
                self.db, columns, f"{table} WHERE id >= ? ORDER BY id LIMIT ?", [least, rows]
            )
            if not piece.size:
                return
            yield piece
            least = int(piece[0, -1]) + 1

    def gather(self, columns: str, ids: Ids | None = None) -> NDArray[np.int64]:
        """All of `scan` in one array."""
        width = 1 + len(columns.split(", ")) * bool(columns)
        return np.concatenate([np.empty((width, 0), np.int64), *self.scan(columns, ids)], axis=1)

    def ids(self, among: Ids | None = None) -> Ids:
        return self.gather("", among)[0]

    def revisions(self, ids: Ids | None = None) -> tuple[Ids, Ids]:
        found, revisions = self.gather("tsdb_revision", ids)
        return found, revisions

    def lengths(self, ids: Ids | None = None) -> tuple[int, int]:
        """The shortest and the longest, or (0, 0) if there are no rows."""
        if ids is not None:
            lengths = self.gather("tsdb_length", ids)[1]
            return (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
        tables = self.tables
        shortest, longest = self.db.execute(
            f"""SELECT min(span), max(length) FROM (
                SELECT value ->> 0 AS span, value ->> 1 AS length
                FROM {tables.runs}, {BUILT_IN}.json_each(shapes)
                UNION ALL SELECT tsdb_length, tsdb_length FROM {tables.rows}
                WHERE id IN (SELECT id FROM {tables.buffer})
                UNION ALL SELECT tsdb_length, tsdb_length FROM {tables.rows} WHERE tsdb_place = {RECORDING}
            )"""
        ).get
        if shortest != longest:  # Pages only bound the lengths of the rows that are left in them.
            shortest, longest = self.db.execute(
                f"SELECT min(tsdb_length), max(tsdb_length) FROM {tables.rows}"
            ).get
        return shortest or 0, longest or 0

    # Series

    def page(self, key: int) -> StoredPage:
        if (page := self._pages.get(key)) is None:
            row = self.db.execute(
                f"SELECT span, length, rows, checksums FROM {self.tables.pages} WHERE key = ?", (key,)
            ).get
            if row is None:
                raise self.damaged(f"page {key} is not listed")
            if len(self._pages) >= _KNOWN_PAGES:
                self.forget_pages()
            page = self._pages[key] = self.stored_page(key, *row)
        return page

    def forget_pages(self) -> None:
        self._pages.clear()

    def stored_page(self, key: int, span: int, length: int, rows: int, checksums: bytes) -> StoredPage:
        try:
            sound = 0 < rows <= PAGE_ROWS and checksums == self.sealed(
                key, span, length, rows, checksums[:-8]
            )
        except (TypeError, struct.error):
            sound = False
        if not sound:
            raise self.damaged(f"the entry of page {key} fails its checksum")
        return StoredPage(key, rows, self.layout(span, length), checksums)

    def sealed(self, key: int, span: int, length: int, rows: int, checksums: bytes) -> bytes:
        """A page's checksums, with one more over them and all that says how to read its values."""
        settings = self.settings
        shape = _SEALED.pack(span, length, rows, settings.channels, settings.itemsize, settings.mode)
        return checksums + checksum(key, shape + checksums).to_bytes(8, "little")

    def layout(self, span: int, length: int) -> PageSizes:
        # A class of lengths reaches a little past its least.
        if not (type(span) is type(length) is int and 0 < span <= length <= 2 * MOST_PAGED_VALUES):
            raise self.damaged("a page has an impossible shape")
        return layout_of(span, length, self.settings.channels, self.settings.itemsize)

    def locate(self, row: int) -> tuple[int, int] | None:
        """A row's place and length."""
        sql = f"SELECT tsdb_place, tsdb_length FROM {self.tables.rows} WHERE id = ?"
        return self.db.execute(sql, (row,)).get

    def read(self, row: int, start: int = 0, stop: int | None = None) -> Series | None:
        """A row's series or a part of it, read-only, or None if there is no such row."""
        found = self.locate(row)
        return self.read_at(row, *found, start, stop) if found else None

    def read_at(self, row: int, place: int, length: int, start: int = 0, stop: int | None = None) -> Series:
        if place == RECORDING:
            return self.recordings.read(row, start, length if stop is None else min(stop, length))
        return series.view(self.blobs([(row, place, length)])[0])[start:stop]

    def blobs(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        """The series of rows that begin (id, place, length)."""
        if all(row[1] <= RECORDING for row in rows):
            return [self._unpaged_blob(*row[:3]) for row in rows]
        with self.store.pin() as pin:
            return [
                self._paged_blob(pin, *row[:3]) if row[1] > RECORDING else self._unpaged_blob(*row[:3])
                for row in rows
            ]

    def _unpaged_blob(self, row: int, place: int, length: int) -> bytes:
        if place == RECORDING:
            if length * self.settings.step_bytes > (most := self.db.limit(apsw.SQLITE_LIMIT_LENGTH)):
                raise DataError(
                    f"row {row} has {length} points, more than fit in one SQL value of {most} bytes; "
                    "dtw_find and ts_between read parts of it"
                )
            return series.encode(self.recordings.read(row, 0, length))
        blob: bytes = self.db.execute(f"SELECT series FROM {self.tables.buffer} WHERE id = ?", (row,)).get
        header = series.header(length, self.settings.channels, self.settings.itemsize) if length > 0 else b""
        if not series.is_packed(blob) or blob[: series.HEADER.size] != header:
            raise self.damaged(f"row {row} is not in the write buffer as it is listed")
        return blob

    def _paged_blob(self, pin: Pin, row: int, place: int, length: int) -> bytes:
        page, settings = self.page(place // PAGE_ROWS), self.settings
        record = page.record(pin, place % PAGE_ROWS) if place % PAGE_ROWS < page.rows else 0
        if not record or _RecordHeader.from_address(record)[:] != [row, length]:
            raise self.damaged(f"row {row} is not where it is said to be")
        values = ctypes.string_at(record + page.layout.values_at, length * settings.step_bytes)
        return series.header(length, settings.channels, settings.itemsize) + values

    def records(self, pin: Pin, places: Ids) -> tuple[Ids, Ids]:
        """The addresses of the records at many places, and of the values in them."""
        keys, slots = np.divmod(places, PAGE_ROWS)
        distinct, inverse = np.unique(keys, return_inverse=True)
        pages = list(map(self.page, distinct.tolist()))
        rows = np.array([page.rows for page in pages])[inverse]
        per_value = np.array([page.layout.per_value for page in pages])[inverse]
        strides = np.array([page.layout.stride for page in pages])[inverse]
        if (slots >= rows).any():
            raise self.damaged("a row is placed past the end of its page")
        numbers, positions = np.divmod(slots, per_value)
        starts = pin.known_addresses(keys + 1 + numbers)
        if len(unknown := np.flatnonzero(starts == 0)):
            _, firsts, same = np.unique((keys + numbers)[unknown], return_index=True, return_inverse=True)
            found = [pin.address(*pages[inverse[at]].value(int(numbers[at]) + 1)) for at in unknown[firsts]]
            starts[unknown] = np.array(found)[same]
        records = starts + positions * strides
        return records, records + pages[0].layout.values_at

    def blocks(self, ids: Ids | None = None, rows: int = 4096) -> Iterator[Block]:
        """Rows of one length as fresh arrays, in id order."""
        from tsdb.kernels.pages.records import copy_records

        settings, length = self.settings, None
        for found, places, lengths, revisions in self.scan(
            "tsdb_place, tsdb_length, tsdb_revision", ids, rows
        ):
            if length is None:
                first, length = found[0], int(lengths[0])
            if (other := lengths != length).any():
                raise DataError(
                    f"this needs rows of one length, but in {self.name!r} row {first} has {length} points "
                    f"and row {found[other][0]} has {lengths[other][0]}; ts_resample() can make them equal"
                )
            values = np.empty((len(found), length, settings.channels), settings.dtype)
            if len(paged := np.flatnonzero(places > RECORDING)):
                with self.store.pin() as pin:
                    records, sources = self.records(pin, places[paged])
                    flat = values.reshape(len(found), -1).view(np.uint8)
                    if not copy_records(records, sources, found[paged], length, paged, flat):
                        raise self.damaged("a row is not where it is said to be")
            for at in np.flatnonzero(places <= RECORDING).tolist():
                values[at] = series.view(self._unpaged_blob(int(found[at]), int(places[at]), length))
            yield Block(found, revisions, values)


_RecordHeader = ctypes.c_int64 * 2
