"""Windows in the order of their first values, for thresholds that are too fine for float32.

In a signal with no noise, windows a period apart differ only by rounding, and every other bound lets them
all through. But each path pays for the two first and the two last values, which are compared here in float64.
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
from tsdb.kernels.normalize import normalize_in_place
from tsdb.kernels.profile.strip import Strip, strip_at, window_address

_MOST_SHARE = 16  # With more than one window in so many on either side, a scan is quicker.
_poller_at = struct_at(Poller)


@struct
class Ends(Struct):
    count: int
    ranks: Ints  # Of each window in the order that the rest have.
    positions: Ints
    firsts: Doubles  # In the first channel, as the windows are compared.
    lasts: Doubles


def new_ends(strip: Strip, allowed: NDArray[np.bool_], poll: Callback) -> Ends:
    positions, poller = np.flatnonzero(allowed), Poller(poll=poll)
    values, scratch = np.empty((2, len(positions))), np.empty((strip.size + 2) * strip.channels)
    _fill(strip.address, positions, values, scratch, poller.address)
    order, ranks = np.argsort(values[0], kind="stable"), np.zeros(strip.windows, np.int64)
    ranks[positions[order]] = np.arange(len(order))
    firsts, lasts = values[0][order], values[1][order]
    return Ends(count=len(order), ranks=ranks, positions=positions[order], firsts=firsts, lasts=lasts)


@kernel
def _fill(strip_address: int, positions: Any, values: Any, scratch: Any, poller: int) -> None:
    strip, window = strip_at(strip_address), offset(scratch, 0)
    count = strip.size * strip.channels
    for at in range(len(positions)):
        copy_bytes(address(window), window_address(strip, positions[at]), 8 * count)
        normalize_in_place(window, strip.size, strip.channels, strip.mode, offset(window, count))
        values[0, at], values[1, at] = window[0], window[count - strip.channels]
        spend(_poller_at(poller), 4 * count)


@routine(forceinline=True)
def are_within(values: Doubles, one: int, other: int, threshold: float) -> bool:
    """False only if the difference alone puts a pair past the threshold, even rounded or underflowing."""
    return bool(abs(values[one] - values[other]) <= threshold * (1 + 2.0**-50) + 1e-150)


@routine(forceinline=True)
def has_few_alike(ends: Ends, position: int, threshold: float) -> bool:
    """Whether few windows have first values within a threshold of this one's."""
    rank, most = ends.ranks[position], ends.count // _MOST_SHARE + 1
    below = rank >= most and are_within(ends.firsts, rank, rank - most, threshold)
    return not (below or (rank + most < ends.count and are_within(ends.firsts, rank, rank + most, threshold)))
