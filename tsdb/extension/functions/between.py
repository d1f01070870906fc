"""ts_between(collection, row, from_time, to_time), where a row is named by its id or by its sensor."""

import json
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tsdb import series
from tsdb.checks import whole
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.collections.clock import clock_of
from tsdb.extension.session import Session
from tsdb.readings.sensor import Row, own_columns, rows_of
from tsdb.store.collection import Collection
from tsdb.times import format_time, parse_time


def register(session: Session) -> None:
    session.create_function("ts_between", partial(_between, session), 4, reads_tables=True)


def _between(session: Session, name: Any, whose: Any, from_time: Any, to_time: Any) -> bytes | None:
    if whose is None or from_time is None or to_time is None:
        return None
    begin, end = parse_time(from_time, "from_time"), parse_time(to_time, "to_time")
    asked = f"{format_time(begin)} to {format_time(end)}"
    with session.store.snapshot():
        collection = session.catalog.collection(name)
        rows, what = _rows(collection, whose)
        # The sensor's rows with a reading in the range, or else the nearest, which the error will describe.
        rows = [row for row in rows if row.clock.first < end and row.last >= begin] or [
            min(rows, key=lambda row: max(row.clock.first - end, begin - row.last))
        ]
        for row, following in pairwise(rows):
            if following.clock != row.clock.from_position(row.length):
                gap = f"{format_time(row.last)} to {following.clock.text(0)}"
                raise DataError(f"{asked} spans a break in {what}, from {gap}")
        first, last = rows[0], rows[-1]
        if begin <= first.clock.moment(-1) or end > last.clock.moment(last.length):
            raise DataError(
                f"{asked} is outside {what}, which runs from {first.clock.text(0)} to "
                f"{last.clock.text(last.length)}" + " without a gap" * isinstance(whose, str)
            )
        parts = [(row.id, max(row.clock.position(begin), 0), row.clock.position(end)) for row in rows]
        values: list[Any] = [collection.read(*part) for part in parts if part[1] < part[2]]
        if not values:
            raise DataError(f"{what} has no reading from {asked}")
        return series.encode(np.concatenate(values))


def _rows(collection: Collection, whose: Any) -> tuple[list[Row], str]:
    """At least one, and what to call them."""
    collection.require_times()
    if isinstance(whose, str):
        what = f"the sensor {whose!r:.60}"
        rows = rows_of(collection, _key(collection, whose))
    else:
        row = whole(whose, "id", -(2**63))
        what, found = f"row {row}", collection.locate(row)
        rows = [Row(row, clock_of(collection, row), found[1])] if found else []
    if not rows:
        raise DataError(f"collection {collection.name!r} has no {what.removeprefix('the ')}")
    return rows, what


def _key(collection: Collection, text: str) -> dict[str, Any]:
    """From a JSON object of columns' values, or from the value of the first column."""
    own = own_columns(collection)
    if not text.startswith("{") and own:
        return {next(iter(own.values())): text}
    try:
        key = {own[name.lower()]: value for name, value in json.loads(text).items()}
        if all(isinstance(v, str | float | None) or -(2**63) <= v < 2**63 for v in key.values()):
            return key
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise ProgrammingError(
        "ts_between needs an id, or a JSON object with the values of some columns "
        f"({', '.join(own.values()) or 'there are none'}), not {text!r:.40}"
    )
