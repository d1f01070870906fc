"""dtw, euclidean, dtw_path, dtw_average and the lower bounds."""

import functools
from collections import deque
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import apsw

from tsdb.bands import FULL, Band, parse_band
from tsdb.checks import whole
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.session import Session
from tsdb.extension.table_function import ArrayRows, SqlRow, create_table_function
from tsdb.runner import Runner
from tsdb.series import Series, as_series, encode, pack

_KEPT_BYTES = 1 << 20
_SHORT_TEXT = 1 << 16


@functools.cache
def _pairs() -> ModuleType:
    from tsdb.kernels.dtw import pairs

    return pairs


def register(session: Session) -> None:
    runner = session.runner

    @functools.cache  # Making one takes a tenth as long as a short pair's distance.
    def poller() -> Any:
        from tsdb.kernels.compiler.interrupts import Poller

        return Poller(poll=runner.poll)

    def dtw(a: Series, b: Series, band: Band) -> Any:
        return _pairs().distance(a, b, band, poller())

    def euclidean(a: Series, b: Series, _: Band) -> Any:
        if len(a) != len(b):
            raise DataError(f"euclidean needs equal lengths, not {len(a)} and {len(b)}; see ts_resample()")
        return _pairs().distance(a, b, Band(0), poller())

    def lb_paa(a: Series, b: Series, band: Band, segments: Any) -> Any:
        if segments is None:
            return None
        return _pairs().lb_paa(a, b, band, whole(segments, "segments", 1, len(b)))

    path = _on_pair(lambda *pair: ArrayRows(*_pairs().path(*pair, poller()).T))

    def dtw_path(a: Any, b: Any, band: Any = None) -> Iterable[SqlRow]:
        return path(a, b, band) or []

    session.create_function("dtw", _short_first(_on_pair(dtw)), 2, 3)
    session.create_function("euclidean", _on_pair(euclidean), 2)
    session.create_function("lb_kim", _on_pair(lambda a, b, _: _pairs().lb_kim(a, b)), 2)
    session.create_function("lb_yi", _on_pair(lambda a, b, _: _pairs().lb_yi(a, b)), 2)
    session.create_function("lb_keogh", _on_pair(lambda *pair: _pairs().lb_keogh(*pair)), 2, 3)
    session.create_function("lb_improved", _on_pair(lambda *pair: _pairs().lb_improved(*pair)), 2, 3)
    session.create_function("lb_paa", _on_pair(lb_paa), 4)
    create_table_function(session.db, "dtw_path", "i, j", dtw_path, "i, j")
    average: Any = functools.partial(_Average, runner)
    for arity in 1, 2:
        session.db.create_window_function("dtw_average", average, arity, flags=apsw.SQLITE_INNOCUOUS)


class _Average:
    """dtw_average. Like avg(), it skips NULL."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._band = runner, FULL
        self._series: deque[Series] = deque()

    def step(self, value: Any, band: Any = None) -> None:
        band = FULL if band is None else parse_band(band)
        if value is None:
            return
        series = as_series(value, f"dtw_average's series {len(self._series) + 1}")
        if self._series and band != self._band:
            raise ProgrammingError("dtw_average needs the same band for every row of a group")
        _pairs().check_pair(self._series[0] if self._series else series, series, band)
        self._series.append(series)
        self._band = band

    def inverse(self, value: Any, _: Any = None) -> None:
        if value is not None:
            self._series.popleft()

    def value(self) -> bytes | None:
        if not self._series:
            return None
        from tsdb.mining.dtw_kmeans import average

        return encode(average(self._series, self._band, self._runner))

    final = value


def _short_first(general: Callable[..., Any]) -> Callable[..., Any]:
    """dtw(), by a kernel that takes two BLOBs, or else by `general`, which has the same bits."""
    room: Any = None
    measure: Any = None
    address, latest_band, fields = 0, None, FULL

    @functools.lru_cache(2)  # A statement usually gives every row the same query.
    def packed(text: str) -> bytes | str:
        try:
            return pack(text)
        except DataError:
            return text

    def dtw(a: Any, b: Any, band: Any = None) -> Any:
        nonlocal room, measure, address, latest_band, fields
        if type(a) is str and len(a) <= _SHORT_TEXT:
            a = packed(a)
        if type(b) is str and len(b) <= _SHORT_TEXT:
            b = packed(b)
        if type(a) is not bytes or type(b) is not bytes:
            return general(a, b, band)
        if band != latest_band or type(band) is float:
            fields, latest_band = FULL if band is None else parse_band(band), band
        if not address:
            from tsdb.kernels.dtw.short_pairs import blob_distance, new_room

            room, measure = new_room(), blob_distance
            address = room.address
        radius, share, slope = fields
        distance = measure(a, b, radius, share, slope, address)
        return distance if distance >= 0 else general(a, b, band)

    return dtw


def _on_pair(function: Callable[..., Any]) -> Callable[..., Any]:
    """An SQL function of two series and a band, from one that takes them checked."""

    # A statement usually gives every row the same query and band.
    band_of = functools.lru_cache(1, typed=True)(lambda band: FULL if band is None else parse_band(band))
    latest: Any = None
    latest_series: Any = None

    def checked(a: Any, b: Any, band: Any = None, *more: Any) -> Any:
        nonlocal latest, latest_series
        band = band_of(band)
        if a is None or b is None:
            return None
        first = latest_series if a == latest else as_series(a, "the first series")
        if len(a) <= _KEPT_BYTES:
            latest, latest_series = a, first
        second = as_series(b, "the second series")
        _pairs().check_pair(first, second, band)
        return function(first, second, band, *more)

    return checked
