"""DTW from each of some series to each of others."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from tsdb.bands import Band
from tsdb.kernels.dtw.many_pairs import Located, keogh_bounds, rounding_margin, squared_distances
from tsdb.mining.population import Floats, Ids
from tsdb.runner import Runner

_CELLS_AT_ONCE = 2**26  # Some milliseconds.
_PAIRS_AT_ONCE = 2**16


def all_squares(series: Located, others: Located, band: Band) -> Floats:
    """The squared distance from each series to each of `others`."""
    rows, columns = (np.argsort(side.lengths, kind="stable") for side in (series, others))
    rows, columns = rows.repeat(len(columns)), np.tile(columns, len(rows))
    squares = np.empty((len(series.lengths), len(others.lengths)))
    squares[rows, columns] = squared_distances(series.take(rows), others.take(columns), band)
    return squares


def squares_within(limits: Floats, bounds: Floats, series: Located, others: Located, band: Band) -> Floats:
    """`all_squares` of series that go by length, but perhaps infinite where past a series' limit."""
    limits, squares = limits * rounding_margin(series, others), np.full(bounds.shape, np.inf)
    columns, rows = np.nonzero(limits >= bounds.T)
    squares[rows, columns] = squared_distances(others.take(columns), series.take(rows), band, limits[rows])
    return squares


def nearest(series: Located, centroids: Located, band: Band) -> tuple[Ids, Floats]:
    """Each series' nearest centroid, the first of any that tie, and its squared distance."""
    order = np.argsort(series.lengths, kind="stable")
    series, each = series.take(order), np.arange(len(order))
    bounds = keogh_bounds(centroids, series, band)
    guesses = bounds.argmin(axis=1)
    alike = np.argsort(centroids.lengths[guesses], kind="stable")
    limits = np.empty(len(order))
    limits[alike] = squared_distances(centroids.take(guesses[alike]), series.take(alike), band)
    bounds[each, guesses] = np.nan  # Within no limit, as they are known.
    squares = squares_within(limits, bounds, series, centroids, band)
    squares[each, guesses] = limits
    clusters, as_given = np.sqrt(squares).argmin(axis=1), np.argsort(order)
    return clusters[as_given], squares[each, clusters][as_given]


def fill_condensed(series: Located, band: Band, runner: Runner, condensed: Floats) -> None:
    """The distance of every pair i < j, by i and then j."""
    count, order = len(series.lengths), np.argsort(series.lengths, kind="stable")
    shortest, longest = series.lengths[order[[0, -1]]].tolist()
    band.check_lengths(shortest, longest)
    typical = int(series.lengths.mean())
    at_once = np.clip(_CELLS_AT_ONCE // (typical * band.width(typical, typical)), 64, _PAIRS_AT_ONCE)
    side = int(at_once**0.5) // 8 * 8

    def tiles() -> Iterator[tuple[int, int]]:
        """Squares of the matrix, whose series stay in the cache."""
        return itertools.combinations_with_replacement(range(0, count, side), 2)

    def fill(tile: tuple[int, int]) -> int:
        rows, columns = (order[start : start + side] for start in tile)
        if tile[0] == tile[1]:
            rows, columns = (rows[at] for at in np.triu_indices(len(rows), 1))
        else:
            rows, columns = rows.repeat(len(columns)), np.tile(columns, len(rows))
        squares = squared_distances(series.take(rows), series.take(columns), band)
        i, j = np.minimum(rows, columns), np.maximum(rows, columns)
        condensed[i * (2 * count - i - 3) // 2 + j - 1] = np.sqrt(squares)
        return len(squares)

    counts: Any = runner.map(fill, tiles())
    with closing(counts):
        for done in itertools.accumulate(counts):
            runner.report("distances", done, len(condensed))
