"""Which of a statement's terms a collection's cursor can use.

SQLite still checks every filter itself, so using one only saves work and never changes an answer.
"""

import functools
import json
from typing import NamedTuple, NoReturn

import apsw

from tsdb.errors import ProgrammingError
from tsdb.extension.collections.columns import BAND, DISTANCE, FIRST_OWN, ID, SERIES, TableColumns
from tsdb.extension.session import Session

COMPARISONS = {
    apsw.SQLITE_INDEX_CONSTRAINT_EQ: "=",
    apsw.SQLITE_INDEX_CONSTRAINT_GT: ">",
    apsw.SQLITE_INDEX_CONSTRAINT_GE: ">=",
    apsw.SQLITE_INDEX_CONSTRAINT_LT: "<",
    apsw.SQLITE_INDEX_CONSTRAINT_LE: "<=",
    apsw.SQLITE_INDEX_CONSTRAINT_IS: "IS",
    apsw.SQLITE_INDEX_CONSTRAINT_ISNULL: "IS",  # Its value is NULL.
    apsw.SQLITE_INDEX_CONSTRAINT_ISNOTNULL: "IS NOT",
    # SQLite calls these two binary whatever their collation. But that can only make more values equal.
    apsw.SQLITE_INDEX_CONSTRAINT_NE: "<>",
    apsw.SQLITE_INDEX_CONSTRAINT_ISNOT: "IS NOT",
    apsw.SQLITE_INDEX_CONSTRAINT_LIKE: "LIKE",
    apsw.SQLITE_INDEX_CONSTRAINT_GLOB: "GLOB",
}
_SEEKS = {"=", ">", ">=", "<", "<=", "IS", "IN"}
_PAGING = {apsw.SQLITE_INDEX_CONSTRAINT_LIMIT: "limit", apsw.SQLITE_INDEX_CONSTRAINT_OFFSET: "offset"}
NOMINAL_ROWS = 1e6
_SEARCH_COST = 1e9  # The same under any filter, so that a join runs the search outermost, and once.


class Term(NamedTuple):
    """What one of the cursor's values is for."""

    role: str  # "filter", "query", "band", "radius", "limit" or "offset"
    column: int = 0
    comparison: str = ""
    indexed: bool = False

    @property
    def seeks(self) -> bool:
        """Whether an index can find the rows that pass."""
        return self.indexed and self.comparison in _SEEKS


class CursorPlan(NamedTuple):
    terms: tuple[Term, ...]
    descending: bool
    columns: tuple[int, ...]  # Those of the user's own that the statement reads.
    problem: str


@functools.lru_cache(256)
def decode(text: str) -> CursorPlan:
    terms, descending, columns, problem = json.loads(text)
    return CursorPlan(tuple(Term(*term) for term in terms), descending, tuple(columns), problem)


def choose(columns: TableColumns, info: apsw.IndexInfo, session: Session) -> bool:
    terms: list[Term] = []
    problem, waiting = "", False
    offered = {number: term for number in range(info.nConstraint) if (term := _term(columns, info, number))}
    matching = Term("query") in offered.values()
    for number, term in offered.items():
        required = term.role in ("query", "band")
        if not required and info.get_aConstraintUsage_in(number):
            if not _takes_list(term, matching, session):
                continue
            if matching and session.list_use == "whole":
                term = term._replace(comparison="IN")
        if required and (term in terms or term.comparison):
            problem = "a collection takes one series MATCH and one match_band = value in a statement"
        elif not info.get_aConstraint_usable(number):
            waiting |= required
        else:
            terms.append(term)
            info.set_aConstraintUsage_argvIndex(number, len(terms))
            info.set_aConstraintUsage_omit(number, required)
            if term.comparison == "IN":
                info.set_aConstraintUsage_in(number, True)
    if waiting and not problem:
        return False

    roles = {term.role for term in terms}
    order = [(max(info.get_aOrderBy_iColumn(i), ID), info.get_aOrderBy_desc(i)) for i in range(info.nOrderBy)]
    descending = False
    if "query" in roles:
        info.orderByConsumed = order == [(columns.distance, False), (ID, False)][: len(order)]
        # Any row may be wanted. Told so, SQLite indexes the other side of a join rather than rescan it.
        info.estimatedCost, info.estimatedRows = _SEARCH_COST, int(NOMINAL_ROWS)
    else:
        if roles & {"band", "radius"}:
            problem = needs_match(BAND if "band" in roles else DISTANCE)
        if order and order[0][0] == ID:
            info.orderByConsumed, descending = True, order[0][1]
        rows = _estimate_rows(terms)
        info.estimatedRows = int(rows)
        indexed = any(term.seeks for term in terms)
        info.estimatedCost = 1e30 if problem else rows + 10 if indexed else NOMINAL_ROWS
    # colUsed has one bit for all columns from the 64th on.
    used = [column for column in columns.own_numbers if min(column, 63) in info.colUsed]
    info.idxStr = json.dumps(CursorPlan(tuple(terms), descending, tuple(used), problem))
    return True


def _takes_list(term: Term, matching: bool, session: Session) -> bool:
    """See ListUse."""
    if term.role != "filter" or (matching and session.list_use not in ("whole", "each")):
        return False
    return term.column == ID or (session.list_use != "never" and not _stored_sql_collates(session.db))


def _stored_sql_collates(db: apsw.Connection) -> bool:
    """Whether a view or a trigger says COLLATE. Neither has a root page, nor does a model."""
    select = "SELECT 1 FROM {}.sqlite_schema WHERE rootpage = 0 AND instr(lower(sql), 'collate')"
    return bool(db.execute(" UNION ALL ".join(map(select.format, ("main", "temp")))).fetchall())


def needs_match(column: str) -> str:
    return f"{column} has a value only in a statement with WHERE series MATCH query"


def refuse_match(*_: object) -> NoReturn:
    """SQLite calls MATCH as a function only where it could not become a search."""
    raise ProgrammingError(
        "MATCH searches only as `series MATCH query`, joined to the other conditions by AND; "
        "use UNION in place of OR, and on the optional side of an outer join put it in ON"
    )


def _term(columns: TableColumns, info: apsw.IndexInfo, number: int) -> Term | None:
    operator = info.get_aConstraint_op(number)
    if operator in _PAGING:
        return Term(_PAGING[operator])
    column, comparison = max(info.get_aConstraint_iColumn(number), ID), COMPARISONS.get(operator, "")
    if column == SERIES:
        return Term("query") if operator == apsw.SQLITE_INDEX_CONSTRAINT_MATCH else None
    if column == columns.band:
        return Term("band", comparison="" if comparison == "=" else "other")
    if column == columns.distance:
        return Term("radius") if comparison in ("<", "<=", "=") else None
    if not comparison or info.get_aConstraint_collation(number).upper() != "BINARY":
        return None
    if column == ID:
        return Term("filter", ID, comparison, True)
    if column in columns.own_numbers:
        return Term("filter", column, comparison, bool(columns.own[column - FIRST_OWN].index))
    return None


def _estimate_rows(terms: list[Term]) -> float:
    rows = NOMINAL_ROWS
    for term in terms:
        if term.role == "filter" and term.comparison in _SEEKS:
            exact = term.comparison == "="
            rows /= NOMINAL_ROWS if exact and term.column == ID else 1e4 if exact and term.indexed else 4
    return max(rows, 1)
