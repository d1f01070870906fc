"""Changing a collection's rows.

Callers check values first, and bracket these calls with `Store.begin_write` and `end_write`.
`AlreadyTaken` is raised before a single row's write has changed anything.
"""

from collections.abc import Sequence
from typing import Any

import apsw
import numpy as np

from tsdb import series
from tsdb.clock import Clock
from tsdb.errors import DataError, IntegrityError
from tsdb.kernels.pages.format import PAGE_ROWS
from tsdb.series import Series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection, Ids
from tsdb.store.definition import TIME_COLUMNS
from tsdb.store.parts.pages import MOST_PAGED_VALUES
from tsdb.store.parts.sources import Sources
from tsdb.store.schema import BUFFERED, RECORDING, insert_rows
from tsdb.store.values import checksum
from tsdb.store.writing import runs

_MOST_REWRITTEN_VALUES = 1 << 12  # A row that a splice takes past this becomes a recording.
BUFFER_BYTES = 1 << 20
_BUFFER_ROWS = 4096


class AlreadyTaken(IntegrityError):
    """A row's id or UNIQUE column is taken."""


class CollectionWriter:
    def __init__(self, collection: Collection) -> None:
        self.collection = collection
        self._store, self._db, self._tables = collection.store, collection.db, collection.tables
        self._names = [quote_name(column.name) for column in collection.columns]
        self._cursor = self._db.cursor()
        self._insert_row = f"INSERT INTO {self._tables.rows} VALUES (?, ?, ?, ?{', ?' * len(self._names)})"
        self._insert_buffered = f"INSERT INTO {self._tables.buffer} VALUES (NULL, ?, ?, ?, ?)"
        # An estimate: it decides only when to look at the buffer's real size.
        self._room = 0
        self._room_transaction: object = None

    def insert(self, row: int | None, values: Series, columns: Sequence[Any], replace: bool = False) -> int:
        revision = self._store.token()
        row = self._list(row, _place_for(values), len(values), revision, columns, replace)
        self._put(row, revision, values)
        return row

    def _list(
        self, row: int | None, place: int, length: int, revision: int, columns: Sequence[Any], replace: bool
    ) -> int:
        """Add a row to the rows table alone."""
        if replace:
            self._remove_rivals(None, row, dict(enumerate(columns)))
        self._try(self._insert_row, (row, place, length, revision, *columns))
        return self._db.last_insert_rowid()

    def _try(self, sql: str, values: Sequence[Any]) -> None:
        try:
            self._cursor.execute(sql, values)
        except apsw.ConstraintError as error:
            raise self._taken(error) from None

    def _taken(self, error: Exception) -> AlreadyTaken:
        return AlreadyTaken(str(error).replace(self._tables.rows_name, self.collection.name))

    def _remove_rivals(self, kept: int | None, row: int | None, columns: dict[int, Any]) -> None:
        claims = [("id", row)]
        claims += [
            (self._names[at], value)
            for at, value in columns.items()
            if self.collection.columns[at].index == "unique"
        ]
        for name, value in claims:
            rival = self._db.execute(f"SELECT id FROM {self._tables.rows} WHERE {name} = ?", (value,)).get
            if rival is not None and rival != kept:
                self.delete(rival)

    def update(
        self, row: int, new_row: int, values: Series | None, columns: dict[int, Any], replace: bool
    ) -> None:
        """Change a row's id, its series unless that is None, and some columns, given by number."""
        if (found := self.collection.locate(row)) is None:
            return  # An earlier row of the same statement replaced it.
        if replace:
            self._remove_rivals(row, new_row, columns)
            found = self.collection.locate(row) or found  # That may have rewritten its run.
        place, _ = found
        is_retimed = any(self.collection.columns[at] in TIME_COLUMNS for at in columns)
        keeps_readings = values is None and not is_retimed
        if values is None and new_row != row and place != RECORDING:
            values = self.collection.read(row)  # A record holds its id.
        changes = {self._names[at]: value for at, value in columns.items()} | {"id": new_row}
        revision = self._store.token()
        if values is not None:
            changes |= {"tsdb_place": _place_for(values), "tsdb_length": len(values)}
        if values is not None or new_row != row:  # The id's last holder may have had the same revision.
            changes["tsdb_revision"] = revision
        assignments = ", ".join(f"{name} = ?" for name in changes)
        self._try(f"UPDATE {self._tables.rows} SET {assignments} WHERE id = ?", (*changes.values(), row))
        if new_row > row:
            sequence = "UPDATE main.sqlite_sequence SET seq = max(seq, ?) WHERE name = ?"
            self._db.execute(sequence, (new_row, self._tables.rows_name))
        if not keeps_readings:
            self.collection.ledger.remove(row)
        elif new_row != row:
            self.collection.ledger.renumber(row, new_row)
        if new_row != row:
            self.collection.annotations.renumber(row, new_row)
        if is_retimed:
            self.collection.annotations.retime(new_row)
        if values is not None:
            self._remove(row, place)
            self._put(new_row, revision, values)
        elif new_row != row:
            self.collection.recordings.renumber(row, new_row)

    def splice(self, row: int, start: int, stop: int, values: Series) -> None:
        """Put any number of values in place of a row's points from `start` to `stop`. Its ledger stays."""
        collection, revision = self.collection, self._store.token()
        place, length = collection.locate(row) or (0, 0)
        total = length - (stop - start) + len(values)
        if total > series.MAX_LENGTH:
            raise DataError(f"row {row} would have {total} points, past the limit of {series.MAX_LENGTH}")
        is_long = total * collection.settings.channels > _MOST_REWRITTEN_VALUES
        if place != RECORDING or not is_long:
            kept = (collection.read_at(row, place, length, *part) for part in ((0, start), (stop, length)))
            values = np.concatenate([next(kept), values, next(kept)])
        self._db.execute(
            f"UPDATE {self._tables.rows} SET tsdb_place = ?, tsdb_length = ?, tsdb_revision = ? WHERE id = ?",
            (RECORDING if is_long else BUFFERED, total, revision, row),
        )
        if place == RECORDING and is_long:
            return collection.recordings.splice(row, length, start, stop, values)
        self._remove(row, place)
        return collection.recordings.extend(row, 0, values) if is_long else self._put(row, revision, values)

    def retime(self, row: int, clock: Clock) -> None:
        """Give a row another clock. Its ledger stays."""
        sql = f"UPDATE {self._tables.rows} SET first_time = ?, step = ? WHERE id = ?"
        self._db.execute(sql, (clock.text(0), clock.step, row))

    def delete(self, row: int) -> None:
        if found := self.collection.locate(row):
            place, _ = found
            self._cursor.execute(f"DELETE FROM {self._tables.rows} WHERE id = ?", (row,))
            self.collection.ledger.remove(row)
            self.collection.annotations.remove(row)
            self._remove(row, place)

    def _put(self, row: int, revision: int, values: Series) -> None:
        """Store a listed row's series."""
        if _place_for(values) == RECORDING:
            self.collection.recordings.extend(row, 0, values)
            return
        blob = series.encode(values)
        self._cursor.execute(self._insert_buffered, (row, revision, blob, checksum(row, blob)))
        self._room -= max(values.nbytes, BUFFER_BYTES // _BUFFER_ROWS)
        if self._room <= 0 or self._room_transaction is not self._store.transaction():
            self._flush_if_full()

    def _flush_if_full(self) -> None:
        # Arrivals count the rows without reading them, so a one-row transaction stays cheap.
        table, least = self._tables.buffer, BUFFER_BYTES // _BUFFER_ROWS
        arrivals, size = self._db.execute(
            f"SELECT arrival, length(series) FROM {table} ORDER BY arrival DESC LIMIT 1"
        ).get
        if self._room <= 0 or arrivals % 64 == 0 or size * 64 > BUFFER_BYTES:
            self._room = (
                BUFFER_BYTES - self._db.execute(f"SELECT sum(max(length(series), {least})) FROM {table}").get
            )
        self._room_transaction = self._store.transaction()
        if self._room <= 0:
            runs.flush(self.collection)
            runs.merge_piles(self.collection)
            self._room = BUFFER_BYTES

    def _remove(self, row: int, place: int) -> None:
        """Drop the series that a row had at `place`."""
        tables, cursor = self._tables, self._cursor
        self.collection.restamp("rows")
        if place == BUFFERED:
            cursor.execute(f"DELETE FROM {tables.buffer} WHERE id = ?", (row,))
        elif place == RECORDING:
            self.collection.recordings.remove(row)
        else:
            key, slot = divmod(place, PAGE_ROWS)
            live = cursor.execute(f"SELECT live FROM {tables.pages} WHERE key = ?", (key,)).get
            found = runs.list_runs(self.collection, "WHERE first <= ? ORDER BY first DESC LIMIT 1", key)
            if not (found and isinstance(live, bytes) and int.from_bytes(live, "little") >> slot & 1):
                raise self.collection.damaged(f"row {row} is not where it is said to be")
            (run,), live = found, bytearray(live)
            live[slot // 8] &= ~(1 << slot % 8)
            cursor.execute(f"UPDATE {tables.pages} SET live = ? WHERE key = ?", (live, key))
            cursor.execute(f"UPDATE {tables.runs} SET live = live - 1 WHERE first = ?", (run.first,))
            if run.live - 1 < run.rows * runs.LEAST_LIVE_SHARE:
                runs.merge(self.collection, [run._replace(live=run.live - 1)])

    # Batches

    def list_batch(
        self, ids: Ids | None, lengths: Ids, columns: Sequence[Sequence[Any]], on_conflict: str
    ) -> tuple[Ids, Any]:
        """Add many rows to the rows table; return the ids of those that stay, and which they are."""
        count, revision = len(lengths), self._store.token()
        places = np.where(
            lengths * self.collection.settings.channels > MOST_PAGED_VALUES, RECORDING, BUFFERED
        )
        if on_conflict == "error":
            ids = self._next_ids(count) if ids is None else ids
            try:
                fields = [ids, places, lengths, np.broadcast_to(revision, count), *columns]
                insert_rows(self._db, f"INSERT INTO {self._tables.rows}", fields)
            except apsw.ConstraintError as error:
                raise self._taken(error) from None
            return ids, slice(None)
        listed = {}
        given = [None] * count if ids is None else ids.tolist()
        for at, (row, place, length, *fields) in enumerate(
            zip(given, places.tolist(), lengths.tolist(), *columns)
        ):
            try:
                listed[self._list(row, place, length, revision, fields, on_conflict == "replace")] = at
            except AlreadyTaken:
                continue
        # Later rows may have replaced earlier ones.
        kept = self.collection.ids(np.array(sorted(listed), np.int64)).tolist()
        kept.sort(key=listed.__getitem__)
        return np.array(kept, np.int64), np.array([listed[row] for row in kept], np.int64)

    def _next_ids(self, count: int) -> Ids:
        sql = "SELECT seq FROM main.sqlite_sequence WHERE name = ?"
        last = self._db.execute(sql, (self._tables.rows_name,)).get or 0
        if last + count >= 2**63:
            raise DataError(f"collection {self.collection.name!r} has run out of automatic ids")
        return np.arange(1, count + 1) + last

    def put_batch(self, sources: Sources) -> None:
        """Store the series of rows that `list_batch` listed."""
        settings = self.collection.settings
        long = sources.lengths * settings.channels > MOST_PAGED_VALUES
        small = sources.lengths[~long].sum() * settings.step_bytes < BUFFER_BYTES // 16
        for at in range(len(long)) if small else np.flatnonzero(long).tolist():
            values = sources.array(at, settings.channels, settings.dtype)
            self._put(int(sources.ids[at]), self._store.token(), values)
        if not small:
            runs.write_runs(self.collection, sources.take(~long) if long.any() else sources)


def _place_for(values: Series) -> int:
    return RECORDING if values.size > MOST_PAGED_VALUES else BUFFERED
