"""The table `tsdb_values`, which holds each value in pieces.

SQLite reaches a byte of a BLOB only through all the disk pages before it, so one row for each value
would make a single series as dear to read as its whole page.
"""

from collections.abc import Iterable
from typing import Any

import apsw

from tsdb.errors import DatabaseError
from tsdb.store.values import KeyRange

PIECE_BYTES = 32 << 10
_PIECE_BITS = 16  # A row's id is its value's key, and then its own number: room for more than a BLOB's 1 GB.
KEY_LIMIT = 1 << (63 - _PIECE_BITS)

# `writer` is random, and tells a value from one that had its key in a transaction that was rolled back.
CREATION = "CREATE TABLE main.tsdb_values(id INTEGER PRIMARY KEY, writer INTEGER, piece BLOB)"


class Pieces:
    def __init__(self, db: apsw.Connection) -> None:
        self._db = db

    def damaged(self, how: str) -> DatabaseError:
        return DatabaseError(f"{self._db.filename or 'the database'} is damaged: {how}")

    def write(self, key: int, writer: int, value: Any) -> None:
        data, first = memoryview(value).cast("B"), self._first_id(key)
        starts = enumerate(range(0, len(data), PIECE_BYTES))
        rows = ((first + number, writer, data[start : start + PIECE_BYTES]) for number, start in starts)
        try:
            self._db.executemany("INSERT INTO main.tsdb_values VALUES (?, ?, ?)", rows)
        except apsw.ConstraintError:
            raise self.damaged(f"key {key} is claimed twice") from None

    def read_into(self, target: memoryview, key: int, offset: int = 0) -> None:
        """Fill `target` with a value's bytes from `offset` on."""
        number, skipped = divmod(offset, PIECE_BYTES)
        row = self._first_id(key) + number
        try:
            with self._db.blob_open("main", "tsdb_values", "piece", row, False) as blob:
                blob.seek(skipped)
                blob.read_into(target[: PIECE_BYTES - skipped])
                for start in range(PIECE_BYTES - skipped, len(target), PIECE_BYTES):
                    blob.reopen(row := row + 1)
                    blob.read_into(target[start : start + PIECE_BYTES])
        except (apsw.SQLError, ValueError):
            raise self.damaged(f"value {key} is missing or cut short") from None

    def writer_of(self, key: int) -> Any:
        """None if there is no such value."""
        sql = "SELECT writer FROM main.tsdb_values WHERE id = ?"
        return self._db.execute(sql, (self._first_id(key),)).get

    def keys(self) -> set[int]:
        return {row >> _PIECE_BITS for (row,) in self._db.execute("SELECT id FROM main.tsdb_values")}

    def delete(self, ranges: Iterable[KeyRange]) -> None:
        ids = [(first << _PIECE_BITS, stop << _PIECE_BITS) for first, stop in ranges if stop < KEY_LIMIT]
        self._db.executemany("DELETE FROM main.tsdb_values WHERE id >= ? AND id < ?", ids)

    def _first_id(self, key: int) -> int:
        if not 0 < key < KEY_LIMIT:
            raise self.damaged(f"{key} is no value's key")
        return key << _PIECE_BITS
