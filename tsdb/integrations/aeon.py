"""A scikit-learn classifier that takes aeon's parameters and arrays. It does not need aeon."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.checks import real
from tsdb.integrations.estimators import SpelledBand
from tsdb.integrations.neighbors import NeighborsClassifier


class KNeighborsTimeSeriesClassifier(NeighborsClassifier):
    """Exact k-NN under DTW or the Euclidean distance, in place of aeon's class of this name.

    X is (series, length), (series, channels, length), or a list of (channels, length) arrays. DTW is
    squared, as in aeon. `n_jobs` counts threads; None is all cores.
    `channels` is needed only if there are more of them than points, which suggests tslearn's order.
    """

    def __init__(
        self,
        distance: str = "dtw",
        distance_params: dict[str, Any] | None = None,
        n_neighbors: int = 1,
        weights: Any = "uniform",
        n_jobs: int | None = None,
        *,
        channels: int | None = None,
    ) -> None:
        self.distance = distance
        self.distance_params = distance_params
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_jobs = n_jobs
        self.channels = channels

    def _is_euclidean(self) -> bool:
        return self.distance != "dtw"

    def _search_band(self, length: int) -> SpelledBand:
        given = {name: value for name, value in (self.distance_params or {}).items() if value is not None}
        if self.distance not in ("dtw", "euclidean", "squared"):
            raise ValueError(f"distance must be 'dtw', 'euclidean' or 'squared', not {self.distance!r}")
        if unknown := sorted(given.keys() - {"window"}):
            raise ValueError(f"distance_params has {unknown[0]!r}, but only 'window' is supported")
        if self._is_euclidean():
            return 0
        if "window" not in given:
            return "full"
        return int(real(given["window"], "window", 0, 1) * length)

    def _time_first(self, series: NDArray[Any]) -> NDArray[Any]:
        return series.swapaxes(-1, -2)

    def _reported(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        return distances if self.distance == "euclidean" else distances**2
