"""Parquet. Only one thread may read the database, so the rows wait in a table that DuckDB can spill."""

from itertools import chain
from pathlib import Path
from typing import Any

import nanoarrow as na
import numpy as np

from tsdb.files.duck import MEMORY, arrow_numbers, arrow_table, open_duckdb
from tsdb.files.writing.rows import VALUES_AT_ONCE, Part, Rows
from tsdb.sqltext import quote_name, quote_text

_TYPES: dict[str, tuple[Any, Any]] = {"integer": (na.int64(), int)}
_TYPES |= dict.fromkeys(["real", "integer,real", "real,integer"], (na.float64(), float))
_LEAST_GROUP_ROWS = 2048  # DuckDB's.


def write_parquet(rows: Rows, path: Path) -> None:
    kinds = [f"group_concat(DISTINCT nullif(typeof({quote_name(name)}), 'null'))" for name in rows.names]
    (found,) = rows.select(", ".join(kinds))
    types = [_TYPES.get(kind, (na.string(), _text)) for kind in found]
    channels, cells = (
        rows.settings.channels,
        [f"c{at} AS {quote_name(name)}" for at, name in enumerate(rows.names)],
    )
    size = channels * (1 if rows.long else max(rows.longest, 1))
    if rows.long:
        values = (f"v{at} AS {name}" for at, name in enumerate(rows.value_names))
        columns = ", ".join([*cells, "make_timestamp(t) AS time", *values])
        query = f"SELECT {columns} FROM readings JOIN part USING (row) ORDER BY row, t"
    else:
        query = f"SELECT {', '.join(cells)}, series FROM part"
    none = np.empty(0, np.int64)
    nothing = Part([], none, np.empty((0, channels), rows.settings.dtype), none)  # It gives the types.
    with open_duckdb(path.parent, rows.runner.threads, MEMORY + 64 * size) as duck:
        for part in chain([nothing], rows.parts()):
            own = {
                f"c{at}": na.c_array([None if row[at] is None else cast(row[at]) for row in part.cells], kind)
                for at, (kind, cast) in enumerate(types)
            }
            if rows.long:
                duck.register("readings", arrow_table(part.readings()))
            more = (
                {"row": arrow_numbers(np.arange(len(part.cells)))} if rows.long else {"series": part.lists()}
            )
            duck.register("part", arrow_table(own | more))
            duck.execute(f"{'CREATE TABLE waiting AS' if part is nothing else 'INSERT INTO waiting'} {query}")
        group = max(_LEAST_GROUP_ROWS, VALUES_AT_ONCE // size)
        duck.execute(f"COPY waiting TO {quote_text(str(path))} (ROW_GROUP_SIZE {group})")


def _text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)
