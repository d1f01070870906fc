"""Opening the SQLite file with the settings that tsdb's guarantees rest on."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import apsw

from tsdb.errors import OperationalError
from tsdb.store import filesystem, locks

_RETRY_SECONDS = 0.005


def open_database(
    path: str, readonly: bool, timeout: float
) -> tuple[apsw.Connection, Callable[[], None] | None]:
    """The connection and, if it can take no locks, a check that nobody has written to its file since."""
    if path != ":memory:":
        locks.install()
    flags = apsw.SQLITE_OPEN_READONLY if readonly else apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    try:
        return _open(path, flags, timeout), None
    except (apsw.CantOpenError, apsw.ReadOnlyError):
        # On read-only media SQLite cannot make a WAL's index, so it must be told that nothing will
        # change. It then ignores the WAL, which is right only if that holds no commits.
        file = Path(path).resolve()
        if not file.is_file() or not (opened := _version(file)):
            raise

    def check_unchanged() -> None:
        if _version(file) != opened:
            raise OperationalError(
                f"{file} has changed, and a connection that may not write in its folder cannot follow "
                "changes; connect again"
            )

    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return _open(f"{file.as_uri()}?immutable=1", flags, timeout), check_unchanged


def _version(file: Path) -> tuple[int, ...] | None:
    """What any write to a database changes. None if it is gone, or has commits in its log."""
    with suppress(FileNotFoundError):
        if os.path.getsize(f"{file}-wal"):
            return None
    with suppress(FileNotFoundError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _open(name: str, flags: int, timeout: float) -> apsw.Connection:
    db = apsw.Connection(name, flags)
    try:
        # Otherwise a view or trigger in someone else's file could call the application's functions.
        db.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        db.set_busy_timeout(round(min(timeout * 1000, 2**31 - 1)))
        if db.readonly("main"):
            db.pragma("schema_version")  # Fails now if the file cannot be read.
        else:
            _use_wal(db, timeout)
        filesystem.sync_fully(db)
        db.pragma("secure_delete", True)
    except BaseException:
        db.close()
        raise
    return db


def _use_wal(db: apsw.Connection, timeout: float) -> None:
    """The switch upgrades a read lock, for which SQLite does not wait, so racing openers retry."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            db.pragma("journal_mode", "wal")
            return
        except apsw.BusyError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_RETRY_SECONDS)
