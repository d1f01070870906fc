"""DuckDB, which parses, converts and sorts what is in files."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb
import nanoarrow
import numpy as np

from tsdb.sqltext import quote_text

BATCH_ROWS = 1 << 17  # In one of its Arrow batches.
MEMORY = 640 * 10**6
MOST_THREADS = 4  # Each needs its own share of the memory.


def open_duckdb(scratch: Path, threads: int, memory: int = MEMORY) -> duckdb.DuckDBPyConnection:
    """A DuckDB that spills to `scratch` and downloads nothing."""
    duck = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "python_enable_replacements": False,
            "memory_limit": f"{memory}B",
            "temp_directory": str(scratch / "spill"),
            "threads": min(threads, MOST_THREADS),
        }
    )
    duck.execute("SET GLOBAL TimeZone = 'UTC'")
    # Progress is tracked, for query_progress, but not printed. Jupyter without ipywidgets refuses both.
    with suppress(duckdb.InvalidInputException):
        duck.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    return duck


def path_sql(path: Path) -> str:
    """A literal for just this file: DuckDB would expand * and [ in its name."""
    return quote_text(glob.escape(str(path)))


def file_sql(path: Path) -> str:
    """A reader's first arguments. By default, a folder called a=b would add a column."""
    return f"{path_sql(path)}, hive_partitioning = false"


@contextmanager
def arrow_errors() -> Iterator[None]:
    """Around calls of nanoarrow alone, which passes on a reader's failure as a private RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise duckdb.Error(str(error)) from None


def arrow_batches(relation: duckdb.DuckDBPyRelation) -> Iterator[Any]:
    with arrow_errors():
        yield from nanoarrow.c_array_stream(relation)


def numbers_of(column: Any, dtype: Any) -> Any:
    """An Arrow column of numbers with no NULLs, read-only."""
    return np.frombuffer(column.view().buffer(1), dtype)[column.offset : column.offset + len(column)]


def texts_of(column: Any, rows: Iterable[int] | None = None) -> list[str]:
    """Some or all rows of an Arrow column of text. nanoarrow's own indexing is slow."""
    view = column.view()
    offsets, data = np.asarray(view.buffer(1))[column.offset :], bytes(view.buffer(2))
    if rows is None:
        return [data[start:stop].decode() for start, stop in pairwise(offsets[: len(column) + 1].tolist())]
    return [data[offsets[row] : offsets[row + 1]].decode() for row in rows]


def lists_of(columns: Iterable[Any], dtype: Any = np.float64) -> tuple[Any, Any]:
    """The lengths of the lists in some Arrow columns, and all their numbers end to end. None is NULL."""
    lengths, values = [], []
    for column in columns:
        edges = np.asarray(column.view().buffer(1))[column.offset :][: len(column) + 1].astype(np.int64)
        items = column.child(0)
        lengths.append(np.diff(edges))
        values.append(np.frombuffer(items.view().buffer(1), dtype)[items.offset :][edges[0] : edges[-1]])
    return np.concatenate(lengths), values[0] if len(values) == 1 else np.concatenate(values)


def arrow_numbers(array: Any) -> Any:
    kind = getattr(nanoarrow, array.dtype.name)()
    return nanoarrow.c_array_from_buffers(kind, len(array), [None, np.ascontiguousarray(array)])


def arrow_table(columns: Mapping[str, Any]) -> Any:
    """Arrow columns as a table for DuckDB, which can read it once."""
    schema = nanoarrow.struct({name: column.schema for name, column in columns.items()})
    count = len(next(iter(columns.values())))
    return nanoarrow.ArrayStream(
        nanoarrow.c_array_from_buffers(schema, count, [None], children=columns.values())
    )
