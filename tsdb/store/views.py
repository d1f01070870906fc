"""Each collection's plain view: its ids and the user's columns, for SQLite programs without tsdb."""

from typing import Any

import apsw

from tsdb.sqltext import quote_name
from tsdb.store.schema import Tables

PREFIX = "tsdb_view_"


def create_view(db: apsw.Connection, collection: str, tables: Tables) -> None:
    """It names no schema within, so that the file may be attached under any name."""
    drop_view(db, collection)
    stored: list[Any] = db.execute(f"PRAGMA main.table_info({tables.rows_name})").fetchall()
    own = [quote_name(name) for _, name, *_ in stored[1:] if not name.startswith("tsdb_")]
    names = ", ".join(["id", *own])
    view = quote_name(PREFIX + collection)
    db.execute(f"CREATE VIEW IF NOT EXISTS main.{view} AS SELECT {names} FROM {tables.rows_name}")


def drop_view(db: apsw.Connection, collection: str) -> None:
    """A user's table that has taken the name is left alone."""
    sql = "SELECT 1 FROM main.sqlite_schema WHERE type = 'view' AND name = ? COLLATE NOCASE"
    if db.execute(sql, (PREFIX + collection,)).fetchall():
        db.execute(f"DROP VIEW main.{quote_name(PREFIX + collection)}")
