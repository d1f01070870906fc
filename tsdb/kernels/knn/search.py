"""The search over pages: put them in order, then take each down the cascade of bounds."""

import math

import numpy as np

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    address,
    atomic_add,
    bit_count,
    local,
    lowest_bit,
    offset,
    prefetch,
    struct_at,
)
from tsdb.kernels.compiler.vectors import at_most, rows, store
from tsdb.kernels.dtw.probe import cutoff, set_query
from tsdb.kernels.knn.index_view import SUMMARY, known_address, outline_of
from tsdb.kernels.knn.page_order import open_rows
from tsdb.kernels.knn.query_summary import aim_summary, is_aimed, scale_to_page
from tsdb.kernels.knn.seeding import seed_and_order
from tsdb.kernels.knn.summary_bounds import bound_coarse, bound_corners, pass_fine
from tsdb.kernels.knn.worker import Backoff, SiftedPage, Worker, read_rows, read_summary, refine_records
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS, SUMMARY_PADDING

LEAD, JOIN, BATCH = range(3)

# Where summaries rule nothing out, as on white noise, they only cost time. So after _PATIENCE pages
# in a row that each lose fewer than _FEW_ROWS to them, they are tried on one page in _REST.
_FEW_ROWS, _PATIENCE, _REST = 8, 3, 16
_worker_at = struct_at(Worker)


@routine(forceinline=True)
def _worth_sifting(backoff: Backoff) -> bool:
    backoff.pages += 1
    return backoff.fruitless < _PATIENCE or backoff.pages % _REST == 0


@routine(forceinline=True)
def _note_pruned(backoff: Backoff, pruned: int, left: int) -> None:
    backoff.fruitless = backoff.fruitless + 1 if left and pruned < _FEW_ROWS else 0


