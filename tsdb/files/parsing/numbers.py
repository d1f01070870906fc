"""Numbers as tables spell them: with a decimal point or comma, and perhaps with thousands set apart."""

import re
from collections.abc import Iterable

from tsdb.files.source import Source
from tsdb.series import MAX_MAGNITUDE
from tsdb.sqltext import quote_text

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "?", "unavailable")
_NUMBER = re.compile(r"[-+−]?(?:\d++[.,]?\d*+|[.,]\d+)(?:[eE][-+]?\d+)?")
_SEPARATOR = "[,'’ \u00a0\u202f]"
_GROUPED = re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:{_SEPARATOR}\d{{3}})+(?:\.\d+)?")
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_UNIT = re.compile(r"(.*?\d)\s?((?![eE]\b|[eE][-+]?\d)(?:[^\W\d]|[%°‰€£$]).{0,11})")
_SWAPPED_MARKS = str.maketrans(",.", ".,")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number without thousands separators."""
    return _NUMBER.fullmatch(cell) is not None


def to_float(cell: str) -> float:
    """The value of a cell that `is_number`."""
    return float(cell.replace(",", ".").replace("−", "-"))


def is_value(cell: str) -> bool:
    return is_number(cell) or any(map(_GROUPED.fullmatch, (cell, cell.translate(_SWAPPED_MARKS))))


def is_text(cell: str) -> bool:
    return not is_value(cell) and not is_missing(cell)


def has_json_series(cells: list[str]) -> bool:
    return any(re.match(r"\[[\[\s]*[-\d]", cell) and cell.endswith("]") for cell in cells)


def has_values(cells: list[str]) -> bool:
    return any(map(is_value, cells)) or has_json_series(cells)


def all_whole(cells: list[str]) -> bool:
    return all(cell.lstrip("-").isdecimal() for cell in cells if is_number(cell))


def shared_unit(cells: Iterable[str]) -> str:
    """The unit, if the same one follows every number, as in `4.5 bar`."""
    found = [_WITH_UNIT.fullmatch(cell) for cell in cells if not is_missing(cell) and re.search(r"\d", cell)]
    units = {match[2] if match and is_value(match[1]) else "" for match in found}
    return units.pop() if len(units) == 1 else ""


def decimal_mark(source: Source, cells: Iterable[tuple[int, str]], delimiter: str) -> str:
    """'.' or ',', as the first cells, given with their lines, show."""
    if source.options.decimal:
        return source.options.decimal
    marked = [(line, cell) for line, cell in cells if ("," in cell or "." in cell) and is_value(cell)]
    for _, cell in marked:
        if not _AMBIGUOUS.fullmatch(cell):
            last = max(".,", key=cell.rfind)
            return last if cell.count(last) == 1 else last.translate(_SWAPPED_MARKS)
    usual = "," if delimiter == ";" else "."  # Where semicolons are used, a point groups thousands.
    for line, cell in marked:
        if "," in cell or usual == ",":
            raise source.error("; ".join(not_a_number(cell)), line)
    return usual


def number_sql(source: Source, cell: str, decimal: str) -> str:
    """DuckDB's SQL for a cell's number: NaN if it is missing, and infinity if it is something else."""
    text = f"translate({cell}, ',.', '.,')" if decimal == "," else cell
    tidy = f"replace(trim({text}), '−', '-')"
    grouped = f"regexp_full_match({tidy}, {quote_text(_GROUPED.pattern)})"
    if not source.options.decimal:  # Only the user's word makes 1,234 a thousand and more.
        grouped += f" AND NOT regexp_full_match({tidy}, {quote_text(_AMBIGUOUS.pattern)})"
    missing = [*_MISSING, *(word.strip().lower() for word in source.options.missing)]
    return f"""coalesce(try_cast({text} AS DOUBLE), CASE
        WHEN lower(trim(coalesce({cell}, ''))) IN ({", ".join(map(quote_text, missing))}) THEN 'nan'::DOUBLE
        WHEN {grouped} THEN try_cast(regexp_replace({tidy}, {quote_text(_SEPARATOR)}, '', 'g') AS DOUBLE)
        ELSE try_cast({tidy} AS DOUBLE) END, 'infinity')"""


def not_a_number(cell: str) -> tuple[str, str]:
    """The problem with a cell that should hold a value, and its remedy."""
    cell = cell.strip()
    if _AMBIGUOUS.fullmatch(cell):
        return f"{cell!r} could have decimals or thousands", "give the --decimal mark, '.' or ','"
    if is_number(cell) and abs(to_float(cell)) > MAX_MAGNITUDE:
        return f"{cell!r:.40} is past the limit of {MAX_MAGNITUDE:g}", "correct it"
    if is_value(cell) and cell.isascii():
        return f"{cell!r:.40} does not have the decimal mark of the other numbers", "give the --decimal mark"
    return f"{cell!r:.40} is not a finite number", "correct it"
