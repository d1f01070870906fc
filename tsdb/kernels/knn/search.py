"""The search over pages: put them in order, then take each down the cascade of bounds."""

import math

import numpy as np

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    address,
    atomic_add,
    bit_count,
    call_python,
    local,
    lowest_bit,
    offset,
    struct_at,
)
from tsdb.kernels.compiler.vectors import maximum, minimum
from tsdb.kernels.dtw.collector import has_enough
from tsdb.kernels.knn.index_view import known_address, outline_of
from tsdb.kernels.knn.page_order import open_rows
from tsdb.kernels.knn.reading import (
    read_head,
    read_rows,
    refine_records,
    verify_fine,
    want_fine,
    want_head,
    want_rows,
)
from tsdb.kernels.knn.seeding import seed_and_order
from tsdb.kernels.knn.worker import PAGE_RING, Backoff, SiftedPage, Worker
from tsdb.kernels.pages.format import BLOCK_ROWS, HEAD_AT, PAGE_BLOCKS

LEAD, JOIN, BATCH = range(3)

# Where summaries rule nothing out, as on white noise, they only cost time. So after _PATIENCE pages
# in a row that each lose fewer than _FEW_ROWS to them, they are tried on one page in _REST.
_FEW_ROWS, _PATIENCE, _REST = 8, 3, 16
# While reads come from the disk, each step works this many pages behind the announcing of what it needs.
_MOST_LAG, _MOST_LAG_BYTES = PAGE_RING // 2 - 1, 8 << 20
# Whether they do is asked after so many pages, and then ever more rarely for as long as they do not.
_FIRST_ASKING, _COLD_ASKING, _RAREST_ASKING = 16, 32, 512
_COLD_PAGE_CYCLES = 1 << 19  # Waiting for the disk counts towards a poll too.
_worker_at = struct_at(Worker)


@routine(forceinline=True)
def _worth_sifting(backoff: Backoff) -> bool:
    backoff.pages += 1
    return backoff.fruitless < _PATIENCE or backoff.pages % _REST == 0


@routine(forceinline=True)
def _has_recovered(worker: Worker) -> bool:
    """Whether summaries are worth reading after all, for a page that was taken while they were not."""
    return bool(worker.index.use_summaries) and worker.backoff.fruitless < _PATIENCE


@routine(forceinline=True)
def _note_pruned(backoff: Backoff, pruned: int, left: int) -> None:
    backoff.fruitless = backoff.fruitless + 1 if left and pruned < _FEW_ROWS else 0


