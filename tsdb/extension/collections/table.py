"""The virtual table module `tsdb`: a collection's life, its writes and its part in transactions."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import apsw

from tsdb.errors import DataError, NotSupportedError, ProgrammingError
from tsdb.extension.collections import new_column, planner
from tsdb.extension.collections.clock import time_checks
from tsdb.extension.collections.columns import ID, SERIES, TableColumns
from tsdb.extension.collections.cursor import CollectionCursor
from tsdb.extension.collections.declaration import ADDITION, check_table_name, parse_declaration
from tsdb.extension.session import Session
from tsdb.extension.table_function import create_table_function
from tsdb.series import Series
from tsdb.store.collection import Collection
from tsdb.store.definition import Settings
from tsdb.store.models import models_of
from tsdb.store.schema import RECORDING
from tsdb.store.writing import runs
from tsdb.store.writing.writer import AlreadyTaken, CollectionWriter

_SUMMARY = (
    "name, rows, channels, dtype, normalize, band, length, timed, min_length, max_length, "
    "pages, buffered_rows, recordings, bytes"
)


def register(session: Session) -> None:
    module: Any = _Module(session)
    # Version 2 brings savepoints. Later ones take from a few slots that the whole process shares.
    session.db.create_module("tsdb", module, use_bestindex_object=True, use_no_change=True, iVersion=2)
    create_table_function(
        session.db, "tsdb_collections", _SUMMARY, lambda: list(map(_summary, session.catalog.collections()))
    )


def _summary(collection: Collection) -> tuple[Any, ...]:
    settings, tables = collection.settings, collection.tables
    stored = runs.list_runs(collection)
    buffered, buffered_bytes = collection.db.execute(
        f"SELECT count(*), total(length(series)) FROM {tables.buffer}"
    ).get
    recordings, points = collection.db.execute(
        f"SELECT count(*), total(tsdb_length) FROM {tables.rows} WHERE tsdb_place = {RECORDING}"
    ).get
    size = sum(run.bytes for run in stored) + int(buffered_bytes) + int(points) * settings.step_bytes
    return (
        collection.name, collection.count(), settings.channels, settings.dtype, settings.normalize,
        settings.band, settings.length, settings.timed, *(length or None for length in collection.lengths()),
        sum(run.pages for run in stored), buffered, recordings, size,
    )  # fmt: skip


class _Module:
    def __init__(self, session: Session) -> None:
        self._session = session

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """SQLite lets go of a module as it closes, which is all that we hear of an application's close."""
        if not exiting():
            self._session.catalog.close()

    def Create(self, db: apsw.Connection, _: str, schema: str, name: str, *arguments: str) -> tuple[str, Any]:
        check_table_name(name)
        connected = self.Connect(db, _, schema, name, *arguments)
        self._session.catalog.create(name, *parse_declaration(arguments))
        return connected

    def Connect(
        self, db: apsw.Connection, _: str, schema: str, name: str, *arguments: str
    ) -> tuple[str, Any]:
        """Unless it fails it runs no SQL, which would fail if another connection had changed the schema."""
        if schema != "main":
            raise NotSupportedError(
                f"collection {name!r} is in {schema!r}, but collections work only in a connection's main "
                "database; open that file with its own connection"
            )
        db.vtab_config(apsw.SQLITE_VTAB_INNOCUOUS)
        db.vtab_config(apsw.SQLITE_VTAB_CONSTRAINT_SUPPORT, 1)
        try:
            settings, own = parse_declaration(arguments)
        except (ProgrammingError, NotSupportedError):
            self._session.store.exists()  # It names a newer format, which may declare what this one cannot.
            raise
        columns = TableColumns(own, settings.timed)
        return columns.schema(name), _Table(self._session, name, settings, columns)


