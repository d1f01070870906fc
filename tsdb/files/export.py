"""A collection written to a file that `load` reads back, or to a plain SQLite database."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import apsw
import numpy as np

from tsdb.dbapi.connection import Connection
from tsdb.errors import DataError, ProgrammingError
from tsdb.files.writing.parquet import write_parquet
from tsdb.files.writing.rows import MOST_PADDED, Rows
from tsdb.files.writing.text import write_text
from tsdb.series import pack
from tsdb.sqltext import quote_name

_LONG_SUFFIXES = (".csv", ".tsv", ".parquet")
SUFFIXES = (*_LONG_SUFFIXES, ".npy", ".sqlite")
_WAIT_MILLISECONDS = 5000


class Export:
    """A collection's rows. Use it inside a transaction, so that they all come from one moment."""

    def __init__(
        self, con: Connection, collection: str, where: str | None = None, long: bool = False
    ) -> None:
        self._rows = rows = Rows(con, collection, where, long)
        self.count = rows.count
        if long and not rows.settings.timed:
            raise ProgrammingError(f"--long needs times, and {rows.table} is not a timed collection")

    def save(self, path: Path) -> None:
        """Write the format that the name ends with. A failure leaves any file of that name as it was."""
        suffix = path.suffix.lower()
        if suffix not in (known := _LONG_SUFFIXES if self._rows.long else SUFFIXES):
            raise ProgrammingError(f"{path} must end with {', '.join(known)}")
        path.parent.stat()
        if suffix == ".sqlite" and path.exists():
            return self._sqlite(path.absolute())
        with TemporaryDirectory(prefix=".tsdb-", dir=path.parent) as scratch:
            draft = Path(scratch, "draft" + suffix).absolute()
            if suffix == ".npy":
                self._npy(draft)
            elif suffix == ".parquet":
                write_parquet(self._rows, draft)
            elif suffix == ".sqlite":
                self._sqlite(draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    self.write_text(file, "\t" if suffix == ".tsv" else ",")
            os.replace(draft, path)

    def write_text(self, file: TextIO, delimiter: str = ",") -> None:
        write_text(self._rows, file, delimiter)

    def _npy(self, path: Path) -> None:
        rows, channels = self._rows, self._rows.settings.channels
        if rows.is_too_ragged:
            raise DataError(
                f"padding {rows.count:,} series to the longest's {rows.longest:,} points would make them "
                f"over {MOST_PADDED} times as large; export as .parquet, or pick rows with --where"
            )
        shape = (rows.count, rows.longest, channels)[: 2 + (channels > 1)]
        array = np.lib.format.open_memmap(path, "w+", rows.settings.dtype, shape)
        for row, (_, series) in zip(array, self._each()):
            row[: len(series)], row[len(series) :] = series, np.nan
        array.flush()

    def _sqlite(self, path: Path) -> None:
        """One ordinary table, with the series as JSON. The database's other tables stay."""
        table, own = (
            quote_name(self._rows.table),
            [f"{quote_name(c.name)} {c.type}" for c in self._rows.columns],
        )
        rows = (
            [
                *(pack(cell) if isinstance(cell, np.ndarray) else cell for cell in cells),
                json.dumps(series.tolist()),
            ]
            for cells, series in self._each()
        )
        with closing(apsw.Connection(str(path))) as db:
            db.set_busy_timeout(_WAIT_MILLISECONDS)
            if db.table_exists("main", "tsdb_store"):
                raise ProgrammingError(f"{path} is a tsdb database; export to a plain one, or use backup")
            with db:
                db.execute(f"DROP TABLE IF EXISTS {table}")
                db.execute(
                    f"CREATE TABLE {table}({', '.join(['id INTEGER PRIMARY KEY', *own, 'series TEXT'])})"
                )
                db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(self._rows.names)})", rows)

    def _each(self) -> Iterator[tuple[Any, Any]]:
        """Each row's cells, and its series."""
        return (row for part in self._rows.parts() for row in zip(part.cells, part.series()))
