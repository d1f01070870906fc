"""Fitting a model on a collection, storing the fit, and reading it back."""

import dataclasses
import json

import apsw
import numpy as np

from tsdb.errors import DataError, NotSupportedError
from tsdb.extension.shape_rows import batches, unordered_batches
from tsdb.mining.kinds import KINDS, Fit, kind_of
from tsdb.mining.options import ModelOptions
from tsdb.mining.population import Ids, LocalPopulation
from tsdb.runner import Runner
from tsdb.series import check_shapes
from tsdb.store import models
from tsdb.store.collection import Collection


def fit(collection: Collection, options: ModelOptions, ids: Ids | None, runner: Runner) -> Fit:
    shape, count = collection.shape(), collection.count() if ids is None else len(ids)
    if not shape or not count:
        raise DataError(
            f"there are no rows to fit on in {collection.name!r}" + (" that match" if shape else "")
        )
    kind = kind_of(options)
    algorithm, read = kind.load(), batches if kind.depends_on_order else unordered_batches
    population = LocalPopulation(
        lambda: read(collection, shape, ids), count, shape, algorithm.prepare, runner
    )
    return algorithm.of(population, options, runner.report)


def save(db: apsw.Connection, name: str, collection: Collection, model: Fit, where: str | None) -> None:
    if shape := collection.shape():
        check_shapes(f"the rows of {collection.name!r}", shape, "the model", model.shape)
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    facts = {name: value for name, value in fields.items() if name not in arrays}
    facts |= {"options": vars(model.options), "where": where}
    models.add(db, name, kind_of(model.options).name, collection.key, facts, arrays)


def load(db: apsw.Connection, entry: models.StoredModel) -> Fit:
    if not (kind := KINDS.get(entry.kind)):
        raise NotSupportedError(f"this version of tsdb has no {entry.kind} models, such as {entry.name!r}")
    arrays = models.arrays(db, entry)
    try:
        facts = json.loads(entry.facts)
        del facts["where"]
        return kind.load()(**facts | {"options": kind.options(**facts["options"])}, **arrays)
    except (ValueError, TypeError, KeyError):
        raise models.damaged(entry) from None
