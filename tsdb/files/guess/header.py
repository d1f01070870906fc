"""Where a table's data starts, and under what header, as its first rows show."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, takewhile, zip_longest

import numpy as np

from tsdb.files.parsing.numbers import (
    all_whole,
    has_json_series,
    has_values,
    is_number,
    is_text,
    is_value,
    to_float,
)
from tsdb.files.parsing.table import HEAD_ROWS, FileRow, Table, matches
from tsdb.series import Series
from tsdb.wide import NEVER_VALUES, TIME_TEXT


def find_header(table: Table) -> tuple[FileRow | None, Sequence[FileRow], list[str]]:
    """The header if there is one, the first rows of data, and each column's name, which may be empty."""
    source, is_long = table.source, bool(table.source.options.value)
    header, body = _whole_header(table, *(_by_names(table) if is_long else _by_values(table)))
    if not body:
        raise source.error(
            "the file has no rows under its header"
            if is_long
            else "found no rows of numbers; pass --delimiter, or --time and --value if each is a reading"
        )
    if (start := (header or body[0]).line) != table.head[0].line:
        source.notes.append(f"ignored the text above {source.place(start)}, where the table starts")
    if header:
        return header, body, table.names(header, body)
    return None, body, [""] * (body[0].width if is_long else max(row.width for row in body))


