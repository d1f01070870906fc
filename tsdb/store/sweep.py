"""All of a collection's rows in the order they are stored, for work that does not mind the order.

Unlike a scan by id, it reads each page once and needs nothing from the rows table.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.store.collection import Collection, Ids
from tsdb.store.schema import RECORDING, select_integers

_PAGES_AT_ONCE = 256


def sweep(collection: Collection, length: int, rows: int) -> Iterator[tuple[Ids, NDArray[Any]]]:
    """Ids and fresh arrays of up to `rows` series. Every row must be known to have this `length`."""
    settings, tables = collection.settings, collection.tables
    for places in _live_places(collection):
        for start in range(0, len(places), rows):
            sources = collection.pages.sources(collection.store.values.pin(), places[start : start + rows])
            if (sources.lengths != length).any():
                raise collection.damaged("a page holds a row of an unexpected length")
            values = np.empty((len(sources.ids), length, settings.channels), settings.dtype)
            sources.copy_to(values, np.arange(len(values)), settings)
            yield sources.ids, values
    unpaged = f"{tables.buffer} UNION SELECT id FROM {tables.rows} WHERE tsdb_place = {RECORDING}"
    (ids,) = select_integers(collection.db, "id", unpaged)
    yield from collection.blocks(np.sort(ids), rows)


def _live_places(collection: Collection) -> Iterator[Ids]:
    query = (
        f"SELECT key, live FROM {collection.tables.pages} WHERE key > ? ORDER BY key LIMIT {_PAGES_AT_ONCE}"
    )
    last: Any = -1
    while entries := collection.db.execute(query, (last,)).fetchall():
        yield collection.pages.live_places(entries)
        last, _ = entries[-1]
