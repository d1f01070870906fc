"""Ridding models of what they hold of rows that have been deleted or overwritten.

Those rows are gone, so nothing can be compared with them. Instead, the rows that are left must account
for each centroid: it gives a row away if it has no members now, or fits them worse than their own would.
"""

import dataclasses
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import apsw
import numpy as np

from tsdb.errors import ProgrammingError
from tsdb.extension.models.fitted import Fitted
from tsdb.extension.models.fitting import fit, load, stored_form
from tsdb.extension.models.selection import fingerprint, matching
from tsdb.extension.models.vectors import FittedGrail
from tsdb.extension.session import Session
from tsdb.extension.shape_rows import batches
from tsdb.mining.kinds import KINDS, Clustering, Fit, kind_of
from tsdb.mining.population import Floats, Ids, hashed, joined
from tsdb.series import unpadded
from tsdb.store import models
from tsdb.store.collection import Collection

if TYPE_CHECKING:
    from tsdb.mining.grail import Grail

# One row of n moves a mean by 1/n of its own difference. In a crowd that is lost, so there a centroid
# must fit far worse than a new one, which may only have found another local optimum.
_CROWD, _WORSE_IN_A_CROWD = 5, 1.25
_FURTHER_THAN_ITS_START = 2.5  # On noisy data, a barycentre is 5 to 10 times as near its start as any other.
_ROUNDING = 1e-6
_MOST_MEMBERS = 1000  # More would hardly move a centroid.


def forget_deleted_rows(session: Session, target: apsw.Connection) -> None:
    """Read the session's models, and write what must change to `target`: its database or a copy."""
    for entry in models.entries(session.db):
        if entry.kind in KINDS:  # A later version may have stored another.
            with target:
                _forget(session, entry, target)


def _forget(session: Session, entry: models.StoredModel, target: apsw.Connection) -> None:
    model = renewed = load(session.db, entry)
    facts, collection = json.loads(entry.facts), session.catalog.collection_by_key(entry.collection)
    kind, (usable, lengths) = kind_of(model.options), collection.gather("tsdb_length")
    ids = usable = usable if kind.any_lengths else usable[lengths == model.shape[0]]
    if facts["where"] is not None:
        with suppress(ProgrammingError):  # It may name a table that is gone.
            ids = np.intersect1d(usable, matching(collection, facts["where"], stored=True))
    if _may_have_lost_rows(collection, ids, facts):
        ids = _witnesses(ids, facts)
        renewed = _renewed(Fitted(session, entry, model), ids)
        models.replace(target, entry.key, *stored_form(renewed, facts["where"], fingerprint(collection, ids)))
    if kind.stores_vectors:
        vectors = FittedGrail(session, entry, cast("Grail", renewed))
        parts = vectors.stored() if renewed is model else vectors.computed(usable)
        models.write_vectors(target, entry.key, parts)


def _may_have_lost_rows(collection: Collection, ids: Ids, facts: dict[str, Any]) -> bool:
    if source := facts.get("source"):
        return fingerprint(collection, ids[ids <= source[0]]) != source
    # The first release recorded nothing. A model of more rows than there have been ids came from Spark.
    query = "SELECT seq FROM main.sqlite_sequence WHERE name = ?"
    highest = collection.db.execute(query, [collection.tables.rows_name]).get or 0
    return facts["rows"] <= highest + 1 - int(ids.min(initial=0))


def _witnesses(ids: Ids, facts: dict[str, Any]) -> Ids:
    """The rows that it was fitted on. If those are unknown or mostly gone, as many of the oldest."""
    left = ids[ids <= facts["source"][0]] if "source" in facts else ids[:0]
    return left if 2 * len(left) >= facts["rows"] else ids[: facts["rows"]]


def _renewed(fitted: Fitted[Any], ids: Ids) -> Fit:
    """The model itself if `ids` account for it. Clusters keep their numbers where the kind allows."""
    model, kind = fitted.model, fitted.kind
    if kind.exemplars:
        exemplars = kind.exemplars(model)
        centroids = list(_centroids(Fitted(fitted.session, fitted.entry, exemplars), ids))
        if all(centroid is None for centroid in centroids):
            return model
        if exemplars is model:
            chosen = [old if new is None else new for old, new in zip(model.centroids, centroids)]
            return dataclasses.replace(model, centroids=joined([centroid[None] for centroid in chosen]))
    if len(ids):
        return fit(fitted.collection, model.options, ids, fitted.session.runner)
    return dataclasses.replace(model, **{name: np.zeros_like(getattr(model, name)) for name in kind.axes})


def _centroids(fitted: Fitted[Any], ids: Ids) -> Iterator[Floats | None]:
    """For each cluster, a new centroid, or None if its own gives no row away."""
    model, runner = fitted.model, fitted.session.runner
    columns = [run[1:3] for run in fitted.runs(ids)] or [(ids, ids)]
    clusters, distances = map(np.concatenate, zip(*columns))
    order = np.lexsort((hashed(ids, model.options.seed), clusters))
    edges = clusters[order].searchsorted(np.arange(1, len(model.centroids)))
    alone = dataclasses.replace(model.options, k=1)
    for old, members in zip(model.centroids, np.split(order, edges)):
        if not len(members):
            yield np.zeros_like(old) if np.nan_to_num(old).any() else None
            continue
        some = np.sort(members[:_MOST_MEMBERS])
        own = Fitted(fitted.session, fitted.entry, fit(fitted.collection, alone, ids[some], runner))
        new = cast(Clustering, own.model).centroids[0]
        allowance = _WORSE_IN_A_CROWD if len(members) >= _CROWD else 1 + _ROUNDING
        gives_away = distances[some].sum() > allowance * own.results(ids[some])[1].sum()
        if fitted.kind.grows_from_a_row and not gives_away:
            old_gap, new_gap = (_gap(fitted, centroid, np.sort(ids[members])) for centroid in (old, new))
            gives_away = old_gap > _FURTHER_THAN_ITS_START * new_gap + _ROUNDING
        yield new if gives_away else None


def _gap(fitted: Fitted[Any], centroid: Floats, members: Ids) -> float:
    """The least SBD from a centroid to the members of its length, one of which it may have grown from."""
    from tsdb.kernels.shapes.correlation import peaks, spectra, units

    collection, centroid = fitted.collection, unpadded(centroid)
    ids, lengths = collection.gather("tsdb_length", members)
    if not len(ids := ids[lengths == len(centroid)]):
        return math.inf
    rows, spectrum = batches(collection, centroid.shape, ids), spectra(units(centroid[None]))
    return 1.0 - max(fitted.session.runner.map(lambda batch: peaks(units(batch[1]), spectrum)[0].max(), rows))
