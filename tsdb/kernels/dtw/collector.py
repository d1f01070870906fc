"""The best matches so far and the threshold that they set, shared by a search's threads."""

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Doubles, Ints, Struct, atomic_swap, struct, struct_at
from tsdb.kernels.compiler.vectors import minimum

_WORST = 0  # The top of the heap.
_NO_RIVAL, _SEVERAL_RIVALS = -1, -2


@struct
class Collector(Struct):
    """For rows, a heap of the best `k`, worst first. A range search is the case where all fit.

    For windows, where starts closer than `spacing` conflict, the k-th greedy match so far is no
    sound threshold: a later match can knock out two earlier ones. The worst of any k windows so far
    apart that no window conflicts with two of them is, so those are kept, worst first.
    """

    threshold: float  # Only ever falls, so a stale read is harmless.
    enough: float  # Any k matches nearer than this will do, and the search may then end.
    k: int
    count: int
    spacing: int
    distances: Doubles
    ids: Ints
    starts: Ints
    lock: int


def new_collector(k: int, threshold: float, spacing: int = 0) -> Collector:
    best = Collector(k=k, threshold=threshold, spacing=spacing)
    best.allocate(distances=k, ids=k, starts=k)
    return best


@routine(forceinline=True)
def _worse_than(best: Collector, at: int, distance: float, row: int, start: int) -> bool:
    if best.distances[at] != distance:
        return best.distances[at] > distance
    return best.ids[at] > row or (best.ids[at] == row and best.starts[at] > start)


@routine(forceinline=True)
def _put(best: Collector, at: int, distance: float, row: int, start: int) -> None:
    best.distances[at], best.ids[at], best.starts[at] = distance, row, start


@routine(forceinline=True)
def _move(best: Collector, target: int, source: int) -> None:
    _put(best, target, best.distances[source], best.ids[source], best.starts[source])


@routine(forceinline=True)
def _rival(best: Collector, row: int, start: int) -> int:
    """The kept window that is too close to this one, or _NO_RIVAL or _SEVERAL_RIVALS."""
    rival = _NO_RIVAL
    for at in range(best.count if best.spacing else 0):
        # One window can conflict with two others only if they are at most 2 * (spacing - 1) apart.
        if best.ids[at] == row and abs(best.starts[at] - start) <= 2 * (best.spacing - 1):
            rival = at if rival == _NO_RIVAL else _SEVERAL_RIVALS
    return rival


@routine(forceinline=True)
def _add(best: Collector, distance: float, row: int, start: int) -> None:
    at = best.count
    best.count += 1
    while at and not _worse_than(best, (at - 1) // 2, distance, row, start):
        _move(best, at, (at - 1) // 2)
        at = (at - 1) // 2
    _put(best, at, distance, row, start)


@routine(forceinline=True)
def _replace(best: Collector, at: int, distance: float, row: int, start: int) -> None:
    """Put a better match in the place of the one `at`."""
    while 2 * at + 1 < best.count:
        child, other = 2 * at + 1, minimum(2 * at + 2, best.count - 1)
        if _worse_than(best, other, best.distances[child], best.ids[child], best.starts[child]):
            child = other
        if not _worse_than(best, child, distance, row, start):
            break
        _move(best, at, child)
        at = child
    _put(best, at, distance, row, start)


@routine(forceinline=True)
def has_enough(best: Collector) -> bool:
    return best.count == best.k > 0 and best.distances[_WORST] < best.enough


@routine
def offer(best: Collector, distance: float, row: int, start: int) -> bool:
    """Consider a match at its exact distance, and say whether it can still be in the answer."""
    while atomic_swap(best, "lock", 1):
        pass
    full = best.count == best.k > 0
    # With start - 1, the worst window itself is wanted when it is offered again.
    wanted = _worse_than(best, _WORST, distance, row, start - 1) if full else distance <= best.threshold
    if wanted and best.k:
        rival = _rival(best, row, start)
        if rival == _NO_RIVAL and not full:
            _add(best, distance, row, start)
        elif rival != _SEVERAL_RIVALS:
            loser = _WORST if rival == _NO_RIVAL else rival
            if _worse_than(best, loser, distance, row, start):
                _replace(best, loser, distance, row, start)
        if best.count == best.k:
            best.threshold = 0.0 if has_enough(best) else best.distances[_WORST]
    atomic_swap(best, "lock", 0)
    return wanted


_collector_at = struct_at(Collector)


@kernel
def offer_row(collector_address: int, distance: float, row: int, start: int) -> None:
    """`offer`, for a row that Python has measured."""
    offer(_collector_at(collector_address), distance, row, start)
