"""A stored model at work on its collection: its columns for the current rows."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

import numpy as np

from tsdb.errors import DataError
from tsdb.extension.models.fitting import check_fits
from tsdb.extension.session import Session
from tsdb.extension.shape_rows import batches, padded_batches, unordered_batches
from tsdb.extension.table_function import SqlRow
from tsdb.mining.kinds import Clustering, Columns, Fit, kind_of
from tsdb.mining.population import Batch, Floats, Ids, blocks
from tsdb.series import as_series, encode
from tsdb.store import models
from tsdb.store.collection import Collection

SomeFit = TypeVar("SomeFit", bound=Fit)
Ahead = Callable[[int], Sequence[int]]  # Up to so many ids that will be asked for next, if it is known.

RUN = 16_384  # Rows computed at a time.
KEPT_BYTES = 2**27  # The most that a model remembers about rows.
_BATCH_COST = 2**16  # What any batch costs, in values times comparisons.
_MOST_WORTH = 100  # However cheap rows are to compute, they have to be read.
_GROWTH = 4
_NEAR = 8  # Ids asked for in rising order, and no farther apart than this, are taken to go on so.


class Fitted(Generic[SomeFit]):
    """A stored model. It is good for as long as its entry's token stands.

    Nothing is stored for each row: assigning one to a cluster costs about what reading it back would.
    """

    def __init__(self, session: Session, entry: models.StoredModel, model: SomeFit) -> None:
        self.session, self.entry = session, entry
        self.model, self.kind, self.prepare = model, kind_of(model.options), model.preparer(model.options)
        self.row_bytes = 8 * (1 + len(self.kind.columns))
        self._lookups: tuple[Hashable, Answers] | None = None

    @property
    def collection(self) -> Collection:
        return self.session.catalog.collection_by_key(self.entry.collection)

    def prepared(self, value: object) -> Floats:
        """A user's series, as the model takes a batch of one."""
        query = as_series(value, "the query")
        check_fits("the query", query.shape, f"the model {self.entry.name!r}", self.model)
        return self.prepare(query[None])

    def batches(self, ids: Ids | None) -> Iterator[Batch]:
        """The raw rows, or those with these sorted ids."""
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

    def lookups(self) -> "Answers":
        """What has been computed for lookups by id since the collection last changed."""
        stamp = self.collection.stamp()
        if not self._lookups or self._lookups[0] != stamp:
            self._lookups = stamp, Answers(self)
        return self._lookups[1]

    def sizes(self) -> Ids:
        """How many of the current rows each cluster of a `Clustering` has."""
        collection, model = self.collection, self.model
        shortest, longest = collection.lengths()
        if longest and shortest == longest and (self.kind.any_lengths or longest == model.shape[0]):
            read = unordered_batches(collection, (longest, model.shape[1]), None)
        else:
            read = self.batches(None)
        sizes = np.zeros(len(cast(Clustering, model).centroids), np.int64)
        for clusters, *_ in self.session.runner.map(self._apply, blocks(read, model.comparisons)):
            sizes += np.bincount(clusters, minlength=len(sizes))
        return sizes

    def results(self, ids: Ids) -> Columns:
        """The model's columns for the sorted, existing `ids`."""
        runner, work = self.session.runner, blocks(self.batches(ids), self.model.comparisons)
        if len(ids) > 8:
            return _joined(runner.map(self._apply, work))
        return _joined(runner.call(self._apply, block) for block in work)

    def _apply(self, block: Batch) -> Columns:
        return self.model.apply(self.prepare(block[1]))


class Answers:
    """A model's rows for SQL, which asks for one at a time, though a batch of dozens costs little more.

    A row is computed when it is asked for, and with it some that lie ahead: more, for as long as that pays.
    """

    def __init__(self, fitted: Fitted[Any]) -> None:
        self._fitted, work = fitted, fitted.model.comparisons * math.prod(fitted.model.shape)
        self._worth = min(max(_BATCH_COST // work, 2), _MOST_WORTH)  # The rows that cost as much as a batch.
        self._batch: dict[int, SqlRow] = {}
        self._used = 1  # Of the batch.
        self._latest = 2**63  # The id that was last asked for.
        self._alone = 0  # How many rows came with no word of what is ahead.
        self._everything: Columns | None = None

    def has(self, row_id: int) -> bool:
        """Whether the row exists."""
        return row_id in self._batch or self._fitted.collection.locate(row_id) is not None

    def row(self, row_id: int, ahead: Ahead) -> SqlRow | None:
        """Its id and columns, if it exists."""
        previous, self._latest = self._latest, row_id
        if row := self._batch.get(row_id):
            self._used += 1
            return row
        if self._everything:
            at = int(self._everything[0].searchsorted(row_id))
            return _rows([column[at : at + 1] for column in self._everything]).get(row_id)
        size = min(self._used * self._worth, _GROWTH * max(len(self._batch), _GROWTH), RUN)
        if not (others := ahead(size - 1)) and 0 < row_id - previous <= _NEAR:
            others = range(row_id + 1, min(row_id + size, 2**63))
        self._batch, self._used = self._computed(row_id, others), 1
        return self._batch.get(row_id)

    def _computed(self, row_id: int, others: Sequence[int]) -> dict[int, SqlRow]:
        fitted = self._fitted
        with suppress(DataError):  # A row that the model cannot take matters only if it is asked for.
            if others:
                return _rows(*fitted.runs(np.unique([row_id, *others])))
            self._alone += 1
            # Once rows asked for in no order have cost as much as all of them would, more are likely to come.
            if not self._alone % _MOST_WORTH:
                affordable = min(self._alone * self._worth, KEPT_BYTES // fitted.row_bytes)
                if fitted.collection.count() <= affordable:
                    self._everything = _joined(fitted.runs())
        return _rows(*fitted.runs(np.array([row_id])))


def _rows(columns: Sequence[Any] = ()) -> dict[int, SqlRow]:
    rows = zip(*(map(encode, column) if column.ndim > 1 else column.tolist() for column in columns))
    return {row[0]: row for row in rows}


def _joined(parts: Iterator[Columns]) -> Columns:
    first, *rest = parts
    return tuple(map(np.concatenate, zip(first, *rest))) if rest else first
