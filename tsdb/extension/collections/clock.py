"""The clock of a row in a timed collection."""

import math
from collections.abc import Callable
from typing import Any

from tsdb.clock import Clock
from tsdb.errors import DataError
from tsdb.store.collection import Collection
from tsdb.store.definition import TIME_COLUMNS, Column, Settings
from tsdb.times import MICROSECONDS, format_time, parse_time


def time_checks(settings: Settings, own: tuple[Column, ...]) -> dict[int, Callable[[Any, str], Any]]:
    """What a value must pass to be stored in first_time or step, by their positions in `own`."""
    if not settings.timed:
        return {}
    first_time, step = TIME_COLUMNS
    return {own.index(first_time): _checked_first_time, own.index(step): _checked_step}


def _checked_first_time(value: Any, what: str) -> str:
    return format_time(parse_time(value, f"first_time of {what}"))


def _checked_step(value: Any, what: str) -> float:
    if not isinstance(value, int | float) or not 1 / MICROSECONDS <= value < math.inf:
        raise DataError(
            f"step of {what} must be a number of seconds, at least a microsecond, not {value!r:.40}"
        )
    return float(value)


def clock_of(collection: Collection, row: int) -> Clock:
    collection.require_times()
    first, step = collection.db.execute(
        f"SELECT first_time, step FROM {collection.tables.rows} WHERE id = ?", (row,)
    ).get
    return collection.clock(row, first, step)
