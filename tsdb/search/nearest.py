"""Nearest rows and rows within a distance, for one query or a batch."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.kernels.dtw.collector import Collector
from tsdb.kernels.knn.page_order import new_plan
from tsdb.kernels.knn.search import BATCH, JOIN, LEAD, search_pages
from tsdb.kernels.knn.worker import Queries, Worker, new_worker
from tsdb.kernels.normalize import normalized
from tsdb.search import pairs
from tsdb.search.index_cache import Index, Selection, index_of
from tsdb.search.io_log import Entry
from tsdb.search.threads import Brake, prepare, run_together, sum_counters
from tsdb.series import Series
from tsdb.store.collection import Collection, Ids

Matches = tuple[Ids, NDArray[np.float64]]

_KEPT_VALUES = 1 << 15  # Working memory for longer series is not kept between searches.
_MERGE_SHARE = 16  # Matches are sorted again once they have grown by one part in so many.
_VALUES_PER_THREAD = 1 << 19  # Waking a thread for fewer candidate values costs more than it saves.


@dataclass(frozen=True)
class Search:
    collection: Collection
    band: Band
    log: Entry
    among: NDArray[np.int64] | None = None  # The ids and the places of the only candidates.
    scan: bool = False  # Use neither the tree nor the summaries.

    def nearest(self, query: Series, k: int, max_distance: float = math.inf) -> Matches:
        """The best `k` rows within `max_distance`, by distance and then id."""
        with self.log:
            index, selection = self._select([len(query)])
            found = np.empty(0, np.int64), np.empty(0)
            if k and selection.rows:
                found = self._nearest_in_pages(index, selection, query, min(k, selection.rows), max_distance)
            if k and len(selection.recordings):
                found = self._add_recordings(found, selection.recordings, query, k, max_distance)
            return found

    def nearest_each(self, queries: Sequence[Series] | NDArray[Any], k: int) -> Matches:
        """The best `k` rows for each query, as two arrays with a row for each."""
        with self.log:
            index, selection = self._select(set(map(len, queries)))
        width = min(k, selection.rows + len(selection.recordings))
        ids, distances = np.empty((len(queries), width), np.int64), np.empty((len(queries), width))
        if not ids.size:
            return ids, distances
        if len(selection.recordings) or len(queries) < self.collection.store.runner.threads:
            for number, query in enumerate(queries):
                ids[number], distances[number] = self.nearest(query, width)
            return ids, distances
        with self.log:
            self._batch_in_pages(index, selection, queries, ids, distances)
            if width == 1:
                return ids, distances
            order = np.lexsort((ids, distances))
            return np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1)

    def _select(self, sizes: Any) -> tuple[Index, Selection]:
        index = index_of(self.collection)
        if self.band.slope:
            lengths = self.collection.lengths(None if self.among is None else self.among[0])
            for size in sizes:
                for length in filter(None, lengths):
                    self.band.check_lengths(size, length, f"the query and a row of {self.collection.name!r}")
        if self.among is not None:
            return index, index.select(*self.among)
        return index, index.without_tree() if self.scan else index.everything

    def _nearest_in_pages(
        self, index: Index, selection: Selection, query: Series, k: int, max_distance: float
    ) -> Matches:
        runner = self.collection.store.runner
        threads = min(runner.threads, 1 + selection.rows * query.size // _VALUES_PER_THREAD)
        with self._crew(index, selection, [query], threads) as (crew, workers, brake):
            best = crew.collector(k)
            best.k, best.count, best.threshold, best.lock = k, 0, max_distance, 0
            for worker in workers:
                worker.plan, worker.refiner.best = crew.plans[0], best
            roles = [LEAD, *[JOIN] * (threads - 1)]
            run_together(
                runner, brake, [functools.partial(search_pages, w.address, r) for w, r in zip(workers, roles)]
            )
            found = best.ids[: best.count].copy(), best.distances[: best.count].copy()
        if len(found[0]) > _KEPT_VALUES:  # A sort cannot be stopped, but waiting for one can.
            return runner.result(runner.submit(_ranked, *found))
        return _ranked(*found)

    def _batch_in_pages(
        self, index: Index, selection: Selection, queries: Any, ids: Ids, distances: NDArray[np.float64]
    ) -> None:
        runner, width = self.collection.store.runner, ids.shape[1]
        index.read_whole_tree()
        with self._crew(index, selection, queries, runner.threads) as (crew, workers, brake):
            crew.queries.point(ids=ids, distances=distances)
            for worker, plan in zip(workers, crew.plans):
                best = Collector(k=width)
                best.point(starts=np.zeros(width, np.int64))
                worker.plan = plan
                worker.refiner.point(best=best)

            def report(_: int) -> None:
                runner.report("knn", min(crew.queries.taken, len(ids)), len(ids))

            workers[0].refiner.poller.poll = report
            run_together(
                runner, brake, [functools.partial(search_pages, worker.address, BATCH) for worker in workers]
            )

    @contextmanager
    def _crew(
        self, index: Index, selection: Selection, queries: Any, threads: int
    ) -> Iterator[tuple["_Crew", list[Worker], Brake]]:
        """Workers ready for these queries, with the pages pinned. What they count goes to the log."""
        settings, store, catalog = self.collection.settings, self.collection.store, index.catalog
        size = queries.shape[1] if isinstance(queries, np.ndarray) else max(map(len, queries))
        # Taken until the search has ended well, so that a signal handler's search cannot share it and an
        # interrupted one cannot leave it half used.
        self.collection.search_index, crew = None, index.crew
        if crew is None or crew.size < size:
            crew = _Crew(index, size)
        crew.take(queries)
        workers, brake = crew.workers(threads), Brake(store.runner)
        for worker in workers:
            poll: Callable[..., Any] = brake.for_caller if worker is workers[0] else brake.for_others
            prepare(worker.refiner, settings, self.band, settings.itemsize, poll)
        if index.selected is not selection:
            catalog.point(listed=selection.listed, live=selection.live)
            index.selected = selection
        catalog.listed_count, catalog.use_tree = len(selection.listed), selection.use_tree
        catalog.use_summaries = not self.scan

        with store.pin() if index.stored_count else nullcontext() as pin:
            catalog.read_node = index.read_node
            catalog.fetch = functools.partial(index.fetch, pin)  # type: ignore[arg-type]
            catalog.directory = pin.directory_address if pin else 0
            try:
                yield crew, workers, brake
            finally:  # Or the index would keep the pin, and itself, alive.
                catalog.read_node = catalog.fetch = workers[0].refiner.poller.poll = None

        counts = sum_counters([worker.refiner for worker in workers])
        candidates = selection.rows * len(queries)
        seen = counts["pruned_box"] + counts["pruned_paa"] + counts["pruned_two_pass"] + counts["series_read"]
        self.log.add({**counts, "candidates": candidates, "pruned_tree": candidates - seen})
        small = max(size * len(queries), index.longest) * settings.channels <= _KEPT_VALUES
        index.crew = crew if small else None  # It holds on to a batch's queries and answers.
        self.collection.search_index = index

    def _add_recordings(
        self, found: Matches, rows: Ids, query: Series, k: int, max_distance: float
    ) -> Matches:
        """Rows too long for pages fill the lanes alone, so each is a task of its own."""
        collection, runner = self.collection, self.collection.store.runner
        mode, brake = collection.settings.mode, Brake(runner)
        query, poll = normalized(query, mode), brake.for_others if runner.threads > 1 else brake.for_caller
        ids, distances = found

        def measure(values: Series) -> float | None:
            limit = distances[k - 1] if len(distances) >= k else max_distance
            values = normalized(values, mode)
            if limit < math.inf and pairs.lb_keogh(query, values, self.band) > limit * (1 + 1e-6) + 1e-150:
                return None
            return pairs.distance(query, values, self.band, poll, limit)

        def read(row: int) -> Any:
            values: Any = collection.read(row)
            chunks = len(values) // collection.recordings.chunk_length
            self.log.add(
                {"candidates": 1, "series_read": 1, "pages_read": chunks, "bytes_read": values.nbytes}
            )
            return values

        def merged() -> Matches:
            ranked = _ranked(np.r_[ids, np.array(list(new), np.int64)], np.r_[distances, list(new.values())])
            return ranked[0][:k], ranked[1][:k]

        new: dict[int, float] = {}
        for number, distance in enumerate(runner.map(measure, map(read, rows.tolist()), brake.pull)):
            self.log.add({"pruned_keogh" if distance is None else "dtw_computed": 1})
            if distance is not None and distance <= max_distance:
                new[rows[number]] = distance
            if len(new) > len(ids) // _MERGE_SHARE:
                (ids, distances), new = merged(), {}
        return merged() if new else (ids, distances)


class _Crew:
    """Working memory for searches of one index, with queries of up to `size` points."""

    def __init__(self, index: Index, size: int) -> None:
        self.size, self.queries = size, Queries()
        self.plans: list[Any] = []
        self._catalog, self._capacity = index.catalog, index.capacity
        self._shape = size, index.longest, index.collection.settings.channels
        self._workers: list[Worker] = []
        self._single = Queries()
        self._single.allocate(values=size * self._shape[2], starts=2)
        self._best, self._best_room = Collector(), 0

    def workers(self, count: int) -> list[Worker]:
        while len(self._workers) < count:
            self._workers.append(worker := new_worker(*self._shape))
            self.plans.append(new_plan(self._capacity))
            worker.point(catalog=self._catalog, queries=self.queries)
        return self._workers[:count]

    def take(self, queries: Any) -> None:
        target = self.queries
        target.count, target.taken, target.planned = len(queries), 0, 0
        if len(queries) == 1:
            single = self._single
            single.values[: queries[0].size] = queries[0].reshape(-1)
            single.starts[1] = len(queries[0])
            target.values, target.starts = single.values, single.starts
        elif isinstance(queries, np.ndarray):
            starts = np.arange(len(queries) + 1) * queries.shape[1]
            target.point(values=np.ascontiguousarray(queries, np.float64), starts=starts)
        else:
            starts = np.cumsum([0, *map(len, queries)])
            target.point(values=np.concatenate(queries, dtype=np.float64), starts=starts)

    def collector(self, k: int) -> Collector:
        if k <= self._best_room:
            return self._best
        best = Collector()
        best.allocate(distances=k, ids=k, starts=k)
        if k <= _KEPT_VALUES:
            self._best, self._best_room = best, k
        return best


def _ranked(ids: Ids, distances: NDArray[np.float64]) -> Matches:
    order = np.lexsort((ids, distances))
    return ids[order], distances[order]
