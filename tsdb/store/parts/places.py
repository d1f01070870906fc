"""Where the rows that meet a condition lie. Rows in no page are known by their ids instead."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tsdb.store.parts.listing import Ids, Listing
from tsdb.store.schema import RECORDING

# Text is far quicker than rows, and both lists take the rows in one order.
_LISTS = f"group_concat(tsdb_place), group_concat(id) FILTER (WHERE tsdb_place <= {RECORDING})"


def places_where(listing: Listing, condition: str, values: Sequence[Any]) -> tuple[Ids, Ids]:
    """The places of the rows that pass, and the ids of those of them that are in no page."""
    sql = f"SELECT {_LISTS} FROM {listing.tables.rows} WHERE {condition}"
    places, ids = listing.db.execute(sql, values).get
    return _integers(listing, [places]), _integers(listing, [ids])


def grouped_places(listing: Listing, columns: Sequence[str], most: int) -> tuple[Ids, Ids, Ids, Ids] | None:
    """For the groups of rows that are alike in some columns, unless there are over `most` of them.

    Returns an id from each group and each one's size, and then `places_where` of all, end to end.
    """
    kinds = ", ".join(f"{name}, typeof({name})" for name in columns)  # LIKE tells 1 from 1.0.
    table, db = listing.tables.rows, listing.db
    if db.execute(f"SELECT DISTINCT {kinds} FROM {table} LIMIT 1 OFFSET {most}").fetchall():
        return None
    sql = f"SELECT min(id), count(*), {_LISTS} FROM {table} GROUP BY {kinds}"
    if not (groups := db.execute(sql).fetchall()):
        return None
    examples, sizes, places, ids = zip(*groups)
    if len(found := _integers(listing, places)) != sum(sizes):
        raise listing.damaged("its list of rows is malformed")
    return np.array(examples), np.array(sizes), found, _integers(listing, ids)


def _integers(listing: Listing, texts: Sequence[Any]) -> Ids:
    try:
        return np.fromstring(",".join(filter(None, texts)), np.int64, sep=",")
    except ValueError:
        raise listing.damaged("its list of rows is malformed") from None
