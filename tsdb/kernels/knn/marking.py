"""Setting the bits of a search's candidates. A row's slot is the number of its bit."""

from typing import Any

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.pages.format import BLOCK_ROWS


@routine(forceinline=True)
def _mark(words: Any, slot: int) -> None:
    words[slot // BLOCK_ROWS] |= 1 << slot % BLOCK_ROWS


@kernel
def mark_ranges(words: Any, slots: Any, starts: Any, stops: Any) -> None:
    """Mark some ranges of `slots`."""
    for number in range(len(starts)):
        for at in range(starts[number], stops[number]):
            _mark(words, slots[at])


@kernel
def mark_ids(words: Any, ids: Any, slots: Any, wanted: Any) -> None:
    """Mark the slots of those `ids` that are `wanted`. Both rise."""
    at, count = 0, len(ids)
    for row in wanted:
        # Most ids are consecutive, and then their difference says where to look. It may overflow.
        leap = row - ids[at]
        if 0 <= leap < count - at and ids[at + leap] == row:
            at += leap
        else:
            while at + 1 < count and ids[at] < row:
                at += 1
        if ids[at] == row:
            _mark(words, slots[at])
