"""SBD and SINK in SQL: the scalar functions and sbd_knn."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tsdb.checks import whole
from tsdb.extension.arguments import among_ids
from tsdb.extension.session import Session
from tsdb.extension.table_function import ArrayRows, SqlRow, create_table_function
from tsdb.mining.options import checked
from tsdb.series import Series, as_series, check_shapes, encode


def register(session: Session) -> None:
    for function in sbd, sbd_shift, sbd_align:
        session.create_function(function.__name__, function, 2)
    session.create_function("sink", sink, 3, 4)
    rows = partial(sbd_knn, session=session)
    create_table_function(session.db, "sbd_knn", "id, distance, shift", rows, "distance, id")


def sbd(a: Any, b: Any) -> float | None:
    return None if a is None or b is None else 1.0 - _peak(_pair("sbd", a, b))[0]


def sbd_shift(a: Any, b: Any) -> int | None:
    return None if a is None or b is None else _peak(_pair("sbd_shift", a, b))[1]


def sbd_align(a: Any, b: Any) -> bytes | None:
    if a is None or b is None:
        return None
    from tsdb.kernels.shapes.correlation import standardized

    pair = _pair("sbd_align", a, b)
    shift, length = _peak(pair)[1], pair.shape[1]
    padded = np.pad(standardized(pair[1:])[0], ((max(shift, 0), max(-shift, 0)), (0, 0)))
    return encode(padded[:length] if shift >= 0 else padded[-length:])


def sink(a: Any, b: Any, gamma: Any, energy: Any = None) -> float | None:
    if a is None or b is None or gamma is None:
        return None
    from tsdb.mining.sink import sink_matrix

    pair = _pair("sink", a, b)
    return sink_matrix(pair[1:], pair[:1], **checked(gamma=gamma, energy=energy)).item()


def sbd_knn(
    query: Any, k: Any, collection: Any = None, among: Any = None, *, session: Session
) -> Iterable[SqlRow]:
    from tsdb.search.shifts import nearest_by_sbd

    k, source = whole(k, "k"), session.catalog.collection(collection)
    wanted = among_ids(among, session.runner.poll)
    if query is None:
        return []
    series = as_series(query, "the query")
    if not k or not (shape := source.shape(wanted)):
        return []
    check_shapes("the query", series.shape, f"the rows of {source.name!r}", shape)
    with session.searches.begin("sbd_knn", source.name) as entry:
        return ArrayRows(*nearest_by_sbd(session.indexes, source, series, k, wanted, entry))


def _pair(function: str, a: Any, b: Any) -> Series:
    first, second = as_series(a, f"{function}'s first series"), as_series(b, f"{function}'s second series")
    check_shapes(f"{function}'s second series", second.shape, "the first", first.shape)
    return np.array([first, second], np.float64)


def _peak(pair: Series) -> tuple[float, int]:
    from tsdb.kernels.shapes.correlation import peaks, spectra, units

    pair = units(pair)
    heights, lags = peaks(pair[1:], spectra(pair[:1]))
    return heights.item(), lags.item()
