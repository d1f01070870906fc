"""One thread's state in a search over pages."""

import ctypes
import math
from typing import Annotated, Any, TypeVar

import numpy as np

from tsdb.kernels.codec import Codec
from tsdb.kernels.compiler.memory import (
    CACHE_LINE,
    Doubles,
    Ints,
    Masks,
    Singles,
    Struct,
    address_of,
    aligned_zeros,
    struct,
)
from tsdb.kernels.dtw.collector import Collector, new_collector
from tsdb.kernels.dtw.refine import Refiner, new_refiner
from tsdb.kernels.knn import warping
from tsdb.kernels.knn.index_view import IndexView
from tsdb.kernels.knn.page_order import PageOrder
from tsdb.kernels.knn.query_summary import QuerySummary, new_query_summary
from tsdb.kernels.pages.format import PAGE_BLOCKS, PAGE_ROWS

# One thread measures the seeds while the others wait. For a greater k that costs more than the tree saves,
# so such a search walks the tree with no threshold, and leaves every page to its box.
MOST_SEEDS = 128
RECORDS_AHEAD = 6  # Records on their way from memory while earlier ones are worked on.
RECORD_RING = 8  # Holds those and the one that has just been added.
PAGE_RING = 32  # Holds the pages that wait for their fine summaries, and those that wait for their records.

AnyBusy = TypeVar("AnyBusy", bound=Struct)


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
    """A page on its way from its coarse bounds to the refiner."""

    page: int
    limit: float
    rows: int  # How many were open before any bound.
    masks: Masks  # Those that are left.
    blocks: int  # A bit for each block that has yet to meet the two-pass bound.
    fine: int  # The address of the fine summaries.
    notes: Singles  # Room for a number a row, from the coarse step to the fine.


@struct
class QueuedRecord(Struct):
    start: int  # Its address.
    codec: Codec
    verified: int
    page: int
    slot: int


@struct
class Backoff(Struct):
    """Whether summaries are worth reading: see search.py."""

    pages: int
    fruitless: int


@struct
class Reads(Struct):
    """The range that is about to be announced, and when to ask again whether the cache is cold."""

    start: int
    stop: int
    pages: int  # Since the last asking.
    patience: int


@struct
class Worker(Struct):
    measure: Annotated[Any, warping]
    index: IndexView
    queries: Queries
    order: PageOrder
    refiner: Refiner
    query: QuerySummary
    seeds: Collector  # The likeliest rows so far, with the page for an id and the slot for a start.
    backoff: Backoff
    reads: Reads
    # A ring of pages, and how many have entered it, passed the two-pass bound, and left it.
    sifted: SiftedPage
    entered: int
    passed: int
    left: int
    # A ring of the records that are being prefetched.
    records: QueuedRecord
    pushed: int
    popped: int
    room: Singles  # For the masks and notes of the ring of pages.


def new_worker(size: int, longest: int, channels: int) -> Worker:
    refiner = new_refiner(size, longest, channels, finalists=True)
    return equipped(Worker(refiner=refiner, query=new_query_summary(refiner.probe)))


def equipped(worker: Any) -> Worker:
    """A worker of any measure, given all that does not depend on that."""
    ring = np.zeros(PAGE_RING, np.dtype(SiftedPage))
    worker.point(
        seeds=new_collector(MOST_SEEDS, math.inf), backoff=_apart(Backoff()), reads=_apart(Reads()),
        sifted=ring, room=aligned_zeros((PAGE_RING, PAGE_ROWS + 2 * PAGE_BLOCKS), np.float32),
    )  # fmt: skip
    for page, room in zip(ring, worker.room):
        page["_notes"], page["_masks"] = address_of(room), address_of(room[PAGE_ROWS:])
    worker.point(records=aligned_zeros((RECORD_RING,), np.dtype(QueuedRecord)))
    return _apart(worker)


def _apart(busy: AnyBusy) -> AnyBusy:
    """Move a struct to where no other thread's shares a cache line with it. Nothing may point to it yet."""
    ctypes.resize(busy, ctypes.sizeof(busy) + 2 * CACHE_LINE)
    return busy
