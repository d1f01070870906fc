"""Nearest rows and rows within a distance, for one query or a batch."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller
from tsdb.kernels.dtw import pairs
from tsdb.kernels.dtw.collector import Collector, offer_row
from tsdb.kernels.knn.search import BATCH, JOIN, LEAD, search_pages
from tsdb.kernels.knn.worker import Worker
from tsdb.kernels.normalize import normalized
from tsdb.search import crowds
from tsdb.search.candidates import Selection
from tsdb.search.index_cache import Index, IndexCache
from tsdb.search.io_log import LogEntry
from tsdb.search.options import SearchOptions
from tsdb.search.ranking import Matches, ranked
from tsdb.search.threads import Brake, prepare, run_together, sum_counters
from tsdb.search.workspace import KEPT_VALUES, QueryBatch
from tsdb.series import Series
from tsdb.store.collection import Collection, Ids

_VALUES_PER_THREAD = 1 << 19  # Waking a thread for fewer candidate values costs more than it saves.


@dataclass
class Search:
    indexes: IndexCache
    collection: Collection
    options: SearchOptions
    log: LogEntry
    enough: float = 0.0  # A search may end with any k rows nearer than this.
    reports: bool = True  # Whether a batch tells of its progress.

    def nearest(self, query: Series) -> Matches:
        """The best k rows within `max_distance`, by distance and then id."""
        with self.log:
            self._check_lengths([len(query)])
            index = self.indexes.take(self.collection)
            found = self._one(index, index.select(self.options), query)
            self.indexes.give_back(self.collection, index)
            return found

    def nearest_each(self, queries: QueryBatch) -> Matches:
        """The best k rows for each query, at any distance, as two arrays with a row for each."""
        with self.log:
            self._check_lengths(set(map(len, queries)))
            index = self.indexes.take(self.collection)
            found = self._each(index, index.select(self.options), queries)
            self.indexes.give_back(self.collection, index)
            return found

    def _check_lengths(self, sizes: Iterable[int]) -> None:
        band = self.options.band
        if band.slope:
            lengths = self.collection.lengths(self.options.among)
            for size in sizes:
                for length in filter(None, lengths):
                    band.check_lengths(size, length, f"the query and a row of {self.collection.name!r}")

    def _most_matches(self, selection: Selection) -> int:
        candidates = selection.rows + len(selection.recordings)
        return candidates if self.options.k is None else min(self.options.k, candidates)

    def _one(self, index: Index, selection: Selection, query: Series) -> Matches:
        if not (k := self._most_matches(selection)):
            return np.empty(0, np.int64), np.empty(0)
        runner, workspace = self.collection.store.runner, index.workspace(len(query))
        best = workspace.collector(k, self.options.max_distance, self.enough)
        for lot in index.lots(selection):
            threads = min(runner.threads, 1 + lot.rows * query.size // _VALUES_PER_THREAD)
            workers = workspace.share_query(query, best, threads)
            self._search_pages(index, lot, workers, [LEAD, *[JOIN] * (threads - 1)], runner.poll)
        if len(selection.recordings):
            self._search_recordings(selection.recordings, query, best)
        found = best.ids[: best.count], best.distances[: best.count]
        if best.count > KEPT_VALUES:  # A sort cannot be stopped, but waiting for one can.
            return runner.result(runner.submit(ranked, *found))
        return ranked(*found)

    def _each(self, index: Index, selection: Selection, queries: QueryBatch) -> Matches:
        runner, k = self.collection.store.runner, self._most_matches(selection)
        ids, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        if not ids.size:
            return ids, distances
        if len(selection.recordings) or len(queries) < runner.threads:
            for number, query in enumerate(queries):
                ids[number], distances[number] = self._one(index, selection, query)
            return ids, distances
        first, *others = index.lots(selection)
        ids, distances = self._each_in(index, first, queries)
        for lot in others:
            more_ids, more_distances = self._each_in(index, lot, queries)
            ids, distances = ranked(np.hstack([ids, more_ids]), np.hstack([distances, more_distances]))
            ids, distances = ids[:, :k].copy(), distances[:, :k].copy()
        return ids, distances

    def _each_in(self, index: Index, selection: Selection, queries: QueryBatch) -> Matches:
        """Through the index or, where that proves to leave too many rows, in crowds."""
        total, read = len(queries), self.log.fields["series_read"]
        if not crowds.can_serve(index, selection, self.options, queries):
            return self._each_by_index(index, selection, queries, self._reporter(0, total))
        pilots, rest = queries[: crowds.PILOTS], queries[crowds.PILOTS :]
        first = self._each_by_index(index, selection, pilots, self._reporter(0, total))
        share = (self.log.fields["series_read"] - read) / (len(pilots) * selection.rows)
        report, k = self._reporter(len(pilots), total), self._most_matches(selection)
        if crowds.is_quicker(share, len(rest)):
            others = crowds.nearest_in_crowds(index, selection, rest, k, self.enough, self.log, report)
        else:
            others = self._each_by_index(index, selection, rest, report)
        return np.vstack([first[0], others[0]]), np.vstack([first[1], others[1]])

    def _reporter(self, before: int, total: int) -> Callable[[int], None]:
        """What to poll with how many queries are done, not counting those `before`."""
        runner = self.collection.store.runner
        return lambda done: runner.report("knn", before + done, total) if self.reports else runner.poll()

    def _each_by_index(
        self, index: Index, selection: Selection, queries: QueryBatch, report: Callable[[int], None]
    ) -> Matches:
        """With each thread answering whole queries."""
        runner, k = self.collection.store.runner, self._most_matches(selection)
        ids, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        index.read_whole_tree()
        size = queries.shape[1] if isinstance(queries, np.ndarray) else max(map(len, queries))
        workspace = index.workspace(size)
        workers = workspace.share_batch(queries, ids, distances, runner.threads, self.enough)

        def poll(_: int) -> None:
            report(min(workspace.queries.taken, len(queries)))

        self._search_pages(index, selection, workers, [BATCH] * len(workers), poll)
        workers[0].refiner.poller.poll = None  # Or the cache would keep all that `poll` refers to.
        return ranked(ids, distances) if k > 1 else (ids, distances)

    def _search_pages(
        self,
        index: Index,
        selection: Selection,
        workers: list[Worker],
        roles: list[int],
        poll: Callable[..., Any],
    ) -> None:
        """Run the first worker on this thread, where it calls `poll`, and log what they all count."""
        settings, runner = self.collection.settings, self.collection.store.runner
        brake, own = Brake(runner), workers[0]
        for worker in workers:
            worker_poll = poll if worker is own else brake.for_others
            prepare(worker.refiner, settings, self.options.band, worker_poll)
        jobs = [functools.partial(search_pages, worker.address, role) for worker, role in zip(workers, roles)]
        index.run(selection, functools.partial(run_together, runner, brake, jobs))
        counts = sum_counters([worker.refiner for worker in workers])
        counts["candidates"] = selection.rows * own.queries.count
        self.log.add(counts)

    def _search_recordings(self, rows: Ids, query: Series, best: Collector) -> None:
        """Rows too long for pages would fill the lanes alone, so each is a task of its own, in float64."""
        collection, band, runner = self.collection, self.options.band, self.collection.store.runner
        query, brake = normalized(query, collection.settings.mode), Brake(runner)
        poll = brake.for_others if runner.threads > 1 else brake.for_caller

        def read(row: int) -> tuple[int, Series]:
            values: Any = collection.read(row)
            chunks = len(values) // collection.recordings.chunk_length
            self.log.add(
                {"candidates": 1, "series_read": 1, "pages_read": chunks, "bytes_read": values.nbytes}
            )
            return row, values

        def measure(candidate: tuple[int, Series]) -> str:
            row, values = candidate
            values = normalized(values, collection.settings.mode)
            # No term of the bound is more than its cell of the path, so only the two sums round apart:
            # each by 2**-53 a term, and by less than 1e-150 in all where squares underflow.
            margin = 1 + (query.size + values.size) * 2.0**-52
            if (
                best.threshold < math.inf
                and pairs.lb_keogh(query, values, band) > best.threshold * margin + 1e-150
            ):
                return "pruned_keogh"
            offer_row(
                best.address, pairs.distance(query, values, band, Poller(poll=poll), best.threshold), row, 0
            )
            return "dtw_computed"

        for counter in runner.map(measure, map(read, rows.tolist()), brake.pull):
            self.log.add({counter: 1})
