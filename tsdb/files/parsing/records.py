"""Series from lines of numbers. DuckDB converts the text of many lines at once, on several threads."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from threading import get_ident
from typing import Any, NamedTuple

import duckdb
import numpy as np

from tsdb.errors import DataError
from tsdb.files.duck import file_sql
from tsdb.files.parsing.numbers import not_a_number, number_sql
from tsdb.files.source import NewRows, Source
from tsdb.readings.narrowing import check_narrowing
from tsdb.series import MAX_MAGNITUDE, Series, unpadded
from tsdb.store.writing.runs import settled_size

_CHUNK_CHARACTERS = 1 << 22
MOST_PADDED = 16  # How many times larger a series may become when its channels are evened out.
_BATCH_ROWS, _BATCH_BYTES = settled_size()  # The store would soon rewrite smaller batches.
_ONE_COLUMN = (
    "columns = {cell: 'VARCHAR'}, auto_detect = false, header = false, delim = '\x1f', quote = '', "
    "escape = '', parallel = false"
)


class Record(NamedTuple):
    line: int
    channels: list[str]  # Each channel's values, if they come as text.
    cells: list[str]  # The values of the other columns.
    separator: str = "\n"  # Between values.

    def spelled(self, channel: int) -> list[str]:
        return self.channels[channel].split(self.separator)


class Chunk(NamedTuple):
    records: list[Record]
    lengths: list[list[int]]  # Of each record's channels.
    values: Series  # All of them, channel after channel: NaN if missing and infinite if unreadable.


def converted(source: Source, records: Iterable[Record], decimal: str = ".") -> Iterator[Chunk]:
    duck, number = source.duck, number_sql(source, "cell", decimal)

    def read(path: Path, sql: str) -> Any:
        with duck.cursor() as cursor:
            cursor.execute(f"SELECT {sql} AS value FROM read_csv({file_sql(path)}, {_ONE_COLUMN})")
            return cursor.fetchnumpy()["value"]

    def convert(group: list[Record]) -> Chunk:
        # DuckDB reads a file of one column three times as fast as it splits a string.
        path = source.scratch / f"values-{get_ident()}"
        texts = [[text.replace(record.separator, "\n") for text in record.channels] for record in group]
        path.write_bytes("\n".join([*chain.from_iterable(texts), ""]).encode())
        values = None
        if decimal == ".":
            with suppress(duckdb.ConversionException):  # A plain cast is quicker, and nearly always enough.
                values = read(path, "cell::DOUBLE")
        if values is None or np.ma.is_masked(values):
            values = read(path, number)
        return Chunk(group, [[text.count("\n") + 1 for text in channels] for channels in texts], values)

    chunks: Any = source.runner.map(convert, _groups(records))
    return source.cleanup.enter_context(closing(chunks))


def batches(source: Source, chunks: Iterable[Chunk], names: Sequence[str]) -> Iterator[NewRows]:
    """The chunks' series, without their padding, with their cells as the columns `names`.

    A batch is valid until the next is asked for, as they share their memory.
    """
    dtype = np.dtype(source.options.dtype or "float64")
    # Only what is used takes memory.
    held = np.empty(_BATCH_BYTES // dtype.itemsize + _CHUNK_CHARACTERS, dtype)
    lengths: list[int] = []
    cells: list[list[str]] = []
    size = channels = 0
    for chunk in chunks:
        channels = channels or len(chunk.lengths[0])
        values, own, kept = _cleaned(source, chunk, channels)
        if size + len(values) > len(held):
            held = np.concatenate([held[:size], np.empty(len(values), held.dtype)])
        if dtype == np.float32 and own:
            _check_narrowing(source, values.reshape(-1, channels), own)
        held[size : size + len(values)] = values
        size += len(values)
        lengths += own
        cells += [record.cells for record in kept]
        if size * held.itemsize >= _BATCH_BYTES or len(cells) >= _BATCH_ROWS:
            yield _batch(held[:size].reshape(-1, channels), lengths, cells, names)
            lengths, cells, size = [], [], 0
    if cells:
        yield _batch(held[:size].reshape(-1, channels), lengths, cells, names)


def _check_narrowing(source: Source, steps: Series, lengths: list[int]) -> None:
    even = min(lengths) == max(lengths)
    try:
        for rows in (
            [steps.reshape(len(lengths), -1, steps.shape[1])]
            if even
            else np.split(steps, np.cumsum(lengths[:-1]))
        ):
            check_narrowing(rows)
    except DataError as error:
        raise source.error(str(error)) from None


def filled(source: Source, series: Series) -> Series:
    """A (length, channels) array with its NaNs interpolated. Every channel needs a value."""
    steps, known = np.arange(len(series)), ~np.isnan(series)
    source.counts["filled"] += int((~known).sum())
    return np.stack([np.interp(steps, steps[k], channel[k]) for channel, k in zip(series.T, known.T)], axis=1)


def _groups(records: Iterable[Record]) -> Iterator[list[Record]]:
    group, size = [], 0
    for record in records:
        group.append(record)
        size += len(record.channels[0]) * len(record.channels) + 100
        if size >= _CHUNK_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _batch(steps: Series, lengths: list[int], cells: list[list[str]], names: Sequence[str]) -> NewRows:
    columns = dict(zip(names, map(list, zip(*cells))))
    if min(lengths) == max(lengths):
        return NewRows(steps.reshape(len(lengths), -1, steps.shape[1]), columns)
    return NewRows(np.split(steps, np.cumsum(lengths[:-1])), columns)


def _cleaned(source: Source, chunk: Chunk, channels: int) -> tuple[Series, list[int], list[Record]]:
    """The good records' values, step after step, their lengths, and those records."""
    records, lengths, values = chunk
    length = source.options.length or lengths[0][0]
    limit = min(MAX_MAGNITUDE, float(np.finfo(source.options.dtype or "float64").max))
    if length and lengths.count([length] * channels) == len(lengths) and np.abs(values).max() <= limit:
        return values.reshape(-1, channels, length).swapaxes(1, 2).ravel(), [length] * len(records), records
    parts = iter(np.split(values, np.cumsum(list(chain.from_iterable(lengths)))[:-1]))
    series, kept = [], []
    for record, own in zip(records, lengths):
        read = list(islice(parts, len(own)))
        if len(own) != channels:
            source.reject(record.line, f"it has {len(own)} channels, but the first series has {channels}")
        elif (checked := _checked(source, record, read, limit)) is not None:
            series.append(checked)
            kept.append(record)
    return np.concatenate([np.empty((0, channels)), *series]).ravel(), list(map(len, series)), kept


