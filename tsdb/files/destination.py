"""Batches stored in a collection, which is created to fit the first if need be."""

import re
from dataclasses import asdict
from typing import Any

import numpy as np

from tsdb.dbapi.bulk import methods
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import find_collection, in_session
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.collections.declaration import is_reserved
from tsdb.extension.session import Session
from tsdb.files.annotations import store_annotations, table_of
from tsdb.files.parsing.cells import folded, plain
from tsdb.files.source import AS_THEY_STAND, NewAnnotations, NewReadings, NewRows
from tsdb.readings.adding import Adding
from tsdb.readings.narrowing import check_narrowing
from tsdb.readings.sensor import rows_of
from tsdb.store import definition
from tsdb.store.collection import Collection
from tsdb.store.definition import TIME_COLUMNS

# Digits with a leading zero, or too many for an integer, are a code and stay text.
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,17})", re.ASCII)
_REAL = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d+)?", re.ASCII)
_CODE = re.compile(r"\+\d+|0\d+|\d{20,}", re.ASCII)


class Destination:
    def __init__(
        self, con: Connection, name: str, settings: dict[str, Any], constants: dict[str, str]
    ) -> None:
        """`settings` has the collection's options that the user gave, and `constants` the columns."""
        self._constants = constants
        self.description: dict[str, str] = {}  # What the file in hand says of itself.
        self._con, self._name, self.settings = con, name, settings
        self._types: dict[str, str] | None = None  # The collection's own columns, once it exists.
        self._timed = False
        self._last_id = 0
        self._zone: object = None  # In which earlier loads read times that had no offset.
        if con.execute("SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE", [name]).fetchall():
            self._describe()

    def write(self, batch: NewRows) -> list[str]:
        """Store a batch, and return the names that its columns have in the collection."""
        columns = {name: _texts(cells) for name, cells in batch.columns.items()}
        ids = self._take_ids(columns) if batch.has_ids else None
        columns = self._beside(columns, len(batch.series))
        values = self._fitted(columns, np.shape(batch.series[0])[1], bool(batch.timing))
        names = list(values)
        if self._timed:
            if not batch.timing:
                raise DataError(
                    f"{self._name} is timed; pass --time or --step, or give the columns first_time and step"
                )
            values |= {"first_time": batch.timing["first_time"], "step": _steps(batch.timing["step"])}
        series = batch.series
        if self.settings["dtype"] == "float32":
            for rows in series if isinstance(series, list) else [series]:
                check_narrowing(rows)
        if batch.continues:
            self._con.append(self._name, self._last_id, series[0])
            series, values = series[1:], {name: cells[1:] for name, cells in values.items()}
        if len(series):
            # Not con.insert, whose own parameters could have the names of the file's columns.
            added = in_session(self._con, methods.insert, self._name, series, ids, "error", values)
            self._last_id = int(added[-1])
        return names

    def add(self, batch: NewReadings) -> tuple[list[str], Adding]:
        """Merge readings with those stored. It returns the names of the keys' columns, and what was done."""
        cells = zip(*(part.key for part in batch.parts))
        columns = {name: _texts(list(own)) for name, own in zip(batch.names, cells)}
        try:
            columns = self._beside(columns, len(batch.parts))
            keys = self._fitted(columns, batch.parts[0].values.shape[1], timed=True)
        except DataError as error:
            raise batch.explain((), error) from None
        return list(keys), in_session(self._con, _add, self._name, batch, keys, self._zone)

    def annotate(self, batch: NewAnnotations) -> tuple[str, int, int]:
        """It returns the table, how many were added to it, and how many of those are in no row."""
        key = None
        if self._timed:
            key = {name: cells[0] for name, cells in self._fitted(self._beside({}, 1), 0, True).items()}
        file = (self.description | self._constants)["source"]
        return table_of(self._name), *store_annotations(self._con, self._name, key, file, batch)

    def _beside(self, columns: dict[str, list[str]], count: int) -> dict[str, list[str]]:
        """With the columns that are the same for the whole file."""
        for name in {name.lower() for name in columns} & {name.lower() for name in self._constants}:
            raise DataError(f"it has a column {name!r} already, so --set cannot add that")
        taken = {name.lower() for name in [*columns, *self._constants]}
        described = {name: cell for name, cell in self.description.items() if name not in taken}
        if self._types is not None:
            present = {name.lower().removeprefix("source_") for name in self._types}
            described = {name: cell for name, cell in described.items() if name in present}
            if self._timed and self.description and not (taken or "source" in present):
                # Nothing would keep two files' recordings apart.
                raise DataError(f"{self._name} has no column source; add it, or name the sensor with --set")
        constant = described | self._constants
        return columns | {name: _texts([cell]) * count for name, cell in constant.items()}

    def _fitted(self, columns: dict[str, list[str]], channels: int, timed: bool) -> dict[str, list[Any]]:
        """A batch's columns as the collection has them, which is first created if need be."""
        columns = {f"source_{n}" if self._is_taken(n.lower()) else n: cells for n, cells in columns.items()}
        if self._types is None:
            settings = {"channels": channels, "timed": timed} | self.settings
            declared = [
                definition.Column(name, "TEXT" if name in self.description else _type(name, cells))
                for name, cells in columns.items()
            ]
            self._con.execute(definition.to_sql(self._name, declared, settings))
            self._describe()
        return dict(self._typed(name, cells) for name, cells in columns.items())

    def _is_taken(self, name: str) -> bool:
        return is_reserved(name) or name in (self._name.lower(), *(column.name for column in TIME_COLUMNS))

    def _take_ids(self, columns: dict[str, list[str]]) -> list[int] | None:
        """A column called id gives the rows' ids if it has distinct integers."""
        name = next((name for name in columns if name.lower() == "id"), None)
        if name is None or "source_id" in map(str.lower, self._types or ()):
            return None
        cells = columns[name]
        if len(set(cells)) < len(cells) or not all(map(_INTEGER.fullmatch, cells)):
            if self._types is None:
                return None
            raise DataError("the column id must hold distinct integers, as it gives the rows' ids")
        return list(map(int, columns.pop(name)))

    def _describe(self) -> None:
        collection = find_collection(self._con, self._name)
        for option, wanted in self.settings.items():
            if str(actual := getattr(collection.settings, option)) != str(wanted):
                raise ProgrammingError(f"{self._name} already exists with {option}={actual}, not {wanted}")
        own = (column for column in collection.columns if column not in TIME_COLUMNS)
        self._types = {column.name: column.type.upper() for column in own}
        self._timed = collection.settings.timed
        self._zone = collection.fact("zone") if self._timed and collection.count() else None
        self.settings = asdict(collection.settings)

    def _typed(self, name: str, cells: list[str]) -> tuple[str, list[str | None]]:
        """The collection's name for a column, and its values, which SQLite's affinity will convert."""
        types = self._types or {}
        found = [n for n in types if n.lower() == name.lower()] or [
            n for n in types if folded(n) == folded(name)
        ]
        if not found:
            raise DataError(f"{self._name} has no column {name!r}; its own are: {', '.join(types) or 'none'}")
        if types[found[0]] in ("INTEGER", "REAL") and (
            code := next(filter(_CODE.fullmatch, set(cells)), None)
        ):
            raise DataError(
                f"{code!r} would change if stored in the {types[found[0]]} column {found[0]}; "
                "create the collection first, with that column as TEXT"
            )
        return found[0], [cell or None for cell in cells]


