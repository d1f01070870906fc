"""The step of sorted readings, its phase, and where it changes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tsdb.clock import DAY, LAST_DAY, MONTH, Clock, Times, calendar_days
from tsdb.errors import DataError
from tsdb.times import MICROSECONDS, format_time

GAP_STEPS = 5  # Unless told otherwise, a gap of up to so many usual intervals is filled.
SAMPLE = 8192  # A step is measured on up to so many readings.
PROBE = 256  # A change of step is judged on up to so many.

_GUESS = 16
_STEADY = 8  # So many like intervals make a rate.
_STEADY_SLOWER = 32  # Or so many, if the present step would do with filling.
_CROWDED = 64
_CALENDAR_SAMPLE = 64
_CLOCK_TICKS = MICROSECONDS, 1000, 1  # Times are usually rounded to one of these.


class Rate(NamedTuple):
    step: float  # In seconds.
    usual: float  # The interval that gaps are measured by. It is the step, unless the readings are irregular.


class Overlap(DataError):
    """Two streams of readings run side by side, a moment apart."""

    def __init__(self, time: int) -> None:
        super().__init__(f"from {format_time(time)} the readings come in pairs, as if two streams overlapped")
        self.time = time


def find_rate(times: Times, allow_overlap: bool = False) -> Rate:
    """That of the first readings, up to any change. A lone reading gets one second."""
    times = times[:SAMPLE]
    intervals = np.diff(times)
    if not len(intervals):
        return Rate(1.0, 1.0)
    if not allow_overlap and _are_paired(intervals[: 2 * _GUESS]):
        raise Overlap(int(times[0]))
    if (intervals != intervals[0]).any():
        intervals = _before_change(intervals, _first_interval(intervals))
        times = times[: len(intervals) + 1]
    if months := _months_apart(times):
        return Rate(float(months * MONTH), float(months * MONTH))
    return _measure(intervals)


def first_change(times: Times, stop: int, rate: Rate, longest: float) -> int | None:
    """The first reading before `stop`, other than the very first, that begins another rate."""
    resume = 1
    for at in _suspects(np.diff(times), rate.step * MICROSECONDS, longest):
        if at >= stop:
            break
        if at >= resume:
            found = find_rate(probe := times[at : at + PROBE])
            if is_another(found, rate, 0.05) and (found.step < rate.step or _has_room(probe, found)):
                return at
            resume = at + _GUESS
    return None


def is_another(found: Rate, rate: Rate, share: float) -> bool:
    """Irregular readings give a step that wanders, so theirs must differ by far more than `share`."""
    ratio = max(found.step, rate.step) / min(found.step, rate.step)
    return ratio > (1 + share if found.usual == found.step else 2)


def first_clock(times: Times, step: float) -> Clock:
    """A clock that these readings keep to, whose point 0 is nearest the first, though that be a stray."""
    clock = Clock(int(times[0]), step)
    if clock.months:
        return _calendar_clock(times[:_CALENDAR_SAMPLE], clock.months)
    places = clock.places(times[:_GUESS])
    if len(places) < _STEADY or _middle(np.diff(places)) < 0.75:
        return clock
    phases = np.exp(2j * np.pi * places).mean()
    if abs(phases) < 0.5:  # They keep to no phase.
        return clock
    near = np.angle(phases) / (2 * np.pi)
    offsets = _wrapped(places - near) + near
    centre = _middle(offsets)
    jitter = min(3 * _middle(np.abs(offsets - centre)), 0.2) + 1 / max(step * MICROSECONDS, 10)
    # Of the phases that the jitter allows, a round time is the likeliest, and then the first reading's.
    shifts = [0.0, float(_wrapped(centre))]
    if (tick := round(step * MICROSECONDS, 6)) % 1 == 0:
        shifts.insert(0, float(_wrapped(-(clock.first % int(tick)) / tick)))
    shift = next(shift for shift in shifts if abs(_wrapped(shift - centre)) <= jitter)
    return Clock(clock.first + round(shift * step * MICROSECONDS), step)


def _calendar_clock(times: Times, months: int) -> Clock:
    month, days, is_last = calendar_days(times)
    if len(times) > 1 and _middle(np.diff(times)) < 0.75 * months * MONTH * MICROSECONDS:
        # Readings to be averaged go by whole months, quarters or years.
        first = int(month[0]) - (int(month[0]) % months if 12 % months == 0 else 0)
        return Clock(0, float(MONTH)).from_position(first)._replace(step=float(months * MONTH))
    # A month's last day stands for any later one.
    day = max(range(LAST_DAY, 0, -1), key=lambda day: ((days == day) | (is_last & (days < day))).sum())
    monthly = Clock.monthly((day - 1) * DAY + int(_middle(times % DAY)), 1, day)
    return Clock.monthly(monthly.moment(round(monthly.places(times[:1])[0])), months, day)


def _months_apart(times: Times) -> int:
    """The months between readings that follow the calendar, or 0."""
    times = times[:_CALENDAR_SAMPLE]
    intervals = np.diff(times)
    if _middle(intervals) < 27 * DAY:
        return 0
    months = round(_centre(intervals) / (MONTH * MICROSECONDS))
    if not months:
        return 0
    clock = _calendar_clock(times, months)
    misses = np.abs(times - clock.moments(np.rint(clock.places(times)).astype(np.int64)))
    if (intervals == intervals[0]).all():  # Such as every 28 days.
        return months * (not misses.any())
    return months * bool((misses <= 4 * DAY).mean() >= 0.9)  # A first or last working day is that near.


def _first_interval(intervals: Times) -> float:
    """Roughly, in microseconds."""
    usual = _centre(intervals[:_GUESS])
    alike = next((count for count in range(_STEADY, 1, -1) if _are_alike(intervals[:count])), 0)
    return (
        float(intervals[:alike].mean())
        if alike == _STEADY or (alike and intervals[0] > GAP_STEPS * usual)
        else usual
    )


def _before_change(intervals: Times, step: float) -> Times:
    return intervals[: next((at for at in _suspects(intervals, step, GAP_STEPS * step) if at > 1), None)]


def _has_room(times: Times, slower: Rate) -> bool:
    """Sparse readings of a fast clock may look like a slow one, on which close ones would be lost."""
    step = slower.step * MICROSECONDS
    return slower.usual > slower.step or bool(
        (_before_change(np.diff(times), step) < step / GAP_STEPS).mean() < 0.01
    )


def _suspects(intervals: Times, step: float, longest: float) -> Iterator[int]:
    """The readings after which the intervals seem not to be of this step, in order."""
    ratios = intervals / step
    is_short, is_long = ratios < 0.9, ratios > 1.1
    found = []
    if np.count_nonzero(is_short) >= _STEADY:
        starts = _runs(is_short, _STEADY)
        found.append(starts[_are_alike(intervals[starts[:, None] + np.arange(_STEADY)])])
        # With much jitter, only a longer stretch shows it.
        ends = np.r_[0, ratios.cumsum()]
        starts = np.flatnonzero(ends[_CROWDED:] - ends[:-_CROWDED] < 0.6 * _CROWDED)
        found.append(starts[(ends[starts + 4] - ends[starts] < 0.6 * 4) & is_short[starts]])
    if np.count_nonzero(is_long) >= 2:
        found.append(_runs(is_long, _STEADY_SLOWER))
        starts = _runs(intervals > longest, 2)  # These would each be a row of one point.
        found.append(starts[_are_alike(intervals[starts[:, None] + np.arange(2)])])
    return iter(np.unique(np.concatenate(found)).tolist() if found else ())


def _measure(intervals: Times) -> Rate:
    """The mean of the intervals that are one step, seen through gaps, stalls, jitter and rounding."""
    if (intervals == intervals[0]).all():
        return Rate(step := int(intervals[0]) / MICROSECONDS, step)
    centre = _centre(intervals)
    misses = np.abs(intervals - centre)
    tick = next(t for t in _CLOCK_TICKS if t == 1 or (2 * t <= centre and not (intervals % t).any()))
    near = misses[intervals < 1.5 * centre]
    # However few there are, the two intervals around a stray must not set the spread.
    spread = max(2 * _middle(near, min(0.9, max(1 - 2 / len(near), 0.5))), tick if centre > 1 else 0)
    is_single = misses <= min(spread, 0.9 * centre)
    singles = intervals[is_single]
    # Jitter cancels along a run of single steps, leaving only the error at its ends.
    runs = 1 + np.count_nonzero(is_single[1:] & ~is_single[:-1])
    error = 1.001 * np.ptp(singles) * runs**0.5 / len(singles)
    step = _roundest(float(singles.mean()) / MICROSECONDS, float(error) / MICROSECONDS)
    if error > 2e-4 * centre and len(intervals) >= PROBE:
        step = _kept_to(intervals, _roundest(step, 0.02 * step)) or step
    is_irregular = spread > 0.9 * centre and len(intervals) >= _GUESS and tick < centre / 2
    return Rate(step, max(1.001 * step, _middle(intervals, 0.9) / MICROSECONDS) if is_irregular else step)


def _kept_to(intervals: Times, step: float) -> float | None:
    """The step, if the readings keep one phase on it. That shows through jitter that hides missing ones."""
    phases = np.exp(2j * np.pi * intervals.cumsum() / (step * MICROSECONDS))
    return step if abs(phases.mean()) > 0.25 else None


def _centre(intervals: Times) -> float:
    """The median, or a shorter interval that is common: most readings of a regular clock may be missing."""
    ordered = np.sort(intervals)
    median, short = (float(ordered[(len(ordered) - 1) // part]) for part in (2, 8))
    like_short = ordered[np.abs(ordered - short) <= 0.1 * short]
    is_common = median > 1.75 * short and len(like_short) >= max(2, len(ordered) / 4)
    return _middle(like_short) if is_common else median


def _roundest(step: float, error: float) -> float:
    """The step within `error` that has the fewest digits in minutes, seconds or hertz."""
    for digits in range(1, 16):
        minutes, seconds, rate = (float(f"{value:.{digits}g}") for value in (step / 60, step, 1 / step))
        near = [s for s in (minutes * 60 if minutes >= 1 else seconds, seconds) if abs(s - step) <= error]
        if near or (rate > 1 and abs(1 / rate - step) <= error):
            return round(near[0], 12) if near else 1 / rate
    return step


def _are_paired(intervals: Times) -> bool:
    if len(intervals) < 2 * _GUESS:
        return False
    pairs, shorter = intervals[1:] + intervals[:-1], np.minimum(intervals[1:], intervals[:-1])
    usual = _middle(pairs)
    return bool(((np.abs(pairs - usual) < 0.15 * usual) & (shorter < 0.3 * usual)).mean() > 0.8)


def _are_alike(intervals: Any) -> Any:
    return intervals.max(axis=-1) <= 1.25 * intervals.min(axis=-1)


def _runs(flags: Any, length: int) -> Any:
    """Where so many flags in a row are set."""
    where = np.flatnonzero(flags)
    return where[: max(len(where) - length + 1, 0)][where[length - 1 :] - where[: 1 - length] == length - 1]


def _middle(values: Any, share: float = 0.5) -> float:
    """The lower median, or another quantile that is one of the values."""
    at = int((len(values) - 1) * share)
    return float(np.partition(values, at)[at])


def _wrapped(places: Any) -> Any:
    return places - np.rint(places)
