"""A workbook's sheet as a text table."""

import warnings
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from typing import Any
from zipfile import BadZipFile, ZipFile

from tsdb.files.formats.convert import write_rows
from tsdb.files.parsing.table import HEAD_ROWS, matches
from tsdb.files.source import Source

_MOST_ROWS = 1 << 20  # Excel's own limit.
# Gaps and repeated texts take no room in a workbook, but do in its table. That is held to so many
# characters, and so many more for each byte of the workbook's XML.
_FREE_CHARACTERS, _CHARACTERS_PER_BYTE = 20_000_000, 10


def from_xlsx(source: Source) -> None:
    import openpyxl

    source.unit = "row"
    with warnings.catch_warnings(), source.path.open("rb") as file:
        warnings.simplefilter("ignore")  # They concern styles and other parts that hold no values.
        try:
            xml_bytes = sum(part.file_size for part in ZipFile(file).infolist())
            sheet = _chosen_sheet(source, openpyxl.load_workbook(file, read_only=True, data_only=True))
            sheet.reset_dimensions()  # Some programs record them wrongly, which would cut rows off.
            if source.options.time and not source.options.time_format:
                _refuse_hidden_days(source, sheet.iter_rows(max_row=HEAD_ROWS))
            budget = _FREE_CHARACTERS + _CHARACTERS_PER_BYTE * xml_bytes
            rows = _trimmed(source, sheet.iter_rows(values_only=True), budget)
        except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
            raise source.error(f"not an xlsx workbook ({error})") from None
    width, decimal = max(map(len, rows), default=0), source.options.decimal or "."
    write_rows(
        source, ([_spelled(cell, decimal) for cell in row] + [None] * (width - len(row)) for row in rows)
    )


def _chosen_sheet(source: Source, book: Any) -> Any:
    names = [sheet.title for sheet in book.worksheets]
    name = source.options.sheet or names[0]
    if name not in names:
        raise source.error(f"there is no sheet {name!r}; the sheets are {', '.join(names)}")
    if len(names) > 1 and not source.options.sheet:
        source.caveat = f"read the sheet {name!r}; --sheet picks one of {', '.join(names[1:])}"
    return book[name]


def _trimmed(source: Source, sheet_rows: Iterable[Sequence[Any]], budget: int) -> list[Sequence[Any]]:
    """The rows up to the last value, each up to its own last value."""
    rows: list[Sequence[Any]] = []
    size = width = height = 0
    for number, row in enumerate(sheet_rows, 1):
        source.runner.poll()
        length = next(
            (n for n in range(len(row), 0, -1) if row[n - 1] is not None and str(row[n - 1]).strip()), 0
        )
        rows.append(row[:length])
        size += len(row) + sum(len(cell) for cell in rows[-1] if type(cell) is str)
        if length:
            width, height = max(width, length), number
        if size + width * height > budget or number > _MOST_ROWS:
            raise source.error(
                f"the sheet reaches column {max(width, len(row)):,}, and is nearly all gaps or repeated "
                "text; delete any stray cells, or copy the table to a new sheet",
                number,
            )
    return rows[:height]


def _refuse_hidden_days(source: Source, rows: Iterable[Sequence[Any]]) -> None:
    """pandas saves a timedelta as days, shown with no decimals. As plain times they would be seconds."""
    wanted = source.options.time
    columns = {int(name) - 1 for name in wanted if name.isdecimal()}
    for number, row in enumerate(rows, 1):
        for cell in (row[at] for at in columns if 0 <= at < len(row)):
            if isinstance(cell.value, float) and cell.value % 1 and cell.number_format == "0":
                raise source.error(
                    f"{cell.value} could be days, as pandas saves durations, or seconds; "
                    "pass --time-format excel or --time-format s",
                    number,
                )
        if not columns:
            names = [str(cell.value or "") for cell in row]
            columns = {at for name in wanted for at in matches(names, name)}


def _spelled(cell: Any, decimal: str) -> Any:
    """A number takes the mark of those typed as text. A date has no clock, as a column may supply one."""
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return cell.date() if isinstance(cell, datetime) and cell.time() == time.min else cell
