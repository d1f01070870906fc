"""DTW, its path and its lower bounds between two series."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.errors import DataError
from tsdb.kernels.compiler.interrupts import Poller
from tsdb.kernels.dtw.exact import corridor_of, dtw_distance, envelope_of, scratch_size, warping_path
from tsdb.series import Series

Floats = NDArray[np.float64]

MAX_PATH_CELLS = 10**9  # A byte each.


def check_pair(first: Series, second: Series, band: Band) -> None:
    if first.shape[1] != second.shape[1]:
        raise DataError(
            f"the series have {first.shape[1]} and {second.shape[1]} channels, but need the same number"
        )
    band.check_lengths(len(first), len(second))


def _doubles(series: Series) -> Floats:
    """One array type for the kernels, which are compiled once for each."""
    doubles = np.ascontiguousarray(series, np.float64)
    if not doubles.flags.writeable:
        return doubles
    doubles = doubles.view()
    doubles.flags.writeable = False
    return doubles


def distance(query: Series, series: Series, band: Band, poller: Poller, limit: float = math.inf) -> float:
    """Exact DTW, or perhaps infinity if it is over `limit`."""
    scratch = np.empty(scratch_size(len(query), len(series), query.shape[1]))
    return dtw_distance(_doubles(query), _doubles(series), *band, limit, scratch, poller.address)


def corridor(band: Band, size: int, length: int) -> NDArray[np.int64]:
    """For each of `length` positions, the first and the last of `size` others that it may be matched to."""
    ends = np.empty((2, length), np.int64)
    corridor_of(tuple(band), size, *ends)
    return ends


def greatest_radius(band: Band, size: int) -> int:
    """How far a path between two series of one size can stray from the diagonal."""
    return int((corridor(band, size, size)[1] - np.arange(size)).max())


def path(query: Series, series: Series, band: Band, poller: Poller) -> NDArray[np.int64]:
    """The (i, j) of a cheapest warping path, from the start."""
    first, last = corridor(band, len(query), len(series))
    if (cells := int((last - first + 1).sum())) > MAX_PATH_CELLS:
        raise DataError(
            f"this path needs {cells} cells, past the limit of {MAX_PATH_CELLS}; use a narrower band"
        )
    steps = np.empty((len(query) + len(series), 2), np.int64)
    moves = np.empty(cells, np.uint8)
    start = warping_path(_doubles(query), _doubles(series), first, last, moves, steps, poller.address)
    return steps[start:]


def envelope(series: Series, band: Band, length: int) -> tuple[Floats, Floats]:
    """The least and greatest values of `series` that each of `length` positions may be matched to."""
    lower, upper = np.empty((2, length, series.shape[1]))
    envelope_of(
        _doubles(series), *corridor(band, len(series), length), lower, upper, np.empty(2 * len(series))
    )
    return lower, upper


def _outside(values: Floats, lower: Floats, upper: Floats, weights: Any = None) -> float:
    gaps = values - np.minimum(np.maximum(values, lower), upper)
    return float(np.vdot(gaps, gaps if weights is None else gaps * weights))


def lb_kim(query: Series, series: Series) -> float:
    """The largest of four features: the first and last points, and the extremes."""
    query, series = _doubles(query), _doubles(series)
    ends = np.square(query[[0, -1]] - series[[0, -1]]).sum(axis=1)
    # Channels may reach their extremes in different cells, but each channel's is paid for somewhere.
    extremes = np.square([query.min(0) - series.min(0), query.max(0) - series.max(0)]).sum(axis=1)
    return math.sqrt(max(*ends, *extremes))


def lb_yi(query: Series, series: Series) -> float:
    query = _doubles(query)
    return math.sqrt(_outside(_doubles(series), query.min(0), query.max(0)))


def lb_keogh(query: Series, series: Series, band: Band) -> float:
    return math.sqrt(_outside(_doubles(series), *envelope(query, band, len(series))))


def lb_improved(query: Series, series: Series, band: Band) -> float:
    series, (lower, upper) = _doubles(series), envelope(query, band, len(series))
    clipped = np.clip(series, lower, upper)
    return math.sqrt(
        _outside(series, lower, upper) + _outside(_doubles(query), *envelope(clipped, band, len(query)))
    )


def lb_paa(query: Series, series: Series, band: Band, segments: int) -> float:
    """With the means of the envelope (Zhu and Shasha, 2003), which are never looser than its extremes."""
    cuts = np.arange(segments + 1) * len(series) // segments
    widths = np.diff(cuts)[:, None]
    values = _doubles(series)
    # Means of differences, so that a large offset cannot lift the bound over the distance.
    lower, upper = (
        np.add.reduceat(edge - values, cuts[:-1]) / widths for edge in envelope(query, band, len(series))
    )
    return math.sqrt(_outside(np.zeros_like(lower), lower, upper, widths))
