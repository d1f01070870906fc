"""One thread's state in a search over pages, and its reading of their summaries and records."""

import math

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
from tsdb.kernels.dtw.collector import Collector, new_collector
from tsdb.kernels.dtw.refine import Refiner, admit, finish, new_refiner
from tsdb.kernels.knn.index_view import SUMMARY, IndexView, value_address
from tsdb.kernels.knn.page_order import PageOrder
from tsdb.kernels.knn.query_summary import QuerySummary, new_query_summary
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS, RECORD_HEADER
from tsdb.kernels.pages.structs import header_at, regions

# One thread measures the seeds while the others wait. For a greater k that costs more than the tree saves,
# so such a search walks the tree with no threshold, and leaves every page to its box.
MOST_SEEDS = 128
_AHEAD = 6  # Records on their way from memory while earlier ones are worked on.
_RING = 8  # Holds those and the one that has just been added.
_PREFETCH_BYTES = 4096


@struct
class Queries(Struct):
    """float64 queries, end to end. For a batch, also where each one's answer goes."""

    count: int
    taken: int
    ordered: int  # Whether the page order is ready for threads that join a search.
    values: Doubles
    starts: Ints  # In time steps, with one more for the end.
    ids: Ints
    distances: Doubles


@struct
class SiftedPage(Struct):
    """A page between its coarse bounds and its fine ones."""

    page: int
    limit: float
    rows: int  # How many were open before any bound.
    masks: Masks  # Those that are left.
    blocks: int  # A bit for each block that has any. With none, there is no page here.
    fine: int  # The address of the fine summaries.
    corners: Singles  # Each row's excess.


@struct
class Backoff(Struct):
    """Whether summaries are worth reading: see search.py."""

    pages: int
    fruitless: int


@struct
class Worker(Struct):
    index: IndexView
    queries: Queries
    order: PageOrder
    refiner: Refiner
    query: QuerySummary
    seeds: Collector  # The likeliest rows so far, with the page for an id and the slot for a start.
    sifted: SiftedPage
    spare: SiftedPage
    backoff: Backoff
    records: Ints  # A ring of the addresses of records that are being prefetched.
    pushed: int
    popped: int


def new_worker(size: int, longest: int, channels: int) -> Worker:
    refiner = new_refiner(size, longest, channels)
    worker = Worker(
        refiner=refiner, query=new_query_summary(refiner.probe), seeds=new_collector(MOST_SEEDS, math.inf),
        sifted=SiftedPage(), spare=SiftedPage(), backoff=Backoff(),
    )  # fmt: skip
    for page in worker.sifted, worker.spare:
        page.allocate(masks=PAGE_BLOCKS, corners=PAGE_ROWS)
    worker.allocate(records=_RING)
    return worker


@routine
def refine_records(worker: Worker, keep: int) -> None:
    """Refine all but the latest `keep` prefetched records; with 0, all that waits in the refiner too."""
    refiner, layout = worker.refiner, worker.query.layout
    while worker.pushed - worker.popped > keep:
        record = worker.records[worker.popped % _RING]
        worker.popped += 1
        header, moments = header_at(record), pointer(record + RECORD_HEADER, np.float64)
        length = minimum(maximum(header.length, layout.span), layout.length)  # Even a forged one must fit.
        admit(refiner, record + layout.values_at, length, moments, header.id, 0)
    if not keep:
        finish(refiner)


@routine
def read_summary(worker: Worker, page: int) -> tuple[int, int, int]:
    """The addresses of a page's coarse means, end points and fine summaries."""
    coarse, ends, fine, size = regions(worker.query.layout, worker.index.pages[page].rows)
    worker.refiner.counters.pages_read += 1
    worker.refiner.counters.bytes_read += size
    summary = value_address(worker.index, page, SUMMARY)
    return summary + coarse, summary + ends, summary + fine


@routine(apart=True)
def read_rows(worker: Worker, page: int, masks: Masks) -> None:
    """Send the marked rows of a page on to the refiner."""
    layout, counters, rows = worker.query.layout, worker.refiner.counters, worker.index.pages[page].rows
    first = stop = records = 0  # The slots in the value at hand, and its address.
    for block in range(PAGE_BLOCKS):
        wanted = np.int64(masks[block])
        while wanted:
            slot = block * BLOCK_ROWS + lowest_bit(wanted)
            wanted &= wanted - 1
            if slot >= stop:
                value = slot // layout.per_value
                first, stop = value * layout.per_value, minimum((value + 1) * layout.per_value, rows)
                records = value_address(worker.index, page, value + 1)
                counters.pages_read += 1
                counters.bytes_read += (stop - first) * layout.stride
            record = worker.records[worker.pushed % _RING] = records + (slot - first) * layout.stride
            worker.pushed += 1
            prefetch(record, minimum(layout.stride, _PREFETCH_BYTES))
            refine_records(worker, _AHEAD)
