"""One connection's view of a database: its collections, its sidecar and the transaction under way."""

import ctypes
import os
import random
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, NamedTuple, TypeVar

import apsw

from tsdb.errors import DatabaseError, OperationalError, ProgrammingError
from tsdb.runner import Runner
from tsdb.sqltext import quote_name
from tsdb.store import definition, forks, reclaim
from tsdb.store.collection import Collection
from tsdb.store.schema import FORMAT, STORE_TABLES, Tables, check_format
from tsdb.store.sidecar.addresses import Pin
from tsdb.store.sidecar.file import SUFFIX, Sidecar, open_sidecar
from tsdb.store.sidecar.header import Header

Result = TypeVar("Result")

_CATALOG = "SELECT key, name, definition, format, first_key, next_key FROM main.tsdb_catalog, main.tsdb_store"


class Meta(NamedTuple):
    """What SQLite records of the sidecar."""

    uuid: bytes
    first_key: int  # Those before it were there when the sidecar was adopted.
    next_key: int

    @property
    def is_unused(self) -> bool:
        return self.first_key == self.next_key


class _Transaction:
    """What a write transaction has done to the sidecar."""

    def __init__(self, token: int, version: int) -> None:
        self.token, self.version = token, version
        self.has_written = False
        self.fresh_from: int | None = None  # No savepoint can return to a state that names keys from here on.


