"""An embedded database for searching and mining time series by shape."""

from importlib import import_module
from typing import Any

import apsw

from tsdb.dbapi.connection import Connection, connect, warm_up
from tsdb.dbapi.cursor import Cursor
from tsdb.dbapi.progress import ProgressBar
from tsdb.dbapi.row import Row
from tsdb.dbapi.types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)
from tsdb.errors import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)
from tsdb.extension.arguments import ids
from tsdb.extension.registration import register
from tsdb.series import pack, unpack

__version__ = "0.1.0"

apilevel = "2.0"
paramstyle = "qmark"
threadsafety = 2  # Threads may share the module and connections, but not cursors.
sqlite_version = apsw.sqlite_lib_version()
sqlite_version_info = tuple(map(int, sqlite_version.split(".")))

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "ProgressBar",
    "Row",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "ids",
    "pack",
    "paramstyle",
    "register",
    "sqlite_version",
    "sqlite_version_info",
    "threadsafety",
    "unpack",
    "warm_up",
]


def __getattr__(name: str) -> Any:
    """`tsdb.plot` is imported when it is first used, as matplotlib is optional and slow to load."""
    if name == "plot":
        return import_module("tsdb.plot")
    raise AttributeError(f"module 'tsdb' has no attribute {name!r}")
