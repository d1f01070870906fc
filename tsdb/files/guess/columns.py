"""Which of a wide table's columns hold the series, by the rule in `tsdb.wide`, and which are kept beside it.

Only the first rows are looked at. Any later row that does not fit is reported, never dropped.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tsdb.errors import DataError
from tsdb.files.guess.header import find_header
from tsdb.files.parsing.numbers import all_whole, has_json_series, is_missing, is_number, is_text, to_float
from tsdb.files.parsing.table import FileRow, Table
from tsdb.files.source import Source
from tsdb.series import Series
from tsdb.wide import TIME_TEXT, Holds, Remedies, WideTable

_ARCHIVE_NAME = re.compile(r"_(train|test)(\.\w+)*$", re.IGNORECASE)
# Such as (0.5), $3.20 or 4.5 kg: a value that cannot be read, which must not pass for a label.
_DRESSED_NUMBER = re.compile(r"\W{0,2}\d[\d,\s]*[.,]\d+\D{0,6}|\(\d+\)|\d+[-%]")
_REMEDIES = Remedies(
    readings="if each row is a reading, pass --time {column} --value {other} [--by COLUMN]; "
    "if each row is a series, pass --keep {column}",
    channels="pass --value {column} to read down a column",
    label="pass --label {column} or --no-label",
    set_apart="name the columns that are not part of the series with --keep",
)


@dataclass(frozen=True)
class WideColumns:
    header: FileRow | None
    first: FileRow
    width: int | None  # None if there is no header to limit it.
    channels: list[list[int]]  # Each channel's columns.
    kept: dict[int, str]  # The other columns, with their names.
    packed: bool = False  # One column holds each whole series, as JSON.
    decimal: str = "."


def find_columns(table: Table) -> WideColumns:
    source, options = table.source, table.source.options
    header, body, names = find_header(table)
    kept = {at: names[at] for at in (table.column(names, name) for name in options.keep + options.by)}
    if isinstance(options.label, str):
        kept[table.column(names, options.label)] = "label"
    free = [at for at in range(len(names)) if at not in kept]
    spelled = names if header else [str(at + 1) for at in range(len(names))]
    wide = WideTable(spelled, cache(partial(_holds, body)), partial(_numbers, body), _REMEDIES)
    packed = [at for at in free if header and has_json_series(_cells(body[:1], at))]
    try:
        if packed := [] if wide.exported(free) else packed:
            channels = [[at for at in packed if names[at].lower() == "series"][:1] or packed[:1]]
        elif header:
            channels, notes = wide.choose(free, trust_ends=options.label is not None)
            source.notes += notes
        else:
            channels = [_unnamed_values(source, wide, body, free, kept)]
    except DataError as doubt:
        raise source.error(str(doubt)) from None
    used = {at for channel in channels for at in channel}
    for at in free:
        if at not in used and (names[at] or any(_cells(body, at))):
            kept.setdefault(at, names[at])
    kept = {at: kept[at] or f"column_{at + 1}" for at in sorted(kept)}
    for name, count in Counter(map(str.lower, kept.values())).most_common(1):
        if count > 1:
            raise source.error(f"{count} columns are called {name!r}; rename one", header and header.line)
    return WideColumns(
        header=header,
        first=body[0],
        width=len(names) if header else None,
        channels=channels,
        kept=kept,
        packed=bool(packed),
        decimal="." if packed else table.decimal_mark(body, sorted(used)),
    )


def _unnamed_values(
    source: Source, wide: WideTable, body: Sequence[FileRow], free: list[int], kept: dict[int, str]
) -> list[int]:
    """Also puts the label, if there is one, in `kept`."""
    texts = [at for at in free[:3] + free[3:][-3:] if wide.holds(at) is not Holds.NUMBERS]
    if source.options.label is None and not kept:
        if texts and wide.holds(texts[0]) is Holds.TIMES:
            raise wide.holds_times(texts[0], [at for at in free if at not in texts])
        first_is_unlike = all_whole(_cells(body, 0)) and not any(
            all_whole(_cells(body, at)) for at in free[1:][-3:]
        )
        if _ARCHIVE_NAME.search(source.name) or texts:
            kept[0 if _ARCHIVE_NAME.search(source.name) else texts[0]] = "label"
        elif first_is_unlike and source.name.lower().endswith(".tsv") and len(free) > 1:
            kept[0] = "label"
            source.notes.append("took the first column as the label; --no-label makes it a value")
        else:
            wide.check_ends(free)
    free = [at for at in free if at not in kept]
    return wide.run(free, [at for at in free if at not in texts])


def _cells(body: Sequence[FileRow], at: int) -> list[str]:
    return [row.cells[at] for row in body if at < len(row.cells) and not is_missing(row.cells[at])]


def _numbers(body: Sequence[FileRow], at: int) -> Series:
    return np.array([to_float(cell) for cell in _cells(body, at) if is_number(cell)])


def _holds(body: Sequence[FileRow], at: int) -> Holds:
    cells = _cells(body[:20], at)
    if 2 * sum(is_text(cell) and not _DRESSED_NUMBER.fullmatch(cell) for cell in cells) <= len(cells):
        return Holds.NUMBERS
    return Holds.TIMES if TIME_TEXT.match(cells[0]) else Holds.TEXT
