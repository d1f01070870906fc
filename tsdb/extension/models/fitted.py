"""Models at work on their collections: fitting, storing, and results for the current rows."""

import dataclasses
import json
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError
from tsdb.extension.models.rows import batches, query_units, shape_of, unordered_batches
from tsdb.extension.session import Session
from tsdb.extension.table_function import SqlRow
from tsdb.kernels.shapes.correlation import Floats, units
from tsdb.mining.grail import Grail, fit_grail
from tsdb.mining.kshape import KShape, fit_kshape
from tsdb.mining.options import GrailOptions, KShapeOptions
from tsdb.mining.population import Batch, Ids, LocalPopulation, blocks
from tsdb.mining.shape_search import with_residuals
from tsdb.series import as_series, check_shapes, encode
from tsdb.store import models
from tsdb.store.collection import Collection

Model = TypeVar("Model", KShape, Grail)

_CLASSES: dict[str, Any] = {"kshape": (KShape, KShapeOptions), "grail": (Grail, GrailOptions)}
_RUN = 16_384  # Rows computed at a time.
_LOOKUP_COST = 100  # Of one row by id, in rows of a scan.
_KEPT_BYTES = 2**27  # The most that a model remembers about rows.


def fit(
    session: Session, collection: Collection, options: KShapeOptions | GrailOptions, ids: Ids | None
) -> KShape | Grail:
    shape, count = shape_of(collection), collection.count() if ids is None else len(ids)
    if not shape or not count:
        raise DataError(
            f"there are no rows to fit on in {collection.name!r}" + (" that match" if shape else "")
        )
    # k-Shape's sums are exact in any order, but a sketch depends on it.
    read = unordered_batches if isinstance(options, KShapeOptions) else batches
    population = LocalPopulation(lambda: read(collection, shape, ids), count, shape, session.runner)
    if isinstance(options, KShapeOptions):
        return fit_kshape(population, options, session.runner.report)
    return fit_grail(population, options, session.runner.report)


def save(
    db: apsw.Connection, name: str, collection: Collection, model: KShape | Grail, where: str | None
) -> str:
    """Store a model's arrays and figures, and return its kind."""
    if shape := shape_of(collection):
        check_shapes(f"the rows of {collection.name!r}", shape, "the model", model.shape)
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    facts = {name: value for name, value in fields.items() if name not in arrays}
    facts |= {"options": dataclasses.asdict(model.options), "where": where}
    kind = "kshape" if isinstance(model, KShape) else "grail"
    models.add(db, name, kind, collection.key, facts, arrays)
    return kind


def load(db: apsw.Connection, entry: models.Entry) -> KShape | Grail:
    kind, options = _CLASSES[entry.kind]
    arrays = models.arrays(db, entry)
    try:
        facts = json.loads(entry.facts)
        del facts["where"]
        return kind(options(**facts.pop("options")), **facts, **arrays)
    except (ValueError, TypeError, KeyError):
        raise models.damaged(entry) from None


