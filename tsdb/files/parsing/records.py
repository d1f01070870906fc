"""Series from lines of numbers. DuckDB converts the text of many lines at once, on several threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError
from tsdb.files.duck import lists_of
from tsdb.files.parsing.lines import Converter, Lines
from tsdb.files.parsing.numbers import not_a_number
from tsdb.files.source import NewRows, Source
from tsdb.readings.narrowing import check_narrowing
from tsdb.series import MAX_MAGNITUDE, Series, unpadded
from tsdb.store.writing.runs import settled_size

CHUNK_CHARACTERS = 1 << 22
MOST_PADDED = 16  # How many times larger a series may become when its channels are evened out.
_BATCH_ROWS, _BATCH_BYTES = settled_size()  # The store would soon rewrite smaller batches.


class Record(NamedTuple):
    line: int
    channels: list[str]  # The text of each channel's values.
    cells: list[str]  # The values of the other columns.


class Chunk(NamedTuple):
    """Some rows of a file."""

    lines: NDArray[np.int64]
    columns: list[list[str]]  # The cells beside the series.
    channels: NDArray[np.int64]  # How many each row has.
    lengths: NDArray[np.int64]  # Of every channel of every row.
    values: Series  # All of them, channel after channel: NaN if missing and infinite if unreadable.
    spelled: Callable[[int, int, int], str] | None = None  # The text at a line, channel and position.

    @property
    def sizes(self) -> NDArray[np.int64]:
        """How many values each row has."""
        if len(self.lengths) == len(self.lines):
            return self.lengths
        return np.add.reduceat(self.lengths, self.channels.cumsum() - self.channels)

    def cells(self, row: int) -> list[str]:
        return [column[row].strip() for column in self.columns]

    def without(self, unwanted: NDArray[np.bool_]) -> Iterator["Chunk"]:
        """A chunk of the other rows, if any are left."""
        if (kept := ~unwanted).all():
            yield self
        elif kept.any():
            columns = [list(compress(column, kept)) for column in self.columns]
            lengths, values = self.lengths[kept.repeat(self.channels)], self.values[kept.repeat(self.sizes)]
            yield Chunk(self.lines[kept], columns, self.channels[kept], lengths, values, self.spelled)


def converted(source: Source, records: Iterable[Record], separator: str) -> Iterator[Chunk]:
    converter = Converter(source, ".")

    def convert(group: list[Record]) -> Chunk:
        numbers = [record.line for record in group for _ in record.channels]
        lines = Lines.of(numbers, [text for record in group for text in record.channels], separator)
        return Chunk(
            np.array([record.line for record in group]),
            list(map(list, zip(*(record.cells for record in group)))),
            np.array([len(record.channels) for record in group]),
            *lists_of(converter(lines)[0]),
            lambda line, channel, at: lines.cells(int(lines.numbers.searchsorted(line)) + channel)[at],
        )

    chunks: Any = source.runner.map(convert, _groups(records))
    return source.cleanup.enter_context(closing(chunks))


def batches(source: Source, chunks: Iterable[Chunk], names: Sequence[str]) -> Iterator[NewRows]:
    """The chunks' series, without their padding, with their cells as the columns `names`.

    A batch is valid until the next is asked for, as they share their memory.
    """
    dtype = np.dtype(source.options.dtype or "float64")
    # Only what is used takes memory.
    held = np.empty(_BATCH_BYTES // dtype.itemsize + CHUNK_CHARACTERS, dtype)
    lengths: list[int] = []
    columns: dict[str, list[str]] = {name: [] for name in names}
    size = channels = 0
    for chunk in chunks:
        channels = channels or int(chunk.channels[0])
        values, own, cells = _cleaned(source, chunk, channels)
        if size + len(values) > len(held):
            held = np.concatenate([held[:size], np.empty(len(values), held.dtype)])
        if dtype == np.float32 and own:
            _check_narrowing(source, values.reshape(-1, channels), own)
        held[size : size + len(values)] = values
        size += len(values)
        lengths += own
        for name, column in zip(names, cells):
            columns[name] += column
        if size * held.itemsize >= _BATCH_BYTES or len(lengths) >= _BATCH_ROWS:
            yield NewRows(_series(held[:size].reshape(-1, channels), lengths), columns)
            lengths, columns, size = [], {name: [] for name in names}, 0
    if lengths:
        yield NewRows(_series(held[:size].reshape(-1, channels), lengths), columns)


def _check_narrowing(source: Source, steps: Series, lengths: list[int]) -> None:
    series = _series(steps, lengths)
    try:
        for rows in series if isinstance(series, list) else [series]:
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
        if size >= CHUNK_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _series(steps: Series, lengths: list[int]) -> Any:
    if min(lengths) == max(lengths):
        return steps.reshape(len(lengths), -1, steps.shape[1])
    return np.split(steps, np.cumsum(lengths[:-1]))


def _cleaned(source: Source, chunk: Chunk, channels: int) -> tuple[Series, list[int], list[list[str]]]:
    """The good rows' values, step after step, their lengths, and their columns."""
    lines, columns, counts, lengths, values, _ = chunk
    length = source.options.length or int(lengths[0])
    limit = min(MAX_MAGNITUDE, float(np.finfo(source.options.dtype or "float64").max))
    is_regular = length and (counts == channels).all() and (lengths == length).all()
    if is_regular and -limit <= values.min() and values.max() <= limit:
        return values.reshape(-1, channels, length).swapaxes(1, 2).ravel(), [length] * len(lines), columns
    parts = iter(np.split(values, lengths.cumsum()[:-1]))
    series, kept = [], []
    for line, count in zip(lines.tolist(), counts.tolist()):
        read, checked = list(islice(parts, count)), None
        if count != channels:
            source.reject(line, f"it has {count} channels, but the first series has {channels}")
        elif (checked := _checked(source, chunk, line, read, limit)) is not None:
            series.append(checked)
        kept.append(checked is not None)
    steps = np.concatenate([np.empty((0, channels)), *series]).ravel()
    return steps, list(map(len, series)), [list(compress(column, kept)) for column in columns]


def _checked(source: Source, chunk: Chunk, line: int, channels: list[Series], limit: float) -> Series | None:
    shortest, longest = min(map(len, channels)), max(map(len, channels))
    if longest * len(channels) > MOST_PADDED * sum(map(len, channels)):
        source.reject(line, f"its channels have from {shortest} to {longest} values")
        return None
    series = np.full((longest, len(channels)), np.nan)
    for at, values in enumerate(channels):
        for position in np.flatnonzero(np.abs(values) > limit)[:1]:
            if np.isfinite(values[position]):
                source.reject(line, f"{values[position]:g} is past the limit of {limit:g}")
            elif chunk.spelled:
                source.reject(line, *not_a_number(chunk.spelled(line, at, position)))
            else:
                source.reject(line, f"the value at position {position} is not a finite number")
            return None
        series[: len(values), at] = values
    missing = np.isnan(series)
    if missing.all(axis=0).any():
        source.reject(line, "it has no values" if missing.all() else "a channel has no values")
        return None
    series = unpadded(series)
    length, missing = len(series), missing[: len(series)]
    if source.options.length not in (None, length):
        source.reject(line, f"it has {length} points, but the length is {source.options.length}")
        return None
    if not missing.any():
        return series
    if source.options.fill:
        return filled(source, series)
    position = int(missing.any(axis=1).argmax())
    source.reject(line, f"the value at position {position} is missing", "pass --fill to interpolate")
    return None
