"""Brings a format 1 database to format 2, as part of the first transaction that changes a collection.

It touches SQLite alone, so a kill or a rollback undoes it with the rest. schema.py lists what is added.
"""

from collections.abc import Callable
from typing import Any

import apsw

from tsdb.store import models, views
from tsdb.store.schema import Tables
from tsdb.store.values import checksum
from tsdb.store.versions import FORMAT


def migrate(db: apsw.Connection) -> None:
    """Never call this inside CREATE or DROP: ALTER TABLE frees the schema that they are holding."""
    collections: list[Any] = db.execute("SELECT key, name FROM main.tsdb_catalog").fetchall()
    for key, name in collections:
        tables = Tables(key)
        views.create_view(db, name, tables)
        for statement in tables.additions():
            db.execute(statement)
        for fill in _FILLS:
            fill(db, tables)
    for model in models.entries(db):
        models.add_checksums(db, model.key)
    db.execute("UPDATE main.tsdb_store SET format = ?", (FORMAT,))


def has_triggers_on_collections(db: apsw.Connection) -> bool:
    """Whether a write may begin inside a statement on an ordinary table, which also holds the schema."""
    sql = """SELECT 1 FROM main.sqlite_schema, main.tsdb_catalog AS collection
        WHERE type = 'trigger' AND instr(lower(sql), lower(collection.name)) LIMIT 1"""
    return bool(db.execute(sql).fetchall())


def _add_checksums(db: apsw.Connection, tables: Tables) -> None:
    for table, seed, column in (tables.buffer, "id", "series"), (tables.chunks, "start", "tail"):
        sound = f"typeof({column}) = 'blob' AND typeof({seed}) = 'integer'"  # Other rows stay damaged.
        rows: Any = db.execute(f"SELECT rowid, {seed}, {column} FROM {table} WHERE {sound}")
        checksums = [(checksum(key, value), rowid) for rowid, key, value in rows]
        db.executemany(f"UPDATE {table} SET checksum = ? WHERE rowid = ?", checksums)


# For whatever has no constant value in an older database.
_FILLS: tuple[Callable[[apsw.Connection, Tables], None], ...] = (_add_checksums,)
