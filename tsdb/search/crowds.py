"""Batches of Euclidean queries that the index hardly helps, answered by reading each row once for many."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tsdb.kernels.knn.crowd import MOST_VALUES, new_crowd
from tsdb.kernels.knn.crowd_search import new_crowd_worker, search_for_crowd
from tsdb.search.candidates import Selection
from tsdb.search.index_cache import Index
from tsdb.search.io_log import LogEntry
from tsdb.search.options import SearchOptions
from tsdb.search.ranking import Matches, ranked
from tsdb.search.threads import Brake, run_together, sum_counters
from tsdb.search.workspace import QueryBatch

PILOTS = 6  # So many queries go through the index first, to show what share of the rows it leaves.
_FEWEST, _MOST = 16, 512  # Queries in a crowd.
_LEAST_WORK = 1 << 27  # Values compared. The index gets through fewer in about 10 ms, whatever it leaves.
# Against reading a row for one query: what it costs to make it ready for a crowd, and then for each query.
_ROW_COST, _PAIR_COST = 4.0, 0.05


def can_serve(index: Index, selection: Selection, options: SearchOptions, queries: QueryBatch) -> bool:
    values = queries[0].size
    return (
        len(queries) >= PILOTS + _FEWEST
        and values <= MOST_VALUES
        and len(queries) * selection.rows * values >= _LEAST_WORK
        and not options.band.slope
        and options.band.width(index.longest, index.longest) == 1
        and len({index.shortest, index.longest, *map(len, queries)}) == 1
    )


def is_quicker(share_read: float, count: int) -> bool:
    """Than an index that leaves this share of the rows to each of `count` queries."""
    return share_read > _PAIR_COST + _ROW_COST / min(count, _MOST)


def nearest_in_crowds(
    index: Index, selection: Selection, queries: QueryBatch, k: int, enough: float, log: LogEntry,
    report: Callable[[int], None],
) -> Matches:  # fmt: skip
    """`report` is told how many queries' worth is done, and may raise to stop the work."""
    runner, mode = index.collection.store.runner, index.collection.settings.mode
    ids, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
    # In the order of their packing, ever nearer rows might come for a long while, and each be measured.
    pages = np.random.default_rng(0).permutation(index.pages_of(selection))
    selection = selection._replace(listed=pages, use_tree=False)

    def search(first: int, stop: int) -> None:
        crowd = new_crowd(
            np.asarray(queries[first:stop]), mode, ids[first:stop], distances[first:stop], enough
        )
        workers, brake = [new_crowd_worker(index.view, crowd) for _ in range(runner.threads)], Brake(runner)
        tiles: list[Any] = [worker.refiner for worker in workers]
        tiles[0].poller.poll = lambda _: report(
            first + crowd.count * min(crowd.taken, len(pages)) // len(pages)
        )
        for tile in tiles[1:]:
            tile.poller.poll = brake.for_others
        jobs = [functools.partial(search_for_crowd, worker.address) for worker in workers]
        index.run(selection, functools.partial(run_together, runner, brake, jobs))
        log.add(sum_counters(tiles) | {"candidates": selection.rows * crowd.count})

    crowds = -(-len(queries) // _MOST)
    for number in range(crowds):
        search(number * len(queries) // crowds, (number + 1) * len(queries) // crowds)
    return ranked(ids, distances)
