"""The ordinary table of marks on a timed collection's points, which follows its rows as they change.

A table is a collection's only while it has that collection's indexes, so a user's own is never touched.
"""

from collections.abc import Iterable
from typing import Any

from tsdb.clock import Clock
from tsdb.sqltext import quote_name
from tsdb.store.parts.listing import Listing
from tsdb.store.schema import Tables

SUFFIX = "_annotations"

Place = tuple[int | None, int | None]  # A row and a position in it. Both are NULL for a mark in a gap.


def table_of(db: Any, tables: Tables) -> str | None:
    """Quoted, if the collection has one."""
    sql = "SELECT tbl_name FROM main.sqlite_schema WHERE name = ? AND type = 'index'"
    name = db.execute(sql, (f"{tables.prefix}_marks_by_place",)).get
    return name and f"main.{quote_name(name)}"


class Annotations:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._db = listing, listing.db

    def table(self) -> str | None:
        return table_of(self._db, self._listing.tables) if self._listing.settings.timed else None

    def adopt(self, name: str) -> None:
        """Make this the collection's table, in place of any other."""
        if self.table() != f"main.{quote_name(name)}":
            for part, columns in ("marks_by_place", "id, position"), ("marks_by_source", "source"):
                index = self._listing.tables.named(part)
                self._db.execute(f"DROP INDEX IF EXISTS {index}")
                self._db.execute(f"CREATE INDEX {index} ON {quote_name(name)}({columns})")

    def remove(self, row: int) -> None:
        """Those in a recording's gaps go with its last row."""
        if table := self.table():
            gone = set(self._db.execute(f"DELETE FROM {table} WHERE id = ? RETURNING source", (row,)))
            others = f"SELECT 1 FROM {table} WHERE source = ?1 AND id IS NOT NULL"
            self._db.executemany(f"DELETE FROM {table} WHERE source = ?1 AND NOT EXISTS ({others})", gone)

    def renumber(self, row: int, new_row: int) -> None:
        if table := self.table():
            self._db.execute(f"UPDATE {table} SET id = ? WHERE id = ?", (new_row, row))

    def retime(self, row: int) -> None:
        """Give a row's marks the times of their points, once its clock has been set by hand."""
        if table := self.table():
            sql = f"SELECT first_time, step FROM {self._listing.tables.rows} WHERE id = ?"
            clock = Clock.of(*self._db.execute(sql, (row,)).get)
            sql = f"SELECT rowid, position FROM {table} WHERE id = ? AND typeof(position) = 'integer'"
            marks: list[Any] = self._db.execute(sql, (row,)).fetchall()
            times = [(clock.text(position), mark) for mark, position in marks]
            self._db.executemany(f"UPDATE {table} SET time = ? WHERE rowid = ?", times)

    def cut(self, row: int, points: int) -> None:
        """Follow a row that loses its first points."""
        if table := self.table():
            self._db.execute(f"DELETE FROM {table} WHERE id = ? AND position < ?", (row, points))
            self._db.execute(f"UPDATE {table} SET position = position - ? WHERE id = ?", (points, row))

    def remove_unplaced(self, before: str) -> None:
        if table := self.table():
            self._db.execute(f"DELETE FROM {table} WHERE id IS NULL AND time < ?", (before,))

    def lift(self, row: int, start: int) -> list[Any]:
        """Take a row's marks off its points from `start` on. It returns the rowid and time of each."""
        if not (table := self.table()):
            return []
        lifted = "id = ? AND position >= ? AND time IS NOT NULL"
        sql = f"UPDATE {table} SET id = NULL, position = NULL WHERE {lifted} RETURNING rowid, time"
        return self._db.execute(sql, (row, start)).fetchall()

    def put(self, marks: Iterable[int], places: Iterable[Place]) -> None:
        values = [(*place, mark) for mark, place in zip(marks, places)]
        self._db.executemany(f"UPDATE {self.table()} SET id = ?, position = ? WHERE rowid = ?", values)
