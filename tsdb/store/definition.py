"""What a collection was declared to be, and the checks that its rows must pass."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tsdb.errors import DatabaseError, DataError
from tsdb.series import MAX_CHANNELS, Series, as_series
from tsdb.series import NORMALIZATIONS as NORMALIZATIONS
from tsdb.sqltext import quote_name, quote_text

DTYPES = ("float64", "float32")
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Column:
    name: str
    type: str = ""
    index: str = ""  # "", "unique" or "indexed"

    @property
    def is_text(self) -> bool:
        """Whether SQLite gives the declared type TEXT affinity."""
        declared = self.type.upper()
        return "INT" not in declared and any(word in declared for word in ("CHAR", "CLOB", "TEXT"))

    @property
    def is_numeric(self) -> bool:
        """Whether SQLite gives the declared type INTEGER, REAL or NUMERIC affinity."""
        declared = self.type.upper()
        return "INT" in declared or (
            bool(declared) and not any(w in declared for w in ("CHAR", "CLOB", "TEXT", "BLOB"))
        )


@dataclass(frozen=True)
class Settings:
    length: int | None = None
    channels: int = 1
    dtype: str = "float64"
    normalize: str = "none"
    band: int | str = "full"
    timed: bool = False

    @cached_property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @cached_property
    def mode(self) -> int:
        return NORMALIZATIONS.index(self.normalize)

    @cached_property
    def step_bytes(self) -> int:
        return self.channels * self.itemsize

    def check_channels(self, shape: tuple[int, ...], what: str) -> None:
        length, channels = shape
        if channels != self.channels:
            turned = "; it looks like (channels, length), so swap its axes" if length == self.channels else ""
            raise DataError(
                f"{what} has {channels} channel{'s' * (channels != 1)}, but the collection has "
                f"{self.channels}. The shape of a series is (length, channels){turned}"
            )

    def check_length(self, length: int, what: str) -> None:
        if self.length not in (None, length):
            raise DataError(f"{what} has {length} points, but the collection's length is {self.length}")

    def conform(self, value: object, what: str) -> Series:
        """A checked series with the collection's channels, in its type."""
        series = as_series(value, what)
        self.check_channels(series.shape, what)
        if series.itemsize == self.itemsize:
            return series
        if self.itemsize == 4 and (past := np.abs(series) > _LARGEST_SINGLE).any():
            position = int(np.argmax(past)) // self.channels
            raise DataError(f"{what} has a value too large for float32 at position {position}")
        return series.astype(self.dtype)


OPTIONS = tuple(field.name for field in dataclasses.fields(Settings))
TIME_COLUMNS = (Column("first_time", "TEXT"), Column("step", "REAL"))


def to_sql(name: str, columns: Iterable[Column], options: Mapping[str, object]) -> str:
    """The statement that creates a collection. Running it is what checks the options."""
    parts = [f"{quote_name(column.name)} {column.type} {column.index}".rstrip() for column in columns]
    parts += [f"{option}={literal(value)}" for option, value in options.items()]
    return f"CREATE VIRTUAL TABLE {quote_name(name)} USING tsdb({', '.join(parts)})"


def literal(value: object) -> object:
    return quote_text(value) if isinstance(value, str) else int(value) if isinstance(value, bool) else value


def to_json(settings: Settings, columns: tuple[Column, ...]) -> str:
    return json.dumps(
        {"settings": dataclasses.asdict(settings), "columns": list(map(dataclasses.asdict, columns))}
    )


def from_json(name: str, text: str) -> tuple[Settings, tuple[Column, ...]]:
    """Refuse an impossible definition: the file may be anyone's, and these size raw memory.

    A setting that an older release did not store takes its default.
    """
    try:
        fields: dict[str, Any] = json.loads(text)
        if unknown := fields["settings"].keys() - OPTIONS:
            raise DatabaseError(
                f"collection {name!r} has a newer release's setting {min(unknown)!r:.40}: upgrade tsdb"
            )
        settings, columns = Settings(**fields["settings"]), tuple(Column(**c) for c in fields["columns"])
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError):
        raise damaged(name, "its definition is malformed") from None
    possible = (
        type(settings.channels) is int
        and 1 <= settings.channels <= MAX_CHANNELS
        and settings.dtype in DTYPES
        and (settings.length is None or type(settings.length) is int)
        and type(settings.band) in (int, str)
        and (not settings.timed or all(column in columns for column in TIME_COLUMNS))
        and settings.normalize in NORMALIZATIONS
        and all(isinstance(part, str) for column in columns for part in vars(column).values())
    )
    if not possible:
        raise damaged(name, "its definition is malformed")
    return settings, columns


def damaged(name: str, how: str) -> DatabaseError:
    return DatabaseError(f"collection {name!r} is damaged: {how}")
