"""What the grid promises, found by trying everything."""

import math
from itertools import pairwise, product


def slot_costs(places, slots, taken):
    """(readings dropped, needless empty points, squared moves) of a choice, or None if it is not allowed."""
    dropped = needless = moves = 0
    for at, (place, slot) in enumerate(zip(places, slots)):
        if slot is None:
            dropped += 1
            continue
        if slot <= taken or abs(slot - place) > 0.999:
            return None
        needless += at > 0 and slot - taken > max(1, math.floor(place - places[at - 1] + 0.25))
        moves, taken = moves + (slot - place) ** 2, slot
    return dropped, needless, moves


def least_costs(places, taken):
    choices = product(*([None, math.floor(place), math.floor(place) + 1] for place in places))
    return min(filter(None, (slot_costs(places, slots, taken) for slots in choices)))


def audit(readings, rows):
    """Check rows of (first time, step, values) against distinct values by their times, in seconds.

    A point is a reading, within a step of its time and in order, or else on the line between two that are.
    It returns how many readings have no point, and how many points have no reading.
    """
    times = {value: time for time, value in readings}
    found, filled = [], 0
    for first, step, values in rows:
        own = [at for at, value in enumerate(values) if value in times]
        assert own[0] == 0 and own[-1] == len(values) - 1
        for at in own:
            assert abs(first + at * step - times[values[at]]) < step
            found.append(times[values[at]])
        for low, high in pairwise(own):
            for at in range(low + 1, high):
                line = values[low] + (values[high] - values[low]) * (at - low) / (high - low)
                assert math.isclose(values[at], line, abs_tol=1e-12)
        filled += len(values) - len(own)
    assert found == sorted(set(found))
    return len(times) - len(found), filled
