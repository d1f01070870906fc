"""Wide tables: one series in each row."""

import csv
import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, islice

import duckdb
import numpy as np

from tsdb.files.duck import MOST_THREADS, arrow_batches, numbers_of, open_duckdb
from tsdb.files.formats.parquet import ParquetTable
from tsdb.files.formats.text import TextTable
from tsdb.files.guess.columns import WideColumns, find_columns
from tsdb.files.guess.totals import without_totals
from tsdb.files.parsing.numbers import is_number
from tsdb.files.parsing.records import Chunk, Record, batches, converted
from tsdb.files.source import NewRows, Source
from tsdb.series import Series

_LEAST_STREAMED_BYTES = 4 << 20
_MOST_STREAMED_COLUMNS = 1024
_COLUMN_BYTES = 6 * 2048 * 8  # DuckDB holds 2,048 rows of each, several times over.
_READ_BYTES = 4 << 20
_AHEAD_BYTES = 48 << 20


def read_wide(table: TextTable | ParquetTable) -> Iterator[NewRows]:
    source, wide = table.source, find_columns(table)
    if isinstance(table, ParquetTable):
        chunks = table.chunks(wide)
    else:
        chunks = _chunks(table, wide, _whole(source, _records(table, wide)))
    if not (source.options.keep_totals or wide.packed or table.head[0].cells[0] == "id"):  # As in an export.
        width = sum(map(len, wide.channels))
        chunks = without_totals(source, chunks, width)
    for batch in batches(source, chunks, list(wide.kept.values())):
        if wide.decimal == ",":
            for cells in batch.columns.values():
                cells[:] = [cell.replace(",", ".") if is_number(cell) else cell for cell in cells]
        if {"first_time", "step"} <= batch.columns.keys():
            batch.timing = {name: batch.columns.pop(name) for name in ("first_time", "step")}
        batch.has_ids = "id" not in map(str.lower, source.options.keep + source.options.by)
        yield batch


def _chunks(table: TextTable, wide: WideColumns, records: Iterator[Record]) -> Iterator[Chunk]:
    """The records with their values: straight from the file while it is regular, and then from their text."""
    lengths = [len(channel) for channel in wide.channels]
    with closing(_regular_values(table, wide)) as stream:
        for rows in stream:
            group = list(islice(records, len(rows)))
            skipped = table.source.counts["bad"]  # DuckDB may have read such a line.
            if skipped or len(group) < len(rows) or not _spells(group[-1], rows[-1]):
                records = chain(group, records)
                break
            yield Chunk(group, [lengths] * len(rows), rows.ravel())
    yield from converted(table.source, records, wide.decimal)


def _regular_values(table: TextTable, wide: WideColumns) -> Generator[Series, None, None]:
    """Rows of values, up to about the first that is not all plain numbers."""
    source, columns = table.source, [at for channel in wide.channels for at in channel]
    large = source.path.stat().st_size >= _LEAST_STREAMED_BYTES
    if wide.packed or wide.decimal != "." or len(columns) > _MOST_STREAMED_COLUMNS or not large:
        return
    width = wide.width or max([*columns, *wide.kept]) + 1
    file = table.read_csv(wide.first.ordinal - 1, width, f"buffer_size = {_READ_BYTES}", set(columns))
    values = ", ".join(f"coalesce(c{at}, 'infinity')" for at in columns)
    rest = np.empty(0)
    # DuckDB keeps what it has read until its memory is full, so this one gets only what it needs.
    threads = min(source.runner.threads, MOST_THREADS)
    memory = threads * (8 * _READ_BYTES + _COLUMN_BYTES * len(columns))
    with suppress(duckdb.Error), open_duckdb(source.scratch, threads, memory) as duck:
        duck.execute(f"SET streaming_buffer_size = '{_AHEAD_BYTES}B'")  # It reads on while a batch is stored.
        for batch in arrow_batches(duck.sql(f"SELECT unnest([{values}]) FROM {file}")):
            ready = np.concatenate([rest, numbers_of(batch.child(0), np.float64)])
            if np.isinf(ready).any():
                return
            rows, rest = np.split(ready, [len(ready) - len(ready) % len(columns)])
            if len(rows):
                yield rows.reshape(-1, len(columns))


