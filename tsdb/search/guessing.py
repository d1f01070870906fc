"""Guesses at the distance of the k-th match, with which a sweep prunes well from its start."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.collector import new_collector
from tsdb.search.greedy import NO_MATCHES, Overlap, joined
from tsdb.search.sweeping import Crew
from tsdb.search.tapes import Reel, Reels
from tsdb.store.collection import Ids

# Costs are of refining, as multiples of the rest of a sweep. Scouting costs about a half.
_CHEAP = 0.6  # No better guess would repay the scouting.
_DEAR = 12  # Then a sweep that may find too few matches is a small stake.
_COST_OF_A_POINT = 0.2  # Of a window that is admitted, and again if it is warped.

_PILOT_FROM = 1 << 22  # Points. With fewer, a look at a part of them costs as much as it could save.
_PILOT_STEP = 16
_SAMPLE_FROM = 1 << 18
_SAMPLE_TASKS, _SAMPLE_WINDOWS = 32, 48
_NOMINATED_SHARE = 1 / 128  # Of the windows, at most.


class Guesser:
    def __init__(self, crew: Crew, reels: Reels, overlap: Overlap, k: int, max_distance: float) -> None:
        self._crew, self._reels, self._overlap, self._k, self._most = crew, reels, overlap, k, max_distance

    def __iter__(self) -> Iterator[float]:
        """Those worth a sweep, least first."""
        reels, guess = self._reels, self._most
        if reels.points >= _PILOT_FROM:
            guess = self._scout([reels.first()], guess, _PILOT_STEP) if guess == math.inf else guess
            if self._cost(guess) < _CHEAP:
                yield guess
                return
        guess = self._scout(reels, guess)
        # The scout may have missed rare events. If so they are far nearer than what it found.
        cost = self._cost(guess) if reels.points >= _SAMPLE_FROM else 0
        if _DEAR < cost < math.inf and self._cost(guess / 2) < cost / _DEAR:
            yield guess / 2
        yield guess

    def _scout(self, reels: Iterable[Reel], guess: float, step: int = 1) -> float:
        """Lower a guess to the k-th match among the likeliest windows of every `step`-th task."""
        crew, k, found = self._crew, self._k, NO_MATCHES
        for reel in reels:
            crew.cover(reel.tape, reel.owned, step)
            likely, rough = crew.scout(2 * k + 2, self._reels.read_ahead)
            # A vibration is placed only to within a good part of its length.
            affordable = int(reel.owned / step * _NOMINATED_SHARE / (2 * len(likely) + 1))
            leeway = max(rough, min(crew.lengths[0] // 4, affordable))
            about = np.maximum(likely - leeway, 0), np.minimum(likely + leeway, reel.owned)
            for firsts, stops in (likely, likely + 1), about:  # The first sets a threshold for the second.
                found = joined([found[found["distance"] <= guess], self._within(guess, reel, firsts, stops)])
                guess = min(guess, self._overlap.kth_distance(found, k))
        return guess

    def _within(self, distance: float, reel: Reel, firsts: Ids, stops: Ids) -> NDArray[Any]:
        self._crew.collect_in(new_collector(self._k, distance, self._overlap.reach))
        self._crew.assign(reel.tape, firsts, stops)
        return joined([NO_MATCHES, *(found for found, _ in self._crew.sweeps())])

    def _cost(self, distance: float) -> float:
        """That of a sweep for all within a distance, by a sample."""
        if distance == math.inf:
            return math.inf
        crew, reel = self._crew, self._reels.first()
        # Multiples of the golden ratio keep in step with no period that the data may have.
        places = np.arange(_SAMPLE_TASKS) * (math.sqrt(5) - 1) / 2 % 1
        firsts = (places * (reel.owned - _SAMPLE_WINDOWS)).astype(np.int64)
        before = crew.points_refined()
        self._within(distance, reel, firsts, firsts + _SAMPLE_WINDOWS)
        windows = _SAMPLE_TASKS * _SAMPLE_WINDOWS * len(crew.lengths)
        return (crew.points_refined() - before) * _COST_OF_A_POINT / windows
