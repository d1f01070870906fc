"""ABOF in closed form, from the mean and covariance of the rows as a point sees them.

A row a has the image y = (a - p) / |a - p|², and ABOF is the variance of <y_a, y_b> over pairs of
different rows. With mean m and covariance C of the images, all pairs together have the mean |m|²
and the variance 2·mᵀCm + |C|². Nothing cancels until the pairs of a row with itself are taken
back out. The nearest rows would dominate those, so they are set apart and paired explicitly.

Every array here has a first axis of points.
"""

from typing import NamedTuple

import numpy as np

from tsdb.kernels.compiler.memory import aligned_zeros
from tsdb.kernels.outliers.abof import GROUP, TILE, add_covariances, add_means, add_partner_means, weigh
from tsdb.mining.outliers.rows import Floats, Indices, Rows, nearest

# How many rows to set apart: the next is tried when rounding may have spoilt a score.
SET_APART = (4, 32, 512)
TOLERANCE = 1e-7
ROUNDING = 1e-14  # Of a long sum, relative to the size of its terms.

_BOUND_NEIGHBORS = 20
_LARGEST = np.finfo(np.float64).max

# Rows less than about 1e-77 apart overflow the score itself, which `finite` then caps.
quietly = np.errstate(all="ignore")


class Pairs(NamedTuple):
    """Groups of pairs, along the last axis. A negative weight takes a group out of the others."""

    weight: Floats
    mean: Floats
    variance: Floats


class Near(NamedTuple):
    images: Floats
    weights: Floats


class RowMoments(NamedTuple):
    """All that ABOF needs to know about rows that are not set apart."""

    weight: Floats
    mean: Floats
    covariance: Floats
    selves: Pairs  # The pairs of a row with itself.


def finite(scores: Floats) -> Floats:
    return np.fmin(np.maximum(scores, 0), _LARGEST)


def pooled(*parts: Pairs) -> Pairs:
    """One group made of all the groups, by the law of total variance."""
    weights, means, variances = (np.concatenate(field, axis=1) for field in zip(*parts))
    weight = weights.sum(axis=1, keepdims=True)
    shares = weights / np.where(weight, weight, 1)
    mean = np.vecdot(shares, means)[:, None]
    deviations = means - mean
    variance = np.vecdot(shares, variances) + np.vecdot(shares * deviations, deviations)
    return Pairs(weight, mean, variance[:, None])


def seen_from(points: Floats, values: Floats, chosen: Indices, weighted: bool) -> Near:
    """The rows `chosen` for each point, where -1 is none."""
    images = values[chosen]
    images -= points[:, None]
    inverses = np.where(chosen >= 0, 1 / np.vecdot(images, images), 0)
    images *= inverses[..., None]
    return Near(images, np.sqrt(inverses) if weighted else (chosen >= 0).astype(np.float64))


def pairs_among(near: Near) -> Pairs:
    first, second = np.tril_indices(near.weights.shape[1], -1)
    values = (near.images @ near.images.mT)[:, first, second]
    return Pairs(2 * near.weights[:, first] * near.weights[:, second], values, np.zeros_like(values))


def _pairs_across(near: Near, weight: Floats, mean: Floats, variances: Floats) -> Pairs:
    return Pairs(2 * near.weights * weight, np.vecdot(near.images, mean[:, None]), variances)


def set_apart(squares: Floats, count: int) -> Indices:
    """Choose each point's nearest rows, and leave them out of `squares`."""
    chosen = nearest(squares, count)
    np.put_along_axis(squares, chosen, 0, axis=1)  # -1 falls in the padding.
    return chosen


def _weigh(
    points: Floats, rows: Rows, squares: Floats, weighted: bool
) -> tuple[Floats, Floats, Floats, Pairs]:
    """Each row's share, their whole weight, mean image and pairs with themselves. Inverts `squares`."""
    shares, totals, mean = aligned_zeros(squares.shape), np.empty((len(points), 4)), np.zeros(points.shape)
    weigh(squares, weighted, shares, totals)
    add_means(points, rows.tiles, squares, shares, aligned_zeros((TILE,)), mean)
    weight, self_share, self_mean, self_variance = totals.T[..., None]
    return shares, weight, mean, Pairs(weight**2 * self_share, self_mean, self_variance)


