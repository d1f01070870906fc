"""Python values to SQL values and back."""

import datetime
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsdb import series
from tsdb.errors import DataError, ProgrammingError
from tsdb.times import time_text

SQL_TYPES = frozenset({int, float, str, bytes, bool, type(None)})
_FLOATS = frozenset({np.dtype("<f8"), np.dtype("<f4")})


def bindings(parameters: Any) -> Any:
    """A statement's parameters, in order or by name, as APSW binds them."""
    if type(parameters) is not tuple and type(parameters) is not list:
        if type(parameters) is dict or isinstance(parameters, Mapping):
            return _Named(parameters)
        if not hasattr(parameters, "__getitem__") or np.isscalar(parameters):
            raise ProgrammingError(
                f"parameters must be a sequence or a mapping, not {type(parameters).__name__}; "
                "put a single value in a list"
            )
    return [value if type(value) in SQL_TYPES else to_sql(value) for value in parameters]


class _Named(dict[str, Any]):
    """Converts only the values that the statement asks for."""

    __slots__ = ("_given",)

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given

    def __missing__(self, name: str) -> Any:
        try:
            value = self._given[name]
        except KeyError:
            raise ProgrammingError(f"no value was given for the parameter :{name}") from None
        return value if type(value) in SQL_TYPES else to_sql(value)


def to_sql(value: Any, what: str = "time") -> Any:
    """APSW would bind numpy's arrays and scalars as their bare bytes. `what` names a bad time in errors."""
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype in _FLOATS and len(value):
        return series.encode(value)
    if value is None or isinstance(value, int | float | str | bytes | bytearray | memoryview):
        return value
    if isinstance(value, datetime.date | datetime.time | np.datetime64):
        return time_text(value, what)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _seconds(value, what)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return _scalar(value, what)
    if isinstance(value, list | tuple | range | array) or hasattr(value, "__array__"):
        return _blob(value)
    if type(value).__name__ == "NAType":  # pandas.NA, known without importing pandas.
        return None
    raise ProgrammingError(f"cannot bind a value of type {type(value).__name__}")


def from_sql(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([series.unpack(v) if type(v) is bytes and series.is_packed(v) else v for v in row])


def _blob(value: object) -> bytes:
    """Values go unchecked: whatever takes the series checks them, and can name the row."""
    values = series.as_floats(value, "series")
    if values.size and (values.ndim == 1 or (values.ndim == 2 and values.shape[1] <= series.MAX_CHANNELS)):
        return series.encode(values)
    return series.pack(values)  # Raises, saying what is wrong with the shape.


def _seconds(duration: Any, what: str) -> float:
    try:
        return float(duration / np.timedelta64(1, "s"))
    except TypeError:
        raise DataError(f"{what} is {duration!r}, which is no fixed number of seconds") from None


def _scalar(value: Any, what: str) -> Any:
    if value is np.ma.masked:
        return None
    if isinstance(value, np.ndarray):
        return to_sql(value[()], what)
    if value.dtype.kind not in "fiub":
        raise DataError(f"cannot bind {value.dtype.name}: a number must be real")
    return float(value) if value.dtype.kind == "f" else value.item()