def _spells(record: Record, values: Series) -> bool:
    """Whether these are the record's own values, so that the two readers are still in step."""
    with suppress(ValueError):
        cells = [cell for channel in range(len(record.channels)) for cell in record.spelled(channel)]
        return np.array_equal(list(map(float, cells)), values, equal_nan=True)
    return False


def _records(table: TextTable, wide: WideColumns) -> Iterator[tuple[Record, bool]]:
    """Each row, and whether its line is ended."""
    source, delimiter, width = table.source, table.delimiter, wide.width
    values, kept = wide.channels[0], list(wide.kept)
    before, after = values[0], sum(at > values[0] for at in kept)
    open_ended = width is None and not after
    width = width or max(values + kept) + 1
    # A line without quotes need not be split into its values if those are side by side.
    in_one_run = len(wide.channels) == 1 and not wide.packed and values == list(range(before, width - after))
    places = [at if at < before else at - len(values) + 1 for at in kept]
    blank, first_line = " \n" + delimiter, wide.first.line
    lines, header = source.lines(), None
    for number, line in lines:
        if wide.header and number == wide.header.line:
            header = line
        if number < first_line or not line.lstrip(blank):
            continue
        if line == header:  # As in files joined end to end. A header of numbers would pass for a series.
            source.reject(number, "it repeats the header", "remove it")
            continue
        ended = line[-1] == "\n"
        if in_one_run and '"' not in line:
            count = width if open_ended else line.count(delimiter) + 1
            if count == width or (before < count < width and not after):
                cells = line.split(delimiter, before)
                if after:
                    cells[-1:] = cells[-1].rsplit(delimiter, after)
                if len(cells) > before:
                    text = cells[before].rstrip(blank)
                    yield Record(number, [text], [cells[at] for at in places], delimiter), ended
                    continue
        try:
            rest = (text for _, text in lines)
            cells = next(csv.reader(chain([line], rest), delimiter=delimiter, strict=True))
        except csv.Error as error:
            raise source.error(f"its quotes do not pair up ({error})", number) from None
        if not any(cells):
            continue
        if (not open_ended and "".join(cells[width:]).strip()) or len(cells) <= max(before, *kept, 0):
            source.reject(number, f"the table has {width} fields, but this has {len(cells)}")
            continue
        if open_ended:
            channels = [[cell for at, cell in enumerate(cells) if at >= before and at not in wide.kept]]
        else:
            channels = [[cells[at] for at in channel if at < len(cells)] for channel in wide.channels]
        if wide.packed and not (channels := _unpacked(channels[0][0])):
            source.reject(number, "the steps of its series have different numbers of channels")
            continue
        texts = ["\n".join([cell.replace("\n", "\\n") for cell in channel]) for channel in channels]
        yield Record(number, texts, [cells[at] for at in kept]), ended


def _unpacked(text: str) -> list[list[str]]:
    """The channels of JSON such as [1,2] or [[1,2],[3,4]], or none if it is ragged.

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


def _whole(source: Source, records: Iterator[tuple[Record, bool]]) -> Iterator[Record]:
    """The records, less a last one that was cut off in mid-line."""
    last, ended = None, True
    lengths: list[int] = []
    for record, is_ended in records:
        if last:
            if len(lengths) < 100:
                lengths.append(last.channels[0].count(last.separator) + 1)
            yield last
        last, ended = record, is_ended
    if last is None:
        return
    length = last.channels[0].count(last.separator) + 1
    if not ended and len(lengths) > 3 and length < min(lengths) == max(lengths):
        source.reject(last.line, f"it is cut short, with {length} of {lengths[0]} values")
    else:
        yield last
