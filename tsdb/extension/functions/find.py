"""dtw_find."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from tsdb.bands import Band
from tsdb.checks import real, whole
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.functions.searches import band_for, checked_query
from tsdb.extension.functions.values import resample
from tsdb.extension.functions.windows import WINDOW_COLUMNS, chosen_spans, window_rows
from tsdb.extension.session import Session
from tsdb.extension.table_function import SqlRow, create_table_function
from tsdb.series import Series

if TYPE_CHECKING:
    from tsdb.search.sweeping import Pattern

MAX_STRETCH = 10
_RUNG = Fraction(11, 10)  # From one length to the next.


def register(session: Session) -> None:
    def dtw_find(
        query: Any, k: Any = None, collection: Any = None, band: Any = None, among: Any = None,
        max_distance: Any = None, overlap: Any = 0, since: Any = None, until: Any = None, stretch: Any = 1,
        max_scale: Any = math.inf, max_shift: Any = math.inf,
    ) -> Iterable[SqlRow]:  # fmt: skip
        from tsdb.search.subsequences import Wanted, find  # It loads numba, which connecting must not.

        if k is None and max_distance is None:
            raise ProgrammingError("dtw_find needs k, max_distance or both")
        wanted = Wanted(
            None if k is None else whole(k, "k"),
            math.inf if max_distance is None else real(max_distance, "max_distance"),
            real(overlap, "overlap", 0, 1),
        )
        stretch = real(stretch, "stretch", 1, MAX_STRETCH)
        limits = real(max_scale, "max_scale", 1), real(max_shift, "max_shift")
        with session.store.snapshot():
            source = session.catalog.collection(collection)
            band, spans = band_for(source, band), chosen_spans(source, among, since, until)
            if query is None:
                return []
            pattern = _pattern(checked_query(source, query), band, stretch, *limits)
            found = find(source, spans, pattern, wanted, session.searches.begin("dtw_find", source.name))
            starts = found["start"]
            return window_rows(source, found["id"], starts, starts + found["length"], found["distance"])

    create_table_function(session.db, "dtw_find", WINDOW_COLUMNS, dtw_find, "distance, id, start")


def stretched_lengths(size: int, stretch: float) -> list[int]:
    most, rungs = Fraction(str(stretch)), 0
    while _RUNG ** (rungs + 1) <= most:
        rungs += 1
    return sorted({round(size * float(_RUNG) ** rung) for rung in range(-rungs, rungs + 1)} - {0})


def _pattern(query: Series, band: Band, stretch: float, max_scale: float, max_shift: float) -> "Pattern":
    from tsdb.kernels.windows.gate import new_gate
    from tsdb.search.sweeping import Pattern
    from tsdb.search.threads import MAX_QUERY_VALUES

    size, channels = query.shape
    lengths = [size] if stretch == 1 else stretched_lengths(size, stretch)
    if (values := sum(lengths) * channels) > MAX_QUERY_VALUES:
        raise DataError(
            f"with stretch={stretch:g} the query's {len(lengths)} lengths have {values} values in all, "
            f"past the limit of {MAX_QUERY_VALUES} for a search"
        )
    return Pattern(
        [
            np.array(query if length == size else resample(query, length), np.float64, order="C")
            for length in lengths
        ],
        [band._replace(radius=band.radius * length // size) for length in lengths],
        [math.sqrt(size / length) for length in lengths],
        new_gate(query, max_scale, max_shift),
    )
