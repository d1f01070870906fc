"""Wide tables: one series in each row."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tsdb.files.duck import lists_of, numbers_of, texts_of
from tsdb.files.formats.parquet import ParquetTable
from tsdb.files.formats.text import TextTable
from tsdb.files.guess.columns import WideColumns, find_columns
from tsdb.files.guess.totals import without_totals
from tsdb.files.parsing.lines import SEPARATOR, Converter, Lines, parsed
from tsdb.files.parsing.numbers import is_number, is_text
from tsdb.files.parsing.records import Chunk, Record, batches, converted
from tsdb.files.source import NewRows, Source
from tsdb.sqltext import quote_text


def read_wide(table: TextTable | ParquetTable) -> Iterator[NewRows]:
    source, wide = table.source, find_columns(table)
    if isinstance(table, ParquetTable):
        chunks = table.chunks(wide)
    else:
        chunks = _WideText(table, wide).chunks()
        chunks = _whole(source, chunks) if table.ends_in_mid_line() else chunks
    if not (source.options.keep_totals or wide.packed or table.head[0].cells[0] == "id"):  # As in an export.
        width = sum(map(len, wide.channels))
        chunks = without_totals(source, chunks, width)
    for batch in batches(source, chunks, list(wide.kept.values())):
        if wide.decimal == ",":
            for cells in batch.columns.values():
                cells[:] = [c.replace(",", ".") if is_number(c.strip()) else c for c in cells]
        if {"first_time", "step"} <= batch.columns.keys():
            if source.options.step:
                raise source.error("it has its own first_time and step, so leave out --step")
            batch.timing = {name: batch.columns.pop(name) for name in ("first_time", "step")}
        batch.has_ids = "id" not in map(str.lower, source.options.keep + source.options.by)
        yield batch


class _WideText:
    """DuckDB takes every row apart. One that is not of the usual kind is then looked at here."""

    def __init__(self, table: TextTable, wide: WideColumns) -> None:
        self._table, self._source, self._wide = table, table.source, wide
        first = wide.channels[0][0]
        self._is_open = wide.width is None and all(at < first for at in wide.kept)  # Rows may be longer.
        self._width = wide.width or max([*wide.channels[0], *wide.kept]) + 1
        self._least = max([first, *wide.kept]) + 1
        top = wide.header.line if wide.header else wide.first.line
        self._header = [row.cells[: row.width] for row in table.head if top <= row.line < wide.first.line]

    def chunks(self) -> Iterator[Chunk]:
        source, wide, blocks = self._source, self._wide, self._table.blocks(self._wide.first.line)
        if wide.packed:
            yield from converted(source, self._unpacked(blocks), SEPARATOR)
            return
        channels = list(map(self._cells_sql, wide.channels))
        first = wide.channels[0][0]
        names = ", ".join(quote_text(row[first]) for row in self._header if row[first:]) or "NULL"
        is_unusual = f"coalesce(len(cells) <> {self._width} OR trim(cells[{first + 1}]) IN ({names}), false)"
        more = [f"({is_unusual})::UTINYINT", *(f"len({channel})" for channel in channels)]
        more += [f"coalesce(cells[{at + 1}], '')" for at in wide.kept]
        values = channels[0] if len(channels) == 1 else f"list_concat({', '.join(channels)})"
        converter = Converter(source, wide.decimal, values, more)
        made = parsed(source, lambda lines: (lines, *self._chunk(lines, converter(lines))), blocks)
        for lines, chunk, unusual in made:
            unwanted = np.zeros(len(lines.numbers), bool)
            unwanted[unusual] = [not self._is_row(lines.numbers[at], lines.cells(at)) for at in unusual]
            yield from chunk.without(unwanted)

    def _cells_sql(self, columns: list[int]) -> str:
        """A channel's cells, as far as the row goes."""
        end = "len(cells) - (trim(cells[-1]) = '')::INTEGER"  # A line may end with a delimiter.
        if self._is_open:
            return f"cells[{columns[0] + 1} : {end}]"
        if columns == list(range(columns[0], columns[-1] + 1)):
            return f"cells[{columns[0] + 1} : least({columns[-1] + 1}, {end})]"
        return f"[cells[n] FOR n IN {[at + 1 for at in columns]} IF n <= len(cells)]"

    def _chunk(self, lines: Lines, converted: list[tuple[Any, ...]]) -> tuple[Chunk, list[int]]:
        """Also the rows that are unusual, or have no number first."""
        channels, (lists, flags, *rest) = self._wide.channels, converted
        sizes, values = lists_of(lists)
        lengths = [np.concatenate([numbers_of(part, np.int64) for part in c]) for c in rest[: len(channels)]]
        columns = [[cell for part in column for cell in texts_of(part)] for column in rest[len(channels) :]]
        unusual = np.concatenate([numbers_of(part, np.bool_) for part in flags]) | (sizes == 0)
        unusual[sizes > 0] |= ~np.isfinite(values[(sizes.cumsum() - sizes)[sizes > 0]])

        def spelled(line: int, channel: int, position: int) -> str:
            at = channels[0][0] + position if self._is_open else channels[channel][position]
            return lines.cells(int(lines.numbers.searchsorted(line)))[at]

        counts = np.full(len(sizes), len(channels))
        chunk = Chunk(lines.numbers, columns, counts, np.stack(lengths, axis=1).ravel(), values, spelled)
        return chunk, np.flatnonzero(unusual).tolist()

    def _is_row(self, line: int, cells: list[str]) -> bool:
        """Whether a line is a row of the table. If it is neither blank nor the header, it is a bad one."""
        count = len(cells)
        if not (cells := cells[: next((n for n in range(count, 0, -1) if cells[n - 1].strip()), 0)]):
            return False
        if cells[0].lstrip("\ufeff").strip() in (row[0] for row in self._header):  # As in files joined up.
            names = [cell.strip(' "\ufeff') for cell in cells]
            if names in self._header:
                if not any(is_text(name) for row in self._header for name in row):
                    self._source.reject(line, "it repeats the header", "remove it")
                return False
        if count < self._least or (len(cells) > self._width and not self._is_open):
            self._source.reject(line, f"the table has {self._width} fields, but this has {count}")
            return False
        return True

    def _unpacked(self, blocks: Iterator[Lines]) -> Iterator[Record]:
        for lines in blocks:
            for at, line in enumerate(lines.numbers.tolist()):
                if not self._is_row(line, cells := lines.cells(at)):
                    continue
                if channels := _channels(cells[self._wide.channels[0][0]]):
                    yield Record(
                        line, list(map(SEPARATOR.join, channels)), [cells[c] for c in self._wide.kept]
                    )
                else:
                    self._source.reject(line, "the steps of its series have different numbers of channels")


