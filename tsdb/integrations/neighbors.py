"""Nearest-neighbour classification and regression over a temporary collection, by scikit-learn's rules."""

import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

import tsdb
from tsdb.bands import parse_band
from tsdb.checks import whole
from tsdb.integrations.estimators import SeriesEstimator, SpelledBand, lengths_of, value_errors


class Neighbors(SeriesEstimator):
    """All but the parameters, which a subclass takes in the spelling of the library it stands in for."""

    n_neighbors: int
    weights: Any

    def _search_band(self, length: int) -> SpelledBand:
        """The band that the parameters ask for, when the shortest training series has `length` points."""
        raise NotImplementedError

    def _is_euclidean(self) -> bool:
        raise NotImplementedError

    def _reported(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        return distances

    def _checked_targets(self, y: Any) -> NDArray[Any]:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any) -> NDArray[Any]:
        """Index the series, and return the checked targets."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if not callable(self.weights) and self.weights not in ("uniform", "distance", None):
            raise ValueError(f"weights must be 'uniform', 'distance' or a function, not {self.weights!r}")
        X, y = self._series(X, fitting=True), self._checked_targets(y)
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} series but y has {len(y)} values")
        with value_errors():
            whole(self.n_neighbors, "n_neighbors", 1)
            parse_band(self._search_band(min(lengths_of(X))))
            self._index = _Index(X, self._threads())
        self.n_samples_fit_ = len(y)
        return y

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances to each series' nearest training series, and their positions.

        Without X, those of each training series to the others.
        """
        check_is_fitted(self, "n_samples_fit_")
        k, index = self.n_neighbors if n_neighbors is None else n_neighbors, self._index
        if not isinstance(k, numbers.Integral) or not 1 <= int(k) <= self.n_samples_fit_ - (X is None):
            raise ValueError(
                f"n_neighbors must be from 1 to the number of other series, but n_neighbors = {k!r} "
                f"and n_samples_fit = {self.n_samples_fit_}"
            )
        queries = index.series() if X is None else self._series(X, fitting=False)
        if self._is_euclidean() and len(index.lengths | lengths_of(queries)) > 1:
            raise ValueError("the Euclidean distance needs series of one length")
        with value_errors():
            band = self._search_band(min(index.lengths))
            positions, distances = index.con.knn("train", queries, int(k) + (X is None), band)
        if X is None:
            others = positions != np.arange(len(positions))[:, None]
            others[others.all(axis=1), -1] = False  # Its duplicates crowded the series itself out.
            positions, distances = positions[others].reshape(-1, k), distances[others].reshape(-1, k)
        return (self._reported(distances), positions) if return_distance else positions

    def _weigh(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        if callable(self.weights):
            return np.broadcast_to(self.weights(distances), distances.shape)
        if self.weights != "distance":
            return np.ones_like(distances)
        # In proportion to 1 / distance, except that exact matches share the whole vote.
        return np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)


class NeighborsClassifier(ClassifierMixin, Neighbors):
    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, self._labels = np.unique(self._fit(X, y), return_inverse=True)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        distances, positions = self.kneighbors(X)
        votes = np.zeros((len(positions), len(self.classes_)))
        np.add.at(votes, (np.arange(len(votes))[:, None], self._labels[positions]), self._weigh(distances))
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _checked_targets(self, y: Any) -> NDArray[Any]:
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        return y


class NeighborsRegressor(MultiOutputMixin, RegressorMixin, Neighbors):
    def fit(self, X: Any, y: Any) -> Self:
        self._targets = self._fit(X, y)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        distances, positions = self.kneighbors(X)
        weights = self._weigh(distances)
        return np.einsum(
            "qk,qk...->q...", weights / weights.sum(axis=1, keepdims=True), self._targets[positions]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = not self._is_euclidean()  # On a table whose columns have no order.
        return tags

    def _checked_targets(self, y: Any) -> NDArray[Any]:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", copy=True)


class _Index:
    """The training series in a collection, with their positions as ids. It pickles as the series."""

    def __init__(self, X: Any, threads: int | None) -> None:
        self._threads, self.lengths = threads, lengths_of(X)
        self.con = tsdb.connect(":memory:", threads=threads)
        channels = X[0].shape[1] if X[0].ndim == 2 else 1
        dtype = "float32" if isinstance(X, np.ndarray) and X.dtype == np.float32 else "float64"
        self.con.execute(f"CREATE VIRTUAL TABLE train USING tsdb(channels={channels}, dtype='{dtype}')")
        with self.con:
            self.con.insert("train", X, ids=np.arange(len(X)))

    def series(self) -> Any:
        return self.con.arrays("train")[1]

    def __reduce__(self) -> tuple[type, tuple[Any, int | None]]:
        return _Index, (self.series(), self._threads)
