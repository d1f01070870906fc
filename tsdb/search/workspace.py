"""The working memory of searches over one index, which takes longer to make than a small search to run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.collector import Collector
from tsdb.kernels.knn.index_view import IndexView
from tsdb.kernels.knn.page_order import PageOrder, new_page_order
from tsdb.kernels.knn.worker import Queries, Worker, new_worker
from tsdb.series import Series

QueryBatch = Sequence[Series] | NDArray[Any]

KEPT_VALUES = 1 << 15  # Memory for more values or matches than this is not kept between searches.


class Workspace:
    """Serves queries of up to `size` points, one search at a time."""

    def __init__(self, index: IndexView, size: int, longest: int, channels: int) -> None:
        self.size = size
        self.worth_keeping = max(size, longest) * channels <= KEPT_VALUES
        self.queries = Queries()
        self._index, self._longest, self._channels = index, longest, channels
        self._one_query = np.empty(size * channels)
        self._workers: list[Worker] = []
        self._orders: list[PageOrder] = []
        self._best, self._best_room = Collector(), 0

    def serves(self, size: int) -> bool:
        return size <= self.size

    def collector(self, k: int, threshold: float, enough: float) -> Collector:
        """An empty one, good until the next call."""
        if k > self._best_room:
            self._best.allocate(distances=k, ids=k, starts=k)
            self._best_room = k
            self.worth_keeping &= k <= KEPT_VALUES
        self._best.k, self._best.count, self._best.threshold, self._best.enough = k, 0, threshold, enough
        return self._best

    def share_query(self, query: Series, best: Collector, threads: int) -> list[Worker]:
        """Workers for one query, with one order of pages and one collector between them."""
        if self.queries.values is not self._one_query:  # Pointing a field costs more than this test.
            self.queries.point(values=self._one_query, starts=np.zeros(2, np.int64))
        self._one_query[: query.size] = query.reshape(-1)
        self.queries.starts[-1] = len(query)
        self.queries.count, self.queries.ordered = 1, 0
        workers = self._hire(threads)
        for worker in workers:
            if worker.refiner.best is not best:
                worker.order, worker.refiner.best = self._orders[0], best
        return workers

    def share_batch(
        self,
        queries: QueryBatch,
        ids: NDArray[np.int64],
        distances: NDArray[np.float64],
        threads: int,
        enough: float,
    ) -> list[Worker]:
        """Workers that take queries in turn, and collect each one's matches in a row of the arrays."""
        if isinstance(queries, np.ndarray):
            values = np.ascontiguousarray(queries, np.float64)
            starts = np.arange(len(queries) + 1) * queries.shape[1]
        else:
            values = np.concatenate(queries, dtype=np.float64)
            starts = np.cumsum([0, *map(len, queries)])
        self.queries.point(
            count=len(queries), taken=0, values=values, starts=starts, ids=ids, distances=distances
        )
        self.worth_keeping &= max(values.size, ids.size) <= KEPT_VALUES
        workers, k = self._hire(threads), ids.shape[1]
        for worker, order in zip(workers, self._orders):
            worker.order, worker.refiner.best = (
                order,
                Collector(k=k, enough=enough, starts=np.zeros(k, np.int64)),
            )
        return workers

    def _new_worker(self) -> Worker:
        return new_worker(self.size, self._longest, self._channels)

    def _hire(self, count: int) -> list[Worker]:
        while len(self._workers) < count:
            worker = self._new_worker()
            worker.point(index=self._index, queries=self.queries)
            self._workers.append(worker)
            self._orders.append(new_page_order(self._index.capacity))
        return self._workers[:count]
