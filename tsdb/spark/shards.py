"""Exact DTW search over shards: single-file databases in one folder, listed in its shards.json.

A shard is built on its executor's own disk, copied to the folder and never changed. So the folder needs no
locks and no memory maps.

Every attempt at a task writes a database under a new name, and only names that Spark returned get
into the list. So a retried or speculative task duplicates nothing, and readers see a whole set.
Names begin with their job's, so that a job can clear up without touching another's files.
"""

import functools
import itertools
import json
import os
import pickle
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession, types

from tsdb.checks import whole
from tsdb.dbapi.connection import Connection, FilePath, connect
from tsdb.errors import DataError, IntegrityError, OperationalError, ProgrammingError
from tsdb.extension.arguments import ids as id_list
from tsdb.search.ranking import ranked
from tsdb.series import Series, as_series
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
from tsdb.store import definition, filesystem

Neighbours = tuple[NDArray[np.int64], NDArray[np.float64]]

_LIST = "shards.json"
_BYTES_AT_ONCE = 64 << 20  # Enough that a usual partition's runs need no merging.
_TAKEN = {"self", "collection", "X", "ids", "on_conflict"}  # By the parameters of Connection.insert.
_BAD_INPUT = DataError, IntegrityError, ProgrammingError  # Returned from tasks: no retry would help.
_SQL_TYPES = {
    (types.IntegralType, types.BooleanType): "INTEGER",
    (types.FloatType, types.DoubleType): "REAL",
    (types.StringType,): "TEXT",
    (types.BinaryType,): "BLOB",
}


class Match(NamedTuple):
    """A row of `dtw_find`."""

    id: int
    start: int
    stop: int
    distance: float
    start_time: str | None
    stop_time: str | None
    excerpt: Series


class _Shard(NamedTuple):
    least_id: int
    greatest_id: int
    name: str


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
    implied = {column.name for column in definition.TIME_COLUMNS} if options.get("timed") else set()
    columns = [definition.Column(f.name, _sql_type(f)) for f in others if f.name not in implied]
    create = definition.to_sql(collection, columns, options)
    with closing(connect(":memory:")) as trial:
        trial.execute(create)
    _check_vacant(folder, overwrite)

    folder.mkdir(parents=True, exist_ok=True)
    rows = frame.select(ids, values, *(named(frame, field.name) for field in others))
    job = f"shard-{uuid.uuid4().hex}"
    write = functools.partial(_write_partition, folder / job, collection, create)
    draft = folder / f"{job}.json"
    replaced: list[str] = []
    try:
        outcomes = [pickle.loads(row[0]) for row in map_batches(rows, write, "outcome binary").collect()]
        if _may_repeat_an_id(outcomes):
            _check_unique(frame.select(ids))
        names = [_raised(outcome).name for outcome in outcomes]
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
    k = whole(k, "k")
    found = _over_shards(
        spark, folder, functools.partial(_knn, queries, k, band), functools.partial(_nearer, k)
    )
    return found or (np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0)))


def dtw_find(
    spark: SparkSession, folder: FilePath, query: Any, k: int | None = None, band: int | str | None = None,
    *, among: Iterable[int] | None = None, max_distance: float | None = None, overlap: float | None = None,
    since: Any = None, until: Any = None, stretch: float | None = None, max_scale: float | None = None,
    max_shift: float | None = None,
) -> list[Match]:  # fmt: skip
    """What SQL's `dtw_find` would give on one database that held all the shards' rows."""
    arguments = {
        "query": as_series(query, "the query"), "k": k, "band": band,
        "among": None if among is None else id_list(among), "max_distance": max_distance, "overlap": overlap,
        "since": since, "until": until, "stretch": stretch, "max_scale": max_scale, "max_shift": max_shift,
    }  # fmt: skip
    given = {name: value for name, value in arguments.items() if value is not None}
    return _over_shards(spark, folder, functools.partial(_find, given), functools.partial(_better, k)) or []


def _over_shards(
    spark: SparkSession, folder: FilePath, search: Callable[[Connection, str], Any], merge: Callable[..., Any]
) -> Any:
    """The merged results of a search in each shard, or None if there are no shards."""
    folder = Path(folder).absolute()
    if not (folder / _LIST).exists():
        raise OperationalError(f"{folder} has no {_LIST}; write_shards makes one")
    listing = _listing(folder)
    if not (paths := [folder / name for name in listing["shards"]]):
        return None
    task = functools.partial(_search, search, listing["collection"])
    found = spark.sparkContext.parallelize(paths, len(paths)).map(task)
    return _raised(tree_reduce(found, functools.partial(_merged, merge)))


