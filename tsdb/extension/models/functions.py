"""The SQL functions that use a fitted model."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tsdb.checks import whole
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.arguments import among_ids
from tsdb.extension.models.fitted import Fitted
from tsdb.extension.models.open_models import LISTING_COLUMNS, OpenModels
from tsdb.extension.models.tables import create_modules
from tsdb.extension.session import Session
from tsdb.extension.shape_rows import batches, counted
from tsdb.extension.table_function import SqlRow, create_table_function
from tsdb.mining.kinds import GRAIL, KINDS, Clustering, ModelKind
from tsdb.mining.population import Ids, Least, hashed, joined
from tsdb.series import encode, unpadded
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection

_SILHOUETTE_SAMPLE = 1000


def register(session: Session) -> None:
    open_models = OpenModels(session)
    create_modules(open_models)
    for kind in KINDS.values():
        if kind.clusters:
            _ClusterFunctions(open_models, kind).register()
    grail, db = _GrailFunctions(open_models), session.db
    session.create_function("grail_embed", grail.embed, 2, reads_tables=True)
    create_table_function(db, "tsdb_models", LISTING_COLUMNS, open_models.listing)
    create_table_function(db, "grail_knn", "id, distance", grail.knn, "distance, id")
    create_table_function(db, "grail_classify", "id, predicted", grail.classify, "id")
    create_table_function(db, "grail_cluster", "id, cluster", grail.cluster, "id")
    create_table_function(db, "grail_sample", "id", grail.sample)
    create_table_function(db, "grail_project", "id, x, y", grail.project, "id")


class _CentroidRow:
    """cluster, size, centroid. Sizes take every row through the model, so they wait until one is read."""

    def __init__(self, cluster: int, sizes: Callable[[], Ids], centroid: bytes) -> None:
        self._cluster, self._sizes, self._centroid = cluster, sizes, centroid

    def __getitem__(self, column: int) -> Any:
        cells = self._cluster, None, self._centroid
        return self._sizes().item(self._cluster) if cells[column] is None else cells[column]


class _ClusterFunctions:
    def __init__(self, open_models: OpenModels, kind: ModelKind) -> None:
        self._open_models, self._session, self._kind = open_models, open_models.session, kind

    def register(self) -> None:
        session, name = self._session, self._kind.name
        session.create_function(f"{name}_predict", self.predict, 2, reads_tables=True)
        session.create_function(f"{name}_silhouette", self.silhouette, 1, 2, reads_tables=True)
        create_table_function(
            session.db, f"{name}_centroids", "cluster, size, centroid", self.centroids, "cluster"
        )

    def predict(self, model: Any, series: Any) -> int | None:
        if model is None or series is None:
            return None
        with self._session.store.snapshot():
            fitted: Fitted[Clustering] = self._open_models.get(model, self._kind)
        clusters, *_ = self._session.runner.call(fitted.model.apply, fitted.prepared(series))
        return clusters.item()

    def centroids(self, model: Any) -> list[Any]:
        fitted: Fitted[Clustering] = self._open_models.get(model, self._kind)
        sizes = functools.cache(fitted.sizes)
        return [
            _CentroidRow(cluster, sizes, encode(unpadded(centroid)))
            for cluster, centroid in enumerate(fitted.model.centroids)
        ]

    def silhouette(self, model: Any, sample: Any = None) -> float | None:
        from tsdb.mining.silhouette import silhouette

        if model is None:
            return None
        size = _SILHOUETTE_SAMPLE if sample is None else whole(sample, "sample", 2)
        with self._session.store.snapshot():
            fitted: Fitted[Clustering] = self._open_models.get(model, self._kind)
            if not len(ids := fitted.collection.ids()):
                return None
            ids = np.sort(Least(size, hashed(ids, ~fitted.model.options.seed), ids, ids).ids)
            series = joined([fitted.prepare(rows) for _, rows in fitted.batches(ids)])
            clusters, *_ = fitted.results(ids)
            return silhouette(fitted.model, series, clusters, self._session.runner)


class _GrailFunctions:
    def __init__(self, open_models: OpenModels) -> None:
        self._open_models, self._session = open_models, open_models.session

    def embed(self, model: Any, series: Any) -> bytes | None:
        if model is None or series is None:
            return None
        with self._session.store.snapshot():
            fitted = self._open_models.with_vectors(model, GRAIL)
        return encode(fitted.model.embed(fitted.prepared(series))[0])

    def knn(self, query: Any, k: Any, model: Any, among: Any = None) -> list[SqlRow]:
        from tsdb.mining.shape_search import nearest_by_sink
        from tsdb.mining.sink import Sink

        k, fitted = whole(k, "k"), self._open_models.with_vectors(model, GRAIL)
        wanted = among_ids(among, self._session.runner.poll)
        if query is None:
            return []
        units, grail = fitted.prepared(query), fitted.model
        if not k:
            return []
        collection, sink = fitted.collection, Sink(units, grail.gamma, grail.options.energy)
        with self._session.searches.begin("grail_knn", collection.name) as entry:
            ids, ceilings = fitted.ceilings(units)
            if wanted is not None:
                kept = ids.searchsorted(collection.ids(wanted))
                ids, ceilings = ids[kept], ceilings[kept]
            entry.add({"candidates": len(ids)})

            def read(some: Any) -> Any:
                return counted(batches(collection, grail.shape, some), entry)

            found = nearest_by_sink(sink, k, ids, ceilings, read, self._session.runner)
        return list(zip(found.ids.tolist(), found.keys.tolist()))

    def classify(self, model: Any, label_column: Any) -> list[SqlRow]:
        from tsdb.mining.vector_tasks import fit_classifier, training_rows

        fitted = self._open_models.with_vectors(model, GRAIL)
        labelled, classes, labels = self._labels(fitted.collection, label_column)
        unlabelled = np.setdiff1d(fitted.collection.ids(), labelled, assume_unique=True)
        if not len(unlabelled):
            return []
        if not labels:
            raise DataError(
                f"every {label_column} in {fitted.collection.name!r} is NULL; label some rows first"
            )
        seed = fitted.model.options.seed
        chosen = training_rows(classes, fitted.dims, seed)
        vectors = np.concatenate([vectors for _, vectors in fitted.runs(labelled[chosen])])
        predict = fit_classifier(vectors, classes[chosen], seed, self._session.runner)
        runs = (zip(ids.tolist(), predict(vectors).tolist()) for ids, vectors in fitted.runs(unlabelled))
        return [(row_id, labels[found]) for run in runs for row_id, found in run]

    def cluster(self, model: Any, k: Any) -> list[SqlRow]:
        from tsdb.mining.vector_tasks import spectral_clusters

        k, fitted = whole(k, "k", 1), self._open_models.with_vectors(model, GRAIL)
        if k > (count := fitted.collection.count()):
            raise DataError(f"k={k} clusters need at least {k} series, but there are {count}")
        ids, clusters = spectral_clusters(fitted.runs, k, fitted.model.options.seed, self._session.runner)
        return list(zip(ids.tolist(), clusters.tolist()))

    def sample(self, model: Any, n: Any) -> list[SqlRow]:
        from tsdb.mining.vector_tasks import diverse_sample

        n, fitted = whole(n, "n"), self._open_models.with_vectors(model, GRAIL)
        ids = diverse_sample(
            fitted.runs, fitted.collection.ids(), n, fitted.model.options.seed, self._session.runner
        )
        return list(zip(ids.tolist()))

    def project(self, model: Any) -> list[SqlRow]:
        from tsdb.mining.vector_tasks import principal_plane

        fitted = self._open_models.with_vectors(model, GRAIL)
        if not fitted.collection.count():
            return []
        ids, points = principal_plane(fitted.runs)
        return list(zip(ids.tolist(), *points.T.tolist()))

    def _labels(self, collection: Collection, column: Any) -> tuple[Any, Any, list[Any]]:
        """The labelled ids, the class number of each, and each class's label."""
        names = [known.name for known in collection.columns]
        if not isinstance(column, str) or column.lower() not in map(str.lower, names):
            raise ProgrammingError(f"{collection.name!r} has no column {column!r}; it has {names}")
        name, table = quote_name(column), quote_name(collection.name)
        rows = self._session.db.execute(
            f"SELECT id, {name} FROM main.{table} WHERE {name} NOTNULL ORDER BY id"
        )
        numbers: dict[Any, int] = {}
        numbered = ((row_id, numbers.setdefault(label, len(numbers))) for row_id, label in rows)
        ids, classes = np.fromiter(numbered, np.dtype((np.int64, 2))).T.copy()
        return ids, classes, list(numbers)
