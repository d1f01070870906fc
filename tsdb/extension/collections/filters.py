"""A statement's conditions on a collection's own columns, as SQL for its rows table.

SQLite tests every row again, so a clause may pass too many rows but never too few. It tells a virtual table
each value but not that value's affinity. That matters where the column is not numeric: beside a value from a
numeric column, text that looks like a number is read as one, and beside one from a column with no type,
a number is not turned into text.
"""

import json
from collections.abc import Iterable
from typing import Any

from tsdb.extension.collections.columns import FIRST_OWN, ID
from tsdb.extension.collections.planner import Term
from tsdb.search.options import Clause, Filter
from tsdb.sqltext import BUILT_IN, quote_name
from tsdb.store.collection import Collection, Ids
from tsdb.store.definition import Column
from tsdb.store.schema import select_integers

_ID = Column("id", "INTEGER")
_OPPOSITES = {"<>": "({0} = ? OR {0} IS NULL)", "IS NOT": "{0} IS ?"}
_MOST_MARKS = 500
_AFTER_NUMBERS = ":"  # Text that looks like a number starts with an earlier character.


def column_of(collection: Collection, number: int) -> Column:
    return _ID if number == ID else collection.columns[number - FIRST_OWN]


class Filters:
    def __init__(self, collection: Collection, given: Iterable[tuple[Term, Any]]) -> None:
        self._collection = collection
        self._used = [(term, clause) for term, value in given if (clause := self._clause(term, value))]
        self.clause = _joined(" AND ", [clause for _, clause in self._used])
        seeks = [term for term, _ in self._used if term.seeks]
        one_id = any(term.column == ID and term.comparison == "=" for term in seeks)
        self.use_own_index = not one_id and any(term.column != ID for term in seeks)

    def ids(self) -> Ids:
        """Those of the rows that pass, in order."""
        source = f"{self._collection.tables.rows} WHERE {self.clause.sql}"
        ids: Ids = select_integers(self._collection.db, "id", source, self.clause.values)[0]
        ids.sort()
        return ids

    def for_search(self, looks: int) -> Filter | None:
        if not (terms := [term for term, _ in self._used]):
            return None
        names = [quote_name(column_of(self._collection, term.column).name) for term in terms]
        failing, is_indexed = None, any(term.seeks for term in terms)
        if all(term.comparison in _OPPOSITES and clause.values for term, clause in self._used):
            opposites = [
                Clause(_OPPOSITES[term.comparison].format(name), clause.values)
                for name, (term, clause) in zip(names, self._used)
            ]
            failing, is_indexed = _joined(" OR ", opposites), all(term.indexed for term in terms)
        is_stable = all(term.comparison not in ("LIKE", "GLOB") for term in terms)
        return Filter(self.clause, failing, tuple(sorted(set(names))), is_indexed, is_stable, looks)

    def _clause(self, term: Term, value: Any) -> Clause | None:
        column, comparison = column_of(self._collection, term.column), term.comparison
        name = quote_name(column.name)
        if comparison == "IN":
            return self._list(column, [item for item in value if item is not None])
        if value is None and comparison == "<>":
            return Clause("0", ())
        plain = f"{name} {comparison} ?"
        if column.is_numeric or value is None or isinstance(value, bytes) or comparison in ("LIKE", "GLOB"):
            return Clause(plain, (value,))
        if isinstance(value, str):
            if comparison.startswith("<") and comparison != "<>" and value < _AFTER_NUMBERS:
                plain = f"{name} < '{_AFTER_NUMBERS}' AND ({plain} OR {_looks_numeric(name)})"
            return Clause(plain, (value,))
        if not column.is_text:
            return Clause(plain if comparison in _OPPOSITES else f"({plain} OR {name} >= '')", (value,))
        if comparison in _OPPOSITES or comparison.startswith(">"):
            return None  # All text is greater than a number that stays one.
        return Clause(f"({plain} OR {name} {comparison} CAST(? AS NUMERIC))", (value, value))

    def _list(self, column: Column, items: list[Any]) -> Clause | None:
        """SQLite has given the items the comparison's affinity."""
        name, kinds = quote_name(column.name), set(map(type, items))
        if len(items) <= _MOST_MARKS:
            sql, values = f"{name} IN ({', '.join('?' * len(items))})", tuple(sorted(items, key=repr))
        elif kinds <= {int, str} and "\\u0000" not in (text := json.dumps(items, ensure_ascii=False)):
            sql, values = f"{name} IN (SELECT value FROM {BUILT_IN}.json_each(?))", (text,)
        else:
            return None
        if not column.is_numeric and kinds & {int, float}:
            sql = f"({sql} OR {name} >= '' AND {_looks_numeric(name)})"
        return Clause(sql, values)


def _looks_numeric(name: str) -> str:
    return f"CAST({name} AS NUMERIC) = {name}"


def _joined(word: str, clauses: list[Clause]) -> Clause:
    values = tuple(value for clause in clauses for value in clause.values)
    return Clause(word.join(clause.sql for clause in clauses) or "1", values)
