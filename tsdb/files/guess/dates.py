"""Choosing how DuckDB is to parse a column of times.

It is always given exact formats: its own cast drops offsets and "PM", and reads 01-02-03 as the year 1.
"""

import re
from collections.abc import Callable

from tsdb.files.parsing.numbers import is_number, to_float
from tsdb.files.source import Source
from tsdb.sqltext import quote_text
from tsdb.times import parse_time

Finder = Callable[[str], str | None]

# Microseconds in a unit, and the units from the zero of that count to 1970.
_COUNTS = {"s": (1e6, 0), "ms": (1e3, 0), "us": (1, 0), "ns": (1e-3, 0), "excel": (864e8, 25569)}
_DATES = [
    *(
        mark.join(order)
        for mark in "-/."
        for year in ("%Y", "%y")
        for order in ((year, "%m", "%d"), ("%d", "%m", year), ("%m", "%d", year))
    ),
    *(
        spelling.replace("%b", month)
        for month in ("%b", "%B")
        for spelling in ("%b %d %Y", "%b %d, %Y", "%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %Y")
    ),
    *("%d-%b-%y", "%a, %d %b %Y", "%a %b %d %Y", "%Y-%m", "%Y%m%d"),
]
_ORDERS = {"%d": "day-first", "%m": "month-first"}
_CLOCKS = [
    "",
    *(
        f"{joint}{clock}{zone}"
        for joint in (" ", "T")
        for clock in ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M")
        for zone in ("", "%z", "Z", " %z", " UTC", " GMT")
    ),
    *(f"{joint}{clock}" for joint in (" ", ", ") for clock in ("%I:%M:%S %p", "%I:%M %p")),
    *(", %H:%M:%S", ", %H:%M", "T%H%M%S", "T%H%M%SZ"),
]
_DISGUISES = {
    "'%Y'": r"(1[6-9]|20)\d\d",
    "'%Y%m'": r"(1[6-9]|20)\d\d(0[1-9]|1[0-2])",
    "'%Y%m%d'": r"(1[6-9]|20)\d\d[01]\d[0-3]\d",
    "'%Y%m%d%H'": r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d",
}
_QUARTER = r"(?i)\d{4}[-/ ]?q[1-4]|q[1-4][-/ ]\d{4}"
EARLIEST = parse_time("1000-01-01")  # An earlier time is a misreading: %Y takes "24" for the year 24.


def time_sql(source: Source, text: str, head: list[tuple[int, str]], find: Finder) -> str:
    """SQL for the microseconds that the SQL `text` spells, or NULL if it is not a time.

    `head` has the first lines and their times; `find` gives the first time that meets an SQL condition.
    """
    given = source.options.time_format
    if given in _COUNTS:
        return _counted(text, given)
    if given:
        return _parsed(text, [given])
    if 2 * sum(is_number(cell) for _, cell in head) > len(head):
        _refuse_disguised_dates(source, [(line, cell) for line, cell in head if is_number(cell)])
        return _counted(text, "s")
    if re.fullmatch(_QUARTER, head[0][1]):
        return _quarters(text)
    line, cell, fitting = _first_fit(source, head)
    if source.options.day_first is not None:
        order, opposite = ("%d", "%m") if source.options.day_first else ("%m", "%d")
        if all(date.startswith(opposite) and "%b" not in date for date in fitting):
            raise source.error(f"{cell!r} cannot be {_ORDERS[order]}, as --{_ORDERS[order]} has it", line)
        fitting = {date: formats for date, formats in fitting.items() if date.startswith(order)} or fitting
    readings = {date: _parsed(text, formats) for date, formats in fitting.items()}
    while len(readings) > 1:
        failures = " + ".join(f"({sql} IS NULL)::INTEGER" for sql in readings.values())
        if not (other := find(f"{failures} BETWEEN 1 AND {len(readings) - 1}")):
            orders = sorted({_ORDERS.get(date[:2], "year-first") for date in readings})
            raise source.error(
                f"{cell!r} could be {' or '.join(orders)}, and no other date settles it; "
                "pass --day-first or --month-first, or a --time-format",
                line,
            )
        readings = {d: sql for d, sql in readings.items() if _fits(source, other, fitting[d])}
    return readings.popitem()[1]