@routine(apart=True)
def _sift_coarsely(worker: Worker, sifted: SiftedPage, next_summary: int) -> None:
    """Clear the rows that LB_PAA and their corners rule out, prefetching the next summary if it is known."""
    query, layout, masks = worker.query, worker.query.layout, sifted.masks
    coarse, ends, sifted.fine = read_summary(worker, sifted.page)
    ahead = next_summary + SUMMARY_PADDING if next_summary else coarse
    scales, _ = outline_of(worker.index, sifted.page, query.probe.channels)
    scale_to_page(query, scales, sifted.limit, False)
    bounds = rows(local(PAGE_ROWS, np.float32), 0, BLOCK_ROWS)
    for block in range(PAGE_BLOCKS):
        if masks[block]:
            at = block * layout.coarse_bytes
            bounds[block] = bound_coarse(query, coarse + at, False, ahead + at)
            masks[block] &= at_most(bounds[block], 1)
            if masks[block] and query.probe.corners:
                prefetch(ends + block * layout.end_bytes, layout.end_bytes)
    left = 0
    for block in range(PAGE_BLOCKS):
        if masks[block]:
            corners = bound_corners(query, ends + block * layout.end_bytes)
            store(sifted.corners, block * BLOCK_ROWS, corners)
            masks[block] &= at_most(bounds[block] + corners, 1)
            left += bit_count(masks[block])
            sifted.blocks |= (masks[block] != 0) << block
    worker.refiner.counters.pruned_paa += sifted.rows - left
    if not left:
        _note_pruned(worker.backoff, sifted.rows, left)
    spend(worker.refiner.poller, (PAGE_BLOCKS + 4 * bit_count(sifted.blocks)) * layout.coarse_bytes // 8)


@routine(apart=True)
def _finish_page(worker: Worker, sifted: SiftedPage, later: SiftedPage) -> None:
    """Refine the rows that pass the two-pass bound. Blocks are prefetched as far as the `later` page."""
    if not sifted.blocks:
        return
    query, masks, size = worker.query, sifted.masks, worker.query.layout.fine_bytes
    scales, _ = outline_of(worker.index, sifted.page, query.probe.channels)
    scale_to_page(query, scales, sifted.limit, True)
    left = 0
    while sifted.blocks:
        block = lowest_bit(sifted.blocks)
        sifted.blocks &= sifted.blocks - 1
        fine = sifted.fine + block * size
        coming = sifted if sifted.blocks else later
        ahead = coming.fine + lowest_bit(coming.blocks) * size if coming.blocks else fine
        live, corners = np.int64(masks[block]), offset(sifted.corners, block * BLOCK_ROWS)
        masks[block] = pass_fine(query, fine, corners, live, ahead)
        worker.refiner.counters.pruned_two_pass += bit_count(live) - bit_count(masks[block])
        left += bit_count(masks[block])
    _note_pruned(worker.backoff, sifted.rows - left, left)
    read_rows(worker, sifted.page, masks)


@routine(forceinline=True)
def _begin_page(worker: Worker, sifted: SiftedPage, turn: int, next_turn: int) -> None:
    """Drop the page by its box, or sift it coarsely, or send its rows straight to the refiner."""
    index, order = worker.index, worker.order
    sifted.page = order.pages[turn]
    sifted.rows = open_rows(index, order, sifted.page, sifted.masks)
    sifted.limit = cutoff(worker.query.probe, worker.refiner.best.threshold)
    if order.bounds[turn] > sifted.limit:
        worker.refiner.counters.pruned_box += sifted.rows
    elif sifted.rows and index.use_summaries and sifted.limit < math.inf and _worth_sifting(worker.backoff):
        next_summary = 0
        if next_turn < order.count and order.bounds[next_turn] <= sifted.limit:
            next_summary = known_address(index, order.pages[next_turn], SUMMARY)
        _sift_coarsely(worker, sifted, next_summary)
    else:
        read_rows(worker, sifted.page, sifted.masks)


@routine(apart=True)
def _visit_pages(worker: Worker) -> None:
    """Take pages from the order until none is left.

    A page that passes the coarse bounds is finished only once the next has passed them too, so that the
    fine summaries of each can be prefetched during the work on the one before.
    """
    index, order = worker.index, worker.order
    waiting, newest = worker.sifted, worker.spare
    worker.backoff.pages = worker.backoff.fruitless = 0
    turn = atomic_add(order, "taken", 1)
    while turn < order.count:
        next_turn = atomic_add(order, "taken", 1)
        layout = index.layouts[index.pages[order.pages[turn]].layout]
        if not is_aimed(worker.query, layout):  # All that waits needs the present aim.
            _finish_page(worker, waiting, newest)
            refine_records(worker, 0)
            aim_summary(worker.query, layout)
        _begin_page(worker, newest, turn, next_turn)
        if newest.blocks:
            _finish_page(worker, waiting, newest)
            waiting, newest = newest, waiting
        turn = next_turn
    _finish_page(worker, waiting, newest)
    refine_records(worker, 0)


@kernel
def search_pages(worker_address: int, role: int) -> None:
    """Do one thread's part in a search.

    For one query, one thread takes the LEAD and orders the pages, and others that share its order and
    collector JOIN in visiting them. In a BATCH each thread has its own, and answers whole queries.
    """
    worker = _worker_at(worker_address)
    queries, probe, best = worker.queries, worker.query.probe, worker.refiner.best
    number = atomic_add(queries, "taken", 1) if role == BATCH else 0
    while number < queries.count:
        start, stop = queries.starts[number], queries.starts[number + 1]
        set_query(probe, address(offset(queries.values, start * probe.channels)), stop - start)
        if role == BATCH:
            best.count, best.threshold = 0, math.inf
            best.ids = offset(queries.ids, number * best.k)
            best.distances = offset(queries.distances, number * best.k)
        if role == JOIN:
            while not atomic_add(queries, "ordered", 0):  # Waking from sleep would take about as long.
                spend(worker.refiner.poller, 32)
        else:
            seed_and_order(worker)
            atomic_add(queries, "ordered", 1)
        _visit_pages(worker)
        number = atomic_add(queries, "taken", 1) if role == BATCH else queries.count
