"""The SQLite half of the file format. docs/format.md explains each table."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.pages.format import TREE_DIMENSIONS
from tsdb.sqltext import BUILT_IN, quote_name
from tsdb.store.definition import Column

# A row's place is its page's key * PAGE_ROWS + its slot, or one of these.
RECORDING = 0
BUFFERED = -(2**30)  # As wide in SQLite as most places, so that flushing a row does not grow it.

NO_SIDECAR = 0  # The `first_key` of a database that is one file.

STORE_TABLES = """
CREATE TABLE tsdb_store(
    format INTEGER NOT NULL, uuid BLOB NOT NULL, first_key INTEGER NOT NULL, next_key INTEGER NOT NULL);
CREATE TABLE tsdb_dead(first INTEGER PRIMARY KEY, stop INTEGER NOT NULL, writer INTEGER, frame INTEGER);
CREATE TABLE tsdb_catalog(
    key INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE COLLATE NOCASE, definition TEXT NOT NULL,
    pages_stamp INTEGER NOT NULL, rows_stamp INTEGER NOT NULL)
"""

_VALUES_AT_ONCE = 2000


class AddedColumn(NamedTuple):
    name: str
    type: str
    before: str = "NULL"  # An SQL constant: its value in rows that format 1 wrote.

    def __str__(self) -> str:
        return f"{self.name} {self.type} DEFAULT {self.before}"


# What format 2 adds to each collection. Creation, migration, DROP and `Listing.readable` follow from these.
# Columns go last in their table, which may be the buffer, runs, pages or chunks.
ADDED_COLUMNS: dict[str, tuple[AddedColumn, ...]] = {
    "buffer": (AddedColumn("checksum", "INTEGER"),),
    "pages": (AddedColumn("plan", "BLOB"),),
    "chunks": (AddedColumn("length", "INTEGER"), AddedColumn("narrow", "INTEGER", "0")),
}
# Each new table's columns, and then its constraints.
ADDED_TABLES: dict[str, tuple[tuple[AddedColumn, ...], tuple[str, ...]]] = {
    "ledger": (
        (
            *(AddedColumn(name, "INTEGER") for name in ("id", "time", "head_checksum", "body_checksum")),
            *(AddedColumn(name, "BLOB") for name in ("head", "body")),
        ),
        ("UNIQUE(id, time)",),
    ),
    "facts": ((AddedColumn("name", "TEXT"), AddedColumn("value", "BLOB")), ("UNIQUE(name)",)),
}


class Tables:
    """The names of one collection's tables. They go by its key, so renaming it touches none."""

    def __init__(self, key: int) -> None:
        self.prefix = f"tsdb_{key:d}"
        parts = "rows", "buffer", "runs", "pages", "tree", "chunks"
        self.rows, self.buffer, self.runs, self.pages, self.tree, self.chunks = map(self.named, parts)
        self.all = [self.named(part) for part in (*parts, *ADDED_TABLES)]
        self.rows_name = f"{self.prefix}_rows"  # As SQLite gives it, in errors and in sqlite_sequence.
        # The rows whose ids are in a carray, in its order.
        listed = f"(SELECT value AS tsdb_id FROM {BUILT_IN}.carray(?))"
        self.chosen_rows = f"{listed} CROSS JOIN {self.rows} ON id = tsdb_id"
        ends = ", ".join(f"low{dimension}, high{dimension}" for dimension in range(TREE_DIMENSIONS))
        self.tree_creation = f"CREATE VIRTUAL TABLE {self.tree} USING rtree(key, {ends})"
        self.run_insertion = f"INSERT INTO {self.runs} VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self.tree_insertion = f"INSERT INTO {self.tree} VALUES (?{', ?' * 2 * TREE_DIMENSIONS})"

    def named(self, part: str) -> str:
        return f"main.{self.prefix}_{part}"

    def creation(self, columns: Sequence[Column], version: int) -> str:
        def added(part: str) -> str:
            return "".join(f", {column}" for column in ADDED_COLUMNS.get(part, ()) if version > 1)

        prefix = self.prefix
        declared = "".join(
            f", {quote_name(c.name)} {c.type}{' UNIQUE' * (c.index == 'unique')}" for c in columns
        )
        indexes = "".join(self._index(number, c) for number, c in enumerate(columns) if c.index == "indexed")
        return f"""
CREATE TABLE {self.rows}(
    id INTEGER PRIMARY KEY AUTOINCREMENT, tsdb_place INTEGER, tsdb_length INTEGER,
    tsdb_revision INTEGER{declared});
CREATE INDEX main.{prefix}_recordings ON {prefix}_rows(tsdb_length) WHERE tsdb_place = {RECORDING};{indexes}
CREATE TABLE {self.buffer}(
    arrival INTEGER PRIMARY KEY, id INTEGER UNIQUE, revision INTEGER, series BLOB{added("buffer")});
CREATE TABLE {self.runs}(
    first INTEGER PRIMARY KEY, stop INTEGER, class INTEGER, pages INTEGER, rows INTEGER, live INTEGER,
    bytes INTEGER, shapes TEXT{added("runs")});
CREATE TABLE {self.pages}(
    key INTEGER PRIMARY KEY, span INTEGER, length INTEGER, rows INTEGER, live BLOB, outline BLOB,
    checksums BLOB{added("pages")});
{self.tree_creation};
CREATE TABLE {self.chunks}(
    id INTEGER, start INTEGER, key INTEGER, checksum INTEGER, tail BLOB{added("chunks")}, UNIQUE(id, start));
{";".join(self._added_tables()) if version > 1 else ""}
"""

    def column_addition(self, number: int, column: Column) -> str:
        """ALTER TABLE takes no UNIQUE, so an index stands for that too."""
        addition = f"ALTER TABLE {self.rows} ADD COLUMN {quote_name(column.name)} {column.type};"
        return addition + (self._index(number, column) if column.index else "")

    def _index(self, number: int, column: Column) -> str:
        index = f"INDEX {self.named(f'by_{number}')} ON {self.rows_name}({quote_name(column.name)}"
        # With the place in it, an index alone tells a filtered search where its candidates lie.
        return f"CREATE UNIQUE {index});" if column.index == "unique" else f"CREATE {index}, tsdb_place);"

    def additions(self) -> Iterator[str]:
        """The statements that make format 1's tables format 2's."""
        for part, columns in ADDED_COLUMNS.items():
            yield from (f"ALTER TABLE {self.named(part)} ADD COLUMN {column}" for column in columns)
        yield from self._added_tables()

    def _added_tables(self) -> Iterator[str]:
        for part, (columns, constraints) in ADDED_TABLES.items():
            yield f"CREATE TABLE {self.named(part)}({', '.join([*map(str, columns), *constraints])})"


