"""The search over pages: plan, then take each page down the cascade of bounds."""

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
from tsdb.kernels.compiler.vectors import at_most, minimum, rows, store
from tsdb.kernels.dtw.probe import cutoff, set_query
from tsdb.kernels.knn.index_view import block_count, known_address, outline_of
from tsdb.kernels.knn.page_order import open_rows
from tsdb.kernels.knn.query_summary import aim_sketch, fix_levels
from tsdb.kernels.knn.seeding import plan_search
from tsdb.kernels.knn.summary_bounds import bound_coarse, bound_corners, pass_fine
from tsdb.kernels.knn.worker import Visit, Worker, read_rows, read_summary, work_off
from tsdb.kernels.pages.format import BLOCK_ROWS, END_POINTS, PAGE_ROWS, SUMMARY_PADDING

LEAD, JOIN, BATCH = range(3)

# Where summaries rule nothing out, as on white noise, they only cost time. So after _PATIENCE pages
# that each lose fewer than _FEW_ROWS to them, they are tried on one page in _REST.
_FEW_ROWS, _PATIENCE, _REST = 8, 3, 16
_END_BYTES = 2 * END_POINTS * BLOCK_ROWS
_worker_at = struct_at(Worker)


@routine(apart=True)
def _sift_coarsely(worker: Worker, visit: Visit, ahead: int) -> None:
    """Clear the rows that LB_PAA and their corners rule out, prefetching the next page's summary."""
    sketch, counters, page, masks = worker.sketch, worker.refiner.counters, visit.page, visit.masks
    channels, blocks = sketch.probe.channels, block_count(worker.catalog.pages[page])
    coarse_bytes, end_bytes = channels * sketch.layout.coarse_segments * BLOCK_ROWS, channels * _END_BYTES
    coarse, bounds = read_summary(worker, page), rows(local(PAGE_ROWS, np.float32), 0, BLOCK_ROWS)
    ends = coarse + blocks * coarse_bytes
    fix_levels(sketch, outline_of(worker.catalog, page, channels)[0], visit.limit, False)
    visit.fine, visit.blocks, ahead = ends + blocks * end_bytes, 0, ahead if ahead else coarse
    for block in range(blocks):
        live, at = np.int64(masks[block]), block * coarse_bytes
        if live:
            bounds[block] = bound_coarse(sketch, coarse + at, False, ahead + at)
            masks[block] = live & at_most(bounds[block], 1)
            counters.pruned_paa += bit_count(live) - bit_count(masks[block])
            prefetch(ends + block * end_bytes, end_bytes if masks[block] and sketch.probe.corners else 0)
    for block in range(blocks):
        live = np.int64(masks[block])
        if live:
            corners = bound_corners(sketch, ends + block * end_bytes)
            store(visit.corners, block * BLOCK_ROWS, corners)
            masks[block] = live & at_most(bounds[block] + corners, 1)
            counters.pruned_paa += bit_count(live) - bit_count(masks[block])
            visit.blocks |= (masks[block] != 0) << block
    spend(worker.refiner.poller, (blocks + 4 * bit_count(visit.blocks)) * coarse_bytes // 8)


@routine
def _sift_finely(worker: Worker, visit: Visit, later: Visit) -> None:
    """Clear the rows that the two-pass bound rules out, prefetching blocks as far as the `later` page."""
    sketch, masks, blocks = worker.sketch, visit.masks, visit.blocks
    channels = sketch.probe.channels
    size = 3 * channels * sketch.layout.segments * BLOCK_ROWS
    fix_levels(sketch, outline_of(worker.catalog, visit.page, channels)[0], visit.limit, True)
    while blocks:
        block = lowest_bit(blocks)
        blocks &= blocks - 1
        ahead = visit.fine + lowest_bit(blocks) * size if blocks else visit.fine + block * size
        if not blocks and later.blocks:
            ahead = later.fine + lowest_bit(later.blocks) * size
        live, corners = np.int64(masks[block]), offset(visit.corners, block * BLOCK_ROWS)
        masks[block] = pass_fine(sketch, visit.fine + block * size, corners, live, ahead)
        worker.refiner.counters.pruned_two_pass += bit_count(live) - bit_count(masks[block])


@routine(apart=True)
def _scan(worker: Worker) -> None:
    """Visit pages in turn. One that passes the coarse bounds waits for the next, to hide memory's delay."""
    catalog, plan, sketch, best = worker.catalog, worker.plan, worker.sketch, worker.refiner.best
    waiting, visit = worker.first_visit, worker.second_visit
    waiting.blocks, coming = 0, atomic_add(plan, "taken", 1)
    fruitless = turn = pruned = 0
    while coming < plan.count or waiting.blocks:
        layout = catalog.layouts[catalog.pages[plan.pages[minimum(coming, plan.count - 1)]].layout]
        alike, visit.blocks = layout.span == sketch.probe.span and layout.length == sketch.probe.length, 0
        if coming < plan.count and (alike or not waiting.blocks):
            if not alike:
                work_off(worker, 0)
                aim_sketch(sketch, layout)
            visit.page, bound = plan.pages[coming], plan.bounds[coming]
            visit.limit = cutoff(sketch.probe, best.threshold)
            coming, count = atomic_add(plan, "taken", 1), open_rows(catalog, plan, visit.page, visit.masks)
            resting, turn = fruitless >= _PATIENCE and turn % _REST > 0, turn + 1
            if bound > visit.limit:
                worker.refiner.counters.pruned_box += count
            elif count and catalog.use_summaries and visit.limit < math.inf and not resting:
                wanted = coming < plan.count and plan.bounds[coming] <= visit.limit
                ahead = known_address(catalog, plan.pages[coming], 0) if wanted else 0
                _sift_coarsely(worker, visit, ahead + SUMMARY_PADDING if ahead else 0)
            elif count:
                read_rows(worker, visit.page, visit.masks)
            if not visit.blocks:
                fruitless = fruitless if resting else 0
                continue
        if waiting.blocks:
            _sift_finely(worker, waiting, visit)
            sifted = worker.refiner.counters.pruned_paa + worker.refiner.counters.pruned_two_pass
            fruitless, pruned = fruitless + 1 if sifted - pruned < _FEW_ROWS else 0, sifted
            read_rows(worker, waiting.page, waiting.masks)
        waiting, visit = visit, waiting
    work_off(worker, 0)


@kernel
def search_pages(worker_address: int, role: int) -> None:
    """Do one thread's part in a search.

    For one query, one thread takes the LEAD and plans, and others that share its plan and collector
    JOIN the scan. In a BATCH each thread has its own, and answers whole queries.
    """
    worker = _worker_at(worker_address)
    queries, probe, best = worker.queries, worker.sketch.probe, worker.refiner.best
    query = atomic_add(queries, "taken", 1) if role == BATCH else 0
    while query < queries.count:
        start, stop = queries.starts[query], queries.starts[query + 1]
        set_query(probe, address(offset(queries.values, start * probe.channels)), stop - start)
        if role == BATCH:
            best.count, best.threshold = 0, math.inf
            best.ids = offset(queries.ids, query * best.k)
            best.distances = offset(queries.distances, query * best.k)
        if role == JOIN:
            while not atomic_add(queries, "planned", 0):  # Waking from sleep would take about as long.
                spend(worker.refiner.poller, 32)
        else:
            plan_search(worker)
            atomic_add(queries, "planned", 1)
        _scan(worker)
        query = atomic_add(queries, "taken", 1) if role == BATCH else queries.count
