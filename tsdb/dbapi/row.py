"""Rows whose values can be had by name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tsdb.dbapi.cursor import Cursor


class Row(Sequence[Any]):
    """A `row_factory` whose rows are indexed by position or by column name, in any case."""

    __slots__ = ("_description", "_values")

    def __init__(self, cursor: Cursor[Any], values: tuple[Any, ...]) -> None:
        self._description = cursor.description or ()
        self._values = values

    def keys(self) -> list[str]:
        return [column[0] for column in self._description]

    def __getitem__(self, key: int | slice | str) -> Any:
        if not isinstance(key, str):
            return self._values[key]
        wanted = key.lower()
        for column, value in zip(self._description, self._values):
            if column[0].lower() == wanted:
                return value
        raise IndexError(f"no column named {key!r}; the columns are {', '.join(self.keys())}")

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Row):
            return NotImplemented
        return self.keys() == other.keys() and all(map(np.array_equal, self._values, other._values))

    def __hash__(self) -> int:
        return hash((self._description, self._values))

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{name}={value!r}' for name, value in zip(self.keys(), self._values))})"
