"""Which of a wide table's columns hold the series.

Only the first rows are looked at. Any later row that does not fit is reported, never dropped.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from tsdb.errors import DataError
from tsdb.files.guess.header import NEVER_VALUES, find_header
from tsdb.files.parsing.numbers import all_whole, has_json_series, is_missing, is_text
from tsdb.files.parsing.table import FileRow, Table

_ARCHIVE_NAME = re.compile(r"_(train|test)(\.\w+)*$", re.IGNORECASE)
_TIME = re.compile(r"\d{4}-\d\d|\d+[/.-]\w+[/.-]\d+|\d\d?:\d\d|[A-Za-z]{3,9} \d+,? \d{4}|\d+ \w{3,9} \d{4}")
# Such as (0.5), $3.20 or 4.5 kg: a value that cannot be read, which must not pass for a label.
_DRESSED_NUMBER = re.compile(r"\W{0,2}\d[\d,\s]*[.,]\d+\D{0,6}|\(\d+\)|\d+[-%]")
# Such as store_id, or the index that pandas saves in Parquet.
_NOT_A_STEP = re.compile(r"(?i:.*[\W_]id|(grand )?total|sum)|.*[a-z]I[dD]|__index_level_\d+__")
_POSITION = re.compile(r"t?[\W\d_]+", re.IGNORECASE)  # A name such as t7, 1990 or 08:30.
_TIME_NAMES = ("t", "time", "timestamp", "date", "datetime")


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
    packed = [at for at in free if header and has_json_series(_cells(body[:1], at))]
    spread = max((at for at, name in enumerate(names) if name == "t0"), default=len(names))
    steps = [f"t{at}" for at in range(len(names) - spread)]
    if len(steps) > 1 and names[spread:] == steps and "t-1" not in names:
        channels, packed = [[at for at in free if at >= spread]], []  # As `tsdb export` writes them.
    elif packed:
        channels = [[at for at in packed if names[at].lower() == "series"][:1] or packed[:1]]
    elif header:
        channels = _named_channels(table, names, body, free)
    else:
        channels = [_unnamed_values(table, body, free, kept)]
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


def _named_channels(
    table: Table, names: list[str], body: Sequence[FileRow], free: list[int]
) -> list[list[int]]:
    """Numbered columns such as t0, t1, ... if there are any, and else the run of columns with numbers."""
    free = [at for at in free if names[at].lower() not in NEVER_VALUES]
    free = [at for at in free if not _NOT_A_STEP.fullmatch(names[at])]
    if free and names[free[-1]].lower() in ("average", "avg", "mean"):
        free.pop()
    numeric = [at for at in free if not _is_text(body, at)]
    channels = _numbered_channels(table, names, free, numeric)
    if channels and all(_POSITION.fullmatch(names[channel[0]]) for channel in channels):
        return channels
    # Even beside numbered columns: those may be sensor1, sensor2, ...
    for at in free:
        if names[at].lower() in _TIME_NAMES or (at not in numeric and _TIME.match(_first(body, at))):
            raise _holds_times(table, names[at], next((names[other] for other in numeric if other != at), ""))
    channels = channels or [_one_run(table, names, numeric, free)]
    table.source.notes.append(
        f"each row's series is the columns {names[channels[0][0]]!r} to {names[channels[-1][-1]]!r}; "
        "--keep leaves one out, and --value reads down the columns instead"
    )
    return channels


def _numbered_channels(
    table: Table, names: list[str], free: list[int], numeric: list[int]
) -> list[list[int]]:
    """Families of columns whose names differ only in a number: one, or x0, x1, ..., y0, y1, ..."""
    families = defaultdict(list)
    for at in free:
        families[re.sub(r"-?\d+(?:\.\d+)?(?: ?[ap]m$)?", "#", names[at].lower())].append(at)
    # R calls every column V1, V2, ..., though the first may hold names.
    texts = set(free) - set(numeric)
    numbered = [list(dropwhile(texts.__contains__, c)) for name, c in families.items() if "#" in name]
    numbered = [c for c in numbered if len(c) > 2] or [c for c in numbered if len(c) > 1]
    counts = [[int(re.findall(r"\d+", f"0 {names[at]}")[-1]) for at in columns] for columns in numbered]
    if len(numbered) == 1 and 2 * len(numbered[0]) >= len(numeric):
        if counts[0] != sorted(counts[0]) and len(set(counts[0])) == len(counts[0]):
            table.source.notes.append("the columns' numbers do not rise; took the values from left to right")
        return numbered
    if len(counts) > 1 and any(all(c == list(range(n, n + len(counts[0]))) for c in counts) for n in (0, 1)):
        return numbered
    return []


def _unnamed_values(
    table: Table, body: Sequence[FileRow], free: list[int], kept: dict[int, str]
) -> list[int]:
    """Also puts the label, if there is one, in `kept`."""
    source = table.source
    texts = [at for at in free[:3] + free[3:][-3:] if _is_text(body, at)]
    if source.options.label is None and not kept:
        labels, last = _cells(body, 0), _cells(body, free[-1])
        if texts and _TIME.match(_first(body, texts[0])):
            raise _holds_times(
                table, str(texts[0] + 1), next((str(at + 1) for at in free if at not in texts), "")
            )
        if _ARCHIVE_NAME.search(source.name) or texts:
            kept[0 if _ARCHIVE_NAME.search(source.name) else texts[0]] = "label"
        elif all_whole(labels) and not any(all_whole(_cells(body, at)) for at in free[1:][-3:]):
            if source.name.lower().endswith(".tsv") and len(free) > 1:
                kept[0] = "label"
                source.notes.append("took the first column as the label; --no-label makes it a value")
            elif len(set(labels)) > 1 and len(body) > 3 and len(free) > 3:
                raise source.error("the first column could be labels or values; pass --label 1 or --no-label")
        elif (
            all_whole(last)
            and 1 < len(set(last)) <= len(last) / 2
            and not any(all_whole(_cells(body, at)) for at in free[:-1][-3:])
            and len(free) > 3
        ):
            raise source.error(
                f"the last column could be labels or values; pass --label {len(free)} or --no-label"
            )
    names = [f"column {at + 1}" for at in range(len(free) + len(kept))]
    free = [at for at in free if at not in kept]
    return _one_run(table, names, [at for at in free if at not in texts], free)


def _holds_times(table: Table, column: str, value: str) -> DataError:
    return table.source.error(
        f"the column {column!r} holds times. If each row is a reading, pass --time {column!r} "
        f"--value {value or 'COLUMN'!r} [--by COLUMN]; if each row is a series, pass --keep {column!r}"
    )


def _one_run(table: Table, names: list[str], numeric: list[int], free: list[int]) -> list[int]:
    if len(numeric) < 2:
        column = numeric[0] + 1 if numeric else "COLUMN"
        raise table.source.error(
            f"a row needs several numbers to be a series; pass --value {column} to read a column as one"
        )
    for at in sorted(set(free) - set(numeric)):
        if numeric[0] < at < numeric[-1]:
            raise table.source.error(
                f"{names[at]!r} has text between columns of numbers; "
                "name the columns that are not part of the series with --keep"
            )
    return numeric


def _cells(body: Sequence[FileRow], at: int) -> list[str]:
    return [row.cells[at] for row in body if at < len(row.cells) and not is_missing(row.cells[at])]


def _first(body: Sequence[FileRow], at: int) -> str:
    return next(iter(_cells(body, at)), "")


def _is_text(body: Sequence[FileRow], at: int) -> bool:
    cells = _cells(body[:20], at)
    return 2 * sum(is_text(cell) and not _DRESSED_NUMBER.fullmatch(cell) for cell in cells) > len(cells)
