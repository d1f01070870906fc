"""Fitting on a DataFrame, applying a model to one, and moving models to and from a database."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, types

from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import in_session
from tsdb.errors import ProgrammingError
from tsdb.extension.models import fitting
from tsdb.extension.models.open_models import find_model
from tsdb.extension.models.tables import create_fitted
from tsdb.extension.session import Session
from tsdb.mining.kinds import Fit, kind_of
from tsdb.mining.options import DtwKMeansOptions, GrailOptions, KShapeOptions, ModelOptions
from tsdb.mining.population import blocks
from tsdb.runner import Progress
from tsdb.spark.columns import map_batches, series_batches, series_column
from tsdb.spark.population import SparkPopulation

_SPARK_TYPES = {
    "INTEGER": types.LongType(),
    "REAL": types.DoubleType(),
    "BLOB": types.ArrayType(types.DoubleType()),
}


class Model:
    """A fitted model. `fit` holds its arrays and figures."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    def transform(self, frame: DataFrame, series: str = "series", prefix: str = "") -> DataFrame:
        """Add the columns that the model's table has: cluster, distance and (k-Shape's) shift, or vector."""
        series_column(frame, series)
        columns = kind_of(self.fit.options).columns
        added = [types.StructField(prefix + name, _SPARK_TYPES[type]) for name, type in columns.items()]
        if taken := {field.name.lower() for field in added} & set(map(str.lower, frame.columns)):
            raise ProgrammingError(f"the DataFrame already has a column {min(taken)!r}; give a prefix")
        schema = types.StructType(frame.schema.fields + added)
        return map_batches(frame, functools.partial(_apply, self.fit, series, schema.names), schema)

    def save(self, con: Connection, name: str, collection: str | None = None) -> None:
        """Make this the model `name` on a collection, which may be empty. It counts as one CREATE."""
        in_session(con, create_fitted, name, collection, self.fit)


def load_model(con: Connection, name: str) -> Model:
    """The model `name` of a database."""

    def load(session: Session) -> Model:
        with session.store.snapshot():
            return Model(fitting.load(session.db, find_model(session, name)))

    return in_session(con, load)


def fit_kshape(
    frame: DataFrame,
    k: int,
    *,
    series: str = "series",
    id: str | None = "id",
    n_init: int | None = None,
    max_iter: int | None = None,
    seed: int | None = None,
    on_progress: Progress | None = None,
) -> Model:
    """k-Shape, with the options of the SQL table. With `id=None` a hash of each series stands in."""
    options = KShapeOptions.parse(k=k, n_init=n_init, max_iter=max_iter, seed=seed)
    return _fit(frame, series, id, options, on_progress)


def fit_dtw_kmeans(
    frame: DataFrame,
    k: int,
    *,
    series: str = "series",
    id: str | None = "id",
    band: int | str | None = None,
    normalize: str | None = None,
    n_init: int | None = None,
    max_iter: int | None = None,
    seed: int | None = None,
    on_progress: Progress | None = None,
) -> Model:
    """k-means under DTW, with the options of the SQL table. The defaults are 'full' and 'none'."""
    options = DtwKMeansOptions.parse(
        k=k, band=band, normalize=normalize, n_init=n_init, max_iter=max_iter, seed=seed
    )
    return _fit(frame, series, id, options, on_progress)


def fit_grail(
    frame: DataFrame,
    *,
    series: str = "series",
    id: str | None = "id",
    landmarks: int | None = None,
    dims: int | None = None,
    variance: float | None = None,
    gamma: float | None = None,
    energy: float | None = None,
    sketch: int | None = None,
    seed: int | None = None,
    on_progress: Progress | None = None,
) -> Model:
    """GRAIL, with the options of the SQL table. With `id=None` a hash of each series stands in."""
    options = GrailOptions.parse(
        landmarks=landmarks,
        dims=dims,
        variance=variance,
        gamma=gamma,
        energy=energy,
        sketch=sketch,
        seed=seed,
    )
    return _fit(frame, series, id, options, on_progress)


def _fit(
    frame: DataFrame, series: str, id: str | None, options: ModelOptions, report: Progress | None
) -> Model:
    kind = kind_of(options)
    algorithm = kind.load()
    with ExitStack() as cleanup:
        population = SparkPopulation.of(
            frame, series, id, algorithm.preparer(options), kind.any_lengths, cleanup
        )
        return Model(algorithm.of(population, options, report or (lambda *_: None)))


def _apply(
    model: Fit, series: str, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    prepare, any_lengths = model.preparer(model.options), kind_of(model.options).any_lengths
    for batch in batches:
        start = 0
        for _, values in blocks(series_batches(batch[series], None, any_lengths), model.comparisons):
            fitting.check_fits("the DataFrame", values.shape[1:], "the model", model)
            added = map(_arrow, model.apply(prepare(values)))
            yield pa.RecordBatch.from_arrays([*batch.slice(start, len(values)).columns, *added], names)
            start += len(values)


def _arrow(column: NDArray[Any]) -> pa.Array:
    if column.ndim == 1:
        return pa.array(column)
    return pa.ListArray.from_arrays(np.arange(0, column.size + 1, column.shape[1]), column.ravel())
