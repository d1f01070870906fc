"""A long table's local times: made UTC under --timezone, and otherwise watched for changes of the clocks."""

from collections.abc import Callable

import numpy as np

from tsdb.clock import Times
from tsdb.errors import DataError
from tsdb.files.source import Key, Source
from tsdb.readings import zones
from tsdb.readings.grid import Readings, joined
from tsdb.readings.repeats import in_order
from tsdb.readings.zones import BLUR, Change
from tsdb.series import Series
from tsdb.times import format_time

SKIP = "--skip-repeated-hour"

# A sensor's readings within an hour of a change, in the file's order.
AroundChange = Callable[[Key, Change], Readings]


class ClockChange(DataError):
    def __init__(self, problem: str, time: int) -> None:
        super().__init__(problem)
        self.time = time


class LocalTimes:
    def __init__(self, source: Source, around: AroundChange) -> None:
        self._source, self._zone, self._around = source, source.options.timezone, around
        self._resolved: set[tuple[Key, Change]] = set()
        self._has_noted = False

    def settle(self, sensor: Key, times: Times, values: Series) -> Readings:
        """Some of a sensor's sorted readings, as they are to be stored."""
        changes = zones.changes(self._zone, int(times[0]), int(times[-1])) if self._zone else []
        for first, last, typical in list(zones.doubled_hours(times, values)):
            if not any(
                change.goes_back and first <= change.stop and last >= change.start for change in changes
            ):
                times, values = self._without_doubled(times, values, first, last, typical)
        if self._zone and len(times):
            return self._in_utc(sensor, times, values, self._zone, changes)
        if not self._has_noted and (change := zones.skipped_hour(times)):
            self._has_noted = True
            self._source.notes.append(
                f"the hour from {format_time(change.start)} is missing, as when the clocks go forward in "
                f"{change.zone}; if these are local times, load them into a new collection with --timezone"
            )
        return times, values

    def _without_doubled(
        self, times: Times, values: Series, first: int, last: int, typical: Change | None
    ) -> Readings:
        options = self._source.options
        start, stop = times.searchsorted(first), times.searchsorted(last, "right")
        if options.skip_repeated_hour:
            self._source.counts["repeated hour"] += int(stop - start)
            return np.delete(times, slice(start, stop)), np.delete(values, slice(start, stop), axis=0)
        if options.repeats in ("first", "last") and 2 * len(np.unique(times[start:stop])) <= stop - start + 2:
            return times, values  # That keeps one of the two hours whole.
        span = f"the time {format_time(first)} comes"
        if first < last:
            span = f"the times from {format_time(first)} to {format_time(last)} come"
        if typical and not self._zone:
            cause = f"the clocks go back in {typical.zone}; pass the file's own --timezone, or"
        else:
            cause = f"a clock is set back, though not by {self._zone or 'any usual --timezone'}; pass"
        raise ClockChange(f"{span} twice, as when {cause} {SKIP} to leave a gap", first)

    def _in_utc(
        self, sensor: Key, times: Times, values: Series, zone: str, changes: list[Change]
    ) -> Readings:
        offset, done, parts = changes[0].old if changes else zones.offset_at(zone, int(times[0])), 0, []
        for change in changes:
            start, stop = times.searchsorted([change.start - BLUR, change.stop + BLUR + 1])
            parts.append((times[done:start] - offset, values[done:start]))
            if start < stop and not change.goes_back:
                parts.append((_past_skipped_hour(times[start:stop], change), values[start:stop]))
            elif start < stop and (sensor, change) not in self._resolved:
                self._resolved.add((sensor, change))
                parts.append(self._repeated_hour(sensor, change))
            offset, done = change.new, stop
        return in_order(*joined([*parts, (times[done:] - offset, values[done:])]))

    def _repeated_hour(self, sensor: Key, change: Change) -> Readings:
        times, values = self._around(sensor, change)
        inside = (times >= change.start - BLUR) & (times <= change.stop + BLUR)
        is_before = zones.before_change(times, values, change)
        if is_before is None:
            is_unclear = (times >= change.start) & (times < change.stop)
            if np.count_nonzero(times == change.stop) > 1:
                is_unclear |= times == change.stop
            if not self._source.options.skip_repeated_hour:
                raise ClockChange(
                    f"the clocks of {change.zone} go back at {format_time(change.stop)}, and the order of "
                    f"the lines does not tell the two hours apart; pass {SKIP} to leave them as a gap",
                    int(times[is_unclear if is_unclear.any() else inside][0]),
                )
            self._source.counts["repeated hour"] += int(is_unclear.sum())
            inside, is_before = inside & ~is_unclear, times < change.start
        return (times - np.where(is_before, change.old, change.new))[inside], values[inside]


def _past_skipped_hour(times: Times, change: Change) -> Times:
    is_before = times <= change.start + BLUR
    impossible = ~is_before & (times < change.stop - BLUR)
    if change.stop in times:
        impossible |= times == change.start
    if impossible.any():
        time = int(times[impossible.argmax()])
        raise ClockChange(
            f"{format_time(time)} is in the hour that the clocks of {change.zone} skip; if the logger "
            "keeps one offset all year, give a zone that does, such as Etc/GMT-1 for UTC+1",
            time,
        )
    return times - np.where(is_before, change.old, change.new)
