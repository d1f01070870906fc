"""Sorted readings put on a regular step, a block at a time. docs/readings.md states the rule.

A block depends only on the `Progress` before it, its own readings and the next AHEAD. One that begins a rate
depends on SAMPLE.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsdb.clock import DAY, Clock, Times
from tsdb.errors import DataError
from tsdb.readings import points, rates
from tsdb.readings.points import Points
from tsdb.readings.rates import GAP_STEPS, PROBE, SAMPLE, Rate
from tsdb.series import Series
from tsdb.times import MICROSECONDS, format_time

Readings = tuple[Times, Series]  # The values have the shape (len(times), channels).

FATES = "dropped", "averaged", "moved"  # Of the readings that are not points, in each way of making those.
MAX_FILLED = 10**8  # Values, beyond the few that each reading accounts for.

_NEXT = 64  # So many readings after a block have a say in its last slots.
AHEAD = _NEXT + PROBE
SETTLED = SAMPLE + AHEAD  # No reading this far into a rate can change it.

_BLOCK_STEPS = 8192  # Blocks end at multiples of this from 1970, so that one more reading moves none.
_BLOCK_READINGS = 2 * _BLOCK_STEPS
_MOST_AVERAGED = 2**24  # Values in one step.
_NO_READINGS = np.empty(0, np.int64), np.empty((0, 1))
_PUNCTUAL = 0.04  # Readings this near their points have no interval that `rates` would suspect.
_DRIFT = 0.005  # A clock that runs faster by this share gets a new step, rather than lose readings.


class Rule(NamedTuple):
    """What the user asked for, in seconds."""

    step: float | None = None
    max_gap: float | None = None

    def longest(self, rate: Rate) -> float:
        """The most microseconds between two readings of a row. Neighbouring points always have less."""
        gap = self.max_gap
        if gap is None:  # Half a step more is for jitter, and for long months.
            gap = (GAP_STEPS + 0.499) * max(rate)
        return max(gap, 1.499 * rate.step) * MICROSECONDS + 0.5


@dataclass(frozen=True)
class Progress:
    """How far the grid has come. The default is before any reading."""

    rate: Rate | None = None
    age: int = 0  # The readings since the rate began, up to SETTLED.
    clock: Clock | None = None  # Of the row that is open, if one is.
    start: int = 0  # Its next position.
    before: Series | None = None  # The point before that.
    last: int | None = None  # The latest reading's time, unless the next is known to go on from here.


class Block(NamedTuple):
    clock: Clock
    start: int  # The position of its first point.
    opens_row: bool
    times: Times
    values: Series
    points: Points
    fate: str
    rate: Rate
    age: int

    @property
    def counts(self) -> Counter[str]:
        spare = len(self.times) - len(self.points.slots)
        return Counter({"filled": self.points.filled, self.fate: spare, "gaps": self.follows_gap})

    @property
    def follows_gap(self) -> bool:
        return self.opens_row and self.age > 0


def blocks(parts: Iterable[Readings], rule: Rule, progress: Progress | None = None) -> Iterator[Block]:
    """The blocks of readings whose times rise, however they are cut into parts."""
    waiting, state, spare = _Waiting(parts), progress or Progress(), MAX_FILLED
    while len(times := waiting.peek(_BLOCK_READINGS + AHEAD + 1)[0]):
        if state.rate is None and (whole := exact_block(*waiting.peek(len(times)), rule)):
            yield whole
            return
        state = _begin(times, rule, state)
        block = _block(waiting, rule, state, spare)
        if block.fate == "dropped" and rule.step is None and state.age and _runs_fast(block):
            state = Progress()
            continue
        yield block
        count, made = len(block.times), block.points.values
        waiting.skip(count)
        spare += GAP_STEPS * block.values.size - made.size
        state = Progress(
            block.rate,
            min(block.age + count, SETTLED),
            block.clock,
            block.start + len(made),
            made[-1] if len(made) else state.before,
            int(block.times[-1]),
        )


def on_grid(times: Times, values: Series, rule: Rule) -> tuple[Clock, Series, Counter[str]]:
    """Readings as one series, with its clock and what had to be done. A long gap is an error."""
    rate = Rate(rule.step, rule.step) if rule.step else _rate(times, rule)
    rule = Rule(rate.step, rule.max_gap)
    for at in np.flatnonzero(np.diff(times) > rule.longest(rate))[:1]:
        before, after = times[at : at + 2].tolist()
        raise DataError(
            f"there is no reading for {(after - before) / MICROSECONDS:g} s, from {format_time(before)} to "
            f"{format_time(after)}, and max_gap is {rule.max_gap or GAP_STEPS * max(rate):g} s; "
            "raise it, or take each side on its own"
        )
    size = int(times[-1] - times[0]) / MICROSECONDS / rate.step
    _check_size(size, values, rate.step, MAX_FILLED)
    made = list(blocks([(times, values)], rule))
    counts = sum((block.counts for block in made), Counter[str]())
    return made[0].clock, np.concatenate([block.points.values for block in made]), counts


def exact_block(times: Times, values: Series, rule: Rule) -> Block | None:
    """The one block of a few readings at equal intervals, for far less than it costs to measure them."""
    if not 1 < len(times) <= PROBE:
        return None
    first, last = int(times[0]), int(times[-1])
    interval = int(times[1]) - first
    step, span = interval / MICROSECONDS, _BLOCK_STEPS * interval
    if not 1000 <= interval <= DAY or rule.step not in (None, step) or first // span != last // span:
        return None
    if first % interval in (1, interval - 1) or times.tolist() != list(
        range(first, last + 1, interval)[:PROBE]
    ):
        return None  # A microsecond from a round time is taken for jitter.
    made = Points(values, slice(None), np.arange(len(times)), 0)
    return Block(Clock(first, step), 0, True, times, values, made, "dropped", Rate(step, step), 0)


def _rate(times: Times, rule: Rule) -> Rate:
    found = rates.find_rate(times, allow_overlap=rule.step is not None)
    return found if rule.step is None else Rate(rule.step, found.usual if len(times) > 1 else rule.step)


def _begin(times: Times, rule: Rule, state: Progress) -> Progress:
    """Decide whether the next reading begins a rate, or a row."""
    if state.rate and state.last is not None:
        longest = rule.longest(state.rate)
        ahead = np.r_[state.last, times[:PROBE]]
        if rule.step is None and rates.first_change(ahead, 2, state.rate, longest):
            state = Progress()
        elif times[0] - state.last > longest:
            state = Progress(state.rate, state.age)
    return state if state.rate else Progress(_rate(times, rule))


def _block(waiting: "_Waiting", rule: Rule, state: Progress, spare: int) -> Block:
    rate = state.rate
    assert rate
    times, values = waiting.peek(_BLOCK_READINGS + AHEAD + 1)
    span = _BLOCK_STEPS * max(round(rate.step * MICROSECONDS), 1)
    boundary = min((int(times[0]) // span + 1) * span, int(times[-1]) + 1)
    count = min(int(times.searchsorted(boundary)), _BLOCK_READINGS)
    if state.clock and _are_punctual(times[: count + AHEAD + 1], state.clock.from_position(state.start)):
        made = Points(values := values[:count], slice(None), np.arange(count), 0)
        return Block(state.clock, state.start, False, times[:count], values, made, "dropped", rate, state.age)
    end = _row_end(times[: count + AHEAD + 1], count + _NEXT, rule, rate)
    count, times, values = min(count, end), times[:end], values[:end]

    clock, start, opens_row = state.clock, state.start, state.clock is None
    clock = clock or rates.first_clock(times, rate.step)
    own_clock = clock.from_position(start)  # So no rounding depends on where the row happens to begin.
    places = own_clock.places(times)
    _check_size(places[min(count, end - 1)], values[:count], rate.step, spare)
    is_coarser = rule.step is not None and _is_crowded(places)
    # A stray that begins a row may need the point before the one that is nearest.
    regular = None if is_coarser else points.regular_slots(places, -1 - opens_row)
    if regular:
        slots, kept = regular
        kept = None if kept is None else kept[:count]
        if opens_row and (first := slots[0 if kept is None else regular[1].argmax()]):
            clock, slots = clock.from_position(int(first)), slots - first
        made, fate = points.as_read(slots[:count], kept, values[:count], state.before), "dropped"
    elif is_coarser:
        slots, count = _whole_steps(waiting, own_clock, count)
        times, values = waiting.peek(count)
        made, fate = points.averaged(slots, values, state.before), "averaged"
    else:
        made, fate = points.interpolated(places, values, count, state.before), "moved"
    return Block(clock, start, opens_row, times[:count], values[:count], made, fate, rate, state.age)


def _are_punctual(times: Times, clock: Clock) -> bool:
    """Whether each reading is plainly the next point, so that all the tests for anything else would pass."""
    if clock.months or abs(times[-1] - clock.moment(len(times) - 1)) > _PUNCTUAL * clock.step * MICROSECONDS:
        return False
    misses = clock.places(times) - np.arange(len(times), dtype=np.float64)
    return bool(misses.min() >= -_PUNCTUAL and misses.max() <= _PUNCTUAL)


def _row_end(times: Times, most: int, rule: Rule, rate: Rate) -> int:
    """How many of these readings, up to `most`, come before a long gap or another rate."""
    intervals, longest = np.diff(times), rule.longest(rate)
    end = min(len(times), most)
    if len(gaps := np.flatnonzero(intervals[: end - 1] > longest)):
        end = int(gaps[0]) + 1
    if rule.step is None:
        end = rates.first_change(times[: end + PROBE], end, rate, longest) or end
    return end


def _is_crowded(places: points.Places) -> bool:
    """Whether the step is coarser than the readings: more share a point than strays and jitter explain."""
    occupied = 1 + np.count_nonzero(np.diff(np.rint(places)))
    if occupied == len(places):
        return False
    room = 1 + np.minimum(np.diff(places), 2).sum()
    return bool(len(places) > 1.02 * room + (1.5 if len(places) > 8 else 0.5) or occupied < len(places) / 2)


def _whole_steps(waiting: "_Waiting", clock: Clock, count: int) -> tuple[points.Slots, int]:
    """The nearest points of `count` readings, and of the later ones that share the last. Months go whole."""
    size = count + _NEXT
    while True:
        times, values = waiting.peek(size)
        slots = np.floor(clock.places(times) + (0 if clock.months else 0.5)).astype(np.int64)
        stop = int(slots.searchsorted(slots[count - 1], "right"))
        if stop < len(times) or len(times) < size:
            return slots[:stop], stop
        if values.size > _MOST_AVERAGED:
            raise DataError(f"a step of {clock.step:g} s would average over {_MOST_AVERAGED:,} values in one")
        size *= 2


def _runs_fast(block: Block) -> bool:
    if len(block.times) < PROBE or len(block.points.slots) >= (1 - _DRIFT) * len(block.times):
        return False
    return rates.is_another(rates.find_rate(block.times), block.rate, _DRIFT)


def _check_size(size: float, values: Series, step: float, spare: int) -> None:
    if (filled := size * values.shape[1] - GAP_STEPS * values.size) > spare:
        raise DataError(
            f"a step of {step:g} s would fill in {filled + MAX_FILLED - spare:.3g} values or more, "
            f"past the limit of {MAX_FILLED:.0e}; use a longer step"
        )


class _Waiting:
    """The readings still to be gridded, taken from their parts only as they are needed."""

    def __init__(self, parts: Iterable[Readings]) -> None:
        self._parts, self._held = iter(parts), deque[Readings]()

    def peek(self, count: int) -> Readings:
        """The next so many, or all that are left. They are copied only where they span parts."""
        size = sum(len(times) for times, _ in self._held)
        while size < count and (part := next(self._parts, None)):
            if len(part[0]):
                self._held.append(part)
                size += len(part[0])
        taken = []
        for times, values in self._held:
            if count > 0:
                taken.append((times[:count], values[:count]))
            count -= len(times)
        return joined(taken) if taken else _NO_READINGS

    def skip(self, count: int) -> None:
        while count > 0:
            times, values = self._held.popleft()
            if count < len(times):
                self._held.appendleft((times[count:], values[count:]))
            count -= len(times)


def joined(parts: list[Readings]) -> Readings:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([times for times, _ in parts]), np.concatenate([values for _, values in parts])
