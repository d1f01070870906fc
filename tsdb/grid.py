"""Timestamped readings put on a regular step, for ts_grid and the loader.

The grid starts at the first reading. Each reading goes to its nearest point, and those that share one
are averaged. A point takes that value if it was read within a tenth of a step, or as near as times in
whole milliseconds or microseconds can be, so neither a clock's jitter nor its rounding changes anything.
Every other point is interpolated linearly. A long gap starts a new grid.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError
from tsdb.series import Series
from tsdb.times import MICROSECONDS, format_time

Times = NDArray[np.int64]

DEFAULT_GAP_STEPS = 5
MAX_FILLED = 10**8
_JITTER = 0.1
_MONTH = 365.25 * 86400 / 12


class Piece(NamedTuple):
    first_time: int
    values: Series
    continues: bool  # These values follow the previous piece's with no gap.


class ConflictingReadings(DataError):
    """One time has two different readings."""

    def __init__(self, time: int, first: Series, second: Series) -> None:
        shown = (" ".join(map(str, reading.tolist())) for reading in (first, second))
        super().__init__(
            f"the time {format_time(time)} repeats with different values ({' and '.join(shown)})"
        )
        self.time = time


class Grid:
    """Turns sorted readings, given in any number of parts, into gap-free pieces.

    `step` and `max_gap`, the longest time between two readings that is filled, are in seconds.
    `repeats` is 'error', 'mean', 'first' or 'last'. `counts` tallies what had to be done.
    """

    def __init__(self, step: float, max_gap: float | None = None, repeats: str = "error") -> None:
        self.step = step
        self.max_gap = DEFAULT_GAP_STEPS * step if max_gap is None else max_gap
        self.counts: Counter[str] = Counter()
        self._repeats = repeats
        # Readings at neighbouring points have no gap between them, however small max_gap is.
        self._longest = max(self.max_gap, 1.499 * step) * MICROSECONDS + 0.5
        self._waiting: tuple[Times, Series] | None = None  # The latest time, which may yet repeat.
        self._tail: tuple[Times, Series] | None = None  # What the open piece's next points depend on.
        self._origin = self._done = 0

    def add(self, times: Times, values: Series, final: bool) -> Iterator[Piece]:
        """The points that these readings, of shape (len(times), channels), settle."""
        times, values = _joined(self._waiting, times, values)
        if not final:
            cut = np.searchsorted(times, times[-1])
            self._waiting, times, values = (times[cut:], values[cut:]), times[:cut], values[:cut]
            if not cut:
                return
        times, values = _joined(self._tail, *self._without_repeats(times, values))
        edges = [0, *(self.gaps(times) + 1).tolist(), len(times)]
        self.counts["gaps"] += len(edges) - 2
        for start, stop in pairwise(edges):
            if start or self._tail is None:
                self._origin, self._done = int(times[start]), 0
            continues = self._done > 0
            points = self._points(times[start:stop], values[start:stop], final or stop < len(times))
            if len(points):
                yield Piece(self._origin, points, continues)

    def gaps(self, times: Times) -> NDArray[np.intp]:
        """The positions of the readings that a long gap follows."""
        return np.flatnonzero(np.diff(times) > self._longest)

    def _without_repeats(self, times: Times, values: Series) -> tuple[Times, Series]:
        repeated = times[1:] == times[:-1]
        if not repeated.any():
            return times, values
        starts = np.flatnonzero(np.r_[True, ~repeated])
        self.counts["repeats"] += len(times) - len(starts)
        if self._repeats == "mean":
            return times[starts], _means(values, starts)
        if self._repeats == "error":
            for at in np.flatnonzero(repeated & (values[1:] != values[:-1]).any(axis=1))[:1]:
                raise ConflictingReadings(int(times[at]), values[at], values[at + 1])
        return times[starts], values[np.r_[starts[1:], len(times)] - 1 if self._repeats == "last" else starts]

    def _points(self, times: Times, values: Series, closed: bool) -> Series:
        """The next points of one gap-free run. An open one keeps back those that may yet change."""
        places = (times - self._origin) / (self.step * MICROSECONDS)
        slots = np.floor(places + 0.5)
        if slots[-1] - self._done - len(times) > MAX_FILLED:
            raise DataError(
                f"a step of {self.step:g} s would fill in {slots[-1] - self._done:.3g} values between "
                f"{len(times)} readings, past the limit of {MAX_FILLED:.0e}; use a longer step"
            )
        starts = np.flatnonzero(np.concatenate(([True], slots[1:] != slots[:-1])))
        if not closed:
            keep = starts[-3:][0]
            self._tail = times[keep:], values[keep:]
        first, stop = self._done, int(slots[-1] + 1 if closed else slots[starts[-2:][0]])
        self._done = stop
        readings = slots.searchsorted(stop) - slots.searchsorted(first)
        slack = self._slack(times, starts)
        if len(starts) < len(times):
            places, values, slots = (
                _means(places[:, None], starts)[:, 0],
                _means(values, starts),
                slots[starts],
            )
        taken = slice(slots.searchsorted(first), slots.searchsorted(stop))
        on_time = np.abs(places - slots) <= slack
        occupied = len(slots[taken])
        moved = occupied - int(np.count_nonzero(on_time[taken]))
        self.counts.update(averaged=int(readings) - occupied, filled=stop - first - occupied, moved=moved)
        if occupied == stop - first and not moved:
            return values[taken]
        anchors, wanted = np.where(on_time, slots, places), np.arange(first, stop, dtype=np.float64)
        return np.stack([np.interp(wanted, anchors, channel) for channel in values.T], axis=1)

    def _slack(self, times: Times, starts: NDArray[np.intp]) -> float | NDArray[np.float64]:
        """The steps by which each point's reading may miss it. It and the first may be half a tick out."""
        step = round(self.step * MICROSECONDS, 6)
        if 1000 < step < 1000 / _JITTER and step % 1000:
            return np.where((times[starts] - self._origin) % 1000, _JITTER, 1000.001 / step)
        return max(_JITTER, 1.001 / step) if step % 1 else _JITTER


