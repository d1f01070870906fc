"""The start of a search over pages: a first threshold from the likeliest rows, then the pages to visit."""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import local, lowest_bit, offset
from tsdb.kernels.compiler.vectors import at_most, lane, maximum, minimum
from tsdb.kernels.dtw.collector import has_enough, offer
from tsdb.kernels.dtw.quantize_query import LANES
from tsdb.kernels.knn.index_view import outline_of
from tsdb.kernels.knn.page_order import open_rows, rank_pages, walk_tree
from tsdb.kernels.knn.reading import read_head, read_rows, refine_records, want_head, want_rows
from tsdb.kernels.knn.worker import MOST_SEEDS, Worker
from tsdb.kernels.pages.format import BLOCK_ROWS, HEAD_AT, PAGE_BLOCKS

_SEED_PAGES = 8
_SEED_WORDS = _SEED_PAGES * PAGE_BLOCKS
_DIVE_PAGES = 51  # One node's worth: a smaller tree has nothing to prune before its pages are ranked.
_AHEAD_BYTES = 2048


@routine(apart=True)
def _seed(worker: Worker, ranked: int) -> int:
    """Refine the rows of the best pages whose summaries look most like the query's, and count them."""
    index, order, query, seeds = worker.index, worker.order, worker.query, worker.seeds
    best, masks = worker.refiner.best, local(PAGE_BLOCKS, np.uint32)
    # There is no threshold until k rows are measured. A few more, in whole vectors, tighten it.
    missing = best.k - best.count if best.k <= MOST_SEEDS else 0
    wanted = maximum(missing, minimum(best.k, BLOCK_ROWS))
    seeds.k = minimum((wanted + 2 + LANES) // LANES * LANES, MOST_SEEDS)
    seeds.count, seeds.threshold = 0, math.inf
    pages = minimum(ranked, _SEED_PAGES)

    for turn in range(order.count, order.count + pages):
        if open_rows(index, order, order.pages[turn], masks):
            want_head(worker, order.pages[turn])

    unit = 0.0  # Of the scores, which must be one for all pages: the first one's squared step.
    for turn in range(order.count, order.count + pages):
        page = order.pages[turn]
        if not open_rows(index, order, page, masks):
            continue
        scales, _ = outline_of(index, page, query.probe.channels)
        unit = unit if unit else maximum(scales.step * scales.step, 1e-300)
        worker.measure.scale_to_page(query, scales, unit, False)
        coarse = read_head(index, page) + HEAD_AT
        for block in range(PAGE_BLOCKS):
            if masks[block]:
                means = coarse + block * query.layout.coarse_bytes
                scores = worker.measure.score_seeds(query, means, means + _AHEAD_BYTES)
                likely = np.int64(masks[block]) & at_most(scores, seeds.threshold)
                while likely:
                    row = lowest_bit(likely)
                    offer(seeds, np.float64(lane(scores, row)), page, block * BLOCK_ROWS + row)
                    likely &= (likely - 1) & at_most(scores, seeds.threshold)

    chosen = local(_SEED_WORDS, np.uint32)
    for turn in range(pages):
        page, masks = order.pages[order.count + turn], offset(chosen, turn * PAGE_BLOCKS)
        untried = offset(order.untried, page * PAGE_BLOCKS)
        open_rows(index, order, page, untried)
        order.seeded[page] = 1
        for block in range(PAGE_BLOCKS):
            masks[block] = 0
        for seed in range(seeds.count):
            if seeds.ids[seed] == page:
                block, bit = seeds.starts[seed] // BLOCK_ROWS, 1 << seeds.starts[seed] % BLOCK_ROWS
                masks[block] |= bit
                untried[block] &= ~bit
        want_rows(worker, page, masks)
    for turn in range(pages):
        read_rows(worker, order.pages[order.count + turn], offset(chosen, turn * PAGE_BLOCKS))
    refine_records(worker, 0)
    return seeds.count


@routine(apart=True)
def seed_and_order(worker: Worker) -> None:
    """Fill the worker's page order, layout by layout from the one nearest the query's length."""
    index, order, query, best = worker.index, worker.order, worker.query, worker.refiner.best
    counters = worker.refiner.counters
    order.count = order.taken = 0
    seeded = order.seeded
    for page in range(index.capacity):
        seeded[page] = 0
    nearest = 0
    while nearest + 1 < index.layout_count and index.layouts[nearest].length < query.probe.size:
        nearest += 1

    passed = 0  # Rows that the tree let through.
    for turn in range(index.layout_count):
        layout = (nearest + turn) % index.layout_count
        worker.measure.aim_summary(query, index.layouts[layout])
        seeding = index.use_summaries and best.threshold == math.inf
        # The tree can prune only by a threshold, so seeds from a dive come before the full walk.
        dive = seeding and index.use_tree and index.stored_count > _DIVE_PAGES and best.k <= MOST_SEEDS
        while True:
            limit = worker.measure.cutoff(query.probe, best.threshold)
            reached = walk_tree(index, order, query, layout, limit, dive, counters)
            ranked, kept_rows, pruned_rows = rank_pages(index, order, worker.measure, query, reached, limit)
            seeded = _seed(worker, ranked) if seeding else 0
            if not dive or has_enough(best):
                break
            passed += seeded
            dive = False
        order.count += ranked
        counters.pruned_box += pruned_rows
        passed += kept_rows + pruned_rows
    if index.use_tree:  # What lies under a pruned node is never read, so count what came out of the walk.
        counters.pruned_tree += index.rows - passed
