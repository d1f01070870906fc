"""The batch methods that give arrays back: a collection's rows, and what a model makes of new ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.dbapi.bulk.batches import checked_queries
from tsdb.dbapi.bulk.frames import split_frame
from tsdb.dbapi.bulk.methods import given_ids
from tsdb.errors import ProgrammingError
from tsdb.extension.models.fitting import load
from tsdb.extension.models.in_memory import apply_to
from tsdb.extension.models.open_models import find_model
from tsdb.extension.session import Session
from tsdb.mining.kinds import kind_of
from tsdb.store.collection import Ids


def arrays(session: Session, name: str, among: Any) -> tuple[Ids, Any]:
    from tsdb.store.arrays import read_rows

    with session.store.snapshot():
        collection = session.catalog.collection(name)
        ids, lengths, values = read_rows(collection, given_ids(session, among))
    if collection.settings.channels == 1:
        values = values[:, 0]
    if not len(ids) or lengths.min() == lengths.max():
        length = lengths[0] if len(ids) else collection.settings.length or 0
        return ids, values.reshape(len(ids), length, *values.shape[1:])
    stops = np.cumsum(lengths).tolist()
    return ids, [values[start:stop] for start, stop in zip([0, *stops], stops)]


def apply_model(session: Session, name: str, batch: Any, method: str) -> NDArray[Any]:
    """A model's first column for each series: its cluster, or else its vector."""
    with session.store.snapshot():
        entry = find_model(session, name)
        model, collection = load(session.db, entry), session.catalog.collection_by_key(entry.collection)
        if method != (own := "predict" if kind_of(model.options).clusters else "embed"):
            raise ProgrammingError(f"{entry.name!r} is a {entry.kind} model, so use {own}")
        if len(series := checked_queries(split_frame(collection, batch)[0], collection.settings, "X")):
            return apply_to(series, model, session.runner)[0]
        return apply_to(np.zeros((1, *model.shape)), model, session.runner)[0][:0]
