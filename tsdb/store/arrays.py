"""Many whole rows as fresh arrays, at about the speed of a copy. Callers hold a snapshot."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.sources import Sources
from tsdb.store.schema import RECORDING
from tsdb.store.spans import whole_rows

_BYTES_AT_ONCE = 8 << 20
_POINTS_AT_ONCE = 1 << 20  # Of a recording.


def read_rows(collection: Collection, among: Ids | None) -> tuple[Ids, Ids, NDArray[Any]]:
    """The ids in order, their rows' lengths, and those rows end to end as (points, channels).

    Pages are read in the order they are stored. This thread verifies them while others copy.
    """
    settings, runner, rows = collection.settings, collection.store.runner, whole_rows(collection, among)
    order = np.argsort(rows.ids)
    lengths, starts = rows.lengths[order], np.empty_like(order)
    if (lengths <= 0).any():
        raise collection.damaged("a row is listed with no points")
    starts[order] = np.cumsum(lengths) - lengths
    values = np.empty((int(lengths.sum()), settings.channels), settings.dtype)

    first_paged = int(rows.places.searchsorted(RECORDING, "right"))
    for at in range(first_paged):
        id, place, length = (int(column[at]) for column in rows[:3])
        for start in range(0, length, _POINTS_AT_ONCE):
            runner.poll()
            part = collection.read_at(id, place, length, start, start + _POINTS_AT_ONCE)
            values[starts[at] + start :][: len(part)] = part

    def verified() -> Iterator[tuple[Sources, Ids]]:
        at_once = max(1, _BYTES_AT_ONCE * len(lengths) // max(values.nbytes, 1))
        for first in range(first_paged, len(lengths), at_once):
            some = slice(first, first + at_once)
            yield (
                collection.pages.listed_sources(collection.store.values.pin(), *rows.take(some)[:3]),
                starts[some],
            )
            runner.report("reading", min(some.stop, len(lengths)), len(lengths))

    def copy(job: tuple[Sources, Ids]) -> None:
        job[0].copy_into(values, job[1], settings)

    copies: Any = runner.map(copy, verified())
    with closing(copies):
        list(copies)
    return rows.ids[order], lengths, values
