"""Reads a model for SQL. Its ids are the collection's; a row is computed only once a column is read."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apsw
import numpy as np

from tsdb.extension.collections.planner import COMPARISONS, NOMINAL_ROWS
from tsdb.extension.models.fitted import RUN, Answers, Fitted
from tsdb.extension.table_function import SqlRow
from tsdb.store.schema import select_integers

_ASCENDING, _DESCENDING, _BY_ID = range(3)
_FIRST_IDS, _GROWTH = 64, 8


def choose(plan: apsw.IndexInfo) -> bool:
    """Use the terms on id. The prices are a collection's, so a join starts from the filtered side."""
    terms = {
        term: COMPARISONS[operator]
        for term in range(plan.nConstraint)
        if (operator := plan.get_aConstraint_op(term)) in COMPARISONS
        and plan.get_aConstraint_iColumn(term) <= 0
        and plan.get_aConstraint_usable(term)
    }
    if exact := [term for term, comparison in terms.items() if comparison == "="]:
        terms, plan.idxNum, rows = {exact[0]: "="}, _BY_ID, 1.0
    else:
        plan.orderByConsumed = plan.nOrderBy > 0 and plan.get_aOrderBy_iColumn(0) <= 0
        plan.idxNum = _DESCENDING if plan.orderByConsumed and plan.get_aOrderBy_desc(0) else _ASCENDING
        rows = max(NOMINAL_ROWS / 4 ** len(terms), 1)
    for position, term in enumerate(terms, 1):  # SQLite tests them again.
        plan.set_aConstraintUsage_argvIndex(term, position)
    plan.idxStr = " AND ".join(f"id {comparison} ?" for comparison in terms.values()) or "1"
    plan.estimatedCost, plan.estimatedRows = rows + 10, int(rows)
    return True


class ModelCursor:
    def __init__(self, open_model: Callable[[], Fitted[Any]]) -> None:
        self._open_model = open_model
        self._fitted: Any = None
        self._chunks: Iterator[list[int]] = iter(())
        self._ids: list[int] = []
        self._at = 0
        self._row: SqlRow | None = None

    def Filter(self, plan: int, condition: str, values: tuple[Any, ...]) -> None:
        fitted = self._fitted = self._fitted or self._open_model()
        self._store, self._generation = fitted.session.store, fitted.session.store.generation
        if plan == _BY_ID and isinstance(values[0], int):
            self._answers, self._chunks = fitted.lookups(), iter(())
            self._ids = [values[0]] if self._answers.has(values[0]) else []
        else:
            self._answers, self._chunks = (
                Answers(fitted),
                self._listed(condition, values, plan == _DESCENDING),
            )
            self._ids = next(self._chunks, [])
        self._at, self._row = 0, None

    def _listed(self, condition: str, values: tuple[Any, ...], descending: bool) -> Iterator[list[int]]:
        """The ids that pass, in growing chunks. Rows that come later must not keep a statement going."""
        db, table = self._fitted.session.db, self._fitted.collection.tables.rows
        low, high = db.execute(f"SELECT (SELECT min(id) FROM {table}), (SELECT max(id) FROM {table})").get
        source = f"{table} WHERE {condition} AND id BETWEEN ? AND ? ORDER BY id {'DESC' * descending} LIMIT ?"
        # SQLite cannot know that INSERT INTO collection SELECT ... FROM model reads what it writes.
        count = -1 if db.txn_state("main") == apsw.SQLITE_TXN_WRITE else _FIRST_IDS
        while low is not None and low <= high:
            ids = np.sort(select_integers(db, "id", source, [*values, low, high, count])[0])
            for start in range(0, len(ids), RUN):
                yield ids[:: -1 if descending else 1][start : start + RUN].tolist()
            if len(ids) != count:
                return
            low, high = (low, int(ids[0]) - 1) if descending else (int(ids[-1]) + 1, high)
            count = min(count * _GROWTH, RUN)

    def Next(self) -> None:
        self._row = None
        while self._ids:
            self._at += 1
            if self._at == len(self._ids):
                self._ids, self._at = next(self._chunks, []), 0
            if self._generation == self._store.generation or (self._ids and self._answers.has(self.Rowid())):
                return

    def Eof(self) -> bool:
        return not self._ids

    def Rowid(self) -> int:
        return self._ids[self._at]

    def Column(self, column: int) -> Any:
        if column <= 0:
            return self._ids[self._at]
        row = self._row = self._row or self._answers.row(self._ids[self._at], self._ahead)
        return row[column] if row and column < len(row) else None

    def _ahead(self, count: int) -> Sequence[int]:
        if ids := self._ids[self._at + 1 : self._at + 1 + count]:
            return ids
        for cursor in self._fitted.session.cursors:  # In a join with the collection, its cursor knows.
            if ids := cursor.ids_after(self._fitted.entry.collection, self.Rowid(), count):
                break
        return ids

    def Close(self) -> None:
        self._chunks = iter(())
