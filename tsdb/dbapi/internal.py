"""The one way beneath SQL for tsdb's own upper packages: files, integrations, Spark and the command.

None of it is public. What users may call is a method of `Connection`.
"""

from collections.abc import Callable
from typing import Any

from tsdb.dbapi.connection import Connection
from tsdb.dbapi.guard import Result
from tsdb.runner import Runner
from tsdb.store.collection import Collection


def in_session(con: Connection, work: Callable[..., Result], *arguments: Any) -> Result:
    """`work(session, *arguments)`, under the guard that every method of the connection has."""
    return con._guard.call(work, con._guard.session, *arguments)


def in_collection(con: Connection, name: str | None, read: Callable[[Collection], Result]) -> Result:
    """`read` of the named collection, or of the only one, as of one moment."""
    session = con._guard.session

    def work() -> Result:
        with session.store.snapshot():
            return read(session.catalog.collection(name))

    return con._guard.call(work)


def find_collection(con: Connection, name: str | None) -> Collection:
    """For its name, settings and columns. Its rows are read only through `in_collection`."""
    return in_collection(con, name, lambda collection: collection)


def runner_of(con: Connection) -> Runner:
    """The connection's threads, with its interrupt and its progress callback."""
    return con._guard.session.runner
