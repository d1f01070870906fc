"""Where k-means under DTW starts: central members of groups that lie far apart."""

import math
import sys
from collections.abc import Callable

import numpy as np

from tsdb.bands import Band
from tsdb.kernels.dtw.many_pairs import Located, keogh_bounds
from tsdb.mining.dtw_distances import all_squares, squares_within
from tsdb.mining.population import Floats, Ids

_CENTRES_TRIED = 64  # Over all clusters, but at least an eighth as many in each.


class Candidates:
    """Some padded series, each standing for as many rows as its weight says."""

    def __init__(self, series: Floats, weights: Floats, band: Band, poll: Callable[[], object]) -> None:
        order = np.argsort(Located.padded(series).lengths, kind="stable")
        self.series, self._weights = series[order], weights[order] / weights.sum()
        self._located, self._band, self._poll = Located.padded(self.series), band, poll

    def spread(self, k: int, rng: np.random.Generator, trials: int) -> tuple[Ids, Ids]:
        """k of them by k-means++, each the best of some trials; and for every candidate, which is nearest."""
        located, weights = self._located, self._weights
        chosen, groups = np.zeros(k, np.int64), np.zeros(len(weights), np.int64)
        gaps = np.full(len(weights), sys.float_info.max / 2)  # So that they can be weighed and summed.
        for cluster in range(k):
            self._poll()
            if not (chances := weights * gaps).any():
                chosen[cluster:] = chosen[0]  # Being later, these win no tie.
                break
            tried = rng.choice(len(gaps), trials if cluster else 1, p=chances / chances.sum())
            bounds = keogh_bounds(located.take(tried), located, self._band)
            squares = squares_within(gaps, bounds, located, located.take(tried), self._band)
            narrowed = np.minimum(squares, gaps[:, None])
            best = np.argmin((narrowed * weights[:, None]).sum(axis=0))
            groups[narrowed[:, best] < gaps] = cluster
            chosen[cluster], gaps = tried[best], narrowed[:, best]
        return chosen, groups

    def start(self, k: int, rng: np.random.Generator) -> Floats:
        """k centroids. k-means++ favours odd series, and a centroid keeps its first length and much of its
        timing, so each gives way to the most central of some members of its group."""
        chosen, groups = self.spread(k, rng, 2 + int(math.log(k)))
        for cluster in np.unique(groups):
            self._poll()
            members = np.flatnonzero(groups == cluster)
            weights, count = self._weights[members], max(_CENTRES_TRIED // k, _CENTRES_TRIED // 8)
            tried = rng.choice(members, min(count, len(members)), replace=False, p=weights / weights.sum())
            squares = all_squares(self._located.take(tried), self._located.take(members), self._band)
            chosen[cluster] = tried[np.argmin((squares * weights).sum(axis=1))]
        return self.series[chosen]
