"""The best-first choice of matches that do not overlap, made as the windows arrive."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.memory import address_of
from tsdb.kernels.dtw.collector import Collector
from tsdb.kernels.dtw.refine import Find
from tsdb.kernels.windows.non_overlapping import CERTAIN, RULED_OUT, take_greedily

MATCH = np.dtype(Find)
NO_MATCHES = np.empty(0, MATCH)


class Overlap:
    """Two windows of a row are rivals if they share more than a part of the shorter."""

    def __init__(self, share: float, lengths: list[int]) -> None:
        part = Fraction(str(share))
        most_shared = [length * part.numerator // part.denominator for length in lengths]
        self._lengths, self._most_shared = np.array(lengths), np.array(most_shared)
        self.reach = 1 if share == 1 else lengths[-1] - most_shared[0]  # No rivals start so far apart.

    def marks(self, windows: NDArray[Any], complete: int) -> NDArray[np.int8]:
        """See `take_greedily`."""
        marks, order = np.zeros(len(windows), np.int8), windows["distance"].argsort(kind="stable")
        most_shared = self._most_shared[self._lengths.searchsorted(windows["length"])]
        take_greedily(address_of(windows), most_shared, order, self.reach, complete, marks)
        return marks

    def kth_distance(self, windows: NDArray[Any], k: int) -> float:
        """That of the k-th match, if these were all the windows. They may repeat."""
        windows = _by_place(windows)
        places = [windows[name] for name in ("id", "start", "length")]
        is_new = np.ones(len(windows), bool)
        is_new[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in places])
        windows = windows[is_new]
        distances = np.sort(windows["distance"][self.marks(windows, 0) > 0])
        return float(distances[k - 1]) if len(distances) >= k else math.inf


def _by_place(windows: NDArray[Any], last_row: int = 0) -> NDArray[Any]:
    ids = windows["id"]
    return windows.take(np.lexsort((windows["length"], windows["start"], ids, ids == last_row)))


class Greedy:
    """Takes the windows of one row after another, and keeps only those that are undecided or taken."""

    def __init__(self, overlap: Overlap, k: int | None, best: Collector) -> None:
        self._overlap, self._k, self._best = overlap, k, best
        self._open = [NO_MATCHES]  # What the last pass left undecided, then what has come since.
        self._arrived = 0
        self._taken: list[NDArray[Any]] = []
        self._taken_count = 0

    @property
    def size(self) -> int:
        """How many windows it holds."""
        return len(self._open[0]) + self._arrived + self._taken_count

    def add(self, matches: NDArray[Any], row: int, frontier: int) -> None:
        """Take the windows found up to the start `frontier` of `row`, in any order."""
        self._open.append(matches)
        self._arrived += len(matches)
        if self._arrived <= len(self._open[0]):  # Down a slope nothing settles, so passes must grow rarer.
            return
        waiting = self._waiting(row)
        complete = np.count_nonzero(
            (waiting["id"] != row) | (waiting["start"] + self._overlap.reach <= frontier)
        )
        marks = self._overlap.marks(waiting, int(complete))
        # Of two rivals that start either side of a CERTAIN window, one is its rival too. So each such
        # window settles everything before it.
        cut = np.flatnonzero(marks == CERTAIN).max(initial=-1) + 1
        self._keep(waiting[:cut][marks[:cut] > 0])
        self._open, self._arrived = [waiting[cut:][marks[cut:] != RULED_OUT]], 0

    def finish(self, matches: NDArray[Any]) -> NDArray[Any]:
        """Take the last windows, and return the matches, best first."""
        self._open.append(matches)
        waiting = self._waiting()
        self._taken.append(waiting[self._overlap.marks(waiting, len(waiting)) > 0])
        return self._ranked()

    def _waiting(self, last_row: int = 0) -> NDArray[Any]:
        waiting, self._open = joined(self._open), []
        return _by_place(waiting[waiting["distance"] <= self._best.threshold], last_row)

    def _keep(self, matches: NDArray[Any]) -> None:
        self._taken.append(matches)
        self._taken_count += len(matches)
        if self._k is not None and self._taken_count >= 2 * self._k:
            self._taken, self._taken_count = [self._ranked()], self._k
            # No window worse than k certain matches matters.
            self._best.threshold = min(self._best.threshold, self._taken[0]["distance"][-1])

    def _ranked(self) -> NDArray[Any]:
        taken = joined(self._taken)
        return taken.take(
            np.lexsort([taken[name] for name in ("length", "start", "id", "distance")])[: self._k]
        )


def joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """A copy of some arrays of matches, end to end. numpy is slow to compare their types."""
    return np.concatenate([part.view(np.int64) for part in parts]).view(MATCH)
