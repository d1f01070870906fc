"""The work behind a connection's batch methods."""

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import Any

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb import series
from tsdb.checks import choice, whole
from tsdb.dbapi.bulk import batches
from tsdb.dbapi.bulk.frames import split_frame
from tsdb.dbapi.conversion import SQL_TYPES, to_sql
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.arguments import among_ids, distinct_ids
from tsdb.extension.collections import new_column
from tsdb.extension.collections.clock import time_checks
from tsdb.extension.functions.searches import band_for
from tsdb.extension.registration import open_session
from tsdb.extension.session import Session
from tsdb.runner import total_memory
from tsdb.search.options import SearchOptions
from tsdb.store.collection import Collection, Ids
from tsdb.store.writing import runs
from tsdb.store.writing.writer import CollectionWriter


def insert(
    session: Session, name: str, batch: Any, ids: Any, on_conflict: str, columns: Mapping[str, Any]
) -> Ids:
    catalog, on_conflict = session.catalog, choice(on_conflict, "on_conflict", ("error", "ignore", "replace"))
    collection = catalog.collection(name)
    if ids is not None and any(column.name.lower() == "ids" for column in collection.columns):
        raise ProgrammingError(
            f"ids could be the rows' ids or the column of {collection.name!r}; "
            "pass id= for the first, and IDS= for the column"
        )
    given = {*map(str.lower, columns), *["id"] * (ids is not None)}
    batch, framed = split_frame(collection, batch, given)
    if twice := framed.keys() & given:
        raise ProgrammingError(f"{min(twice)} is given both in the DataFrame and as an argument")
    columns = {**{name.lower(): values for name, values in columns.items()}, **framed}
    if ids is None:
        ids = columns.pop("id", None)
    batch = batches.as_batch(batch, collection.settings, "X")
    faults = batches.Faults(ids := _checked_ids(ids, len(batch)))
    fields = _checked_columns(collection, columns, len(batch), faults)
    writer, stored = CollectionWriter(collection), [np.empty(0, np.int64)]

    def write() -> None:
        for run in batches.checked_runs(batch, collection.settings, faults):
            part = slice(run.start, run.start + len(run.lengths))
            listed, chosen = writer.list_batch(
                None if ids is None else ids[part],
                run.lengths,
                [field[part] for field in fields],
                on_conflict,
            )
            writer.put_batch(run.sources(listed, chosen))
            stored.append(listed)
            runs.merge_piles(collection)

    catalog.statement(collection, write)
    inserted = np.concatenate(stored)
    if len(inserted):
        session.db.set_last_insert_rowid(int(inserted[-1]))
    return inserted


def _checked_ids(ids: Any, count: int) -> Ids | None:
    if ids is None:
        return None
    given = np.asarray(ids)
    if given.shape != (count,):
        raise DataError(f"ids has the shape {given.shape}, but there are {count} series")
    if count and (given.dtype.kind not in "iu" or int(given.max()) >= 2**63):
        raise DataError(f"ids must be 64-bit integers, not {given.dtype.name}")
    return given.astype(np.int64)


def _checked_columns(
    collection: Collection, given: Mapping[str, Any], count: int, faults: batches.Faults
) -> list[Any]:
    """Each of the collection's columns as a list or array of SQL values. `given` has lower-case names."""
    names = [column.name for column in collection.columns]
    if unknown := set(given) - {name.lower() for name in names}:
        listing = f"its columns are {', '.join(names)}" if names else "it has only id and series"
        raise ProgrammingError(f"collection {collection.name!r} has no column {min(unknown)!r}; {listing}")
    fields = [_column_values(given.get(name.lower()), name, count) for name in names]
    for at, check in time_checks(collection.settings, collection.columns).items():
        values = fields[at].tolist() if isinstance(fields[at], np.ndarray) else fields[at]
        fields[at] = [faults.check(check, value, row) for row, value in enumerate(values)]
    return fields


def _column_values(values: Any, name: str, count: int) -> Any:
    if _is_single(values):
        return np.broadcast_to(np.array(_sql_value(values, name), object), count)
    if len(shape := getattr(values, "shape", ())) > 1:
        raise DataError(f"column {name} must be flat, not of shape {shape}")
    if len(values) != count:
        raise DataError(f"column {name} has {len(values)} values, but there are {count} series")
    if type(values) is np.ndarray and values.dtype.kind in "fibU":
        return values
    plain = values.to_list() if hasattr(values, "to_list") else values
    return [value if _fits(value) else _sql_value(value, name) for value in plain]


def _fits(value: Any) -> bool:
    return -(2**63) <= value < 2**63 if type(value) is int else type(value) in SQL_TYPES


