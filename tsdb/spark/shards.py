"""Exact DTW search over shards: ordinary databases in one folder, listed in its shards.json.

Every attempt at a task writes a database under a new name, and only names that Spark returned get
into the list. So a retried or speculative task duplicates nothing, and readers see a whole set.
Names begin with their job's, so that a job can clear up without touching another's files.
"""

import functools
import json
import os
import pickle
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession, types

from tsdb.checks import whole
from tsdb.dbapi.connection import Connection, FilePath, connect
from tsdb.errors import DataError, IntegrityError, OperationalError, ProgrammingError
from tsdb.search.ranking import ranked
from tsdb.spark.columns import (
    each_series,
    id_column,
    ids_of,
    map_batches,
    named,
    regular_series,
    series_column,
)
from tsdb.spark.population import tree_reduce
from tsdb.store import definition

Neighbours = tuple[NDArray[np.int64], NDArray[np.float64]]

_LIST = "shards.json"
_TAKEN = {"self", "collection", "X", "ids", "on_conflict"}  # By the parameters of Connection.insert.
_BAD_INPUT = DataError, IntegrityError, ProgrammingError  # Returned from tasks: no retry would help.
_SQL_TYPES = {
    (types.IntegralType, types.BooleanType): "INTEGER",
    (types.FloatType, types.DoubleType): "REAL",
    (types.StringType,): "TEXT",
    (types.BinaryType,): "BLOB",
}


def write_shards(
    frame: DataFrame,
    folder: FilePath,
    collection: str = "shard",
    *,
    series: str = "series",
    id: str = "id",
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write each partition as a database in a `folder` that all executors share, and return their paths.

    Other columns become the collection's, and `options` are those of CREATE VIRTUAL TABLE.
    """
    folder = Path(folder).absolute()
    others = [field for field in frame.schema if field.name not in (id, series)]
    if taken := _TAKEN & {field.name for field in others}:
        raise ProgrammingError(f"a shard cannot have a column named {min(taken)!r}; rename it")
    ids, values = id_column(frame, id).alias("id"), series_column(frame, series).alias("series")
    columns = [definition.Column(field.name, _sql_type(field)) for field in others]
    create = definition.to_sql(collection, columns, options)
    with closing(connect(":memory:")) as trial:
        trial.execute(create)
    _check_vacant(folder, overwrite)
    if repeated := frame.select(ids).dropna().groupBy("id").count().where("count > 1").first():
        raise IntegrityError(f"id {repeated[0]} is in the DataFrame more than once")

    folder.mkdir(parents=True, exist_ok=True)
    rows = frame.select(ids, values, *(named(frame, field.name) for field in others))
    job = f"shard-{uuid.uuid4().hex}"
    write = functools.partial(_write_partition, folder / job, collection, create)
    draft = folder / f"{job}.json"
    replaced: list[str] = []
    try:
        names = [
            _raised(pickle.loads(row[0])) for row in map_batches(rows, write, "outcome binary").collect()
        ]
        with open(draft, "w", encoding="utf-8") as file:
            json.dump({"format": 1, "collection": collection, "shards": names}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        _check_vacant(folder, overwrite)
        replaced = _listed(folder)
        os.replace(draft, folder / _LIST)
    finally:
        _remove_unlisted(folder, (job, *replaced))
    return [folder / name for name in names]


def dtw_knn(
    spark: SparkSession, folder: FilePath, queries: Any, k: int, band: int | str | None = None
) -> Neighbours:
    """What `Connection.knn` would give on one database that held all the shards' rows."""
    folder, k = Path(folder).absolute(), whole(k, "k")
    if not (folder / _LIST).exists():
        raise OperationalError(f"{folder} has no {_LIST}; write_shards makes one")
    listing = _listing(folder)
    if not (paths := [folder / name for name in listing["shards"]]):
        return np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))
    search = functools.partial(_search, listing["collection"], queries, k, band)
    found = spark.sparkContext.parallelize(paths, len(paths)).map(search)
    return _raised(tree_reduce(found, functools.partial(_nearer, k)))


def _check_vacant(folder: Path, overwrite: bool) -> None:
    if (folder / _LIST).exists() and not overwrite:
        raise ProgrammingError(f"{folder} already holds shards; pass overwrite=True to replace them")


def _sql_type(field: types.StructField) -> str:
    for kinds, name in _SQL_TYPES.items():
        if isinstance(field.dataType, kinds):
            return name
    raise ProgrammingError(
        f"the column {field.name!r} is {field.dataType.simpleString()}; drop it, or cast it to text"
    )


def _open(path: Path, readonly: bool) -> Connection:
    task = TaskContext.get()
    return connect(path, readonly=readonly, threads=max(int(task.cpus()), 1) if task else 1)


def _write_partition(
    job: Path, collection: str, create: str, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    task = TaskContext.get()
    path = Path(f"{job}-{task.partitionId() if task else 0:05}-{uuid.uuid4().hex[:12]}.db")
    outcome: Any = path.name
    con = None
    try:
        with ExitStack() as stack:
            for batch in batches:
                if con is None:
                    con = stack.enter_context(closing(_open(path, readonly=False)))
                    con.execute(create)
                    stack.enter_context(con)
                _insert(con, collection, batch)
    except _BAD_INPUT as error:
        outcome = error
    if con:
        yield pa.record_batch({"outcome": [pickle.dumps(outcome)]})


def _insert(con: Connection, collection: str, batch: pa.RecordBatch) -> None:
    ids = ids_of(batch["id"])
    series: Any = regular_series(batch["series"])
    if series is None:
        series = each_series(batch["series"], ids)
    con.insert(collection, series, ids, **batch.drop_columns(["id", "series"]).to_pydict())


def _search(collection: str, queries: Any, k: int, band: Any, path: Path) -> Neighbours | Exception:
    try:
        with closing(_open(path, readonly=True)) as con:
            return con.knn(collection, queries, k, band)
    except _BAD_INPUT as error:
        return error


def _nearer(k: int, a: Any, b: Any) -> Any:
    for outcome in a, b:
        if isinstance(outcome, Exception):
            return outcome
    ids, distances = ranked(*map(np.hstack, zip(a, b)))
    return ids[:, :k], distances[:, :k]


def _raised(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _listing(folder: Path) -> dict[str, Any]:
    return json.loads((folder / _LIST).read_text(encoding="utf-8"))


def _listed(folder: Path) -> list[str]:
    return _listing(folder)["shards"] if (folder / _LIST).exists() else []


def _remove_unlisted(folder: Path, beginnings: tuple[str, ...]) -> None:
    listed = set(_listed(folder))
    for path in folder.glob("shard-*"):
        database = "".join(path.name.partition(".db")[:2])  # Its sidecar and lock files add to its name.
        if path.name.startswith(beginnings) and database not in listed:
            path.unlink(missing_ok=True)
