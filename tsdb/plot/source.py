"""The reading behind a picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tsdb.bands import parse_band
from tsdb.clock import Clock
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.cursor import Cursor, Parameters
from tsdb.dbapi.display import shown
from tsdb.dbapi.internal import find_collection, in_collection
from tsdb.errors import DataError
from tsdb.extension.arguments import ids
from tsdb.plot.axis import MOST_POINTS, Axis, Outline, thinned
from tsdb.series import Series, as_series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection
from tsdb.store.definition import TIME_COLUMNS

_VALUES_AT_ONCE = 2**22


def select(con: Connection, sql: str, parameters: Parameters = ()) -> Cursor[Connection]:
    """Plain tuples, whatever the connection's row factory."""
    cursor = con.cursor()
    cursor.row_factory = None
    return cursor.execute(sql, parameters)


class Source:
    """The collection that a picture is of."""

    def __init__(self, con: Connection, name: str | None, band: int | str | None = None) -> None:
        self._con, self._collection = con, find_collection(con, name)
        self.name, self.settings = self._collection.name, self._collection.settings
        self.band = self.settings.band if band is None else band
        self.normalized = self.settings.normalize != "none"
        parse_band(self.band)

    def search(self, function: str, columns: str, **arguments: Any) -> list[Any]:
        """The rows of a table function over this collection. Arguments that are None are left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        if not isinstance(given.get("among", ""), str | bytes):
            given["among"] = ids(given["among"])
        given |= {"collection": self.name, "band": self.band}
        terms = " AND ".join(f"{name} = :{name}" for name in given)
        return select(self._con, f"SELECT {columns} FROM {function} WHERE {terms}", given).fetchall()

    def query(self, query: Any, parameters: Parameters) -> tuple[Series, int | None]:
        """The series that an id, SQL or a series stands for, and the id if it was one."""
        if isinstance(query, int | np.integer) and not isinstance(query, bool):
            return self.row(int(query)), int(query)
        if isinstance(query, str) and not query.lstrip().startswith("["):
            (query,) = select(self._con, f"SELECT ({query.rstrip('; ')})", parameters).fetchone()
            if query is None:
                raise DataError("the SQL for the query gives no series")
        return as_series(query, "the query"), None

    def row(self, id: int) -> Series:
        return as_series(self._fields(id, ["series"])["series"])

    def excerpt(self, id: int, start: int, stop: int) -> Series:
        return in_collection(self._con, self.name, lambda rows: as_series(rows.read(id, start, stop)).copy())

    def outline(self, id: int, channel: int = 0) -> Outline:
        """A row as it is drawn, read a piece at a time, as it may not fit in memory."""

        def read(collection: Collection) -> Outline:
            found = collection.locate(id)
            assert found
            place, length = found
            at_once, positions, values = _VALUES_AT_ONCE // self.settings.channels, [], []
            for start in range(0, length, at_once):
                piece = collection.read_at(id, place, length, start, start + at_once)[:, channel]
                at, kept = thinned(piece, max(2, MOST_POINTS * len(piece) // length))
                positions.append(start + at)
                values.append(kept.copy())
            return np.concatenate(positions), np.concatenate(values)

        return in_collection(self._con, self.name, read)

    def axis(self, id: int) -> Axis:
        if not self.settings.timed:
            return Axis()
        return Axis(Clock.of(*self._fields(id, [column.name for column in TIME_COLUMNS]).values()))

    def title(self, id: int) -> str:
        names = ["id", *(column.name for column in self._collection.columns if column not in TIME_COLUMNS)]
        fields = self._fields(id, names[:3])
        return ", ".join(f"{name} {shown(value)}" for name, value in fields.items() if value is not None)

    def compared(self, series: Any) -> Series:
        """A series as a search sees it."""
        call = {"none": "?", "zscore": "ts_znorm(?)", "shared": "ts_znorm(?, 'shared')"}
        return as_series(select(self._con, f"SELECT {call[self.settings.normalize]}", [series]).fetchone()[0])

    def _fields(self, id: int, names: list[str]) -> Mapping[str, Any]:
        sql = f"SELECT {', '.join(map(quote_name, names))} FROM main.{quote_name(self.name)} WHERE id = ?"
        if (row := select(self._con, sql, [id]).fetchone()) is None:
            raise DataError(f"{self.name} has no row {id}")
        return dict(zip(names, row))
