"""Windows that repeat earlier ones exactly, as most do in a periodic or a coarsely quantised signal.

Copies are all at the same distance from any window, so no bound can choose among them. They are found by a
rolling hash and then compared. One that the table has forgotten only costs time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Callback, address, offset, pointer, struct_at
from tsdb.kernels.profile.strip import UNKNOWN, Strip, strip_at

_TABLE_BITS = 17  # At most, so that the table stays in the cache.
_BASE = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.
_KEY, _FIRST, _LAST_NEEDED = range(3)
_poller_at = struct_at(Poller)


def find_copies(
    strip: Strip, allowed: NDArray[np.bool_], poll: Callback
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For each window an allowed, earlier copy that does not overlap it, or UNKNOWN. And which are needed.

    An allowed window is needed as a neighbour unless it has two such copies that no window overlaps both of.
    """
    bits = min(strip.windows.bit_length(), _TABLE_BITS)
    table, poller = np.full((1 << bits, 3), UNKNOWN), Poller(poll=poll)
    copies, needed = np.full(strip.windows, UNKNOWN), allowed.copy()
    _find(strip.address, table, bits, copies, needed, poller.address)
    return copies, needed


@routine(forceinline=True)
def _mixed(word: Any) -> Any:
    """Round numbers differ only in their high bits, which a product would not carry down."""
    return word ^ word >> np.uint64(32)


@routine(forceinline=True)
def _are_same(strip: Strip, one: int, other: int) -> bool:
    left, right = offset(strip.values, one * strip.channels), offset(strip.values, other * strip.channels)
    differences = 0
    for at in range(strip.size * strip.channels):
        differences += left[at] != right[at]
    return not differences


@kernel
def _find(strip_address: int, table: Any, bits: int, copies: Any, needed: Any, poller: int) -> None:
    strip = strip_at(strip_address)
    size, channels, words = strip.size, strip.channels, pointer(address(strip.values), np.uint64)
    rolling, weight = np.uint64(0), np.uint64(1)
    for at in range(size * channels):
        rolling, weight = (rolling + _mixed(words[at])) * _BASE, weight * _BASE
    for position in range(strip.windows):
        slot, key = rolling >> np.uint64(64 - bits), np.int64(rolling)
        first = table[slot, _FIRST]
        is_likely = table[slot, _KEY] == key and first != UNKNOWN
        spend(_poller_at(poller), 16 + is_likely * size * channels)
        if is_likely and _are_same(strip, first, position):
            if position - first >= size:
                copies[position] = first
            if table[slot, _LAST_NEEDED] - first >= 2 * size - 1:
                needed[position] = False
            elif needed[position]:
                table[slot, _LAST_NEEDED] = position
        elif needed[position]:
            table[slot, _KEY], table[slot, _FIRST], table[slot, _LAST_NEEDED] = key, position, position
        for at in range(position * channels, (position + 1) * channels):  # The strip has a margin.
            rolling = (rolling + _mixed(words[at + size * channels]) - _mixed(words[at]) * weight) * _BASE
