"""pandas and polars DataFrames as batches, without importing either library."""

from typing import Any

import numpy as np

from tsdb.errors import DataError, ProgrammingError
from tsdb.series import as_floats
from tsdb.store.collection import Collection


def split_frame(collection: Collection, batch: Any) -> tuple[Any, dict[str, Any]]:
    """A DataFrame's series, and its columns that the collection also has, by their names in lower case.

    The series are the column `series`, or else the other columns side by side. Any other batch is all series.
    """
    if hasattr(batch, "get_columns"):
        labelled = zip(batch.columns, batch.get_columns())
    elif hasattr(batch, "columns") and hasattr(batch, "items"):
        labelled = batch.items()
    else:
        return batch, {}
    own = {"id", "series", *(column.name.lower() for column in collection.columns)}
    fields: dict[str, Any] = {}
    steps = []
    for label, column in labelled:
        if (name := str(label).lower()) in fields:
            raise ProgrammingError(f"the DataFrame has two columns named {label!r}")
        if name in own:
            fields[name] = column
        else:
            steps.append((label, column))
    if "series" in fields:
        if steps:
            raise ProgrammingError(f"collection {collection.name!r} has no column {steps[0][0]!r}")
        return fields.pop("series"), fields
    if not steps:
        return np.empty((len(batch), 0)), fields
    return np.array([_time_step(label, column, collection) for label, column in steps]).T, fields


def _time_step(label: object, column: Any, collection: Collection) -> Any:
    values = np.asarray(column)
    if values.ndim > 1 or (values.dtype == object and len(values) and np.ndim(values[0])):
        raise DataError(f"the DataFrame has whole series in its column {label!r}; name that column 'series'")
    return as_floats(
        values, f"{label!r} is no column of collection {collection.name!r}, so as a time step it"
    )
