"""One connection's hold on a database: its values, and the transaction under way."""

import os
import random
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

import apsw

from tsdb.errors import DatabaseError, OperationalError, ProgrammingError
from tsdb.runner import Runner
from tsdb.store import filesystem, forks, migration, versions
from tsdb.store.schema import NO_SIDECAR, STORE_TABLES
from tsdb.store.sidecar.protocol import SidecarValues
from tsdb.store.single_file import pieces
from tsdb.store.single_file.protocol import SingleFileValues
from tsdb.store.transaction import Transaction, snapshot
from tsdb.store.values import ValueStore

Result = TypeVar("Result")

_TOKEN_BITS = 47  # The most that SQLite stores in six bytes.


class Store:
    def __init__(self, db: apsw.Connection, runner: Runner) -> None:
        self.db, self.runner = db, runner
        self.path = db.filename and os.path.realpath(db.filename)
        self._beside = SidecarValues(db, self.path, self.transaction)
        self._inside = SingleFileValues(db, runner.poll)
        self.values: ValueStore = self._beside if self.path else self._inside  # Until the database says.
        # A write has made its first change and not its last. Once it has returned, only a rollback will do.
        self.write_unfinished = False
        self.inherited = False  # By a forked child.
        self.generation = 0  # Grows with every write and rollback here, so that cursors know to look again.
        self.ignored_rows = 0  # Skipped by OR IGNORE, which SQLite's own count of changes includes.
        self._random = random.Random()
        self._transaction = Transaction()
        self._changes_before = 0  # SQLite's count, as the write under way began.
        self._is_current = False  # In the newest format, beyond any rollback.
        self._migrated_at: int | None = None  # The data version, which the next commit changes.
        forks.watch(self)

    def close(self) -> None:
        forks.unwatch(self)
        self._beside.close()
        self._inside.close()

    def follow(self, first_key: object) -> None:
        """Keep values where `tsdb_store` says. Another connection may be the one to decide that."""
        self.values = self._inside if first_key == NO_SIDECAR else self._beside

    def is_single_file(self) -> bool:
        return self.values is self._inside if self.exists() else not self.path

    def file_endings(self, single_file: bool) -> tuple[str, ...]:
        """What a database of that kind adds to its name, for further files."""
        return (self._inside if single_file else self._beside).file_endings

    def exists(self) -> bool:
        """False if the database has never had a collection. A newer format is refused."""
        return self.version() > 0

    def version(self) -> int:
        """The database's format, or 0 if it has none yet."""
        if not _has_store(self.db):
            return 0
        version: int = self.db.execute("SELECT max(format) FROM main.tsdb_store").get
        versions.check_format(self.db.filename, version)
        self.follow(self.db.execute("SELECT first_key FROM main.tsdb_store").get)
        return version

    def migrate(self) -> None:
        if 0 < self.version() < versions.FORMAT:
            self._migrated_at = self.db.data_version("main")
            if self.db.execute("SELECT first_key = next_key FROM main.tsdb_store").get:
                self.values.create()  # Format 1 put that off, if it had to.
            migration.migrate(self.db)
        self._is_current = self._migrated_at != self.db.data_version("main")

    def migrate_ahead_of_triggers(self) -> None:
        """Call this on opening. If it fails, the first write meets the same cause."""
        with suppress(apsw.Error, DatabaseError):
            if 0 < self.version() < versions.FORMAT and migration.has_triggers_on_collections(self.db):
                self.atomically(lambda: None, lambda: None)

    def create(self) -> None:
        """Make ready for a collection, in a database that has none."""
        if not self.exists():
            _create_store(self.db)
            self.become(single_file=not self.path)
        self.values.create()

    def become(self, single_file: bool) -> None:
        """Change the kind of a database that is new, or is a copy whose values are about to be filled."""
        if single_file != self.is_single_file():
            _set_kind(self.db, single_file)
            self.version()

    def token(self) -> int:
        """A value that no other write, here or elsewhere, committed or not, will have used."""
        return self._random.getrandbits(_TOKEN_BITS)

    def snapshot(self) -> AbstractContextManager[Any]:
        return snapshot(self.db)

    # Writes

    def check_sound(self) -> None:
        if self.inherited:
            raise forks.misuse()
        if self.write_unfinished and self.db.txn_state("main") != apsw.SQLITE_TXN_WRITE:
            self.transaction_ended()  # Ctrl-C can cut even the rollback's callback short.
        if self.write_unfinished:
            raise OperationalError(
                "a write to a collection failed half way: the transaction must be rolled back"
            )

    def begin_write(self) -> None:
        if self.write_unfinished or self.inherited:
            self.check_sound()
        self.generation += 1
        self.write_unfinished = True
        if not self._is_current:
            self.migrate()
        self._changes_before = self.db.total_changes()

    def end_write(self) -> None:
        if (
            self.db.total_changes() != self._changes_before
            and not (transaction := self.transaction()).is_marked
        ):
            self.values.mark()
            transaction.is_marked = True
        self.write_unfinished = False

    def atomically(self, prepare: Callable[[], None], write: Callable[[], Result]) -> Result:
        """Make both calls in one transaction, or in a savepoint of the one that is open."""
        self.check_sound()
        db, alone = self.db, not self.db.in_transaction
        savepoint = f"tsdb_statement_{self.generation}"
        transaction, fresh_from = self._transaction, self._transaction.fresh_from
        try:
            db.execute("BEGIN IMMEDIATE" if alone else f"SAVEPOINT {savepoint}")
            prepare()
            with self.snapshot():  # An interrupt lasts only while a statement is running.
                self.begin_write()
                result = write()
                self.end_write()
            db.execute("COMMIT" if alone else f"RELEASE {savepoint}")
        except BaseException:
            if db.in_transaction:
                with suppress(apsw.SQLError):  # Ctrl-C came before the savepoint, or after its release.
                    db.execute("ROLLBACK" if alone else f"ROLLBACK TO {savepoint}; RELEASE {savepoint}")
                    self.write_unfinished = False
            self.rolled_back_partly()
            raise
        if transaction is self._transaction and fresh_from is not None:  # Our savepoint has gone again.
            transaction.fresh_from = fresh_from
        return result

    # Transactions

    def transaction(self) -> Transaction:
        # DROP and Ctrl-C can both keep a commit's callback from us, but any commit changes the version.
        if (version := self.db.data_version("main")) != self._transaction.data_version:
            self._transaction = Transaction(self.token(), version)
        return self._transaction

    def prepare_commit(self) -> None:
        filesystem.check_in_place(self.db, self.path)
        self.transaction().after_commit = None
        if self.transaction().has_written and self.exists():  # A rollback to a savepoint can undo `create`.
            self.values.prepare_commit()

    def savepoint_opened(self) -> None:
        if not self.write_unfinished:  # Otherwise it belongs to one of a write's own statements.
            self._transaction.fresh_from = None

    def rolled_back_partly(self) -> None:
        self.generation += 1
        self._transaction.is_marked, self._transaction.marked_state = False, None
        self.savepoint_opened()

    def committed(self) -> None:
        after_commit = self._transaction.after_commit
        self.transaction_ended()
        if after_commit:
            after_commit()

    def transaction_ended(self) -> None:
        self._transaction = Transaction()
        self.generation += 1
        self.write_unfinished = False


