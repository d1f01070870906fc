"""The models of SQL as scikit-learn estimators. Equal series, options and seed give the same model."""

import dataclasses
import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tsdb.checks import choice, real, whole
from tsdb.extension.models.in_memory import Checked, apply_to, fit_to
from tsdb.integrations.estimators import SeriesEstimator, SpelledBand, lengths_of, tslearn_band, value_errors
from tsdb.mining.kinds import Columns
from tsdb.mining.options import MAX_CLUSTERS, DtwKMeansOptions, GrailOptions, KShapeOptions, ModelOptions
from tsdb.mining.population import Floats


class _ModelEstimator(SeriesEstimator):
    random_state: Any
    _model: Any

    def _options(self, seed: int) -> ModelOptions:
        raise NotImplementedError

    def _fit(self, X: Any) -> Checked:
        with value_errors():
            options = self._options(self._seed())
        series = self._series(X, fitting=True)
        if len(series) < (k := getattr(options, "k", 1)):
            raise ValueError(f"n_samples={len(series)} should be >= n_clusters={k}")
        with self._runner() as runner:
            self._model = fit_to(series, options, runner)
        return series

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return whole(self.random_state, "random_state")
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _new_series(self, X: Any) -> Checked:
        check_is_fitted(self, "_model")
        return self._series(X, fitting=False)

    def _apply(self, series: Checked, step: Any = None) -> Columns:
        with self._runner() as runner:
            return apply_to(series, self._model, runner, step)

    def __getstate__(self) -> dict[str, Any]:
        """Without what the model has cached, which is laid out for this processor."""
        state = dict(super().__getstate__())
        if "_model" in state:
            state["_model"] = dataclasses.replace(self._model)
        return state


class _Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, _ModelEstimator):
    """`tol` and `init` are checked but have no effect: tsdb has its own starts and stopping rules."""

    n_clusters: int
    max_iter: int
    tol: float
    n_init: int
    init: str

    def fit(self, X: Any, y: Any = None) -> Self:
        series = self._fit(X)
        self.labels_, distances, *_ = self._apply(series)
        self.cluster_centers_ = self._model.centroids.copy()
        self.inertia_ = float(np.mean(self._scored(series, distances) ** 2))  # As tslearn has it.
        self.n_iter_, self._n_features_out = self._model.iterations, len(self.cluster_centers_)
        return self

    def predict(self, X: Any) -> NDArray[np.int64]:
        return self._apply(self._new_series(X))[0]

    def transform(self, X: Any) -> Floats:
        """The distance from each series to each centre."""
        return self._distances(self._new_series(X), self._model)

    def _distances(self, series: Checked, model: Any) -> Floats:
        to_centers = model.distances_to(self._comparable(model.centroids))
        return self._apply(series, lambda prepared: (to_centers(prepared),))[0]

    def _comparable(self, centers: Floats) -> Floats:
        return centers

    def _scored(self, series: Checked, distances: Floats) -> Floats:
        return distances

    def _shared_options(self, seed: int) -> dict[str, int]:
        real(self.tol, "tol")
        choice(self.init, "init", ("random", "k-means++"))
        return {
            "k": whole(self.n_clusters, "n_clusters", 1, MAX_CLUSTERS),
            "n_init": whole(self.n_init, "n_init", 1),
            "max_iter": whole(self.max_iter, "max_iter", 1),
            "seed": seed,
        }


class KShape(_Clusterer):
    """k-Shape clustering, in place of tslearn's class of this name. It z-normalises the series itself."""

    def __init__(
        self,
        n_clusters: int = 3,
        max_iter: int = 100,
        tol: float = 1e-6,
        n_init: int = 1,
        verbose: bool = False,
        random_state: Any = None,
        init: str = "random",
        *,
        n_jobs: int | None = None,
        channels: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.verbose = verbose
        self.random_state = random_state
        self.init = init
        self.n_jobs = n_jobs
        self.channels = channels

    def _options(self, seed: int) -> ModelOptions:
        return KShapeOptions.parse(**self._shared_options(seed))

    def _comparable(self, centers: Floats) -> Floats:
        return self._model.preparer(self._model.options)(centers)


class TimeSeriesKMeans(_Clusterer):
    """k-means under DTW or the Euclidean distance, in place of tslearn's class of this name.

    `band` is an alternative to `metric_params`, and `normalize` is as for a collection. Barycentres improve
    with every round, so `max_iter_barycenter` has no effect.
    """

    def __init__(
        self,
        n_clusters: int = 3,
        max_iter: int = 50,
        tol: float = 1e-6,
        n_init: int = 1,
        metric: str = "euclidean",
        max_iter_barycenter: int = 100,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        dtw_inertia: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        init: str = "k-means++",
        *,
        band: SpelledBand | None = None,
        normalize: str = "none",
        channels: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.metric = metric
        self.max_iter_barycenter = max_iter_barycenter
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.dtw_inertia = dtw_inertia
        self.verbose = verbose
        self.random_state = random_state
        self.init = init
        self.band = band
        self.normalize = normalize
        self.channels = channels

    def _options(self, seed: int) -> ModelOptions:
        whole(self.max_iter_barycenter, "max_iter_barycenter", 1)
        band = tslearn_band(self.metric, self.metric_params, self.band)
        return DtwKMeansOptions.parse(band=band, normalize=self.normalize, **self._shared_options(seed))

    def _series(self, X: Any, fitting: bool) -> Checked:
        series = super()._series(X, fitting)
        lengths = lengths_of(series) | (set() if fitting else {self._model.shape[0]})
        if self.metric == "euclidean" and len(lengths) > 1:
            raise ValueError("the Euclidean distance needs series of one length; metric='dtw' takes any")
        return series

    def _scored(self, series: Checked, distances: Floats) -> Floats:
        if self.metric == "dtw" or not self.dtw_inertia:
            return distances
        warping = dataclasses.replace(
            self._model, options=dataclasses.replace(self._model.options, band="full")
        )
        return self._distances(series, warping)[np.arange(len(series)), self.labels_]


class GRAIL(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _ModelEstimator):
    """Vectors whose inner products approximate SINK. The parameters are those of `grail` in SQL."""

    def __init__(
        self,
        landmarks: int | None = None,
        dims: int | None = None,
        *,
        variance: float | None = None,
        gamma: float | None = None,
        energy: float = 1.0,
        sketch: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        channels: int | None = None,
    ) -> None:
        self.landmarks = landmarks
        self.dims = dims
        self.variance = variance
        self.gamma = gamma
        self.energy = energy
        self.sketch = sketch
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.channels = channels

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        self.landmarks_, self.gamma_ = self._model.landmarks.copy(), self._model.gamma
        self._n_features_out = self._model.projection.shape[1]
        return self

    def transform(self, X: Any) -> Floats:
        return self._apply(self._new_series(X))[0]

    def _options(self, seed: int) -> ModelOptions:
        names = "landmarks", "dims", "variance", "gamma", "energy", "sketch"
        return GrailOptions.parse(seed=seed, **{name: getattr(self, name) for name in names})
