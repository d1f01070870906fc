"""Copies of a database that hold its live values only: backups, and the shrinking of its own files."""

import heapq
import os
import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import apsw

from tsdb.errors import OperationalError
from tsdb.store import filesystem, runs
from tsdb.store.collection import Collection
from tsdb.store.sidecar.environment import LOCK_SUFFIX
from tsdb.store.sidecar.file import SUFFIX, Sidecar
from tsdb.store.store import Store

_PAGES_AT_ONCE = 2048


def backup(store: Store, path: str) -> None:
    """Copy one snapshot to new files. The database gets its name last, so that one with a name is whole."""
    if store.db.txn_state("main") == apsw.SQLITE_TXN_WRITE:
        raise OperationalError("cannot back up uncommitted changes; commit or roll back first")
    path = os.path.realpath(path)
    for taken in filter(os.path.exists, (path + ending for ending in ("", SUFFIX, "-wal", "-journal"))):
        if os.path.isdir(taken) or os.path.getsize(taken):
            raise OperationalError(f"{taken} exists, and a backup overwrites nothing; choose a new name")
    draft = f"{path}-{secrets.token_hex(4)}.partial"
    try:
        try:
            filesystem.touch(draft, store.access())
            with store.snapshot():
                _copy_tables(store, draft)
                if _copy_values(store, draft + SUFFIX, "backup"):
                    os.replace(draft + SUFFIX, path + SUFFIX)
                    filesystem.sync_folder(path)
            os.replace(draft, path)
            filesystem.sync_folder(path)
        finally:
            filesystem.remove(draft, draft + SUFFIX, f"{draft}-journal")
    except OSError as error:
        raise OperationalError(f"cannot write {path}: {error.strerror}") from None
    except apsw.FullError:  # SQLite's backup gives it no message.
        raise OperationalError(f"cannot write {path}: the disk is full") from None
    except apsw.IOError:
        raise OperationalError(f"cannot copy to {path}: disk I/O error") from None


def _copy_tables(store: Store, path: str) -> None:
    with closing(apsw.Connection(path)) as target, target.backup("main", store.db, "main") as copy:
        while not copy.step(_PAGES_AT_ONCE):
            store.runner.report("backup", copy.page_count - copy.remaining, copy.page_count)


def _copy_values(store: Store, path: str, task: str) -> bool:
    """Write a sidecar with the values that the caller's snapshot names. False if it needs none."""
    if (meta := store.meta()) is None:
        return False
    collections = store.collections()
    total = sum(stop - first for collection in collections for first, stop in collection.key_ranges())

    def values() -> Iterator[tuple[int, Any]]:
        pin = store.pin()
        for done, value in enumerate(heapq.merge(*(collection.values() for collection in collections)), 1):
            yield value[0], pin.read(*value)
            if done % 256 == 0 or done == total:
                store.runner.report(task, done, total)

    try:
        with closing(Sidecar(path)) as copy:
            copy.create(store.access(), meta.uuid)
            copy.write(values() if total else ())
            copy.offer(meta.next_key if meta.is_unused else store.sidecar.header().next_key)
    finally:
        filesystem.remove(path + LOCK_SUFFIX)
    return True


def optimize(store: Store) -> None:
    """Repack every collection, and then rewrite both files without their free space."""
    db = store.db
    if db.readonly("main"):
        raise OperationalError("cannot optimize a read-only database")
    if db.in_transaction or db.txn_state() != apsw.SQLITE_TXN_NONE:
        raise OperationalError("cannot optimize in a transaction or under an unfinished cursor; end it first")
    try:
        _take_sole_access(db)
        for collection in store.collections():
            store.statement(collection, runs.repack, collection)
            _rebuild_tree(collection)
        _shrink_sidecar(store)
        db.execute("VACUUM; PRAGMA main.wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        db.execute("PRAGMA main.locking_mode = NORMAL; PRAGMA main.schema_version").fetchall()


def _take_sole_access(db: apsw.Connection) -> None:
    db.pragma("schema_version")  # A log that is first opened in exclusive mode could not be shared again.
    try:
        db.execute("PRAGMA main.locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT").fetchall()
    except apsw.BusyError:
        raise OperationalError(
            "database is locked: optimize needs sole access, so close its other connections first"
        ) from None
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def _rebuild_tree(collection: Collection) -> None:
    """The unused cells of an R-tree's nodes keep the boxes of pages that are gone."""
    db, tables = collection.db, collection.tables
    with db:
        boxes = db.execute(f"SELECT * FROM {tables.tree}").fetchall()
        db.execute(f"DROP TABLE {tables.tree}; {tables.tree_creation}")
        db.executemany(tables.tree_insertion, boxes)
        collection.restamp("pages")


def _shrink_sidecar(store: Store) -> None:
    """The old file and the new both hold every live value, so a crash may leave either."""
    if store.meta() is None:
        return
    draft = f"{store.sidecar.path}.partial"
    try:
        try:
            filesystem.remove(draft, draft + LOCK_SUFFIX)
            with store.snapshot():
                _copy_values(store, draft, "optimize")
            store.check_in_place()
            store.sidecar.replace_with(draft)
        finally:
            filesystem.remove(draft)
    except OSError as error:
        raise OperationalError(f"cannot replace {store.sidecar.path}: {error.strerror}") from None
    store.db.execute("DELETE FROM main.tsdb_dead")
