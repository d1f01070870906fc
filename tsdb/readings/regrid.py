"""What new readings do to a sensor's rows. Nothing is written here."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from tsdb.clock import MONTH, Clock
from tsdb.errors import DataError
from tsdb.readings import grid
from tsdb.readings.entries import Head, entry_of
from tsdb.readings.grid import AHEAD, SETTLED, Block, Progress, Readings, Rule
from tsdb.readings.rates import Rate
from tsdb.readings.repeats import in_order
from tsdb.readings.sensor import Row, Sensor, Stretch
from tsdb.series import Series
from tsdb.store.collection import Collection
from tsdb.store.parts.ledger import NEVER, Entry
from tsdb.times import format_time


@dataclass
class Draft:
    """A row as it is to be, from the position `start` on."""

    clock: Clock
    start: int = 0
    since: int = -NEVER  # The time from which its entries replace the old row's.
    old: Row | None = None  # The row that it takes the place of.
    rest: Stretch | None = None  # From here on, the old row is right as it is.
    points: list[Series] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


@dataclass
class Plan:
    rule: Rule
    drafts: list[Draft] = field(default_factory=list)
    replaced: list[Stretch] = field(default_factory=list)  # The drafts have their readings.
    counts: Counter[str] = field(default_factory=Counter)  # Net of those of the stretches replaced.
    taken: int = 0  # How many of the new readings it covers. The others are for another plan.


class Regridding:
    """Grids stored and new readings together, from before the first new one until nothing changes."""

    def __init__(self, collection: Collection, sensor: Sensor, new: Readings, rule: Rule) -> None:
        self._collection, self._sensor, (self._times, self._values) = collection, sensor, new
        self._first = int(self._times[0])
        self._rule = self._inherited(rule)
        self._ahead: deque[Stretch] = deque()  # Given to the grid, and not yet in a block.
        self._plan = Plan(self._rule)

    def plan(self) -> Plan:
        plan, (restart, progress) = self._plan, self._restart()
        since = self._first
        if restart:  # An empty stretch is the end of some plain points.
            since = restart.first if restart.head or restart.start < restart.stop else restart.last
        stored = self._sensor.since(since)
        if restart and progress.clock:
            plan.drafts.append(Draft(progress.clock, progress.start, since, restart.row))
        adopted = {draft.old for draft in plan.drafts}
        for block in grid.blocks(self._readings(stored, restart), self._rule, progress):
            self._collection.store.runner.poll()
            entry = entry_of(block, self._rule)
            if self._rejoins(block, entry, adopted):
                break
            if block.opens_row:
                plan.drafts.append(Draft(block.clock))
            draft = plan.drafts[-1]
            draft.points.append(block.points.values)
            draft.entries.append(entry)
            plan.counts.update(block.counts)
            while self._ahead and self._ahead[0].first <= block.times[-1]:
                plan.replaced.append(stretch := self._ahead.popleft())
                plan.counts.subtract(stretch.head.counts if stretch.head else {})
                if draft.old is None and stretch.row not in adopted:
                    adopted.add(stretch.row)
                    draft.old = stretch.row
            plan.taken = int(self._times.searchsorted(block.times[-1], "right"))
        return plan

    def _inherited(self, rule: Rule) -> Rule:
        """A step or a longest gap that was given once holds until another is."""
        nearest = next(self._sensor.since(self._first), None)
        kept = nearest.head.rule if nearest and nearest.head else Rule()
        return Rule(*(old if new is None else new for old, new in zip(kept, rule)))

    def _restart(self) -> tuple[Stretch | None, Progress]:
        """The latest stretch before which the new readings change nothing, and the grid as it stood there."""
        restart, passed = None, 0
        for stretch in self._sensor.until(self._first):
            head, (row, start, stop, _) = stretch.head, stretch
            if not self._can_join(stretch) or (restart and stretch.last >= restart.first):
                break
            if not head and row.length > 1:  # Plain points stay as they are.
                rate = Rate(*[float(row.clock.months * MONTH) or row.clock.step] * 2)
                (before,) = self._sensor.points(row, stop - 1, stop)
                empty = Stretch(row, stop, stop, None)
                return empty, Progress(rate, SETTLED, row.clock, stop, before, stretch.last)
            restart = stretch
            if not head:
                break
            passed += head.readings * (head.last < self._first)
            if passed >= AHEAD and head.age + passed >= SETTLED:
                break
        if not restart or not restart.head:
            return restart, Progress()
        head, (row, start, _, _) = restart.head, restart
        if head.opens_row:
            return restart, Progress(head.rate, head.age) if head.age else Progress()
        if start:
            (before,) = self._sensor.points(row, start - 1, start)
        else:  # A trim took the point before. This keeps a filled point on its line.
            first_two = self._sensor.points(row, 0, 2)
            before = 2 * first_two[0] - first_two[-1]
        return restart, Progress(head.rate, head.age, row.clock, start, before)

    def _can_join(self, stretch: Stretch) -> bool:
        """Whether it is on the step that was asked for. If not, it must be left alone."""
        step, clock = self._rule.step, stretch.row.clock
        if step is None:
            return not stretch.head or stretch.head.rule.step is None
        if step in (clock.step, clock.months * MONTH) or stretch.row.length == 1:
            return True
        at = self._times.searchsorted(stretch.first)
        if at < len(self._times) and self._times[at] <= stretch.last:
            raise DataError(
                f"the reading at {format_time(self._times[at])} falls in row {stretch.row.id}, whose step is "
                f"{clock.step:g} s and not {step:g} s; give no step, or use another collection"
            )
        return False

    def _readings(self, stored: Iterator[Stretch], restart: Stretch | None) -> Iterator[Readings]:
        """The new and the stored in order, from `restart` up to any row that cannot join them."""
        times, values, done, latest, end = self._times, self._values, 0, -NEVER, NEVER
        for stretch in stored:
            if self._is_behind(stretch, restart):
                continue
            if stretch.first <= latest or not self._can_join(stretch):
                end = max(stretch.first, latest + 1, self._first + 1)
                break
            self._ahead.append(stretch)
            for old_times, old_values in self._sensor.readings(stretch):
                start, stop = times.searchsorted([old_times[0], old_times[-1]]).tolist()
                yield times[done:start], values[done:start]
                yield in_order(
                    *grid.joined([(old_times, old_values), (times[start:stop], values[start:stop])])
                )
                done = stop
            latest = stretch.last
        stop = int(times.searchsorted(end))
        yield times[done:stop], values[done:stop]

    def _is_behind(self, stretch: Stretch, restart: Stretch | None) -> bool:
        if restart is None:
            return stretch.first <= self._first
        if stretch.row == restart.row:
            return stretch.start < restart.start
        return stretch.row.clock.first < restart.row.clock.first

    def _rejoins(self, block: Block, entry: Entry, adopted: set[Row | None]) -> bool:
        """Whether this block is stored already, so that those after it are too."""
        plan = self._plan
        if not plan.taken or not self._ahead or (stretch := self._ahead[0]).first != entry.time:
            return False
        row, start, stop, head = stretch
        if not head:
            return block.opens_row and not start
        if Head.read(entry.head) != head:
            return False
        if self._collection.ledger.body(row.id, head.first) != entry.body:
            return False
        if self._sensor.points(row, start, stop).tobytes() != block.points.values.tobytes():
            return False
        if block.opens_row:
            return True
        draft = plan.drafts[-1]
        if draft.old is None and row not in adopted:
            draft.old = row
        if draft.old == row:
            draft.rest = stretch
        return draft.old == row
