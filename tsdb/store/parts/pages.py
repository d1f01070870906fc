"""Reading a collection's pages. kernels/pages/format.py has their bytes."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from tsdb import series
from tsdb.kernels import narrow
from tsdb.kernels.pages import format
from tsdb.kernels.pages.format import CHECKSUM_BYTES, PAGE_ROWS, STORED_FIELDS, PagePlan, PageSizes
from tsdb.store.parts.listing import Ids, Listing
from tsdb.store.parts.sources import Sources
from tsdb.store.values import Pin, ValueName, checksum, checksums_of

MOST_PAGED_VALUES = 1 << 15  # A row with more is a recording.
ENTRY = "key, span, length, rows, plan, checksums"  # The columns that `Pages.checked` takes.
# A page of mixed lengths is sized for the longest of its class, which is under twice the least.
_LONGEST_LAYOUT = 2 * MOST_PAGED_VALUES

_CHECKSUM = struct.Struct("<Q")
_SEALED = struct.Struct("<6q")
_PLAN = struct.Struct(f"<{STORED_FIELDS}q")
_ID_AND_LENGTH = struct.Struct("<2q")  # How a record starts.
_MASK_BYTES = PAGE_ROWS // 8
_KNOWN_PAGES = 1 << 16
_BYTES_AT_ONCE = 16 << 20
_OVERREACH = 64  # A kernel may load a whole vector for a record's last value.
# What bulk reads need to know of a page. `open_records` takes the first four.
_FACT_NAMES = (
    "address",
    "key",
    "salt",
    "stride",
    "rows",
    "per_value",
    "records_at",
    "narrow",
    "span",
    "length",
)
_FACTS = np.dtype([(name, "i8") for name in _FACT_NAMES])
_FACTS_PACKER = struct.Struct(f"={len(_FACT_NAMES)}q")


class PageForm(NamedTuple):
    """What pages that were written together have in common."""

    layout: PageSizes
    plan: PagePlan
    sizes: tuple[int, ...]  # Of each value.
    sealed: bytes  # All that says how to read them.


class StoredPage(NamedTuple):
    """What never changes about a page."""

    key: int
    form: PageForm
    checksums: bytes  # Of each value, of the outline, and last the seal.

    def value(self, number: int) -> ValueName:
        return self.key + number, self.form.sizes[number], self._checksum(number)

    def values(self) -> Iterator[ValueName]:
        return map(self.value, range(len(self.form.sizes)))

    def has_outline(self, outline: bytes) -> bool:
        return checksum(self.key, outline) == self._checksum(len(self.form.sizes))

    def address(self, pin: Pin, number: int = 0) -> int:
        """That of a value. One of format 1 is verified whole; otherwise the caller must verify each part."""
        if self.form.plan.per_value:
            return pin.address(*self.value(number))
        return pin.find(self.key, self.form.sizes[0])

    def _checksum(self, number: int) -> int:
        return int(_CHECKSUM.unpack_from(self.checksums, number * CHECKSUM_BYTES)[0])


def live_mask(rows: int) -> bytes:
    """That of a new page: a bit for each slot, lowest first."""
    return ((1 << rows) - 1).to_bytes(_MASK_BYTES, "little")


def stored_plan(plan: PagePlan) -> bytes:
    return _PLAN.pack(*plan[:STORED_FIELDS])


def sealed(key: int, form: PageForm, checksums: bytes) -> bytes:
    """A page's checksums, with one more over them and all that says how to read its values."""
    return checksums + _CHECKSUM.pack(checksum(key, form.sealed + checksums))


@functools.lru_cache(4096, typed=True)
def _form(
    span: int, length: int, rows: int, stored: bytes | None, channels: int, itemsize: int, mode: int
) -> PageForm:
    described = _SEALED.pack(span, length, rows, channels, itemsize, mode)
    if not (0 < rows <= PAGE_ROWS and 0 < span <= length <= _LONGEST_LAYOUT):
        raise ValueError
    layout = format.layout_of(span, length, channels)
    if stored is None:
        plan = format.format_1_plan(layout, rows, channels, itemsize)
    else:
        plan = format.completed_plan(layout, rows, channels, itemsize, *_PLAN.unpack(stored))
    return PageForm(layout, plan, tuple(plan.value_sizes()), described + (stored or b""))