def _check_vacant(folder: Path, overwrite: bool) -> None:
    if (folder / _LIST).exists() and not overwrite:
        raise ProgrammingError(f"{folder} already holds shards; pass overwrite=True to replace them")


def _may_repeat_an_id(outcomes: list[Any]) -> bool:
    """A shard refuses an id that it has already, so shards whose ranges are apart need no shuffle."""
    if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
        return isinstance(errors[0], IntegrityError)
    return any(a.greatest_id >= b.least_id for a, b in itertools.pairwise(sorted(outcomes)))


def _check_unique(ids: DataFrame) -> None:
    if repeated := ids.dropna().groupBy("id").count().where("count > 1").first():
        raise IntegrityError(f"id {repeated[0]} is in the DataFrame more than once")


def _sql_type(field: types.StructField) -> str:
    for kinds, name in _SQL_TYPES.items():
        if isinstance(field.dataType, kinds):
            return name
    raise ProgrammingError(
        f"the column {field.name!r} is {field.dataType.simpleString()}; drop it, or cast it to text"
    )


def _open(path: Path, **options: Any) -> Connection:
    task = TaskContext.get()
    return connect(path, threads=max(int(task.cpus()), 1) if task else 1, **options)


def _write_partition(
    job: Path, collection: str, create: str, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    task = TaskContext.get()
    path = Path(f"{job}-{task.partitionId() if task else 0:05}-{uuid.uuid4().hex[:12]}.db")
    outcome: Any
    with tempfile.TemporaryDirectory(prefix="tsdb-") as folder:
        try:
            if not (id_range := _build(draft := Path(folder, path.name), collection, create, batches)):
                return
            shutil.copyfile(draft, path)
            filesystem.sync_file(str(path))
            outcome = _Shard(*id_range, path.name)
        except _BAD_INPUT as error:
            outcome = error
    yield pa.record_batch({"outcome": [pickle.dumps(outcome)]})


def _build(
    path: Path, collection: str, create: str, batches: Iterable[pa.RecordBatch]
) -> tuple[int, int] | None:
    """The least and greatest id, if there are any rows."""
    ends: list[int] = []
    with closing(_open(path, single_file=True)) as con:
        # A draft that fails is thrown away, and one with no log gets no file beside it from any reader.
        con.executescript(
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF"
        )
        con.execute(create)
        with con:
            for batch in _joined(batches):
                _insert(con, collection, batch)
                ends += (ids := ids_of(batch["id"])).min(), ids.max()
    return (int(min(ends)), int(max(ends))) if ends else None


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        if (size := size + batch.nbytes) >= _BYTES_AT_ONCE:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting, size = [], 0
    if waiting:
        yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()


def _insert(con: Connection, collection: str, batch: pa.RecordBatch) -> None:
    ids = ids_of(batch["id"])
    series: Any = regular_series(batch["series"])
    if series is None:
        series = each_series(batch["series"], ids)
    con.insert(collection, series, ids, **batch.drop_columns(["id", "series"]).to_pydict())


def _search(search: Callable[[Connection, str], Any], collection: str, path: Path) -> Any:
    try:
        with closing(_open(path, immutable=True)) as con:
            return search(con, collection)
    except _BAD_INPUT as error:
        return error


def _merged(merge: Callable[..., Any], a: Any, b: Any) -> Any:
    return next((outcome for outcome in (a, b) if isinstance(outcome, Exception)), None) or merge(a, b)


def _knn(queries: Any, k: int, band: Any, con: Connection, collection: str) -> Neighbours:
    return con.knn(collection, queries, k, band)


def _nearer(k: int, a: Any, b: Any) -> Neighbours:
    ids, distances = ranked(*map(np.hstack, zip(a, b)))
    return ids[:, :k], distances[:, :k]


def _find(arguments: dict[str, Any], con: Connection, collection: str) -> list[Match]:
    arguments = {**arguments, "collection": collection}
    terms = " AND ".join(f"{name} = :{name}" for name in arguments)
    return [Match(*row) for row in con.execute(f"SELECT * FROM dtw_find WHERE {terms}", arguments)]


def _better(k: int | None, a: list[Match], b: list[Match]) -> list[Match]:
    """Only matches in one row can displace each other, and a row is in one shard."""
    return sorted(a + b, key=lambda match: (match.distance, match.id, match.start, match.stop))[:k]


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
