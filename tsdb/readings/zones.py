"""Local times, and the hours that clocks repeat or skip. A local time is held as if it were UTC."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from tsdb.clock import DAY, Times, calendar_days
from tsdb.errors import ProgrammingError
from tsdb.series import Series
from tsdb.times import MICROSECONDS

HOUR = 3600 * MICROSECONDS
# Jitter can put a reading this far on the wrong side of a change. And a reading at the very instant may have
# either time, as where each is named by the end of its hour.
BLUR = 10 * MICROSECONDS
NEAR = HOUR + 2 * BLUR  # The readings this near a repeated hour show how its own are ordered.
YEARS = range(1900, 2100)  # Those searched for changes.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FEW = 4
_LEAST_DOUBLED = 0.4 * HOUR
# Between them, these change their clocks on the nights that most of the world does.
_TYPICAL_ZONES = (
    "Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "Australia/Sydney",
    "Pacific/Auckland", "America/Santiago", "America/Sao_Paulo", "America/Mexico_City", "Asia/Jerusalem",
)  # fmt: skip


class Change(NamedTuple):
    """The local times from `start` to `stop` come twice if the offset falls, and never if it rises."""

    zone: str
    start: int
    stop: int
    old: int  # The offsets from UTC.
    new: int

    @property
    def goes_back(self) -> bool:
        return self.new < self.old


def check_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ProgrammingError(f"{name!r:.40} is not an IANA time zone, such as Europe/Berlin") from None


def offset_at(zone: str, time: int) -> int:
    """The zone's offset at a UTC time."""
    time = min(max(time, (YEARS.start - 1970) * 365 * DAY), (YEARS.stop - 1970) * 365 * DAY)
    offset = (_EPOCH + timedelta(microseconds=time)).astimezone(ZoneInfo(zone)).utcoffset()
    return (offset or timedelta()) // timedelta(microseconds=1)


