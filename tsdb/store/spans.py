"""Parts of rows, and where their values lie in memory. Callers hold a snapshot."""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import apsw
import numpy as np

from tsdb import series
from tsdb.kernels.codec import codec_of
from tsdb.kernels.compiler.memory import address_of
from tsdb.kernels.pages.format import PAGE_ROWS
from tsdb.kernels.pages.records import read_headers
from tsdb.sqltext import BUILT_IN
from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.listing import Stamp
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
        self._collection, self._step_bytes = collection, collection.settings.step_bytes
        self._codec = codec_of(collection.settings.dtype)
        self._held: list[Any] = []
        self.values_read = 0  # Pages and chunks.
        if (spans.places >= RECORDING).any():
            self._pin = collection.store.values.pin()

        # A span of a short row is one extent. A recording's are then put in the place of its one.
        addresses, sizes = spans.starts * self._step_bytes, spans.sizes
        for chosen, locate in (
            (spans.places > RECORDING, self._paged),
            (spans.places == BUFFERED, self._buffered),
        ):
            if chosen.all():
                addresses += locate(spans)
            elif chosen.any():
                addresses[chosen] += locate(spans.take(chosen))
        if len(long := np.flatnonzero(spans.places == RECORDING)):
            parts = [list(self._recorded(*span)) for span in zip(*(c.tolist() for c in spans.take(long)))]
            counts = np.ones(len(sizes), np.int64)
            counts[long] = list(map(len, parts))
            addresses, sizes, recorded = (
                a.repeat(counts) for a in (addresses, sizes, spans.places == RECORDING)
            )
            addresses[recorded], sizes[recorded] = np.array([extent for part in parts for extent in part]).T
        self.addresses, self.sizes = addresses, sizes
        self.codecs = np.full(len(sizes), self._codec.address)
        self.bytes_read = int(sizes.sum()) * self._step_bytes

    def _paged(self, spans: Spans) -> Ids:
        records, values = self._collection.pages.records(self._pin, spans.places)
        ids, lengths = np.empty_like(records), np.empty_like(records)
        read_headers(records, ids, lengths)
        if len(wrong := np.flatnonzero((ids != spans.ids) | (lengths != spans.lengths))):
            raise self._collection.damaged(f"row {spans.ids[wrong[0]]} is not where it is said to be")
        self.values_read += 1 + int(np.count_nonzero(np.diff(spans.places // PAGE_ROWS)))
        return values

    def _buffered(self, spans: Spans) -> Ids:
        collection = self._collection
        sql = f"SELECT id, series FROM {collection.tables.buffer} WHERE id IN {BUILT_IN}.carray(?)"
        found: Any = collection.db.execute(sql, [apsw.carray(np.ascontiguousarray(spans.ids))])
        blobs, bodies = dict(found), []
        for row, length in zip(spans.ids.tolist(), spans.lengths.tolist()):
            blob = blobs.get(row)
            if not isinstance(blob, bytes) or len(blob) != series.HEADER.size + length * self._step_bytes:
                raise collection.damaged(f"row {row} is not in the write buffer as it is listed")
            bodies.append(blob[series.HEADER.size :])
        return self._hold(b"".join(bodies)) + (np.cumsum(spans.lengths) - spans.lengths) * self._step_bytes

    def _recorded(self, row: int, _: int, __: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
        recordings = self._collection.recordings
        self.values_read += -(-stop // recordings.chunk_length) - start // recordings.chunk_length
        yield self._hold(recordings.read(row, start, stop)), stop - start

    def _hold(self, values: Any) -> int:
        self._held.append(array := np.frombuffer(values, np.uint8))
        return address_of(array)
