"""Guesses at the distance of the k-th match, with which a sweep prunes well from its start."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.search.greedy import NO_MATCHES, Overlap, joined
from tsdb.search.sweeping import Crew
from tsdb.search.tapes import Reel, Reels
from tsdb.store.collection import Ids

# A cost is the work that a threshold leaves, as a multiple of the rest of a sweep. Scouting costs a half.
_CHEAP = 0.8  # No better guess would repay the scouting.
_DEAR = 4  # How many times the cost of a sweep that may fail makes that a small stake.
_STAKES = 0.6, 3  # The costs at which sweeps are tried before a dear one.
_POOR = 0.4  # A match is, at this share of the query's distance from a flat line.
_BISECTIONS = 5
_LEAST_SHARE = 1 / 16  # Of a dear guess, for a cheaper one.

_PILOT_FROM = 1 << 20  # Points. With fewer, a look at a part of them costs as much as it could save.
_PILOT_STEP = 16
_SAMPLE_FROM = 1 << 17
_SAMPLE_TASKS, _SAMPLE_WINDOWS = 128, 24
_NOMINATED_SHARE = 1 / 128  # Of the windows, at most.


class Guesser:
    def __init__(self, crew: Crew, reels: Reels, overlap: Overlap, k: int, max_distance: float) -> None:
        self._crew, self._reels, self._overlap, self._k, self._most = crew, reels, overlap, k, max_distance

    def __iter__(self) -> Iterator[float]:
        """Those worth a sweep, in the order to try them.

        A guess is the k-th match among the windows that a scout likes. If it is poor and dear, there may be
        rare events that the scout did not see. They are far nearer, so distances that cost little come first.
        """
        reels, guess, stakes = self._reels, self._most, list(_STAKES)
        if reels.points >= _PILOT_FROM:
            guess = self._pilot() if guess == math.inf else guess
            if (cost := self._cost(guess)) < _CHEAP:
                yield guess
                return
            if self._is_poor(guess):
                yield from self._cheaper(guess, cost, stakes, 1)
        guess = self._scout(guess)
        if reels.points >= _SAMPLE_FROM and self._is_poor(guess):
            yield from self._cheaper(guess, self._cost(guess), stakes, len(stakes))
        yield guess

    def _is_poor(self, guess: float) -> bool:
        return _POOR * self._crew.distance_to_flat() < guess < math.inf

    def _cheaper(self, guess: float, cost: float, stakes: list[float], most: int) -> Iterator[float]:
        """The distances that cost the first few `stakes`, so long as those are small. It uses them up."""
        for _ in range(most):
            if 1 + cost < _DEAR * (1 + stakes[0]):
                return
            stake, low, high = stakes.pop(0), guess * _LEAST_SHARE, guess
            for _ in range(_BISECTIONS):
                middle = math.sqrt(low * high)
                low, high = (middle, high) if self._cost(middle) <= stake else (low, middle)
            if low > guess * _LEAST_SHARE:
                yield low

    def _pilot(self) -> float:
        """A rough guess, from a small part of the first reel."""
        reel = self._reels.first()
        self._crew.cover(reel.tape, reel.owned, _PILOT_STEP)
        likely, _ = self._crew.scout(self._k + 1, bool)
        return self._overlap.kth_distance(self._best_of_each(math.inf, reel, likely, likely + 1), self._k)

    def _scout(self, guess: float) -> float:
        crew, k, found = self._crew, self._k, NO_MATCHES
        for reel in self._reels:
            crew.cover(reel.tape, reel.owned)
            likely, rough = crew.scout(2 * k + 2, self._reels.read_ahead)
            # A vibration is placed only to within a good part of its length.
            affordable = int(reel.owned * _NOMINATED_SHARE / (2 * len(likely) + 1))
            leeway = max(rough, min(crew.lengths[0] // 4, affordable))
            about = np.maximum(likely - leeway, 0), np.minimum(likely + leeway, reel.owned)
            for firsts, stops in (likely, likely + 1), about:  # The first sets a threshold for the second.
                found = joined(
                    [found[found["distance"] <= guess], self._best_of_each(guess, reel, firsts, stops)]
                )
                guess = min(guess, self._overlap.kth_distance(found, k))
        return guess

    def _best_of_each(self, distance: float, reel: Reel, firsts: Ids, stops: Ids) -> NDArray[Any]:
        """That of each range of windows, if it is within a distance, and perhaps some others."""
        self._crew.collect_apart(distance)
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
        before = crew.work_done()
        self._best_of_each(distance, reel, firsts, firsts + _SAMPLE_WINDOWS)
        windows = _SAMPLE_TASKS * _SAMPLE_WINDOWS * len(crew.lengths)
        return (crew.work_done() - before) / windows
