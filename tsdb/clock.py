"""When each position of a timed row was read: a first time, and a step of seconds or of calendar months."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.times import MICROSECONDS, format_time, parse_time

Times = NDArray[np.int64]

MONTH = 2_629_800  # A twelfth of 365.25 days, in seconds. A step of whole months follows the calendar.
DAY = 86_400 * MICROSECONDS
LAST_DAY = 31
LONGEST_SPAN = 1e12  # Seconds: more than the years 1 to 9999, and still few enough microseconds for 64 bits.

# A row that starts on a month's last day keeps to last days, unless one of these is added to its step.
_NAMED_DAYS = 28, 29, 30
_MOST_MONTHS = 12 * 10_000


class Clock(NamedTuple):
    first: int  # In microseconds, as every time here is.
    step: float  # In seconds, as the column has it.

    @classmethod
    def of(cls, first_time: object, step: float) -> "Clock":
        return cls(parse_time(first_time, "first_time"), step)

    @classmethod
    def monthly(cls, first: int, months: int, day: int) -> "Clock":
        """One that falls on that day of the month, or on the last if the month is shorter."""
        plain = cls(first, float(months * MONTH))
        return plain if plain.day == day else cls(first, plain.step + day)

    @property
    def months(self) -> int:
        """In a step, or 0 if the step is a fixed span."""
        months, rest = divmod(self.step, MONTH)
        return int(months) if months <= _MOST_MONTHS and (not rest or rest in _NAMED_DAYS) else 0

    @property
    def day(self) -> int:
        """The day of the month that a calendar step falls on."""
        _, day, is_last = calendar_days(np.int64(self.first))
        return int(self.step % MONTH) or (LAST_DAY if is_last else int(day))

    def moment(self, position: int) -> int:
        if self.months:
            return int(self.moments(np.int64(position)))
        return self.first + round(position * (self.step * MICROSECONDS))

    def moments(self, positions: Any) -> Times:
        """The time of each whole position, inside the row or not."""
        if not self.months:
            return np.rint(positions * (self.step * MICROSECONDS)).astype(np.int64) + self.first
        months = calendar_days(np.int64(self.first))[0] + positions * self.months
        days = np.minimum(_first_days(months) + self.day, _first_days(months + 1)) - 1
        return days * DAY + self.first % DAY

    def text(self, position: int) -> str:
        return format_time(self.moment(position))

    def places(self, times: Any) -> NDArray[np.float64]:
        """Where times fall, in steps from the first."""
        if not self.months:
            return (times - self.first) / (self.step * MICROSECONDS)
        whole = (calendar_days(times)[0] - calendar_days(np.int64(self.first))[0]) // self.months
        whole = whole - (self.moments(whole) > times)
        before = self.moments(whole)
        return whole + (times - before) / (self.moments(whole + 1) - before)

    def position(self, moment: int) -> int:
        """The first position whose time, to the microsecond, is not before `moment`."""
        if self.months:
            position = math.ceil(self.places(np.int64(moment)))
        else:
            position = math.ceil((moment - self.first) / (Fraction(self.step) * MICROSECONDS))
        return position - (self.moment(position - 1) >= moment) + (self.moment(position) < moment)

    def from_position(self, position: int) -> "Clock":
        """That of a row which begins there."""
        first = self.moment(position)
        return Clock.monthly(first, self.months, self.day) if self.months else Clock(first, self.step)


def calendar_days(times: Any) -> tuple[Any, Any, Any]:
    """For each time: its month counted from 1970, its day of the month, and whether that is the last."""
    days = times // DAY
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return months, days - _first_days(months) + 1, days + 1 == _first_days(months + 1)


def _first_days(months: Any) -> Any:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
