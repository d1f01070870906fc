"""The SQL face: functions, table functions and virtual tables.

Each module offers its part through `register(session)`. None imports a kernel until it is
called, so that connecting does not load numba.
"""

from typing import cast

import apsw

from tsdb.extension.collections import table
from tsdb.extension.foreign_connection import Borrowed
from tsdb.extension.functions import distances, grid, outliers, searches, shapes, values
from tsdb.extension.models import functions
from tsdb.extension.session import Session


def open_session(db: apsw.Connection, threads: int | None = None) -> Session:
    session = Session(db, threads)
    table.register(session)
    searches.register(session)
    distances.register(session)
    values.register(session)
    grid.register(session)
    shapes.register(session)
    functions.register(session)
    outliers.register(session)
    return session


def register(connection: apsw.Connection, *, threads: int | None = None) -> None:
    """Add all of tsdb's SQL to an application's own APSW connection, changing none of its settings."""
    if not isinstance(connection, apsw.Connection):
        raise TypeError(
            "register takes an apsw.Connection; one from tsdb.connect has tsdb's SQL already, "
            "and the sqlite3 module cannot have virtual tables"
        )
    db = cast(apsw.Connection, Borrowed(connection))
    # A second session would take the first's uncommitted deletions for committed, and free their pages.
    if ("tsdb",) not in db.execute("PRAGMA module_list").fetchall():
        open_session(db, threads)