def _checked(source: Source, record: Record, channels: list[Series], limit: float) -> Series | None:
    shortest, longest = min(map(len, channels)), max(map(len, channels))
    if longest * len(channels) > MOST_PADDED * sum(map(len, channels)):
        source.reject(record.line, f"its channels have from {shortest} to {longest} values")
        return None
    series = np.full((longest, len(channels)), np.nan)
    for at, values in enumerate(channels):
        for position in np.flatnonzero(np.abs(values) > limit)[:1]:
            if np.isfinite(values[position]):
                source.reject(record.line, f"{values[position]:g} is past the limit of {limit:g}")
            elif record.channels:
                source.reject(record.line, *not_a_number(record.spelled(at)[position]))
            else:
                source.reject(record.line, f"the value at position {position} is not a finite number")
            return None
        series[: len(values), at] = values
    missing = np.isnan(series)
    if missing.all(axis=0).any():
        source.reject(record.line, "it has no values" if missing.all() else "a channel has no values")
        return None
    series = unpadded(series)
    length, missing = len(series), missing[: len(series)]
    if source.options.length not in (None, length):
        source.reject(record.line, f"it has {length} points, but the length is {source.options.length}")
        return None
    if not missing.any():
        return series
    if source.options.fill:
        return filled(source, series)
    position = int(missing.any(axis=1).argmax())
    source.reject(record.line, f"the value at position {position} is missing", "pass --fill to interpolate")
    return None
