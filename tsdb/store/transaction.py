"""What the store keeps of SQLite's transactions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Any

import apsw


@dataclass
class Transaction:
    """What a write transaction has done to the value store."""

    token: int = 0
    data_version: int = -1
    has_written: bool = False
    fresh_from: int | None = None  # No savepoint can return to a state that names keys from here on.
    is_marked: bool = False  # `ValueStore.mark` has been called, and no rollback has undone that.
    marked_state: tuple[int, int] | None = None
    after_commit: Callable[[], None] | None = None


def snapshot(db: apsw.Connection) -> AbstractContextManager[Any]:
    """Hold one state of the database, and so its values, by leaving a statement unfinished."""
    return closing(db.execute("SELECT 1 FROM (SELECT 1 FROM main.sqlite_schema LIMIT 1) UNION ALL SELECT 1"))
