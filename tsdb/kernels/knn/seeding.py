"""The start of a search over pages: a first threshold from the likeliest rows, then the pages to visit."""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    local,
    lowest_bit,
    offset,
)
from tsdb.kernels.compiler.vectors import at_most, maximum, minimum, store
from tsdb.kernels.dtw.probe import cutoff
from tsdb.kernels.dtw.quantize_query import LANES
from tsdb.kernels.knn.index_view import block_count, outline_of
from tsdb.kernels.knn.page_order import MOST_SEEDS, open_rows, rank_pages, walk_tree
from tsdb.kernels.knn.query_summary import aim_sketch, fix_levels
from tsdb.kernels.knn.summary_bounds import bound_coarse
from tsdb.kernels.knn.worker import Worker, read_rows, read_summary, work_off
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS

_SEED_PAGES = 8
_DIVE_PAGES = 51  # One node's worth: a smaller tree has nothing to prune before its pages are ranked.
_SEEDS_AT_ONCE = 64
_AHEAD_BYTES = 2048


@routine(apart=True)
def _seed(worker: Worker, ranked: int) -> None:
    """Try first the rows of the best pages whose summaries look most like the query's."""
    catalog, plan, sketch = worker.catalog, worker.plan, worker.sketch
    channels, layout = sketch.probe.channels, sketch.layout
    room = minimum(
        minimum(worker.refiner.best.k + 2 + LANES, _SEEDS_AT_ONCE) // LANES * LANES,
        MOST_SEEDS - plan.seed_count,
    )
    seeds, scores = offset(plan.seeds, plan.seed_count), local(_SEEDS_AT_ONCE, np.float32)
    masks, block_scores = local(PAGE_BLOCKS, np.uint32), local(BLOCK_ROWS, np.float32)
    pages, count, worst = minimum(ranked, _SEED_PAGES) if room else 0, 0, np.float32(np.inf)
    unit = 0.0
    for visit in range(pages):
        page = plan.pages[plan.count + visit]
        if not open_rows(catalog, plan, page, masks):
            continue
        scales = outline_of(catalog, page, channels)[0]
        unit = unit if unit else maximum(scales[1] * scales[1], 1e-300)
        fix_levels(sketch, scales, unit, False)
        coarse = read_summary(worker, page)
        for block in range(block_count(catalog.pages[page])):
            means = coarse + block * channels * layout.coarse_segments * BLOCK_ROWS
            distances = bound_coarse(sketch, means, True, means + _AHEAD_BYTES)
            store(block_scores, 0, distances)
            wanted = np.int64(masks[block]) & at_most(distances, worst)
            while wanted:
                lane = lowest_bit(wanted)
                count = minimum(count + 1, room)
                at = count - 1
                while at and scores[at - 1] > block_scores[lane]:
                    scores[at], seeds[at] = scores[at - 1], seeds[at - 1]
                    at -= 1
                scores[at], seeds[at] = block_scores[lane], page * PAGE_ROWS + block * BLOCK_ROWS + lane
                if count == room:
                    worst = scores[count - 1]
                wanted &= (wanted - 1) & at_most(distances, worst)

    for visit in range(pages):
        page = plan.pages[plan.count + visit]
        for block in range(PAGE_BLOCKS):
            masks[block] = 0
        for seed in range(count):
            if seeds[seed] // PAGE_ROWS == page:
                plan.seeded[page] = 1
                masks[seeds[seed] % PAGE_ROWS // BLOCK_ROWS] |= 1 << seeds[seed] % BLOCK_ROWS
        read_rows(worker, page, masks)
    plan.seed_count += count
    work_off(worker, 0)


@routine(apart=True)
def plan_search(worker: Worker) -> None:
    catalog, plan, sketch, best = worker.catalog, worker.plan, worker.sketch, worker.refiner.best
    probe, counters = sketch.probe, worker.refiner.counters
    for seed in range(plan.seed_count):
        plan.seeded[plan.seeds[seed] // PAGE_ROWS] = 0
    plan.count = plan.taken = plan.seed_count = 0
    nearest = 0
    while nearest + 1 < catalog.layout_count and catalog.layouts[nearest].length < probe.size:
        nearest += 1
    for turn in range(catalog.layout_count):
        layout = (nearest + turn) % catalog.layout_count
        aim_sketch(sketch, catalog.layouts[layout])
        seeding = catalog.use_summaries and best.threshold == math.inf
        dive = seeding and catalog.use_tree and catalog.page_count > _DIVE_PAGES
        while True:
            limit = cutoff(probe, best.threshold)
            reached = walk_tree(catalog, plan, sketch, layout, limit, dive, counters)
            ranked, pruned = rank_pages(catalog, plan, sketch, reached, limit)
            if seeding:
                _seed(worker, ranked)
            if not dive:
                break
            dive = False
        plan.count += ranked
        counters.pruned_box += pruned