def changes(zone: str, first: int, last: int) -> list[Change]:
    """Those within a day of these local times or between them, in order."""
    first, last = first - DAY, last + DAY
    low, high = (1970 + int(calendar_days(np.int64(time))[0]) // 12 for time in (first, last))
    years = range(max(low, YEARS.start), min(high + 1, YEARS.stop))
    return [change for year in years for change in _changes_in(zone, year) if first <= change.start <= last]


@cache
def _changes_in(zone: str, year: int) -> list[Change]:
    first, stop = (int(np.datetime64(str(y), "us").astype(np.int64)) for y in (year, year + 1))
    samples = [*range(first, stop, 7 * DAY), stop]
    offsets, found = [offset_at(zone, time) for time in samples], []
    for low, high, old, new in zip(samples, samples[1:], offsets, offsets[1:]):
        if old != new:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset_at(zone, middle) == old else (low, middle)
            found.append(Change(zone, high + min(old, new), high + max(old, new), old, new))
    return found


def typical_changes(first: int, last: int) -> Iterator[Change]:
    """What the clocks did in some common zones, for times whose own is not known."""
    return (change for zone in _TYPICAL_ZONES for change in changes(zone, first, last))


def before_change(times: Times, values: Series, change: Change) -> np.ndarray | None:
    """Which of a sensor's readings around a repeated hour came before the change, or None if unclear.

    They are in the order that they were written, which may be newest first.
    """
    inside = np.flatnonzero((times >= change.start - BLUR) & (times <= change.stop + BLUR))
    is_early, is_late = times < change.start - BLUR, times > change.stop + BLUR
    hour = times[inside]
    if (hour < change.start).all() or ((hour >= change.stop).all() and len(hour) == 1):
        return times < change.start
    if len(hour) > _FEW:
        forward = np.sign(np.diff(hour)).sum() >= 0
    else:
        # Only the lines on either side can show the direction, or that there is any order at all.
        signs = {
            side if is_late[at] else -side
            for at, side in ((inside[0] - 1, -1), (inside[-1] + 1, 1))
            if 0 <= at < len(times) and _is_nearest(times, at, change)
        }
        if len(hour) > 1 and (inside[-1] - inside[0] >= len(inside) or len(signs) > 1):
            return None
        if len(signs) != 1 and len(hour) > 1 and len(times) > len(hour):
            return None
        forward = signs != {-1}
    order = inside if forward else inside[::-1]
    turn = _turn(times[order], values[order])
    if turn is None:  # The hour is there once. That is the first time if the readings end in it, and so on.
        if (np.diff(times[order]) < -HOUR // 4).any() or (is_early.any() and is_late.any()):
            return None
        turn = 0 if is_late.any() else len(order)
    elif len(hour) > _FEW:
        is_ahead = (
            (np.arange(len(times)) >= order[turn]) if forward else (np.arange(len(times)) <= order[turn])
        )
        if (is_early & is_ahead).any() or (is_late & ~is_ahead).any():
            return None
    is_early[order[:turn]] = True
    return is_early


def _is_nearest(times: Times, at: int, change: Change) -> bool:
    """Whether no other reading lies between this one and the hour."""
    low, high = (
        (times[at], change.start - BLUR) if times[at] < change.start else (change.stop + BLUR, times[at])
    )
    return not ((times > low) & (times < high)).any()


def _turn(times: Times, values: Series) -> int | None:
    """The first reading after the one place where the times go back."""
    falls = -np.diff(times)
    if not len(falls):
        return None
    if len(times) <= _FEW:  # With a reading an hour, going back is staying put. So is a line written twice.
        turns = np.flatnonzero(falls >= -BLUR)
        if len(turns) > 1:
            turns = turns[(falls[turns] != 0) | (values[turns] != values[turns + 1]).any(axis=1)]
        return int(turns[0]) + 1 if len(turns) == 1 else None
    at = int(falls.argmax())
    is_alone = np.count_nonzero(falls > falls[at] / 4) == 1
    return at + 1 if is_alone and falls[at] > min(1.5 * np.median(np.abs(falls)), HOUR / 4) else None


def doubled_hours(times: Times, values: Series) -> Iterator[tuple[int, int, Change | None]]:
    """The first and last times of each stretch of about an hour that sorted readings have twice over.

    With each comes a change of clocks that would explain it, if one is known.
    """
    if len(times) <= 3 or times[-1] - times[0] < _LEAST_DOUBLED / 2:  # An interval can add the other half.
        return
    intervals = times[1:] - times[:-1]
    if intervals.min() >= 0.6 * intervals.max():
        return
    usual = float(np.quantile(intervals[:: len(intervals) // 4096 | 1], 0.75))
    if not 0 < usual < HOUR + BLUR or not len(shorts := np.flatnonzero(intervals < 0.6 * usual)):
        return
    edges = np.flatnonzero(np.diff(times[shorts]) > 4 * usual)
    starts, stops = shorts[np.r_[0, edges + 1]], shorts[np.r_[edges, -1]] + 2
    spans = times[stops - 1] - times[starts] + usual
    likely = (spans >= _LEAST_DOUBLED) & (spans <= 3 * HOUR) & (stops - starts < len(times))
    for start, stop in zip(starts[likely].tolist(), stops[likely].tolist()):
        own, pairs = times[start:stop], start + np.flatnonzero(intervals[start : stop - 1] < 0.6 * usual)
        if (np.abs(own[2:] - own[:-2] - usual) > usual / 4).sum() > len(own) / 5:
            continue
        if (values[pairs] != values[pairs + 1]).any(axis=1).mean() < 0.25:
            continue  # The same readings twice.
        first, last = int(own[0]), int(own[-1])
        known = (c for c in typical_changes(first, last) if c.start - BLUR <= first <= last <= c.stop + BLUR)
        change = next((change for change in known if change.goes_back), None)
        if change or (len(pairs) >= _FEW and np.median(intervals[pairs]) < 0.4 * usual):
            yield first, last, change


def skipped_hour(times: Times) -> Change | None:
    """A change of clocks that would explain an hour missing from sorted readings."""
    if len(times) < 3 or times[-1] - times[0] <= HOUR:
        return None
    intervals = times[1:] - times[:-1]
    if not len(gaps := np.flatnonzero((intervals > HOUR) & (intervals < 3 * HOUR))):
        return None
    usual = np.median(intervals[:: len(intervals) // 4096 | 1])
    gaps = gaps[np.abs(intervals[gaps] - HOUR - usual) <= usual / 2]
    if usual < HOUR + BLUR and len(gaps):
        before, after = times[gaps], times[gaps + 1]
        for change in typical_changes(int(before[0]), int(after[-1])):
            if (
                not change.goes_back
                and ((before <= change.start + BLUR) & (after >= change.stop - BLUR)).any()
            ):
                return change
    return None
