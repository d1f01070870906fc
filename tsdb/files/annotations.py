"""A file's annotations, kept in an ordinary table beside the collection."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tsdb.clock import Clock
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import in_collection
from tsdb.errors import ProgrammingError
from tsdb.files.source import NewAnnotations
from tsdb.readings.sensor import Row, places_in, rows_of
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection
from tsdb.store.parts.annotations import SUFFIX
from tsdb.times import format_time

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
    return collection + SUFFIX


def store_annotations(
    con: Connection, collection: str, key: Mapping[str, Any] | None, file: str, batch: NewAnnotations
) -> tuple[int, int]:
    """Add those that are not there yet. `key` names the rows that they are about, if those have times.

    It returns how many were added, and how many of those are in no row.
    """
    table = _created(con, table_of(collection))
    seconds, *fields = zip(*batch.annotations)
    times = Clock(batch.start, 1.0).moments(np.array(seconds))
    rows = [] if key is None else in_collection(con, collection, lambda found: _marked_rows(found, key))
    lines = [
        (*place, file, format_time(time), *rest)
        for place, time, *rest in zip(places_in(rows, times), times.tolist(), *fields)
    ]
    stored = con.execute(f"SELECT rowid, {', '.join(_COLUMNS)} FROM {table} WHERE source = ?", [file])
    known = {tuple(line): rowid for rowid, *line in stored}
    new = [line for line in lines if line not in known]
    # Some may have been loaded before the points that they fall on.
    unplaced = (known.get((None, None, *line[2:])) for line in new)
    con.executemany(f"DELETE FROM {table} WHERE rowid = ?", [[rowid] for rowid in unplaced if rowid])
    con.executemany(
        f"INSERT INTO {table}({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})", new
    )
    return len(new), sum(line[0] is None for line in new)


def _created(con: Connection, name: str) -> str:
    table = quote_name(name)
    present = {column for (column,) in con.execute("SELECT name FROM pragma_table_info(?)", [name])}
    if not present:
        con.execute(f"CREATE TABLE {table}({', '.join(map(' '.join, _COLUMNS.items()))})")
    elif not present >= _COLUMNS.keys():
        raise ProgrammingError(f"the annotations go in {name}, which is another table; rename it")
    return table


def _marked_rows(collection: Collection, key: Mapping[str, Any]) -> list[Row]:
    """The rows that `key` names. The table follows them from now on."""
    collection.annotations.adopt(table_of(collection.name))
    return rows_of(collection, key)
