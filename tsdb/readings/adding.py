"""Readings added to a timed collection: the one way in for `con.add_readings` and for every file."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsdb.clock import Times
from tsdb.errors import DataError
from tsdb.readings.entries import entry_of
from tsdb.readings.grid import Rule, exact_block
from tsdb.readings.narrowing import check_narrowing
from tsdb.readings.regrid import Draft, Plan, Regridding
from tsdb.readings.repeats import already_stored
from tsdb.readings.sensor import Sensor, places_in
from tsdb.series import Series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection
from tsdb.store.parts.ledger import NEVER
from tsdb.store.writing import runs
from tsdb.store.writing.packer import Sources
from tsdb.store.writing.writer import CollectionWriter
from tsdb.times import MICROSECONDS, parse_times

COUNTS = "added", "known", "rows", "gaps", "filled", "dropped", "averaged", "moved", "repeats", "missing"

_VALUES_AT_ONCE = 1 << 21
_ROWS_AT_ONCE = 1 << 14
_FRAGMENT_POINTS = 8
_MOST_FRAGMENTS = 100


class Fragments(DataError):
    """The readings would make a heap of rows too short to search."""

    def __init__(self, count: int, readings: int, step: float) -> None:
        super().__init__(
            f"{readings:,} readings would fall into {count:,} rows of under {_FRAGMENT_POINTS} points, "
            f"as long gaps part them at a step of {step:g} s"
        )


class Adding:
    """Use it inside one write to the collection, and `finish` before that ends."""

    def __init__(self, collection: Collection) -> None:
        collection.require_times()
        self._collection, self._writer = collection, CollectionWriter(collection)
        self._settings, self._annotations = collection.settings, collection.annotations
        self.counts: Counter[str] = Counter()
        # Of the rows that have been made or changed; 0 for one joined to another.
        self.lengths: dict[int, int] = {}
        self.steps: set[float] = set()  # Of those rows, where none was given.
        self._indexed: set[tuple[str, ...]] = set()
        # New rows wait, to be written in batches.
        self._waiting: list[tuple[Mapping[str, Any], Draft, Series]] = []
        self._waiting_keys: set[tuple[str, ...]] = set()
        self._waiting_values = 0

    def add(self, key: Mapping[str, Any], times: Times, values: Series, rule: Rule) -> None:
        """Add readings with rising times to the sensor that has these values in these columns."""
        if (given := values.shape[1]) != (channels := self._settings.channels):
            raise DataError(f"the readings have {given} channels, but the collection has {channels}")
        if self._settings.dtype == "float32":
            check_narrowing(values)
        values = self._settings.conform(values, "a part of the readings") if len(values) else values
        self._index(tuple(key))
        for start in range(0, len(times), size := max(_VALUES_AT_ONCE // values.shape[1], 1)):
            self._add(key, times[start : start + size], values[start : start + size], rule)

    def _add(self, key: Mapping[str, Any], times: Times, values: Series, rule: Rule) -> None:
        sensor = self._sensor(key)
        if not sensor.rows and (block := exact_block(times, values, rule)):  # There is nothing to plan.
            self.counts["added"] += len(times)
            if rule.step is None:
                self.steps.add(block.clock.step)
            self._queue(key, Draft(block.clock, points=[values], entries=[entry_of(block, rule)]))
            return self._finish_if_full()
        if sensor.rows:
            known = already_stored(sensor, times, values, _is_coarser(rule.step, times))
            if count := int(np.count_nonzero(known)):
                self.counts["known"] += count
                times, values = times[~known], values.compress(~known, axis=0)
        self.counts["added"] += len(times)
        while len(times):  # Each plan takes at least one.
            plan = Regridding(self._collection, sensor, (times, values), rule).plan()
            self._refuse_fragments(plan)
            self._write(key, sensor, plan)
            times, values = times[plan.taken :], values[plan.taken :]
            sensor = self._sensor(key) if len(times) else sensor

    def _sensor(self, key: Mapping[str, Any]) -> Sensor:
        if _spelling(key) in self._waiting_keys:
            self.finish()
        return Sensor(self._collection, key)

    def _index(self, names: tuple[str, ...]) -> None:
        """Finding a sensor's rows must not read all the others."""
        if names and names not in self._indexed:
            self._indexed.add(names)
            tables, columns = self._collection.tables, [column.name for column in self._collection.columns]
            numbers = sorted(map(columns.index, names))
            self._collection.db.execute(
                f"CREATE INDEX IF NOT EXISTS {tables.named('sensor')}_{'_'.join(map(str, numbers))} "
                f"ON {tables.rows_name}({', '.join(quote_name(columns[at]) for at in numbers)})"
            )

    def _refuse_fragments(self, plan: Plan) -> None:
        """Whoever gives a longest gap has chosen where rows end."""
        if len(plan.drafts) < _MOST_FRAGMENTS or plan.rule.max_gap is not None:
            return
        sizes = [(sum(map(len, draft.points)), draft) for draft in plan.drafts if draft.old is None]
        short = [(size, draft) for size, draft in sizes if size < _FRAGMENT_POINTS]
        if len(short) >= _MOST_FRAGMENTS and 10 * sum(size for size, _ in short) > plan.taken:
            raise Fragments(len(short), plan.taken, short[0][1].clock.step)

    def _write(self, key: Mapping[str, Any], sensor: Sensor, plan: Plan) -> None:
        self.counts.update(plan.counts)
        if plan.rule.step is None:
            self.steps.update(draft.clock.step for draft in plan.drafts if draft.entries)
        joined = {stretch.row for stretch in plan.replaced} - {draft.old for draft in plan.drafts}
        changed = {row.id: 0 for row in joined} | {d.old.id: d.start for d in plan.drafts if d.old}
        lifted = [mark for row, start in changed.items() for mark in self._annotations.lift(row, start)]
        for row in joined:
            self._writer.delete(row.id)
            self.lengths[row.id] = 0
            self.counts["rows"] -= 1
        for draft in plan.drafts:
            if draft.old:
                self._change(sensor, draft)
            else:
                self._queue(key, draft)
        self._finish_if_full()
        if lifted:
            marks, times = zip(*lifted)
            self._annotations.put(marks, places_in(self._sensor(key).rows, parse_times(times, "annotations")))

    def _queue(self, key: Mapping[str, Any], draft: Draft) -> None:
        values = draft.points[0] if len(draft.points) == 1 else np.concatenate(draft.points)
        self._check(draft, len(values))
        self._waiting.append((key, draft, values))
        self._waiting_keys.add(_spelling(key))
        self._waiting_values += values.size

    def _finish_if_full(self) -> None:
        if self._waiting_values >= _VALUES_AT_ONCE or len(self._waiting) >= _ROWS_AT_ONCE:
            self.finish()

    def _change(self, sensor: Sensor, draft: Draft) -> None:
        """Write only from the first point that differs, which for a top-up is the first new one."""
        assert draft.old
        row, start, stop = draft.old, draft.start, draft.rest.start if draft.rest else draft.old.length
        old = sensor.points(row, start, min(stop, start + sum(map(len, draft.points))))
        values = np.concatenate([old[:0], *draft.points])
        bits = f"u{values.itemsize}"
        differs = (old.view(bits) != values[: len(old)].view(bits)).any(axis=1)
        same = int(differs.argmax()) if differs.any() else len(old)
        if same < max(len(values), stop - start):
            self._check(draft, length := row.length + len(values) - (stop - start))
            self._writer.splice(row.id, start + same, stop, values[same:])
            self.lengths[row.id] = length
        if draft.clock != row.clock:
            self._writer.retime(row.id, draft.clock)
        ledger = self._collection.ledger
        ledger.remove(row.id, draft.since, draft.rest.first if draft.rest else NEVER)
        ledger.add((row.id, entry) for entry in draft.entries)

    def _check(self, draft: Draft, length: int) -> None:
        if self._settings.length not in (None, length):
            self._settings.check_length(length, f"the row from {draft.clock.text(0)}")

    def finish(self) -> None:
        if not self._waiting:
            return
        keys, drafts, series = zip(*self._waiting)
        self._waiting, self._waiting_keys, self._waiting_values = [], set(), 0
        timing = {"first_time": [d.clock.text(0) for d in drafts], "step": [d.clock.step for d in drafts]}
        columns = [timing.get(c.name) or [key.get(c.name) for key in keys] for c in self._collection.columns]
        lengths = np.array(list(map(len, series)), np.int64)
        ids, _ = self._writer.list_batch(None, lengths, columns, "error")
        addresses = np.array([values.ctypes.data for values in series], np.int64)
        self._writer.put_batch(Sources(ids, lengths, addresses, series))
        runs.merge_piles(self._collection)
        self._collection.ledger.add(
            (row, e) for row, draft in zip(ids.tolist(), drafts) for e in draft.entries
        )
        self.lengths.update(zip(ids.tolist(), lengths.tolist()))
        self.counts["rows"] += len(ids)


def _is_coarser(step: float | None, times: Times) -> bool:
    return bool(step and len(times) > 1 and np.median(np.diff(times[:64])) < 0.9 * step * MICROSECONDS)


def _spelling(key: Mapping[str, Any]) -> tuple[str, ...]:
    """Alike for any two keys that a column's affinity could make equal, such as 7 and '7.0'."""
    spelt = []
    for value in key.values():
        try:
            spelt.append(repr(float(value)))
        except (TypeError, ValueError):
            spelt.append(repr(value))
    return tuple(spelt)
