"""Rank series by any of the methods."""

import math
from dataclasses import dataclass

import numpy as np

from tsdb.mining.outliers import exact, fast_abod, fast_voa, sink_space, voa
from tsdb.mining.outliers.moments import finite, quietly
from tsdb.mining.outliers.rows import Distinct, Floats, Indices, find_distinct
from tsdb.runner import Runner

_ABOF_METHODS = "exact", "knn"
_LEAST_SOUND = 1e-280  # The terms of a lower score may have underflowed.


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
    if exponent := _extreme_scale(points):
        if options.method in _ABOF_METHODS:
            return _rank_at_two_scales(points, exponent, k, options, coincident, runner)
        np.ldexp(points, -exponent, out=points)  # Angles have no scale.
    scores = _scores(points, k, options, coincident, runner)
    order = np.argsort(scores, kind="stable")[:k]
    return order, scores[order]


def _scores(
    points: Floats, k: int | None, options: OutlierOptions, coincident: float, runner: Runner
) -> Floats:
    distinct = find_distinct(points, coincident)
    if options.method in _ABOF_METHODS:
        return _abof(points, distinct, k, options, runner)[distinct.groups]
    return _voa(distinct.of(points), options, runner)[distinct.groups]


@quietly
def _rank_at_two_scales(
    points: Floats, exponent: int, k: int | None, options: OutlierOptions, coincident: float, runner: Runner
) -> tuple[Indices, Floats]:
    """ABOF goes as scale⁻⁴, so most scores keep their order only once the points are divided by 2^exponent.

    That would put the scores of any rows of an ordinary scale out of range, so those are taken as they are.
    """
    scaled = _scores(np.ldexp(points, -exponent), None, options, coincident, runner)
    plain = _scores(points, None, options, coincident, runner)
    is_plain = plain > _LEAST_SOUND if exponent > 0 else scaled < _LEAST_SOUND
    scores = np.where(is_plain, plain, finite(np.ldexp(scaled, -4 * exponent)))
    scores[np.isnan(scaled)] = np.nan
    order = np.lexsort((scaled, scores))[:k]
    return order, scores[order]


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


def _extreme_scale(points: Floats) -> int:
    """The binary exponent of the usual distance between points if that is extreme, and otherwise 0."""
    gaps = np.abs(np.diff(points[:: -(-len(points) // 64)], axis=0)).max(axis=1)
    typical = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    if 1e-40 < typical < 1e40:
        return 0
    return math.frexp(max(typical, float(np.abs(points).max()) * 1e-150))[1]
