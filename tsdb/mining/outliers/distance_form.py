"""ABOF in closed form from the squared distances D alone, which is cheaper for long series.

Seen from p, <a - p, b - p> = (D_pa + D_pb - D_ab) / 2. So the sums over all pairs come down to
quadratic forms in D and in its squares: two matrix products for any number of points.
"""

import numpy as np

from tsdb.kernels.outliers.abof import add_deviations, fill_distance_terms, weigh
from tsdb.mining.outliers.moments import ROUNDING, TOLERANCE, quietly
from tsdb.mining.outliers.rows import Floats, Indices, nearest, slices
from tsdb.runner import Runner

_PANEL = 256


@quietly
def scores(matrix: Floats, indices: Indices, weighted: bool, runner: Runner) -> tuple[Floats, Indices]:
    """The scores of the rows `indices`, and which of them rounding may have spoilt."""
    count = len(matrix)
    closest = nearest(matrix[indices], 2)
    least, unit = matrix[indices[:, None], closest].T
    terms = np.empty((2, len(indices), matrix.shape[1]))
    sums, sums_apart = np.empty((len(indices), 6)), np.empty((len(indices), 3))
    fill_distance_terms(matrix, indices, closest, weighted, terms, sums, sums_apart)
    once, twice = terms[:, :, :count]
    w, b, a, ww, wb, wa = sums.T
    apart_weight, apart_values, apart_squares = sums_apart.T

    products, in_squares = _products(matrix, once, twice, runner)
    weight = w * w - ww + apart_weight
    values = w * b - wb - np.vecdot(products, once) / (2 * unit) + apart_values
    squares = (w * a + b * b) / 2 - wa - np.vecdot(products, twice) / unit + apart_squares
    squares += in_squares / (4 * unit**2)
    mean = values / weight
    variance = squares / weight - mean**2

    error = ROUNDING * ((w * a + 2 * np.abs(mean) * w * b) / weight + mean**2)
    error += ROUNDING / 10 * unit / least * np.sqrt(variance * apart_weight / weight)
    result = variance / unit**2
    return result, np.flatnonzero(~((error <= TOLERANCE * variance) & (result > 1e-280) & (result < 1e280)))


@quietly
def careful_score(matrix: Floats, index: int, weighted: bool) -> float:
    """A row's score pair by pair, for when the others are so nearly equidistant that the closed form cancels.

    NaN if the distances span too wide a range to give their inner products.
    """
    own = matrix[index]
    if own.max() > 1e12 * own[own > 0].min(initial=np.inf):
        return np.nan
    inverses, shares = own.copy(), np.empty_like(own)
    weigh(inverses[None], weighted, shares[None], np.empty((1, 4)))
    mean = 0.0
    for _ in range(2):  # The first pass finds the mean for the second.
        sums = np.zeros(3)
        add_deviations(matrix, own, inverses, shares, mean, sums)
        weight, deviations, squares = sums
        mean += deviations / weight
    return float(np.maximum(squares / weight - (deviations / weight) ** 2, 0))


def _products(matrix: Floats, once: Floats, twice: Floats, runner: Runner) -> tuple[Floats, Floats]:
    """Dv for each vector of `once`; vᵀ(D∘D)v for each of `twice`, from half of D."""
    products, total = np.empty_like(once), np.zeros(len(twice))
    for panel in slices(len(matrix), _PANEL):
        runner.poll()
        products[:, panel] = once @ matrix[panel, : len(matrix)].T
        squared = np.square(matrix[panel, : panel.stop])
        squared[:, panel] /= 2
        total += 2 * np.vecdot(twice[:, : panel.stop] @ squared.T, twice[:, panel])
    return products, total
