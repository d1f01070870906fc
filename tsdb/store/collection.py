"""Reading a collection. Callers hold a snapshot: a running statement, or `Store.snapshot()`."""

import heapq
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb import series
from tsdb.errors import DataError
from tsdb.series import Series
from tsdb.store.parts.annotations import Annotations
from tsdb.store.parts.ledger import Ledger
from tsdb.store.parts.listing import Ids as Ids
from tsdb.store.parts.listing import Listing
from tsdb.store.parts.pages import Pages
from tsdb.store.parts.recordings import Recordings
from tsdb.store.schema import RECORDING
from tsdb.store.store import Store
from tsdb.store.values import KeyRange, Pin, ValueName

# Kernels copy rows sooner, given enough at once, and enough in all to repay loading them or numba too.
_LEAST_BATCH, _ROWS_BEFORE_KERNELS, _ROWS_BEFORE_NUMBA = 32, 1 << 11, 1 << 17


class RowArrays(NamedTuple):
    ids: Ids
    values: NDArray[Any]  # (rows, length, channels), raw


class Collection(Listing):
    """A listing, and the series at its places: in pages, in recordings or in the write buffer."""

    def __init__(self, store: Store, key: int, name: str, text: str) -> None:
        super().__init__(store, key, name, text)
        self.pages, self.recordings, self.ledger = Pages(self), Recordings(self), Ledger(self)
        self.annotations = Annotations(self)
        self._rows_read = 0
        self._select_buffered = f"SELECT id, series, checksum FROM {self.readable('buffer')} "

    def key_ranges(self) -> list[KeyRange]:
        """The keys of its values."""
        runs: list[Any] = self.db.execute(f"SELECT first, stop FROM {self.tables.runs}").fetchall()
        return self.checked_ranges(runs + self.recordings.key_ranges())

    def values(self) -> Iterator[ValueName]:
        """All that it has in the value store, by key."""
        return heapq.merge(self.pages.values(), self.recordings.values())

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
        self._rows_read += len(rows)
        enough = _ROWS_BEFORE_KERNELS if "numba" in sys.modules else _ROWS_BEFORE_NUMBA
        if len(rows) >= _LEAST_BATCH and self._rows_read >= enough:
            return self._many_blobs(rows)
        blobs, pin = [], None
        for row, place, length, *_ in rows:
            if place > RECORDING:
                pin = pin or self._pin_for(rows)
                blobs.append(self.pages.blob(pin, row, place, length))
            else:
                blobs.append(self._unpaged_blob(row, place, length))
        return blobs

    def _many_blobs(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        listed = np.array(list(islice(zip(*rows), 3)), np.int64)
        paged = listed[1] > RECORDING
        blobs = self._paged_blobs(*np.ascontiguousarray(listed[:, paged])) if paged.any() else []
        for at in np.flatnonzero(~paged).tolist():
            blobs.insert(at, self._unpaged_blob(*rows[at][:3]))
        return blobs

    def _paged_blobs(self, ids: Ids, places: Ids, lengths: Ids) -> list[bytes]:
        settings = self.settings
        sources = self.pages.listed_sources(self.store.values.pin(), ids, places, lengths)
        # Each is laid out as a BLOB, after enough points' room for its header.
        spare, step = -(-series.HEADER.size // settings.step_bytes), settings.step_bytes
        stops = (lengths + spare).cumsum()
        memory, starts = np.empty(stops[-1] * step, np.uint8), stops - lengths
        sources.copy_into(memory, starts, settings)
        if (lengths == lengths[0]).all():
            table = memory.reshape(len(ids), -1)[:, spare * step - series.HEADER.size :]
            table[:, : series.HEADER.size] = list(
                series.header(lengths[0], settings.channels, settings.itemsize)
            )
            return table.view(f"V{table.shape[1]}")[:, 0].tolist()
        headers = {n: series.header(n, settings.channels, settings.itemsize) for n in set(lengths.tolist())}
        ends, data = zip(lengths.tolist(), (starts * step).tolist(), (stops * step).tolist()), memory.data
        return [headers[length] + data[start:stop] for length, start, stop in ends]

    def _pin_for(self, rows: Sequence[Sequence[Any]]) -> Pin:
        if (pin := self.store.values.pin()).is_cold():
            self.pages.read_ahead(pin, [place for _, place, *_ in rows if place > RECORDING])
        return pin

    def _unpaged_blob(self, row: int, place: int, length: int) -> bytes:
        if place == RECORDING:
            if length * self.settings.step_bytes > (most := self.db.limit(apsw.SQLITE_LIMIT_LENGTH)):
                raise DataError(
                    f"row {row} has {length} points, more than fit in one SQL value of {most} bytes; "
                    "dtw_find and ts_between read parts of it"
                )
            return series.encode(self.recordings.read(row, 0, length))
        blob = b"".join(blob for _, blob, _ in self.buffered("WHERE id = ?", row))
        header = series.header(length, self.settings.channels, self.settings.itemsize) if length > 0 else b""
        if not series.is_packed(blob) or blob[: series.HEADER.size] != header:
            raise self.damaged(f"row {row} is not in the write buffer as it is listed")
        return blob

    def buffered(self, clause: str, *values: Any) -> list[tuple[int, bytes, int | None]]:
        """The id, verified series and checksum of some rows in the write buffer."""
        rows: list[Any] = self.db.execute(self._select_buffered + clause, values).fetchall()
        self.verify(rows, "row {} in its write buffer")
        return rows

    def blocks(self, ids: Ids | None = None, rows: int = 4096) -> Iterator[RowArrays]:
        """Rows of one length as fresh arrays, in id order."""
        settings, length = self.settings, 0
        for found, places, lengths in self.scan("tsdb_place, tsdb_length", ids, rows):
            length = length or int(lengths[0])
            self._check_one_length(min(length, lengths.min()), max(length, lengths.max()))
            values = np.empty((len(found), length, settings.channels), settings.dtype)
            if len(paged := np.flatnonzero(places > RECORDING)):
                listed = found[paged], places[paged], lengths[paged]
                self.pages.listed_sources(self.store.values.pin(), *listed).copy_to(values, paged, settings)
            for at in np.flatnonzero(places <= RECORDING).tolist():
                values[at] = series.view(self._unpaged_blob(int(found[at]), int(places[at]), length))
            yield RowArrays(found, values)
