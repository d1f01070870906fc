"""What to do about a long table's readings that cannot be stored. No remedy here may make the data wrong."""

import re
import shlex
from collections.abc import Mapping, Sequence
from decimal import Decimal

from tsdb.errors import DataError
from tsdb.files.parsing.numbers import is_number, is_value
from tsdb.files.parsing.table import FileRow
from tsdb.files.source import Source
from tsdb.readings.adding import Fragments
from tsdb.readings.rates import Overlap
from tsdb.readings.repeats import Contradiction, Repeat

TimeCells = Sequence[tuple[int, str]]  # Lines, and the text of their times.

_MICROSECONDS_IN: dict[str | None, int | Decimal] = {
    None: 10**6,
    "s": 10**6,
    "ms": 1000,
    "us": 1,
    "ns": Decimal("0.001"),
}
_IN_ORDER = "leave out --time to keep the readings in the file's order"


def with_remedy(
    source: Source, error: DataError, rows: Sequence[FileRow], times: TimeCells, others: Mapping[int, str]
) -> DataError:
    """`rows` are the first with the error's time, and `others` names the columns that are not being read."""
    options = source.options
    if isinstance(error, Repeat):
        refuse_finer_times(source, times)
        return DataError(f"{error}{_after_repeat(source, error, rows, others)}")
    if isinstance(error, Contradiction):
        return DataError(
            f"{error}; check --by and --timezone against the earlier load, or leave this line out to keep "
            "the stored reading; to replace that, delete its row only if you can load all of it again; "
            "if each file is another sensor or trial, load each with its own --set COLUMN=VALUE"
        )
    if isinstance(error, Overlap):
        return DataError(f"{error}; tell two sensors apart with --by, or choose one stream with --where")
    if isinstance(error, Fragments):
        remedy = "leave out --step" if options.step else "tell different sensors apart with --by"
        return DataError(f"{error}; {remedy}, or pass --max-gap 0 if such short rows are what you want")
    return error


def refuse_finer_times(source: Source, times: TimeCells) -> None:
    """Times that differ only below a microsecond would pass for repeats."""
    unit, seen = _MICROSECONDS_IN.get(source.options.time_format), dict[object, object]()
    for line, cell in times:
        exact: object
        if is_number(cell) and unit and len(cell) < 40 and len(cell.lower().partition("e")[2]) < 5:
            exact = count = Decimal(cell.replace(",", ".").replace("−", "-")) * unit
            rounded: object = count.to_integral_value()
        elif found := re.fullmatch(r"(.*:\d\d[.,]\d{6})(\d*)(.*)", cell):
            exact, rounded = found[2].rstrip("0"), found[1] + found[3]
        else:
            continue
        if seen.setdefault(rounded, exact) != exact:
            problem = f"{cell!r:.40} is under a microsecond from an earlier time, which no row's step can be"
            raise source.error(f"{problem}; {_IN_ORDER}", line)


def _after_repeat(source: Source, repeat: Repeat, rows: Sequence[FileRow], others: Mapping[int, str]) -> str:
    if len(rows) < 2:
        return "; pass --repeats mean, first or last"
    first = f", first at {source.place(rows[0].line)}"
    pairs = {name: [row.cells[at] for row in rows if at < len(row.cells)] for at, name in others.items()}
    differing = {name: cells for name, cells in pairs.items() if len(set(cells)) > 1}
    names = [name for name, cells in differing.items() if not any(map(is_value, cells))]
    if not repeat.is_usual:
        by = f", or --by {shlex.quote(names[0])} if that tells two sensors apart" if names else ""
        return f"{first}; pass --repeats mean, first or last{by}"
    names += [name for name, cells in differing.items() if all(map(str.isdecimal, cells))]
    if names:
        keys = " ".join(map(shlex.quote, [*source.options.by, names[0]]))
        return f"{first}, as do most times; if {names[0]} tells the sensors apart, pass --by {keys}"
    return f"{first}, as do most times; if the clock is coarser than the readings, {_IN_ORDER}"
