"""Reads a collection for SQL: in id order, or with MATCH nearest first.

No place or address outlives a write, so the statement's own connection may change the collection
between any two rows: the cursor then goes on from the last row that it gave.
"""

import math
from collections.abc import Callable
from itertools import chain
from operator import itemgetter
from typing import Any

import apsw
import numpy as np

from tsdb.bands import parse_band
from tsdb.errors import ProgrammingError
from tsdb.extension.collections.clock import clock_of
from tsdb.extension.collections.columns import BAND, DISTANCE, FIRST_OWN, ID, ROWID, SERIES, TableColumns
from tsdb.extension.collections.planner import Term, decode, needs_match
from tsdb.extension.session import Session
from tsdb.search.options import SearchOptions
from tsdb.series import as_series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection, Ids
from tsdb.store.schema import select_integers

# A row as the cursor holds it: id, place, length, the own columns that are read, and with MATCH the distance.
Fetched = tuple[Any, ...]
_ID_AT, _LENGTH_AT, _OWN_AT, _DISTANCE_AT = 0, 2, 3, -1
_PLACE_AND_LENGTH = itemgetter(1, _LENGTH_AT)
# Some rows after one, and whether they are the last.
Fetch = Callable[[Fetched | None, int], tuple[list[Fetched], bool]]

_FIRST_ROWS, _MOST_ROWS = 16, 1024
_BLOB_BYTES = 1 << 18
_FIRST_K, _GROWTH = 16, 8
# A filter that keeps more than one row in so many is cheaper to check after the search. Gathering
# what it keeps is worth more once a search for k rows costs as much as testing k * _ROWS_PER_RESULT.
_SHARE_AT_FIRST, _SHARE_LATER, _ROWS_PER_RESULT = 32, 8, 2048
_FEW_ROWS = 4096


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
        names = "".join(f", {_name(collection, column)}" for column in plan.columns)
        self._select = f"SELECT id, tsdb_place, tsdb_length{names} FROM "
        self._filters = _Filters(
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
        if (offset := self._offsets.get(column)) is not None:
            return self._rows[self._at][offset]
        if column == SERIES:
            if self._generation != self._store.generation:
                self._store.check_sound()
                found = self._collection.locate(row := self.Rowid())
                return found and self._collection.blobs([(row, *found)])[0]
            return self._blobs.get(self._at) or self._read_blobs()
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
            while stop < len(self._rows) and (room := room - self._rows[stop][_LENGTH_AT]) > 0:
                stop += 1
        self._blobs = dict(enumerate(self._collection.blobs(self._rows[at:stop]), at))
        return self._blobs[at]

    def _rows_with(self, ids: Ids) -> list[Fetched]:
        """Those that still exist, in the order given."""
        if not len(ids):
            return []
        sql = self._select + self._collection.tables.chosen_rows
        return self._collection.db.execute(sql, (apsw.carray(np.ascontiguousarray(ids)),)).fetchall()

    def _by_id(self, descending: bool) -> Fetch:
        filters, table = self._filters, self._collection.tables.rows
        onward, order = ("id < ? AND", "DESC") if descending else ("id > ? AND", "")

        def fetch(after: Fetched | None, count: int) -> tuple[list[Fetched], bool]:
            where = f"{onward} {filters.sql}" if after else filters.sql
            sql = f"{self._select}{table} NOT INDEXED WHERE {where} ORDER BY id {order} LIMIT {count}"
            values = [after[_ID_AT], *filters.values] if after else filters.values
            rows = self._collection.db.execute(sql, values).fetchall()
            return rows, len(rows) < count

        return fetch

    def _by_index(self, descending: bool) -> Fetch:
        ids = np.sort(self._filters.select("id")[0])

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
        limit, k = given.get("limit", -1), 0
        ids, distances = np.empty(0, np.int64), np.empty(0)

        def look_further() -> None:
            nonlocal k, ids, distances
            if not k and isinstance(limit, int) and limit >= 0:
                k = max(limit + max(given.get("offset") or 0, 0), 1)
            else:
                k = max(k * _GROWTH, _FIRST_K if radius == math.inf else _MOST_ROWS)
            # An Itakura band fails on other lengths, so there a filter must always come first.
            among = self._filters.candidates(None if band.slope else k)
            options = SearchOptions(band, k, radius, among)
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


def _name(collection: Collection, column: int) -> str:
    return "id" if column == ID else quote_name(collection.columns[column - FIRST_OWN].name)


class _Filters:
    """The comparisons that the rows table can apply, as SQL."""

    def __init__(self, collection: Collection, given: list[tuple[Term, Any]]) -> None:
        self._collection = collection
        used = [(term, value, sql) for term, value in given if (sql := self._condition(term, value))]
        terms = [term for term, _, _ in used]
        self.sql = " AND ".join(sql for _, _, sql in used) or "1"
        self.values = [value for _, value, _ in used]
        self._indexed = any(term.indexed for term in terms)
        one_id = any(term.column == ID and term.comparison == "=" for term in terms)
        self.use_own_index = not one_id and any(term.indexed and term.column != ID for term in terms)

    def _condition(self, term: Term, value: Any) -> str | None:
        """One that passes every row that SQLite's own comparison may.

        A value from a numeric column makes SQLite read our text as numbers, which a parameter does not.
        """
        name = _name(self._collection, term.column)
        plain = f"{name} {term.comparison} ?"
        if term.column == ID or value is None:
            return plain
        column = self._collection.columns[term.column - FIRST_OWN]
        if column.is_numeric or (isinstance(value, str | bytes) and not term.comparison.startswith("<")):
            return plain
        return None if column.type else f"({plain} OR {name} >= '')"

    def select(self, columns: str, most: int = -1) -> Any:
        source = f"{self._collection.tables.rows} WHERE {self.sql} LIMIT {most}"
        return select_integers(self._collection.db, columns, source, self.values)

    def candidates(self, k: int | None) -> Any:
        """The ids and places of the rows that pass, or None if the top `k` of all rows are cheaper."""
        if not self.values:
            return None
        if k is None:
            return self.select("id, tsdb_place")
        count = self._collection.count()
        later = k * _ROWS_PER_RESULT >= count
        if not (later or self._indexed):
            return None
        most = max(_FEW_ROWS, count // (_SHARE_LATER if later else _SHARE_AT_FIRST))
        found = self.select("id, tsdb_place", most)
        return None if found.shape[1] == most else found
