"""Many whole rows as fresh arrays, at about the speed of a copy. Callers hold a snapshot."""

import mmap
import weakref
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.sources import Sources
from tsdb.store.schema import RECORDING
from tsdb.store.spans import Spans, whole_rows
from tsdb.store.values import Pin

_BYTES_AT_ONCE = 8 << 20
_POINTS_AT_ONCE = 1 << 20  # Of a recording.
_MOST_KEPT_ROWS = 1 << 20


class _Found(NamedTuple):
    """Where some rows lie, and at which point each starts in the result."""

    ids: Ids
    lengths: Ids
    paged: list[tuple[Sources, Ids]]  # Verified. The caller holds their pin.
    unpaged: list[tuple[int, int, int, int]]  # Each id, place, length and start.
    copies: list[object]  # What owns the rows that the pin had no room for.


# Finding and verifying a short row costs more than copying it, so that is kept while it stays true.
_kept: weakref.WeakKeyDictionary[Collection, tuple[Any, _Found]] = weakref.WeakKeyDictionary()


def read_rows(collection: Collection, among: Ids | None) -> tuple[Ids, Ids, NDArray[Any]]:
    """The ids in order, their rows' lengths, and those rows end to end as (points, channels)."""
    settings, store = collection.settings, collection.store
    rows = whole_rows(collection, among)
    pin = store.values.pin() if (rows.places[-1:] > RECORDING).any() else None
    state = collection.stamp(), store.values.epoch, pin and (weakref.ref(pin), pin.generation)
    if among is None and (kept := _kept.get(collection)) and kept[0] == state:
        found = kept[1]
    else:
        found = _find(collection, rows, pin)
        if among is None and len(found.ids) <= _MOST_KEPT_ROWS and not found.copies:
            _kept[collection] = state, found

    values = np.empty((int(found.lengths.sum()), settings.channels), settings.dtype)
    copies: Any = store.runner.map(
        lambda job: job[0].copy_into(values, job[1], settings), _touched(values, found)
    )
    with closing(copies):
        for done, _ in enumerate(copies, 1):
            store.runner.report("copying rows", done, len(found.paged))
    for id, place, length, start in found.unpaged:
        for first in range(0, length, _POINTS_AT_ONCE):
            store.runner.poll()
            part = collection.read_at(id, place, length, first, first + _POINTS_AT_ONCE)
            values[start + first :][: len(part)] = part
    return found.ids.copy(), found.lengths, values


def _touched(values: NDArray[Any], found: _Found) -> Iterator[tuple[Sources, Ids]]:
    """Each part, once this thread has claimed its memory.

    The system gives it what it has lately freed. Other threads' pages took up to ten times as long to get.
    """
    for sources, starts in found.paged:
        values[starts[0] : starts[-1]].reshape(-1)[:: mmap.PAGESIZE // values.itemsize] = 0
        yield sources, starts


def _find(collection: Collection, rows: Spans, pin: Pin | None) -> _Found:
    """`rows` go by place, which is the quickest order to verify them in."""
    if (rows.lengths <= 0).any():
        raise collection.damaged("a row is listed with no points")
    count, by_id = len(rows.ids), np.argsort(rows.ids)
    lengths, starts = rows.lengths[by_id], np.empty_like(by_id)
    starts[by_id] = np.cumsum(lengths) - lengths
    first_paged = int(rows.places.searchsorted(RECORDING, "right"))
    unpaged = list(zip(*(column[:first_paged].tolist() for column in (*rows[:3], starts))))

    size = int(lengths[by_id >= first_paged].sum()) * collection.settings.step_bytes
    at_once = -(-(count - first_paged) // max(size // _BYTES_AT_ONCE, collection.store.runner.threads)) or 1
    sources = Sources(rows.ids, rows.lengths, np.zeros(count, np.int64), None, np.zeros(count, bool))
    copies = []
    for first in range(first_paged, count, at_once):
        assert pin
        some = slice(first, first + at_once)
        verified = collection.pages.listed_sources(pin, *rows.take(some)[:3])
        sources.addresses[some], sources.narrow[some] = verified.addresses, verified.narrow
        if verified.owner is not pin:
            copies.append(verified.owner)
        collection.store.runner.report("verifying rows", min(some.stop, count), count)
    # By id, each thread fills a stretch of the result.
    paged = by_id[by_id >= first_paged]
    parts = (paged[first : first + at_once] for first in range(0, len(paged), at_once))
    jobs = [(sources.take(part), starts[part]) for part in parts]
    return _Found(rows.ids[by_id], lengths, jobs, unpaged, copies)
