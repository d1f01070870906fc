"""The `sqlite+tsdb://` dialect for SQLAlchemy, and a column type for series."""

import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from sqlalchemy import URL, Connection, exc, util
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.types import UserDefinedType

import tsdb
from tsdb.series import as_series, squeezed
from tsdb.sqltext import quote_text

_URL_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "readonly": util.asbool,
    "timeout": float,
    "threads": int,
    "single_file": util.asbool,
    "immutable": util.asbool,
}


class Series(UserDefinedType[Any]):
    """A series, given as an array or list and read as a read-only array."""

    cache_ok = True
    hashable = False

    def get_col_spec(self, **_: Any) -> str:
        return "SERIES"

    def bind_processor(self, dialect: Any) -> Callable[[Any], bytes | None]:
        return lambda value: None if value is None else tsdb.pack(value)

    def result_processor(self, dialect: Any, coltype: Any) -> Callable[[Any], Any]:
        return _frozen

    def literal_processor(self, dialect: Any) -> Callable[[Any], str]:
        return lambda value: f"ts({quote_text(json.dumps(squeezed(as_series(value)).tolist()))})"

    def compare_values(self, x: Any, y: Any) -> bool:
        return np.array_equal(x, y)

    def coerce_compared_value(self, op: Any, value: Any) -> "Series":
        return self

    @property
    def python_type(self) -> type:
        return np.ndarray


def _frozen(value: Any) -> Any:
    """The ORM cannot notice an edit in place, not even `+=`, and would commit without it."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


class Dialect(SQLiteDialect_pysqlite):
    driver = "tsdb"
    supports_statement_cache = True
    ischema_names = {**SQLiteDialect_pysqlite.ischema_names, "SERIES": Series}  # noqa: RUF012

    # A virtual table has no RETURNING, so SQLAlchemy must not choose it unasked.
    insert_returning = update_returning = delete_returning = False

    @classmethod
    def import_dbapi(cls) -> Any:
        return tsdb

    def create_connect_args(self, url: URL) -> tuple[list[str], dict[str, Any]]:
        if url.username or url.password or url.host or url.port:
            raise exc.ArgumentError("a tsdb URL is sqlite+tsdb:///relative.db or sqlite+tsdb:////absolute.db")
        if unknown := sorted(url.query.keys() - _URL_OPTIONS.keys()):
            raise exc.ArgumentError(
                f"unknown option {unknown[0]!r}; the options are {', '.join(_URL_OPTIONS)}"
            )
        path = os.path.abspath(url.database) if url.database and url.database != ":memory:" else ":memory:"
        return [path], {name: _URL_OPTIONS[name](value) for name, value in url.query.items()}

    def is_disconnect(self, e: Any, connection: Any, cursor: Any) -> bool:
        return isinstance(e, tsdb.ProgrammingError) and connection is not None and connection.closed

    def get_table_names(self, connection: Connection, *arguments: Any, **options: Any) -> list[str]:
        """Without tsdb's own tables, which `drop_all` would otherwise drop."""
        names = super().get_table_names(connection, *arguments, **options)
        return [name for name in names if not name.startswith("tsdb_")]

    def get_view_names(self, connection: Connection, *arguments: Any, **options: Any) -> list[str]:
        names = super().get_view_names(connection, *arguments, **options)
        return [name for name in names if not name.startswith("tsdb_")]

    def get_pk_constraint(
        self, connection: Connection, table_name: str, *arguments: Any, **options: Any
    ) -> Any:
        """A virtual table declares no key, but the ORM needs one."""
        if self.has_table(connection, "tsdb_catalog"):
            found = connection.exec_driver_sql("SELECT 1 FROM tsdb_catalog WHERE name = ?", (table_name,))
            if found.first():
                return {"name": None, "constrained_columns": ["id"]}
        return super().get_pk_constraint(connection, table_name, *arguments, **options)
