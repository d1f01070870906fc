"""The silhouette of a clustering, under its own distance."""

import numpy as np

from tsdb.mining.kinds import Clustering
from tsdb.mining.population import Batch, Floats, Ids, blocks
from tsdb.runner import Runner


def silhouette(model: Clustering, series: Floats, clusters: Ids, runner: Runner) -> float | None:
    """The mean over prepared series; one alone in its cluster scores 0. None with under two clusters."""
    order = np.argsort(clusters, kind="stable")
    _, starts, clusters, sizes = np.unique(
        clusters[order], return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < 2:
        return None
    series = series[order]
    measure = model.distances_to(series)

    def summed_scores(block: Batch) -> float:
        positions, rows = block
        each, own = np.arange(len(rows)), clusters[positions]
        distances = measure(rows)
        distances[each, positions] = 0.0
        sums = np.add.reduceat(distances, starts, axis=1)
        inside = sums[each, own] / np.maximum(sizes[own] - 1, 1)
        sums[each, own] = np.inf
        outside = (sums / sizes).min(axis=1)
        scores = (outside - inside) / np.maximum(np.maximum(inside, outside), np.finfo(float).tiny)
        return float(scores[sizes[own] > 1].sum())

    everything = [(np.arange(len(series)), series)]
    return sum(runner.map(summed_scores, blocks(everything, len(series)))) / len(series)