def _is_single(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _sql_value(value: Any, name: str) -> Any:
    """What the value would be as a parameter, if that is one value that SQLite can hold."""
    if isinstance(value, np.ndarray) and value.ndim and value.size == 1:
        value = value.item()
    if _is_single(value):
        with suppress(ProgrammingError):
            converted = to_sql(value, name)
            if not isinstance(converted, int) or -(2**63) <= converted < 2**63:
                return converted
    raise DataError(f"column {name} cannot hold {value!r:.40}")


def append(session: Session, name: str, row: Any, values: Any) -> None:
    catalog, row = session.catalog, whole(row, "id", -(2**63))
    collection = catalog.collection(name)
    values = collection.settings.conform(values, f"the addition to row {row}")

    def write() -> None:
        if (found := collection.locate(row)) is None:
            raise DataError(f"collection {collection.name!r} has no row {row}")
        _, length = found
        collection.settings.check_length(length + len(values), f"row {row} with this addition")
        CollectionWriter(collection).splice(row, length, length, values)

    catalog.statement(collection, write)


def add_column(session: Session, name: str, declaration: Any) -> None:
    catalog = session.catalog
    collection = catalog.collection(name)
    column = new_column.checked_column(collection, declaration)
    catalog.statement(collection, new_column.add_column, catalog, collection, column)


def knn(
    session: Session, name: str, queries: Any, k: Any, band: Any, among: Any
) -> tuple[Ids, NDArray[np.float64]]:
    from tsdb.search.nearest import Search
    from tsdb.search.threads import check_query

    with session.store.snapshot():
        collection = session.catalog.collection(name)
        options = SearchOptions(band_for(collection, band), whole(k, "k"), among=given_ids(session, among))
        queries = batches.checked_queries(split_frame(collection, queries)[0], collection.settings)
        for number, query in enumerate(queries[:1] if isinstance(queries, np.ndarray) else queries):
            check_query(query, collection.settings, f"query {number}")
        entry = session.searches.begin("knn", collection.name)
        return Search(session.indexes, collection, options, entry).nearest_each(queries)


def distances(session: Session, name: str, among: Any, band: Any) -> tuple[Ids, NDArray[np.float64]]:
    from tsdb.kernels.dtw.many_pairs import Located
    from tsdb.mining.dtw_distances import fill_condensed
    from tsdb.search.tapes import read_spans
    from tsdb.store.spans import whole_rows

    with session.store.snapshot():
        collection = session.catalog.collection(name)
        band, wanted = band_for(collection, band), given_ids(session, among)
        count = collection.count() if wanted is None else len(collection.ids(wanted))
        condensed = _room_for_pairs(count)
        spans = whole_rows(collection, wanted).by_id()
        if count > 1:
            with session.searches.begin("distances", collection.name) as entry:
                entry.add({"candidates": count, "series_read": count, "dtw_computed": len(condensed)})
                rows = Located.end_to_end(read_spans(collection, spans, entry), spans.sizes)
                rows.normalize(collection.settings.mode)
                fill_condensed(rows, band, session.runner, condensed)
    return spans.ids, condensed


def _room_for_pairs(count: int) -> NDArray[np.float64]:
    pairs = count * (count - 1) // 2
    if 8 * pairs <= total_memory() // 2:  # Most users of the matrix, `linkage` among them, copy it.
        with suppress(MemoryError):
            return np.empty(pairs)
    raise DataError(
        f"the distances of {count:,} rows take {8 * pairs / 1e9:,.1f} GB, over half of the memory here; "
        "choose fewer with among, or group them with dtw_kmeans"
    )


def given_ids(session: Session, among: Any) -> Ids | None:
    """The sorted, distinct ids of a method's `among`: any sequence of them, or what SQL takes."""
    if among is None or isinstance(among, str | bytes):
        return among_ids(among, session.runner.poll)
    if not isinstance(among, Iterable) or getattr(among, "ndim", 1) != 1:
        raise ProgrammingError(f"among must be a sequence of ids, not {among!r:.40}")
    return distinct_ids(among)


def warm_up() -> None:
    """Do a little of each kind of DTW work, which compiles its kernels or loads them."""
    walks = np.random.default_rng(0).normal(size=(300, 64)).cumsum(axis=1)
    with closing(apsw.Connection(":memory:")) as db, closing(open_session(db, 1)) as session:
        db.execute("CREATE VIRTUAL TABLE walks USING tsdb()")
        insert(session, "walks", walks, None, "error", {})
        for source in "dtw_knn(?1, 1)", "(SELECT dtw(?1, ts_znorm(?1)))", "dtw_find(?1, 1)":
            db.execute(f"SELECT * FROM {source}", (series.pack(walks[0]),)).fetchall()
        knn(session, "walks", walks[:1], 1, None, range(1 << 12))  # Enough ids to be marked by a kernel.
        knn(session, "walks", walks[:1], 1, None, [])
