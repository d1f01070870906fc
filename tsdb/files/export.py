"""A collection written to a file that `load` reads back, or to a plain SQLite database."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import apsw
import nanoarrow as na
import numpy as np

from tsdb.clock import Clock
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import find_collection, in_collection, runner_of
from tsdb.errors import DataError, ProgrammingError
from tsdb.files.duck import MEMORY, open_duckdb
from tsdb.files.parsing.cells import csv_cell
from tsdb.series import Series, pack
from tsdb.sqltext import quote_name, quote_text
from tsdb.store.definition import TIME_COLUMNS

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy", ".sqlite")
_SPREADSHEET_COLUMNS = 16_000
# One long row among many short ones would fill the disk with padding.
_FREE_PADDING, _MOST_PADDED = 10**7, 100
_WAIT_MILLISECONDS = 5000
_LINES_AT_ONCE = 1 << 16
_VALUES_AT_ONCE = 1 << 21
_PARQUET_TYPES: dict[str, tuple[Any, Any]] = {"integer": (na.int64(), int)}
_PARQUET_TYPES |= dict.fromkeys(["real", "integer,real", "real,integer"], (na.float64(), float))


class Export:
    """A collection's rows. Use it inside a transaction, so that they all come from one moment."""

    def __init__(
        self, con: Connection, collection: str, where: str | None = None, long: bool = False
    ) -> None:
        self._con, self._long = con, long
        found = find_collection(con, collection)
        self.settings = found.settings
        self._table, self._columns = found.name, found.columns
        self._names = ["id", *(column.name for column in found.columns)]
        self._from = f"FROM {quote_name(found.name)} WHERE ({where or 1}\n)"
        ids = np.array([id for (id,) in con.execute(f"SELECT id {self._from}")], np.int64)
        self.count = len(ids)
        lengths = in_collection(con, found.name, lambda rows: rows.gather("tsdb_length", np.sort(ids))[1])
        self._longest = int(lengths.max(initial=0))
        padded = self.count * self._longest
        self._is_too_ragged = padded > _FREE_PADDING + _MOST_PADDED * int(lengths.sum())
        if long and not self.settings.timed:
            raise ProgrammingError(f"--long needs times, and {found.name} is not a timed collection")

    def save(self, path: Path) -> None:
        """Write the format that the name ends with. A failure leaves any file of that name as it was."""
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES[: 2 if self._long else None]:
            raise ProgrammingError(f"{path} must end with {', '.join(SUFFIXES[: 2 if self._long else None])}")
        path.parent.stat()
        if suffix == ".sqlite" and path.exists():
            return self._sqlite(path.absolute())
        with TemporaryDirectory(prefix=".tsdb-", dir=path.parent) as scratch:
            draft = Path(scratch, "draft" + suffix).absolute()
            if suffix == ".npy":
                self._npy(draft)
            elif suffix == ".parquet":
                self._parquet(draft)
            elif suffix == ".sqlite":
                self._sqlite(draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    self.write_text(file, "\t" if suffix == ".tsv" else ",")
            os.replace(draft, path)

    def write_text(self, file: TextIO, delimiter: str = ",") -> None:
        if self._long:
            return self._readings(file, delimiter)
        spread = self.settings.channels == 1 and 1 < self._longest <= _SPREADSHEET_COLUMNS
        spread = spread and not self._is_too_ragged
        names = self._names + ([f"t{at}" for at in range(self._longest)] if spread else ["series"])
        file.write(_line(names, delimiter) + "\n")
        for *cells, series in self._rows(self._names):
            if spread:
                values = delimiter.join(map(repr, series.tolist())) + delimiter * (
                    self._longest - len(series)
                )
            else:
                values = csv_cell(series)
            file.write(f"{_line(cells, delimiter)}{delimiter}{values}\n")

    def _readings(self, file: TextIO, delimiter: str) -> None:
        channels = self.settings.channels
        values = ["value"] if channels == 1 else [f"value_{at}" for at in range(channels)]
        timing = [column.name for column in TIME_COLUMNS]
        names = [name for name in self._names if name not in timing]
        file.write(_line([*names, "time", *values], delimiter) + "\n")
        for *cells, first_time, step, series in self._rows(names + timing):
            start, clock = _line(cells, delimiter), Clock.of(first_time, step)
            for at in range(0, len(series), _LINES_AT_ONCE):
                part = series[at : at + _LINES_AT_ONCE].reshape(-1, channels)
                times = clock.moments(np.arange(at, at + len(part))).astype("datetime64[us]").tolist()
                for time, reading in zip(times, part.tolist()):
                    file.write(delimiter.join([start, str(time), *map(repr, reading)]) + "\n")

    def _npy(self, path: Path) -> None:
        if self._is_too_ragged:
            raise DataError(
                f"padding {self.count:,} series to the longest's {self._longest:,} points would make them "
                f"over {_MOST_PADDED} times as large; export as .parquet, or pick rows with --where"
            )
        shape = (self.count, self._longest, self.settings.channels)[: 2 + (self.settings.channels > 1)]
        array = np.lib.format.open_memmap(path, "w+", self.settings.dtype, shape)
        for row, (*_, series) in zip(array, self._rows(self._names)):
            row[: len(series)], row[len(series) :] = series, np.nan
        array.flush()

    def _sqlite(self, path: Path) -> None:
        """One ordinary table, with the series as JSON. The database's other tables stay."""
        table, own = quote_name(self._table), [f"{quote_name(c.name)} {c.type}" for c in self._columns]
        rows = (
            [
                *(pack(cell) if isinstance(cell, np.ndarray) else cell for cell in cells),
                json.dumps(series.tolist()),
            ]
            for *cells, series in self._rows(self._names)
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
                db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(self._names)})", rows)

    def _parquet(self, path: Path) -> None:
        """Only this thread may read the database, so the rows wait in a table that DuckDB can spill."""
        kinds = [f"group_concat(DISTINCT nullif(typeof({quote_name(n)}), 'null'))" for n in self._names]
        found = self._con.execute(f"SELECT {', '.join(kinds)} {self._from}").fetchone()
        types = [_PARQUET_TYPES.get(kind, (na.string(), _text)) for kind in found]
        size = max(1, self._longest * self.settings.channels)
        rows, at_once = self._rows(self._names), max(1, _VALUES_AT_ONCE // size)
        with open_duckdb(path.parent, runner_of(self._con).threads, MEMORY + 64 * size) as duck:
            statement = "CREATE TABLE waiting AS FROM part"
            while (part := list(islice(rows, at_once))) or statement.startswith("CREATE"):
                columns = {
                    name: na.c_array([None if row[at] is None else cast(row[at]) for row in part], kind)
                    for at, (name, (kind, cast)) in enumerate(zip(self._names, types))
                } | {"series": self._arrow_series([series for *_, series in part])}
                schema = na.struct({name: column.schema for name, column in columns.items()})
                table = na.c_array_from_buffers(schema, len(part), [None], children=columns.values())
                duck.register("part", na.ArrayStream(table)).execute(statement)
                statement = "INSERT INTO waiting FROM part"
            duck.execute(f"COPY waiting TO {quote_text(str(path))} (ROW_GROUP_SIZE {max(2048, at_once)})")

    def _arrow_series(self, series: list[Series]) -> Any:
        """A list for each series, of values or, with several channels, of a list for each step."""
        dtype, channels = self.settings.dtype, self.settings.channels
        values = np.concatenate([np.empty(0, dtype), *(one.ravel() for one in series)])
        steps = na.c_array(values, na.float32() if dtype == "float32" else na.float64())
        if channels > 1:
            steps = _arrow_lists(steps, np.arange(0, len(values) + 1, channels))
        return _arrow_lists(steps, np.cumsum([0, *map(len, series)]))

    def _rows(self, names: list[str]) -> Iterator[tuple[Any, ...]]:
        """The values of these columns, and then the series."""
        columns = ", ".join(map(quote_name, [*names, "series"]))
        for done, row in enumerate(self._con.execute(f"SELECT {columns} {self._from} ORDER BY id")):
            if not done % 256:
                runner_of(self._con).report("exporting", done, self.count)
            yield row


def _line(cells: Iterable[Any], delimiter: str) -> str:
    return delimiter.join(map(csv_cell, cells))


def _text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _arrow_lists(items: Any, offsets: Any) -> Any:
    kind = na.large_list(items.schema)
    return na.c_array_from_buffers(kind, len(offsets) - 1, [None, offsets], children=[items])
