"""Parts of rows, and where their values lie in memory. Callers hold a snapshot."""

import weakref
from itertools import chain
from typing import Any, NamedTuple

import apsw
import numpy as np

from tsdb import series
from tsdb.kernels.compiler.memory import address_of
from tsdb.kernels.pages.format import PAGE_ROWS
from tsdb.sqltext import BUILT_IN
from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.listing import Stamp
from tsdb.store.parts.sources import codec_addresses
from tsdb.store.schema import BUFFERED, RECORDING


class Spans(NamedTuple):
    """The points starts[i]..stops[i] - 1 of the row ids[i], for each i."""

    ids: Ids
    places: Ids
    lengths: Ids  # Of the whole rows.
    starts: Ids
    stops: Ids

    @property
    def sizes(self) -> Ids:
        return self.stops - self.starts

    def take(self, which: Any) -> "Spans":
        """Those that a slice, a mask or some indices choose."""
        return Spans(*(column[which] for column in self))

    def at_least(self, size: int) -> "Spans":
        enough = self.sizes >= size
        return self if enough.all() else self.take(enough)

    def by_id(self) -> "Spans":
        return self.take(np.argsort(self.ids, kind="stable"))


# Listing a short row costs more than searching it, so each collection's list is kept until it changes.
_listed: weakref.WeakKeyDictionary[Collection, tuple[Stamp, Spans]] = weakref.WeakKeyDictionary()


def whole_rows(collection: Collection, among: Ids | None = None) -> Spans:
    """All rows, or those of the sorted ids, in the order that is quickest to read. Leave them as they are."""
    stamp = collection.stamp() if among is None else None
    if (listed := _listed.get(collection)) and listed[0] == stamp:
        return listed[1]
    found = collection.gather("tsdb_place, tsdb_length", among)
    ids, places, lengths = np.take(found, np.argsort(found[1], kind="stable"), axis=1)
    spans = Spans(ids, places, lengths, np.zeros_like(ids), lengths)
    if stamp:
        _listed[collection] = stamp, spans
    return spans


class Extents:
    """Runs of consecutive values that make up some spans, in their order. No span may be empty.

    The addresses are good for as long as this object and the caller's snapshot last.
    """

    def __init__(self, collection: Collection, spans: Spans) -> None:
        settings = collection.settings
        self._collection, self._step_bytes = collection, settings.step_bytes
        self._held: list[Any] = []
        self.values_read = 0  # Pages and chunks.

        # A span of a short row is one extent. A recording's are then put in the place of its one.
        table = np.array([spans.places, spans.places, spans.starts, spans.sizes])
        for chosen, locate in (
            (spans.places > RECORDING, self._paged),
            (spans.places == BUFFERED, self._buffered),
        ):
            if chosen.all():
                table[:2] = locate(spans)
            elif chosen.any():
                table[:2, chosen] = locate(spans.take(chosen))
        if (recorded := spans.places == RECORDING).any():
            ranges = zip(*(column[recorded].tolist() for column in (spans.ids, spans.starts, spans.stops)))
            parts = [
                collection.recordings.extents(row, start, stop, self._held) for row, start, stop in ranges
            ]
            counts = np.ones(len(recorded), np.int64)
            counts[recorded] = list(map(len, parts))
            table = table.repeat(counts, axis=1)
            table[:, recorded.repeat(counts)] = list(zip(*chain.from_iterable(parts)))
            self.values_read += sum(map(len, parts))
        self.addresses, narrow, self.skips, self.sizes = table  # The last two count points.
        self.codecs = codec_addresses(settings, narrow)
        saved = (self._step_bytes - 2 * settings.channels) * int(self.sizes @ narrow)
        self.bytes_read = int(self.sizes.sum()) * self._step_bytes - saved

    def _paged(self, spans: Spans) -> tuple[Ids, Any]:
        """Addresses, and which of them are narrow. So too the next."""
        pin = self._collection.store.values.pin()
        sources = self._collection.pages.listed_sources(pin, spans.ids, spans.places, spans.lengths)
        self._held.append(sources.owner)
        self.values_read += 1 + int(np.count_nonzero(np.diff(spans.places // PAGE_ROWS)))
        return sources.addresses, sources.narrow

    def _buffered(self, spans: Spans) -> tuple[Ids, Any]:
        collection = self._collection
        ids = apsw.carray(np.ascontiguousarray(spans.ids))
        blobs = {row: blob for row, blob, _ in collection.buffered(f"WHERE id IN {BUILT_IN}.carray(?)", ids)}
        bodies = []
        for row, length in zip(spans.ids.tolist(), spans.lengths.tolist()):
            blob = blobs.get(row, b"")
            if len(blob) != series.HEADER.size + length * self._step_bytes:
                raise collection.damaged(f"row {row} is not in the write buffer as it is listed")
            bodies.append(blob[series.HEADER.size :])
        self._held.append(values := np.frombuffer(b"".join(bodies), np.uint8))
        starts = (np.cumsum(spans.lengths) - spans.lengths) * self._step_bytes
        return address_of(values) + starts, np.zeros_like(starts)
