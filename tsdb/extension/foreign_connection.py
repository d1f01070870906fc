"""An application's own connection, as tsdb's internal statements need it."""

from typing import Any

import apsw


class ForeignConnection:
    """It stands in for the connection, but gives plain rows whatever the application makes of its own."""

    def __init__(self, db: apsw.Connection) -> None:
        self._db = db

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._db, name)
        if callable(value):
            setattr(self, name, value)  # Writes call several for each row.
        return value

    def __enter__(self) -> None:
        self._db.__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._db.__exit__(*failure)

    def cursor(self) -> apsw.Cursor:
        cursor = apsw.Cursor(self._db)
        if self._db.row_trace:
            cursor.row_trace = lambda _, row: row
        if getattr(self._db, "convert_jsonb", None):
            cursor.convert_jsonb = lambda _, __, blob: blob
        return cursor

    def execute(self, *arguments: Any, **options: Any) -> apsw.Cursor:
        return self.cursor().execute(*arguments, **options)

    def executemany(self, *arguments: Any, **options: Any) -> apsw.Cursor:
        return self.cursor().executemany(*arguments, **options)
