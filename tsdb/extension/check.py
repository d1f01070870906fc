"""The table function `tsdb_check`: the store's own checks, and those of the virtual tables and models."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from tsdb.extension.models.fitting import checked_parts
from tsdb.extension.session import Session
from tsdb.extension.table_function import create_table_function
from tsdb.mining.kinds import KINDS
from tsdb.sqltext import quote_name
from tsdb.store import models
from tsdb.store.upkeep import check

_OUR_MODULE = re.compile(rf"\bUSING\s+\W?({'|'.join(['tsdb', *KINDS])})\b", re.IGNORECASE)


def register(session: Session) -> None:
    def problems() -> list[tuple[str | None, str]]:
        return check.problems(session.catalog, _checks(session))

    create_table_function(session.db, "tsdb_check", "collection, problem", problems)


def _checks(session: Session) -> Iterator[check.Check]:
    sql = "SELECT name, sql FROM main.sqlite_schema WHERE type = 'table' AND rootpage = 0"
    virtual: list[Any] = session.db.execute(sql).fetchall()
    for name, creation in virtual:
        if module := _OUR_MODULE.search(creation):
            yield partial(_table, session, name, module[1].lower())
    for entry in models.entries(session.db):
        if entry.kind in KINDS:  # A later version may have stored another.
            yield partial(_model, session, entry)


def _table(session: Session, name: str, module: str) -> Iterator[str]:
    if module in KINDS:
        if not (entry := models.find(session.db, name)) or entry.kind != module:
            yield f"the model {name!r} has a table, but is not stored"
    elif session.catalog.key_of(name) is None:
        yield f"collection {name!r} has a table, but is not in the catalog"
    else:  # Opening it compares its declaration with the catalog's.
        session.db.execute(f"SELECT 1 FROM main.{quote_name(name)} LIMIT 1").fetchall()


def _model(session: Session, entry: models.StoredModel) -> Iterator[str]:
    _, sizes, _ = checked_parts(session.db, entry)
    for _ in models.vector_chunks(session.db, entry, sizes.get("dims", 0)):
        session.runner.poll()
    if entry.collection not in [collection.key for collection in session.catalog.collections()]:
        yield f"the model {entry.name!r} has no collection"
