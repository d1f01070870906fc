"""The aggregate ts_grid(time, value, step [, max_gap])."""

from array import array
from typing import Any

import apsw
import numpy as np

from tsdb.checks import real
from tsdb.clock import LONGEST_SPAN
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.session import Session
from tsdb.readings.grid import Rule, on_grid
from tsdb.readings.repeats import in_order, without_repeats
from tsdb.series import MAX_MAGNITUDE, as_series, encode
from tsdb.times import parse_time


def register(session: Session) -> None:
    readings: Any = _Readings
    for arity in 3, 4:
        session.db.create_aggregate_function("ts_grid", readings, arity, flags=apsw.SQLITE_INNOCUOUS)


class _Readings:
    def __init__(self) -> None:
        self._times, self._values = array("q"), array("d")
        self._spacing: tuple[Any, Any] | None = None
        self._failed = False

    def step(self, time: Any, value: Any, step: Any, max_gap: Any = None) -> None:
        self._failed = True  # SQLite calls final() even after an error here.
        if (step, max_gap) != self._spacing:
            if self._spacing is not None:
                raise ProgrammingError("ts_grid needs the same step and max_gap for every row of a group")
            seconds = real(step, "ts_grid's step, in seconds,", 1e-6, LONGEST_SPAN)
            gap = None if max_gap is None else real(max_gap, "ts_grid's max_gap, in seconds,")
            self._rule = Rule(seconds, gap)
            self._spacing = step, max_gap
        if value is not None:
            self._add(time, value)
        self._failed = False

    def _add(self, time: Any, value: Any) -> None:
        if isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
            reading = [value]
        elif isinstance(value, bytes) or str(value).startswith("["):
            reading = as_series(value, f"ts_grid's value at {time}").ravel().tolist()
        else:
            raise DataError(f"ts_grid's value at {time} must be a finite number, not {value!r:.40}")
        if len(reading) * len(self._times) != len(self._values):
            raise DataError(f"ts_grid's value at {time} has {len(reading)} channels, unlike those before it")
        self._times.append(parse_time(time, "ts_grid's time"))
        self._values.extend(reading)

    def final(self) -> bytes | None:
        if self._failed or not self._times:
            return None
        times = np.frombuffer(self._times, np.int64)
        values = np.frombuffer(self._values).reshape(len(times), -1)
        try:
            _, points, _ = on_grid(*without_repeats(*in_order(times, values), "error"), self._rule)
            return encode(as_series(points))
        except DataError as error:
            raise DataError(f"ts_grid: {error}") from None
