"""Angle-based outliers in SQL: abof_score and abod_outliers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tsdb.checks import choice, real, whole
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.arguments import among_ids
from tsdb.extension.session import Session
from tsdb.extension.table_function import create_table_function
from tsdb.mining.outliers.limits import NEIGHBORS, coincident
from tsdb.series import as_series

if TYPE_CHECKING:
    from tsdb.mining.outliers.single import Reference
    from tsdb.store.collection import Collection

# abof_score streams the rows, unless they are so few that it keeps them (twice over) for its next call.
# It keeps more once a run of calls shows that they will be needed again.
_KEPT_VALUES, _KEPT_IN_A_RUN, _RUN = 2**22, 2**24, 4
_BLOCK_VALUES = 2**19

_CHECKS: dict[str, Any] = {
    "method": partial(choice, choices=("exact", "knn", "voa", "fastvoa", "sampled")),
    "neighbors": partial(whole, least=NEIGHBORS[0], most=NEIGHBORS[1]),
    "weighted": lambda value, name: bool(whole(value, name, most=1)),
    "kernel": partial(choice, choices=("linear", "sink")),
    "projections": partial(whole, least=2, most=10**6),
    "s1": partial(whole, least=1, most=10**7),
    "s2": partial(whole, least=1, most=100),
    "pairs": partial(whole, least=2, most=10**8),
    "seed": whole,
    "gamma": partial(real, least=1e-3, most=1e3),
}


def register(session: Session) -> None:
    session.create_function("abof_score", _OneScore(session), 1, 2, 3, 4, 5, reads_tables=True)
    create_table_function(session.db, "abod_outliers", "id, score", partial(_abod_outliers, session))


def _abod_outliers(
    session: Session,
    k: Any = None,
    collection: Any = None,
    method: Any = None,
    among: Any = None,
    neighbors: Any = None,
    weighted: Any = None,
    kernel: Any = None,
    projections: Any = None,
    s1: Any = None,
    s2: Any = None,
    pairs: Any = None,
    seed: Any = None,
    gamma: Any = None,
) -> list[tuple[int, float | None]]:
    given = locals()
    from tsdb.mining.outliers import limits, ranking

    options = ranking.OutlierOptions(
        **{name: _checked(name, given[name]) for name in _CHECKS if given[name] is not None}
    )
    k = None if k is None else whole(k, "k")
    with session.store.snapshot():
        rows = _Selection(session.catalog.collection(collection), among)
        if not rows.count or k == 0:
            return []
        if rows.count == 1 and among is None:
            raise DataError(
                f"abod_outliers compares whole rows, and {rows.collection.name!r} has only one; "
                "dtw_discords(NULL, k) finds the unusual parts of a recording"
            )
        limits.check_size(rows.count, rows.dimensions, options.method, options.kernel, options.projections)
        ids, series = rows.load(session)
    order, scores = ranking.rank(series, k, options, rows.coincident, session.runner)
    return [
        (id, None if math.isnan(score) else score) for id, score in zip(ids[order].tolist(), scores.tolist())
    ]


def _checked(name: str, value: Any) -> Any:
    return None if value is None else _CHECKS[name](value, name)


class _Selection:
    """Some rows of a collection, as it compares them."""

    def __init__(self, collection: Collection, among: Any) -> None:
        self.collection = collection
        self.ids = None if among is None else collection.ids(among_ids(among, collection.store.runner.poll))
        self.count = collection.count() if self.ids is None else len(self.ids)
        self.shape = collection.shape(self.ids) or (0, collection.settings.channels)
        self.dimensions = math.prod(self.shape)
        self.coincident = coincident(collection.settings.mode, self.dimensions)

    def normalized(self, values: NDArray[Any]) -> NDArray[np.float64]:
        from tsdb.kernels.normalize import normalized

        return normalized(values, self.collection.settings.mode)

    def blocks(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float64]]]:
        # Long series get larger blocks, since each block costs a matrix of dimensions².
        size = 1 + max(_BLOCK_VALUES, min(self.dimensions**2, 16 * _BLOCK_VALUES)) // self.dimensions
        for block in self.collection.blocks(self.ids, min(size, 2**15)):
            yield block.ids, self.normalized(block.values)

    def load(self, session: Session) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        ids, series, done = np.empty(self.count, np.int64), np.empty((self.count, *self.shape)), 0
        for block_ids, values in self.blocks():
            start, done = done, done + len(values)
            ids[start:done], series[start:done] = block_ids, values
            session.runner.report("abod_outliers: reading", done, self.count)
        return ids, series


class _OneScore:
    """abof_score, which keeps the last rows that it read until they change."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._key: Hashable = None
        self._calls = 0  # With that key.
        self._kept: tuple[_Selection, Reference] | None = None

    def __call__(
        self,
        series: Any,
        collection: Any = None,
        among: Any = ...,
        neighbors: Any = None,
        weighted: Any = None,
    ) -> float | None:
        from tsdb.mining.outliers import limits

        if among is None:
            raise ProgrammingError("among is NULL in abof_score; leave it out to use every row")
        neighbors, weighted = _checked("neighbors", neighbors), _checked("weighted", weighted) is not False
        if series is None:
            return None
        query = as_series(series)
        with self._session.store.snapshot():
            source = self._session.catalog.collection(collection)
            rows, reference = self._reference(source, None if among is ... else among)
            if not rows.count:
                return None
            if query.shape != rows.shape:
                raise DataError(
                    f"series has the shape {query.shape} (length, channels), but the rows of "
                    f"{source.name!r} have {rows.shape}; ts_resample changes a length"
                )
            if not neighbors:
                limits.check_one_score(rows.count, rows.dimensions)
            return reference.score(rows.normalized(query).ravel(), neighbors, weighted)

    def _reference(self, collection: Collection, among: Any) -> tuple[_Selection, Reference]:
        from tsdb.mining.outliers.rows import Rows
        from tsdb.mining.outliers.single import Reference

        key = (collection.key, collection.settings, collection.stamp(), among)
        if key != self._key:
            self._key, self._calls, self._kept = key, 0, None
        if self._kept:
            return self._kept
        self._calls += 1
        rows = _Selection(collection, among)

        def stream() -> Iterator[Rows]:
            return (Rows(values.reshape(len(values), -1)) for _, values in rows.blocks())

        reference = Reference(stream, rows.count, rows.coincident, self._session.runner)
        if 0 < rows.count * rows.dimensions <= (_KEPT_VALUES if self._calls < _RUN else _KEPT_IN_A_RUN):
            reference = replace(reference, blocks=list(stream()).copy)
            self._kept = rows, reference
        return rows, reference
