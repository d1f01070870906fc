"""Reading a collection's pages. kernels/pages/format.py has their bytes."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsdb import series
from tsdb.kernels.pages.format import PAGE_ROWS, PageSizes, layout_of
from tsdb.store.parts.listing import Ids, Listing
from tsdb.store.values import Pin, ValueName, checksum

MOST_PAGED_VALUES = 1 << 15  # A row with more is a recording.
# A page of mixed lengths is sized for the longest of its class, which is under twice the least.
_LONGEST_LAYOUT = 2 * MOST_PAGED_VALUES

_CHECKSUM = struct.Struct("<Q")
_SEALED = struct.Struct("<6q")
_ID_AND_LENGTH = ctypes.c_int64 * 2  # How a record starts.
_MASK_BYTES = PAGE_ROWS // 8
_KNOWN_PAGES = 1 << 16


class StoredPage(NamedTuple):
    """What never changes about a page."""

    key: int
    rows: int
    layout: PageSizes
    checksums: bytes  # Of each value, of the outline, and last the seal.

    @property
    def value_count(self) -> int:
        return 1 + -(-self.rows // self.layout.per_value)

    def value(self, number: int) -> ValueName:
        """The summary (0) or a raw value."""
        layout = self.layout
        rows = min(layout.per_value, self.rows - (number - 1) * layout.per_value)
        size = rows * layout.stride if number else layout.summary_bytes(self.rows)
        return self.key + number, size, self._checksum(number)

    def values(self) -> Iterator[ValueName]:
        return map(self.value, range(self.value_count))

    def has_outline(self, outline: bytes) -> bool:
        return checksum(self.key, outline) == self._checksum(self.value_count)

    def _checksum(self, number: int) -> int:
        at = number * 8
        return int.from_bytes(self.checksums[at : at + 8], "little")


def live_mask(rows: int) -> bytes:
    """That of a new page: a bit for each slot, lowest first."""
    return ((1 << rows) - 1).to_bytes(_MASK_BYTES, "little")


class Pages:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._db, self._table = listing, listing.db, listing.tables.pages
        self._settings, self._values = listing.settings, listing.store.values
        self._known: dict[int, StoredPage] = {}
        self._epoch = self._values.epoch

    def __getitem__(self, key: int) -> StoredPage:
        if self._epoch != self._values.epoch or len(self._known) >= _KNOWN_PAGES:
            self._known, self._epoch = {}, self._values.epoch
        if (page := self._known.get(key)) is None:
            sql = f"SELECT span, length, rows, checksums FROM {self._table} WHERE key = ?"
            if (entry := self._db.execute(sql, (key,)).get) is None:
                raise self._listing.damaged(f"page {key} is not listed")
            page = self._known[key] = self.checked(key, *entry)
        return page

    def values(self) -> Iterator[ValueName]:
        """Those of every page, by key."""
        sql = f"SELECT key, span, length, rows, checksums FROM {self._table} ORDER BY key"
        entries: Any = self._db.execute(sql)
        return (value for entry in entries for value in self.checked(*entry).values())

    # A page's entry: its row in the pages table, which may have been edited

    def checked(self, key: int, span: int, length: int, rows: int, checksums: bytes) -> StoredPage:
        try:
            unsealed = checksums[: -_CHECKSUM.size]
            sound = 0 < rows <= PAGE_ROWS and checksums == self.sealed(key, span, length, rows, unsealed)
        except (TypeError, struct.error):
            sound = False
        if not sound:
            raise self._listing.damaged(f"the entry of page {key} fails its checksum")
        return StoredPage(key, rows, self.layout(span, length), checksums)

    def sealed(self, key: int, span: int, length: int, rows: int, checksums: bytes) -> bytes:
        """A page's checksums, with one more over them and all that says how to read its values."""
        settings = self._settings
        form = _SEALED.pack(span, length, rows, settings.channels, settings.itemsize, settings.mode)
        return checksums + _CHECKSUM.pack(checksum(key, form + checksums))

    def layout(self, span: int, length: int) -> PageSizes:
        if not (type(span) is type(length) is int and 0 < span <= length <= _LONGEST_LAYOUT):
            raise self._listing.damaged("a page has an impossible layout")
        return layout_of(span, length, self._settings.channels, self._settings.itemsize)

    def live_places(self, entries: Sequence[Any]) -> Ids:
        """The places of the rows that some pages still hold, given the (key, mask) of each."""
        masks = [mask for _, mask in entries]
        if any(type(mask) is not bytes or len(mask) != _MASK_BYTES for mask in masks):
            raise self._listing.damaged("a page's entry has the wrong size")
        live = np.flatnonzero(np.unpackbits(np.frombuffer(b"".join(masks), np.uint8), bitorder="little"))
        keys = np.array([key for key, _ in entries], np.int64)
        return keys[live // PAGE_ROWS] * PAGE_ROWS + live % PAGE_ROWS

    # Records

    def blob(self, pin: Pin, row: int, place: int, length: int) -> bytes:
        key, slot = divmod(place, PAGE_ROWS)
        page, settings = self[key], self._settings
        if slot < page.rows:
            layout = page.layout
            number, position = divmod(slot, layout.per_value)
            record = pin.address(*page.value(number + 1)) + position * layout.stride
            if _ID_AND_LENGTH.from_address(record)[:] == [row, length]:
                values = ctypes.string_at(record + layout.values_at, length * settings.step_bytes)
                return series.header(length, settings.channels, settings.itemsize) + values
        raise self._listing.damaged(f"row {row} is not where it is said to be")

    def records(self, pin: Pin, places: Ids) -> tuple[Ids, Ids]:
        """The addresses of the records at many places, and of the values in them."""
        keys, slots = np.divmod(places, PAGE_ROWS)
        distinct, inverse = np.unique(keys, return_inverse=True)
        pages = [self[key] for key in distinct.tolist()]
        rows = np.array([page.rows for page in pages])[inverse]
        per_value = np.array([page.layout.per_value for page in pages])[inverse]
        strides = np.array([page.layout.stride for page in pages])[inverse]
        if (slots >= rows).any():
            raise self._listing.damaged("a row is placed past the end of its page")
        numbers, positions = np.divmod(slots, per_value)
        starts = pin.known_addresses(keys + 1 + numbers)
        if len(unknown := np.flatnonzero(starts == 0)):
            _, firsts, same = np.unique((keys + numbers)[unknown], return_index=True, return_inverse=True)
            found = [pin.address(*pages[inverse[at]].value(int(numbers[at]) + 1)) for at in unknown[firsts]]
            starts[unknown] = np.array(found)[same]
        records = starts + positions * strides
        return records, records + pages[0].layout.values_at  # The same in every page.
