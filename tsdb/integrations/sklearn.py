"""A scikit-learn classifier that takes tslearn's parameters and arrays."""

from typing import Any

from tsdb.integrations.neighbors import NeighborsClassifier, SpelledBand

_CONSTRAINTS = {"sakoe_chiba": "sakoe_chiba_radius", "itakura": "itakura_max_slope"}


class KNeighborsTimeSeriesClassifier(NeighborsClassifier):
    """Exact k-NN under DTW or the Euclidean distance, in place of tslearn's class of this name.

    X is (series, length), (series, length, channels), or a list of series. `band` is a band as
    tsdb spells it, and an alternative to `metric_params`. `n_jobs` counts threads; None is all cores.
    `channels` is needed only if there are more of them than points, which suggests aeon's order.
    """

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
        given = {name: value for name, value in (self.metric_params or {}).items() if value is not None}
        if self.metric not in ("dtw", "euclidean"):
            raise ValueError(f"metric must be 'dtw' or 'euclidean', not {self.metric!r}")
        if sum([self._is_euclidean(), bool(given), self.band is not None]) > 1:
            raise ValueError("give only one of metric='euclidean', metric_params and band")
        if self._is_euclidean():
            return 0
        return _constrained_band(given) if self.band is None else self.band


def _constrained_band(given: dict[str, Any]) -> SpelledBand:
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