def _by_names(table: Table) -> tuple[FileRow | None, Sequence[FileRow]]:
    """A long table's header is the first row that names the most of the columns asked for."""
    head, options = table.head, table.source.options
    wanted = [name for name in options.time + options.value + options.by if not name.isdecimal()]
    widest = [row for row in head if len(row.cells) + 1 >= len(head[len(head) // 2].cells)]
    if table.has_header is False:
        return None, head[head.index(widest[0]) :]
    header = max(widest, key=lambda row: sum(bool(matches(row.cells, name)) for name in wanted))
    if not wanted and not table.has_header:
        cells = [header.cells[int(n) - 1] for n in options.value if 0 < int(n) <= len(header.cells)]
        if not any(map(is_text, cells)) and not _numbers_channels(header, head[-1], options.value):
            return None, head[head.index(header) :]
    return header, head[head.index(header) + 1 :]


def _numbers_channels(row: FileRow, data: FileRow, asked: Sequence[str]) -> bool:
    """Whether a row is a header such as an oscilloscope's `x-axis,1,2`, whose numbers are the names asked."""
    has_word = any(is_text(cell) and is_number(under) for cell, under in zip(row.cells, data.cells))
    return has_word and any(name in row.cells for name in asked)


def _by_values(table: Table) -> tuple[FileRow | None, Sequence[FileRow]]:
    """A wide table's columns are not asked for by name, so its header is found from where numbers start."""
    head, wanted = table.head, table.has_header
    start = next((at for at, row in enumerate(head) if _is_data(row, head[at + 1 :])), len(head))
    if wanted is not False and not (table.source.options.first_line or table.source.options.skip_bad_lines):
        _refuse_log(table, start)
    if wanted is False or start == len(head):
        return None, head[start:]
    first, rest = head[start], head[start + 1 :]
    for at, row in enumerate(head[:start]):
        if any(map(is_text, row.cells)) and sum(map(bool, row.cells)) >= max(
            first.width - 1, min(2, first.width)
        ):
            return row, head[at + 1 :]
    first_line = table.source.options.first_line
    if wanted or (first.line < first_line if first_line else _is_numbered_header(table, first, rest)):
        return first, rest
    return None, head[start:]


def _refuse_log(table: Table, start: int) -> None:
    """Name the flags for a logger's file: settings that have numbers too, or values that have units."""
    head = table.head
    runs = [list(run) for _, run in groupby(head, lambda row: _has_figures(row.cells))]
    if len(runs) < 2 or not _has_figures((first := runs[-1][0]).cells):
        return
    *_, words, body = runs
    header = next((row for row in words if sum(map(is_text, row.cells)) >= max(first.width, 2)), None)
    above = head[start : head.index(header)] if header else []
    is_alike = any(list(map(is_text, row.cells)) == list(map(is_text, first.cells)) for row in above)
    if not header or is_alike or not (above or start == len(head)):
        return
    if above and len(set(header.cells[: header.width])) < header.width == above[-1].width:
        header = above.pop()  # Those were the units.
    columns = list(zip_longest(header.cells, *(row.cells for row in body), fillvalue=""))
    (name, *cells), *others = columns
    rises = all(map(is_number, cells)) and cells[1:] and (np.diff(list(map(to_float, cells))) > 0).all()
    time = (
        f"--time {name!r} " if any(map(_has_figures, others)) and (rises or TIME_TEXT.match(cells[0])) else ""
    )
    columns = [column for column in (others if time else columns) if _has_figures(column)]
    value = min(columns, key=lambda column: all(map(str.isdecimal, column[1:])))[0]  # Not a record's number.
    otherwise = "; if each is a series, remove the lines above it" * bool(above)
    raise table.source.error(
        "this looks like the header of a log; if each row under it is a reading, "
        f"pass {time}--value {value!r} [--by COLUMN]{otherwise}",
        header.line,
    )


def _has_figures(cells: Sequence[str]) -> bool:
    """Whether any starts as a number does, with or without a unit, or as a series or most times do."""
    return any(re.match(r"[\[\s]*[-+−]?\.?\d", cell) for cell in cells)


def _whole_header(
    table: Table, header: FileRow | None, body: Sequence[FileRow]
) -> tuple[FileRow | None, Sequence[FileRow]]:
    """The header with any further rows of its own, such as units or a MultiIndex's levels, and the data."""
    source, first_line = table.source, table.source.options.first_line
    header = header and _grouped(table, header)
    more: list[FileRow] = []
    if first_line is not None:
        more = [row for row in body if row.line < first_line]
        if len(more) == len(body):
            raise source.error(f"--first-line must be among the table's first rows (at most {HEAD_ROWS})")
    elif header is None:
        if count := _numeric_levels(table, body):
            raise source.error(f"this could be the start of a header; {_remedy(body, count)}", body[0].line)
    elif header.line and _continues_header(table, header, body):  # Parquet's header is line 0.
        more = [body[0], *takewhile(lambda row: not has_values(row.cells), body[1:-1])]
        if source.options.time:  # They have no time, and so are not readings.
            source.notes.append(f"took the header to end at {source.place(more[-1].line)}")
        for row in [] if source.options.time else more:
            source.reject(row.line, "this could be a second row of the header", _remedy(body, len(more)))
    if header and more:
        columns = zip_longest(header.cells, *(row.cells for row in more), fillvalue="")
        header = FileRow(header.line, more[-1].ordinal, [_name(table, header, cells) for cells in columns])
    return header, body[len(more) :]


def _name(table: Table, header: FileRow, cells: Sequence[str]) -> str:
    """Of a column's cells in the header: any that --time names, or the first if it is distinct, or all."""
    asked = [cell for cell in cells for name in table.source.options.time if matches([cell], name)]
    is_own = cells[0] and header.cells.count(cells[0]) == 1
    return asked[0] if asked else cells[0] if is_own else " ".join(filter(None, cells))


def _grouped(table: Table, header: FileRow) -> FileRow:
    """The header, with any merged cells above it that tell its repeated names apart."""
    names, at = header.cells[: header.width], table.head.index(header)
    if not at or len(set(names)) == len(names):
        return header
    above = table.head[at - 1]
    groups = [*above.cells, *[""] * len(names)]
    for column in range(1, len(names)):
        groups[column] = groups[column] or groups[column - 1]
    names = [name and f"{group} {name}".strip() for group, name in zip(groups, names)]
    return FileRow(above.line, header.ordinal, names) if len(set(names)) == len(names) else header


def _remedy(body: Sequence[FileRow], count: int) -> str:
    return f"pass --first-line {body[count].line} if so, or --first-line {body[0].line} if it is data"


def _continues_header(table: Table, header: FileRow, body: Sequence[FileRow]) -> bool:
    names, below = header.cells[: header.width], [row for row in body[1:] if has_values(row.cells)]
    if not below or (names[0] == "id" and body[0].cells[0].isdecimal()):  # As in an export.
        return False
    cells = body[0].cells
    if not has_values(cells) and not any(re.search(r"\d[-/:]\d", cell) for cell in cells):  # Units.
        return any(is_text(cell) and is_value(under) for cell, under in zip(cells, below[0].cells))
    if table.source.options.time:  # A row of the header has no time, and is rejected for that.
        return False
    if 2 * sum(count for count in Counter(filter(None, names)).values() if count > 1) >= len(names):
        return len(set(zip(names, cells))) == len(names)
    if _lacks_index(table, names[0], body[0], below):
        return True
    stands_out = all_whole(cells) and not any(all_whole(row.cells) for row in below)
    return "t0" not in names and stands_out and _is_axis(_numbers(body[0]), below)


def _numeric_levels(table: Table, body: Sequence[FileRow]) -> int:
    """How many of the first rows look like a header of several levels, though all of them are numbers."""
    if table.has_header is False or table.source.options.time or len(body) < 3:
        return 0
    count = len(list(takewhile(lambda row: not row.cells[0], body[:-2])))
    if count and _lacks_index(table, "", body[0], body[count:]):
        return count
    cycles = [_is_cycle(_numbers(row)) for row in body[:20]]
    return 2 if all_whole(body[0].cells) and cycles[1] and sum(cycles) == 1 else 0


def _lacks_index(table: Table, name: str, row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the first column names or numbers the rows below, but not this one."""
    if any(value == "1" or matches([name], value) for value in table.source.options.value):
        return False
    first, index = row.cells[0], [other.cells[0] for other in below]
    if not first:
        return all(index) and all_whole(index)
    return first[0].isalpha() and is_text(first) and all(cell[:1].isdecimal() for cell in index)


def _is_data(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether a row has values, and is not a title such as `Exported,2024`."""
    numbers, texts = sum(map(is_value, row.cells)), sum(map(is_text, row.cells))
    if any(has_json_series([cell]) for cell in row.cells):
        return True
    return numbers > 0 and (not texts or numbers > 1 or row.width >= max((r.width for r in below), default=0))


def _is_numbered_header(table: Table, row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether a row of numbers names the columns, as in `label,0,1,2` or pandas' `0,1,2`."""
    cells, below = row.cells[: row.width], [other for other in below if other.cells != row.cells]
    if cells[0].lower() in NEVER_VALUES or cells[-1].lower() in NEVER_VALUES:
        others = {cell.lower() for other in below for cell in (other.cells[0], other.cells[-1])}
        if {cells[0].lower(), cells[-1].lower()} & (set(NEVER_VALUES[1:]) - others):
            return True
    numbers = _numbers(row)
    counts = len(numbers) > 2 and all_whole(cells) and numbers[0] >= 0 and set(np.diff(numbers)) == {1}
    if counts and below and (not cells[0] or not any(all_whole(other.cells) for other in below)):
        table.source.notes.append(f"took {table.source.place(row.line)} as the header; --no-header loads it")
        return True
    if below and ((counts and len(numbers) >= 10) or _is_axis(numbers, below)):
        raise table.source.error("this could be a header or a series; pass --header or --no-header", row.line)
    return False


@np.errstate(all="ignore")
def _is_axis(numbers: Series, below: Sequence[FileRow]) -> bool:
    """Whether a row runs as years, hours or wavelengths do, in a way that none below it does."""

    def is_even(row: Series) -> bool:
        steps = np.diff(row)
        return len(row) > 2 and steps[0] != 0 and np.allclose(steps, steps[0], atol=0)

    def is_monotonic(row: Series) -> bool:
        return len(row) >= 8 and abs(np.sign(np.diff(row)).sum()) == len(row) - 1

    def is_years(row: Series) -> bool:
        return len(set(row)) > 1 and set(row) <= set(range(1800, 2101))

    tests = (test for test in (is_even, is_monotonic, is_years, _is_cycle) if test(numbers))
    return any(not any(test(_numbers(row)) for row in below) for test in tests)


def _is_cycle(row: Series) -> bool:
    """Such as 1, 2, 3, 1, 2, 3."""
    period = len(set(row))
    return 2 < period < len(row) and np.array_equal(row, row[0] + np.arange(len(row)) % period)


def _numbers(row: FileRow) -> Series:
    return np.array([to_float(cell) for cell in row.cells if is_number(cell)])
