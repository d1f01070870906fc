"""DTW as a *measure*: all that the search over pages needs to know of a distance. shifting.py is another.

A worker names its measure, so each kernel is compiled with one alone. Both have these routines:

    set_query, cutoff              take a query; turn a threshold into the limit for its bounds
    is_aimed, aim_summary          prepare for one layout of page,
    scale_to_page                  and then for one page and limit
    bound_box, score_seeds         say where to look first
    pass_coarse, pass_fine         clear rows by their summaries. The first leaves notes for the second
    admit, finish                  measure the rest, and offer them to the collector
"""

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Masks, Singles, local, prefetch
from tsdb.kernels.compiler.vectors import Vector, at_most, rows, store
from tsdb.kernels.dtw.finalists import are_due, measure_finalists
from tsdb.kernels.dtw.probe import cutoff
from tsdb.kernels.dtw.probe import set_query as set_probe
from tsdb.kernels.dtw.refine import Refiner
from tsdb.kernels.dtw.refine import admit as admit_candidate
from tsdb.kernels.dtw.refine import finish as finish_stages
from tsdb.kernels.knn.query_summary import QuerySummary, aim_summary, is_aimed, scale_to_page
from tsdb.kernels.knn.summary_bounds import bound_box, bound_coarse, bound_corners, pass_fine
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS

__all__ = ["aim_summary", "bound_box", "cutoff", "is_aimed", "pass_fine", "scale_to_page"]


@routine(forceinline=True)
def set_query(query: QuerySummary, values: int, size: int) -> None:
    set_probe(query.probe, values, size)


@routine(forceinline=True)
def score_seeds(query: QuerySummary, block: int, ahead: int) -> Vector:
    return bound_coarse(query, block, True, ahead)


@routine(forceinline=True)
def pass_coarse(
    query: QuerySummary, coarse: int, ends: int, masks: Masks, notes: Singles, ahead: int
) -> None:
    """By LB_PAA and the corners. The notes are the corners' excess for each row."""
    layout, bounds = query.layout, rows(local(PAGE_ROWS, np.float32), 0, BLOCK_ROWS)
    for block in range(PAGE_BLOCKS):
        if masks[block]:
            at = block * layout.coarse_bytes
            bounds[block] = bound_coarse(query, coarse + at, False, ahead + at)
            masks[block] &= at_most(bounds[block], 1)
            if masks[block] and query.probe.corners:
                prefetch(ends + block * layout.end_bytes, layout.end_bytes)
    for block in range(PAGE_BLOCKS):
        if masks[block]:
            corners = bound_corners(query, ends + block * layout.end_bytes)
            store(notes, block * BLOCK_ROWS, corners)
            masks[block] &= at_most(bounds[block] + corners, 1)


@routine(forceinline=True)
def admit(refiner: Refiner, values: int, length: int, moments: Doubles, row: int, start: int) -> None:
    admit_candidate(refiner, values, length, moments, row, start)
    if are_due(refiner.finalists):
        measure_finalists(refiner.finalists, refiner.probe, refiner.best)


@routine(forceinline=True)
def finish(refiner: Refiner) -> None:
    finish_stages(refiner)
    if refiner.finalists.count:
        measure_finalists(refiner.finalists, refiner.probe, refiner.best)
