"""Statements on a collection's R-tree."""

from collections.abc import Iterable, Sequence
from typing import Any

import apsw

from tsdb.store.schema import Tables


def on_tree(db: apsw.Connection, tables: Tables, sql: str, parameters: Iterable[Sequence[Any]]) -> list[Any]:
    """The rows of `executemany`, for a statement that names the R-tree itself.

    An R-tree that has been written keeps a blob open for the rest of the transaction. SQLite counts that as
    a running statement, so an interrupt would never end: even COMMIT and ROLLBACK would fail. The blob is
    closed by the savepoint of any statement that might change several rows.
    """
    rows = db.executemany(sql, parameters).fetchall()
    if db.txn_state("main") == apsw.SQLITE_TXN_WRITE:
        db.execute(f"UPDATE {tables.tree} SET key = key WHERE key IN (-1, -2)")
    return rows
