"""Array columns of a DataFrame, and their Arrow batches as numpy."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame, functions, types

from tsdb.errors import DataError, ProgrammingError
from tsdb.mining.population import Batch, Ids, padded, padding_runs
from tsdb.series import as_floats, as_series

Batches = Iterable[pa.RecordBatch]


def named(frame: DataFrame, name: str) -> Column:
    if name not in frame.columns:
        raise ProgrammingError(f"the DataFrame has no column {name!r}; it has {frame.columns}")
    return functions.col("`" + name.replace("`", "``") + "`")


def map_batches(frame: DataFrame, function: Callable[[Batches], Batches], schema: Any) -> DataFrame:
    """`mapInArrow` less empty batches, and for any column names: Spark takes a dot in one for a field."""
    names = frame.columns

    def renamed(batches: Batches) -> Batches:
        return function(batch.rename_columns(names) for batch in batches if len(batch))

    plain: Any = frame.toDF(*(f"column{at}" for at in range(len(names))))
    return plain.mapInArrow(renamed, schema)


def series_column(frame: DataFrame, name: str) -> Column:
    """The column, once its type is known to be numbers, or arrays of channels, over time."""
    column = named(frame, name)
    kind, depth = frame.schema[name].dataType, 0
    while isinstance(kind, types.ArrayType):
        kind, depth = kind.elementType, depth + 1
    if depth not in (1, 2) or not isinstance(kind, types.NumericType):
        found = frame.schema[name].dataType.simpleString()
        raise ProgrammingError(f"{name!r} must be an array of numbers, or of arrays of numbers, not {found}")
    return column


def id_column(frame: DataFrame, name: str) -> Column:
    column = named(frame, name)
    if not isinstance(kind := frame.schema[name].dataType, types.IntegralType):
        raise ProgrammingError(f"{name!r} must hold integer ids, not {kind.simpleString()}")
    return column.cast("long")


def ids_of(column: pa.Array) -> Ids:
    if column.null_count:
        raise DataError("an id is NULL")
    return column.to_numpy()


def series_batches(column: pa.Array, ids: Ids | None, any_lengths: bool) -> Iterator[Batch]:
    """A column that is not empty as checked arrays, with their ids or else their positions."""
    keys = np.arange(len(column)) if ids is None else ids
    if (regular := regular_series(column)) is not None:
        yield keys, regular
        return
    rows = each_series(column, ids)  # Row by row, which also names any culprit.
    check_alike({row.shape for row in rows}, any_lengths)
    lengths = np.array(list(map(len, rows)))
    for run in padding_runs(lengths, rows[0].shape[1]):
        yield keys[run], padded(np.concatenate(rows[run]), lengths[run])


def regular_series(column: pa.Array) -> NDArray[Any] | None:
    """The column as (rows, length, channels), if all its rows are sound and of one shape."""
    values, shape, regular = column, [len(column)], True
    while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        sizes = values.value_lengths().fill_null(0).to_numpy()
        regular = regular and sizes.min() == sizes.max() > 0
        values, shape = values.flatten(), [*shape, int(sizes[0]) if regular else 0]
    flat = as_floats(values.to_numpy(zero_copy_only=False), "a series")
    with suppress(DataError):
        if regular:
            return as_series(flat.reshape(shape[0] * shape[1], -1)).reshape(shape[0], shape[1], -1)
    return None


def each_series(column: pa.Array, ids: Ids | None) -> list[NDArray[Any]]:
    """The checked rows of a column, whatever their lengths."""
    rows = []
    for at, row in enumerate(column.to_numpy(zero_copy_only=False)):
        what = "a series" if ids is None else f"the series of id {ids[at]}"
        if row is None:
            raise DataError(f"{what} is NULL")
        rows.append(as_series(row.tolist() if row.dtype == object else row, what))
    return rows


def check_alike(shapes: set[Any], any_lengths: bool) -> None:
    if any_lengths and len(channels := {count for _, count in shapes}) > 1:
        raise DataError(
            f"the series have from {min(channels)} to {max(channels)} channels, but need one number"
        )
    if not any_lengths and len(shapes) > 1:
        raise DataError(
            f"the series' (length, channels) run from {min(shapes)} to {max(shapes)}; "
            "shapes are compared at one length, so resample them first, as ts_resample does"
        )
