"""What the table functions that give windows share: among, since and until, and a window's columns."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb import series
from tsdb.clock import MONTH, Clock
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.arguments import among_ids
from tsdb.extension.collections.clock import clock_of
from tsdb.extension.table_function import ArrayRows, SqlRow
from tsdb.store.collection import Collection, Ids
from tsdb.times import MICROSECONDS, parse_limit

if TYPE_CHECKING:
    from tsdb.store.spans import Spans

WINDOW_COLUMNS = "id, start, stop, distance, start_time, stop_time, excerpt"

_START_TIME, _STOP_TIME, _EXCERPT = 4, 5, 6


def chosen_spans(collection: Collection, among: Any, since: Any, until: Any) -> "Spans":
    """The part of each row that these arguments leave, where there is one. Hold a snapshot."""
    from tsdb.store.spans import whole_rows  # It loads numba, which connecting must not.

    spans = whole_rows(collection, among_ids(among, collection.store.runner.poll))
    if since is not None:
        spans = spans._replace(starts=positions(collection, spans, since, "since"))
    if until is not None:
        spans = spans._replace(stops=positions(collection, spans, until, "until"))
    return spans.at_least(1)


def _refuse_year_or_position(collection: Collection, limit: Any, name: str) -> None:
    """Unix seconds of under nine digits suit only recordings with no date, which start in 1970."""
    if type(limit) is not int or not 0 < limit < 10**8:
        return
    undated = f"SELECT 1 FROM {collection.tables.rows} WHERE first_time BETWEEN '1970-' AND '1974-' LIMIT 1"
    if not collection.db.execute(undated).get and collection.count():
        raise DataError(f"in a timed collection {name} needs a time such as '2024-03-01 12:30', not {limit}")


def positions(collection: Collection, spans: "Spans", limit: Any, name: str) -> Ids:
    """How many points of each span's row come before a time, or in an untimed collection a position."""
    if not collection.settings.timed:
        if type(limit) is not int or limit < 0:
            raise ProgrammingError(
                f"{name} must be a position, an integer from 0, as {collection.name!r} is not timed; "
                f"not {limit!r:.40}"
            )
        return np.minimum(spans.lengths, limit)

    moment = parse_limit(limit, name)
    _refuse_year_or_position(collection, limit, name)
    # SQLite settles the rows that clearly end before it or begin after it. The others need their clocks.
    sql = f"""SELECT CASE
        WHEN unixepoch(first_time) > ?1 + 1 THEN 0
        WHEN step >= {MONTH} THEN -1
        WHEN typeof(step) = 'real' AND unixepoch(first_time) + tsdb_length * step < ?1 - 2 THEN tsdb_length
        ELSE -1 END FROM {collection.tables.chosen_rows}"""
    ids = np.ascontiguousarray(spans.ids)
    settled = collection.db.execute(sql, [moment / MICROSECONDS, apsw.carray(ids)]) if len(ids) else ()
    found = np.array([position for (position,) in settled], np.int64)
    for at in np.flatnonzero(found < 0).tolist():
        collection.store.runner.poll()
        position = clock_of(collection, int(ids[at])).position(moment)
        found[at] = min(max(position, 0), int(spans.lengths[at]))
    return found


def window_rows(collection: Collection, ids: Ids, *columns: NDArray[Any]) -> Iterable[SqlRow]:
    """Rows of WINDOW_COLUMNS, from ids, starts, stops and distances. Any further columns follow those."""
    timed = np.unique(ids).tolist() if collection.settings.timed else []
    clocks = {row: clock_of(collection, row) for row in timed}
    return ArrayRows(ids, *columns, make=partial(_Window, collection, clocks))


class _Window:
    """A row whose times and excerpt are worked out only if the statement asks."""

    __slots__ = ("_clock", "_collection", "_fields")

    def __init__(self, collection: Collection, clocks: Mapping[int, Clock], fields: SqlRow) -> None:
        self._collection, self._clock, self._fields = collection, clocks.get(fields[0]), fields

    def __getitem__(self, column: int) -> Any:
        if column < _START_TIME:
            return self._fields[column]
        if column > _EXCERPT:
            return self._fields[column - (_EXCERPT + 1 - _START_TIME)]
        row, start, stop, *_ = self._fields
        if column != _EXCERPT:
            return self._clock and self._clock.text(stop if column == _STOP_TIME else start)
        with self._collection.store.snapshot():
            self._collection.store.check_sound()
            excerpt = self._collection.read(row, start, stop)
        return series.encode(excerpt) if excerpt is not None and len(excerpt) else None