def summarize(points: Floats, rows: Rows, squares: Floats, weighted: bool) -> RowMoments:
    """Sum up the rows with positive `squares`, which are overwritten."""
    shares, weight, mean, selves = _weigh(points, rows, squares, weighted)
    size = rows.dimensions + -rows.dimensions % GROUP
    covariance = np.zeros((len(points), size, size))
    add_covariances(points, rows.tiles, squares, shares, mean, aligned_zeros((size, TILE)), covariance)
    return RowMoments(weight, mean, covariance[:, : rows.dimensions, : rows.dimensions], selves)


def merged(one: RowMoments, other: RowMoments) -> RowMoments:
    weight = one.weight + other.weight
    first, second = (part.weight / np.where(weight, weight, 1) for part in (one, other))
    shift = other.mean - one.mean
    covariance = first[..., None] * one.covariance + second[..., None] * other.covariance
    covariance += (first * shift)[:, :, None] * (second * shift)[:, None, :]
    mean = first * one.mean + second * other.mean
    return RowMoments(weight, mean, covariance, pooled(one.selves, other.selves))


def combine(near: Near, rest: RowMoments) -> tuple[Floats, Indices]:
    """The scores, and which of them rounding may have spoilt."""
    mean, covariance, selves = rest.mean, rest.covariance, rest.selves
    directions = np.concatenate([mean[:, None], near.images], axis=1)
    spreads = np.vecdot(directions @ covariance, directions)
    variance = 2 * spreads[:, :1] + np.vecdot(covariance, covariance).sum(axis=1, keepdims=True)
    total = pooled(
        pairs_among(near),
        _pairs_across(near, rest.weight, mean, spreads[:, 1:]),
        Pairs(rest.weight**2, np.vecdot(mean, mean)[:, None], variance),
        selves._replace(weight=-selves.weight),
    )
    cancelled = selves.weight / total.weight * (selves.variance + (selves.mean - total.mean) ** 2)
    return finite(total.variance[:, 0]), np.flatnonzero(~(ROUNDING * cancelled <= TOLERANCE * total.variance))


@quietly
def scores_among(points: Floats, values: Floats, chosen: Indices, weighted: bool) -> Floats:
    """ABOF over the pairs of each point's `chosen` rows only."""
    return finite(pooled(pairs_among(seen_from(points, values, chosen, weighted))).variance[:, 0])


@quietly
def scores(points: Floats, rows: Rows, weighted: bool, attempt: int = 0) -> Floats:
    """Exact ABOF of each point, in O(rows × dimensions × the lesser of the two)."""
    squares = rows.squared_distances(points)
    if rows.count <= max(SET_APART[attempt], rows.dimensions):
        chosen = np.where(squares[:, : rows.count] > 0, np.arange(rows.count), -1)
        return scores_among(points, rows.values, chosen, weighted)
    near = seen_from(points, rows.values, set_apart(squares, SET_APART[attempt]), weighted)
    result, doubtful = combine(near, summarize(points, rows, squares, weighted))
    if attempt + 1 < len(SET_APART):
        for point in doubtful:
            result[point] = scores(points[point, None], rows, weighted, attempt + 1)[0]
    return result


@quietly
def lower_bounds(points: Floats, rows: Rows, weighted: bool) -> Floats:
    """No more than each point's ABOF, in O(rows × dimensions).

    LB-ABOD's idea: pairs of near rows count exactly, and any other group of pairs at its exact mean
    with too little variance. For one near row's pairs with the rest, that is none. Among the rest it
    is twice the variance V of φ, a row's mean over its partners: f = φ_a + φ_b has the covariance 2V
    with a pair's value and a variance of at most 2V, and Cauchy-Schwarz does the remainder.
    """
    squares = rows.squared_distances(points)
    near = seen_from(points, rows.values, set_apart(squares, _BOUND_NEIGHBORS), weighted)
    shares, weight, mean, selves = _weigh(points, rows, squares, weighted)
    sums = np.zeros((len(points), 3))
    add_partner_means(points, rows.tiles, squares, shares, mean, sums)
    share = sums[:, :1]
    average, square = (sums[:, 1:] / np.where(share, share, 1)).T[..., None]
    total = pooled(
        pairs_among(near),
        _pairs_across(near, weight, mean, np.zeros_like(near.weights)),
        Pairs(weight**2 * share, average, 2 * (square - average**2)),
    )
    size = total.mean**2 + selves.weight / total.weight * (selves.variance + selves.mean**2)
    bounds = ((1 - 10 * TOLERANCE) * total.variance - 1e-10 * size)[:, 0]
    return np.where(np.isfinite(bounds), bounds, 0)
