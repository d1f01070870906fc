"""Connections: statements, transactions and the batch methods, as users call them."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, Self

import apsw
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsdb import errors
from tsdb.checks import choice
from tsdb.dbapi.bulk import methods, outputs, readings
from tsdb.dbapi.conversion import from_sql, to_sql
from tsdb.dbapi.cursor import Cursor, Parameters, RowFactory
from tsdb.dbapi.guard import Guard, Result
from tsdb.extension.models.forgetting import forget_deleted_rows
from tsdb.runner import Progress
from tsdb.store.upkeep import backup

FilePath = str | os.PathLike[str]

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
    single_file: bool = False,
    immutable: bool = False,
) -> "Connection":
    """Open the database at `path`, or ":memory:", creating it unless `readonly`.

    INSERT, UPDATE, DELETE and REPLACE open a transaction unless `autocommit`. `timeout` is the
    seconds to wait for another writer, and `threads` the most that one search may use.
    A new `single_file` database never has a sidecar. An `immutable` one, which nobody may be changing,
    is read with no lock and no file beside it.
    """
    return Connection(
        path, readonly=readonly, autocommit=autocommit, timeout=timeout, threads=threads,
        single_file=single_file, immutable=immutable,
    )  # fmt: skip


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

    def __init__(
        self,
        path: FilePath,
        *,
        readonly: bool = False,
        autocommit: bool = False,
        timeout: float = 5.0,
        threads: int | None = None,
        single_file: bool = False,
        immutable: bool = False,
    ) -> None:
        self.row_factory: RowFactory | None = None
        self._guard = Guard(os.fsdecode(path), readonly, timeout, threads, single_file, immutable)
        self._guard.isolation_level = None if autocommit else ""

    # Statements

    def cursor(self) -> Cursor[Self]:
        return self._guard.call(Cursor, self)

    def execute(self, sql: str, parameters: Parameters = (), /) -> Cursor[Self]:
        return Cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters], /) -> Cursor[Self]:
        return Cursor(self).executemany(sql, parameter_sets)

    def executescript(self, script: str, /) -> Cursor[Self]:
        return Cursor(self).executescript(script)

    def create_function(
        self,
        name: str,
        narg: int,
        func: Callable[..., Any],
        *,
        deterministic: bool = False,
        innocuous: bool = False,
    ) -> None:
        """Offer `func` to SQL. It gets series as arrays and may return them.

        The views, triggers and constraints in the file may call it only if it is `innocuous`.
        """

        def converting(*arguments: Any) -> Any:
            return to_sql(func(*from_sql(arguments)))

        flags = apsw.SQLITE_INNOCUOUS if innocuous else 0
        self._guard.call(
            lambda: self._guard.db.create_scalar_function(
                name, converting, narg, deterministic=deterministic, flags=flags
            )
        )

    # Transactions

    @property
    def isolation_level(self) -> str | None:
        """What follows BEGIN when a change opens a transaction, or None if changes open none."""
        return self._guard.isolation_level

    @isolation_level.setter
    def isolation_level(self, level: str | None) -> None:
        if level is not None:
            level = choice(level, "isolation_level", ("", "deferred", "immediate", "exclusive")).upper()
        elif not self.closed:
            self.commit()
        self._guard.isolation_level = level

    @property
    def autocommit(self) -> bool:
        return self._guard.isolation_level is None

    @autocommit.setter
    def autocommit(self, on: bool) -> None:
        self.isolation_level = None if on else ""

    @property
    def in_transaction(self) -> bool:
        return self._guard.call(lambda: self._guard.db.in_transaction)

    @property
    def total_changes(self) -> int:
        return self._guard.call(self._guard.db.total_changes)

    def commit(self) -> None:
        self._guard.call(self._guard.end, "COMMIT")

    def rollback(self) -> None:
        self._guard.call(self._guard.end, "ROLLBACK")

    def __enter__(self) -> Self:
        return self._guard.call(lambda: self)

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
        return self._guard.call(self._write, methods.insert, collection, X, ids, on_conflict, columns)

    def append(self, collection: str, id: int, values: ArrayLike) -> None:
        """Extend a row's series."""
        self._guard.call(self._write, methods.append, collection, id, values)

    def add_readings(
        self, collection: str, times: ArrayLike, values: ArrayLike, **key: Any
    ) -> dict[str, int]:
        """Merge readings with those of the sensor that the columns in `key` name, and count what was done.

        `step` and `max_gap`, in seconds, are as for `tsdb load`.
        """
        return self._guard.call(self._write, readings.add_readings, collection, times, values, key)

    def trim(self, collection: str, before: Any) -> dict[str, int]:
        """Drop the readings before a time. It counts those `points`, and the rows `deleted` and `cut`."""
        return self._guard.call(self._write, readings.trim, collection, before)

    def load(self, collection: str, *files: FilePath, **options: Any) -> list[Any]:
        """`tsdb load`, with its flags as keywords. It returns a report for each file."""
        keywords = import_module("tsdb.files.keywords")  # It stands on this class, and is slow to import.
        return self._guard.call(self._write, lambda _: keywords.load_files(self, collection, files, options))

    def add_column(self, collection: str, declaration: str) -> None:
        """Add a last column, such as "note TEXT INDEXED", which is NULL in the rows that are there."""
        self._guard.call(self._write, methods.add_column, collection, declaration)

    def arrays(self, collection: str, among: Any = None) -> tuple[NDArray[np.int64], Any]:
        """The rows' ids in order, and their series: one array if the lengths are equal, or else a list."""
        return self._guard.call(outputs.arrays, self._guard.session, collection, among)

    def knn(
        self, collection: str, queries: Any, k: int, band: int | str | None = None, among: Any = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The ids and DTW distances of each query's nearest rows: two arrays, min(k, rows) wide."""
        return self._guard.call(methods.knn, self._guard.session, collection, queries, k, band, among)

    def predict(self, model: str, X: Any) -> NDArray[np.int64]:
        """The cluster of each series under a `kshape` or `dtw_kmeans` model."""
        return self._guard.call(outputs.apply_model, self._guard.session, model, X, "predict")

    def embed(self, model: str, X: Any) -> NDArray[np.float64]:
        """The vector of each series under a `grail` model."""
        return self._guard.call(outputs.apply_model, self._guard.session, model, X, "embed")

    def distances(
        self, collection: str, among: Any = None, band: int | str | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The rows' ids in order, and the DTW distance of every pair, as scipy's `linkage` takes them."""
        return self._guard.call(methods.distances, self._guard.session, collection, among, band)

    def backup(self, path: FilePath, single_file: bool | None = None) -> None:
        """Copy the database, as of one moment, to `path`. By default the copy is of the same kind."""
        catalog = self._guard.session.catalog
        self._guard.call(backup.backup, catalog, os.fsdecode(path), self._forget, single_file)

    def optimize(self) -> None:
        """Repack every collection and shrink the files. It needs sole access."""
        self._guard.call(backup.optimize, self._guard.session.catalog, self._forget)

    # Control

    @property
    def closed(self) -> bool:
        return self._guard.closed

    def interrupt(self) -> None:
        """Make the work under way, on any thread, raise OperationalError."""
        self._guard.interrupt()

    def on_progress(self, callback: Progress | None) -> None:
        """Have long work call `callback(task, done, total)`, which may raise or `interrupt` to stop it."""
        self._guard.call(self._guard.report_to, callback)

    def close(self) -> None:
        """Discard uncommitted changes and close, first interrupting any other thread's work."""
        self._guard.close()

    def __del__(
        self, exiting: Callable[[], bool] = sys.is_finalizing, pid: Callable[[], int] = os.getpid
    ) -> None:
        """At exit, modules may have been emptied already: hence the defaults, and the least that will do."""
        guard = self.__dict__.get("_guard")  # There is none if opening failed.
        if guard is None or guard.closed or guard.pid != pid():
            return
        if exiting():
            guard.db.close(True)
        else:
            guard.close()

    def _forget(self, target: apsw.Connection) -> None:
        forget_deleted_rows(self._guard.session, target)

    def _write(self, method: Callable[..., Result], *arguments: Any) -> Result:
        self._guard.begin("IMMEDIATE")  # It reads first, and would then not wait for the write lock.
        return method(self._guard.session, *arguments)
