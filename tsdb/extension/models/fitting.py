"""Fitting a model on a collection, storing the fit, and reading it back."""

import dataclasses
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import apsw
import numpy as np

from tsdb.errors import DataError, NotSupportedError, ProgrammingError
from tsdb.extension.models.selection import fingerprint
from tsdb.extension.shape_rows import batches, padded_batches, unordered_batches
from tsdb.mining.kinds import KINDS, Fit, kind_of
from tsdb.mining.options import ModelOptions
from tsdb.mining.population import Batch, Ids, LocalPopulation
from tsdb.runner import Runner
from tsdb.series import check_shapes
from tsdb.store import models
from tsdb.store.collection import Collection


def fit(collection: Collection, options: ModelOptions, ids: Ids | None, runner: Runner) -> Fit:
    kind, count = kind_of(options), collection.count() if ids is None else len(ids)
    if not count:
        raise DataError(
            f"there are no rows to fit on in {collection.name!r}" + " that match" * bool(collection.count())
        )
    if not kind.any_lengths:
        collection.shape(ids)
    shortest, longest = collection.lengths(ids)
    algorithm, shape = kind.load(), (longest, collection.settings.channels)

    def read() -> Iterator[Batch]:
        if shortest < longest:
            return padded_batches(collection, ids)
        return (batches if kind.depends_on_order else unordered_batches)(collection, shape, ids)

    population = LocalPopulation(read, count, shape, algorithm.preparer(options), runner)
    return runner.call(partial(algorithm.of, population, options), runner.report)


def check_fits(what: str, shape: tuple[int, ...], name: str, model: Fit) -> None:
    """Refuse series of a shape that the model cannot take."""
    length = model.shape[0] if kind_of(model.options).any_lengths else shape[0]
    check_shapes(what, (length, shape[1]), name, model.shape)


def save(
    db: apsw.Connection, name: str, collection: Collection, model: Fit, where: str | None, ids: Ids | None
) -> None:
    """`ids` are the rows that it was fitted on, or None for all."""
    any_shape = 0, collection.settings.channels
    if shape := any_shape if kind_of(model.options).any_lengths else collection.shape():
        check_fits(f"the rows of {collection.name!r}", shape, "the model", model)
    stored = stored_form(model, where, fingerprint(collection, ids))
    models.add(db, name, kind_of(model.options).name, collection.key, *stored)


def stored_form(model: Fit, where: str | None, source: list[int]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its facts and its arrays. `source` is the fingerprint of its rows."""
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    facts = {name: value for name, value in fields.items() if name not in arrays}
    return facts | {"options": vars(model.options), "where": where, "source": source}, arrays


def load(db: apsw.Connection, entry: models.StoredModel) -> Fit:
    if not (kind := KINDS.get(entry.kind)):
        raise NotSupportedError(f"this version of tsdb has no {entry.kind} models, such as {entry.name!r}")
    facts, _, arrays = checked_parts(db, entry)
    del facts["where"]
    facts.pop("source", None)
    try:
        return kind.load()(**facts | {"options": kind.options(**facts["options"])}, **arrays)
    except TypeError:
        raise models.damaged(entry) from None


def checked_parts(
    db: apsw.Connection, entry: models.StoredModel
) -> tuple[dict[str, Any], dict[str, int], dict[str, Any]]:
    """Its facts, the size of each axis, and its arrays. Kernels trust these, and a checksum can be forged."""
    kind, arrays, sizes = KINDS[entry.kind], models.arrays(db, entry), dict[str, int]()
    try:
        facts = json.loads(entry.facts)
        kind.options.parse(**facts["options"])
        figures = [value for name, value in facts.items() if name not in ("options", "where", "source")]
        is_sound = (
            None not in (facts["options"][name] for name in _never_none(kind.options))
            and isinstance(facts["where"], str | None)
            and all(type(figure) in (int, float) and figure >= 0 for figure in figures)
            and arrays.keys() == kind.axes.keys()
            and all(
                size == sizes.setdefault(axis, size) > 0
                for name, axes in kind.axes.items()
                for axis, size in zip(axes, arrays[name].shape, strict=True)
            )
            and (kind.any_lengths or all(np.isfinite(array).all() for array in arrays.values()))
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, ProgrammingError):
        is_sound = False
    if not is_sound:
        raise models.damaged(entry)
    return facts, sizes, arrays


def _never_none(options: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(options) if field.default is not None]
