"""Windows in the order of their first values, for thresholds that are too fine for float32.

In a signal with no noise, windows a period apart differ only by rounding, and every other bound lets them
all through. But a window's *head*, its first few values, tells them apart in float64.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Callback,
    Doubles,
    Ints,
    Struct,
    address,
    copy_bytes,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.dtw.exact import most_cost
from tsdb.kernels.normalize import normalize_in_place
from tsdb.kernels.profile.strip import Strip, strip_at, window_address

_HEAD = 16
_MOST_SHARE = 16  # With more than one window in so many on either side, a scan is quicker.
_poller_at = struct_at(Poller)


@struct
class Heads(Struct):
    count: int
    length: int
    ranks: Ints  # Of each window, in the order that the rest have.
    positions: Ints
    values: Doubles  # `length` for each, of the first channel, as the windows are compared.


def new_heads(strip: Strip, allowed: NDArray[np.bool_], poll: Callback) -> Heads:
    positions, poller, length = np.flatnonzero(allowed), Poller(poll=poll), min(strip.size, _HEAD)
    values, scratch = np.empty((len(positions), length)), np.empty((strip.size + 2) * strip.channels)
    _fill(strip.address, positions, values, scratch, poller.address)
    order, ranks = np.argsort(values[:, 0], kind="stable"), np.zeros(strip.windows, np.int64)
    ranks[positions[order]] = np.arange(len(order))
    return Heads(
        count=len(order), length=length, ranks=ranks, positions=positions[order], values=values[order]
    )


@kernel
def _fill(strip_address: int, positions: Any, values: Any, scratch: Any, poller: int) -> None:
    strip, window = strip_at(strip_address), offset(scratch, 0)
    count = strip.size * strip.channels
    for number in range(len(positions)):
        copy_bytes(address(window), window_address(strip, positions[number]), 8 * count)
        normalize_in_place(window, strip.size, strip.channels, strip.mode, offset(window, count))
        for at in range(values.shape[1]):
            values[number, at] = window[at * strip.channels]
        spend(_poller_at(poller), 4 * count)


@routine(forceinline=True)
def _square(left: float, right: float) -> float:
    return (left - right) * (left - right)


@routine(forceinline=True)
def begin_alike(heads: Heads, rank: int, other: int, threshold: float) -> bool:
    """Whether there is a window of the `other` rank, and its first value leaves it within a threshold."""
    return 0 <= other < heads.count and (
        _square(heads.values[rank * heads.length], heads.values[other * heads.length]) <= most_cost(threshold)
    )


@routine(forceinline=True)
def go_on_alike(heads: Heads, rank: int, other: int, threshold: float) -> bool:
    """False if the diagonal costs too much before any step off it could be afforded."""
    left, right = offset(heads.values, rank * heads.length), offset(heads.values, other * heads.length)
    total, most = 0.0, most_cost(threshold)
    for at in range(heads.length - 1):
        total += _square(left[at], right[at])
        if total > most:
            return False
        if _square(left[at], right[at + 1]) <= most or _square(left[at + 1], right[at]) <= most:
            break
    return True


@routine(forceinline=True)
def has_few_alike(heads: Heads, position: int, threshold: float) -> bool:
    """Whether few windows begin as this one does."""
    rank, far = heads.ranks[position], heads.count // _MOST_SHARE + 1
    return not (
        begin_alike(heads, rank, rank - far, threshold) or begin_alike(heads, rank, rank + far, threshold)
    )
