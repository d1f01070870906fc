"""Frees dropped values, but only once no reader in any process can still name them.

In WAL mode a checkpoint cannot copy frames past the oldest reader's snapshot. So if one gets through
the frame at which a value was known dead, every reader is past its death. In the other journal
modes a commit waits out all readers, and nothing needs proving.
"""

from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING

import apsw

from tsdb.store.sidecar.header import Header

if TYPE_CHECKING:
    from tsdb.store.store import Store


def bury(store: "Store", ranges: Iterable[tuple[int, int]]) -> None:
    rows = ((first, stop, store.transaction.token) for first, stop in ranges)
    store.db.executemany("INSERT INTO main.tsdb_dead VALUES (?, ?, ?, NULL)", rows)


def drop_orphans(store: "Store", first: int, header: Header) -> None:
    """Give up the keys from `first` on, which writes that were rolled back or killed have left.

    No reader ever knew them. But a writer that died in its commit may have left it whole in the log,
    where recovery would find it until another commit takes its place. So offered keys must wait.
    """
    if first < header.offered:
        bury(store, [(first, header.offered)])
        store.db.execute("UPDATE main.tsdb_store SET next_key = ?", (first := header.offered,))
    if first < header.next_key:
        store.sidecar.free([(first, header.next_key)])


def free_unreachable(store: "Store") -> None:
    """Free what earlier transactions buried. The caller holds the write lock, so the log stands still."""
    db = store.db
    earlier = "writer != ?1"
    if not db.execute(
        f"SELECT 1 FROM main.tsdb_dead WHERE {earlier} LIMIT 1", (store.transaction.token,)
    ).fetchall():
        return
    modes = db.pragma("journal_mode", schema="main"), db.pragma("locking_mode", schema="main")
    logged, copied = _checkpoint(db) if modes == ("wal", "normal") else (0, 0)
    if logged < 0:
        return
    values = store.transaction.token, logged, copied
    gone = db.execute(
        f"DELETE FROM main.tsdb_dead WHERE {earlier} AND (?3 = ?2 OR frame <= ?3) RETURNING first, stop",
        values,
    ).fetchall()
    db.execute(f"UPDATE main.tsdb_dead SET frame = ?2 WHERE {earlier} AND frame IS NULL", values[:2])
    if gone:
        store.sidecar.free(gone)  # type: ignore[arg-type]


def _checkpoint(db: apsw.Connection) -> tuple[int, int]:
    """The frames in the log and how many are checkpointed, or (-1, -1) if that cannot be learnt now."""
    try:
        with closing(apsw.Connection(db.filename, apsw.SQLITE_OPEN_READWRITE, db.open_vfs)) as other:
            other.pragma("schema_version")  # The first read opens the log.
            return other.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_PASSIVE)
    except (apsw.BusyError, apsw.LockedError):
        return -1, -1
