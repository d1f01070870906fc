"""What a timed row's points leave out of the readings that made them, in entries that `tsdb.readings` writes.

Entries go by time and not by position, so cutting the start of a row moves none. Each has a short head,
which is enough to find one's way, and a body.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from tsdb.store.parts.listing import Listing
from tsdb.store.values import checksum

NEVER = 2**63 - 1


class Entry(NamedTuple):
    time: int  # Of its first reading.
    head: bytes
    body: bytes


class Ledger:
    """Only `problems` may be called before a write has begun, which brings the table with format 2."""

    def __init__(self, listing: Listing) -> None:
        self._listing, self._db = listing, listing.db

    @cached_property
    def _table(self) -> str:
        return self._listing.tables.named("ledger")

    def head_after(self, row: int, time: int) -> bytes | None:
        return self._head(row, "time > ? ORDER BY time", time)

    def head_before(self, row: int, time: int) -> bytes | None:
        return self._head(row, "time < ? ORDER BY time DESC", time)

    def _head(self, row: int, condition: str, time: int) -> bytes | None:
        sql = f"SELECT time, head, head_checksum FROM {self._table} WHERE id = ? AND {condition} LIMIT 1"
        found: list[Any] = self._db.execute(sql, (row, time)).fetchall()
        self._listing.verify(found, f"the ledger of row {row}")
        return found[0][1] if found else None

    def body(self, row: int, time: int) -> bytes:
        sql = f"SELECT time, body, body_checksum FROM {self._table} WHERE id = ? AND time = ?"
        found: list[Any] = self._db.execute(sql, (row, time)).fetchall()
        self._listing.verify(found or [(time, None, None)], f"the ledger of row {row}")
        return found[0][1]

    def add(self, entries: Iterable[tuple[int, Entry]]) -> None:
        rows = [
            (row, time, checksum(time, head), checksum(time, body), head, body)
            for row, (time, head, body) in entries
        ]
        self._db.executemany(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._tally(len(rows))

    def remove(self, row: int, since: int = -NEVER, until: int = NEVER) -> None:
        if self._listing.settings.timed:
            sql = f"DELETE FROM {self._table} WHERE id = ? AND time >= ? AND time < ?"
            self._db.execute(sql, (row, since, until))
            self._tally(-self._db.changes())

    def _tally(self, change: int) -> None:
        """A row need have no entries, so only their number can show that one has been lost."""
        if change:
            self._db.execute(
                f"INSERT INTO {self._listing.tables.named('facts')} VALUES ('entries', ?1) "
                "ON CONFLICT (name) DO UPDATE SET value = value + ?1",
                (change,),
            )

    def renumber(self, row: int, new_row: int) -> None:
        self._db.execute(f"UPDATE {self._table} SET id = ? WHERE id = ?", (new_row, row))

    def problems(self) -> Iterator[str]:
        table = self._listing.readable("ledger")
        count, expected = self._db.execute(f"SELECT count(*) FROM {table}").get, self._listing.fact("entries")
        if count != (expected or 0):
            yield f"its ledger has {count} entries, and should have {expected or 0!r:.40}"
        strays = self._db.execute(f"SELECT id FROM {table} EXCEPT SELECT id FROM {self._listing.tables.rows}")
        yield from (f"its ledger has readings of row {row}, which does not exist" for (row,) in strays)
        sql = f"SELECT id, time, head, head_checksum, body, body_checksum FROM {table}"
        for row, time, *parts in self._db.execute(sql):
            self._listing.verify([(time, *parts[:2]), (time, *parts[2:])], f"the ledger of row {row}")
            self._listing.store.runner.poll()