class Store:
    def __init__(self, db: apsw.Connection, runner: Runner) -> None:
        self.db, self.runner = db, runner
        self.path = db.filename and os.path.realpath(db.filename)
        # Set from a write's first change to its last. Left set, it is half a write, until a rollback.
        self.doomed = False
        self.inherited = False  # By a forked child.
        self.generation = 0  # Grows with every write and rollback here, so that cursors know to look again.
        self.ignored_rows = 0  # Skipped by OR IGNORE, which SQLite's own count of changes includes.
        self._random = random.Random()
        self._transaction = _Transaction(0, -1)
        self._collections: dict[int, Collection] = {}
        self._sidecar: Sidecar | None = None
        self._cleanups: list[Any] = []
        self._checked_key = self._checked_opening = self._checked_commit = 0
        forks.watch(self)

    def token(self) -> int:
        """A value that no other write, here or elsewhere, committed or not, will have used."""
        return self._random.getrandbits(47)

    def close(self) -> None:
        forks.unwatch(self)
        self._collections.clear()
        self._sidecar, self._checked_key, self._checked_opening = None, 0, 0
        while self._cleanups:
            self._cleanups.pop()()

    # Collections

    def snapshot(self) -> AbstractContextManager[Any]:
        """Hold one state of the database, and so its pages, for a `with` block."""
        return closing(
            self.db.execute("SELECT 1 FROM (SELECT 1 FROM main.sqlite_schema LIMIT 1) UNION ALL SELECT 1")
        )

    def collections(self) -> list[Collection]:
        return self._load(" ORDER BY name")

    def collection(self, name: object = None) -> Collection:
        """The collection of that name, or with None the only one."""
        if name is not None and not isinstance(name, str):
            raise ProgrammingError(f"collection must be a name, not {name!r:.40}")
        found = self._load(" LIMIT 2") if name is None else self._load(" WHERE name = ?", name)
        if len(found) == 1:
            return found[0]
        names = ", ".join(repr(collection.name) for collection in self.collections())
        if not names:
            problem = "the database has no collection" if name is None else f"no such collection: {name!r}"
            raise ProgrammingError(f"{problem}; make one with CREATE VIRTUAL TABLE ... USING tsdb()")
        problem = "name a collection" if name is None else f"no such collection: {name!r}"
        raise ProgrammingError(f"{problem}; the database has {names}")

    def collection_by_key(self, key: int) -> Collection:
        for collection in self._load(" WHERE key = ?", key):
            return collection
        raise OperationalError("the collection has been dropped")

    def _load(self, clause: str, *values: Any) -> list[Collection]:
        self.check_sound()
        try:
            rows: list[Any] = self.db.execute(_CATALOG + clause, values).fetchall()
        except apsw.SQLError:
            if self.meta() is None:
                return []
            raise
        found = []
        for key, name, text, version, first_key, next_key in rows:
            check_format(self.db.filename, version)
            if next_key != first_key and next_key != self._checked_key:
                self._checked_header()
            collection = self._collections.get(key)
            if collection is None or collection.definition != text:
                collection = self._collections[key] = Collection(self, key, name, text)
            collection.name = name
            found.append(collection)
        return found

    def create(
        self, name: str, settings: definition.Settings, columns: tuple[definition.Column, ...]
    ) -> Collection:
        if self.meta() is None:
            self.db.execute(STORE_TABLES)
            self.db.execute("INSERT INTO main.tsdb_store VALUES (?, x'', 0, 0)", (FORMAT,))
            self._adopt_sidecar()
        text = definition.to_json(settings, columns)
        self.db.execute(
            "INSERT INTO main.tsdb_catalog VALUES (NULL, ?1, ?2, ?3, ?3)", (name, text, self.token())
        )
        self.db.execute(Tables(self.db.last_insert_rowid()).creation(columns))
        return self.collection(name)

    def rename(self, collection: Collection, name: str) -> None:
        self.db.execute("UPDATE main.tsdb_catalog SET name = ? WHERE key = ?", (name, collection.key))

    def drop(self, collection: Collection) -> None:
        self.generation += 1
        self.offer()  # A dropped table hears nothing of the commit, even if a savepoint brings it back.
        reclaim.bury(self, collection.key_ranges())
        self.db.execute("DELETE FROM main.tsdb_catalog WHERE key = ?", (collection.key,))
        for table in collection.tables.all:
            self.db.execute(f"DROP TABLE main.{table}")
        self._collections.pop(collection.key, None)

    # The sidecar

    def meta(self) -> Meta | None:
        """None if the database has never had a collection."""
        if not self.db.execute("SELECT 1 FROM main.sqlite_schema WHERE name = 'tsdb_store'").fetchall():
            return None
        check_format(self.db.filename, self.db.execute("SELECT max(format) FROM main.tsdb_store").get)
        return self._meta()

    def _meta(self) -> Meta:
        rows: list[Any] = self.db.execute("SELECT uuid, first_key, next_key FROM main.tsdb_store").fetchall()
        if [tuple(map(type, row)) for row in rows] != [(bytes, int, int)]:
            raise DatabaseError(f"{self.db.filename} is damaged: its table tsdb_store is malformed")
        return Meta(*rows[0])

    @property
    def sidecar(self) -> Sidecar:
        if self._sidecar is None:
            if self.path:
                path = os.path.realpath(self.path + SUFFIX)
            else:
                folder = tempfile.mkdtemp(prefix="tsdb-")
                self._cleanups.append(weakref.finalize(self, _remove_folder, folder, os.getpid()))
                path = os.path.join(folder, "memory" + SUFFIX)
            sidecar = open_sidecar(path)
            self._cleanups.append(release := weakref.finalize(self, sidecar.release))
            release.atexit, self._sidecar = False, sidecar
        return self._sidecar

    def access(self) -> os.stat_result:
        """The permissions and owner for files that hold the database's values."""
        try:
            return os.stat(self.path or os.path.dirname(self.sidecar.path))
        except OSError as error:
            raise OperationalError(f"{self.path} was moved or deleted while open: {error.strerror}") from None

    def check_in_place(self) -> None:
        """The sidecar goes with whichever database now has the name, and that may no longer be this one."""
        moved = ctypes.c_int()
        self.db.file_control("main", apsw.SQLITE_FCNTL_HAS_MOVED, ctypes.addressof(moved))
        if self.path and moved.value:
            raise OperationalError(f"{self.path} was moved, replaced or deleted while open; connect again")

    def _adopt_sidecar(self) -> None:
        """Start a sidecar, or take over the one that is there. What was committed to it is left alone."""
        self.check_in_place()
        self.sidecar.create(self.access())
        header = self.sidecar.header()
        if header.uuid != self._meta().uuid:
            sql = "UPDATE main.tsdb_store SET uuid = ?1, first_key = ?2, next_key = ?2"
            self.db.execute(sql, (header.uuid, header.offered))

    def _checked_header(self) -> Header:
        """Refuse a sidecar that does not go with the database."""
        with self.snapshot():
            meta, sidecar = self._meta(), self.sidecar
            header, commit = sidecar.header(), sidecar.commits
        self.check_in_place()
        if header.uuid != meta.uuid:
            raise DatabaseError(f"{sidecar.path} belongs to another database")
        if header.next_key < meta.next_key:
            raise DatabaseError(f"{sidecar.path} is older than its database, and lacks some of its series")
        if sidecar.openings != self._checked_opening:  # A new file may use the keys of rolled-back pages.
            for collection in self._collections.values():
                collection.forget_pages()
        self._checked_key, self._checked_commit = meta.next_key, commit
        self._checked_opening = sidecar.openings
        return header

    def pin(self) -> Pin:
        sidecar = self.sidecar
        pin = sidecar.pin()
        if sidecar.openings != self._checked_opening or sidecar.commits != self._checked_commit:
            self._checked_header()
        return pin

    def next_key(self) -> int:
        """The key that the next value will get, once what can be freed has made room for it."""
        if self._meta().is_unused:  # Nothing is lost if its sidecar has gone.
            self._adopt_sidecar()
        self.sidecar.recover()
        header, named, transaction = self._checked_header(), self._meta().next_key, self.transaction
        if not transaction.has_written:
            transaction.has_written = True
            reclaim.free_unreachable(self)
        if header.next_key > named:
            reclaim.drop_orphans(self, named, header)
        if transaction.fresh_from is None:
            transaction.fresh_from = header.next_key
        return header.next_key

    def write_values(self, first_key: int, count: int, values: Iterable[Any]) -> None:
        """Store `count` values from the key that `next_key` gave. They are durable before SQLite commits."""
        self.sidecar.write(enumerate(values, first_key))
        self.db.execute("UPDATE main.tsdb_store SET next_key = ?", (first_key + count,))

    def discard(self, ranges: list[tuple[int, int]]) -> None:
        """Give up some (first, stop) ranges of keys."""
        fresh_from = self.transaction.fresh_from
        fresh = [keys for keys in ranges if fresh_from is not None and keys[0] >= fresh_from]
        reclaim.bury(self, sorted(set(ranges) - set(fresh)))
        if fresh:
            self.sidecar.free(fresh)

    def offer(self) -> None:
        """Tell the sidecar that a commit is about to name this transaction's values."""
        meta = self.meta() if self.transaction.has_written else None
        if meta and not meta.is_unused and self._checked_header().offered < meta.next_key:
            self.sidecar.offer(meta.next_key)

    # Transactions

    @property
    def transaction(self) -> _Transaction:
        # DROP and Ctrl-C can both keep a commit's callback from us, but any commit changes the version.
        if (version := self.db.data_version("main")) != self._transaction.version:
            self._transaction = _Transaction(self.token(), version)
        return self._transaction

    def check_sound(self) -> None:
        if self.inherited:
            raise forks.misuse()
        if self.doomed and self.db.txn_state("main") != apsw.SQLITE_TXN_WRITE:
            self.transaction_ended()  # Ctrl-C can cut even the rollback's callback short.
        if self.doomed:
            raise OperationalError(
                "a write to a collection failed half way: the transaction must be rolled back"
            )

    def begin_write(self) -> None:
        if self.doomed or self.inherited:
            self.check_sound()
        self.generation += 1
        self.doomed = True

    def end_write(self) -> None:
        self.doomed = False

    def statement(self, collection: Collection, write: Callable[..., Result], *arguments: Any) -> Result:
        """Make a call one write to a collection, all or nothing, as if it were an SQL statement."""
        self.check_sound()
        db, alone = self.db, not self.db.in_transaction
        savepoint = f"tsdb_statement_{self.generation}"
        transaction, fresh_from = self._transaction, self._transaction.fresh_from
        try:
            db.execute("BEGIN IMMEDIATE" if alone else f"SAVEPOINT {savepoint}")
            # This enlists the table for the transaction's events.
            db.execute(f"DELETE FROM main.{quote_name(collection.name)} WHERE 0")
            if self.collection(collection.name) is not collection:
                raise OperationalError(f"collection {collection.name!r} has just been dropped")
            with self.snapshot():  # An interrupt lasts only while a statement is running.
                self.begin_write()
                result = write(*arguments)
                self.end_write()
            db.execute("COMMIT" if alone else f"RELEASE {savepoint}")
        except BaseException:
            if db.in_transaction:
                with suppress(apsw.SQLError):  # Ctrl-C came before the savepoint, or after its release.
                    db.execute("ROLLBACK" if alone else f"ROLLBACK TO {savepoint}; RELEASE {savepoint}")
                    self.end_write()
            self.rolled_back_partly()
            raise
        if transaction is self._transaction and fresh_from is not None:
            transaction.fresh_from = fresh_from
        return result

    def savepoint_opened(self) -> None:
        if not self.doomed:  # Otherwise it belongs to one of a write's own statements.
            self._transaction.fresh_from = None

    def rolled_back_partly(self) -> None:
        self.generation += 1
        self.savepoint_opened()

    def transaction_ended(self) -> None:
        self._transaction = _Transaction(0, -1)
        self.generation += 1
        self.doomed = False


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
