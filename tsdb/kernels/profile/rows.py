"""Upper bounds on how far whole rows are from their neighbours, from a block of rows that are alike.

A row is warped only against the few that are nearest to it in a sample of their points.
"""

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
    minimum,
    multiply_add,
    pick,
    rows,
    splat,
    store,
)
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, STRIP
from tsdb.kernels.dtw.upper import PairLanes, new_pair_lanes, upper_bounds
from tsdb.kernels.normalize import LEAST_DEVIATION, NONE, normalized

_AT_ONCE = 8  # Other rows that are compared with a vector of rows together.
_AT_ONCE_ITEMS = _AT_ONCE * STEP
_FAR = np.float32(np.inf)
_lanes_at, _poller_at = struct_at(PairLanes), struct_at(Poller)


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
        self._lanes, self._poller = new_pair_lanes(size, channels, band), Poller(poll=poll)

    def bounds(self, own: NDArray[np.int64], others: NDArray[np.int64], neighbors: int, tried: int) -> Any:
        """For each row of `own`, more than its distance to so many of `others`, of which it tries some."""
        tried, padding = min(tried, len(others)), -len(own) % STEP
        if tried < neighbors:
            return np.full(len(own), math.inf)
        found, best = np.empty((tried, len(own) + padding)), np.empty((2, tried * STEP), np.float32)
        lanes, poller = self._lanes.address, self._poller.address
        own_rows = np.concatenate([own, own[-1:].repeat(padding)]).astype(np.float32)
        _bound_rows(self._singles, own_rows, others, self._error, best, found, lanes, poller)
        return np.sort(found[:, : len(own)], axis=0)[neighbors - 1] * self._unit


@routine(apart=True)
def _gather(singles: Any, chosen: Vector, target: Singles) -> None:
    """Put rows in lanes. Their numbers are floats, so as to be picked along with their distances."""
    addresses, width = local(STEP, np.int64), singles.shape[1]
    for number in range(STEP):
        addresses[number] = address(offset(singles, int(lane(chosen, number)) * width))
    for at in range(0, width, STRIP):
        into_lanes(addresses, at, rows(target, at * STEP, STEP))


@routine(apart=True)
def _choose(singles: Any, own: Vector, others: Any, lanes: PairLanes, best: Any) -> None:
    """Keep in `best` each lane's least sampled distances, in order, and then the rows that have them."""
    tried, width, channels = best.shape[1] // STEP, singles.shape[1], lanes.channels
    least, nearest, values = rows(best, 0, STEP), rows(best, tried * STEP, STEP), rows(lanes.left, 0, STEP)
    totals, starts = rows(local(_AT_ONCE_ITEMS, np.float32), 0, STEP), local(_AT_ONCE, np.int64)
    stride = 1 + minimum(lanes.radius // 2, lanes.size // 64)
    for rank in range(tried):
        least[rank], nearest[rank] = _FAR, own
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
                    stays, held, holder = at_most(least[rank], total), least[rank], nearest[rank]
                    least[rank], nearest[rank] = pick(stays, held, total), pick(stays, holder, other)
                    total, other = pick(stays, total, held), pick(stays, other, holder)


@kernel
def _bound_rows(
    singles: Any,
    own_rows: Any,
    others: Any,
    error: float,
    best: Any,
    found: Any,
    lanes_address: int,
    poller: int,
) -> None:
    lanes, (tried, count) = _lanes_at(lanes_address), found.shape
    least, nearest = rows(best, 0, STEP), rows(best, tried * STEP, STEP)
    for first in range(0, count, STEP):
        own = rows(own_rows, first, STEP)[0]
        _gather(singles, own, lanes.left)
        _choose(singles, own, others, lanes, best)
        spend(_poller_at(poller), len(others) * singles.shape[1])
        for rank in range(tried):
            _gather(singles, nearest[rank], lanes.right)
            bounds = upper_bounds(lanes, lanes.radius, splat(error, STEP), _poller_at(poller))
            store(
                found, rank * count + first, pick(at_most(_FAR, least[rank]), splat(math.inf, STEP), bounds)
            )
