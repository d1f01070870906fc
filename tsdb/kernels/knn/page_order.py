"""Which pages to visit, and in what order: the R-tree by MINDIST, then each page's box."""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Bytes,
    Doubles,
    Ints,
    Masks,
    Struct,
    bit_count,
    call_python,
    float_order,
    local,
    lowest_bit,
    offset,
    struct,
)
from tsdb.kernels.compiler.vectors import at_most, convert, load, maximum, minimum, multiply_add, splat, store
from tsdb.kernels.dtw.refine import Counters
from tsdb.kernels.knn.index_view import LEAF, UNREAD, Catalog, outline_of
from tsdb.kernels.knn.query_summary import Sketch
from tsdb.kernels.knn.summary_bounds import bound_box
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS, TREE_DIMENSIONS

CELL_LANES = 16
MOST_SEEDS = 256


@struct
class Plan(Struct):
    """The pages to visit, which a search's threads take in turn."""

    count: int
    taken: int
    pages: Ints
    bounds: Doubles
    # Rows tried first, to set a threshold; as page * PAGE_ROWS + slot.
    seeds: Ints
    seed_count: int
    seeded: Bytes  # Whether each page has any.
    # Scratch:
    reached: Ints
    reached_bounds: Doubles
    ranks: Ints
    buckets: Ints
    stack: Ints


def new_plan(pages: int) -> Plan:
    plan = Plan()
    plan.allocate(
        pages=pages, bounds=pages, seeds=MOST_SEEDS, seeded=pages,
        reached=pages, reached_bounds=pages, ranks=pages, buckets=pages + 1, stack=pages + 1,
    )  # fmt: skip
    return plan


@routine
def open_rows(catalog: Catalog, plan: Plan, page: int, masks: Masks) -> int:
    """Write which rows of a page are candidates not yet tried as seeds, and count them."""
    store(masks, 0, load(catalog.live, page * PAGE_BLOCKS, PAGE_BLOCKS))
    if plan.seeded[page]:
        for seed in range(plan.seed_count):
            if plan.seeds[seed] // PAGE_ROWS == page:
                slot = plan.seeds[seed] % PAGE_ROWS
                masks[slot // BLOCK_ROWS] &= ~(1 << slot % BLOCK_ROWS)
    count = 0
    for block in range(PAGE_BLOCKS):
        count += bit_count(masks[block])
    return count


@routine
def walk_tree(
    catalog: Catalog, plan: Plan, sketch: Sketch, layout: int, limit: float, dive: bool, counters: Counters
) -> int:
    """Gather the pages of one layout within the squared MINDIST `limit`, and count them.

    A `dive` follows only the child with the nearest centre, to find a first threshold cheaply.
    """
    reached = 0
    for at in range(catalog.listed_count):
        if catalog.pages[catalog.listed[at]].layout == layout:
            plan.reached[reached] = catalog.listed[at]
            reached += 1
    remoteness = local(CELL_LANES, np.float64)
    plan.stack[0], depth = 0, catalog.use_tree
    while depth:
        depth -= 1
        node = plan.stack[depth]
        if catalog.child_count[node] == UNREAD:
            call_python(catalog.read_node, node)
        counters.rtree_nodes += 1
        first = catalog.first_child[node]
        stop, nearest = first + catalog.child_count[node], math.inf
        for start in range(first, stop, CELL_LANES):
            bound = apart = splat(0.0, CELL_LANES)
            for dimension in range(TREE_DIMENSIONS):
                probe = offset(sketch.tree, 4 * dimension)
                low = convert(
                    load(catalog.boxes, 2 * dimension * catalog.cell_pitch + start, CELL_LANES), np.float64
                )
                high = load(catalog.boxes, (2 * dimension + 1) * catalog.cell_pitch + start, CELL_LANES)
                gap = maximum(maximum(low - probe[1], probe[0] - convert(high, np.float64)), 0.0)
                bound = multiply_add(gap * probe[3], gap, bound)
                gap = (low + convert(high, np.float64)) * 0.5 - probe[2]
                apart = multiply_add(gap, gap, apart)
            store(remoteness, 0, apart)
            within = at_most(bound, limit) & ((1 << minimum(stop - start, CELL_LANES)) - 1)
            while within:
                cell = start + lowest_bit(within)
                within &= within - 1
                if catalog.child_count[cell] == LEAF:
                    if catalog.pages[catalog.first_child[cell]].layout == layout:
                        plan.reached[reached] = catalog.first_child[cell]
                        reached += 1
                elif not dive:
                    plan.stack[depth] = cell
                    depth += 1
                elif remoteness[cell - start] < nearest:
                    plan.stack[0], depth, nearest = cell, 1, remoteness[cell - start]
    return reached


@routine
def rank_pages(catalog: Catalog, plan: Plan, sketch: Sketch, reached: int, limit: float) -> tuple[int, int]:
    """Put the gathered pages whose boxes pass `limit` after the plan's, nearest centre first.

    Many pages tie at a bound of 0, so the centre is the better guide. Returns their count, and the
    number of rows in the others.
    """
    masks = local(PAGE_BLOCKS, np.uint32)
    kept = pruned = most = 0
    least = float_order(math.inf)
    for at in range(reached):
        page = plan.reached[at]
        bound = remoteness = 0.0
        if catalog.use_summaries:
            scales, box = outline_of(catalog, page, sketch.probe.channels)
            bound, remoteness = bound_box(sketch, scales, box)
        if bound > limit:
            pruned += open_rows(catalog, plan, page, masks)
            continue
        rank = float_order(remoteness + 1e-300)
        plan.reached[kept], plan.reached_bounds[kept], plan.ranks[kept] = page, bound, rank
        plan.buckets[kept] = 0
        least, most = minimum(least, rank), maximum(most, rank)
        kept += 1

    # A counting sort on the logarithm: the order need only be nearly right.
    width = (most - least) // maximum(kept, 1) + 1
    for at in range(kept):
        plan.ranks[at] = (plan.ranks[at] - least) // width
        plan.buckets[plan.ranks[at]] += 1
    start = plan.count
    for bucket in range(kept):
        start, plan.buckets[bucket] = start + plan.buckets[bucket], start
    for at in range(kept):
        place = plan.buckets[plan.ranks[at]]
        plan.buckets[plan.ranks[at]] += 1
        plan.pages[place], plan.bounds[place] = plan.reached[at], plan.reached_bounds[at]
    return kept, pruned
