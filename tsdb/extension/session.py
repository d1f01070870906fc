"""What tsdb keeps for one SQLite connection."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import apsw

from tsdb.runner import Runner
from tsdb.search.io_log import SearchLog
from tsdb.store.catalog import Catalog
from tsdb.store.store import Store

if TYPE_CHECKING:
    from tsdb.search.index_cache import IndexCache

# How MATCH takes an IN list: whole, by a search for each item, or not at all, for SQLite to test afterwards.
# Without MATCH a list is read item by item. But SQLite calls `x IN (SELECT y COLLATE NOCASE ...)` binary, so
# a list that may hold text is "never" used unless the statement is known to have no COLLATE.
ListUse = Literal["whole", "each", "after", "never"]


class Session:
    def __init__(self, db: apsw.Connection, threads: int | None = None) -> None:
        self.db = db
        self.runner = Runner(threads, lambda: db.is_interrupted)
        self.store = Store(db, self.runner)
        self.catalog = Catalog(self.store)
        self.searches = SearchLog()
        self.cursors: set[Any] = set()  # Those that are open on collections.
        # While an INSERT ... RETURNING runs: (table, "id" or "rowid") for each that it returns.
        self.returned_keys: frozenset[tuple[str, str]] = frozenset()
        self.list_use: ListUse = "never"  # For the statement being prepared.

    @cached_property
    def indexes(self) -> "IndexCache":
        from tsdb.search.index_cache import IndexCache  # It loads numba, which connecting must not.

        return IndexCache()

    def create_function(
        self, name: str, function: Callable[..., Any], *arities: int, reads_tables: bool = False
    ) -> None:
        """Offer a scalar function, once for each number of arguments that it takes.

        Any file's views and triggers may call it, so it must change nothing and read only the database.
        """
        flags = apsw.SQLITE_INNOCUOUS
        for arity in arities:
            self.db.create_scalar_function(name, function, arity, deterministic=not reads_tables, flags=flags)

    def close(self) -> None:
        self.runner.close()
        self.catalog.close()
