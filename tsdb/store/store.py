"""One connection's hold on a database: its values, and the transaction under way."""

import os
import random
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

import apsw

from tsdb.errors import DatabaseError, OperationalError
from tsdb.runner import Runner
from tsdb.store import filesystem, forks, migration, versions
from tsdb.store.schema import STORE_TABLES
from tsdb.store.sidecar.protocol import SidecarValues
from tsdb.store.transaction import Transaction, snapshot
from tsdb.store.values import ValueStore

Result = TypeVar("Result")

_TOKEN_BITS = 47  # The most that SQLite stores in six bytes.


class Store:
    def __init__(self, db: apsw.Connection, runner: Runner) -> None:
        self.db, self.runner = db, runner
        self.path = db.filename and os.path.realpath(db.filename)
        self.values: ValueStore = SidecarValues(db, self.path, self.transaction)
        # A write has made its first change and not its last. Once it has returned, only a rollback will do.
        self.write_unfinished = False
        self.inherited = False  # By a forked child.
        self.generation = 0  # Grows with every write and rollback here, so that cursors know to look again.
        self.ignored_rows = 0  # Skipped by OR IGNORE, which SQLite's own count of changes includes.
        self._random = random.Random()
        self._transaction = Transaction()
        self._is_current = False  # In the newest format, beyond any rollback.
        self._migrated_at: int | None = None  # The data version, which the next commit changes.
        forks.watch(self)

    def close(self) -> None:
        forks.unwatch(self)
        self.values.close()

    def exists(self) -> bool:
        """False if the database has never had a collection. A newer format is refused."""
        return self.version() > 0

    def version(self) -> int:
        """The database's format, or 0 if it has none yet."""
        if not self.db.execute("SELECT 1 FROM main.sqlite_schema WHERE name = 'tsdb_store'").fetchall():
            return 0
        version: int = self.db.execute("SELECT max(format) FROM main.tsdb_store").get
        versions.check_format(self.db.filename, version)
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
            self.db.execute(STORE_TABLES)
            self.db.execute("INSERT INTO main.tsdb_store VALUES (?, x'', 1, 1)", (versions.FORMAT,))
        self.values.create()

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

    def end_write(self) -> None:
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
                    self.end_write()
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
