"""pandas, polars and Arrow tables as batches, without importing those libraries."""

import datetime
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError, ProgrammingError
from tsdb.series import as_floats
from tsdb.store.collection import Collection
from tsdb.wide import TIME_NAME, TIME_TEXT, Holds, Remedies, WideTable

_Columns = list[tuple[str, Any]]

_AS_READINGS = "if each row is a reading, pass [frame[columns].to_numpy()] as one series"
_DECLARE = "make {column} a column of the collection, or drop it"
_REMEDIES = Remedies(
    readings=f"{_AS_READINGS}; if each row is a series, {_DECLARE}",
    channels=_AS_READINGS,
    label=f"{_DECLARE}; if it is a time step, pass frame.to_numpy()",
    set_apart=_DECLARE,
)


def split_frame(
    collection: Collection, batch: Any, given: Container[str] | None = None
) -> tuple[Any, dict[str, Any]]:
    """A DataFrame's series, and its columns that the collection also has, by their names in lower case.

    `given` names the columns that come from elsewhere, and is None for queries, of which only the series
    count. Any other batch is all series.
    """
    if (columns := _columns(batch)) is None:
        return batch, {}
    own = {"id", "series", *(column.name.lower() for column in collection.columns)}
    fields: dict[str, Any] = {}
    for label, column in columns:
        if (name := label.lower()) in fields:
            raise ProgrammingError(f"the DataFrame has two columns named {label!r}")
        if name in own:
            fields[name] = column
    others = [(label, column) for label, column in columns if label.lower() not in own]
    for label, level in _index_levels(batch):
        name = label.lower()
        if name in fields or name in (given or ()):
            continue
        if name in own:
            fields[name] = level
        elif "series" not in fields and _counts_time(label, level):
            raise DataError(
                f"the DataFrame's index holds times; {_AS_READINGS}; if each row is a series, name the index "
                "after a column of the collection, or use reset_index(drop=True)"
            )
        elif name and given is not None:
            raise ProgrammingError(
                f"collection {collection.name!r} has no column {label!r} for the DataFrame's index; "
                "declare it, or use reset_index(drop=True)"
            )
    if "series" in fields:
        if others:
            raise _no_column(collection, others[0][0])
        return fields.pop("series"), fields
    return _side_by_side(collection, others) if others else np.empty((len(batch), 0)), fields


def _columns(batch: Any) -> _Columns | None:
    if hasattr(batch, "get_columns"):
        return list(zip(batch.columns, batch.get_columns()))
    if hasattr(batch, "column_names"):
        return [(name, np.asarray(column)) for name, column in zip(batch.column_names, batch.columns)]
    if hasattr(batch, "columns") and hasattr(batch, "items"):
        return [(_spelled(label), column) for label, column in batch.items()]
    return [("series", batch)] if _index_levels(batch) else None  # A pandas column of series.


def _spelled(label: object) -> str:
    """The levels of a MultiIndex make one name, as the rows of a file's header do."""
    return " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)


def _index_levels(batch: Any) -> _Columns:
    index: Any = getattr(batch, "index", None)
    names = enumerate(getattr(index, "names", ()))
    return [("" if name is None else _spelled(name), index.get_level_values(at)) for at, name in names]


def _counts_time(label: str, level: Any) -> bool:
    """An unnamed index of integers only numbers the rows, whereas one of fractions measures something."""
    values = np.asarray(level[:1])
    is_measured = values.dtype.kind == "f" and not label
    return is_measured or _holds(values) is Holds.TIMES or bool(TIME_NAME.fullmatch(label))


def _side_by_side(collection: Collection, columns: _Columns) -> NDArray[Any]:
    names, arrays = [name for name, _ in columns], [np.asarray(column) for _, column in columns]
    for name, values in zip(names, arrays):
        if values.ndim > 1 or (values.dtype == object and len(values) and np.ndim(values[0])):
            raise DataError(
                f"the DataFrame has whole series in its column {name!r}; name that column 'series'"
            )

    def floats(at: int) -> NDArray[Any]:
        return as_floats(arrays[at], f"the DataFrame's column {names[at]!r}")

    def numbers(at: int) -> NDArray[Any]:
        values = floats(at)
        return values[np.isfinite(values)]

    table = WideTable(names, lambda at: _holds(arrays[at]), numbers, _REMEDIES)
    channels = table.choose(list(range(len(names)))).channels
    if unused := set(range(len(names))).difference(*channels):
        raise _no_column(collection, names[min(unused)])
    return np.array([[floats(at) for at in channel] for channel in channels]).T


def _holds(values: NDArray[Any]) -> Holds:
    if values.dtype.kind not in "OUS":
        return Holds.TIMES if values.dtype.kind in "Mm" else Holds.NUMBERS
    first = next((value for value in values[:20] if value is not None and not isinstance(value, float)), 0)
    if isinstance(first, str | bytes):
        return Holds.TIMES if isinstance(first, str) and TIME_TEXT.match(first) else Holds.TEXT
    is_time = isinstance(first, datetime.date | datetime.time | datetime.timedelta)
    return Holds.TIMES if is_time or hasattr(first, "to_timestamp") else Holds.NUMBERS  # A pandas period.


def _no_column(collection: Collection, name: str) -> ProgrammingError:
    return ProgrammingError(
        f"collection {collection.name!r} has no column {name!r}, which is no time step either; declare it or "
        "drop it, or pass frame.to_numpy() if every column is a time step"
    )
