"""Which point of a grid each reading takes, when the nearest ones clash."""

import math
from typing import Any

from tsdb.kernels.compiler.jit import kernel

DROPPED = -(2**62)

# Over fewer than 2^15 readings, each of these costs outweighs all of those after it. The last is the square
# of a reading's distance from its point, which is under 1.
_DROP, _NEEDLESS_POINT = 2.0**30, 2.0**15


@kernel
def choose_slots(
    places: Any, room: Any, reach: float, taken: int, costs: Any, trail: Any, slots: Any
) -> None:
    """Fill `slots` with rising points after `taken`, each within `reach` of its place, or with DROPPED.

    It drops the fewest readings, then leaves the fewest points empty beyond the `room` before each reading,
    then moves readings least. A reading can take only the point below it or the one above, so all that
    matters of a choice so far is whether it has used the one above (state 2), below (1) or neither (0).
    `costs` (2, 3, 2) holds each state's best cost and last point; `trail` (readings, 3) how it was reached.
    """
    for state in range(3):
        costs[0, state, 0], costs[0, state, 1] = math.inf if state else 0.0, taken
    for at in range(len(places)):
        old, new, below = at & 1, ~at & 1, math.floor(places[at])
        least = min(costs[old, 0, 0], costs[old, 1, 0], costs[old, 2, 0])
        for state in range(3):
            costs[new, state, 0] = math.inf
        for before in range(3):
            last = costs[old, before, 1]
            for choice in range(3):  # Drop it, or take the point below, or the one above.
                cost, point = costs[old, before, 0] - least, last
                if choice:
                    point = below + choice - 1.0
                    if point <= last or abs(point - places[at]) > reach:
                        continue
                    cost += (point - places[at]) ** 2 + _NEEDLESS_POINT * (point - last - 1 > room[at])
                else:
                    cost += _DROP
                state = int(min(max(point - below + 1, 0.0), 2.0))
                if cost < costs[new, state, 0]:
                    costs[new, state, 0], costs[new, state, 1] = cost, point
                    trail[at, state] = 3 * choice + before

    end, state = len(places) & 1, 0
    for other in range(1, 3):
        if costs[end, other, 0] < costs[end, state, 0]:
            state = other
    for at in range(len(places) - 1, -1, -1):
        choice, state = trail[at, state] // 3, trail[at, state] % 3
        slots[at] = math.floor(places[at]) + choice - 1 if choice else DROPPED
