"""A sensor's stored rows, read as the readings that made them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tsdb.clock import LONGEST_SPAN, Clock, Times
from tsdb.errors import DataError
from tsdb.readings.entries import Body, Head, unpack
from tsdb.readings.grid import Readings
from tsdb.series import Series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection
from tsdb.store.definition import TIME_COLUMNS, Column
from tsdb.store.parts.annotations import Place
from tsdb.store.parts.ledger import NEVER
from tsdb.times import MICROSECONDS

_POINTS_AT_ONCE = 1 << 16


class Row(NamedTuple):
    id: int
    clock: Clock
    length: int

    @classmethod
    def listed(cls, collection: Collection, id: int, first_time: object, step: object, length: int) -> "Row":
        """From its columns. SQL takes any step, but times here must fit in 64 bits."""
        row = cls(id, collection.clock(id, first_time, step), collection.checked_length(id, length))
        if row.clock.step * max(row.length - 1, 1) > LONGEST_SPAN:
            raise DataError(
                f"row {id} has a step of {row.clock.step:g} s, which takes it past the year 9999; "
                "correct its step, or delete it"
            )
        return row

    @property
    def last(self) -> int:
        return self.clock.moment(self.length - 1)

    def nearest(self, time: int) -> int:
        return round(float(self.clock.places(np.int64(time))))


class Stretch(NamedTuple):
    """Consecutive points of a row: those of an entry in its ledger, or else plain ones.

    Plain points were inserted, appended or stored in format 1, and are each taken as read on time.
    """

    row: Row
    start: int
    stop: int
    head: Head | None

    @property
    def first(self) -> int:
        return self.head.first if self.head else self.row.clock.moment(self.start)

    @property
    def last(self) -> int:
        return self.head.last if self.head else self.row.clock.moment(self.stop - 1)


def own_columns(collection: Collection) -> dict[str, str]:
    """The names of those that can name a sensor, by their lower case."""
    return {column.name.lower(): column.name for column in collection.columns if column not in TIME_COLUMNS}


def rows_of(collection: Collection, key: Mapping[str, Any]) -> list[Row]:
    """Those with these values in these columns, by time, less any that lie within another."""
    sql, others = _listing_sql(collection.tables.rows, tuple(collection.columns), tuple(key))
    found: Any = collection.db.execute(sql, list(key.values()))
    rows: list[Row] = []
    end, told_by = -NEVER, list[Any]()
    for id, first_time, step, length, *rest in found:
        row = Row.listed(collection, id, first_time, step, length)
        if row.clock.moment(1) <= end or row.clock.first == end:
            for name, one, other in zip(others, told_by, rest):
                if None not in (one, other) and one != other:
                    raise DataError(
                        f"rows {rows[-1].id} and {id} overlap in time and differ in {name}, "
                        "so that column is needed to say whose readings these are"
                    )
        if (last := row.last) > end or (rows and row.clock.first > rows[-1].clock.first and length == 1):
            rows.append(row)
            end, told_by = max(end, last), rest
    return rows


@lru_cache(16)
def _listing_sql(table: str, columns: tuple[Column, ...], key: tuple[str, ...]) -> tuple[str, list[str]]:
    """Also the columns that it gives beside those of a `Row`."""
    others = [quote_name(c.name) for c in columns if c not in TIME_COLUMNS and c.name not in key]
    named = " AND ".join(f"{quote_name(name)} IS ?" for name in key) or "1"
    cells = ", ".join(["id, first_time, step, tsdb_length", *others])
    return f"SELECT {cells} FROM {table} WHERE {named} ORDER BY first_time, id", others


def places_in(rows: list[Row], times: Times) -> list[Place]:
    """The row and the nearest position of each time."""
    places: list[Place] = [(None, None)] * len(times)
    order = times.argsort()
    rising = times[order]
    for row in rows:
        half = int(row.clock.step * MICROSECONDS / 2)
        within = order[slice(*rising.searchsorted([row.clock.first - half, row.last + half]))]
        for at, position in zip(within.tolist(), np.rint(row.clock.places(times[within])).tolist()):
            places[at] = row.id, min(max(int(position), 0), row.length - 1)
    return places


class Sensor:
    def __init__(self, collection: Collection, key: Mapping[str, Any]) -> None:
        self._collection, self._ledger = collection, collection.ledger
        self.rows = rows_of(collection, key)

    def since(self, time: int) -> Iterator[Stretch]:
        """Its stretches in order, from the last that begins by `time`, or from the first."""
        found = next(self.until(time), None)
        at = self.rows.index(found.row) if found else 0
        if found:
            yield found
            yield from onward(self._collection, found.row, found.stop, found.first)
        for row in self.rows[at + bool(found) :]:
            yield from onward(self._collection, row)

    def until(self, time: int) -> Iterator[Stretch]:
        """Those that begin by `time`, latest first."""
        # A row's first reading may come a little before its first point.
        stop = bisect_right(self.rows, time, key=lambda row: row.clock.first) + 1
        for row in reversed(self.rows[:stop]):
            yield from (stretch for stretch in self._backward(row, time) if stretch.first <= time)

    def _backward(self, row: Row, time: int) -> Iterator[Stretch]:
        following = _stretch(self._collection, row, self._ledger.head_after(row.id, time))
        stop, time = following.start if following else row.length, time + 1
        while stretch := _stretch(self._collection, row, self._ledger.head_before(row.id, time)):
            if stretch.stop < stop:
                yield Stretch(row, stretch.stop, stop, None)
            yield stretch
            stop, time = stretch.start, stretch.first
        if stop:
            yield Stretch(row, 0, stop, None)

    def points(self, row: Row, start: int, stop: int) -> Series:
        found = self._collection.read(row.id, start, stop)
        assert found is not None
        return found

    def readings(self, stretch: Stretch) -> Iterator[Readings]:
        row, start, stop, head = stretch
        if head:
            points = self.points(row, start, stop)
            yield body_of(self._collection, stretch).readings(points)
            return
        for first in range(start, stop, _POINTS_AT_ONCE):
            end = min(first + _POINTS_AT_ONCE, stop)
            yield row.clock.moments(np.arange(first, end)), self.points(row, first, end)


def onward(collection: Collection, row: Row, start: int = 0, time: int = -NEVER) -> Iterator[Stretch]:
    """A row's stretches from a position on, before which the last began at `time`."""
    while stretch := _stretch(collection, row, collection.ledger.head_after(row.id, time)):
        if start < stretch.start:
            yield Stretch(row, start, stretch.start, None)
        yield stretch
        start, time = stretch.stop, stretch.first
    if start < row.length:
        yield Stretch(row, start, row.length, None)


def body_of(collection: Collection, stretch: Stretch) -> Body:
    assert stretch.head
    like = np.empty((0, collection.settings.channels), collection.settings.dtype)
    try:
        return unpack(stretch.head, collection.ledger.body(stretch.row.id, stretch.first), like)
    except ValueError:
        raise collection.damaged(f"the ledger of row {stretch.row.id} is malformed") from None


def _stretch(collection: Collection, row: Row, stored: bytes | None) -> Stretch | None:
    if stored is None:
        return None
    head = Head.read(stored)
    start = row.nearest(head.begin)
    if not 0 <= start <= row.length - head.points:
        raise collection.damaged(f"the ledger of row {row.id} has readings outside it")
    return Stretch(row, start, start + head.points, head)
