"""Statements that SQLite would run on a collection, but not to the effect that their author expects."""

import sys
import traceback

from tsdb.errors import NotSupportedError
from tsdb.store.catalog import Catalog


def check_drop(catalog: Catalog, table: str) -> None:
    """pandas replaces a table by DROP and a plain CREATE TABLE.

    Its DROP is like any other and is committed at once, so only the caller shows it in time to save the rows.
    """
    callers = {
        (f.f_globals.get("__name__"), f.f_code.co_name) for f, _ in traceback.walk_stack(sys._getframe())
    }
    by_pandas = ("pandas.io.sql", "drop_table") in callers
    if by_pandas and any(table == collection.name.lower() for collection in catalog.collections()):
        raise NotSupportedError(
            f"to_sql(if_exists='replace') would turn the collection {table!r} into a plain table, which "
            "cannot be searched; DELETE its rows, and use if_exists='append'"
        )
