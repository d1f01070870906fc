"""Exact DTW in float64: the distance that dtw() returns and that every search is ranked by.

Nothing is fused or reordered, so each cell has the bits that a plain double loop would give it.
"""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import address, offset, pointer, struct_at
from tsdb.kernels.compiler.vectors import cost_minimum, load, maximum, minimum, store
from tsdb.kernels.dtw.corridor import BandFields, fill_corridor, fill_envelope

_LANES = 8
_PAD = _LANES + 2  # A diagonal's last vector may overhang it, and an infinite cell guards each end.
_BACK_IN_QUERY, _BACK_IN_SERIES, _BACK_IN_BOTH = 1, 2, 3  # The steps of a path, as bits.
_DIAGONALS_BETWEEN_CHECKS = 256
_FIRST_CELLS, _CELLS_PER_POINT = 12, 5  # What `_along_few_paths` may spend.
_GAVE_UP = -1.0
_poller_at = struct_at(Poller)


def scratch_size(size: int, length: int, channels: int) -> int:
    """The float64 items that `exact_dtw` needs for a query of `size` and a candidate of `length` points."""
    return (size + _PAD) * channels + (length + _PAD) * (channels + 2 + 3)  # The corridor, and 3 diagonals.


@routine(apart=True)
def exact_dtw(
    query: Any, size: int, series: Any, length: int, channels: int, band: BandFields, limit: float,
    scratch: Any, poller: Poller,
) -> float:  # fmt: skip
    """The distance between two flat series, or perhaps infinity if it is over `limit`.

    The cells of an anti-diagonal do not depend on each other, so they fill the lanes.
    """
    pitch, query_pitch = length + _PAD, size + _PAD
    first = pointer(address(scratch), np.int64)
    last = offset(first, pitch)
    fill_corridor(band, size, length, length, first, last)
    if size == length and first[length // 2] == last[length // 2]:
        return euclidean_distance(query, series, length, channels)

    older = offset(scratch, 2 * pitch + 1)
    old, new, planes = offset(older, pitch), offset(older, 2 * pitch), offset(scratch, 5 * pitch)
    reversed_query = offset(planes, channels * pitch)
    if limit < math.inf:
        distance = _along_few_paths(query, size, series, length, channels, first, last, limit, reversed_query)
        if distance != _GAVE_UP:
            return float(distance)
    for channel in range(channels):
        for j in range(length):
            planes[channel * pitch + j] = series[j * channels + channel]
        for i in range(size):
            reversed_query[channel * query_pitch + size - 1 - i] = query[i * channels + channel]

    older[-1] = 0.0
    older[0] = old[-1] = old[0] = math.inf
    low, high = 0, -1  # The positions of the series at which the diagonal is within the corridor.
    for diagonal in range(size + length - 1):
        previous_low, previous_high = low, high
        low += low + last[low] < diagonal
        high += high + 1 < length and high + 1 + first[high + 1] <= diagonal
        for j in range(low, high + 1, _LANES):
            at = size - 1 - diagonal + j
            difference = load(planes, j, _LANES) - load(reversed_query, at, _LANES)
            cost = difference * difference
            for channel in range(1, channels):
                difference = load(planes, channel * pitch + j, _LANES)
                difference -= load(reversed_query, channel * query_pitch + at, _LANES)
                cost += difference * difference
            best = cost_minimum(load(older, j - 1, _LANES), load(old, j - 1, _LANES))
            store(new, j, cost + cost_minimum(best, load(old, j, _LANES)))
        new[low - 1] = new[high + 1] = math.inf
        if diagonal % _DIAGONALS_BETWEEN_CHECKS == _DIAGONALS_BETWEEN_CHECKS - 1:
            spend(poller, _DIAGONALS_BETWEEN_CHECKS * (32 + (high - low) * channels // 2))
            least = minimum(_least(new, low, high), _least(old, previous_low, previous_high))
            if math.sqrt(least) > limit:  # A path may step over one diagonal, but not two.
                return math.inf
        older, old, new = old, new, older
    return math.sqrt(old[length - 1])


@routine(forceinline=True)
def most_cost(limit: float) -> float:
    """The root of any greater sum of squares is over the limit, however either is rounded."""
    return limit * limit * (1 + 2.0**-50) + 1e-300


@routine(forceinline=True)
def _along_few_paths(
    query: Any, size: int, series: Any, length: int, channels: int, first: Any, last: Any, limit: float,
    row: Any,
) -> float:  # fmt: skip
    """`exact_dtw` by the cells within the limit alone, if those are few, as they are for a near-copy."""
    most = most_cost(limit)
    low, high, budget = 0, -1, _FIRST_CELLS  # The last row's cells within that are among low..high.
    for j in range(length):
        i, left = maximum(low, first[j]), math.inf
        corner = row[i - 1] if low < i <= high + 1 else math.inf if j else 0.0
        next_low, next_high, budget = size, -1, budget + _CELLS_PER_POINT
        while i <= last[j] and (i <= high + 1 or left <= most):
            above = row[i] if i <= high else math.inf
            left = row[i] = minimum(minimum(corner, above), left) + _cell_cost(query, i, series, j, channels)
            if left <= most:
                next_low, next_high = minimum(next_low, i), i
            corner, i, budget = above, i + 1, budget - 1
            if not budget:
                return _GAVE_UP
        low, high = next_low, next_high
        if high < 0:
            return math.inf
    return math.sqrt(row[high]) if high == size - 1 else math.inf


@routine
def _least(cells: Any, low: int, high: int) -> float:
    least = math.inf
    for j in range(low, high + 1):
        least = minimum(least, cells[j])
    return least


@routine(forceinline=True)
def _cell_cost(query: Any, i: int, series: Any, j: int, channels: int) -> float:
    cost = 0.0
    for channel in range(channels):
        difference = series[j * channels + channel] - query[i * channels + channel]
        cost += difference * difference
    return cost


@routine
def euclidean_distance(query: Any, series: Any, length: int, channels: int) -> float:
    total = 0.0
    for j in range(length):
        total += _cell_cost(query, j, series, j, channels)
    return math.sqrt(total)


@kernel
def dtw_distance(
    query: Any, series: Any, radius: int, share: int, slope: int, limit: float, scratch: Any, poller: int
) -> float:
    """`exact_dtw` of two read-only (length, channels) float64 arrays."""
    size, channels = query.shape
    return exact_dtw(
        offset(query, 0), size, offset(series, 0), len(series), channels, (radius, share, slope), limit,
        offset(scratch, 0), _poller_at(poller),
    )  # fmt: skip


@kernel
def corridor_of(band: BandFields, size: int, first: Any, last: Any) -> None:
    fill_corridor(band, size, len(first), len(first), offset(first, 0), offset(last, 0))


@kernel
def envelope_of(series: Any, first: Any, last: Any, lower: Any, upper: Any, tails: Any) -> None:
    channels = series.shape[1]
    for channel in range(channels):
        fill_envelope(
            offset(series, channel), channels, offset(first, 0), offset(last, 0), len(first),
            offset(lower, channel), offset(upper, channel), offset(tails, 0),
        )  # fmt: skip


@kernel
def warping_path(query: Any, series: Any, first: Any, last: Any, moves: Any, path: Any, poller: int) -> int:
    """Write a cheapest path's (i, j) to the end of `path` and return where it starts.

    `moves` has a byte for each cell of the corridor. Ties prefer the diagonal step.
    """
    size, channels = query.shape
    row = pointer(address(path), np.float64)  # The path's room is idle until the walk back.
    for i in range(size):
        row[i] = math.inf
    cell = 0
    for j in range(len(series)):
        left, corner = math.inf, 0.0 if j == 0 else math.inf
        if j > 0 and first[j] > first[j - 1]:
            corner = row[first[j] - 1]
        for i in range(first[j], last[j] + 1):
            above = row[i]
            best = minimum(corner, minimum(left, above))
            moves[cell] = (
                _BACK_IN_BOTH if best == corner else _BACK_IN_QUERY if best == left else _BACK_IN_SERIES
            )
            left = row[i] = best + _cell_cost(offset(query, 0), i, offset(series, 0), j, channels)
            corner = above
            cell += 1
        spend(_poller_at(poller), 8 * channels * (last[j] + 1 - first[j]))

    i, j, start = size - 1, len(series) - 1, len(path)
    cell -= last[j] + 1 - first[j]
    while j >= 0 and i >= 0:
        start -= 1
        path[start, 0], path[start, 1] = i, j
        move = moves[cell + i - first[j]]
        i -= move & _BACK_IN_QUERY
        if move & _BACK_IN_SERIES:
            j -= 1
            cell -= last[j] + 1 - first[j]
    return start
