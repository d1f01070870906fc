"""dtw_knn, dtw_range, ts_between and tsdb_io."""

from collections.abc import Iterable
from typing import Any

from tsdb import series
from tsdb.bands import Band, parse_band
from tsdb.checks import choice, real, whole
from tsdb.errors import DataError
from tsdb.extension.arguments import among_ids
from tsdb.extension.collections.clock import clock_of
from tsdb.extension.session import Session
from tsdb.extension.table_function import ArrayRows, SqlRow, create_table_function
from tsdb.search import io_log
from tsdb.search.options import SearchOptions
from tsdb.series import Series
from tsdb.store.collection import Collection, Ids
from tsdb.times import format_time, parse_time


def register(session: Session) -> None:
    db, searches = session.db, _Searches(session)
    create_table_function(db, "dtw_knn", "id, distance", searches.knn, "distance, id")
    create_table_function(db, "dtw_range", "id, distance", searches.range, "distance, id")
    create_table_function(db, "tsdb_io", ", ".join(io_log.COLUMNS), session.searches.rows, "search_id")
    session.create_function("ts_between", searches.between, 4, reads_tables=True)


def band_for(collection: Collection, band: Any) -> Band:
    return parse_band(collection.settings.band if band is None else band)


def checked_query(collection: Collection, query: Any) -> Series:
    from tsdb.search.threads import check_query

    check_query(values := series.as_series(query, "the query"), collection.settings)
    return values


def search_options(collection: Collection, band: Any, among: Ids | None, **rest: Any) -> SearchOptions:
    places = None if among is None else collection.gather("tsdb_place", among)
    return SearchOptions(band_for(collection, band), among=places, **rest)


class _Searches:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._store, self._catalog, self._log = session.store, session.catalog, session.searches

    def knn(
        self,
        query: Any,
        k: Any,
        collection: Any = None,
        band: Any = None,
        among: Any = None,
        strategy: Any = "index",
    ) -> Iterable[SqlRow]:
        return self._nearest("dtw_knn", query, collection, strategy, band=band, among=among, k=whole(k, "k"))

    def range(
        self,
        query: Any,
        max_distance: Any,
        collection: Any = None,
        band: Any = None,
        among: Any = None,
        strategy: Any = "index",
    ) -> Iterable[SqlRow]:
        max_distance = real(max_distance, "max_distance")
        return self._nearest(
            "dtw_range", query, collection, strategy, band=band, among=among, max_distance=max_distance
        )

    def _nearest(
        self, function: str, query: Any, name: Any, strategy: Any, band: Any, among: Any, **asked: Any
    ) -> Iterable[SqlRow]:
        from tsdb.search.nearest import Search

        scan = choice(strategy, "strategy", ("index", "scan")) == "scan"
        with self._store.snapshot():
            collection = self._catalog.collection(name)
            options = search_options(collection, band, among_ids(among), scan=scan, **asked)
            if query is None:
                return []
            query, entry = checked_query(collection, query), self._log.begin(function, collection.name)
            return ArrayRows(*Search(self._session.indexes, collection, options, entry).nearest(query))

    def between(self, name: Any, row: Any, from_time: Any, to_time: Any) -> bytes | None:
        if row is None or from_time is None or to_time is None:
            return None
        row = whole(row, "id", -(2**63))
        begin, end = parse_time(from_time, "from_time"), parse_time(to_time, "to_time")
        with self._store.snapshot():
            collection = self._catalog.collection(name)
            if (found := collection.locate(row)) is None:
                raise DataError(f"collection {collection.name!r} has no row {row}")
            clock, asked = clock_of(collection, row), f"{format_time(begin)} to {format_time(end)}"
            if begin < clock.first or end > clock.moment(found[1]):
                raise DataError(
                    f"{asked} is outside row {row}, which runs from {clock.text(0)} to {clock.text(found[1])}"
                )
            start, stop = clock.position(begin), clock.position(end)
            if start >= stop:
                raise DataError(f"row {row} has no reading from {asked}")
            return series.encode(collection.read_at(row, *found, start, stop))
