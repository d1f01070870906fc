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
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    lane,
    load,
    minimum,
    multiply_add,
    pick,
    rows,
    splat,
    store,
)
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, STRIP
from tsdb.kernels.dtw.upper import UpperLanes, new_upper_lanes, upper_bounds
from tsdb.kernels.normalize import LEAST_DEVIATION, NONE, normalized

Rows = NDArray[np.int64]  # Their numbers in a block.

_AT_ONCE = 8  # Other rows that are compared with a vector of rows together.
_AT_ONCE_ITEMS = _AT_ONCE * STEP
_FAR = np.float32(np.inf)
_lanes_at, _poller_at = struct_at(UpperLanes), struct_at(Poller)


class Block:
    """Rows of one length as they are compared, in float32."""

    def __init__(self, values: NDArray[np.float64], band: Band, mode: int, poll: Callback) -> None:
        count, size, channels = values.shape
        if mode == NONE:
            values = values - values[0, 0]
            self._unit, reach = max(values.max(), -values.min(), LEAST_DEVIATION), 1.0
            values /= self._unit
        else:
            values, self._unit, reach = normalized(values, mode), 1.0, math.sqrt(size * channels)
        self._error = 4 * ROUNDOFF * reach  # Two values, each rounded to float32 and before that to float64.
        self._singles = np.zeros((count, math.ceil(size * channels / STRIP) * STRIP), np.float32)
        self._singles[:, : size * channels] = values.reshape(count, -1)
        self._lanes, self._poller = new_upper_lanes(size, channels, band), Poller(poll=poll)

    def likeliest(self, own: Rows, others: Rows, count: int) -> Rows:
        """For each row of `own`, a column of the `others` that are nearest in a sample of their points.

        It stands in itself for any that are missing.
        """
        chosen, least = _in_lanes(np.tile(own, (count, 1))), np.empty(count * STEP, np.float32)
        _choose_rows(self._singles, others, least, chosen, self._lanes.address, self._poller.address)
        return chosen[:, : len(own)].astype(np.int64)

    def bounds(self, own: Rows, tried: Rows, neighbors: int) -> Any:
        """For each row of `own`, more than its distance to so many others in its column of `tried`."""
        pairs = _in_lanes(np.vstack([own, tried]))
        found = np.empty((len(tried), pairs.shape[1]))
        _bound_rows(self._singles, pairs, self._error, found, self._lanes.address, self._poller.address)
        found = np.where(tried == own, math.inf, found[:, : len(own)])
        return np.sort(found, axis=0)[neighbors - 1] * self._unit


def _in_lanes(numbers: Rows) -> NDArray[np.float32]:
    """Row numbers in whole vectors. They are floats, so as to be picked along with their distances."""
    lanes = np.zeros((len(numbers), math.ceil(numbers.shape[1] / STEP) * STEP), np.float32)
    lanes[:, : numbers.shape[1]] = numbers
    return lanes


@routine(apart=True)
def _gather(singles: Any, chosen: Vector, target: Singles) -> None:
    addresses, width = local(STEP, np.int64), singles.shape[1]
    for number in range(STEP):
        addresses[number] = address(offset(singles, int(lane(chosen, number)) * width))
    for at in range(0, width, STRIP):
        into_lanes(addresses, at, rows(target, at * STEP, STEP))


@routine(apart=True)
def _choose(singles: Any, others: Any, lanes: UpperLanes, distances: Any, chosen: Any, column: int) -> None:
    """Replace the vectors of `chosen` at a column, which all hold the rows to choose for."""
    (tried, pitch), width, channels = chosen.shape, singles.shape[1], lanes.channels
    least, nearest, values = rows(distances, 0, STEP), rows(chosen, column, STEP), rows(lanes.left, 0, STEP)
    own, pitch = nearest[0], pitch // STEP
    _gather(singles, own, lanes.left)
    totals, starts = rows(local(_AT_ONCE_ITEMS, np.float32), 0, STEP), local(_AT_ONCE, np.int64)
    stride = 1 + minimum(lanes.radius // 2, lanes.size // 64)
    for rank in range(tried):
        least[rank] = _FAR
    for first in range(0, len(others), _AT_ONCE):
        for row in range(_AT_ONCE):
            totals[row], starts[row] = 0, others[minimum(first + row, len(others) - 1)] * width
        for channel in range(channels):
            for at in range(channel, lanes.size * channels, stride * channels):
                for row in range(_AT_ONCE):
                    difference = values[at] - offset(singles, starts[row])[at]
                    totals[row] = multiply_add(difference, difference, totals[row])
        for row in range(_AT_ONCE):
            if first + row < len(others):
                other = splat(np.float32(others[first + row]), STEP)
                total = pick(at_most(own, other) & at_most(other, own), splat(_FAR, STEP), totals[row])
                for rank in range(tried if ~at_most(least[tried - 1], total) & (1 << STEP) - 1 else 0):
                    stays, held, holder = at_most(least[rank], total), least[rank], nearest[rank * pitch]
                    least[rank], nearest[rank * pitch] = pick(stays, held, total), pick(stays, holder, other)
                    total, other = pick(stays, total, held), pick(stays, other, holder)


@kernel
def _choose_rows(singles: Any, others: Any, least: Any, chosen: Any, lanes: int, poller: int) -> None:
    for column in range(0, chosen.shape[1], STEP):
        _choose(singles, others, _lanes_at(lanes), least, chosen, column)
        spend(_poller_at(poller), len(others) * singles.shape[1])


@kernel
def _bound_rows(singles: Any, pairs: Any, error: float, found: Any, lanes_address: int, poller: int) -> None:
    """Bound the rows on the first line of `pairs` by those on each of the others."""
    lanes, (tried, count) = _lanes_at(lanes_address), found.shape
    for column in range(0, count, STEP):
        _gather(singles, load(pairs, column, STEP), lanes.left)
        for rank in range(tried):
            _gather(singles, load(pairs, (rank + 1) * count + column, STEP), lanes.right)
            bounds = upper_bounds(lanes, lanes.radius, splat(error, STEP), _poller_at(poller))
            store(found, rank * count + column, bounds)
