"""Readings that share a time, with each other or with stored ones."""

import numpy as np
from numpy.typing import NDArray

from tsdb.clock import Times
from tsdb.errors import DataError
from tsdb.readings.grid import Readings
from tsdb.readings.points import means
from tsdb.readings.sensor import Sensor, Stretch
from tsdb.series import Series
from tsdb.times import format_time


class Repeat(DataError):
    """One time has two different readings."""

    def __init__(self, time: int, first: Series, second: Series, is_usual: bool) -> None:
        super().__init__(
            f"the time {format_time(time)} repeats with different values "
            f"({_shown(first)} and {_shown(second)})"
        )
        self.time = time
        self.is_usual = is_usual  # Most of the times repeat.


class Contradiction(DataError):
    """A time has another reading already."""

    def __init__(self, time: int, new: Series, stored: Series, row: int) -> None:
        super().__init__(
            f"the reading {_shown(new)} at {format_time(time)} contradicts {_shown(stored)}, "
            f"stored in row {row}"
        )
        self.time = time


def in_order(times: Times, values: Series) -> Readings:
    if (times[1:] >= times[:-1]).all():
        return times, values
    order = np.argsort(times, kind="stable")
    return times[order], values[order]


def without_repeats(times: Times, values: Series, repeats: str) -> Readings:
    """Sorted readings, with one for each time."""
    repeated = times[1:] == times[:-1]
    if not np.count_nonzero(repeated):
        return times, values
    starts = np.flatnonzero(np.r_[True, ~repeated])
    if repeats == "mean":
        return times[starts], means(values, starts)
    if repeats == "error":
        for at in np.flatnonzero(repeated & (values[1:] != values[:-1]).any(axis=1))[:1]:
            raise Repeat(int(times[at]), values[at], values[at + 1], 3 * len(starts) < 2 * len(times))
    return times[starts], values[np.r_[starts[1:], len(times)] - 1 if repeats == "last" else starts]


def already_stored(sensor: Sensor, times: Times, values: Series, averaging: bool) -> NDArray[np.bool_]:
    """Which of these readings the sensor has. One that contradicts it is an error."""
    known = np.zeros(len(times), bool)
    for stretch in sensor.since(int(times[0])):
        if stretch.row.clock.moment(stretch.start - 1) > times[-1] < stretch.first:
            break
        found, stored = (_in_entry if stretch.head else _in_plain)(sensor, stretch, times)
        known[found] = True
        differs = (values[found] != stored).any(axis=1)
        if averaging and not stretch.head:  # Its last point may be the mean of only some of its readings.
            differs &= times[found] < stretch.last
        for at in np.flatnonzero(differs)[:1]:
            raise Contradiction(int(times[found[at]]), values[found[at]], stored[at], stretch.row.id)
    return known


def _in_entry(sensor: Sensor, stretch: Stretch, times: Times) -> tuple[NDArray[np.intp], Series]:
    """Which times have a reading in this stretch, and those readings."""
    among = np.arange(times.searchsorted(stretch.first), times.searchsorted(stretch.last, "right"))
    if not len(among):
        return among, sensor.points(stretch.row, 0, 0)
    ((stored_times, stored),) = sensor.readings(stretch)
    places = stored_times.searchsorted(times[among])
    is_there = stored_times[places] == times[among]
    return among[is_there], stored[places[is_there]]


def _in_plain(sensor: Sensor, stretch: Stretch, times: Times) -> tuple[NDArray[np.intp], Series]:
    """The times that those readings had are not known, so each point stands for half a step each way."""
    row, start, stop, _ = stretch
    among = np.arange(*times.searchsorted([row.clock.moment(start - 1), row.clock.moment(stop)]))
    slots = np.floor(row.clock.places(times[among]) + 0.5).astype(np.int64)
    among, slots = (part[(slots >= start) & (slots < stop)] for part in (among, slots))
    if not len(among):
        return among, sensor.points(row, 0, 0)
    return among, sensor.points(row, int(slots[0]), int(slots[-1]) + 1)[slots - slots[0]]


def _shown(reading: Series) -> str:
    return " ".join(map(str, reading))
