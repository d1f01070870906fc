"""The best non-overlapping windows of a query's length inside longer rows."""

import itertools
import math
import queue
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.collector import Collector, new_collector
from tsdb.kernels.dtw.refine import Refiner
from tsdb.kernels.windows.non_overlapping import CERTAIN, take_greedily
from tsdb.kernels.windows.scan import Scanner, aim_scanner, new_scanner, scan_windows
from tsdb.kernels.windows.survey import Survey, cover, new_survey
from tsdb.search.io_log import LogEntry
from tsdb.search.options import SearchOptions
from tsdb.search.threads import Brake, prepare, sum_counters
from tsdb.series import Series
from tsdb.store.collection import Collection, Ids
from tsdb.store.schema import RECORDING

MATCH = np.dtype([("distance", np.float64), ("id", np.int64), ("start", np.int64)])
_NO_MATCHES = np.empty(0, MATCH)

_STRETCH_VALUES = 1 << 16
_MOST_WITNESSES = 1024  # Keeping k far-apart windows costs time in k for each one offered.
_SEED_STEP = 16
_MOST_SEED_LOTS = 32


class Stretch(NamedTuple):
    """Consecutive windows of one row."""

    row: int
    first: int
    windows: int
    values: Series


def find(collection: Collection, query: Series, options: SearchOptions, log: LogEntry) -> NDArray[Any]:
    """Matches, best first: each window that overlaps no better match in its row by more than `overlap`."""
    size, settings, runner = len(query), collection.settings, collection.store.runner
    k, among = options.k, options.among_ids
    spacing = max(1, math.ceil(size * (1 - Fraction(str(options.overlap)))))
    witnesses = k if k is not None and k <= _MOST_WITNESSES else 0
    best, brake = new_collector(witnesses, options.max_distance, spacing), Brake(runner)
    poll = brake.for_others if runner.threads > 1 else brake.for_caller
    refiners: list[Refiner] = []
    idle: queue.SimpleQueue[tuple[Scanner, Survey]] = queue.SimpleQueue()

    def equip() -> tuple[Scanner, Survey]:
        """Working memory for one thread."""
        scanner, survey = new_scanner(*query.shape), new_survey(size, settings.channels, settings.mode)
        refiners.append(scanner.refiner)
        prepare(scanner.refiner, settings, options.band, poll)
        scanner.refiner.best = best
        aim_scanner(scanner, query, survey)
        return scanner, survey

    def search(lot: list[Stretch], step: int = 1) -> tuple[list[Stretch], NDArray[Any]]:
        try:
            scanner, survey = idle.get_nowait()
        except queue.Empty:
            scanner, survey = equip()
        matches = [_search_stretch(scanner, survey, stretch, step) for stretch in lot]
        idle.put((scanner, survey))
        return lot, np.concatenate(matches)

    with log:
        total = sum(
            int((lengths[lengths >= size] - size + 1).sum())
            for _, lengths in collection.scan("tsdb_length", among)
        )
        log.add({"candidates": total})
        if k == 0:
            return _NO_MATCHES
        if witnesses:  # A sparse sweep first, so that the full one begins with a tight threshold.
            count = min(1 + size * size // 16384, _MOST_SEED_LOTS)  # The dearer a DTW, the more it repays.
            sample = itertools.islice(_lots(collection, size, among, log), count)
            for _ in runner.map(lambda lot: search(lot, _SEED_STEP), sample, brake.pull):
                pass
            brake.release()
        greedy, done = _Greedy(spacing, k, best), 0
        for lot, matches in runner.map(search, _lots(collection, size, among, log), brake.pull):
            greedy.add(matches, lot[-1].row, lot[-1].first + lot[-1].windows)
            done += sum(stretch.windows for stretch in lot)
            runner.report("dtw_find", done, total)
        log.add(sum_counters(refiners))
        return runner.result(runner.submit(greedy.finish))  # It may sort millions of matches.


def _search_stretch(scanner: Scanner, survey: Survey, stretch: Stretch, step: int) -> NDArray[Any]:
    distances = scan_windows(scanner, cover(survey, stretch.values), stretch.row, stretch.first, step)
    (starts,) = (distances >= 0).nonzero()
    if not len(starts):
        return _NO_MATCHES
    matches = np.empty(len(starts), MATCH)
    matches["distance"], matches["id"] = distances[starts], stretch.row
    matches["start"] = stretch.first + starts
    return matches


def _lots(collection: Collection, size: int, among: Ids | None, log: LogEntry) -> Iterator[list[Stretch]]:
    """Every window, in order, in lots worth a thread's while."""
    lot, values = [], 0
    for stretch in _stretches(collection, size, among, log):
        lot.append(stretch)
        values += stretch.values.size
        if values >= _STRETCH_VALUES:
            yield lot
            lot, values = [], 0
    if lot:
        yield lot


def _stretches(collection: Collection, size: int, among: Ids | None, log: LogEntry) -> Iterator[Stretch]:
    windows = max(_STRETCH_VALUES // collection.settings.channels, 2 * size)
    chunk = collection.recordings.chunk_length
    for piece in collection.scan("tsdb_place, tsdb_length", among, 4096):
        for row, place, length in piece[:, piece[2] >= size].T.tolist():
            for first in range(0, length - size + 1, windows):
                stop = min(first + windows + size - 1, length)
                values = collection.read_at(row, place, length, first, stop)
                pages = (
                    min(-(-stop // chunk), length // chunk) - first // chunk
                    if place == RECORDING
                    else int(place > 0)
                )
                log.add({"pages_read": pages, "bytes_read": values.nbytes})
                yield Stretch(row, first, len(values) - size + 1, values)


class _Greedy:
    """The best-first pass, done as windows arrive in order, so that only undecided ones are kept."""

    def __init__(self, spacing: int, k: int | None, best: Collector) -> None:
        self._spacing, self._k, self._best = spacing, k, best
        self._open = [_NO_MATCHES]  # What the last pass left undecided, then what has come since.
        self._arrived = 0
        self._taken: list[NDArray[Any]] = []
        self._taken_count = 0

    def add(self, matches: NDArray[Any], row: int, frontier: int) -> None:
        """Take the windows found up to the start `frontier` of `row`."""
        if not len(matches):
            return
        self._open.append(matches)
        self._arrived += len(matches)
        if self._arrived < len(self._open[0]):  # Down a slope nothing settles, so passes must grow rarer.
            return
        waiting = self._waiting()
        ids, starts = waiting["id"], waiting["start"]
        marks = self._marks(waiting, int(((ids != row) | (starts + self._spacing <= frontier)).sum()))
        settled = np.flatnonzero(marks == CERTAIN)  # Each settles everything before it.
        cut = 0
        if len(settled):
            last = settled[-1]
            self._keep(waiting[: last + 1][marks[: last + 1] > 0])
            cut = last + np.count_nonzero(
                (ids[last:] == ids[last]) & (starts[last:] < starts[last] + self._spacing)
            )
        self._open, self._arrived = [waiting[cut:]], 0

    def _waiting(self) -> NDArray[Any]:
        waiting, self._open = np.concatenate(self._open), []
        return waiting[waiting["distance"] <= self._best.threshold]

    def _marks(self, windows: NDArray[Any], complete: int) -> NDArray[np.int8]:
        marks, order = np.zeros(len(windows), np.int8), np.argsort(windows["distance"], kind="stable")
        take_greedily(windows["id"].copy(), windows["start"].copy(), order, self._spacing, complete, marks)
        return marks

    def _keep(self, matches: NDArray[Any]) -> None:
        self._taken.append(matches)
        self._taken_count += len(matches)
        if self._k is not None and self._taken_count >= 2 * self._k:
            self._taken, self._taken_count = [self._ranked()], self._k
            # No window worse than k certain matches matters. A lost race here only loosens the threshold.
            self._best.threshold = min(self._best.threshold, self._taken[0]["distance"][-1])

    def _ranked(self) -> NDArray[Any]:
        taken = np.concatenate([_NO_MATCHES, *self._taken])
        return taken[np.argsort(taken["distance"], kind="stable")[: self._k]]

    def finish(self) -> NDArray[Any]:
        waiting = self._waiting()
        self._taken.append(waiting[self._marks(waiting, len(waiting)) > 0])
        return self._ranked()
