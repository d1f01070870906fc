"""Which pages to visit, and in what order: the R-tree by MINDIST, then each page's box."""

import math
from typing import Any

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
    struct,
)
from tsdb.kernels.compiler.vectors import at_most, convert, load, maximum, minimum, multiply_add, splat, store
from tsdb.kernels.dtw.refine import Counters
from tsdb.kernels.knn.index_view import LEAF, ROOT, UNREAD, IndexView, outline_of
from tsdb.kernels.knn.query_summary import QuerySummary
from tsdb.kernels.pages.format import PAGE_BLOCKS, TREE_DIMENSIONS

CELL_LANES = 16  # Cells are bounded so many at a time, so the arrays of boxes have room for so many more.


@struct
class PageOrder(Struct):
    """The pages to visit, which a search's threads take in turn."""

    count: int
    taken: int
    pages: Ints
    bounds: Doubles
    seeded: Bytes  # Whether each page has given seeds,
    untried: Masks  # and if so which of its candidates are left.
    # Scratch:
    reached: Ints
    reached_bounds: Doubles
    ranks: Ints
    buckets: Ints
    stack: Ints


def new_page_order(pages: int) -> PageOrder:
    # Index.read_node lets no page be reached twice, and no tree have more nodes below its root than pages.
    order = PageOrder()
    order.allocate(
        pages=pages, bounds=pages, seeded=pages, untried=pages * PAGE_BLOCKS,
        reached=pages, reached_bounds=pages, ranks=pages, buckets=pages, stack=pages + 1,
    )  # fmt: skip
    return order


@routine
def open_rows(index: IndexView, order: PageOrder, page: int, masks: Masks) -> int:
    """Write which rows of a page are candidates not yet tried as seeds, and count them."""
    source = order.untried if order.seeded[page] else index.live
    store(masks, 0, load(source, page * PAGE_BLOCKS, PAGE_BLOCKS))
    count = 0
    for block in range(PAGE_BLOCKS):
        count += bit_count(masks[block])
    return count


@routine
def walk_tree(
    index: IndexView, order: PageOrder, query: QuerySummary, layout: int, limit: float, dive: bool,
    counters: Counters,
) -> int:  # fmt: skip
    """Gather the pages of one layout within the squared MINDIST `limit`, and count them.

    A `dive` follows only the child with the nearest centre, to find a first threshold cheaply.
    """
    reached = 0
    for at in range(index.listed_count):
        if index.pages[index.listed[at]].layout == layout:
            order.reached[reached] = index.listed[at]
            reached += 1
    remoteness = local(CELL_LANES, np.float64)
    order.stack[0] = ROOT
    depth = 1 if index.use_tree else 0
    while depth:
        depth -= 1
        node = order.stack[depth]
        if index.child_count[node] == UNREAD:
            call_python(index.read_node, node)
        counters.rtree_nodes += 1
        first = index.first_child[node]
        stop = first + index.child_count[node]
        nearest = math.inf
        for start in range(first, stop, CELL_LANES):
            bound = apart = splat(0.0, CELL_LANES)
            for dimension in range(TREE_DIMENSIONS):
                segment, lows = query.tree[dimension], 2 * dimension * index.cell_pitch + start
                low = convert(load(index.boxes, lows, CELL_LANES), np.float64)
                high = convert(load(index.boxes, lows + index.cell_pitch, CELL_LANES), np.float64)
                gap = maximum(maximum(low - segment.upper, segment.lower - high), 0.0)
                bound = multiply_add(gap * segment.width, gap, bound)
                gap = (low + high) * 0.5 - segment.mean
                apart = multiply_add(gap, gap, apart)
            store(remoteness, 0, apart)
            within = at_most(bound, limit) & ((1 << minimum(stop - start, CELL_LANES)) - 1)
            while within:
                cell = start + lowest_bit(within)
                within &= within - 1
                if index.child_count[cell] == LEAF:
                    if index.pages[index.first_child[cell]].layout == layout:
                        order.reached[reached] = index.first_child[cell]
                        reached += 1
                elif not dive:
                    order.stack[depth] = cell
                    depth += 1
                elif remoteness[cell - start] < nearest:
                    nearest = remoteness[cell - start]
                    order.stack[0] = cell
                    depth = 1
    return reached


@routine
def rank_pages(
    index: IndexView, order: PageOrder, measure: Any, query: QuerySummary, reached: int, limit: float
) -> tuple[int, int, int]:
    """Write the gathered pages whose boxes pass `limit` past the end of the order, nearest centre first.

    Many pages tie at a bound of 0, so the centre is the better guide. Returns their count, the number of
    open rows in them, and the number in the others.
    """
    masks = local(PAGE_BLOCKS, np.uint32)
    kept = kept_rows = pruned_rows = 0
    least, most = float_order(math.inf), 0
    for at in range(reached):
        page = order.reached[at]
        rows = open_rows(index, order, page, masks)
        bound = remoteness = 0.0
        if index.use_summaries:
            scales, box = outline_of(index, page, query.probe.channels)
            bound, remoteness = measure.bound_box(query, scales, box)
        if bound > limit:
            pruned_rows += rows
            continue
        rank = float_order(remoteness + 1e-300)
        order.reached[kept], order.reached_bounds[kept], order.ranks[kept] = page, bound, rank
        order.buckets[kept] = 0
        least, most = minimum(least, rank), maximum(most, rank)
        kept += 1
        kept_rows += rows

    # A counting sort on the logarithm, into as many buckets as pages: the order need only be nearly right.
    width = (most - least) // maximum(kept, 1) + 1
    for at in range(kept):
        order.ranks[at] = (order.ranks[at] - least) // width
        order.buckets[order.ranks[at]] += 1
    start = order.count
    for bucket in range(kept):
        size = order.buckets[bucket]
        order.buckets[bucket] = start
        start += size
    for at in range(kept):
        place = order.buckets[order.ranks[at]]
        order.buckets[order.ranks[at]] += 1
        order.pages[place], order.bounds[place] = order.reached[at], order.reached_bounds[at]
    return kept, kept_rows, pruned_rows