def on_grid(times: Times, values: Series, grid: Grid) -> Piece:
    """Readings in any order as one series. A long gap is an error."""
    order = np.argsort(times, kind="stable")
    times = times[order]
    for at in grid.gaps(times)[:1]:
        before, after = times[at : at + 2].tolist()
        raise DataError(
            f"there is no reading for {(after - before) / MICROSECONDS:g} s, from {format_time(before)} to "
            f"{format_time(after)}, and max_gap is {grid.max_gap:g} s; raise it, or take each side on its own"
        )
    (piece,) = grid.add(times, values[order], final=True)
    return piece


def usual_step(times: Times) -> float | None:
    """The seconds between sorted readings, seen through gaps and jitter; None if there is only one time."""
    intervals = np.diff(times)
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return None
    sizes, counts = np.unique(intervals, return_counts=True)
    # Sparse readings of a regular clock are all multiples of its tick.
    tick = sizes[np.argmax(counts >= counts.max() / 4)]
    if counts[sizes % tick == 0].sum() >= 0.95 * len(intervals):
        return int(tick) / MICROSECONDS
    median = sizes[np.searchsorted(counts.cumsum(), len(intervals) / 2)]
    single = np.abs(intervals - median) < median / 2
    # Jitter cancels along a run of single steps, leaving only the error at its ends.
    runs = 1 + np.count_nonzero(single[1:] & ~single[:-1])
    error = np.ptp(intervals[single]) * runs**0.5 / np.count_nonzero(single)
    return _roundest(float(intervals[single].mean()) / MICROSECONDS, float(error) / MICROSECONDS)


def _roundest(step: float, error: float) -> float:
    """The step within `error` that is whole months, or has the fewest digits in minutes, seconds or hertz."""
    if (months := round(step / _MONTH)) and abs(months * _MONTH - step) <= error:
        return months * _MONTH
    for digits in range(1, 16):
        minutes, seconds, rate = (float(f"{value:.{digits}g}") for value in (step / 60, step, 1 / step))
        near = [s for s in (minutes * 60 if minutes >= 1 else seconds, seconds) if abs(s - step) <= error]
        if near or (rate > 1 and abs(1 / rate - step) <= error):
            return round(near[0], 12) if near else 1 / rate
    return step


def _joined(earlier: tuple[Times, Series] | None, times: Times, values: Series) -> tuple[Times, Series]:
    if earlier is None:
        return times, values
    return np.concatenate((earlier[0], times)), np.concatenate((earlier[1], values))


def _means(values: Series, starts: NDArray[np.intp]) -> Series:
    """The mean of each run of rows, exact for a run of equal ones."""
    sizes = np.diff(starts, append=len(values))
    firsts = values[starts]
    return firsts + np.add.reduceat(values - np.repeat(firsts, sizes, axis=0), starts) / sizes[:, None]
