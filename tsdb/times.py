"""Times, which tsdb holds as whole microseconds since 1970-01-01 UTC."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError

MICROSECONDS = 1_000_000

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_TICK = timedelta(microseconds=1)
# fromisoformat takes any character after the date, so it would read '2024-01-01+02:00' as 2 o'clock.
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]\d\d(?::|$)|$)")
_DATE_IN_DIGITS = re.compile(
    r"(?P<year>(19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])(?P<clock>(\d\d)*)"
)

EARLIEST = (datetime.min - _EPOCH) // _TICK
LATEST = (datetime.max - _EPOCH) // _TICK


def parse_time(value: object, what: str = "time") -> int:
    """The microseconds of ISO 8601 text, a date or datetime, or a number of Unix seconds.

    A time with an offset becomes UTC, and one without is taken as it stands.
    """
    microseconds = None
    with suppress(ValueError, OverflowError, TypeError):
        microseconds = _microseconds(value)
    if not isinstance(microseconds, int):
        raise DataError(
            f"{what} must be ISO text such as '2024-03-01 12:30:00', or Unix seconds, not {value!r:.50}"
        )
    if not EARLIEST <= microseconds <= LATEST:
        raise DataError(f"{what} is outside the years 1 to 9999: {value!r:.50} (a number is Unix seconds)")
    return microseconds


def parse_limit(value: object, what: str) -> int:
    """`parse_time` of where a search or a trim ends. A date in digits alone must not pass for seconds."""
    moment = parse_time(value, what)
    refuse_dates_in_digits([value], what)
    return moment


def refuse_dates_in_digits(times: Iterable[Any], what: str) -> None:
    """Refuse times that are all whole numbers such as 20240301 or 202403011230."""
    last = None
    for value in times:
        last = _DATE_IN_DIGITS.fullmatch(str(value))
        # As seconds, a day is in 1970. With its hour it is past 2030, which may be meant when that has come.
        if not last or (last["clock"] and int(value) < datetime.now(UTC).timestamp()):
            return
    if last:
        raise DataError(
            f"{what}: {last[0]} looks like a date, but a number is Unix seconds; "
            f"write a time as text, such as '{last['year']}-{last['month']}-{last['day']}'"
        )


def lacks_offset(value: object) -> bool:
    """Whether a valid time has a clock but no zone, and so could be local."""
    if isinstance(value, str):
        return len(value.strip()) > len("2024-03-01") and not datetime.fromisoformat(value.strip()).tzinfo
    if isinstance(value, np.datetime64):
        return np.datetime_data(value.dtype)[0] not in ("Y", "M", "W", "D")
    return isinstance(value, datetime) and not value.tzinfo


def parse_times(values: Any, what: str) -> NDArray[np.int64]:
    """`parse_time` of each of a list, an array or a column. Different times may not become one."""
    if str(getattr(values, "dtype", "")).startswith("datetime64") and hasattr(values, "to_numpy"):
        values = values.to_numpy(f"datetime64[{getattr(values.dtype, 'unit', 'ns')}]")  # pandas' zones too.
    array = np.atleast_1d(np.asarray(values, None if hasattr(values, "__array__") else object))
    if array.ndim > 1:
        raise DataError(f"{what} must be flat, not of shape {array.shape}")
    if array.dtype.kind == "M":
        times = array.astype("datetime64[us]").astype(np.int64)
    elif array.dtype.kind in "iuf" and (np.abs(array.astype(np.float64)) < 1e12).all():
        whole = np.floor(array).astype(np.int64)
        times = whole * MICROSECONDS + np.rint((array - whole) * MICROSECONDS).astype(np.int64)
    else:
        times = np.array([parse_time(time, f"{what}[{at}]") for at, time in enumerate(array)], np.int64)
    for at in np.flatnonzero((times < EARLIEST) | (times > LATEST))[:1]:
        parse_time(array[at], f"{what}[{at}]")
    for at in np.flatnonzero(times[1:] == times[:-1])[:100]:
        if not isinstance(array[at], str) and array[at] != array[at + 1]:
            raise DataError(
                f"{what}[{at}] and the next are under a microsecond apart, which no row's step can be"
            )
    return times


def format_time(microseconds: int) -> str:
    """`YYYY-MM-DD HH:MM:SS[.ffffff]`, which sorts and compares with SQLite's datetime()."""
    if not EARLIEST <= microseconds <= LATEST:
        raise DataError(
            f"the time {microseconds / MICROSECONDS:g} s from 1970 is outside the years 1 to 9999"
        )
    return (_EPOCH + int(microseconds) * _TICK).isoformat(" ")


def time_text(value: date | time | np.datetime64, what: str = "time") -> str | None:
    """One of Python's or numpy's dates and times as SQL holds it. NaT is NULL."""
    if not isinstance(value, datetime | np.datetime64):
        return value.isoformat()
    return None if value != value else format_time(parse_time(value, what))


def _microseconds(value: object) -> int | None:
    if isinstance(value, str):
        value = value.strip()
        value = datetime.fromisoformat(value) if _ISO_START.match(value) else None
    if isinstance(value, datetime):
        return (value - (_EPOCH if value.tzinfo is None else _UTC_EPOCH)) // _TICK
    if isinstance(value, date):
        return (value - _EPOCH.date()) // _TICK
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else int(value.astype("datetime64[us]").astype(np.int64))
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value) * MICROSECONDS
    if isinstance(value, float | np.floating):
        return round(Fraction(float(value)) * MICROSECONDS)
    return None
