"""dtw_knn, dtw_range and tsdb_io."""

from collections.abc import Iterable
from typing import Any

from tsdb import series
from tsdb.bands import Band, parse_band
from tsdb.checks import choice, real, whole
from tsdb.extension.arguments import among_ids
from tsdb.extension.session import Session
from tsdb.extension.table_function import ArrayRows, SqlRow, create_table_function
from tsdb.search import io_log
from tsdb.search.options import SearchOptions
from tsdb.series import Series
from tsdb.store.collection import Collection


def register(session: Session) -> None:
    db, searches = session.db, _Searches(session)
    create_table_function(db, "dtw_knn", "id, distance", searches.knn, "distance, id")
    create_table_function(db, "dtw_range", "id, distance", searches.range, "distance, id")
    create_table_function(db, "tsdb_io", ", ".join(io_log.COLUMNS), session.searches.rows, "search_id")


def band_for(collection: Collection, band: Any) -> Band:
    return parse_band(collection.settings.band if band is None else band)


def checked_query(collection: Collection, query: Any) -> Series:
    from tsdb.search.threads import check_query

    check_query(values := series.as_series(query, "the query"), collection.settings)
    return values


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
            wanted = among_ids(among, self._session.runner.poll)
            options = SearchOptions(band_for(collection, band), among=wanted, scan=scan, **asked)
            if query is None:
                return []
            query, entry = checked_query(collection, query), self._log.begin(function, collection.name)
            return ArrayRows(*Search(self._session.indexes, collection, options, entry).nearest(query))
