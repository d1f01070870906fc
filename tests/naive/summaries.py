"""The lower bounds that a search takes from summaries, from their definitions and with no rounding.

Each is a distance, not its square. `rows` are those of one page, and `series` is one of them.
"""

import itertools
import math

import numpy as np

from tests.naive.dtw import allowed, envelope, gaps, shaped

CORNER = 4


def fine_width(length):
    return min(length, max(3, math.ceil(length / 64)))


def segments(length, width):
    """Whole segments only."""
    return [slice(start, start + width) for start in range(0, length - width + 1, width)]


def coarse_segments(length):
    return segments(length, min(length, 2 * fine_width(length)))


def _mindist(query, rows, band, parts):
    """From the envelope's means to the box round the rows' means, on some (positions, channels)."""
    lower, upper = envelope(query, allowed(len(query), len(rows[0]), band))
    total = 0.0
    for part in parts:
        means = np.array([shaped(series)[part].mean(0) for series in rows])
        gap = np.maximum(means.min(0) - upper[part].mean(0), lower[part].mean(0) - means.max(0))
        total += len(lower[part]) * (np.maximum(gap, 0) ** 2).sum()
    return math.sqrt(total)


def tree_mindist(query, rows, band):
    """On fifths of one channel, or else on the first five thirds, taking the channels in turn."""
    length, channels = shaped(rows[0]).shape
    count = 5 if channels == 1 else 3
    cuts = [part * length // count for part in range(count + 1)]
    parts = [(slice(*ends), channel) for ends in itertools.pairwise(cuts) for channel in range(channels)]
    return _mindist(query, rows, band, parts[:5])


def box_mindist(query, rows, band):
    return _mindist(query, rows, band, coarse_segments(len(rows[0])))


def _ways_out(i=0, j=0):
    """Every warping path from a corner to the first cell that it meets on a far edge of its square."""
    if CORNER - 1 in (i, j):
        return [[(i, j)]]
    return [[(i, j), *rest] for step in ((i + 1, j), (i, j + 1), (i + 1, j + 1)) for rest in _ways_out(*step)]


def corner_excess(query, series, band):
    """What each channel must pay in both corners beyond LB_Keogh, squared. Short series have no corners."""
    cells = allowed(len(query), len(series), band)
    if min(cells.shape) < 16 or cells.sum() == len(query):
        return 0.0
    keogh, total = gaps(series, *envelope(query, cells)), 0.0
    for way in 1, -1:
        costs = (shaped(query)[::way, None] - shaped(series)[None, ::way]) ** 2
        excess = np.maximum(costs - keogh[::way], 0)
        total += np.min([sum(excess[cell] for cell in path) for path in _ways_out()], axis=0).sum()
    return total


def lb_paa(query, series, band):
    """On the coarse segments, with the corners."""
    return math.sqrt(box_mindist(query, [series], band) ** 2 + corner_excess(query, series, band))


def two_pass(query, series, band):
    """LB_Improved on the fine segments. Near the ends it takes the second pass or the corners, not both."""
    query, series = shaped(query), shaped(series)
    cells, parts = allowed(len(query), len(series), band), segments(len(series), fine_width(len(series)))
    first_pass = _mindist(query, [series], band, parts) ** 2
    if cells.sum() == len(query):
        return math.sqrt(first_pass)

    # Where the series can lie once it is clipped to the envelope, knowing only each segment's extremes.
    lower, upper = envelope(query, cells)
    lows, highs = np.empty_like(series), np.empty_like(series)
    for part in [*parts[:-1], slice(parts[-1].start, None)]:
        lows[part] = np.clip(series[part].min(0), lower[part].min(0), upper[part].min(0))
        highs[part] = np.clip(series[part].max(0), lower[part].max(0), upper[part].max(0))
    middle = edges = 0.0
    for part in segments(len(query), fine_width(len(query))):
        reach = cells[part].any(0)
        gap = gaps(query[part].mean(0)[None], lows[reach].min(0), highs[reach].max(0))
        if part.start >= CORNER and part.stop <= len(query) - CORNER:
            middle += len(query[part]) * gap.sum()
        else:
            edges += len(query[part]) * gap.sum()
    return math.sqrt(first_pass + middle + max(edges, corner_excess(query, series, band)))