def _channels(text: str) -> list[list[str]]:
    """Those of JSON such as [1,2] or [[1,2],[3,4]], or none if it is ragged.

    Stray brackets later fail as numbers.
    """
    text = text.replace("\n", " ").strip()
    if not (text.startswith("[") and text.endswith("]")):
        return [[text + "…" * bool(text)]]
    inner = text[1:-1].strip()
    if not (inner.startswith("[") and inner.endswith("]")):
        return [inner.split(",")]
    steps = [step.split(",") for step in re.split(r"\]\s*,\s*\[", inner[1:-1])]
    return list(map(list, zip(*steps))) if len(set(map(len, steps))) == 1 else []


def _whole(source: Source, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Of a file whose last line has no end: without that row, if it alone is shorter than the first."""
    first: list[int] = []
    if not (last := next(chunks, None)):
        return
    for chunk in chunks:
        first += last.sizes[: 100 - len(first)].tolist()
        yield last
        last = chunk
    first += last.sizes[:-1][: 100 - len(first)].tolist()
    size = last.sizes[-1]
    is_cut = len(first) > 3 and size < min(first) == max(first)
    if is_cut:
        source.reject(last.lines[-1], f"it is cut short, with {size} of {first[0]} values")
    yield from last.without((last.lines == last.lines[-1]) & is_cut)
