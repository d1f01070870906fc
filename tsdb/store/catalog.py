"""A database's collections, by name."""

from collections.abc import Callable
from typing import Any, TypeVar

import apsw

from tsdb.errors import DatabaseError, OperationalError, ProgrammingError
from tsdb.sqltext import quote_name
from tsdb.store import definition, views
from tsdb.store.collection import Collection
from tsdb.store.parts import annotations
from tsdb.store.schema import Tables
from tsdb.store.store import Store
from tsdb.store.values import KeyRange
from tsdb.store.versions import check_format

Result = TypeVar("Result")

_CATALOG = "SELECT key, name, definition, format, first_key, next_key FROM main.tsdb_catalog, main.tsdb_store"


class Catalog:
    """It keeps each `Collection` for as long as that exists, and with it whatever has been cached there."""

    def __init__(self, store: Store) -> None:
        self.store, self.db = store, store.db
        self._collections: dict[int, Collection] = {}

    def close(self) -> None:
        self._collections.clear()
        self.store.close()

    def collections(self) -> list[Collection]:
        return self._load(" ORDER BY name")

    def collection(self, name: object = None) -> Collection:
        """The collection of that name, or with None the only one."""
        if name is not None and not isinstance(name, str):
            raise ProgrammingError(f"collection must be a name, not {name!r:.40}")
        found = self._load(" LIMIT 2") if name is None else self._load(" WHERE name = ?", name)
        if len(found) == 1:
            return found[0]
        names = ", ".join(repr(collection.name) for collection in self.collections())
        if not names:
            problem = "the database has no collection" if name is None else f"no such collection: {name!r}"
            raise ProgrammingError(f"{problem}; make one with CREATE VIRTUAL TABLE ... USING tsdb()")
        problem = "name a collection" if name is None else f"no such collection: {name!r}"
        raise ProgrammingError(f"{problem}; the database has {names}")

    def collection_by_key(self, key: int) -> Collection:
        for collection in self._load(" WHERE key = ?", key):
            return collection
        raise OperationalError("the collection has been dropped")

    def _load(self, clause: str, *values: Any) -> list[Collection]:
        self.store.check_sound()
        try:
            rows: list[Any] = self.db.execute(_CATALOG + clause, values).fetchall()
        except apsw.SQLError:
            if not self.store.exists():
                return []
            raise
        found = []
        for key, name, text, version, first_key, next_key in rows:
            check_format(self.db.filename, version)
            if not isinstance(name, str):
                raise definition.damaged(name, "its name is not text")
            self.store.follow(first_key)
            self.store.values.check_holds(first_key, next_key)
            collection = self._collections.get(key)
            if collection is None or collection.definition != text:
                collection = self._collections[key] = Collection(self.store, key, name, text)
            collection.name = name
            found.append(collection)
        return found

    def create(
        self, name: str, settings: definition.Settings, columns: tuple[definition.Column, ...]
    ) -> Collection:
        if not self.collections():
            self.store.create()
        text = definition.to_json(settings, columns)
        self.db.execute(
            "INSERT INTO main.tsdb_catalog VALUES (NULL, ?1, ?2, ?3, ?3)", (name, text, self.store.token())
        )
        tables = Tables(self.db.last_insert_rowid())
        self.db.execute(tables.creation(columns, self.store.version()))
        self._show(name, tables)
        return self.collection(name)

    def add_column(self, collection: Collection, column: definition.Column) -> None:
        self.db.execute(collection.tables.column_addition(len(collection.columns), column))
        text = definition.to_json(collection.settings, (*collection.columns, column))
        self.db.execute("UPDATE main.tsdb_catalog SET definition = ? WHERE key = ?", (text, collection.key))
        self._show(collection.name, collection.tables)

    def _show(self, name: str, tables: Tables) -> None:
        if self.store.version() > 1:  # Format 1 gets its views as it is migrated.
            views.create_view(self.db, name, tables)

    def rename(self, collection: Collection, name: str) -> None:
        views.drop_view(self.db, collection.name)
        self.db.execute("UPDATE main.tsdb_catalog SET name = ? WHERE key = ?", (name, collection.key))
        self._show(name, collection.tables)
        if table := collection.annotations.table():
            self.db.execute(f"ALTER TABLE {table} RENAME TO {quote_name(name + annotations.SUFFIX)}")

    def key_of(self, name: str) -> int | None:
        """It asks nothing of the collection or its values, so that one can be dropped in any state."""
        self.store.check_sound()
        sql = "SELECT key FROM main.tsdb_catalog WHERE name = ?"
        return self.db.execute(sql, (name,)).get if self.store.exists() else None

    def drop(self, key: int) -> None:
        # A dropped table hears nothing of the commit, nor of a savepoint that brings it back.
        self.store.prepare_commit()
        self.store.generation += 1
        self.store.savepoint_opened()
        self.store.values.discard(self._key_ranges(key))
        name = self.db.execute("DELETE FROM main.tsdb_catalog WHERE key = ? RETURNING name", (key,)).get
        views.drop_view(self.db, str(name))
        for table in filter(None, [annotations.table_of(self.db, Tables(key)), *Tables(key).all]):
            self.db.execute(f"DROP TABLE IF EXISTS {table}")
        self._collections.pop(key, None)

    def _key_ranges(self, key: int) -> list[KeyRange]:
        """None if the collection or its values are damaged: what it lists may then be another's."""
        try:
            return self.collection_by_key(key).key_ranges()
        except OperationalError:
            raise
        except (DatabaseError, apsw.SQLError):
            return []

    def statement(self, collection: Collection, write: Callable[..., Result], *arguments: Any) -> Result:
        """Make a call one write to a collection, all or nothing, as if it were an SQL statement."""

        def enlist() -> None:
            """Have SQLite tell the table of the transaction's events."""
            self.db.execute(f"DELETE FROM main.{quote_name(collection.name)} WHERE 0")
            if self.collection(collection.name) is not collection:
                raise OperationalError(f"collection {collection.name!r} has just been dropped or altered")

        return self.store.atomically(enlist, lambda: write(*arguments))
