"""The clock of a row in a timed collection."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from tsdb.errors import DataError, ProgrammingError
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


class Clock(NamedTuple):
    first: int
    step: Fraction  # In microseconds.

    @classmethod
    def of(cls, collection: Collection, row: int) -> "Clock":
        if not collection.settings.timed:
            raise ProgrammingError(
                f"collection {collection.name!r} has no times: it was not created with timed=true"
            )
        first, step = collection.db.execute(
            f"SELECT first_time, step FROM {collection.tables.rows} WHERE id = ?", (row,)
        ).get
        return cls(parse_time(first), Fraction(step) * MICROSECONDS)

    def moment(self, position: int) -> int:
        return self.first + round(position * self.step)

    def text(self, position: int) -> str:
        return format_time(self.moment(position))

    def position(self, moment: int) -> int:
        """The first position whose time, to the microsecond, is not before `moment`."""
        position = math.ceil((moment - self.first) / self.step)
        return position - 1 if self.moment(position - 1) >= moment else position
