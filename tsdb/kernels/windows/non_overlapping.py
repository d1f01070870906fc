"""The best-first choice of windows that do not overlap."""

from typing import Any

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.vectors import minimum

# A window's mark starts as 0. It is positive once the window is taken; a negative one can only fall.
CERTAIN = 2  # Taken, whatever windows are still to come.
_TAKEN = 1  # For now.
_OVERLAPPED = -1  # By a window that is _TAKEN.
_SKIPPED = -2  # The same, and its turn has passed. So it could yet come back and displace a worse one.
_RULED_OUT = -3  # Overlapped by a window that is CERTAIN.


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
