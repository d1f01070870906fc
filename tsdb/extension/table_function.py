"""Table-valued functions from plain Python functions."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apsw
from numpy.typing import NDArray

from tsdb.errors import ProgrammingError

SqlRow = Sequence[Any]

_NOT_ON_A_COLUMN = (apsw.SQLITE_INDEX_CONSTRAINT_LIMIT, apsw.SQLITE_INDEX_CONSTRAINT_OFFSET)
_ROWS_AT_ONCE = 4096


def create_table_function(
    db: apsw.Connection, name: str, columns: str, rows: Callable[..., Iterable[SqlRow]], ordered_by: str = ""
) -> None:
    """Offer `rows` to SQL as the table `name`, with the comma-separated `columns`.

    Its parameters, less keyword-only ones, become the hidden arguments, passed by keyword. NULL for
    one with a default means that default, except for `among`. Unless it returns an iterator, its
    result is reused while the arguments stay the same, so the inner side of a join does its work once.
    """
    module: Any = _Function(name, columns, rows, ordered_by)
    db.create_module(name, module, use_bestindex_object=True, eponymous_only=True, read_only=True)


class ArrayRows:
    """Rows from an array for each column, passed through `make`. They become objects only when read."""

    def __init__(self, *columns: NDArray[Any], make: Callable[[Any], Any] = tuple) -> None:
        self._columns, self._make = columns, make

    def __iter__(self) -> Iterator[SqlRow]:
        for start in range(0, len(self._columns[0]), _ROWS_AT_ONCE):
            part = [column[start : start + _ROWS_AT_ONCE].tolist() for column in self._columns]
            yield from map(self._make, zip(*part))


class _Function:
    """Module and table in one, as an eponymous table has no state."""

    def __init__(
        self, name: str, columns: str, rows: Callable[..., Iterable[SqlRow]], ordered_by: str
    ) -> None:
        self.name, self.rows = name, rows
        self.columns = columns.split(", ")
        self.order = [self.columns.index(column) for column in ordered_by.split(", ") if column]
        parameters = [p for p in inspect.signature(rows).parameters.values() if p.kind != p.KEYWORD_ONLY]
        self.arguments = [parameter.name for parameter in parameters]
        self.required = {parameter.name for parameter in parameters if parameter.default is parameter.empty}
        self.usage = f"{name}({', '.join(self.arguments)})"

    def Connect(self, db: apsw.Connection, *_: str) -> tuple[str, "_Function"]:
        db.vtab_config(apsw.SQLITE_VTAB_INNOCUOUS)
        columns = [f'"{name}"' for name in self.columns] + [f'"{name}" HIDDEN' for name in self.arguments]
        return f"CREATE TABLE x({', '.join(columns)})", self

    def BestIndexObject(self, plan: apsw.IndexInfo) -> bool:
        first = len(self.columns)
        given: dict[str, int] = {}
        misplaced = set()
        for term in range(plan.nConstraint):
            column, operator = plan.get_aConstraint_iColumn(term), plan.get_aConstraint_op(term)
            if column < first or operator in _NOT_ON_A_COLUMN:
                continue
            name = self.arguments[column - first]
            if operator != apsw.SQLITE_INDEX_CONSTRAINT_EQ or name in given:
                misplaced.add(name)
            given[name] = term
        mentioned = {self.arguments[column - first] for column in plan.colUsed if column >= first}
        misplaced |= mentioned - set(given)

        if problem := self._problem(misplaced, self.required - set(given)):
            # SQLite also asks about fragments of a WHERE clause, so fail only if this plan is run.
            plan.idxNum, plan.idxStr, plan.estimatedCost = 1, problem, 1e30
            return True
        if not all(map(plan.get_aConstraint_usable, given.values())):
            return False
        for position, term in enumerate(given.values(), 1):
            plan.set_aConstraintUsage_argvIndex(term, position)
            plan.set_aConstraintUsage_omit(term, True)
        plan.idxStr, plan.estimatedCost, plan.estimatedRows = " ".join(given), 1000.0, 25
        order = [(plan.get_aOrderBy_iColumn(i), plan.get_aOrderBy_desc(i)) for i in range(plan.nOrderBy)]
        plan.orderByConsumed = order == [(column, False) for column in self.order[: len(order)]]
        return True

    def _problem(self, misplaced: set[str], missing: set[str]) -> str | None:
        if not (wrong := misplaced or missing):
            return None
        # In dtw_knn(q, 1, band=2), both band and the argument whose place it takes are misplaced.
        name = (max if misplaced else min)(wrong, key=self.arguments.index)
        problem = (
            f"{name} is an argument of {self.usage}"
            if misplaced
            else f"{self.usage} needs its argument {name}"
        )
        return (
            f"{problem}: give it once, in order or as WHERE {name} = value, "
            "and join any table that supplies it first"
        )

    def Open(self) -> "_Cursor":
        return _Cursor(self)

    def Disconnect(self) -> None:
        pass

    Destroy = Disconnect


class _Cursor:
    def __init__(self, function: _Function) -> None:
        self._function = function
        self._width = len(function.columns)
        self._given: dict[str, Any] = {}
        self._result: Iterable[SqlRow] = iter(())
        self._rows: Iterator[SqlRow] = iter(())
        self._row: Any = None
        self._position = 0
        self._calls: dict[frozenset[tuple[str, Any]], int] = {}

    def Filter(self, failed: int, plan: str | None, values: tuple[Any, ...]) -> None:
        if failed:
            raise ProgrammingError(plan)
        function = self._function
        given = dict(zip((plan or "").split(), values))
        if given.get("among", "") is None:
            raise ProgrammingError(f"among is NULL in {function.name}; leave it out to use every row")
        if isinstance(self._result, Iterator) or given != self._given:
            used = {
                name: value for name, value in given.items() if value is not None or name in function.required
            }
            self._result, self._given = function.rows(**used), given
        self._rows, self._position = iter(self._result), 0
        self.Next()

    def Next(self) -> None:
        self._row = next(self._rows, None)
        self._position += 1

    def Eof(self) -> bool:
        return self._row is None

    def Column(self, column: int) -> Any:
        if column < self._width:
            return self._row[column]
        return self._given.get(self._function.arguments[column - self._width])

    def Rowid(self) -> int:
        # The branches of an OR may give different arguments, and SQLite drops a rowid that it has seen.
        call = self._calls.setdefault(frozenset(self._given.items()), len(self._calls))
        return (call << 40) + self._position

    def Close(self) -> None:
        if close := getattr(self._rows, "close", None):
            close()
