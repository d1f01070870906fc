"""A long table's lines, parsed once into DuckDB, which sorts them and spills to disk if need be."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tsdb.clock import Times
from tsdb.files.duck import arrow_batches, numbers_of, texts_of
from tsdb.files.source import Key, Source
from tsdb.readings.grid import Readings
from tsdb.series import Series
from tsdb.times import MICROSECONDS


class SortedBatch(NamedTuple):
    times: Times
    values: Series
    sensors: list[tuple[Key, slice]]  # Each one's lines.


class ParsedLines:
    """The table `lines` has them in the file's order, and `sensors` ranks their keys.

    Ranks sort far sooner than text. Numbering the lines as they are read would keep that to one thread.
    """

    def __init__(
        self, source: Source, rows: str, keys: Sequence[str], time: str | None, values: Sequence[str]
    ) -> None:
        """All but the first are SQL. With no `time`, each sensor's readings are a second apart."""
        self._source = source
        self._keys = [f"k{at}" for at in range(len(keys))]
        self._values = ", ".join(f"v{at}" for at in range(len(values)))
        self._time = "t" if time else f"(row_number() OVER (PARTITION BY r ORDER BY n) - 1) * {MICROSECONDS}"
        self._keeps_order = source.options.repeats in ("first", "last")
        self._between: dict[tuple[int, int], dict[Key, Readings]] = {}

        names, cells = ", ".join(self._keys), ", ".join([time or "0", *keys, *values])
        query = f"FROM (SELECT {cells} FROM {rows}) AS cells({', '.join(['t', *self._keys, self._values])})"
        if time and not (keys or self._keeps_order or source.options.timezone):  # One pass will do.
            self._ranked = f"(SELECT *, 0 AS r {query})"
            return
        source.execute("reading", f"CREATE TABLE lines AS {query}")
        self._ranked = "(SELECT *, rowid AS n, 0 AS r FROM lines)"
        if keys:
            ranks = f"SELECT {names}, row_number() OVER (ORDER BY {names}) AS r FROM lines GROUP BY {names}"
            source.execute("listing the sensors of", f"CREATE TABLE sensors AS {ranks}")
            self._ranked = f"(SELECT *, lines.rowid AS n FROM lines JOIN sensors USING ({names}))"

    def in_order(self) -> Iterator[SortedBatch]:
        """By key, and then by time."""
        keys, key, latest = self._all_keys(), Key(), None
        timed = f"SELECT r, {self._time} AS time, {self._values} FROM {self._ranked}"
        ordered = f"{timed} ORDER BY r, time{', n' * self._keeps_order}"
        for batch in self._source.stream("sorting", f"SELECT * REPLACE (r::BIGINT AS r) FROM ({ordered})"):
            ranks, times, *channels = batch.children
            sensors = []
            for rank, lines in _runs(numbers_of(ranks, np.int64)):
                if rank != latest:
                    key, latest = next(keys), rank
                sensors.append((key, lines))
            values = np.stack([numbers_of(channel, np.float64) for channel in channels], axis=1)
            yield SortedBatch(numbers_of(times, np.int64), values, sensors)

    def between(self, first: int, last: int) -> dict[Key, Readings]:
        """Each sensor's readings from one time to another, in the file's order."""
        if (first, last) not in self._between:
            cells = ", ".join(["r", "t", *self._keys, self._values])
            query = f"SELECT {cells} FROM {self._ranked} WHERE t BETWEEN {first} AND {last} ORDER BY r, n"
            with self._source.duck.cursor() as cursor:
                ranks, times, *columns = cursor.execute(query).fetchnumpy().values()
            keys, values = columns[: len(self._keys)], np.stack(columns[len(self._keys) :], axis=1)
            self._between[first, last] = {
                tuple(column[lines.start] for column in keys): (times[lines], values[lines])
                for _, lines in _runs(ranks)
            }
        return self._between[first, last]

    def _all_keys(self) -> Iterator[Key]:
        if not self._keys:
            yield ()
            return
        cursor = self._source.cleanup.enter_context(self._source.duck.cursor())
        for batch in arrow_batches(cursor.sql(f"SELECT {', '.join(self._keys)} FROM sensors ORDER BY r")):
            yield from zip(*map(texts_of, batch.children))


def _runs(ranks: Times) -> Iterator[tuple[int, slice]]:
    starts = np.flatnonzero(np.r_[len(ranks) > 0, ranks[1:] != ranks[:-1]])
    return zip(ranks[starts].tolist(), (slice(*ends) for ends in pairwise([*starts.tolist(), len(ranks)])))
