"""A stored model at work on its collection: its columns for the current rows."""

from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from tsdb.extension.models.fitting import check_fits
from tsdb.extension.session import Session
from tsdb.extension.shape_rows import batches, padded_batches
from tsdb.extension.table_function import SqlRow
from tsdb.mining.kinds import Columns, Fit, kind_of
from tsdb.mining.population import Batch, Floats, Ids, blocks
from tsdb.series import as_series, encode
from tsdb.store import models
from tsdb.store.collection import Collection

SomeFit = TypeVar("SomeFit", bound=Fit)

RUN = 16_384  # Rows computed at a time.
KEPT_BYTES = 2**27  # The most that a model remembers about rows.
_LOOKUP_COST = 100  # Of one row by id, in rows of a scan.


class Fitted(Generic[SomeFit]):
    """A stored model. It is good for as long as its entry's token stands.

    Nothing is stored for each row: assigning one to a cluster costs about what reading it back would.
    """

    def __init__(self, session: Session, entry: models.StoredModel, model: SomeFit) -> None:
        self.session, self.entry = session, entry
        self.model, self.kind, self.prepare = model, kind_of(model.options), model.preparer(model.options)
        self.row_bytes = 8 * (1 + len(self.kind.columns))
        self._stamp: Hashable = None
        self._lookups = 0
        self._listing: Columns | None = None

    @property
    def collection(self) -> Collection:
        return self.session.catalog.collection_by_key(self.entry.collection)

    def prepared(self, value: object) -> Floats:
        """A user's series, as the model takes a batch of one."""
        query = as_series(value, "the query")
        check_fits("the query", query.shape, f"the model {self.entry.name!r}", self.model)
        return self.prepare(query[None])

    def batches(self, ids: Ids) -> Iterator[Batch]:
        """The raw rows with these sorted ids."""
        if self.kind.any_lengths:
            return padded_batches(self.collection, ids)
        return batches(self.collection, self.model.shape, ids)

    def runs(self, ids: Ids | None = None) -> Iterator[Any]:
        """The current rows by id: their ids, then `results`. No read of the store stays open between runs."""
        ids = self.collection.ids(ids)
        stamp = self.collection.stamp()
        for start in range(0, len(ids), RUN):
            run = ids[start : start + RUN]
            if self.collection.stamp() != stamp:
                run = self.collection.ids(run)
            self.session.runner.poll()
            if len(run):
                yield run, *self.results(run)

    def rows(self) -> Iterator[SqlRow]:
        for run in self.runs():
            yield from zip(*(map(encode, part) if part.ndim > 1 else part.tolist() for part in run))

    def row(self, row_id: int) -> Iterator[SqlRow]:
        """One row, if it exists. Once a join has asked for enough, computing all is cheaper."""
        collection = self.collection
        if (stamp := collection.stamp()) != self._stamp:
            self._stamp, self._lookups, self._listing = stamp, 0, None
        self._lookups += 1
        if self._listing is None and self._lookups % _LOOKUP_COST == 0:
            count = collection.count()
            if 0 < count <= min(self._lookups * _LOOKUP_COST, KEPT_BYTES // self.row_bytes):
                self._listing = _joined(self.runs())
        for ids, *columns in [self._listing] if self._listing else list(self.runs(np.array([row_id]))):
            at = ids.searchsorted(row_id)
            if at < len(ids) and ids[at] == row_id:
                yield row_id, *[encode(part[at]) if part.ndim > 1 else part.item(at) for part in columns]

    def results(self, ids: Ids) -> Columns:
        """The model's columns for the sorted, existing `ids`."""
        runner, work = self.session.runner, blocks(self.batches(ids), self.model.comparisons)
        if len(ids) > 8:
            return _joined(runner.map(self._apply, work))
        return _joined(runner.call(self._apply, block) for block in work)

    def _apply(self, block: Batch) -> Columns:
        return self.model.apply(self.prepare(block[1]))


def _joined(parts: Iterator[Columns]) -> Columns:
    first, *rest = parts
    return tuple(map(np.concatenate, zip(first, *rest))) if rest else first
