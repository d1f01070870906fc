"""Reading spans of rows, however many and however short."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.memory import contiguous
from tsdb.kernels.windows.tape import Tape, play_into
from tsdb.search.io_log import LogEntry
from tsdb.store.collection import Collection, Ids
from tsdb.store.spans import Extents, Spans

_VALUES_BETWEEN_POLLS = 1 << 22


class Reel:
    """A tape of spans, in their order, and what keeps it good while the caller's snapshot lasts."""

    def __init__(self, collection: Collection, spans: Spans, owned: int, log: LogEntry) -> None:
        self.owned = owned  # Any further points are the next reel's, and are here for the last windows.
        self._extents = extents = Extents(collection, spans)
        log.add({"pages_read": extents.values_read, "bytes_read": extents.bytes_read})
        edges = edges_of(spans.sizes)
        self.tape = Tape(
            channels=collection.settings.channels, points=int(edges[-1]),
            spans=len(spans.ids), span_edges=edges,
            rows=contiguous(spans.ids, np.int64), firsts=contiguous(spans.starts, np.int64),
            extents=len(extents.sizes), addresses=extents.addresses,
            skips=extents.skips, codecs=extents.codecs,
            extent_edges=edges if len(extents.sizes) == len(spans.ids) else edges_of(extents.sizes),
        )  # fmt: skip

    def place_after(self, position: int) -> tuple[int, int]:
        """The row of a point of the tape, and the next position in that row."""
        tape = self.tape
        span = tape.span_edges.searchsorted(position, "right") - 1
        return int(tape.rows[span]), int(tape.firsts[span] + position - tape.span_edges[span]) + 1


class Reels:
    """Spans in reels of so many points, to be gone through once or more. Each is made when first needed."""

    def __init__(
        self, collection: Collection, spans: Spans, points: int, overlap: int, log: LogEntry
    ) -> None:
        self._collection, self._log, self._spans = collection, log, spans
        self._edges, self._each, self._overlap = edges_of(spans.sizes), points, overlap
        self.points = int(self._edges[-1])
        self._next = 0
        self._made: dict[int, Reel] = {}
        room = collection.store.values.cache_bytes  # A reel holds on to the copies that it reads.
        self._keeps_all = room is None or self.points * collection.settings.step_bytes <= room

    def __iter__(self) -> Iterator[Reel]:
        for first in range(0, self.points, self._each):
            self._next = first + self._each
            yield self._reel(first)

    def first(self) -> Reel:
        return self._reel(0)

    def read_ahead(self) -> None:
        """Make the next reel now, as while other threads are busy with this one."""
        if self._next < self.points:
            self._reel(self._next)

    def _reel(self, first: int) -> Reel:
        if reel := self._made.get(first):
            return reel
        self._collection.store.runner.poll()
        if not self._keeps_all:
            self._made.clear()
        edges, stop = self._edges, min(first + self._each, self.points)
        low, high = int(edges.searchsorted(first, "right")) - 1, int(edges.searchsorted(stop))
        spans = self._spans
        if stop - first < self.points:
            spans = spans.take(slice(low, high))
            spans = spans._replace(starts=spans.starts.copy(), stops=spans.stops.copy())
            spans.starts[0] += first - edges[low]
            spans.stops[-1] -= max(edges[high] - stop - self._overlap, 0)  # A span that is cut runs on.
        reel = self._made[first] = Reel(self._collection, spans, stop - first, self._log)
        return reel


def edges_of(sizes: Ids) -> Ids:
    """Where each of some parts begins when they lie end to end, and where the last ends."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def read_spans(collection: Collection, spans: Spans, log: LogEntry) -> NDArray[np.float64]:
    """The spans' values end to end, as (points, channels). `edges_of(spans.sizes)` parts them."""
    channels, done = collection.settings.channels, 0
    values = np.empty((int(spans.sizes.sum()), channels))
    for reel in Reels(collection, spans.at_least(1), _VALUES_BETWEEN_POLLS // channels, 0, log):
        play_into(reel.tape.address, 0, values[done : done + reel.owned])
        done += reel.owned
    return values
