"""Connections: transactions, the batch methods, and the guard around every call."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self, TypeVar

import apsw
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsdb import errors
from tsdb.checks import choice, real
from tsdb.dbapi.bulk import methods
from tsdb.dbapi.conversion import from_sql, to_sql
from tsdb.dbapi.cursor import Cursor, Parameters, RowFactory
from tsdb.dbapi.opening import open_database
from tsdb.dbapi.translation import translated
from tsdb.extension.registration import open_session
from tsdb.runner import Progress
from tsdb.store import forks

Result = TypeVar("Result")
FilePath = str | os.PathLike[str]

_POLL_SECONDS = 0.02

# A child forked in the middle of a warm-up would inherit the locks of imports and of numba's compiler,
# but not the thread that is to release them. So a fork waits.
_warming = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_warming.acquire, after_in_parent=_warming.release, after_in_child=_warming.release
    )


def connect(
    path: FilePath,
    *,
    readonly: bool = False,
    autocommit: bool = False,
    timeout: float = 5.0,
    threads: int | None = None,
) -> "Connection":
    """Open the database at `path`, or ":memory:", creating it unless `readonly`.

    INSERT, UPDATE, DELETE and REPLACE open a transaction unless `autocommit`. `timeout` is the
    seconds to wait for another writer, and `threads` the most that one search may use.
    """
    return Connection(path, readonly=readonly, autocommit=autocommit, timeout=timeout, threads=threads)


def warm_up() -> None:
    """Compile the search kernels, or load them from the cache. It may run on any thread."""
    with _warming:
        methods.warm_up()


class Connection:
    """An open database. Calls from several threads take turns; only `interrupt` does not wait."""

    Warning = errors.Warning
    Error = errors.Error
    InterfaceError = errors.InterfaceError
    DatabaseError = errors.DatabaseError
    DataError = errors.DataError
    OperationalError = errors.OperationalError
    IntegrityError = errors.IntegrityError
    InternalError = errors.InternalError
    ProgrammingError = errors.ProgrammingError
    NotSupportedError = errors.NotSupportedError

    closed = True  # Until it has opened.

    def __init__(
        self,
        path: FilePath,
        *,
        readonly: bool = False,
        autocommit: bool = False,
        timeout: float = 5.0,
        threads: int | None = None,
    ) -> None:
        self.row_factory: RowFactory | None = None
        self.autocommit = autocommit
        self._turn = threading.RLock()
        self._depth = 0  # Calls under way on the thread whose turn it is.
        self._reporting = False
        self._pid = os.getpid()
        name = os.fsdecode(path)
        try:
            forks.close_inherited(name)
            self._db, self._check_unchanged = open_database(name, readonly, real(timeout, "timeout"))
            try:
                self.session = open_session(self._db, threads)
            except BaseException:
                self._db.close()
                raise
        except apsw.Error as error:
            ours = translated(error)
            ours.args = (f"{name}: {ours}",)
            raise ours from None
        self.closed = False

    # Statements

    def cursor(self) -> Cursor:
        return self._call(Cursor, self)

    def execute(self, sql: str, parameters: Parameters = (), /) -> Cursor:
        return Cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters], /) -> Cursor:
        return Cursor(self).executemany(sql, parameter_sets)

    def executescript(self, script: str, /) -> Cursor:
        return Cursor(self).executescript(script)

    def create_function(
        self, name: str, narg: int, func: Callable[..., Any], *, deterministic: bool = False
    ) -> None:
        """Offer `func` to SQL. It gets series as arrays and may return them."""

        def converting(*arguments: Any) -> Any:
            return to_sql(func(*from_sql(arguments)))

        self._call(
            lambda: self._db.create_scalar_function(name, converting, narg, deterministic=deterministic)
        )

    # Transactions

    @property
    def isolation_level(self) -> str | None:
        """What follows BEGIN when a change opens a transaction, or None if changes open none."""
        return self._isolation_level

    @isolation_level.setter
    def isolation_level(self, level: str | None) -> None:
        if level is not None:
            level = choice(level, "isolation_level", ("", "deferred", "immediate", "exclusive")).upper()
        elif not self.closed:
            self.commit()
        self._isolation_level = level

    @property
    def autocommit(self) -> bool:
        return self._isolation_level is None

    @autocommit.setter
    def autocommit(self, on: bool) -> None:
        self.isolation_level = None if on else ""

    @property
    def in_transaction(self) -> bool:
        return self._call(lambda: self._db.in_transaction)

    @property
    def total_changes(self) -> int:
        return self._call(self._db.total_changes)

    def commit(self) -> None:
        self._call(self._end, "COMMIT")

    def rollback(self) -> None:
        self._call(self._end, "ROLLBACK")

    def __enter__(self) -> Self:
        return self._call(lambda: self)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Commit, or roll back after an exception. The connection stays open."""
        try:
            if failure is None:
                self.commit()
        finally:
            if not self.closed:
                self.rollback()

    # Collections

    def insert(
        self,
        collection: str,
        X: Any,
        ids: ArrayLike | None = None,
        on_conflict: str = "error",
        **columns: Any,
    ) -> NDArray[np.int64]:
        """Add a batch of series, all or none, and return their ids. A scalar column value repeats."""
        return self._call(self._write, methods.insert, collection, X, ids, on_conflict, columns)

    def append(self, collection: str, id: int, values: ArrayLike) -> None:
        """Extend a row's series."""
        self._call(self._write, methods.append, collection, id, values)

    def knn(
        self, collection: str, queries: Any, k: int, band: int | str | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The ids and DTW distances of each query's nearest rows: two arrays, min(k, rows) wide."""
        return self._call(methods.knn, self.session, collection, queries, k, band)

    def backup(self, path: FilePath) -> None:
        """Copy the database, as of one moment, to `path`."""
        self._call(methods.backup, self.session, path)

    def optimize(self) -> None:
        """Repack every collection and shrink the files. It needs sole access."""
        self._call(methods.optimize, self.session)

    # Control

    def interrupt(self) -> None:
        """Make the work under way, on any thread, raise OperationalError."""
        try:
            self._db.interrupt()
        except apsw.ConnectionClosedError:
            raise _closed() from None

    def on_progress(self, callback: Progress | None) -> None:
        """Have long work call `callback(task, done, total)`, which may raise or `interrupt` to stop it."""

        def report(task: str, done: int, total: int) -> None:
            assert callback
            self._reporting = True
            try:
                callback(task, done, total)
            finally:
                self._reporting = False

        self._call(setattr, self.session.runner, "on_progress", report if callback else None)

    def close(self) -> None:
        """Discard uncommitted changes and close, first interrupting any other thread's work."""
        if self._pid != os.getpid():
            return  # It is the parent's to close.
        while not self._turn.acquire(timeout=_POLL_SECONDS):
            with suppress(apsw.ConnectionClosedError):
                self._db.interrupt()
        try:
            if self._depth:
                raise errors.ProgrammingError("cannot close the connection from inside one of its own calls")
            if not self.closed:
                self.closed = True
                try:
                    self._db.close(True)
                finally:
                    self.session.close()
        finally:
            self._turn.release()

    def __del__(
        self, exiting: Callable[[], bool] = sys.is_finalizing, pid: Callable[[], int] = os.getpid
    ) -> None:
        """At exit, modules may have been emptied already: hence the defaults, and the least that will do."""
        if self.closed or self._pid != pid():
            return
        if exiting():
            self._db.close(True)
        else:
            self.close()

    def _call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Every use of the database passes through here, so nothing is closed under running work."""
        if self._pid != os.getpid():
            raise forks.misuse()
        with self._turn:
            if self.closed:
                raise _closed()
            if self._reporting:
                raise errors.ProgrammingError(
                    "a progress callback may use its connection only to interrupt it"
                )
            try:
                self._depth += 1
                if self._check_unchanged is None:
                    return function(*arguments)
                self._check_unchanged()
                result = function(*arguments)
                self._check_unchanged()
                return result
            except BaseException as error:
                self._abandon_if_doomed()
                if isinstance(error, apsw.Error):
                    raise translated(error) from None
                raise
            finally:
                self._depth -= 1

    def _abandon_if_doomed(self) -> None:
        """Half a write to a collection must not be committed. The store refuses that even if this fails."""
        if self._depth == 1 and self.session.store.doomed:
            with suppress(apsw.Error):
                self._end("ROLLBACK")

    def _begin(self, otherwise: str = "") -> None:
        if self._isolation_level is not None and not self._db.in_transaction:
            self._db.execute(f"BEGIN {self._isolation_level or otherwise}")

    def _end(self, command: str) -> None:
        if self._db.in_transaction:
            self._db.execute(command)

    def _write(self, method: Callable[..., Result], *arguments: Any) -> Result:
        self._begin("IMMEDIATE")  # It reads first, and would then not wait for the write lock.
        return method(self.session, *arguments)


def _closed() -> errors.ProgrammingError:
    return errors.ProgrammingError("the connection is closed")