def comes_round(source: Source, head: list[tuple[int, str]]) -> bool:
    """Whether the times start again, as clocks do at midnight and dates without a year do in January."""
    given = source.options.time_format
    if given == "excel":
        return all(to_float(cell) < 1 for _, cell in head if is_number(cell))
    return given is not None and given not in _COUNTS and not re.search("%[YyGcx]", given)


def _first_fit(source: Source, head: list[tuple[int, str]]) -> tuple[int, str, dict[str, list[str]]]:
    """The first time that can be read, and each date format that reads it, with every clock after it."""
    formats = [(date, date + clock) for date in _DATES for clock in _CLOCKS]
    for line, cell in head[:5]:
        plausible = [(d, f) for d, f in formats if f.count(":") <= cell.count(":") <= f.count(":") + 1]
        plausible = [(d, f) for d, f in plausible if all(mark in cell for mark in re.sub(r"\.%f|%.", "", f))]
        tests = ", ".join(_parsed("$1", [spelling]) for _, spelling in plausible)
        (times,) = source.query(f"SELECT $1, {tests}", cell)
        fitting: dict[str, list[str]] = {}
        for (date, spelling), time in zip(plausible, times[1:]):
            # May is both the short and the long name of a month.
            short = date.replace("%B", "%b")
            if time is not None and time >= EARLIEST and short not in fitting:
                dates = dict.fromkeys([date, short, short.replace("%b", "%B")])
                fitting[short] = [spelling, *(d + clock for d in dates for clock in _CLOCKS)]
        if fitting:
            return line, cell, fitting
    line, cell = head[0]
    raise source.error(
        f"{cell!r:.40} is not a known form of time; pass a --time-format such as '%d.%m.%Y %H:%M'", line
    )


def _fits(source: Source, cell: str, formats: list[str]) -> bool:
    return bool(source.query(f"SELECT {_parsed('$1', formats)} IS NOT NULL", cell)[0][0])


def _refuse_disguised_dates(source: Source, head: list[tuple[int, str]]) -> None:
    """Plain numbers are Unix seconds, unless they look more like something else."""
    line, cell = head[0]
    if abs(to_float(cell)) > 1e11:
        raise source.error(
            f"{cell} is too large for seconds; pass --time-format ms, us, ns or a pattern", line
        )
    others = [flag for flag, form in _DISGUISES.items() if all(re.fullmatch(form, c) for _, c in head)]
    if all(20_000 < to_float(cell) < 60_000 for _, cell in head):
        others.append("excel")
    if others:
        raise source.error(
            f"{cell} could be seconds or a date; pass --time-format s or --time-format {others[0]}", line
        )


def _counted(text: str, unit: str) -> str:
    scale, zero = _COUNTS[unit]
    count = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    if unit == "excel":  # A fraction of a day is good to a few microseconds only.
        return f"try_cast(round(({count} - {zero}) * {scale / 1e3}) * 1000 AS BIGINT)"
    return f"try_cast({count} * {scale} AS BIGINT)"


def _quarters(text: str) -> str:
    """Each is dated by its first day."""
    year, quarter = (f"regexp_extract({text}, '{part}', 1)::INTEGER" for part in (r"(\d{4})", r"(?i)q(\d)"))
    first_day = f"epoch_us(make_date({year}, 3 * {quarter} - 2, 1))"
    return f"CASE WHEN regexp_full_match({text}, '{_QUARTER}') THEN {first_day} END"


def _parsed(text: str, formats: list[str]) -> str:
    """The first format is tried alone and on the bare cell, as it nearly always fits.

    %f takes at most six digits."""
    shortened = rf"regexp_replace({text}, '(:\d\d)[.,](\d{{1,6}})\d*', '\1.\2')"
    untrimmed = re.sub(r"^trim\((\w+)\)$", r"\1", text)
    usual = f"epoch_us(try_strptime({untrimmed}, {quote_text(formats[0])}))"
    return f"coalesce({usual}, epoch_us(try_strptime({shortened}, [{', '.join(map(quote_text, formats))}])))"