def _add(session: Session, name: str, batch: NewReadings, keys: dict[str, list[Any]], zone: object) -> Adding:
    collection = session.catalog.collection(name)
    adding = Adding(collection)

    def write() -> None:
        for at, part in enumerate(batch.parts):
            key = {name: cells[at] for name, cells in keys.items()}
            try:
                _check_zone(collection, key, zone, batch.zone)
                adding.add(key, part.times, part.values, batch.rule)
            except DataError as error:
                raise batch.explain(part.key, error) from None
        adding.finish()
        if batch.zone not in (None, zone):
            collection.remember("zone", batch.zone)

    session.catalog.statement(collection, write)
    return adding


def _check_zone(collection: Collection, key: dict[str, Any], earlier: object, given: str | None) -> None:
    """A --timezone that is forgotten, or first given late, would put two files' hours out of line."""
    if earlier and given == AS_THEY_STAND:
        raise DataError(
            f"its times have no offset, and {collection.name} was last loaded with --timezone {earlier}; "
            "pass that again, or this file's own zone, which may be UTC"
        )
    if earlier == AS_THEY_STAND and given and given != "UTC" and rows_of(collection, key):
        raise DataError(
            f"{collection.name} has times that were loaded with no --timezone, which these would not line up "
            "with; load all the files into a new collection with --timezone, or if the earlier times are "
            "UTC, first load one of those files again with --timezone UTC"
        )


def _texts(cells: list[str]) -> list[str]:
    cleaned = {cell: plain(cell) for cell in set(cells)}
    return [cleaned[cell] for cell in cells]


def _steps(cells: list[Any]) -> list[float]:
    try:
        return [float(cell) for cell in cells]
    except ValueError as error:
        raise DataError(f"the column step must hold seconds: {error}") from None


def _type(name: str, cells: list[str]) -> str:
    distinct = set(cells) - {""}
    if distinct and all(map(_INTEGER.fullmatch, distinct)):
        return "INTEGER"
    if distinct and all(map(_REAL.fullmatch, distinct)):
        numbers = set(map(float, distinct))
        if len(numbers) == len(distinct):  # Otherwise 1.1 and 1.10 would become one value.
            # The UCR archive's older files spell their classes as 1.0000000e+00.
            return "INTEGER" if name == "label" and all(map(float.is_integer, numbers)) else "REAL"
    return "TEXT"
