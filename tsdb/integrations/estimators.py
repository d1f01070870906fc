"""What tsdb's scikit-learn estimators share: reading X, counting threads, and raising ValueError."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

import tsdb
from tsdb.checks import whole
from tsdb.dbapi.bulk.batches import checked_queries
from tsdb.extension.models.in_memory import Checked
from tsdb.runner import MAX_THREADS, Runner, available_cores
from tsdb.series import as_floats, unpadded
from tsdb.store.definition import Settings

SpelledBand = int | str

_CONSTRAINTS = {"sakoe_chiba": "sakoe_chiba_radius", "itakura": "itakura_max_slope"}


class SeriesEstimator(BaseEstimator):
    """X is (series, length), (series, length, channels), a list of series, or a frame with a `series` column.

    Trailing NaN is padding. `n_jobs` counts threads; None is all cores. `channels` is needed only if there
    are more of them than points, which suggests the other order of axes.
    """

    n_jobs: int | None
    channels: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _time_first(self, series: NDArray[Any]) -> NDArray[Any]:
        """A series with channels, or a batch of them, with time before channels."""
        return series

    def _threads(self) -> int | None:
        if self.n_jobs is None:
            return None
        if not (jobs := whole(self.n_jobs, "n_jobs", -MAX_THREADS, MAX_THREADS)):
            raise ValueError("n_jobs must not be 0")
        return jobs if jobs > 0 else max(1, available_cores() + 1 + jobs)

    @contextmanager
    def _runner(self) -> Iterator[Runner]:
        with value_errors(), closing(Runner(self._threads())) as runner:
            yield runner

    def _series(self, X: Any, fitting: bool) -> Checked:
        with value_errors():
            X = self._unchecked(X, fitting)
            channels = X[0].shape[1] if X[0].ndim == 2 else 1
            series = checked_queries(X, Settings(channels=channels), "X")
        if fitting:
            self._check_axis_order(channels, max(lengths_of(series)))
        return series

    def _unchecked(self, X: Any, fitting: bool) -> Any:
        """A table is held to its columns, as scikit-learn requires. Anything else may vary in length."""
        if fitting:
            for name in "n_features_in_", "feature_names_in_":
                self.__dict__.pop(name, None)
        column = _series_column(X)
        if column is not None:
            if not len(X := column):
                raise ValueError("X has no series")
        elif not (isinstance(X, list | tuple) and len(X) and np.ndim(X[0])):
            return self._array(X, fitting)
        rows = [as_floats(row, f"series {position}") for position, row in enumerate(X)]
        if fitting and column is None and rows[0].ndim == 1 and len({row.shape for row in rows}) == 1:
            return self._array(X, fitting)
        return [
            unpadded(self._time_first(row) if row.ndim == 2 else row) if row.size else row for row in rows
        ]

    def _array(self, X: Any, fitting: bool) -> NDArray[Any]:
        rules = {"dtype": (np.float64, np.float32), "ensure_all_finite": False}
        if getattr(X, "ndim", 2) > 2:
            return self._time_first(check_array(X, allow_nd=True, **rules))
        return validate_data(self, X, reset=fitting, **rules)

    def _check_axis_order(self, channels: int, longest: int) -> None:
        """tslearn and aeon put the channels on different axes, and a mix-up would only worsen the results."""
        if channels != self.channels and (self.channels is not None or channels > longest):
            raise ValueError(
                f"X is read as {channels} channels of {longest} points; if its last two axes are the wrong "
                f"way round, pass X.swapaxes(1, 2), and otherwise give the estimator channels={channels}"
            )


def _series_column(X: Any) -> list[Any] | None:
    """The series of a DataFrame's `series` column, or of a column on its own. None if X is neither."""
    names = [name for name in getattr(X, "columns", ()) if str(name).lower() == "series"]
    if names:
        X = X[names[0]]
    elif len(getattr(X, "shape", ())) != 1:
        return None
    cells = X.to_list() if hasattr(X, "to_list") else list(X)
    return cells if names or (cells and np.ndim(cells[0])) else None


def lengths_of(series: Checked) -> set[int]:
    return {series.shape[1]} if isinstance(series, np.ndarray) else set(map(len, series))


def tslearn_band(metric: str, metric_params: dict[str, Any] | None, band: SpelledBand | None) -> SpelledBand:
    """The band that tslearn's two parameters ask for, or else tsdb's own."""
    if metric not in ("dtw", "euclidean"):
        raise ValueError(f"metric must be 'dtw' or 'euclidean', not {metric!r}")
    if not isinstance(metric_params, dict | None):
        raise ValueError(f"metric_params must be a dict or None, not {metric_params!r}")
    given = {name: value for name, value in (metric_params or {}).items() if value is not None}
    if sum([metric == "euclidean", bool(given), band is not None]) > 1:
        raise ValueError("give only one of metric='euclidean', metric_params and band; DTW is metric='dtw'")
    if metric == "euclidean":
        return 0
    if band is not None:
        return band
    if unknown := sorted(given.keys() - {"global_constraint", *_CONSTRAINTS.values()}):
        raise ValueError(f"metric_params has {unknown[0]!r}, which is not supported")
    implied = [name for name, parameter in _CONSTRAINTS.items() if parameter in given]
    match [given["global_constraint"]] if given.get("global_constraint") else implied:
        case []:
            return "full"
        case ["sakoe_chiba"]:
            return given.get("sakoe_chiba_radius", 1)
        case ["itakura"]:
            return f"itakura:{given.get('itakura_max_slope', 2)}"
    raise ValueError("metric_params must choose one global_constraint, 'sakoe_chiba' or 'itakura'")


@contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except (tsdb.DataError, tsdb.ProgrammingError) as error:
        raise ValueError(str(error)) from error
