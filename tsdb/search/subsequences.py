"""The best non-overlapping windows that match a pattern inside longer rows."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.collector import new_collector
from tsdb.runner import Runner
from tsdb.search.greedy import NO_MATCHES, Greedy, Overlap
from tsdb.search.guessing import Guesser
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
        overlap, k, most = Overlap(wanted.overlap, lengths), wanted.k, wanted.max_distance
        # The matches within any distance are the first of them all, so k within a guess are the answer.
        guesses = Guesser(crew, reels, overlap, k, most) if k and k <= _MOST_WITNESSES else ()
        for guess in chain(filter(lambda guess: guess < most, guesses), [most]):
            matches = _within(collection.store.runner, crew, reels, overlap, k, guess)
            if len(matches) == k:
                break
        log.add(crew.dismiss())
        return matches


def _within(
    runner: Runner, crew: Crew, reels: Reels, overlap: Overlap, k: int | None, distance: float
) -> NDArray[Any]:
    crew.collect_in(best := new_collector(k if k and k <= _MOST_WITNESSES else 0, distance, overlap.reach))
    greedy, last, done = Greedy(overlap, k, best), NO_MATCHES, 0
    for reel in reels:
        crew.cover(reel.tape, reel.owned)
        for found, left in crew.sweeps(reels.read_ahead):
            reached = reel.owned if left is None else left
            if done + reached == reels.points:
                last = found
            else:
                greedy.add(found, *reel.place_after(reached - 1))
            runner.report("dtw_find", done + reached, reels.points)
        done += reel.owned
    if greedy.size + len(last) > _SORTED_AT_ONCE:  # A sort cannot be stopped, but waiting for one can.
        return runner.result(runner.submit(greedy.finish, last))
    return greedy.finish(last)
