"""The best-first choice of windows that do not overlap."""

from typing import Any

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import struct_at
from tsdb.kernels.compiler.vectors import minimum
from tsdb.kernels.dtw.refine import Find

# A window's mark starts as 0. It is positive once the window is taken; a negative one can only fall.
CERTAIN = 2  # Taken, whatever windows are still to come.
_TAKEN = 1  # For now.
_OVERLAPPED = -1  # By a window that is _TAKEN.
_SKIPPED = -2  # The same, and its turn has passed. So it could yet come back and displace a worse one.
RULED_OUT = -3  # Overlapped by a window that is CERTAIN.

_finds_at = struct_at(Find)


@routine(forceinline=True)
def _clash(windows: Find, most_shared: Any, one: int, other: int) -> bool:
    a, b = windows[one], windows[other]
    shared = minimum(a.start + a.length, b.start + b.length) + minimum(-a.start, -b.start)
    return shared > minimum(most_shared[one], most_shared[other])


@kernel
def take_greedily(finds: int, most_shared: Any, order: Any, reach: int, complete: int, marks: Any) -> None:
    """Mark each window as a best-first pass finds it. A row's lie together, by start; `order` ranks them.

    Two are rivals if they share more points than either allows, which none do that start `reach` apart.
    The first `complete` have no rival still to come. One of those is CERTAIN to be taken if a window
    that is CERTAIN itself rules out each of its better rivals.
    """
    windows = _finds_at(finds)
    for at in order:
        if marks[at]:
            marks[at] = minimum(marks[at], _SKIPPED)
            continue
        row, start = windows[at].id, windows[at].start
        low, high = at, at + 1
        while low and windows[low - 1].id == row and start - windows[low - 1].start < reach:
            low -= 1
        while high < len(marks) and windows[high].id == row and windows[high].start - start < reach:
            high += 1
        certain = at < complete
        for other in range(low, high):
            certain &= marks[other] != _SKIPPED or not _clash(windows, most_shared, at, other)
        for other in range(low, high):
            if _clash(windows, most_shared, at, other):
                marks[other] = minimum(marks[other], RULED_OUT if certain else _OVERLAPPED)
        marks[at] = CERTAIN if certain else _TAKEN
