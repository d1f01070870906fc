"""Reads a collection for SQL: in id order, or with MATCH nearest first.

No place or address outlives a write, so the statement's own connection may change the collection
between any two rows: the cursor then goes on from the last row that it gave.
"""

import math
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

import apsw
import numpy as np

from tsdb.bands import parse_band
from tsdb.errors import ProgrammingError
from tsdb.extension.collections.clock import clock_of
from tsdb.extension.collections.columns import BAND, DISTANCE, ID, ROWID, SERIES, TableColumns
from tsdb.extension.collections.filters import Filters, column_of
from tsdb.extension.collections.planner import decode, needs_match
from tsdb.extension.session import Session
from tsdb.search.options import SearchOptions
from tsdb.series import as_series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection, Ids

# A row as the cursor holds it: id, place, length, the own columns that are read, and with MATCH the distance.
Fetched = tuple[Any, ...]
_ID_AT, _LENGTH_AT, _OWN_AT, _DISTANCE_AT = 0, 2, 3, -1
_LENGTH, _PLACE_AND_LENGTH = itemgetter(_LENGTH_AT), itemgetter(1, _LENGTH_AT)
# Some rows after one, and whether they are the last.
Fetch = Callable[[Fetched | None, int], tuple[list[Fetched], bool]]

_FIRST_ROWS, _MOST_ROWS = 16, 1024
_BLOB_BYTES = 1 << 20
_FIRST_K, _GROWTH = 16, 8


