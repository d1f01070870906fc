"""scikit-learn estimators that take tslearn's parameters and arrays. `SeriesEstimator` says what X may be."""

from typing import Any

from tsdb.integrations.estimators import SpelledBand, tslearn_band
from tsdb.integrations.models import GRAIL, KShape, TimeSeriesKMeans
from tsdb.integrations.neighbors import Neighbors, NeighborsClassifier, NeighborsRegressor
from tsdb.integrations.outliers import ABOD

__all__ = [
    "ABOD",
    "GRAIL",
    "KNeighborsTimeSeriesClassifier",
    "KNeighborsTimeSeriesRegressor",
    "KShape",
    "TimeSeriesKMeans",
]


class _LikeTslearn(Neighbors):
    def __init__(
        self,
        n_neighbors: int = 5,
        weights: Any = "uniform",
        metric: str = "dtw",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        *,
        band: SpelledBand | None = None,
        channels: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.band = band
        self.channels = channels

    def _is_euclidean(self) -> bool:
        return self.metric == "euclidean"

    def _search_band(self, length: int) -> SpelledBand:
        return tslearn_band(self.metric, self.metric_params, self.band)


class KNeighborsTimeSeriesClassifier(_LikeTslearn, NeighborsClassifier):
    """Exact k-NN under DTW or the Euclidean distance, in place of tslearn's class of this name.

    `band` is a band as tsdb spells it, and an alternative to `metric_params`.
    """


class KNeighborsTimeSeriesRegressor(_LikeTslearn, NeighborsRegressor):
    """The mean target of the nearest series, with the classifier's parameters. y may have several columns."""