class Pages:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._db = listing, listing.db
        self._settings, self._store = (settings := listing.settings), listing.store
        self._kind = settings.channels, settings.itemsize, settings.mode
        self.table = listing.readable("pages")
        self._known: dict[int, StoredPage] = {}
        self._epoch = self._store.values.epoch
        self._facts: dict[int, bytes] = {}  # Good only for the pin that they were found with.
        self._facts_state: object = None

    def __getitem__(self, key: int) -> StoredPage:
        if self._epoch != self._store.values.epoch or len(self._known) >= _KNOWN_PAGES:
            self._known, self._epoch = {}, self._store.values.epoch
        if (page := self._known.get(key)) is None:
            entry = self._db.execute(f"SELECT {ENTRY} FROM {self.table} WHERE key = ?", (key,)).get
            if entry is None:
                raise self._listing.damaged(f"page {key} is not listed")
            page = self._known[key] = self.checked(*entry)
        return page

    def values(self) -> Iterator[ValueName]:
        """Those of every page, by key."""
        entries: Any = self._db.execute(f"SELECT {ENTRY} FROM {self.table} ORDER BY key")
        return (value for entry in entries for value in self.checked(*entry).values())

    # A page's entry: its row in the pages table, which may have been edited

    def checked(
        self, key: int, span: int, length: int, rows: int, plan: bytes | None, checksums: bytes
    ) -> StoredPage:
        try:
            form = _form(span, length, rows, plan, *self._kind)
            if checksums == sealed(key, form, checksums[:-CHECKSUM_BYTES]):
                return StoredPage(key, form, checksums)
        except (TypeError, ValueError, struct.error):
            pass
        raise self._listing.damaged(f"the entry of page {key} fails its checksum")

    def checked_forms(self, entries: Sequence[Any], outlines: Sequence[Any]) -> tuple[list[PageForm], Ids]:
        """Check many entries, given by column, and their outlines. Returns their forms and which each has."""
        (keys, *columns, checksums), kinds = entries, dict[Any, int]()
        which = [kinds.setdefault(kind, len(kinds)) for kind in zip(*columns)]
        try:
            forms = [_form(*kind, *self._kind) for kind in kinds]
            starts = [form.sealed for form in forms]
            unsealed = [starts[kind] + each[:-CHECKSUM_BYTES] for kind, each in zip(which, checksums)]
            found = np.stack(
                [checksums_of(keys, outlines), checksums_of(keys, unsealed)], axis=1, dtype="<u8"
            )
            if found.tobytes() == b"".join([each[-2 * CHECKSUM_BYTES :] for each in checksums]):
                return forms, np.array(which)
        except (TypeError, ValueError, struct.error):
            pass
        raise self._listing.damaged("the entry or the outline of a page fails its checksum")

    def form(self, layout: PageSizes, plan: PagePlan) -> PageForm:
        return _form(layout.span, layout.length, plan.rows, stored_plan(plan), *self._kind)

    def layout(self, span: int, length: int) -> PageSizes:
        if not (type(span) is type(length) is int and 0 < span <= length <= _LONGEST_LAYOUT):
            raise self._listing.damaged("a page has an impossible layout")
        return format.layout_of(span, length, self._settings.channels)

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
        """One row's series. This needs no compiler."""
        key, slot = divmod(place, PAGE_ROWS)
        page, (channels, itemsize, _) = self[key], self._kind
        layout, plan, sizes, _ = page.form
        if slot >= plan.rows:
            raise self._misplaced(row)
        if plan.per_value:
            number, position = divmod(slot, plan.per_value)
            record = ctypes.string_at(page.address(pin, 1 + number) + position * plan.stride, plan.stride)
        else:
            offset = plan.records_at + slot * plan.stride
            record = pin.parts(key, sizes[0], [offset], plan.stride)
            found = format.part_checksum(xxh3_64_intdigest(record[:-CHECKSUM_BYTES]), plan.salt, key, offset)
            if record[-CHECKSUM_BYTES:] != _CHECKSUM.pack(found % 2**64):
                raise pin.failure(key)
        if _ID_AND_LENGTH.unpack_from(record) != (row, length):
            raise self._misplaced(row)
        if plan.narrow:
            values = narrow.widened(record[layout.values_at :], channels, self._settings.dtype, 0, length)
            return series.header(length, channels, itemsize) + values.data
        stop = layout.values_at + length * channels * itemsize
        return series.header(length, channels, itemsize) + record[layout.values_at : stop]

    def read_ahead(self, pin: Pin, places: Sequence[int]) -> None:
        """Have the disk start on some records that `blob` is about to read."""
        records, facts, which = self._locate(pin, np.array(places, np.int64))
        pin.read_ahead(records, facts["stride"][which])

    def sources(self, pin: Pin, places: Ids) -> Sources:
        """The verified series at many places. Their owner is the pin, unless some had to be copied."""
        from tsdb.kernels.pages.records import open_records

        records, facts, which = self._locate(pin, places)
        owner: object = pin
        if not (facts["address"] | facts["per_value"]).all():
            facts, which = facts[which], np.arange(len(which))
            owner = pin, self._copy_uncached(pin, records, facts)
        ids, lengths, table = np.empty_like(records), np.empty_like(records), facts[:, None].view(np.int64)
        at_once = max(_BYTES_AT_ONCE // int(facts["stride"].max()), 1)
        for part in (slice(start, start + at_once) for start in range(0, len(places), at_once)):
            if part.start:
                self._store.runner.poll()
            if pin.is_cold():
                pin.read_ahead(records[part], facts["stride"][which[part]])
            sound = open_records(records[part], table, which[part], ids[part], lengths[part])
            if sound < len(ids[part]):
                raise pin.failure(int(places[part][sound]) // PAGE_ROWS)
        if ((lengths < facts["span"][which]) | (lengths > facts["length"][which])).any():
            raise self._listing.damaged("a page holds a series of the wrong length")
        values = records + format.values_at(self._settings.channels)
        return Sources(ids, lengths, values, owner, facts["narrow"][which])

    def _copy_uncached(self, pin: Pin, records: Ids, facts: Any) -> list[bytes]:
        """Point the records of pages with no address, and each one's facts, at copies. Returns those."""
        uncached, copies = np.flatnonzero(facts["address"] == 0), []
        uncached = uncached[np.argsort(facts["key"][uncached], kind="stable")]
        keys, firsts = np.unique(facts["key"][uncached], return_index=True)
        for key, some in zip(keys.tolist(), np.split(uncached, firsts[1:])):
            self._store.runner.poll()
            (_, plan, (size,), _), offsets = self[key].form, records[some]
            copies.append(pin.parts(key, size, offsets.tolist(), plan.stride) + bytes(_OVERREACH))
            records[some] = np.frombuffer(copies[-1], np.uint8).ctypes.data + plan.stride * np.arange(
                len(some)
            )
            facts["address"][some] = records[some] - offsets  # A checksum depends on the place in the page.
        return copies

    def listed_sources(self, pin: Pin, ids: Ids, places: Ids, lengths: Ids) -> Sources:
        """Like `sources`, for rows as the rows table lists them."""
        sources = self.sources(pin, places)
        if len(wrong := np.flatnonzero((sources.ids != ids) | (sources.lengths != lengths))):
            raise self._misplaced(ids[wrong[0]])
        return sources

    def _locate(self, pin: Pin, places: Ids) -> tuple[Ids, Any, Ids]:
        """The addresses of the records at some places, their pages' facts, and which page each is in."""
        keys, slots = np.divmod(places, PAGE_ROWS)
        distinct, which = np.unique(keys, return_inverse=True)
        facts = self._facts_of(pin, distinct.tolist())
        if (slots >= facts["rows"][which]).any():
            raise self._listing.damaged("a row is placed past the end of its page")
        starts = (facts["address"] + facts["records_at"])[which]
        if facts["per_value"].any():
            old = np.flatnonzero(per_value := facts["per_value"][which])
            numbers, slots[old] = np.divmod(slots[old], per_value[old])
            _, some, same = np.unique(keys[old] + numbers, return_index=True, return_inverse=True)
            values = zip(keys[old[some]].tolist(), numbers[some].tolist())
            starts[old] = np.array([self[key].address(pin, 1 + number) for key, number in values])[same]
        return starts + slots * facts["stride"][which], facts, which

    def _facts_of(self, pin: Pin, keys: list[int]) -> Any:
        state = weakref.ref(pin), pin.generation, self._store.values.epoch
        if state != self._facts_state or len(self._facts) >= _KNOWN_PAGES:
            self._facts, self._facts_state = {}, state
        for key in sorted(set(keys).difference(self._facts)):
            layout, plan, sizes, _ = (page := self[key]).form
            in_place = not plan.per_value and pin.has_room_for(key, sizes[0])
            self._facts[key] = _FACTS_PACKER.pack(
                page.address(pin) if in_place else 0, key, plan.salt, plan.stride,
                plan.rows, plan.per_value, plan.records_at, plan.narrow, layout.span, layout.length,
            )  # fmt: skip
        return np.frombuffer(b"".join(map(self._facts.__getitem__, keys)), _FACTS)

    def _misplaced(self, row: int) -> Exception:
        return self._listing.damaged(f"row {row} is not where it is said to be")