def insert_rows(db: apsw.Connection, head: str, columns: Sequence[Any], tail: str = "") -> None:
    """Run `head VALUES ... tail` over lists or arrays of equal length, many rows to a statement."""
    width, count = len(columns), len(columns[0])
    at_once, marks = max(1, _VALUES_AT_ONCE // width), f"({','.join('?' * width)})"
    for start in range(0, count, at_once):
        rows = min(at_once, count - start)
        values: list[Any] = [None] * (rows * width)
        for number, column in enumerate(columns):
            part = column[start : start + rows]
            values[number::width] = part.tolist() if isinstance(part, np.ndarray) else part
        db.execute(f"{head} VALUES {','.join([marks] * rows)} {tail}", values, can_cache=rows == at_once)


def select_integers(
    db: apsw.Connection, columns: str, source: str, values: Sequence[Any] = ()
) -> NDArray[np.int64]:
    """`SELECT columns FROM source`, one array row per column. Text is far quicker than rows.

    SQLite promises no order. But it feeds each row to all the aggregates at once, so the columns agree.
    """
    names = columns.split(", ")
    gathered = ", ".join(f"group_concat({name})" for name in names)
    (texts,) = db.execute(f"SELECT {gathered} FROM (SELECT {columns} FROM {source})", values).fetchall()
    return np.array([np.fromstring(text or "", np.int64, sep=",") for text in texts])  # type: ignore[arg-type]
