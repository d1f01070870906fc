"""The bounds of the refiner and the window scanner, from their definitions. All are squared."""

import numpy as np

from tests.naive.dtw import allowed, envelope, gaps


def least_sums(cells):
    """The least sum along a warping path from cells[0, 0] to each cell."""
    total = np.full(np.add(cells.shape, 1), np.inf)
    total[0, 0] = 0
    for j, i in np.argwhere(cells < np.inf).tolist():
        total[j + 1, i + 1] = cells[j, i] + min(total[j, i], total[j, i + 1], total[j + 1, i])
    return total[1:, 1:]


def way_out(cells):
    total = least_sums(cells)
    return min(total[-1].min(), total[:, -1].min())


def lane_dtw(query, series, band, period):
    """DTW with each difference taken the short way round a circle.

    A series that ends within a strip of 8 is padded with the query's last point, which is then free.
    """
    costs = (((query[:, None] - series + period / 2) % period - period / 2) ** 2).sum(axis=2)
    total = least_sums(np.where(allowed(len(query), len(series), band), costs, np.inf))
    return total[-2:, -1].min() if len(series) % 8 else total[-1, -1]


def corner_excesses(query, series, band, side):
    """For each end, what each cell of its corner costs in each channel beyond its row's LB_Keogh term."""
    keogh = gaps(series, *envelope(query, allowed(len(query), len(series), band)))
    for way in 1, -1:
        costs = (series[::way][:side, None] - query[::way][:side]) ** 2
        yield np.maximum(costs - keogh[::way][:side, None], 0)


def improved_in_pairs(query, series, band):
    """LB_Keogh, and the second pass's term for each query point, with both series' positions paired."""
    cells = allowed(len(query), len(series), band)
    lower, upper = envelope(query, cells)
    clipped = np.vstack([np.clip(series, lower, upper), query[-1:]])  # An odd one out pairs with padding.
    terms = []
    for i, point in enumerate(query):
        (near,) = np.nonzero(cells[i - i % 2 : i - i % 2 + 2].any(axis=0))
        values = clipped[near[0] - near[0] % 2 : near[-1] - near[-1] % 2 + 2]
        terms.append(gaps(point[None], values.min(0), values.max(0)).sum())
    return gaps(series, lower, upper).sum(), np.array(terms)


def improved_with_corners(query, series, band):
    """A corner of 8 by 8 stands in for the second pass over the strips of 8 that it touches, if more."""
    keogh, terms = improved_in_pairs(query, series, band)
    if min(len(query), len(series)) < 16:
        return keogh + terms.sum()
    early, late = (way_out(cells.sum(axis=2)) for cells in corner_excesses(query, series, band, 8))
    last = (len(query) - 8) // 8 * 8
    return keogh + max(early, terms[:8].sum()) + terms[8:last].sum() + max(late, terms[last:].sum())


def window_paa(query, window, band, width, segments=None):
    """LB_PAA over whole segments of this width: the first so many, or all."""
    whole = (segments or len(query) // width) * width
    parts = window, *envelope(query, allowed(len(query), len(window), band))
    return width * gaps(*(part[:whole].reshape(-1, width, query.shape[1]).mean(1) for part in parts)).sum()


def window_corners(query, window, band):
    """Corners of 4 by 4, with a path of its own for each channel."""
    excesses = corner_excesses(query, window, band, 4)
    return sum(way_out(channel) for cells in excesses for channel in np.moveaxis(cells, 2, 0))