def require_single_file(db: apsw.Connection) -> None:
    """Make a database that has never had a collection one file for good. One with a sidecar is refused."""
    if db.filename and not db.readonly("main") and not _has_store(db):
        if db.in_transaction:
            raise ProgrammingError("single_file=True cannot be chosen in a transaction; end it first")
        try:
            db.execute("BEGIN IMMEDIATE")
            if not _has_store(db):
                _create_store(db)
                _set_kind(db, single_file=True)
            db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")
    if _has_store(db) and not db.table_exists("main", "tsdb_values"):
        raise ProgrammingError(
            f"{db.filename} has a sidecar, so it cannot be opened with single_file=True; "
            "con.backup(path, single_file=True) and tsdb backup --single-file make a copy that is one file"
        )


def _has_store(db: apsw.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM main.sqlite_schema WHERE name = 'tsdb_store'").fetchall())


def _create_store(db: apsw.Connection) -> None:
    db.execute(STORE_TABLES)
    db.execute("INSERT INTO main.tsdb_store VALUES (?, x'', 1, 1)", (versions.FORMAT,))


def _set_kind(db: apsw.Connection, single_file: bool) -> None:
    db.execute(pieces.CREATION if single_file else "DROP TABLE main.tsdb_values")
    first_key = NO_SIDECAR if single_file else 1
    db.execute("UPDATE main.tsdb_store SET first_key = ?; DELETE FROM main.tsdb_dead", (first_key,))
