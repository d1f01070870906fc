"""A collection's rows in the form that shape mining takes."""

from collections.abc import Iterable, Iterator

import numpy as np

from tsdb.mining.population import Batch, Ids, block_rows, padded, padding_runs
from tsdb.search.io_log import LogEntry
from tsdb.series import check_shapes
from tsdb.store.collection import Collection


def batches(collection: Collection, shape: tuple[int, ...], ids: Ids | None = None) -> Iterator[Batch]:
    """The rows in order of id. They must have the `shape` of the model or query that they meet."""
    for block in collection.blocks(ids, _batch_rows(shape)):
        check_shapes(f"row {block.ids[0]} of {collection.name!r}", block.values.shape[1:], "the model", shape)
        yield block.ids, block.values


def unordered_batches(collection: Collection, shape: tuple[int, ...], ids: Ids | None) -> Iterator[Batch]:
    """The same rows, in whatever order is quickest. `shape` comes from `Collection.shape`."""
    from tsdb.store.sweep import sweep

    return sweep(collection, shape[0], _batch_rows(shape)) if ids is None else batches(collection, shape, ids)


def padded_batches(collection: Collection, ids: Ids | None) -> Iterator[Batch]:
    """Rows of any lengths in order of id, each batch padded to its longest."""
    from tsdb.search.tapes import read_spans
    from tsdb.store.spans import Spans

    unlisted = LogEntry(0, "", collection.name)
    for found, places, lengths in collection.scan("tsdb_place, tsdb_length", ids):
        spans = Spans(found, places, lengths, np.zeros_like(found), lengths)
        for run in padding_runs(lengths, collection.settings.channels):
            yield found[run], padded(read_spans(collection, spans.take(run), unlisted), lengths[run])


def _batch_rows(shape: tuple[int, ...]) -> int:
    """A read has a fixed cost, so it takes several blocks, unless the least block is large already."""
    rows = block_rows(shape)
    return rows if rows == 8 else 4 * rows


def counted(read: Iterable[Batch], entry: LogEntry) -> Iterator[Batch]:
    """The same batches, entered in tsdb_io."""
    for ids, values in read:
        entry.add({"series_read": len(ids), "bytes_read": values.nbytes})
        yield ids, values
