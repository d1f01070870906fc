"""Nearest rows under SBD."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.collector import Collector, offer_row
from tsdb.kernels.knn.search import JOIN, LEAD
from tsdb.kernels.knn.shift_search import new_shift_worker, search_shifts
from tsdb.kernels.knn.worker import Worker
from tsdb.kernels.shapes.correlation import Floats, peaks, spectra, units
from tsdb.search.candidates import Selection
from tsdb.search.index_cache import Index, IndexCache
from tsdb.search.io_log import LogEntry
from tsdb.search.threads import Brake, restart, run_together, sum_counters
from tsdb.search.workspace import Workspace
from tsdb.series import Series
from tsdb.store.collection import Collection, Ids, RowArrays

_VALUES_PER_THREAD = 1 << 19
_LEAST_SIFTED = 128  # Fewer rows are measured sooner than the query is made ready for their summaries.
_LONG_VALUES = 1 << 17  # Rows too long for pages are read about so many values at a time.


class _ShiftWorkspace(Workspace):
    def serves(self, size: int) -> bool:
        return size == self.size

    def _new_worker(self) -> Worker:
        return new_shift_worker(self.size, self._channels)


def nearest_by_sbd(
    indexes: IndexCache, collection: Collection, query: Series, k: int, among: Ids | None, log: LogEntry
) -> tuple[Ids, NDArray[np.float64], Ids]:
    """Ids, distances and shifts. `among` is as in `SearchOptions`, and its rows have the query's shape."""
    index, unit = indexes.take(collection), units(query[None])
    selection = index.everything if among is None else index.candidates.among(among)
    workspace = index.workspace(len(query), _ShiftWorkspace)
    best = workspace.collector(min(k, selection.rows + len(selection.recordings)), np.inf, 0.0)
    if selection.rows < max(_LEAST_SIFTED, 2 * k):
        selection = selection._replace(use_summaries=False)
    for lot in index.lots(selection):
        log.add(_search_pages(index, lot, workspace, unit, best))
    if len(selection.recordings):
        _search_recordings(collection, selection.recordings, unit, best, log)
    order = np.lexsort((best.ids[: best.count], best.distances[: best.count]))
    found = best.ids[order], best.distances[order], best.starts[order]
    indexes.give_back(collection, index)
    return found


def _search_pages(
    index: Index, selection: Selection, workspace: Workspace, unit: Floats, best: Collector
) -> dict[str, int]:
    runner, spectrum = index.collection.store.runner, spectra(unit)
    threads = min(runner.threads, 1 + selection.rows * unit.size // _VALUES_PER_THREAD)
    workers, brake = workspace.share_query(unit[0], best, threads), Brake(runner)
    jobs: list[Any] = []
    for worker in workers:
        worker.refiner.probe.point(query=unit, spectrum=spectrum)
        restart(worker.refiner, brake.for_others if jobs else brake.for_caller)
        jobs.append(functools.partial(search_shifts, worker.address, JOIN if jobs else LEAD))
    index.run(selection, functools.partial(run_together, runner, brake, jobs))
    return sum_counters([worker.refiner for worker in workers]) | {"candidates": selection.rows}


def _search_recordings(
    collection: Collection, rows: Ids, unit: Floats, best: Collector, log: LogEntry
) -> None:
    spectrum = spectra(unit)

    def measure(block: RowArrays) -> dict[str, int]:
        heights, lags = peaks(units(block.values), spectrum)
        for row, height, lag in zip(block.ids.tolist(), heights[:, 0].tolist(), lags[:, 0].tolist()):
            offer_row(best.address, 1.0 - height, row, lag)
        return {"candidates": len(lags), "series_read": len(lags), "bytes_read": block.values.nbytes}

    blocks = collection.blocks(rows, 8 * max(_LONG_VALUES // (8 * unit.size), 1))
    for counts in collection.store.runner.map(measure, blocks):
        log.add(counts)
