"""One thread's state in a search over pages, and its reading of their summaries and records."""

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Masks,
    Singles,
    Struct,
    lowest_bit,
    pointer,
    prefetch,
    struct,
)
from tsdb.kernels.compiler.vectors import maximum, minimum
from tsdb.kernels.dtw.refine import Refiner, admit, finish, new_refiner
from tsdb.kernels.knn.index_view import Catalog, block_count, value_address
from tsdb.kernels.knn.page_order import Plan
from tsdb.kernels.knn.query_summary import Sketch, new_sketch
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS, RECORD_HEADER, SUMMARY_PADDING

_RING = 16
_AHEAD = 6  # Records on their way from memory while earlier ones are worked on.
_PREFETCH_BYTES = 4096


@struct
class Queries(Struct):
    """float64 queries, end to end. For a batch, also where each one's answer goes."""

    count: int
    taken: int
    planned: int  # Whether threads that join a search may begin.
    values: Doubles
    starts: Ints  # In time steps, with one more for the end.
    ids: Ints
    distances: Doubles


@struct
class Visit(Struct):
    """A page on its way through the summaries."""

    page: int
    limit: float
    masks: Masks
    blocks: int  # Which blocks have rows left, and the address of their fine summaries.
    fine: int
    corners: Singles


@struct
class Worker(Struct):
    catalog: Catalog
    queries: Queries
    plan: Plan
    refiner: Refiner
    sketch: Sketch
    first_visit: Visit
    second_visit: Visit
    records: Ints  # A ring of the addresses of records that are being prefetched.
    pushed: int
    popped: int


def new_worker(size: int, longest: int, channels: int) -> Worker:
    worker, refiner = Worker(), new_refiner(size, longest, channels)
    worker.point(refiner=refiner, sketch=new_sketch(refiner.probe))
    worker.point(first_visit=Visit(), second_visit=Visit())
    for name in "first_visit", "second_visit":
        getattr(worker, name).allocate(masks=PAGE_BLOCKS, corners=PAGE_ROWS)
    worker.allocate(records=_RING)
    return worker


@routine
def work_off(worker: Worker, keep: int) -> None:
    """Refine all but the latest `keep` prefetched records; with 0, everything still queued too."""
    refiner, layout = worker.refiner, worker.sketch.layout
    while worker.pushed - worker.popped > keep:
        record = worker.records[worker.popped % _RING]
        worker.popped += 1
        header, moments = pointer(record, np.int64), pointer(record + RECORD_HEADER, np.float64)
        length = minimum(maximum(header[1], layout.span), layout.length)  # Even a forged one must fit.
        admit(refiner, record + layout.values_at, length, moments, header[0], 0)
    if not keep:
        finish(refiner)


@routine(forceinline=True)
def read_summary(worker: Worker, page: int) -> int:
    counters = worker.refiner.counters
    counters.pages_read += 1
    counters.bytes_read += (
        SUMMARY_PADDING + block_count(worker.catalog.pages[page]) * worker.sketch.layout.block_bytes
    )
    return value_address(worker.catalog, page, 0) + SUMMARY_PADDING


@routine(apart=True)
def read_rows(worker: Worker, page: int, masks: Masks) -> None:
    """Send the marked rows of a page on to the refiner."""
    layout, counters, count = worker.sketch.layout, worker.refiner.counters, worker.catalog.pages[page].rows
    first = stop = start = 0
    for block in range(PAGE_BLOCKS):
        wanted = np.int64(masks[block])
        while wanted:
            slot = block * BLOCK_ROWS + lowest_bit(wanted)
            wanted &= wanted - 1
            if slot >= stop:
                value = slot // layout.per_value
                first, stop = value * layout.per_value, minimum((value + 1) * layout.per_value, count)
                start = value_address(worker.catalog, page, value + 1)
                counters.pages_read += 1
                counters.bytes_read += (stop - first) * layout.stride
            record = worker.records[worker.pushed % _RING] = start + (slot - first) * layout.stride
            worker.pushed += 1
            prefetch(record, minimum(layout.stride, _PREFETCH_BYTES))
            work_off(worker, _AHEAD)
