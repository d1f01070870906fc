"""Running statements and fetching their rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Generic, Protocol, Self, TypeVar

import apsw

from tsdb.dbapi.conversion import bindings, from_sql
from tsdb.dbapi.guard import Guard
from tsdb.dbapi.lists import list_use_of_script, run_with, run_with_lists
from tsdb.dbapi.pitfalls import check_drop
from tsdb.dbapi.statement import parse
from tsdb.errors import ProgrammingError

Parameters = Sequence[Any] | Mapping[str, Any]
RowFactory = Callable[["Cursor[Any]", tuple[Any, ...]], Any]
Description = tuple[tuple[str, str | None, None, None, None, None, None], ...]


class _CursorOwner(Protocol):
    """What a cursor needs of its connection."""

    row_factory: RowFactory | None
    _guard: Guard


Owner = TypeVar("Owner", bound=_CursorOwner)


class Cursor(Generic[Owner]):
    """It stays one row ahead, so that fetching the last row ends the statement and frees its snapshot."""

    arraysize = 1
    rowcount = -1
    lastrowid: int | None = None
    description: Description | None = None

    _ahead: tuple[Any, ...] | None = None
    _counts_changes = False
    _closed = False

    def __init__(self, connection: Owner) -> None:
        self.connection, self._guard = connection, connection._guard
        self.row_factory: RowFactory | None = connection.row_factory
        self._rows: Any = None

    def execute(self, sql: str, parameters: Parameters = (), /) -> Self:
        self._guard.call(self._execute, sql, parameters)
        return self

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters], /) -> Self:
        self._guard.call(self._execute_many, sql, parameter_sets)
        return self

    def executescript(self, script: str, /) -> Self:
        """Commit, then run every statement of `script`, opening no transaction of our own."""
        self._guard.call(self._execute_script, script)
        return self

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        size = self.arraysize if size is None else size
        if size < 0:
            raise ProgrammingError(f"size must be at least 0, not {size}")
        return self._guard.call(self._fetch, size)

    def fetchall(self) -> list[Any]:
        return self._guard.call(self._fetch, None)

    def close(self) -> None:
        if not self._closed and not self._guard.closed:
            self._guard.call(self._abandon)
        self._closed = True

    def setinputsizes(self, sizes: object, /) -> None:
        """Required by PEP 249; SQLite has no use for it."""

    def setoutputsize(self, size: object, column: object = None, /) -> None:
        """Required by PEP 249; SQLite has no use for it."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        row = self._guard.call(self._step)
        if row is None:
            raise StopIteration
        if bytes in map(type, row):
            row = from_sql(row)
        return self.row_factory(self, row) if self.row_factory else row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _abandon(self) -> None:
        if self._ahead is not None:
            if isinstance(self._rows, apsw.Cursor):
                self._rows.close(True)
            self._rows = self._ahead = None

    def _reset(self) -> None:
        if self._closed:
            raise _closed()
        self._abandon()
        self.description, self.rowcount, self._counts_changes = None, -1, False

    def _execute(self, sql: str, parameters: Parameters) -> None:
        self._reset()
        sql, changes, returned_keys, dropped, list_use = parse(sql)
        db, session = self._guard.db, self._guard.session
        if dropped:
            check_drop(session.catalog, dropped)
        ignored, values = session.store.ignored_rows, bindings(parameters)
        outer, session.returned_keys = session.returned_keys, returned_keys
        try:
            # Every change is made before the first row.
            self._rows = run_with_lists(session, sql, list_use, lambda text: self._run(text, values, changes))
            self._counts_changes, self.rowcount = changes, 0 if changes else -1
            self._advance()
        finally:
            session.returned_keys = outer
        self.lastrowid = db.last_insert_rowid()
        if changes:
            self.rowcount -= self._miscounted(sql, values, ignored)

    def _run(self, sql: str, values: Any, changes: bool) -> apsw.Cursor:
        rows = self._guard.db.cursor()

        def prepared(*_: object) -> bool:
            # The only moment at which APSW describes an empty result. BEGIN also waits until now, as
            # preparing may read, and a transaction that has read does not wait for the write lock.
            self.description = rows.description or None
            if changes:
                self._guard.begin()
            return True

        rows.exec_trace = prepared
        try:
            rows.execute(sql, values)
        except BaseException:
            self.description = None
            raise
        finally:
            rows.exec_trace = None
        return rows

    def _execute_many(self, sql: str, parameter_sets: Iterable[Parameters]) -> None:
        self._reset()
        sql, changes, *_ = parse(sql)
        db, changed, ignored = self._guard.db, 0, self._guard.session.store.ignored_rows
        values = None

        def counted() -> Iterator[Any]:
            nonlocal changed, values
            for parameters in parameter_sets:
                yield (values := bindings(parameters))
                changed += db.changes()

        def prepared(rows: apsw.Cursor, *_: object) -> bool:
            if rows.is_readonly:
                raise ProgrammingError("executemany takes only statements that change the database")
            if changes:
                self._guard.begin()
            rows.exec_trace = None
            return True

        rows = db.cursor()
        rows.exec_trace = prepared
        self._run_through(sql, lambda text: rows.executemany(text, counted()))
        if changes:
            self._guard.begin()  # Even with no parameter sets, as sqlite3 does.
            self.rowcount = changed - self._miscounted(sql, values, ignored)

    def _miscounted(self, sql: str, values: Any, ignored_before: int) -> int:
        """SQLite counts the rows that OR IGNORE skips in a collection, unless a trigger wrote them."""
        ignored = self._guard.session.store.ignored_rows - ignored_before
        if not ignored:
            return 0
        # A collection has no triggers, so a statement that runs one is aimed at another table.
        # SQLite does not promise to keep the names of its opcodes. But the documented way to learn of
        # a trigger, an authorizer, makes every prepared statement expire, and this may run for each row.
        steps = self._guard.db.execute(f"EXPLAIN {sql}", values).fetchall()
        return 0 if any(opcode == "Program" for _, opcode, *_ in steps) else ignored

    def _execute_script(self, script: str) -> None:
        self._reset()
        self._guard.end("COMMIT")
        self._run_through(script, self._guard.db.execute)

    def _run_through(self, sql: str, run: Callable[[str], apsw.Cursor]) -> None:
        run_with(self._guard.session, list_use_of_script(sql), lambda text: _drain(run(text)), sql)

    def _advance(self) -> None:
        self._ahead = None  # Stays so if the step fails.
        self._ahead = next(self._rows, None)
        if self._ahead is None and self._counts_changes:
            self.rowcount = self._guard.db.changes()

    def _step(self) -> tuple[Any, ...] | None:
        row = self._ahead
        if row is not None:
            self._advance()
        elif self._closed:
            raise _closed()
        return row

    def _fetch(self, size: int | None) -> list[Any]:
        if self._closed:
            raise _closed()
        if self._ahead is None or size == 0:
            return []
        rows, self._ahead = [self._ahead], None
        rows += self._rows if size is None else islice(self._rows, size - 1)
        self._advance()
        if bytes in map(type, chain.from_iterable(rows)):
            for position, row in enumerate(rows):
                if bytes in map(type, row):
                    rows[position] = from_sql(row)
        return [self.row_factory(self, row) for row in rows] if self.row_factory else rows


def _closed() -> ProgrammingError:
    return ProgrammingError("the cursor is closed")


def _drain(rows: apsw.Cursor) -> None:
    for _ in rows:
        pass
