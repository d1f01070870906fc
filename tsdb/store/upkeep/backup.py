"""Copies of a database that hold its live values only: backups, and the shrinking of its own files."""

import heapq
import os
import secrets
import shutil
from collections.abc import Callable, Container, Iterator
from contextlib import closing, suppress
from typing import Any

import apsw

from tsdb.errors import OperationalError
from tsdb.store import filesystem
from tsdb.store.catalog import Catalog
from tsdb.store.collection import Collection
from tsdb.store.store import Store, require_single_file
from tsdb.store.upkeep.scrub import scrub
from tsdb.store.writing import runs

# Removes from a database, or from its copy, what its models hold of deleted rows.
Forget = Callable[[apsw.Connection], None]

_PAGES_AT_ONCE = 2048
_VALUES_PER_REPORT = 256


def backup(catalog: Catalog, path: str, forget: Forget, single_file: bool | None = None) -> None:
    """Copy one snapshot to new files, by default of the same kind.

    The database gets its name last, so that one with a name is whole.
    """
    store = catalog.store
    if store.db.txn_state("main") == apsw.SQLITE_TXN_WRITE:
        raise OperationalError("cannot back up uncommitted changes; commit or roll back first")
    path = os.path.realpath(path)
    was_single_file = store.is_single_file()
    single_file = was_single_file if single_file is None else single_file
    own_endings = store.file_endings(single_file)
    endings = "", *own_endings, "-wal", "-journal"
    for taken in filter(os.path.exists, (path + ending for ending in endings)):
        if os.path.isdir(taken) or os.path.getsize(taken):
            raise OperationalError(f"{taken} exists, and a backup overwrites nothing; choose a new name")
    draft = f"{path}-{secrets.token_hex(4)}.partial"
    try:
        with filesystem.drafts(*(draft + ending for ending in endings)):
            filesystem.touch(draft, filesystem.access_of(store.path))
            with store.snapshot(), closing(apsw.Connection(draft)) as target:
                target.pragma("synchronous", "off")  # It is synced once, at the end.
                _copy_tables(store, target)
                if store.exists():
                    with closing(Catalog(Store(target, store.runner))) as copy:
                        _copy_values(catalog, copy, single_file)
                elif single_file:
                    require_single_file(target)
                _forget_deleted_rows(target, forget)
            if was_single_file and not single_file:
                _drop_free_pages(draft)
            scrub(draft, store.runner)
            filesystem.sync_file(draft)
            for ending in *own_endings, "":
                if os.path.exists(draft + ending):
                    filesystem.replace(draft + ending, path + ending)
    except OSError as error:
        raise OperationalError(f"cannot write {path}: {error.strerror}") from None
    except apsw.FullError:  # SQLite's backup gives it no message.
        raise OperationalError(f"cannot write {path}: the disk is full") from None
    except apsw.IOError:
        raise OperationalError(f"cannot copy to {path}: disk I/O error") from None


def _copy_tables(store: Store, target: apsw.Connection) -> None:
    with target.backup("main", store.db, "main") as copy:
        while not copy.step(_PAGES_AT_ONCE):
            store.runner.report("backup", copy.page_count - copy.remaining, copy.page_count)


def _copy_values(catalog: Catalog, copy: Catalog, single_file: bool) -> None:
    """A run that has lost rows still holds them, so it is packed anew. The others are copied as they are.

    Format 1 had no single file, so there its tables and pages become format 2's.
    """
    worn = [
        (each, run)
        for each in catalog.collections()
        for run in runs.list_runs(each)
        if run.live < run.rows or (single_file and run.is_format_1)
    ]
    copy.store.become(single_file)
    skipped = {key for _, run in worn for key in range(run.first, run.stop)}
    copy.store.values.fill(_live_values(catalog, "backup", skipped))
    copies = {each.key: each for each in copy.collections()}

    def repack() -> None:
        for original, run in worn:
            runs.merge(copies[original.key], [run], original)
        copy.store.prepare_commit()  # The copy has no virtual table to do this, or what follows the commit.

    if worn or single_file:
        copy.store.atomically(lambda: None, repack)
        copy.store.committed()
    for collection in copies.values():
        _rebuild_tree(collection)


def _live_values(catalog: Catalog, task: str, skipped: Container[int] = ()) -> Iterator[tuple[int, Any]]:
    """The (key, value) pairs that the caller's snapshot names, verified and by key."""
    store, collections = catalog.store, catalog.collections()
    total = sum(stop - first for collection in collections for first, stop in collection.key_ranges())
    if not total:
        return
    pin, names = store.values.pin(), heapq.merge(*(collection.values() for collection in collections))
    for done, (key, size, expected) in enumerate(names, 1):
        if key not in skipped:
            yield key, pin.read(key, size, expected)
        if done % _VALUES_PER_REPORT == 0 or done == total:
            store.runner.report(task, done, total)


def _drop_free_pages(path: str) -> None:
    """VACUUM INTO renumbers no row. If an index names a function of the application's, the pages stay."""
    compact = f"{path}-compact"
    try:
        filesystem.touch(compact, filesystem.access_of(path))
        with suppress(apsw.SQLError):
            with closing(apsw.Connection(path)) as db:
                db.execute("PRAGMA synchronous = OFF; VACUUM INTO ?", (compact,))
            shutil.copyfile(compact, path)  # The sidecar may have noted which file this is.
    finally:
        filesystem.remove(compact)


def _forget_deleted_rows(db: apsw.Connection, forget: Forget) -> None:
    forget(db)
    if db.table_exists("main", "sqlite_stat4"):  # ANALYZE keeps samples of what was indexed.
        db.execute("DELETE FROM main.sqlite_stat4")


def optimize(catalog: Catalog, forget: Forget) -> None:
    """Repack every collection, and then rewrite both files without their free space."""
    store, db = catalog.store, catalog.db
    if db.readonly("main"):
        raise OperationalError("cannot optimize a read-only database")
    if db.in_transaction or db.txn_state() != apsw.SQLITE_TXN_NONE:
        raise OperationalError("cannot optimize in a transaction or under an unfinished cursor; end it first")
    synchronous = db.pragma("synchronous", schema="main")
    try:
        if synchronous:  # With less, a power cut could bring a journal back after VACUUM has cut the file.
            db.pragma("synchronous", "extra", schema="main")
        _take_sole_access(db)
        for collection in catalog.collections():
            catalog.statement(collection, runs.repack, collection)
            _rebuild_tree(collection)
        _forget_deleted_rows(db, forget)
        if store.exists():
            store.values.shrink(_live_values(catalog, "optimize"))
        db.execute("VACUUM; PRAGMA main.wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        db.execute("PRAGMA main.locking_mode = NORMAL; PRAGMA main.schema_version").fetchall()
        db.pragma("synchronous", synchronous, schema="main")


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
