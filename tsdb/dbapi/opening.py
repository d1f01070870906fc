"""Opening the SQLite file with the settings that tsdb's guarantees rest on."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import apsw

from tsdb.errors import OperationalError, ProgrammingError
from tsdb.store import filesystem, locks

_RETRY_SECONDS = 0.005


def open_database(
    path: str, readonly: bool, timeout: float, immutable: bool
) -> tuple[apsw.Connection, Callable[[], None] | None]:
    """The connection and, if it can take no locks, a check that nobody has written to its file since."""
    if path != ":memory:":
        locks.install()
    elif immutable:
        raise ProgrammingError('":memory:" cannot be immutable')
    if immutable or _is_shipped(path, readonly):
        return _open_immutable(Path(path).resolve(), timeout)
    flags = apsw.SQLITE_OPEN_READONLY if readonly else apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    try:
        return _open(path, flags, timeout), None
    except (apsw.CantOpenError, apsw.ReadOnlyError):
        file = Path(path).resolve()  # On read-only media SQLite cannot make a WAL's index.
        if not file.is_file() or not _version(file):
            raise
    return _open_immutable(file, timeout)


def _is_shipped(path: str, readonly: bool) -> bool:
    """Whether it is a whole database that nobody may write."""
    try:
        is_protected = path != ":memory:" and not os.stat(path).st_mode & 0o222
    except (OSError, ValueError):
        return False
    return (
        is_protected and (readonly or not os.access(path, os.W_OK)) and bool(_version(Path(path).resolve()))
    )


def _open_immutable(file: Path, timeout: float) -> tuple[apsw.Connection, Callable[[], None]]:
    """Told that nothing will change, SQLite takes no lock and makes no file. It also ignores the log."""
    if not (opened := _version(file)):
        raise OperationalError(
            f"{file} is in use or was not closed, so it cannot be opened as immutable; "
            "open it for writing and close it, or make a backup"
            if file.exists()
            else f"{file}: unable to open database file"
        )

    def check_unchanged() -> None:
        if _version(file) != opened:
            raise OperationalError(
                f"{file} has changed, and a connection that is immutable, or may not write there, cannot "
                "follow changes; connect again"
            )

    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return _open(f"{file.as_uri()}?immutable=1", flags, timeout), check_unchanged


def fold_log(path: str) -> None:
    """A read-only connection that closes last leaves the log, without which a single file is not whole."""
    if os.path.exists(f"{path}-wal"):
        with suppress(apsw.Error), closing(apsw.Connection(path, apsw.SQLITE_OPEN_READWRITE)) as db:
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            filesystem.sync_fully(db)
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, not db.table_exists("main", "tsdb_values"))


def _version(file: Path) -> tuple[int, ...] | None:
    """What any write to a database changes. None if it is gone, or needs its log or its journal."""
    with suppress(FileNotFoundError), open(f"{file}-journal", "rb") as journal:
        if any(journal.read(1)):  # One that has been finished with is empty, or begins with zeros.
            return None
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
        if not filesystem.POSIX:  # Poll, as SQLite does by default. Wine never wakes a blocking lock.
            db.setlk_timeout(0, 0)
        if db.readonly("main"):
            db.pragma("schema_version")  # Fails now if the file cannot be read.
        else:
            _use_wal(db, timeout)
        filesystem.sync_fully(db)
        db.pragma("secure_delete", True)
        if name == ":memory:":
            db.pragma("temp_store", "memory")  # Or large sorts and VACUUM would use the disk.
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