class _Table:
    def __init__(self, session: Session, name: str, settings: Settings, columns: TableColumns) -> None:
        self._session, self._store, self._db = session, session.store, session.db
        self._name, self._settings, self._columns = name, settings, columns
        self._time_checks = time_checks(settings, columns.own)

    def _current(self) -> Collection:
        collection = self._session.catalog.collection(self._name)
        known = collection.columns[: len(self._columns.own)]  # A running statement may outlive an addition.
        if (collection.settings, known) != (self._settings, self._columns.own):
            raise collection.damaged("its definition is not the one that it was created with")
        return collection

    @functools.cached_property
    def _writer(self) -> CollectionWriter:
        return CollectionWriter(self._current())

    def BestIndexObject(self, info: apsw.IndexInfo) -> bool:
        return planner.choose(self._columns, info, self._session)

    def FindFunction(self, name: str, _: int) -> Any:
        return planner.refuse_match if name == "match" else None

    def Open(self) -> CollectionCursor:
        return CollectionCursor(self._session, self._current(), self._columns)

    def Rename(self, name: str) -> None:
        check_table_name(name)
        self._session.catalog.rename(self._current(), name)

    def Destroy(self) -> None:
        if (key := self._session.catalog.key_of(self._name)) is None:
            return
        if models := models_of(self._db, key):
            raise ProgrammingError(
                f"collection {self._name!r} has models, to be dropped first: {', '.join(models)}"
            )
        self._session.catalog.drop(key)

    def Disconnect(self) -> None:
        pass

    # Writes. Everything is checked before the first change: SQLite may not undo a failed statement.

    def UpdateInsertRow(self, rowid: int | None, fields: tuple[Any, ...]) -> int:
        if (command := fields[self._columns.command]) is not None:
            return self._command(command)
        self._refuse_hidden(fields, None)
        if self._session.returned_keys:
            self._refuse_returning(id=fields[ID], rowid=rowid)
        row = rowid if fields[ID] is None else _checked_id(fields[ID])
        if fields[SERIES] is None:
            return self._refuse_null()
        what = "the new row" if row is None else f"row {row}"
        values = self._checked_series(fields[SERIES], what)
        return self._write(CollectionWriter.insert, row, values, self._checked_own(fields, what))

    def UpdateChangeRow(self, row: int, new_rowid: int, fields: tuple[Any, ...]) -> None:
        self._refuse_hidden(fields, apsw.no_change)
        new_row = new_rowid if fields[ID] is apsw.no_change or fields[ID] == row else _checked_id(fields[ID])
        if fields[SERIES] is None:
            self._refuse_null()
            return
        what = f"row {row}"
        values = None if fields[SERIES] is apsw.no_change else self._checked_series(fields[SERIES], what)
        own = self._checked_own(fields, what)
        changed = {at: value for at, value in enumerate(own) if value is not apsw.no_change}
        self._write(CollectionWriter.update, row, new_row, values, changed)

    def UpdateDeleteRow(self, row: int) -> None:
        self._write(lambda writer, _: writer.delete(row))

    def _command(self, command: object) -> int:
        if command == "optimize":
            return self._write(lambda writer, _: runs.repack(writer.collection))
        if not (addition := isinstance(command, str) and ADDITION.match(command)):
            raise ProgrammingError(
                f"unknown command {command!r:.40}; the commands are 'optimize' and 'add column NAME TYPE'"
            )
        # One statement may add several, so this table's own idea of the columns may be out of date.
        catalog = self._session.catalog
        collection = catalog.collection(self._name)
        column = new_column.checked_column(collection, addition[1])
        new_column.refuse_if_a_trigger_may_ask(self._db, self._name)
        return self._write(lambda *_: new_column.add_column(catalog, collection, column))

    def _write(self, change: Callable[..., int | None], *arguments: Any) -> int:
        """Call `change` with the writer first and last whether to replace. Returns the latest inserted id."""
        db, store, writer = self._db, self._store, self._writer
        latest = db.last_insert_rowid()
        store.begin_write()
        try:
            inserted = change(writer, *arguments, db.vtab_on_conflict() == apsw.SQLITE_REPLACE)
        except AlreadyTaken as taken:
            store.end_write()
            return self._violate(str(taken))
        store.end_write()
        db.set_last_insert_rowid(latest)  # Our own statements have changed it.
        return latest if inserted is None else inserted

    def _refuse_returning(self, **given: Any) -> None:
        """SQLite takes a virtual table's RETURNING values from the statement, before the table sees them."""
        for key, value in given.items():
            if value is None and (self._name.lower(), key) in self._session.returned_keys:
                raise NotSupportedError(
                    f"a collection can return only the {key} that the INSERT gives; "
                    "use lastrowid, last_insert_rowid() or the ids that con.insert returns"
                )

    def _refuse_null(self) -> int:
        return self._violate(f"NOT NULL constraint failed: {self._name}.series")

    def _violate(self, constraint: str) -> int:
        """SQLite applies OR FAIL and OR ROLLBACK to its own error, but APSW would raise an ignored one."""
        if self._db.vtab_on_conflict() != apsw.SQLITE_IGNORE:
            error = apsw.exception_for(apsw.SQLITE_CONSTRAINT_VTAB)
            error.args = (constraint,)
            raise error from None
        self._store.ignored_rows += 1
        return self._db.last_insert_rowid()

    def _checked_series(self, value: object, what: str) -> Series:
        values = self._settings.conform(value, what)
        self._settings.check_length(len(values), what)
        return values

    def _checked_own(self, fields: tuple[Any, ...], what: str) -> list[Any]:
        own = list(fields[self._columns.own_part])
        for at, check_time in self._time_checks.items():
            if own[at] is not apsw.no_change:
                own[at] = check_time(own[at], what)
        return own

    def _refuse_hidden(self, fields: tuple[Any, ...], unset: object) -> None:
        for value in fields[self._columns.hidden_part]:
            if value is not unset:
                raise ProgrammingError(
                    "match_distance, match_band, last_time and the command column cannot be set"
                )

    # Transactions

    def Begin(self) -> None:
        self._store.savepoint_opened()

    def Savepoint(self, _: int) -> None:
        self._store.savepoint_opened()

    def RollbackTo(self, _: int) -> None:
        self._store.rolled_back_partly()

    def Sync(self) -> None:
        self._store.check_sound()
        self._store.prepare_commit()

    def Commit(self) -> None:
        self._store.committed()

    def Rollback(self) -> None:
        self._store.transaction_ended()


def _checked_id(value: Any) -> int:
    """An id under INTEGER affinity."""
    if isinstance(value, int):
        return value
    with suppress(ValueError, OverflowError):
        number = value
        if isinstance(value, str) and value.isascii() and "_" not in value:
            number = int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
        if isinstance(number, int | float) and number == int(number) and -(2**63) <= number < 2**63:
            return int(number)
    raise DataError(f"an id must be an integer, not {value!r:.40}")
