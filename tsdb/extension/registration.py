"""Adding tsdb's SQL to a connection."""

from typing import cast

import apsw

from tsdb.extension import check
from tsdb.extension.collections import table as collection_table
from tsdb.extension.foreign_connection import ForeignConnection
from tsdb.extension.functions import (
    between,
    distances,
    find,
    grid,
    outliers,
    profile,
    searches,
    shapes,
    values,
)
from tsdb.extension.models import functions as model_functions
from tsdb.extension.session import Session
from tsdb.store import locks
from tsdb.store.store import require_single_file

_PARTS = (
    collection_table,
    searches,
    find,
    between,
    distances,
    values,
    grid,
    shapes,
    model_functions,
    outliers,
    profile,
    check,
)


def open_session(db: apsw.Connection, threads: int | None = None) -> Session:
    session = Session(db, threads)
    for part in _PARTS:
        part.register(session)
    session.store.migrate_ahead_of_triggers()
    return session


def register(connection: apsw.Connection, *, threads: int | None = None, single_file: bool = False) -> None:
    """Add all of tsdb's SQL to an application's own APSW connection, changing none of its settings.

    `threads` and `single_file` are as for `connect`.
    """
    if not isinstance(connection, apsw.Connection):
        raise TypeError(
            "register takes an apsw.Connection; one from tsdb.connect has tsdb's SQL already, "
            "and the sqlite3 module cannot have virtual tables"
        )
    if connection.filename:
        locks.install(connection)
    db = cast(apsw.Connection, ForeignConnection(connection))
    if single_file:
        require_single_file(db)
    # A second session would take the first's uncommitted deletions for committed, and free their pages.
    if ("tsdb",) not in db.execute("PRAGMA module_list").fetchall():
        open_session(db, threads)