@routine(apart=True)
def _sift_coarsely(worker: Worker, sifted: SiftedPage, next_page: int) -> None:
    """Clear the rows that their coarse summaries rule out, prefetching the page at an address, if any."""
    query, layout, masks = worker.query, worker.query.layout, sifted.masks
    start, plan = read_head(worker.index, sifted.page), worker.index.pages[sifted.page].plan
    coarse, ends, sifted.fine = start + HEAD_AT, start + plan.ends_at, start + plan.fine_at
    ahead = next_page + HEAD_AT if next_page else coarse
    scales, _ = outline_of(worker.index, sifted.page, query.probe.channels)
    worker.measure.scale_to_page(query, scales, sifted.limit, False)
    worker.measure.pass_coarse(query, coarse, ends, masks, sifted.notes, ahead)
    left = 0
    for block in range(PAGE_BLOCKS):
        left += bit_count(masks[block])
        sifted.blocks |= (masks[block] != 0) << block
    worker.refiner.counters.pruned_paa += sifted.rows - left
    if not left:
        _note_pruned(worker.backoff, sifted.rows, left)
    spend(worker.refiner.poller, (PAGE_BLOCKS + 4 * bit_count(sifted.blocks)) * layout.coarse_bytes // 8)


@routine(apart=True)
def _sift_finely(worker: Worker, sifted: SiftedPage, later: SiftedPage) -> None:
    """Clear the rows that their fine summaries rule out. Blocks are prefetched up to the `later` page."""
    if not sifted.blocks:
        return
    query, masks, size = worker.query, sifted.masks, worker.query.layout.fine_bytes
    scales, _ = outline_of(worker.index, sifted.page, query.probe.channels)
    worker.measure.scale_to_page(query, scales, sifted.limit, True)
    left = 0
    while sifted.blocks:
        block = lowest_bit(sifted.blocks)
        sifted.blocks &= sifted.blocks - 1
        fine = sifted.fine + block * size
        coming = sifted if sifted.blocks else later
        ahead = coming.fine + lowest_bit(coming.blocks) * size if coming.blocks else fine
        live, notes = np.int64(masks[block]), offset(sifted.notes, block * BLOCK_ROWS)
        verify_fine(worker.index, sifted.page, size, block)
        masks[block] = worker.measure.pass_fine(query, fine, notes, live, ahead)
        worker.refiner.counters.pruned_two_pass += bit_count(live) - bit_count(masks[block])
        left += bit_count(masks[block])
    _note_pruned(worker.backoff, sifted.rows - left, left)


@routine(apart=True)
def _advance(worker: Worker, sifting: int, refining: int) -> None:
    """Move pages on until so many are left waiting for the two-pass bound, and so many for the refiner."""
    while True:
        if worker.passed - worker.left > refining:
            sifted = worker.sifted[worker.left % PAGE_RING]
            worker.left += 1
            read_rows(worker, sifted.page, sifted.masks)
        elif worker.entered - worker.passed > sifting:
            sifted = worker.sifted[worker.passed % PAGE_RING]
            worker.passed += 1
            _sift_finely(worker, sifted, worker.sifted[worker.passed % PAGE_RING])
            want_rows(worker, sifted.page, sifted.masks)
        else:
            return


@routine(forceinline=True)
def _begin_page(worker: Worker, turn: int, sift: bool, next_page: int, lag: int) -> None:
    """Drop the page by its box, or sift it coarsely, or send its rows on as they are."""
    index, order, sifted = worker.index, worker.order, worker.sifted[worker.entered % PAGE_RING]
    sifted.page = order.pages[turn]
    sifted.rows = open_rows(index, order, sifted.page, sifted.masks)
    sifted.limit = worker.measure.cutoff(worker.query.probe, worker.refiner.best.threshold)
    if order.bounds[turn] > sifted.limit:
        worker.refiner.counters.pruned_box += sifted.rows
    elif sifted.rows and sifted.limit < math.inf and (sift or _has_recovered(worker)):
        if not sift:
            want_head(worker, sifted.page)
        _sift_coarsely(worker, sifted, next_page)
        if sifted.blocks:
            want_fine(worker, sifted.page, sifted.fine, sifted.blocks)
            worker.entered += 1
            _advance(worker, maximum(lag, 1), lag)  # One at least, to prefetch it from memory meanwhile.
    elif sifted.rows:
        worker.entered += 1
        _advance(worker, 0, lag)


@routine(forceinline=True)
def _lag(worker: Worker, page: int, begun: int) -> int:
    """It starts small, because a page that is begun early is bounded by a looser threshold."""
    index, reads = worker.index, worker.reads
    reads.pages += 1
    if index.announcer and reads.pages >= maximum(reads.patience, _FIRST_ASKING):
        index.cold = call_python(index.is_cold, 0)
        reads.pages, reads.patience = (
            0,
            _COLD_ASKING if index.cold else minimum(4 * reads.pages, _RAREST_ASKING),
        )
    if not index.cold:
        return 0
    spend(worker.refiner.poller, _COLD_PAGE_CYCLES)
    plan = index.pages[page].plan
    return int(minimum(minimum(1 + _MOST_LAG_BYTES // (plan.rows * plan.stride), 1 + begun // 4), _MOST_LAG))


@routine(apart=True)
def _visit_pages(worker: Worker) -> None:
    """Take pages from the order until none is left.

    What a step needs of a page is asked for well before it, from the disk or at least from memory. So there
    are three queues: for the heads here, and for the fine summaries and the records in the worker's ring.
    """
    index, order, masks = worker.index, worker.order, local(PAGE_BLOCKS, np.uint32)
    turns, sifts = local(PAGE_RING, np.int64), local(PAGE_RING, np.int64)
    worker.backoff.pages = worker.backoff.fruitless = taken = begun = lag = 0
    while True:
        limit = worker.measure.cutoff(worker.query.probe, worker.refiner.best.threshold)
        while (
            taken - begun < 2 + 2 * lag and order.taken < order.count and not has_enough(worker.refiner.best)
        ):
            turn = atomic_add(order, "taken", 1)
            if turn < order.count:
                sift = index.use_summaries and order.bounds[turn] <= limit and _worth_sifting(worker.backoff)
                if sift and open_rows(index, order, order.pages[turn], masks):
                    want_head(worker, order.pages[turn])
                turns[taken % PAGE_RING], sifts[taken % PAGE_RING] = turn, sift
                taken += 1
        turn, sift = turns[begun % PAGE_RING], sifts[begun % PAGE_RING] != 0
        layout = (
            index.layouts[index.pages[order.pages[turn]].layout] if begun < taken else worker.query.layout
        )
        if begun == taken or not worker.measure.is_aimed(
            worker.query, layout
        ):  # All that waits needs the present aim.
            _advance(worker, 0, 0)
            refine_records(worker, 0)
            if begun == taken:
                return
            worker.measure.aim_summary(worker.query, layout)
        begun += 1
        next_page = 0
        if begun < taken and sifts[begun % PAGE_RING]:
            next_page = known_address(index, order.pages[turns[begun % PAGE_RING]], 0)
        lag = _lag(worker, order.pages[turn], begun)
        _begin_page(worker, turn, sift, next_page, lag)


@routine(forceinline=True)
def take_part(worker: Worker, role: int) -> None:
    """Do one thread's part in a search.

    For one query, one thread takes the LEAD and orders the pages, and others that share its order and
    collector JOIN in visiting them. In a BATCH each thread has its own, and answers whole queries.
    """
    queries, probe, best = worker.queries, worker.query.probe, worker.refiner.best
    worker.reads.pages = worker.reads.patience = 0
    number = atomic_add(queries, "taken", 1) if role == BATCH else 0
    while number < queries.count:
        start, stop = queries.starts[number], queries.starts[number + 1]
        worker.measure.set_query(
            worker.query, address(offset(queries.values, start * probe.channels)), stop - start
        )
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


@kernel
def search_pages(worker_address: int, role: int) -> None:
    take_part(_worker_at(worker_address), role)
