"""The rows that an export takes."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import nanoarrow as na
import numpy as np

from tsdb.clock import Clock, Times
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import find_collection, in_collection, runner_of
from tsdb.files.duck import arrow_numbers
from tsdb.series import Series
from tsdb.sqltext import quote_name
from tsdb.store.arrays import read_rows
from tsdb.store.collection import Collection, Ids
from tsdb.store.definition import TIME_COLUMNS

VALUES_AT_ONCE = 1 << 20
# One long row among many short ones would fill the disk with padding.
_FREE_PADDING, MOST_PADDED = 10**7, 100
_TIMING = [column.name for column in TIME_COLUMNS]


class Part(NamedTuple):
    cells: list[Sequence[Any]]  # Each row's.
    lengths: Ids
    values: Series  # The rows end to end, as (points, channels).
    times: Times | None = None  # Of each point.

    def series(self) -> list[Series]:
        flat = self.values[:, 0] if self.values.shape[1] == 1 else self.values
        return np.split(flat, self.lengths.cumsum()[:-1])

    def lists(self) -> Any:
        """Arrow's list for each row, of values or, with several channels, of a list for each step."""
        steps, channels = arrow_numbers(self.values.ravel()), self.values.shape[1]
        if channels > 1:
            steps = _lists(steps, np.arange(0, self.values.size + 1, channels))
        return _lists(steps, np.r_[0, self.lengths.cumsum()])

    def readings(self) -> dict[str, Any]:
        """Arrow's columns for each point: its row in this part, its time, and v0, v1, ..."""
        columns = {"row": np.arange(len(self.lengths)).repeat(self.lengths), "t": self.times}
        columns |= {f"v{at}": channel for at, channel in enumerate(self.values.T)}
        return {name: arrow_numbers(column) for name, column in columns.items()}


class Rows:
    """Use it inside a transaction, so that they all come from one moment."""

    def __init__(self, con: Connection, collection: str, where: str | None, long: bool) -> None:
        found = find_collection(con, collection)
        self._con, self.runner, self.long = con, runner_of(con), long
        self.table, self.columns, self.settings = found.name, found.columns, found.settings
        self.names = ["id", *(c.name for c in found.columns if not (long and c.name in _TIMING))]
        self._listing = found.tables.rows
        chosen = con.execute(f"SELECT id FROM {quote_name(found.name)} WHERE ({where or 1}\n)")
        self._ids = np.sort(np.array([id for (id,) in chosen], np.int64))
        self._lengths = in_collection(con, self.table, lambda rows: rows.gather("tsdb_length", self._ids)[1])
        self.count, self.longest = len(self._ids), int(self._lengths.max(initial=0))
        self.is_too_ragged = self.count * self.longest > _FREE_PADDING + MOST_PADDED * int(
            self._lengths.sum()
        )

    @property
    def value_names(self) -> list[str]:
        """In a long table."""
        channels = self.settings.channels
        return ["value"] if channels == 1 else [f"value_{at}" for at in range(channels)]

    def select(self, columns: str, ids: Ids | None = None) -> list[Any]:
        """Of some or all of the rows, by id. The plain table beneath the collection is much the quicker."""
        wanted = "SELECT value FROM json_each(?)"
        chosen = str((self._ids if ids is None else ids).tolist())
        sql = f"SELECT {columns} FROM {self._listing} WHERE id IN ({wanted}) ORDER BY id"
        return self._con.execute(sql, [chosen]).fetchall()

    def parts(self) -> Iterator[Part]:
        """In order of id. For a long table they have times, and a long row is in several."""
        names = ", ".join(map(quote_name, self.names + _TIMING * self.long))
        at_once, ends = max(VALUES_AT_ONCE // self.settings.channels, 1), self._lengths.cumsum()
        is_first = (np.diff((ends - self._lengths) // at_once, prepend=-1) > 0) | (self._lengths > at_once)
        for start, stop in pairwise([*np.flatnonzero(is_first).tolist(), self.count]):
            self.runner.report("exporting", start, self.count)
            ids, lengths = self._ids[start:stop], self._lengths[start:stop]
            cells = self.select(names, ids)
            if self.long and lengths[0] > at_once:
                yield from self._pieces(cells[0], int(lengths[0]), at_once)
            else:
                part = Part(
                    cells, lengths, in_collection(self._con, self.table, partial(read_rows, among=ids))[2]
                )
                yield _timed(part) if self.long else part

    def _pieces(self, cells: Sequence[Any], length: int, at_once: int) -> Iterator[Part]:
        for start in range(0, length, at_once):
            self.runner.poll()
            read = partial(Collection.read, row=cells[0], start=start, stop=min(start + at_once, length))
            values = in_collection(self._con, self.table, read)
            assert values is not None
            yield _timed(Part([cells], np.array([len(values)]), values), start)


def _timed(part: Part, start: int = 0) -> Part:
    times = [Clock.of(*row[-2:]).moments(start + np.arange(n)) for row, n in zip(part.cells, part.lengths)]
    return part._replace(cells=[row[:-2] for row in part.cells], times=np.concatenate(times))


def _lists(items: Any, offsets: Any) -> Any:
    kind = na.large_list(items.schema)
    return na.c_array_from_buffers(kind, len(offsets) - 1, [None, offsets], children=[items])
