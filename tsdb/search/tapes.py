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

    def __init__(self, collection: Collection, spans: Spans, log: LogEntry) -> None:
        self.spans, self._extents = spans, (extents := Extents(collection, spans))
        log.add({"pages_read": extents.values_read, "bytes_read": extents.bytes_read})
        edges = edges_of(spans.sizes)
        self.tape = Tape(
            channels=collection.settings.channels, points=int(edges[-1]),
            spans=len(spans.ids), span_edges=edges,
            rows=contiguous(spans.ids, np.int64), firsts=contiguous(spans.starts, np.int64),
            extents=len(extents.sizes), addresses=extents.addresses, codecs=extents.codecs,
            extent_edges=edges if len(extents.sizes) == len(spans.ids) else edges_of(extents.sizes),
        )  # fmt: skip


def edges_of(sizes: Ids) -> Ids:
    """Where each of some parts begins when they lie end to end, and where the last ends."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def lots(spans: Spans, points: int, overlap: int = 0) -> Iterator[tuple[Spans, int]]:
    """The spans in lots of `points`, and that number (fewer for the last).

    A span that is cut runs on for up to `overlap` points more, with which the next lot begins.
    """
    edges = edges_of(spans.sizes)
    total = int(edges[-1])
    for first in range(0, total, points):
        stop = min(first + points, total)
        low, high = int(edges.searchsorted(first, "right")) - 1, int(edges.searchsorted(stop))
        lot = spans.take(slice(low, high))
        starts, stops = lot.starts.copy(), lot.stops.copy()
        starts[0] += first - edges[low]
        stops[-1] -= max(edges[high] - stop - overlap, 0)
        yield lot._replace(starts=starts, stops=stops), stop - first


def read_spans(collection: Collection, spans: Spans, log: LogEntry) -> NDArray[np.float64]:
    """The spans' values end to end, as (points, channels). `edges_of(spans.sizes)` parts them."""
    channels, done = collection.settings.channels, 0
    values = np.empty((int(spans.sizes.sum()), channels))
    for lot, points in lots(spans.at_least(1), _VALUES_BETWEEN_POLLS // channels):
        collection.store.runner.poll()
        reel = Reel(collection, lot, log)
        play_into(reel.tape.address, 0, values[done : done + points])
        done += points
    return values
