"""What discords and motifs share: the windows that they compare, and the threads that scan them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.kernels.compiler.interrupts import Poller
from tsdb.kernels.dtw.collector import new_collector
from tsdb.kernels.profile.strip import Strip, clear_quiet, new_strip
from tsdb.kernels.windows.scan import new_scanner
from tsdb.runner import Runner
from tsdb.search.io_log import LogEntry
from tsdb.search.threads import Brake, prepare, run_together, sum_counters
from tsdb.store.collection import Ids
from tsdb.store.definition import Settings

Flags = NDArray[np.bool_]
Report = Callable[[float], None]  # Takes the share of the work that is done.

# A window and its neighbour, by their positions in the strip.
PAIR = np.dtype(
    [("distance", np.float64), ("position", np.int64), ("neighbor", np.int64), ("size", np.int64)]
)


class Question(NamedTuple):
    """Parts of rows laid end to end, and how their windows of any size are compared."""

    values: NDArray[np.float64]  # With the margins that `padded` gives.
    edges: Ids  # Where each part starts, and where the last ends.
    settings: Settings
    band: Band
    runner: Runner
    log: LogEntry
    min_deviation: float = 0.0
    normal_stops: Ids | None = None  # In each part, what is before this is normal, and the rest is scored.

    def strip(self, size: int) -> Strip:
        return new_strip(self.values, size, self.settings.mode)

    def within(self, size: int, firsts: Ids, stops: Ids) -> Flags:
        """Which windows lie wholly in one of some disjoint ranges."""
        steps, fits = np.zeros(self.edges[-1] - size + 2, np.int8), stops - firsts >= size
        steps[firsts[fits]] += 1
        steps[stops[fits] - size + 1] -= 1
        return np.cumsum(steps[:-1], dtype=np.int8).view(np.bool_)

    def eligible(self, strip: Strip) -> Flags:
        """Which windows lie in one part and move enough."""
        flags = self.within(strip.size, self.edges[:-1], self.edges[1:])
        if self.min_deviation:
            poller, moments = Poller(poll=self.runner.poll), np.empty(2 * strip.channels)
            clear_quiet(strip.address, self.min_deviation, flags, moments, poller.address)
        return flags


def flat_windows(strip: Strip) -> Flags:
    """Which windows are constant in every channel."""
    changes = np.zeros(len(strip.values), np.int32)
    np.cumsum((strip.values[1:] != strip.values[:-1]).any(axis=1), out=changes[1:])
    flat: Flags = changes[strip.size - 1 :] == changes[: strip.windows]
    return flat


def overlapping(position: int, size: int) -> slice:
    """The windows that share a point with this one."""
    return slice(max(position - size + 1, 0), position + size)


class NeighborScan:
    """A scanner for each thread, which keeps the one nearest window. The first is the caller's."""

    def __init__(self, question: Question, size: int, threads: int) -> None:
        self._question = question
        self.scanners = [new_scanner(size, question.settings.channels) for _ in range(threads)]
        for scanner in self.scanners:
            scanner.refiner.best = new_collector(1, math.inf)

    def run(self, jobs: Sequence[Callable[[], Any]], poll: Callable[[int], None]) -> None:
        """Run a job for each scanner, and log what they count."""
        question, refiners = self._question, [scanner.refiner for scanner in self.scanners]
        brake = Brake(question.runner)
        for number, refiner in enumerate(refiners):
            prepare(refiner, question.settings, question.band, brake.for_others if number else poll)
        try:
            run_together(question.runner, brake, jobs)
        finally:
            refiners[0].poller.poll = None  # It refers to all the memory, which would wait for a collection.
        question.log.add(sum_counters(refiners))
