"""A GRAIL model at work. Embedding a row is dear, so vectors are stored, and they bound its searches."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tsdb.extension.models.fitted import KEPT_BYTES, RUN, Fitted
from tsdb.extension.session import Session
from tsdb.mining.population import Floats, Ids
from tsdb.store import models

if TYPE_CHECKING:
    from tsdb.mining.grail import Grail


class FittedGrail(Fitted["Grail"]):
    def __init__(self, session: Session, entry: models.StoredModel, model: "Grail") -> None:
        super().__init__(session, entry, model)
        self.dims = model.projection.shape[1]
        self.row_bytes = 8 * (self.dims + 1)
        self._index: tuple[Ids, Ids, NDArray[np.float32]] | None = None
        self._indexed: tuple[Hashable, Ids, Ids] | None = None

    def results(self, ids: Ids) -> tuple[Floats]:
        return (self._vectors(*self.collection.revisions(ids)),)

    def store_vectors(self) -> None:
        """Store the vector of every current row, computing those that are new or changed."""
        runs = ((*run, self._vectors(*run)) for run in self._revision_runs())
        models.write_vectors(self.session.db, self.entry.key, runs)

    def stored(self) -> Iterator[tuple[Ids, Ids, Floats]]:
        """Runs of ids, revisions and vectors: those stored that belong to a current row."""
        for ids, revisions in self._revision_runs():
            vectors, known = models.read_vectors(self.session.db, self.entry, ids, revisions, self.dims)
            if known.any():
                yield ids[known], revisions[known], vectors[known]

    def computed(self, ids: Ids) -> Iterator[tuple[Ids, Ids, Floats]]:
        """The same for `ids`, whatever is stored."""
        for run, revisions in self._revision_runs(ids):
            yield run, revisions, super().results(run)[0]

    def _revision_runs(self, among: Ids | None = None) -> Iterator[tuple[Ids, Ids]]:
        ids, revisions = self.collection.revisions(among)
        for start in range(0, len(ids), RUN):
            yield ids[start : start + RUN], revisions[start : start + RUN]
            self.session.runner.report("GRAIL vectors", min(start + RUN, len(ids)), len(ids))

    def ceilings(self, query: Floats) -> tuple[Ids, NDArray[np.float32]]:
        """The current rows, and for each an upper bound on its SINK with `query`.

        One with no stored vector gets infinity: comparing it is cheaper than embedding it.
        """
        from tsdb.mining.shape_search import with_residuals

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
            (vectors[~known],) = super().results(ids[~known])
        return vectors

    def _read_index(self) -> tuple[Ids, Ids, NDArray[np.float32]]:
        """Ids, revisions and bounding prefixes of the stored vectors: as long as memory allows."""
        from tsdb.mining.shape_search import with_residuals

        ids, revisions = self.collection.revisions()
        dims = min(max(KEPT_BYTES // (4 * len(ids) + 1), 4), self.dims)
        prefixes, known = np.empty((len(ids), dims + 1), np.float32), np.empty(len(ids), bool)
        for start in range(0, len(ids), RUN):
            self.session.runner.poll()
            run = slice(start, start + RUN)
            vectors, known[run] = models.read_vectors(
                self.session.db, self.entry, ids[run], revisions[run], self.dims
            )
            prefixes[run] = with_residuals(vectors, dims)
        return ids[known], revisions[known], prefixes[known]
