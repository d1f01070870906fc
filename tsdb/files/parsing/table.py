"""What the readers of wide and long tables need from a file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsdb.files.parsing.cells import folded, plain
from tsdb.files.parsing.numbers import decimal_mark, number_sql, shared_unit
from tsdb.files.source import Source
from tsdb.sqltext import quote_text

HEAD_ROWS = 200
TAIL_ROWS = 20


class FileRow(NamedTuple):
    line: int
    ordinal: int  # Like `line`, but a line break inside quotes does not count.
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, less empty ones at the end."""
        return next((len(self.cells) - n for n, cell in enumerate(reversed(self.cells)) if cell), 0)


class Table(ABC):
    """A table's first rows, and DuckDB's SQL for all of them, in which `cn` is the text of column n."""

    source: Source
    head: list[FileRow]
    delimiter = ","
    has_header: bool | None = None  # None if the rows must show it.
    _units: Mapping[int, str] = {}

    @abstractmethod
    def count(self) -> int:
        """About how many rows there are."""

    @abstractmethod
    def scan(self, skip: int, width: int, keep_rejects: bool = False) -> str:
        """SQL for the rows after the first `skip`, less any that do not have `width` cells."""

    @abstractmethod
    def find(self, skip: int, width: int, condition: str, limit: int) -> list[FileRow]:
        """The first rows of a scan that meet a condition."""

    @abstractmethod
    def tail(self) -> list[list[str]]:
        """The cells of the last rows, if any could be text."""

    @abstractmethod
    def cut(self, count: int) -> list[int]:
        """Leave out that many of the last rows, and give their lines."""

    def ends_in_mid_line(self) -> bool:
        return False

    def allow_empty_last(self, names: Sequence[str], body: Sequence[FileRow]) -> None:  # noqa: B027
        """Let rows lack the last column if most of the first do, as LabVIEW's lack a comment."""

    def report_rejects(self, width: int) -> None:  # noqa: B027
        """Reject the rows that a scan with `keep_rejects` has left out."""

    def take_off_units(self, body: Sequence[FileRow], columns: Sequence[int]) -> None:
        """From now on, read these columns' numbers without any unit that all their first ones have."""
        found = {at: shared_unit(row.cells[at] for row in body if row.cells[at:]) for at in columns}
        self._units = {at: unit for at, unit in found.items() if unit}
        for unit in dict.fromkeys(self._units.values()):
            self.source.note(f"took the unit {unit!r} off the values")

    def number(self, at: int, decimal: str) -> str:
        cell = f"c{at}"
        if unit := self._units.get(at):
            cell = f"if(suffix(trim({cell}), {quote_text(unit)}), trim({cell})[: {-1 - len(unit)}], {cell})"
        return number_sql(self.source, cell, decimal)

    def instant(self, at: int) -> str | None:
        """SQL for a column's microseconds, if it is stored as times."""
        return None

    def is_filled(self, at: int) -> str:
        return f"trim(c{at}) <> ''"

    def names(self, header: FileRow, body: Sequence[FileRow]) -> list[str]:
        return [plain(cell) for cell in header.cells[: header.width]]

    def column(self, names: Sequence[str], wanted: str) -> int:
        """The position of the column with this name or, failing that, this number."""
        found = matches(names, wanted)
        if len(found) > 1:
            raise self.source.error(f"{len(found)} columns are called {wanted!r}; give a number, from 1")
        if found:
            return found[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return int(wanted) - 1
        listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        known = f"the columns are {listed}" if any(names) else f"they are numbered from 1 to {len(names)}"
        raise self.source.error(f"there is no column {wanted!r}; {known}")

    def decimal_mark(self, body: Sequence[FileRow], columns: Sequence[int]) -> str:
        """'.' or ',', as the first values in these columns show."""
        cells = ((row.line, row.cells[at], at) for row in body for at in columns if at < len(row.cells))
        bare = ((line, cell.removesuffix(self._units.get(at, "")).strip()) for line, cell, at in cells)
        return decimal_mark(self.source, bare, self.delimiter)


def matches(names: Sequence[str], wanted: str) -> list[int]:
    """The positions of the names that are exactly, or else loosely, the one wanted."""
    exact = [at for at, name in enumerate(names) if name == wanted]
    return exact or [at for at, name in enumerate(names) if folded(name) == folded(wanted)]
