"""What SQLite alone can say of a collection: its definition, and its rows' ids, lengths and places."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb.clock import Clock
from tsdb.errors import DatabaseError, DataError, ProgrammingError
from tsdb.sqltext import BUILT_IN
from tsdb.store import definition
from tsdb.store.schema import ADDED_COLUMNS, ADDED_TABLES, BUFFERED, RECORDING, Tables, select_integers
from tsdb.store.store import Store
from tsdb.store.values import KeyRange, checksum
from tsdb.times import MICROSECONDS

Ids = NDArray[np.int64]

_IDS_AT_ONCE = 1 << 16
_MOST_STORED_TOGETHER = 1 << 16  # No record, chunk or piece has more points.


class Stamp(NamedTuple):
    """Changes whenever a series does."""

    pages: int  # With each run written or dropped.
    rows: int  # With each row removed, and each change to a recording.
    buffer: int | None  # With each row put in the write buffer.


class Listing:
    def __init__(self, store: Store, key: int, name: str, text: str) -> None:
        self.store, self.db, self.key, self.name, self.definition = store, store.db, key, name, text
        self.settings, self.columns = definition.from_json(name, text)
        self.tables = Tables(key)
        self._stamp_sql = (
            "SELECT pages_stamp, rows_stamp, "
            f"(SELECT revision FROM {self.tables.buffer} ORDER BY arrival DESC LIMIT 1) "
            f"FROM main.tsdb_catalog WHERE key = {key:d}"
        )

    def damaged(self, how: str) -> DatabaseError:
        return definition.damaged(self.name, how)

    def readable(self, part: str) -> str:
        """A table as format 2 has it, in a database of either format, for after FROM. Name its columns."""
        table = self.tables.named(part)
        columns = ADDED_TABLES[part][0] if part in ADDED_TABLES else ADDED_COLUMNS.get(part, ())
        older = [f"{column.before} AS {column.name}" for column in columns]
        if part in ADDED_TABLES and not self.db.table_exists(*table.split(".")):
            return f"(SELECT {', '.join(older)} WHERE 0)"
        return f"(SELECT {', '.join(['*', *older])} FROM {table})"  # Of two like names, the first counts.

    def verify(self, rows: Sequence[Any], what: str) -> None:
        """Check values that SQLite holds, each a (seed, bytes, checksum). Format 1 has no checksums."""
        is_old = bool(rows) and rows[0][2] is None and self.store.version() == 1
        for seed, value, expected in rows:
            well_typed = type(seed) is int and type(value) is bytes
            if not well_typed or expected != (None if is_old else checksum(seed, value)):
                raise self.damaged(f"{what.format(seed)} fails its checksum")

    def stamp(self) -> Stamp:
        if not (found := self.db.execute(self._stamp_sql).get):
            raise self.damaged("it is not in the catalog")
        return Stamp(*found)

    def restamp(self, part: str) -> None:
        self.db.execute(
            f"UPDATE main.tsdb_catalog SET {part}_stamp = ? WHERE key = ?", (self.store.token(), self.key)
        )

    def fact(self, name: str) -> object:
        """Something that is remembered of the whole collection, or None."""
        return self.db.execute(f"SELECT value FROM {self.readable('facts')} WHERE name = ?", (name,)).get

    def remember(self, name: str, value: int | str | None) -> None:
        self.db.execute(f"INSERT OR REPLACE INTO {self.tables.named('facts')} VALUES (?, ?)", (name, value))

    def count(self) -> int:
        tables = self.tables
        return int(
            self.db.execute(
                f"SELECT (SELECT total(live) FROM {tables.runs}) + (SELECT count(*) FROM {tables.buffer}) "
                f"+ (SELECT count(*) FROM {tables.rows} WHERE tsdb_place = {RECORDING})"
            ).get
        )

    def locate(self, row: int) -> tuple[int, int] | None:
        """A row's place and length."""
        sql = f"SELECT tsdb_place, tsdb_length FROM {self.tables.rows} WHERE id = ?"
        found: tuple[int, int] | None = self.db.execute(sql, (row,)).get
        if found:
            self.check_integers(found)
            self.checked_length(row, found[1])
        return found

    # The rows table has no checksums. What it says is compared with what it points to, but must first be
    # fit to size an array by.

    def check_integers(self, values: Iterable[object]) -> None:
        if not set(map(type, values)) <= {int}:
            raise self._malformed()

    def checked_length(self, row: int, length: int) -> int:
        if type(length) is not int:
            raise self._malformed()
        beyond = length - _MOST_STORED_TOGETHER
        sql = f"SELECT 1 FROM {self.tables.chunks} WHERE id = ? AND start >= ? LIMIT 1"
        if length < 1 or (beyond > 0 and not self.db.execute(sql, (row, beyond)).fetchall()):
            raise self.damaged(f"row {row} is listed with {length} points, which it does not have")
        return length

    def checked_ranges(self, ranges: list[KeyRange]) -> list[KeyRange]:
        if not all(type(first) is type(stop) is int and 0 < first < stop for first, stop in ranges):
            raise self.damaged("its keys are malformed")
        return ranges

    def _select(self, columns: str, source: str, *values: Any) -> Ids:
        try:
            found = select_integers(self.db, columns, source, values)
        except ValueError:
            raise self._malformed() from None
        named = dict(zip(columns.split(", "), found))
        if (places := named.get("tsdb_place")) is not None and ((places < 0) & (places != BUFFERED)).any():
            raise self._malformed()
        if (lengths := named.get("tsdb_length")) is not None:
            for at in np.flatnonzero((lengths < 1) | (lengths > _MOST_STORED_TOGETHER)):
                self.checked_length(int(found[0, at]), int(lengths[at]))
        return found

    def _malformed(self) -> DatabaseError:
        return self.damaged("its list of rows is malformed")

    def require_times(self) -> None:
        if not self.settings.timed:
            raise ProgrammingError(
                f"collection {self.name!r} has no times: it was not created with timed=true"
            )

    def clock(self, row: int, first_time: object, step: object) -> Clock:
        """A row's, from its two columns as they are stored."""
        if type(step) is float and 1 / MICROSECONDS <= step < math.inf:
            with suppress(DataError):
                return Clock.of(first_time, step)
        raise self.damaged(f"row {row} has no sound first_time and step")

    def scan(self, columns: str, ids: Ids | None = None, rows: int = _IDS_AT_ONCE) -> Iterator[Ids]:
        """The ids and some integer columns of all rows, or of the sorted `ids`, in parts and by id."""
        columns = f"id, {columns}".rstrip(", ")
        if ids is not None:
            for start in range(0, len(ids), rows):
                chosen = apsw.carray(np.ascontiguousarray(ids[start : start + rows], np.int64))
                if (found := self._select(columns, self.tables.chosen_rows, chosen)).size:
                    yield _by_id(found)
            return
        following, least = f"{self.tables.rows} WHERE id >= ? ORDER BY id LIMIT ?", -(2**63)
        while least < 2**63 and (found := self._select(columns, following, least, rows)).size:
            least = int(found[0].max()) + 1
            yield _by_id(found)

    def gather(self, columns: str, ids: Ids | None = None) -> NDArray[np.int64]:
        """All of `scan` in one array."""
        width = 1 + len(columns.split(", ")) * bool(columns)
        return np.concatenate([np.empty((width, 0), np.int64), *self.scan(columns, ids)], axis=1)

    def ids(self, among: Ids | None = None) -> Ids:
        return self.gather("", among)[0]

    def revisions(self, ids: Ids | None = None) -> tuple[Ids, Ids]:
        found, revisions = self.gather("tsdb_revision", ids)
        return found, revisions

    def lengths(self, ids: Ids | None = None) -> tuple[int, int]:
        """The shortest and the longest, or (0, 0) if there are no rows."""
        if ids is not None:
            lengths = self.gather("tsdb_length", ids)[1]
            return (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
        tables = self.tables
        shortest, longest = self.db.execute(
            f"""SELECT min(span), max(length) FROM (
                SELECT value ->> 0 AS span, value ->> 1 AS length
                FROM {tables.runs}, {BUILT_IN}.json_each(shapes)
                UNION ALL SELECT tsdb_length, tsdb_length FROM {tables.rows}
                WHERE id IN (SELECT id FROM {tables.buffer})
                UNION ALL SELECT tsdb_length, tsdb_length FROM {tables.rows} WHERE tsdb_place = {RECORDING}
            )"""
        ).get
        if shortest != longest:  # Pages only bound the lengths of the rows that are left in them.
            shortest, longest = self.db.execute(
                f"SELECT min(tsdb_length), max(tsdb_length) FROM {tables.rows}"
            ).get
        self.check_integers(lengths := (shortest or 0, longest or 0))
        return lengths

    def shape(self, ids: Ids | None = None) -> tuple[int, int] | None:
        """The (length, channels) that all these rows must share, or None if there are none."""
        shortest, longest = self.lengths(ids)
        self._check_one_length(shortest, longest)
        return (longest, self.settings.channels) if longest else None

    def _check_one_length(self, shortest: int, longest: int) -> None:
        if shortest != longest:
            raise DataError(
                f"this needs rows of one length, but those of {self.name!r} have from {shortest} to "
                f"{longest} points; make them equal with ts_resample(series, n), or choose rows of one length"
            )


def _by_id(columns: Ids) -> Ids:
    ids = columns[0]
    return columns[:, ids.argsort()] if (ids[1:] < ids[:-1]).any() else columns
