"""The best non-overlapping windows that match a pattern inside longer rows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.collector import Collector, new_collector
from tsdb.search.greedy import NO_MATCHES, Greedy, Overlap, joined
from tsdb.search.io_log import LogEntry
from tsdb.search.sweeping import Crew, Pattern
from tsdb.search.tapes import Reels
from tsdb.store.collection import Collection
from tsdb.store.spans import Spans

_LOT_VALUES = 1 << 23
_MOST_WITNESSES = 1024  # Keeping k far-apart windows costs time in k for each one offered.
_SORTED_AT_ONCE = 1 << 15


class Wanted(NamedTuple):
    k: int | None  # None for every match.
    max_distance: float
    overlap: float  # The share of the shorter of two matches that may lie in the other.


def find(
    collection: Collection, spans: Spans, pattern: Pattern, wanted: Wanted, log: LogEntry
) -> NDArray[Any]:
    """Matches, best first: each window that overlaps no better match in its row by more than is allowed."""
    with log:
        lengths = pattern.lengths
        spans = spans.at_least(lengths[0])
        sizes = spans.sizes
        counts = [int(np.maximum(sizes - (length - 1), 0).sum()) for length in lengths]
        log.add({"candidates": sum(counts)})
        if wanted.k == 0 or not counts[0]:
            return NO_MATCHES
        reels = Reels(collection, spans, _LOT_VALUES // collection.settings.channels, lengths[-1] - 1, log)
        crew = Crew(collection, pattern, counts[0])
        matches = _Search(collection, crew, reels, wanted, Overlap(wanted.overlap, lengths)).run()
        log.add(crew.dismiss())
        return matches


class _Search:
    def __init__(
        self, collection: Collection, crew: Crew, reels: Reels, wanted: Wanted, overlap: Overlap
    ) -> None:
        self._runner, self._crew, self._reels, self._overlap = collection.store.runner, crew, reels, overlap
        self._k, self._max_distance, _ = wanted
        self._witnesses = wanted.k if wanted.k and wanted.k <= _MOST_WITNESSES else 0

    def run(self) -> NDArray[Any]:
        if self._witnesses:
            # The matches within any distance are the first of all the matches, so k within the guess are the
            # answer. There are fewer only if a window that the scout missed displaces two that it found.
            guess = self._guess()
            if guess < self._max_distance and len(matches := self._within(guess)) == self._k:
                return matches
        return self._within(self._max_distance)

    def _collector(self, threshold: float) -> Collector:
        self._crew.collect_in(best := new_collector(self._witnesses, threshold, self._overlap.reach))
        return best

    def _guess(self) -> float:
        """The distance of the k-th match among the windows that a scout finds likeliest."""
        crew, k, best, found = self._crew, self._witnesses, self._collector(self._max_distance), NO_MATCHES
        for reel in self._reels:
            crew.cover(reel.tape, reel.owned)
            likely, leeway = crew.scout(2 * k + 2, self._reels.read_ahead)
            # They go alone first, which sets a threshold for the windows about them.
            firsts = np.concatenate([likely, np.maximum(likely - leeway, 0)])
            crew.assign(
                reel.tape, firsts, np.concatenate([likely + 1, np.minimum(likely + leeway, reel.owned)])
            )
            found = joined([found, *(part for part, _ in self._sweeps())])
            found = found[found["distance"] <= best.threshold]
            self._runner.poll()
        return self._overlap.kth_distance(found, k) if len(found) else math.inf

    def _sweeps(self) -> Iterator[tuple[NDArray[Any], int | None]]:
        left: int | None = 0
        while left is not None:
            found, left = self._crew.sweep(self._reels.read_ahead)
            yield found, left

    def _within(self, distance: float) -> NDArray[Any]:
        runner, greedy, total = (
            self._runner,
            Greedy(self._overlap, self._k, self._collector(distance)),
            self._reels.points,
        )
        last, done = NO_MATCHES, 0
        for reel in self._reels:
            self._crew.cover(reel.tape, reel.owned)
            for found, left in self._sweeps():
                reached = reel.owned if left is None else left
                if done + reached == total:
                    last = found
                else:
                    greedy.add(found, *reel.place_after(reached - 1))
                runner.report("dtw_find", done + reached, total)
            done += reel.owned
        if greedy.size + len(last) > _SORTED_AT_ONCE:  # A sort cannot be stopped, but waiting for one can.
            return runner.result(runner.submit(greedy.finish, last))
        return greedy.finish(last)
