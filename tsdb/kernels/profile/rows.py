"""Upper bounds on how far whole rows are from their neighbours, from a block of rows that are alike."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Callback, Singles, address, local, offset, struct_at
from tsdb.kernels.compiler.transpose import into_lanes
from tsdb.kernels.compiler.vectors import minimum, multiply_add, rows, splat, store
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, STRIP
from tsdb.kernels.dtw.upper import PairLanes, new_pair_lanes, upper_bounds
from tsdb.kernels.normalize import LEAST_DEVIATION, NONE, normalized

_SPARE = 3  # Rows warped beyond those needed, as the Euclidean order is not quite DTW's.
_AT_ONCE = 8  # Rows that are compared with each vector of others. It divides STEP.
_AT_ONCE_ITEMS = _AT_ONCE * STEP
_lanes_at, _poller_at = struct_at(PairLanes), struct_at(Poller)


def neighbor_bounds(
    block: NDArray[np.float64],
    normal: NDArray[np.bool_],
    neighbors: int,
    band: Band,
    mode: int,
    poll: Callback,
) -> NDArray[np.float64]:
    """For each row of a (rows, length, channels) block, more than its distance to so many `normal` others."""
    count, size, channels = block.shape
    tried = min(neighbors + _SPARE, int(normal.sum()))
    if tried < neighbors:
        return np.full(count, math.inf)
    if mode == NONE:
        block = block - block[0, 0]
        reach = unit = max(block.max(), -block.min(), LEAST_DEVIATION)
        block /= unit
    else:
        block, reach, unit = normalized(block, mode), math.sqrt(size * channels), 1.0
    singles = np.zeros(
        (math.ceil(count / STEP) * STEP, math.ceil(size * channels / STRIP) * STRIP), np.float32
    )
    singles[:count, : size * channels] = block.reshape(count, -1)
    lanes, poller = new_pair_lanes(size, channels, band), Poller(poll=poll)

    squares = np.empty((len(singles), len(singles)), np.float32)
    _euclidean_squares(singles, np.arange(len(singles)), squares, lanes.address, poller.address)
    squares = squares[:count, :count]
    squares[:, ~normal] = math.inf
    np.fill_diagonal(squares, math.inf)
    others = np.argpartition(squares, tried - 1, axis=1)[:, :tried]

    owners, bounds = np.arange(count).repeat(tried), np.empty(count * tried + STEP)
    error = 4 * ROUNDOFF * reach / unit  # Two values, each rounded to float32 and before that to float64.
    _bound_pairs(singles, owners, others.flatten(), error, bounds, lanes.address, poller.address)
    bounds = np.where(others == np.arange(count)[:, None], math.inf, bounds[:-STEP].reshape(count, tried))
    bounds[~normal[others]] = math.inf
    return np.asarray(np.sort(bounds, axis=1)[:, neighbors - 1] * unit)


@routine(apart=True)
def _gather(singles: Any, chosen: Any, first: int, target: Singles) -> None:
    """Put in lanes the rows chosen[first : first + STEP]. The last stands in for any that are missing."""
    addresses, width = local(STEP, np.int64), singles.shape[1]
    for lane in range(STEP):
        addresses[lane] = address(offset(singles, chosen[minimum(first + lane, len(chosen) - 1)] * width))
    for at in range(0, width, STRIP):
        into_lanes(addresses, at, rows(target, at * STEP, STEP))


@kernel
def _euclidean_squares(singles: Any, every_row: Any, squares: Any, lanes_address: int, poller: int) -> None:
    (count, width), lanes = singles.shape, _lanes_at(lanes_address)
    others, totals = rows(lanes.right, 0, STEP), rows(local(_AT_ONCE_ITEMS, np.float32), 0, STEP)
    for column in range(0, count, STEP):
        _gather(singles, every_row, column, lanes.right)
        for top in range(0, count, _AT_ONCE):
            values = offset(singles, top * width)
            for row in range(_AT_ONCE):
                totals[row] = 0
            for at in range(width):
                for row in range(_AT_ONCE):
                    difference = others[at] - values[row * width + at]
                    totals[row] = multiply_add(difference, difference, totals[row])
            for row in range(_AT_ONCE):
                store(squares, (top + row) * count + column, totals[row])
        spend(_poller_at(poller), count * width)


@kernel
def _bound_pairs(
    singles: Any, owners: Any, others: Any, error: float, bounds: Any, lanes_address: int, poller: int
) -> None:
    lanes = _lanes_at(lanes_address)
    for first in range(0, len(owners), STEP):
        _gather(singles, owners, first, lanes.left)
        _gather(singles, others, first, lanes.right)
        store(bounds, first, upper_bounds(lanes, lanes.radius, splat(error, STEP), _poller_at(poller)))
