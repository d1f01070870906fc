"""Dropping the readings before a time."""

from collections import Counter
from typing import Any

import numpy as np

from tsdb.readings.entries import Body, pack
from tsdb.readings.grid import SETTLED
from tsdb.readings.sensor import Row, Stretch, body_of, onward
from tsdb.store.collection import Collection
from tsdb.store.parts.ledger import Entry
from tsdb.store.writing.writer import CollectionWriter
from tsdb.times import format_time


def trim(collection: Collection, before: int) -> Counter[str]:
    """Call it inside a write. It counts the `points` dropped, and the rows `deleted` and `cut`."""
    collection.require_times()
    writer, counts = CollectionWriter(collection), Counter(points=0, deleted=0, cut=0)
    sql = f"SELECT id, first_time, step, tsdb_length FROM {collection.tables.rows} WHERE first_time < ?"
    found: list[Any] = collection.db.execute(sql, [format_time(before)]).fetchall()
    for done, (id, first_time, step, length) in enumerate(found):
        collection.store.runner.report("trim", done, len(found))
        row = Row.listed(collection, id, first_time, step, length)
        cut = min(row.clock.position(before), length)
        if cut == length:
            writer.delete(id)
        else:
            collection.settings.check_length(length - cut, f"row {id} after this trim")
            _cut(writer, row, cut)
        counts.update({"points": cut, "deleted" if cut == length else "cut": 1})
    collection.annotations.remove_unplaced(format_time(before))
    return counts


def _cut(writer: CollectionWriter, row: Row, cut: int) -> None:
    collection, ledger = writer.collection, writer.collection.ledger
    stretch = next(stretch for stretch in onward(collection, row) if stretch.stop > cut)
    entry = _remainder(collection, stretch, cut) if stretch.head else None
    ledger.remove(row.id, until=stretch.first + 1)
    ledger.add([(row.id, entry)] if entry else [])
    writer.splice(row.id, 0, cut, np.empty((0, collection.settings.channels), collection.settings.dtype))
    writer.retime(row.id, row.clock.from_position(cut))
    collection.annotations.cut(row.id, cut)


def _remainder(collection: Collection, stretch: Stretch, cut: int) -> Entry | None:
    """The entry of a stretch's points from `cut` on. Its row keeps its clock, whatever is added later."""
    assert stretch.head
    clock, gone = stretch.row.clock, cut - stretch.start
    slots, times, (spare_times, spare_values) = body_of(collection, stretch)
    slots, times = slots[slots >= gone] - gone, times[slots >= gone]
    stays = clock.places(spare_times) >= cut - (0 if clock.months else 0.5)
    body = Body(slots, times, (spare_times[stays], spare_values[stays]))
    if not len(all_times := np.r_[times, body.spare[0]]):
        return None
    points = stretch.stop - cut
    head = stretch.head._replace(
        first=int(all_times.min()),
        last=int(all_times.max()),
        begin=clock.moment(cut),
        readings=len(all_times),
        points=points,
        kept=len(slots),
        filled=min(stretch.head.filled, points - len(slots)),
        age=SETTLED,
        opens_row=False,
    )
    return pack(head, body)
