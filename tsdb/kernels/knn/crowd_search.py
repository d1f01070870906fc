"""The search that reads every candidate once for a whole crowd of queries."""

from typing import Annotated, Any

import numpy as np

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import Struct, aligned_zeros, atomic_add, offset, struct, struct_at
from tsdb.kernels.knn import crowd
from tsdb.kernels.knn.crowd import Crowd, Tile, new_tile
from tsdb.kernels.knn.index_view import IndexView
from tsdb.kernels.knn.reading import read_rows, refine_records, want_rows
from tsdb.kernels.knn.worker import RECORD_RING, QueuedRecord, Reads
from tsdb.kernels.pages.format import PAGE_BLOCKS


@struct
class CrowdWorker(Struct):
    """As much of a `Worker` as reads rows."""

    measure: Annotated[Any, crowd]
    index: IndexView
    refiner: Tile
    query: Tile
    reads: Reads
    records: QueuedRecord
    pushed: int
    popped: int


_worker_at = struct_at(CrowdWorker)


def new_crowd_worker(index: IndexView, queries: Crowd) -> CrowdWorker:
    tile, records = new_tile(queries), aligned_zeros((RECORD_RING,), np.dtype(QueuedRecord))
    return CrowdWorker(index=index, refiner=tile, query=tile, reads=Reads(), records=records)


@kernel
def search_for_crowd(worker_address: int) -> None:
    """Take the listed pages in turn with other threads. All their rows have the queries' length."""
    worker = _worker_at(worker_address)
    index, tile = worker.index, worker.refiner
    tile.layout = index.layouts[0]
    while True:
        turn = atomic_add(tile.crowd, "taken", 1)
        if turn >= index.listed_count:
            break
        page = index.listed[turn]
        want_rows(worker, page, offset(index.live, page * PAGE_BLOCKS))
        read_rows(worker, page, offset(index.live, page * PAGE_BLOCKS))
    refine_records(worker, 0)
