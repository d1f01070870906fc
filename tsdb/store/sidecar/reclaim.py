"""Frees dropped values, but only once no reader in any process, and no recovery, can still name them.

In WAL mode a checkpoint cannot copy frames past the oldest reader's snapshot. So if one gets through
the frame at which a value was known dead, every reader is past its death. In the other journal
modes a commit waits out all readers, and nothing needs proving.
"""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import apsw

from tsdb.errors import DatabaseError
from tsdb.store import filesystem
from tsdb.store.sidecar.file import Sidecar
from tsdb.store.sidecar.header import Header
from tsdb.store.values import KeyRange


def bury(db: apsw.Connection, token: int, ranges: Iterable[KeyRange]) -> None:
    """List keys as dead. Here and below, `token` is that of the transaction under way."""
    rows = ((first, stop, token) for first, stop in ranges)
    db.executemany("INSERT INTO main.tsdb_dead VALUES (?, ?, ?, NULL)", rows)


def dead(db: apsw.Connection) -> list[KeyRange]:
    return _checked(db, db.execute("SELECT first, stop FROM main.tsdb_dead").fetchall())


def drop_orphans(db: apsw.Connection, token: int, sidecar: Sidecar, first: int, header: Header) -> None:
    """Give up the keys from `first` on, which writes that were rolled back or killed have left.

    No reader ever knew them. But a writer that died in its commit may have left it whole in the log,
    where recovery would find it until another commit takes its place. So offered keys must wait.
    """
    if first < header.offered:
        bury(db, token, [(first, header.offered)])
        db.execute("UPDATE main.tsdb_store SET next_key = ?", (first := header.offered,))
    if first < header.next_key:
        sidecar.free([(first, header.next_key)])


def take_unreachable(db: apsw.Connection, token: int) -> list[KeyRange]:
    """Unlist what earlier transactions buried. The caller holds the write lock, so the log stands still."""
    if not db.execute("SELECT 1 FROM main.tsdb_dead WHERE writer != ? LIMIT 1", (token,)).fetchall():
        return []
    is_alone = filesystem.ask(db, apsw.SQLITE_FCNTL_LOCKSTATE) == apsw.SQLITE_LOCK_EXCLUSIVE
    has_readers = not is_alone and db.pragma("journal_mode", schema="main") == "wal"
    logged, copied = _checkpoint(db) if has_readers else (0, 0)
    if logged < 0:
        return []
    gone = db.execute(
        "DELETE FROM main.tsdb_dead WHERE writer != ? AND (? OR frame <= ?) RETURNING first, stop",
        (token, copied == logged, copied),
    ).fetchall()
    db.execute("UPDATE main.tsdb_dead SET frame = ? WHERE writer != ? AND frame IS NULL", (logged, token))
    return _checked(db, gone)


def sync_commits(path: str) -> None:
    """Make SQLite's commits so far outlast a power cut, whichever connection made them, with any pragmas.

    It syncs the database's own file under any `synchronous` but OFF. What it may leave unsynced is the
    end of its log, or the emptying or removal of its journal.
    """
    if path and os.path.exists(f"{path}-wal"):
        filesystem.sync_file(f"{path}-wal")
    elif path:
        with suppress(FileNotFoundError):
            filesystem.sync_file(f"{path}-journal")
        filesystem.sync_folder(path)


def _checkpoint(db: apsw.Connection) -> tuple[int, int]:
    """The frames in the log and how many are checkpointed, or (-1, -1) if that cannot be learnt now."""
    try:
        with closing(apsw.Connection(db.filename, apsw.SQLITE_OPEN_READWRITE, db.open_vfs)) as other:
            filesystem.sync_fully(other)
            other.pragma("schema_version")  # The first read opens the log.
            return other.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_PASSIVE)
    except (apsw.BusyError, apsw.LockedError):
        return -1, -1


def _checked(db: apsw.Connection, ranges: list[Any]) -> list[KeyRange]:
    if not all(type(stop) is int and 0 < first < stop for first, stop in ranges):
        raise DatabaseError(f"{db.filename} is damaged: its table tsdb_dead is malformed")
    return ranges
