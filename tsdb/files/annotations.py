"""A file's annotations, kept in an ordinary table beside the collection."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tsdb.clock import Clock
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import in_collection
from tsdb.errors import ProgrammingError
from tsdb.files.source import NewAnnotations
from tsdb.readings.sensor import Row, rows_of
from tsdb.sqltext import quote_name
from tsdb.times import MICROSECONDS, format_time

_COLUMNS = {
    "id": "INTEGER",  # The row that it falls in, and where. Both are NULL in a gap.
    "position": "INTEGER",
    "source": "TEXT",
    "time": "TEXT",
    "duration": "REAL",
    "label": "TEXT",
    "note": "TEXT",
    "annotator": "TEXT",
}


def table_of(collection: str) -> str:
    return f"{collection}_annotations"


def store_annotations(
    con: Connection, collection: str, key: Mapping[str, Any] | None, file: str, batch: NewAnnotations
) -> tuple[int, int]:
    """Add those that are not there yet. `key` names the rows that they are about, if those have times.

    It returns how many were added, and how many of those are in no row.
    """
    table = _created(con, table_of(collection))
    seconds, *fields = zip(*batch.annotations)
    times = Clock(batch.start, 1.0).moments(np.array(seconds))
    rows = [] if key is None else in_collection(con, collection, lambda found: rows_of(found, key))
    lines = [
        (*place, file, format_time(time), *rest)
        for place, time, *rest in zip(_places(rows, times), times.tolist(), *fields)
    ]
    known = set(
        map(tuple, con.execute(f"SELECT {', '.join(_COLUMNS)} FROM {table} WHERE source = ?", [file]))
    )
    new = [line for line in lines if line not in known]
    con.executemany(
        f"INSERT INTO {table}({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})", new
    )
    return len(new), sum(line[0] is None for line in new)


def _created(con: Connection, name: str) -> str:
    table = quote_name(name)
    if not (
        present := {column for (column,) in con.execute("SELECT name FROM pragma_table_info(?)", [name])}
    ):
        con.execute(f"CREATE TABLE {table}({', '.join(map(' '.join, _COLUMNS.items()))})")
        for label, columns in ("place", "id, position"), ("source", "source"):
            con.execute(f"CREATE INDEX {quote_name(f'{name}_by_{label}')} ON {table}({columns})")
    elif not present >= _COLUMNS.keys():
        raise ProgrammingError(f"the annotations go in {name}, which is another table; rename it")
    return table


def _places(rows: list[Row], times: Any) -> list[tuple[int | None, int | None]]:
    """The row and the nearest position of each time."""
    places: list[tuple[int | None, int | None]] = [(None, None)] * len(times)
    order = times.argsort()
    rising = times[order]
    for row in rows:
        half = row.clock.step * MICROSECONDS / 2
        within = order[slice(*rising.searchsorted([row.clock.first - int(half), row.last + int(half)]))]
        for at, position in zip(within.tolist(), np.rint(row.clock.places(times[within])).tolist()):
            places[at] = row.id, min(max(int(position), 0), row.length - 1)
    return places
