"""Nearest-neighbour classification over a temporary collection, by scikit-learn's rules."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import tsdb
from tsdb.runner import available_cores
from tsdb.series import as_floats, unpadded

SpelledBand = int | str


class NeighborsClassifier(ClassifierMixin, BaseEstimator):
    """All but the parameters, which a subclass takes in the spelling of the library it stands in for."""

    n_neighbors: int
    weights: Any
    n_jobs: int | None
    channels: int | None

    def _search_band(self, length: int) -> SpelledBand:
        """The band that the parameters ask for, when the shortest training series has `length` points."""
        raise NotImplementedError

    def _is_euclidean(self) -> bool:
        raise NotImplementedError

    def _time_first(self, series: NDArray[Any]) -> NDArray[Any]:
        """A series with channels, or a batch of them, with time before channels."""
        return series

    def _reported(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        return distances

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if not callable(self.weights) and self.weights not in ("uniform", "distance", None):
            raise ValueError(f"weights must be 'uniform', 'distance' or a function, not {self.weights!r}")
        X = self._series(X, fitting=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} series but y has {len(y)} labels")
        check_axis_order(X, self.channels)
        with _value_errors():
            index = _Index(X, self._threads())
            self._search_band(index.shortest)  # Bad parameters fail now rather than at predict.
        self._index = index
        self.classes_, self._labels = np.unique(y, return_inverse=True)
        self.n_samples_fit_ = len(y)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances to each series' nearest training series, and their positions.

        Without X, those of each training series to the others.
        """
        check_is_fitted(self, "classes_")
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, numbers.Integral) or not 1 <= int(k) <= self.n_samples_fit_ - (X is None):
            raise ValueError(
                f"n_neighbors must be from 1 to the number of other series, but n_neighbors = {k!r} "
                f"and n_samples_fit = {self.n_samples_fit_}"
            )
        queries = self._index.series() if X is None else self._series(X, fitting=False)
        if self._is_euclidean() and len({self._index.shortest, self._index.longest, *_lengths(queries)}) > 1:
            raise ValueError("the Euclidean distance needs series of one length")
        with _value_errors():
            band = self._search_band(self._index.shortest)
            positions, distances = self._index.con.knn("train", queries, int(k) + (X is None), band)
        if X is None:
            others = positions != np.arange(len(positions))[:, None]
            others[others.all(axis=1), -1] = False  # Its duplicates crowded the series itself out.
            positions, distances = positions[others].reshape(-1, k), distances[others].reshape(-1, k)
        return (self._reported(distances), positions) if return_distance else positions

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        distances, positions = self.kneighbors(X)
        votes = np.zeros((len(positions), len(self.classes_)))
        np.add.at(votes, (np.arange(len(votes))[:, None], self._labels[positions]), self._weigh(distances))
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _weigh(self, distances: NDArray[np.float64]) -> Any:
        if callable(self.weights):
            return self.weights(distances)
        if self.weights != "distance":
            return 1.0
        # In proportion to 1 / distance, except that exact matches share the whole vote.
        return np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)

    def _threads(self) -> int | None:
        if self.n_jobs is None or self.n_jobs >= 0:
            return self.n_jobs
        return max(1, available_cores() + 1 + self.n_jobs)

    def _series(self, X: Any, fitting: bool) -> Any:
        """A table is held to its columns, as scikit-learn requires. Anything else may vary in length."""
        if fitting:
            for name in "n_features_in_", "feature_names_in_":
                self.__dict__.pop(name, None)
        if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1:
            X = list(X)
        if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]):
            with _value_errors():
                rows = [as_floats(row, f"series {position}") for position, row in enumerate(X)]
            if not fitting or rows[0].ndim > 1 or len({row.shape for row in rows}) > 1:
                return [
                    unpadded(self._time_first(row)) if row.ndim == 2 and row.size else row for row in rows
                ]
        rules = {"dtype": (np.float64, np.float32), "ensure_all_finite": False}
        if getattr(X, "ndim", 2) > 2:
            return self._time_first(check_array(X, allow_nd=True, **rules))
        return validate_data(self, X, reset=fitting, **rules)


class _Index:
    """The training series in a collection, with their positions as ids. It pickles as the series."""

    def __init__(self, X: Any, threads: int | None) -> None:
        self._threads = threads
        self.con = tsdb.connect(":memory:", threads=threads)
        channels = X[0].shape[1] if X[0].ndim == 2 else 1
        dtype = "float32" if isinstance(X, np.ndarray) and X.dtype == np.float32 else "float64"
        self.con.execute(f"CREATE VIRTUAL TABLE train USING tsdb(channels={channels}, dtype='{dtype}')")
        with self.con:
            self.con.insert("train", X, ids=np.arange(len(X)))
        lengths = _lengths(X)
        self.shortest, self.longest = min(lengths), max(lengths)

    def series(self) -> Any:
        rows = [series for (series,) in self.con.execute("SELECT series FROM train ORDER BY id")]
        return np.array(rows) if self.shortest == self.longest else rows

    def __reduce__(self) -> tuple[type, tuple[Any, int | None]]:
        return _Index, (self.series(), self._threads)


def check_axis_order(X: Any, channels: int | None) -> None:
    """tslearn and aeon put the channels on different axes, and a mix-up would only lower the accuracy."""
    found, longest = X[0].shape[1] if X[0].ndim == 2 else 1, max(map(len, X))
    if found != channels and (channels is not None or found > longest):
        raise ValueError(
            f"X is read as {found} channels of {longest} points; if its last two axes are the wrong way "
            f"round, pass X.swapaxes(1, 2), and otherwise give the estimator channels={found}"
        )


def _lengths(X: Any) -> set[int]:
    """Without the NaN that pads tslearn's arrays."""
    if isinstance(X, np.ndarray) and not np.isnan(X[:, -1]).any():
        return {X.shape[1]}
    return {len(unpadded(series)) for series in X}


@contextmanager
def _value_errors() -> Iterator[None]:
    try:
        yield
    except (tsdb.DataError, tsdb.ProgrammingError) as error:
        raise ValueError(str(error)) from error
