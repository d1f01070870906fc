"""The best-first choice of windows that do not overlap."""

from typing import Any

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.vectors import minimum

_RULED_OUT, _SKIPPED, _OVERLAPPED, _TAKEN, CERTAIN = -3, -2, -1, 1, 2


@kernel
def take_greedily(ids: Any, starts: Any, order: Any, spacing: int, complete: int, marks: Any) -> None:
    """Mark each window as a best-first pass finds it. They come sorted by (id, start); `order` ranks them.

    The first `complete` have no rival still to come. One of those is CERTAIN to be taken if a window
    that is CERTAIN itself rules out each of its better rivals.
    """
    for at in order:
        if marks[at]:
            marks[at] = minimum(marks[at], _SKIPPED)
            continue
        low, high = at, at + 1
        while low and ids[low - 1] == ids[at] and starts[at] - starts[low - 1] < spacing:
            low -= 1
        while high < len(ids) and ids[high] == ids[at] and starts[high] - starts[at] < spacing:
            high += 1
        certain = at < complete
        for other in range(low, high):
            certain &= marks[other] != _SKIPPED
        for other in range(low, high):
            marks[other] = minimum(marks[other], _RULED_OUT if certain else _OVERLAPPED)
        marks[at] = CERTAIN if certain else _TAKEN
