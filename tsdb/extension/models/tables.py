"""A virtual table module for each kind of model: CREATE fits and stores one, and SELECT applies it."""

import inspect
import re
from typing import Any

import apsw
import numpy as np

from tsdb.errors import NotSupportedError, OperationalError, ProgrammingError
from tsdb.extension.arguments import NAME, split_options, unquote
from tsdb.extension.collections.declaration import check_table_name
from tsdb.extension.models.cursor import ModelCursor, choose
from tsdb.extension.models.fitted import Fitted
from tsdb.extension.models.fitting import fit, save
from tsdb.extension.models.open_models import OpenModels
from tsdb.extension.models.selection import matching
from tsdb.extension.session import Session
from tsdb.mining.kinds import KINDS, Fit, ModelKind, kind_of
from tsdb.sqltext import quote_name
from tsdb.store import models
from tsdb.store.definition import literal

_INHERITED = "band", "normalize"  # Options that default to the collection's.


def create_modules(open_models: OpenModels) -> None:
    for kind in KINDS.values():
        module: Any = _Module(open_models, kind)
        open_models.session.db.create_module(kind.name, module, use_bestindex_object=True)


def create_fitted(session: Session, name: str, collection: str | None, model: Fit) -> None:
    """Make a model that was fitted elsewhere into the table `name`."""
    with session.db:
        if models.find(session.db, name):
            raise OperationalError(f"the model {name!r} already exists")
        source = session.catalog.collection(collection)
        is_of_others = model.rows > source.count()  # Deleting here then changes nothing.
        save(session.db, name, source, model, None, np.empty(0, np.int64) if is_of_others else None)
        kind = kind_of(model.options).name
        given = {key: value for key, value in vars(model.options).items() if value is not None}
        options = [f"{key}={literal(value)}" for key, value in given.items()]
        arguments = ", ".join([quote_name(source.name), *options])
        session.db.execute(f"CREATE VIRTUAL TABLE main.{quote_name(name)} USING {kind}({arguments})")


class _Module:
    def __init__(self, open_models: OpenModels, kind: ModelKind) -> None:
        self.open_models, self.kind = open_models, kind

    def Create(
        self, db: apsw.Connection, module: str, schema: str, name: str, *arguments: str
    ) -> tuple[str, Any]:
        _require_main(schema, name)
        check_table_name(name)
        last_rowid = db.last_insert_rowid()
        if not models.find(db, name):  # Or else create_fitted has just stored it.
            self._fit(name, arguments)
        if self.kind.stores_vectors:
            self.open_models.with_vectors(name, self.kind).store_vectors()
        db.set_last_insert_rowid(last_rowid)
        return self.Connect(db, module, schema, name)

    def Connect(self, db: apsw.Connection, _: str, schema: str, name: str, *__: str) -> tuple[str, Any]:
        db.vtab_config(apsw.SQLITE_VTAB_INNOCUOUS)
        types = {"id": "INTEGER", **self.kind.columns}
        columns = ", ".join(f"{column} {type}" for column, type in types.items())
        if self.kind.stores_vectors and name.lower() not in types:
            columns += f", {quote_name(name)} HIDDEN"  # For commands, as in FTS5.
        return f"CREATE TABLE x({columns})", _Table(self.open_models, self.kind, schema, name)

    def _fit(self, name: str, arguments: tuple[str, ...]) -> None:
        session = self.open_models.session
        known = inspect.signature(self.kind.options).parameters
        plain, given = split_options(arguments, [*known, "where", "collection"])
        named = [unquote(token) for token in plain if re.fullmatch(NAME, token)]
        if len(named) < len(plain) or len(plain) + ("collection" in given) > 1:
            raise ProgrammingError(
                f"{self.kind.name} takes a collection and then name=value options, not {plain[-1]}"
            )
        collection = session.catalog.collection(named[0] if named else given.pop("collection", None))
        where = given.pop("where", None)
        inherited = {name: getattr(collection.settings, name) for name in _INHERITED if name in known}
        options = self.kind.options.parse(**inherited | given)
        ids = None if where is None else matching(collection, where)
        if not self.kind.any_lengths:
            collection.shape()  # The rows that it is not fitted on must go through it too.
        save(session.db, name, collection, fit(collection, options, ids, session.runner), where, ids)


def _require_main(schema: str, name: str) -> None:
    if schema != "main":
        raise NotSupportedError(f"the model {name!r} is in {schema!r}; models work only in the main database")


class _Table:
    def __init__(self, open_models: OpenModels, kind: ModelKind, schema: str, name: str) -> None:
        self._open_models, self._kind, self._schema, self._name = open_models, kind, schema, name
        self.db = open_models.session.db

    def fitted(self) -> Fitted[Any]:
        _require_main(self._schema, self._name)
        return self._open_models.get(self._name, self._kind)

    def BestIndexObject(self, plan: apsw.IndexInfo) -> bool:
        return choose(plan)

    def Open(self) -> ModelCursor:
        return ModelCursor(self.fitted)

    def UpdateInsertRow(self, _: int | None, values: tuple[Any, ...]) -> int:
        unset = (None,) * (1 + len(self._kind.columns))
        if values != (*unset, "refresh"):  # Only a table with a command column has so many.
            self._refuse()
        _require_main(self._schema, self._name)
        last_rowid = self.db.last_insert_rowid()
        self._open_models.with_vectors(self._name, self._kind).store_vectors()
        return last_rowid

    def _refuse(self, *_: Any) -> None:
        raise ProgrammingError(f"the model {self._name!r} is read-only: its rows follow its collection's")

    UpdateChangeRow = UpdateDeleteRow = _refuse

    def Rename(self, name: str) -> None:
        _require_main(self._schema, self._name)
        check_table_name(name)
        models.rename(self.db, self._name, name)

    def Destroy(self) -> None:
        _require_main(self._schema, self._name)
        if entry := models.find(self.db, self._name):
            models.remove(self.db, entry.key)

    def Disconnect(self) -> None:
        pass