class Fitted(Generic[Model]):
    """A stored model. It is good for as long as its entry's token stands."""

    row_bytes: int

    def __init__(self, session: Session, entry: models.Entry, model: Model) -> None:
        self.session, self.entry = session, entry
        self.model: Model = model
        self._stamp: Hashable = None
        self._lookups = 0
        self._listing: Batch | None = None

    @property
    def collection(self) -> Collection:
        return self.session.store.collection_by_key(self.entry.collection)

    def units(self, value: object) -> Floats:
        return query_units(as_series(value, "the query"), self.model.shape, f"the model {self.entry.name!r}")

    def runs(self, ids: Ids | None = None) -> Iterator[Batch]:
        """The results of the current rows, by id. No read of the store stays open between runs."""
        ids = self.collection.ids(ids)
        stamp = self.collection.stamp()
        for start in range(0, len(ids), _RUN):
            run = ids[start : start + _RUN]
            if self.collection.stamp() != stamp:
                run = self.collection.ids(run)
            self.session.runner.poll()
            if len(run):
                yield run, self.results(run)

    def rows(self) -> Iterator[SqlRow]:
        for ids, results in self.runs():
            yield from self.as_rows(ids, results)

    def row(self, row_id: int) -> Iterator[SqlRow]:
        """One row, if it exists. Once a join has asked for enough, computing all is cheaper."""
        collection = self.collection
        if (stamp := collection.stamp()) != self._stamp:
            self._stamp, self._lookups, self._listing = stamp, 0, None
        self._lookups += 1
        if self._listing is None and self._lookups % _LOOKUP_COST == 0:
            count = collection.count()
            if 0 < count <= min(self._lookups * _LOOKUP_COST, _KEPT_BYTES // self.row_bytes):
                all_ids, all_results = zip(*self.runs())
                self._listing = np.concatenate(all_ids), np.concatenate(all_results)
        for ids, results in [self._listing] if self._listing else list(self.runs(np.array([row_id]))):
            at = ids.searchsorted(row_id)
            if at < len(ids) and ids[at] == row_id:
                yield from self.as_rows(ids[at : at + 1], results[at : at + 1])

    def results(self, ids: Ids) -> Floats:
        """A row of numbers for each of the sorted, existing `ids`."""
        raise NotImplementedError

    def as_rows(self, ids: Ids, results: Floats) -> Iterator[SqlRow]:
        raise NotImplementedError

    def _computed(self, ids: Ids, step: Callable[[Floats], Floats], comparisons: int) -> Floats:
        work = blocks(batches(self.collection, self.model.shape, ids), comparisons)
        apply: Any = self.session.runner.map if len(ids) > 8 else map
        return np.concatenate(list(apply(lambda block: step(units(block[1])), work)))


class FittedKShape(Fitted[KShape]):
    """Nothing is stored per row: assigning one costs about what reading it back would."""

    row_bytes = 32

    def results(self, ids: Ids) -> Floats:
        model = self.model
        return self._computed(ids, lambda series: np.column_stack(model.assign(series)), len(model.centroids))

    def as_rows(self, ids: Ids, results: Floats) -> Iterator[SqlRow]:
        clusters, shifts = results[:, ::2].T.astype(np.int64).tolist()
        return zip(ids.tolist(), clusters, results[:, 1].tolist(), shifts)


class FittedGrail(Fitted[Grail]):
    def __init__(self, session: Session, entry: models.Entry, model: Grail) -> None:
        super().__init__(session, entry, model)
        self.dims = model.projection.shape[1]
        self.row_bytes = 8 * (self.dims + 1)
        self._index: tuple[Ids, Ids, NDArray[np.float32]] | None = None
        self._indexed: tuple[Hashable, Ids, Ids] | None = None

    def results(self, ids: Ids) -> Floats:
        return self._vectors(*self.collection.revisions(ids))

    def as_rows(self, ids: Ids, results: Floats) -> Iterator[SqlRow]:
        return zip(ids.tolist(), map(encode, results))

    def store_vectors(self) -> None:
        """Store the vector of every current row, computing those that are new or changed."""
        ids, revisions = self.collection.revisions()

        def runs() -> Iterator[tuple[Ids, Ids, Floats]]:
            for start in range(0, len(ids), _RUN):
                run = ids[start : start + _RUN], revisions[start : start + _RUN]
                yield *run, self._vectors(*run)
                self.session.runner.report("GRAIL vectors", start + len(run[0]), len(ids))

        models.write_vectors(self.session.db, self.entry.key, runs())

    def ceilings(self, query: Floats) -> tuple[Ids, NDArray[np.float32]]:
        """The current rows, and for each an upper bound on its SINK with `query`.

        One with no stored vector gets infinity: comparing it is cheaper than embedding it.
        """
        indexed, revisions, prefixes = self._index = self._index or self._read_index()
        stamp = self.collection.stamp()
        if not self._indexed or self._indexed[0] != stamp:
            ids, current = self.collection.revisions()
            places = np.full(len(ids), -1)
            if len(indexed):
                at = indexed.searchsorted(ids, "right") - 1
                places = np.where((indexed[at] == ids) & (revisions[at] == current), at, -1)
            self._indexed = stamp, ids, places
        probe = with_residuals(self.model.embed(query), prefixes.shape[1] - 1)[0]
        _, ids, places = self._indexed
        products = np.einsum("ij,j->i", prefixes, probe)  # BLAS would leave threads spinning beside the scan.
        return ids, np.append(products, np.float32(np.inf))[places]

    def _vectors(self, ids: Ids, revisions: Ids) -> Floats:
        vectors, known = models.read_vectors(self.session.db, self.entry, ids, revisions, self.dims)
        if not known.all():
            vectors[~known] = self._computed(ids[~known], self.model.embed, len(self.model.landmarks))
        return vectors

    def _read_index(self) -> tuple[Ids, Ids, NDArray[np.float32]]:
        """Ids, revisions and bounding prefixes of the stored vectors: as long as memory allows."""
        ids, revisions = self.collection.revisions()
        dims = min(max(_KEPT_BYTES // (4 * len(ids) + 1), 4), self.dims)
        prefixes, known = np.empty((len(ids), dims + 1), np.float32), np.empty(len(ids), bool)
        for start in range(0, len(ids), _RUN):
            self.session.runner.poll()
            run = slice(start, start + _RUN)
            vectors, known[run] = models.read_vectors(
                self.session.db, self.entry, ids[run], revisions[run], self.dims
            )
            prefixes[run] = with_residuals(vectors, dims)
        return ids[known], revisions[known], prefixes[known]


def open_model(session: Session, entry: models.Entry) -> FittedKShape | FittedGrail:
    model = load(session.db, entry)
    return (
        FittedKShape(session, entry, model)
        if isinstance(model, KShape)
        else FittedGrail(session, entry, model)
    )
