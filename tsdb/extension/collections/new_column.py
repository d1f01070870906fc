"""Adding a column, which SQLite's ALTER TABLE refuses to do to a virtual table.

Connecting to a collection may run no SQL, so its columns are read from its CREATE statement. That is
rewritten in the way that SQLite documents for changes of its own schema. The ALTER TABLE of the rows'
table then has this connection and all others read the schema again, as they do after a rollback of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import apsw

from tsdb.errors import NotSupportedError, ProgrammingError
from tsdb.extension.arguments import unquote
from tsdb.extension.collections.declaration import check_columns, parse_column
from tsdb.sqltext import quote_name, words_of
from tsdb.store.catalog import Catalog
from tsdb.store.collection import Collection
from tsdb.store.definition import Column


def checked_column(collection: Collection, declaration: object) -> Column:
    if not isinstance(declaration, str) or "\0" in declaration:
        raise ProgrammingError(f"a column is given as text, such as 'note TEXT', not {declaration!r:.40}")
    column = parse_column(declaration.strip())
    if any(column.name.lower() == other.name.lower() for other in collection.columns):
        raise ProgrammingError(f"collection {collection.name!r} has a column {column.name!r} already")
    check_columns(collection.settings, (*collection.columns, column))
    return column


def add_column(catalog: Catalog, collection: Collection, column: Column) -> None:
    """Call this within a write."""
    db, row = catalog.db, "type = 'table' AND name = ? COLLATE NOCASE"
    created = db.execute(f"SELECT sql FROM main.sqlite_schema WHERE {row}", (collection.name,)).get
    declared = " ".join(filter(None, [quote_name(column.name), column.type, column.index.upper()]))
    with _writable_schema(db):
        sql = _with_argument(created, f"ADD COLUMN {declared}")
        db.execute(f"UPDATE main.sqlite_schema SET sql = ? WHERE {row}", (sql, collection.name))
    catalog.add_column(collection, column)


def refuse_if_a_trigger_may_ask(db: apsw.Connection, table: str) -> None:
    """A trigger's statement holds the schema that this would free, and someone else's file may have one.

    SQLite does not say who is inserting. But only an INSERT that lists the command column can set it.
    """
    commands = {table.lower(), "tsdb_command"}
    triggers = "SELECT name, sql FROM {}.sqlite_schema WHERE type = 'trigger'"
    found: list[Any] = db.execute(f"{triggers.format('main')} UNION ALL {triggers.format('temp')}").fetchall()
    for name, sql in found:
        if any(table.lower() in target and listed & commands for target, listed in _inserts(sql)):
            raise NotSupportedError(
                f"the trigger {name!r} gives {table!r} commands, and a trigger must not add a column; "
                "drop it for now, or use con.add_column"
            )


def _inserts(sql: str) -> Iterator[tuple[set[str], set[str]]]:
    """For each INTO, the names from there to the next bracket, and those within the brackets."""
    target: set[str] = set()
    listed: set[str] = set()
    reading = None
    for word in words_of(sql):
        if word == "into":
            reading = target = set()
        elif word == "(" and reading is target:
            reading = listed = set()
        elif word == ")" and reading is listed:
            yield target, listed
            reading = None
        elif reading is not None:
            reading.add(unquote(word))


def _with_argument(created: str, argument: str) -> str:
    """SQLite keeps the statement up to its last token, which is a bracket unless it has no arguments."""
    if not created.endswith(")"):
        return f"{created}({argument})"
    return f"{created[:-1]}{'' if words_of(created)[-2] == '(' else ', '}{argument})"


@contextmanager
def _writable_schema(db: apsw.Connection) -> Iterator[None]:
    wanted = {apsw.SQLITE_DBCONFIG_DEFENSIVE: 0, apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA: 1}
    before = {setting: db.config(setting, -1) for setting in wanted}
    try:
        for setting, value in wanted.items():
            db.config(setting, value)
        yield
    finally:
        for setting, value in before.items():
            db.config(setting, value)
