"""Angle-based outliers as a scikit-learn detector."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from tsdb.checks import choice, real, whole
from tsdb.integrations.estimators import SeriesEstimator, value_errors
from tsdb.kernels.normalize import normalized
from tsdb.mining.outliers import limits, ranking
from tsdb.mining.outliers.rows import Floats, Rows
from tsdb.mining.outliers.single import Reference
from tsdb.series import NORMALIZATIONS, check_shapes

_LEAST_SERIES = 4
_UNSCORED = np.finfo(np.float64).max  # For SQL's NULL, which also comes last.


class ABOD(OutlierMixin, SeriesEstimator):
    """The scores of `abod_outliers` for the training series, and of `abof_score` for new ones.

    Low scores are outliers. `predict` gives -1 below the score that `contamination`, a share, of the training
    series fall under. `method` is 'exact', or 'knn' for FastABOD over `n_neighbors`.
    """

    def __init__(
        self,
        contamination: float = 0.1,
        n_neighbors: int = 10,
        method: str = "exact",
        *,
        weighted: bool = True,
        normalize: str = "none",
        n_jobs: int | None = None,
        channels: int | None = None,
    ) -> None:
        self.contamination = contamination
        self.n_neighbors = n_neighbors
        self.method = method
        self.weighted = weighted
        self.normalize = normalize
        self.n_jobs = n_jobs
        self.channels = channels

    def fit(self, X: Any, y: Any = None) -> Self:
        with value_errors():
            share = real(self.contamination, "contamination", 0, 0.5)
            mode = NORMALIZATIONS.index(choice(self.normalize, "normalize", NORMALIZATIONS))
            options = ranking.OutlierOptions(
                choice(self.method, "method", ("exact", "knn")),
                whole(self.n_neighbors, "n_neighbors", *limits.NEIGHBORS),
                bool(whole(self.weighted, "weighted", most=1)),
            )
            series = self._series(X, fitting=True)
            points = _points(series, series[0].shape, mode)
        if len(points) < _LEAST_SERIES:
            raise ValueError(f"angles need at least {_LEAST_SERIES} series, but n_samples={len(points)}")
        coincident = limits.coincident(mode, points[0].size)
        with self._runner() as runner:
            limits.check_size(
                len(points), points[0].size, options.method, options.kernel, options.projections
            )
            order, scores = ranking.rank(points.copy(), None, options, coincident, runner)
        self._points, self._options, self._mode = points, options, mode
        self.scores_ = np.nan_to_num(scores[np.argsort(order)], nan=_UNSCORED)
        self.offset_ = float(np.quantile(self.scores_, share))
        return self

    def score_samples(self, X: Any) -> Floats:
        check_is_fitted(self, "offset_")
        series, fitted, options = self._series(X, fitting=False), self._points, self._options
        with self._runner() as runner:
            points = _points(series, fitted.shape[1:], self._mode)
            if np.array_equal(points, fitted):
                return self.scores_.copy()
            rows = Rows(fitted.reshape(len(fitted), -1))
            neighbors = options.neighbors if options.method == "knn" else None
            if not neighbors:
                limits.check_one_score(len(fitted), fitted[0].size)
            reference = Reference(
                lambda: [rows], len(fitted), limits.coincident(self._mode, fitted[0].size), runner
            )
            scores = [reference.score(point.ravel(), neighbors, options.weighted) for point in points]
        return np.array([_UNSCORED if score is None else score for score in scores])

    def decision_function(self, X: Any) -> Floats:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        return np.where(self.decision_function(X) < 0, -1, 1)


def _points(series: Any, shape: tuple[int, ...], mode: int) -> Floats:
    for number, row in enumerate(series if isinstance(series, list) else series[:1]):
        check_shapes(f"series {number}", row.shape, "the first training series", shape)
    return normalized(np.asarray(series), mode)
