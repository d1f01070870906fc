"""Rank series by any of the methods."""

import math
from dataclasses import dataclass

import numpy as np

from tsdb.mining.outliers import exact, fast_abod, fast_voa, sink_space, voa
from tsdb.mining.outliers.moments import finite, quietly
from tsdb.mining.outliers.rows import Distinct, Floats, Indices, find_distinct
from tsdb.runner import Runner


@dataclass(frozen=True)
class OutlierOptions:
    method: str = "exact"
    neighbors: int = 10
    weighted: bool = True
    kernel: str = "linear"
    projections: int = 100
    s1: int = 3200
    s2: int = 5
    pairs: int = 1000
    seed: int = 0
    gamma: float = 5.0


def rank(
    series: Floats, k: int | None, options: OutlierOptions, coincident: float, runner: Runner
) -> tuple[Indices, Floats]:
    """The positions and scores of the `k` most outlying `series`, a batch that may be overwritten.

    Ties go by position. A row with too few others to be scored gets NaN and comes last.
    """
    if options.kernel == "sink":
        points, coincident = sink_space.coordinates(series, options.gamma, runner), 0.0
    else:
        points = series.reshape(len(series), -1)
    exponent = _rescale(points)
    distinct = find_distinct(points, coincident)
    if options.method in ("exact", "knn"):
        scores = _abof(points, distinct, k, options, runner)
    else:
        scores, exponent = _voa(distinct.of(points), options, runner), 0
    scores = scores[distinct.groups]
    order = np.argsort(scores, kind="stable")[:k]
    return order, _in_original_units(scores[order], exponent) if exponent else scores[order]


def _abof(
    points: Floats, distinct: Distinct, k: int | None, options: OutlierOptions, runner: Runner
) -> Floats:
    scores = np.full(len(distinct.firsts), np.nan)
    if len(scores) < 3 or len(points) < 4:
        return scores
    scored = len(points) - distinct.counts >= 3
    if options.method == "knn":
        found = fast_abod.scores(
            distinct.of(points), distinct.counts, options.neighbors, options.weighted, runner
        )
        scores[scored] = found[scored]
    else:
        repeated = np.flatnonzero(distinct.counts[distinct.groups] > 1)
        points[repeated] = points[distinct.firsts[distinct.groups[repeated]]]  # Now they are exact copies.
        scores[scored] = exact.scores(points, distinct.firsts[scored], k, options.weighted, runner)
    return scores


def _voa(points: Floats, options: OutlierOptions, runner: Runner) -> Floats:
    if len(points) < 4:
        return np.full(len(points), np.nan)
    if options.method == "voa":
        return voa.exact(points, runner)
    if options.method == "sampled":
        return voa.sampled(points, options.pairs, options.seed, runner)
    return fast_voa.scores(points, options.projections, options.s1, options.s2, options.seed, runner)


def _rescale(points: Floats) -> int:
    """Divide points of an extreme scale by 2^exponent. ABOF goes as scale⁻⁴, and would lose its order."""
    gaps = np.abs(np.diff(points[:: -(-len(points) // 64)], axis=0)).max(axis=1)
    typical = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    if 1e-40 < typical < 1e40:
        return 0
    exponent = math.frexp(max(typical, float(np.abs(points).max()) * 1e-150))[1]
    np.ldexp(points, -exponent, out=points)
    return exponent


@quietly
def _in_original_units(scores: Floats, exponent: int) -> Floats:
    return np.where(np.isnan(scores), np.nan, finite(np.ldexp(scores, -4 * exponent)))
