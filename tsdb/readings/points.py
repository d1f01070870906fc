"""The three ways from readings to points: as they are, averaged, or interpolated.

A reading's place is its time in steps from the first point to be made. Its slot is the point that it becomes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.series import Series

Places = NDArray[np.float64]
Slots = NDArray[np.int64]

REACH = 0.999  # No reading goes further than this from its time, in steps.

_ON_TIME = 0.1
_MISSED = 1.75  # An interval this long has a reading missing. A shorter one has only run late.
_MOST_SLIPS = 0.02
_MOSTLY = 2 / 3


class Points(NamedTuple):
    """Consecutive points, and how some readings made them."""

    values: Series
    kept: Any  # Which readings are points, bit for bit: a mask, or a slice for all.
    slots: Slots  # Of those, from the first of these points.
    filled: int  # The points that had no reading.


def regular_slots(places: Places, taken: int) -> tuple[Slots, Any] | None:
    """Each reading's point after `taken`, and a mask of those that have one or None for all.

    The result is None if the readings are not a regular stream on this step.
    """
    slots, kept = np.rint(places).astype(np.int64), None
    advances = np.diff(slots)
    if slots[0] > taken and (advances == 1).all():
        return slots, None
    intervals = np.diff(places)
    room = np.maximum(np.floor(intervals + (1 - _MISSED)), 0)  # For empty points.
    slips: Any = 0
    if slots[0] <= taken or (advances < 1).any() or (advances - 1 > room).any():
        from tsdb.kernels.slots import DROPPED, choose_slots  # Most readings never need numba.

        scratch = np.empty((2, 3, 2)), np.empty((len(places), 3), np.int8)
        choose_slots(places, np.r_[np.inf, room], REACH, taken, *scratch, slots)
        kept = slots != DROPPED
        advances = np.diff(slots[kept])
        slips = np.count_nonzero(~kept) + np.count_nonzero(advances - 1 > room[kept[1:]][-len(advances) :])
    if len(places) < 3 or _is_regular(intervals, advances, slips):
        return slots, None if kept is None or kept.all() else kept
    return None


def _is_regular(intervals: Places, advances: Slots, slips: int) -> bool:
    steps = np.maximum(np.rint(intervals), 1)
    if (np.abs(intervals - steps) <= _ON_TIME).mean() >= _MOSTLY - 1e-9:
        return True  # The others are strays.
    if slips > _MOST_SLIPS * len(intervals) + (len(intervals) >= 8):
        return False
    usual = float(np.median(steps))  # More than one, if the user asked for a finer step.
    return bool(max((advances == 1).mean(), (np.abs(intervals / usual - 1) <= _ON_TIME).mean()) >= _MOSTLY)


def as_read(slots: Slots, kept: Any, values: Series, before: Series | None) -> Points:
    """Readings at their slots, with the empty points filled. `before` is the point at -1."""
    kept = slice(None) if kept is None else kept
    slots, values = slots[kept], values[kept]
    return Points(points := _filled(slots, values, before), kept, slots, len(points) - len(slots))


def averaged(slots: Slots, values: Series, before: Series | None) -> Points:
    """The mean of the readings at each slot."""
    slots = np.maximum(slots, 0)
    firsts = np.flatnonzero(np.r_[True, slots[1:] != slots[:-1]])
    points = _filled(slots[firsts], means(values, firsts).astype(values.dtype), before)
    alone = np.zeros(len(slots), bool)
    alone[firsts[np.diff(firsts, append=len(slots)) == 1]] = True
    points[slots[alone]] = values[alone]
    return Points(points, alone, slots[alone], len(points) - len(firsts))


def interpolated(places: Places, values: Series, count: int, before: Series | None) -> Points:
    """The line through the first `count` readings, up to the next if there is one.

    Of those within a tenth of a step of a point, the nearest is that point.
    """
    slots = np.rint(places).astype(np.int64)
    misses = np.abs(places - slots)
    is_new = slots[1:] != slots[:-1]
    on_time = misses <= _ON_TIME
    on_time[1:] &= is_new | (misses[1:] < misses[:-1])
    on_time[:-1] &= is_new | (misses[:-1] <= misses[1:])
    anchors = np.where(on_time, slots, places)
    size = max(int(np.ceil(anchors[count]) if count < len(places) else slots[-1] + 1), 0)
    kept = (on_time & (slots >= 0) & (slots < size))[:count]
    points = _line(anchors[: count + 1], values[: count + 1], size, before)
    points[slots[:count][kept]] = values[:count][kept]
    return Points(points, kept, slots[:count][kept], 0)


def means(values: Series, firsts: NDArray[np.intp]) -> Series:
    """The mean of each run of rows, exact for a run of equal ones."""
    sizes = np.diff(firsts, append=len(values))
    bases = values[firsts].astype(np.float64)
    return bases + np.add.reduceat(values - np.repeat(bases, sizes, axis=0), firsts) / sizes[:, None]


def _filled(slots: Slots, values: Series, before: Series | None) -> Series:
    if not len(slots) or slots[-1] + 1 == len(slots):
        return values
    points = np.empty((slots[-1] + 1, values.shape[1]), values.dtype)
    points[slots] = values
    is_empty = np.ones(len(points), bool)
    is_empty[slots] = False
    points[is_empty] = _line(slots, values, np.flatnonzero(is_empty), before)
    return points


def _line(places: Any, values: Series, wanted: Any, before: Series | None) -> Series:
    """Linear interpolation at some positions, or at so many from 0."""
    wanted = np.arange(wanted) if isinstance(wanted, int) else wanted
    if before is not None and places[0] > 0:
        places, values = np.r_[-1, places], np.concatenate([before[None], values])
    return np.stack([np.interp(wanted, places, channel) for channel in values.T], axis=1).astype(values.dtype)
