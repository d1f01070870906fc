"""The rows that a model is fitted on."""

from typing import Any

import apsw
import numpy as np

from tsdb.errors import ProgrammingError
from tsdb.mining.population import Ids, hashed
from tsdb.sqltext import BUILT_IN, quote_name
from tsdb.store.collection import Collection


def matching(collection: Collection, where: Any, stored: bool = False) -> Ids:
    """The sorted ids that meet a condition. A `stored` one may call no more than a view may."""
    import apsw.ext

    if not isinstance(where, str) or not where.strip():
        raise ProgrammingError(
            f"where must be an SQL condition in quotes, such as 'patient = 7', not {where!r}"
        )
    db, select = collection.db, f"SELECT id FROM main.{quote_name(collection.name)} WHERE"
    query = f"{select} (\n{where}\n)"
    try:
        parsed = apsw.ext.query_info(db, query, actions=stored)
        if not parsed.query_remaining:  # Text that closes the bracket and opens another fails without them.
            apsw.ext.query_info(db, f"{select} \n{where}\n")
    except apsw.SQLError as error:
        raise ProgrammingError(
            f"where={where!r} is not a condition on {collection.name!r}: {error}"
        ) from None
    if parsed.query_remaining or parsed.bindings_count:
        raise ProgrammingError(f"where must be one SQL condition with no parameters, not {where!r}")
    if stored and (unsafe := {str(action.function_name) for action in parsed.actions or ()} & _unsafe(db)):
        raise ProgrammingError(f"unsafe use of {min(unsafe)}() in a stored model's where")
    return np.unique(np.fromiter((row[0] for row in db.execute(query)), np.int64))


def _unsafe(db: apsw.Connection) -> set[Any]:
    query = f"SELECT name FROM {BUILT_IN}.pragma_function_list WHERE NOT flags & ?"
    return {name for (name,) in db.execute(query, [apsw.SQLITE_INNOCUOUS])}


def fingerprint(collection: Collection, ids: Ids | None) -> list[int]:
    """The last of some rows' ids, and a number that changes if any of them is deleted or overwritten."""
    last, digest = -(2**63), 0
    for some, revisions in collection.scan("tsdb_revision", ids):
        last, digest = (
            int(some[-1]),
            digest + int(hashed(hashed(some, 0).view(np.int64) ^ revisions, 0).sum()),
        )
    return [last, digest % 2**64]
