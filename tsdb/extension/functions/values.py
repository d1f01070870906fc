"""SQL functions that make, cut, reshape and show series."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import apsw
import numpy as np

from tsdb.checks import choice, whole
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.session import Session
from tsdb.extension.table_function import create_table_function
from tsdb.series import HEADER, Series, as_series, encode, length_of, pack, squeezed
from tsdb.store.definition import NORMALIZATIONS

SPARKLINE_WIDTH = 60

_BARS = np.array(list("▁▂▃▄▅▆▇█"))
_MAX_VALUES = (10**9 - HEADER.size) // 8  # SQLite's limit on a BLOB.
_STEPS_AT_ONCE = 4096


def register(session: Session) -> None:
    session.create_function("ts", _ts, 1)
    session.create_function("ts_json", _json, 1)
    session.create_function("ts_length", _length, 1)
    session.create_function("ts_slice", _slice, 3)
    session.create_function("ts_channel", _channel, 2)
    session.create_function("ts_znorm", _znorm, 1, 2)
    session.create_function("ts_resample", _resample, 2)
    session.create_function("ts_paa", _paa, 2)
    session.create_function("ts_sparkline", _sparkline, 1, 2)
    for name, measure in _MEASURES.items():
        session.create_function(name, partial(_measured, name, measure), 1, 2)
    create_table_function(session.db, "ts_each", "position, channel, value", _each, "position, channel")
    create_table_function(session.db, "ts_windows", "start, stop, excerpt", _windows, "start")
    aggregate: Any = _Aggregate
    session.db.create_window_function("ts_agg", aggregate, flags=apsw.SQLITE_INNOCUOUS)


def resample(series: Series, length: int) -> Series:
    """Linear interpolation at `length` evenly spaced points, the two ends among them."""
    if length == 1:
        return paa(series, 1)
    known, wanted = np.arange(len(series)), np.linspace(0, len(series) - 1, length)
    return np.column_stack([np.interp(wanted, known, channel) for channel in series.T])


def paa(series: Series, segments: int) -> Series:
    """The mean of each of `segments` runs, whose lengths differ by one at most."""
    edges = np.arange(segments + 1) * len(series) // segments
    firsts, widths = series[edges[:-1]].astype(np.float64), np.diff(edges)
    # Summing differences keeps a flat run's value exact, whatever its length.
    sums = np.add.reduceat(series - firsts.repeat(widths, axis=0), edges[:-1])
    return firsts + sums / widths[:, None]


def sparkline(series: Series, width: int = SPARKLINE_WIDTH) -> str:
    """At most `width` bars for each channel of a (length, channels) array, each on its own scale."""
    heights = paa(series, min(width, len(series)))
    heights -= heights.min(axis=0)
    spans = heights.max(axis=0)
    levels = np.rint(heights / np.where(spans, spans, 1) * (len(_BARS) - 1)).astype(np.intp)
    return " ".join("".join(bars) for bars in _BARS[levels.T].tolist())


def _ts(s: Any) -> bytes | None:
    return None if s is None else pack(s)


def _json(s: Any) -> str | None:
    return None if s is None else json.dumps(squeezed(as_series(s)).tolist(), separators=(",", ":"))


def _length(s: Any) -> int | None:
    return None if s is None else length_of(s)


def _slice(s: Any, start: Any, stop: Any) -> bytes | None:
    if s is None or start is None or stop is None:
        return None
    series = as_series(s)
    if not whole(start, "ts_slice's start") < whole(stop, "ts_slice's stop") <= len(series):
        raise DataError(
            f"ts_slice needs start < stop <= {len(series)}, the series' length, but got {start} and {stop}"
        )
    return encode(series[start:stop])


def _channel(s: Any, channel: Any) -> bytes | None:
    if s is None or channel is None:
        return None
    return encode(_one_channel("ts_channel", as_series(s), channel))


def _one_channel(function: str, series: Series, channel: Any) -> Series:
    if whole(channel, f"{function}'s channel") >= series.shape[1]:
        raise DataError(f"the series has no channel {channel}: it has {series.shape[1]}, counted from 0")
    return series[:, channel]


def _measured(name: str, measure: Callable[[Series], Any], s: Any, channel: Any = None) -> float | None:
    if s is None:
        return None
    series = as_series(s)
    return float(measure(series.ravel() if channel is None else _one_channel(name, series, channel)))


def _mean(values: Series) -> Any:
    """Taken from the first value, so that a flat series has just that."""
    return float(values[0]) + np.subtract(values, values[0], dtype=np.float64).mean()


def _deviation(values: Series) -> Any:
    """Scaled, so that no square overflows or vanishes."""
    offsets = np.subtract(values, values[0], dtype=np.float64)
    scale = np.abs(offsets).max()
    return scale and scale * (offsets / scale).std()


_MEASURES: dict[str, Callable[[Series], Any]] = {
    "ts_mean": _mean,
    "ts_std": _deviation,
    "ts_min": np.min,
    "ts_max": np.max,
}


def _znorm(s: Any, mode: Any = None) -> bytes | None:
    from tsdb.kernels.normalize import normalized

    number = NORMALIZATIONS.index(
        "zscore" if mode is None else choice(mode, "ts_znorm's mode", NORMALIZATIONS)
    )
    return None if s is None else encode(normalized(as_series(s), number))


def _resample(s: Any, length: Any) -> bytes | None:
    if s is None or length is None:
        return None
    series = as_series(s)
    return encode(resample(series, whole(length, "ts_resample's length", 1, _MAX_VALUES // series.shape[1])))


def _paa(s: Any, segments: Any) -> bytes | None:
    if s is None or segments is None:
        return None
    series = as_series(s)
    if whole(segments, "ts_paa's segments", 1) > len(series):
        raise DataError(f"ts_paa cannot cut {len(series)} points into {segments} segments")
    return encode(paa(series, segments))


def _sparkline(s: Any, width: Any = None) -> str | None:
    width = SPARKLINE_WIDTH if width is None else whole(width, "ts_sparkline's width", 1)
    return None if s is None else sparkline(as_series(s), width)


def _each(s: Any) -> Iterator[tuple[int, int, float]]:
    if s is None:
        return
    series = as_series(s)
    for start in range(0, len(series), _STEPS_AT_ONCE):
        for position, step in enumerate(series[start : start + _STEPS_AT_ONCE].tolist(), start):
            for channel, value in enumerate(step):
                yield position, channel, value


def _windows(s: Any, length: Any, stride: Any = 1) -> Iterator[tuple[int, int, bytes]]:
    if s is None or length is None:
        return
    series = as_series(s)
    length, stride = whole(length, "ts_windows' length", 1), whole(stride, "ts_windows' stride", 1)
    for start in range(0, len(series) - length + 1, stride):
        yield start, start + length, encode(series[start : start + length])


class _Aggregate:
    """ts_agg. A NULL is refused rather than skipped, which would shift every later value in time."""

    def __init__(self) -> None:
        self._values: deque[float] = deque()
        self._channels = 1

    def step(self, *values: Any) -> None:
        if not values:
            raise ProgrammingError("ts_agg needs a value for each channel, as in ts_agg(x, y ORDER BY t)")
        for value in values:
            if type(value) is not float and type(value) is not int:
                found = "NULL (a missing value)" if value is None else f"{value!r:.40}"
                position = len(self._values) // len(values)
                raise DataError(f"ts_agg needs numbers, but got {found} at position {position}")
        self._channels = len(values)
        self._values.extend(values)

    def inverse(self, *values: Any) -> None:
        for _ in values:
            self._values.popleft()

    def value(self) -> bytes | None:
        if not self._values:
            return None
        return pack(np.fromiter(self._values, np.float64, len(self._values)).reshape(-1, self._channels))

    final = value