class CollectionCursor:
    def __init__(self, session: Session, collection: Collection, columns: TableColumns) -> None:
        self._session, self._store, self._collection = session, session.store, collection
        self._columns = columns
        self._rows: list[Fetched] = []
        self._at = 0
        session.cursors.add(self)

    def Filter(self, _: int, text: str, values: tuple[Any, ...]) -> None:
        plan, collection = decode(text), self._collection
        if plan.problem:
            raise ProgrammingError(plan.problem)
        self._offsets = {ID: _ID_AT, ROWID: _ID_AT}
        self._offsets |= {column: at for at, column in enumerate(plan.columns, _OWN_AT)}
        names = "".join(f", {quote_name(column_of(collection, column).name)}" for column in plan.columns)
        self._select = f"SELECT id, tsdb_place, tsdb_length{names} FROM "
        self._filters = Filters(
            collection, [(term, value) for term, value in zip(plan.terms, values) if term.role == "filter"]
        )
        given = {term.role: value for term, value in zip(plan.terms, values)}
        self._matching = "query" in given
        if self._matching:
            self._band = collection.settings.band if given.get("band") is None else given["band"]
            radii = [value for term, value in zip(plan.terms, values) if term.role == "radius"]
            self._offsets[self._columns.distance] = _DISTANCE_AT
            self._fetch = self._nearest_first(given, radii)
        elif self._filters.use_own_index:
            self._fetch = self._by_index(plan.descending)
        else:
            self._fetch = self._by_id(plan.descending)
        self._batch = _FIRST_ROWS
        self._load(None)

    def _load(self, after: Fetched | None) -> None:
        self._store.check_sound()
        self._rows, self._at = [], 0
        self._rows, self._ended = self._fetch(after, self._batch)
        self._collection.check_integers(chain.from_iterable(map(_PLACE_AND_LENGTH, self._rows)))
        self._generation, self._batch = self._store.generation, min(4 * self._batch, _MOST_ROWS)
        self._blobs: dict[int, bytes] = {}

    def Next(self) -> None:
        self._at += 1
        if self._generation != self._store.generation:
            self._batch = _FIRST_ROWS // 4
            self._load(self._rows[self._at - 1])
        elif self._at == len(self._rows) and not self._ended:
            self._load(self._rows[-1])

    def Eof(self) -> bool:
        return self._at >= len(self._rows)

    def Rowid(self) -> int:
        return self._rows[self._at][_ID_AT]

    def Column(self, column: int) -> Any:
        if column == SERIES:
            if self._generation != self._store.generation:
                self._store.check_sound()
                found = self._collection.locate(row := self.Rowid())
                return found and self._collection.blobs([(row, *found)])[0]
            return self._blobs.get(self._at) or self._read_blobs()
        if (offset := self._offsets.get(column)) is not None:
            return self._rows[self._at][offset]
        if column == self._columns.last_time:
            found = self._collection.locate(row := self.Rowid())
            return found and clock_of(self._collection, row).text(found[1] - 1)
        if column == self._columns.command:
            return None
        if not self._matching:
            raise ProgrammingError(needs_match(DISTANCE if column == self._columns.distance else BAND))
        return self._band

    def ColumnNoChange(self, _: int) -> Any:
        return apsw.no_change

    def Close(self) -> None:
        self._session.cursors.discard(self)
        self._rows, self._blobs = [], {}
        vars(self).pop("_fetch", None)

    def ids_after(self, collection: int, row: int, count: int) -> list[int]:
        """Some of the rows that it will give next, if it is on this row of the collection with this key."""
        if self._collection.key != collection or self.Eof() or self.Rowid() != row:
            return []
        return [fetched[_ID_AT] for fetched in self._rows[self._at + 1 : self._at + 1 + count]]

    def _read_blobs(self) -> bytes:
        """This row's series, and those of the next few if the statement has been reading each."""
        at, stop = self._at, self._at + 1
        if at - 1 in self._blobs:
            room = _BLOB_BYTES // self._collection.settings.step_bytes
            stop = max(at + bisect(list(accumulate(map(_LENGTH, self._rows[at:]))), room), stop)
        self._blobs = dict(enumerate(self._collection.blobs(self._rows[at:stop]), at))
        return self._blobs[at]

    def _rows_with(self, ids: Ids) -> list[Fetched]:
        """Those that still exist, in the order given."""
        if not len(ids):
            return []
        sql = self._select + self._collection.tables.chosen_rows
        return self._collection.db.execute(sql, (apsw.carray(np.ascontiguousarray(ids)),)).fetchall()

    def _by_id(self, descending: bool) -> Fetch:
        filters, table = self._filters.clause, self._collection.tables.rows
        onward, order = ("id < ? AND", "DESC") if descending else ("id > ? AND", "")

        def fetch(after: Fetched | None, count: int) -> tuple[list[Fetched], bool]:
            where = f"{onward} {filters.sql}" if after else filters.sql
            sql = f"{self._select}{table} NOT INDEXED WHERE {where} ORDER BY id {order} LIMIT {count}"
            values = [after[_ID_AT], *filters.values] if after else filters.values
            rows = self._collection.db.execute(sql, values).fetchall()
            return rows, len(rows) < count

        return fetch

    def _by_index(self, descending: bool) -> Fetch:
        ids = self._filters.ids()

        def fetch(after: Fetched | None, count: int) -> tuple[list[Fetched], bool]:
            if descending:
                rest = ids[: np.searchsorted(ids, after[_ID_AT]) if after else None][::-1]
            else:
                rest = ids[np.searchsorted(ids, after[_ID_AT], "right") if after else 0 :]
            while not (rows := self._rows_with(rest[:count])) and len(rest) > count:
                rest = rest[count:]
            return rows, len(rest) <= count

        return fetch

    def _nearest_first(self, given: dict[str, Any], radii: list[Any]) -> Fetch:
        """The top k, again and again with a larger k, for as long as SQLite wants rows."""
        from tsdb.search.nearest import Search
        from tsdb.search.threads import check_query

        collection, band = self._collection, parse_band(self._band)
        if given["query"] is None:
            return lambda *_: ([], True)
        check_query(query := as_series(given["query"], "the query"), collection.settings)
        radius = min((value for value in radii if isinstance(value, int | float)), default=math.inf)
        log = self._session.searches.begin("match", collection.name)
        limit, k, looks = given.get("limit", -1), 0, 0
        ids, distances = np.empty(0, np.int64), np.empty(0)

        def look_further() -> None:
            nonlocal k, looks, ids, distances
            if not k and isinstance(limit, int) and limit >= 0:
                k = max(limit + max(given.get("offset") or 0, 0), 1)
            else:
                k = max(k * _GROWTH, _FIRST_K if radius == math.inf else _MOST_ROWS)
            options = SearchOptions(band, k, radius, filter=self._filters.for_search(looks))
            if options.filter and band.slope:  # Itakura fails on other lengths, so those must be left out.
                options = options._replace(among=self._filters.ids())
            looks += 1
            ids, distances = Search(self._session.indexes, collection, options, log).nearest(query)

        def fetch(after: Fetched | None, count: int) -> tuple[list[Fetched], bool]:
            while True:
                start = 0
                if after:
                    reached = after[_DISTANCE_AT]
                    low, high = distances.searchsorted(reached), distances.searchsorted(reached, "right")
                    start = int(low + ids[low:high].searchsorted(after[_ID_AT], "right"))
                if start == len(ids):
                    if len(ids) < k:
                        return [], True
                    look_further()
                    continue
                part = slice(start, start + count)
                distance_of = dict(zip(ids[part].tolist(), distances[part].tolist()))
                if rows := self._rows_with(ids[part]):
                    return [(*row, distance_of[row[_ID_AT]]) for row in rows], False
                after = distance_of.popitem()  # All are gone. An id and a distance are enough to go on from.

        return fetch
