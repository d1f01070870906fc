import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils.estimator_checks import parametrize_with_checks

from tsdb.integrations.sklearn import ABOD, GRAIL, KShape, TimeSeriesKMeans
from tsdb.integrations.sklearn import KNeighborsTimeSeriesRegressor as Regressor

ESTIMATORS = [
    KShape(2, random_state=0),
    TimeSeriesKMeans(2, metric="dtw", random_state=0),
    Regressor(),
    GRAIL(4, gamma=5, random_state=0),
    ABOD(method="knn"),
]


def impossible(estimator):
    reason = "it asks for three clusters of series of two points, which have only two shapes"
    return {"check_clustering": reason} if isinstance(estimator, KShape) else {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=impossible)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture
def X(rng):
    return rng.normal(size=(30, 16, 2)).cumsum(axis=1)


def column(con, sql, *values):
    return np.array([value for (value,) in con.execute(sql, values)])


def test_models_are_those_of_sql(con, X):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(channels=2, normalize='zscore', band=2)")
    con.insert("c", X)
    kmeans = TimeSeriesKMeans(metric="dtw", band=2, normalize="zscore", random_state=5)
    for kind, model in ("kshape", KShape(random_state=5)), ("dtw_kmeans", kmeans):
        con.execute(f"CREATE VIRTUAL TABLE m USING {kind}(c, k=3, n_init=1, seed=5)")
        distances = column(con, "SELECT distance FROM m")
        assert (model.fit_predict(X) == column(con, "SELECT cluster FROM m")).all()
        assert (model.cluster_centers_ == column(con, f"SELECT centroid FROM {kind}_centroids('m')")).all()
        np.testing.assert_allclose(model.transform(X).min(axis=1), distances, atol=1e-12)
        assert model.inertia_ == pytest.approx(np.mean(distances**2))
        con.execute("DROP TABLE m")
    con.execute("CREATE VIRTUAL TABLE g USING grail(c, landmarks=6, dims=4, seed=5)")
    vectors = GRAIL(6, 4, random_state=5).fit_transform(X)
    np.testing.assert_allclose(vectors, column(con, "SELECT vector FROM g"), atol=1e-6)


@pytest.mark.parametrize(("method", "neighbors"), [("exact", None), ("knn", 10)])
def test_outlier_scores_are_those_of_sql(con, X, method, neighbors):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(channels=2, normalize='zscore')")
    con.insert("c", X[:20])
    model = ABOD(method=method, normalize="zscore")
    worst = column(con, "SELECT id - 1 FROM abod_outliers(2, 'c', ?)", method)
    assert set(np.flatnonzero(model.fit_predict(X[:20]) == -1)) == set(worst)
    sql = "SELECT abof_score(?, 'c', (SELECT json_group_array(id) FROM c), ?)"
    expected = np.concatenate([column(con, sql, series, neighbors) for series in X])
    np.testing.assert_allclose(model.score_samples(X), expected)
    np.testing.assert_allclose(model.scores_, expected[:20])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_regression_agrees_with_scikit_learn(rng, weights):
    X, y = rng.normal(size=(25, 8)), rng.normal(size=(20, 2))
    ours, theirs = (
        Regressor(3, weights, "euclidean"),
        KNeighborsRegressor(3, weights=weights, algorithm="kd_tree"),
    )
    np.testing.assert_allclose(ours.fit(X[:20], y).predict(X), theirs.fit(X[:20], y).predict(X))


def test_kmeans_takes_any_lengths_under_dtw_alone(con):
    X = np.array([[0, 5, 0, np.nan], [0, 0, 5, 0], [9, 9, np.nan, np.nan], [9, 9, 9, 9]])
    labels = TimeSeriesKMeans(2, metric="dtw").fit_predict(X)
    assert labels[0] == labels[1] != labels[2] == labels[3]
    for model in TimeSeriesKMeans(2), KShape(2), GRAIL(), ABOD():
        with pytest.raises(ValueError, match="one length"):
            model.fit(X)
    model = TimeSeriesKMeans(1, dtw_inertia=True).fit([[0, 2, 0, 0], [0, 0, 2, 0]])
    assert model.cluster_centers_.ravel().tolist() == [0, 1, 1, 0] and model.inertia_ == pytest.approx(2)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_a_frames_series_column_is_taken_and_the_fit_pickles(X, estimator):
    X, y = X[:, :, 0], np.arange(len(X))

    def answers(data):
        model = pickle.loads(pickle.dumps(clone(estimator).fit(data, y)))
        return model.transform(data) if hasattr(model, "transform") else model.predict(data)

    frame = pd.DataFrame({"id": y, "series": list(X)}, index=y[::-1])
    for data in frame, frame["series"], pl.DataFrame({"series": X.tolist(), "label": y}):
        np.testing.assert_array_equal(answers(data), answers(X))


def test_a_pipeline_is_the_same_in_two_processes(X):
    frame, y = pd.DataFrame({"series": list(X)}), X[:, -1, 0] > 0
    features = make_union(*(clone(e) for e in ESTIMATORS if hasattr(e, "transform")))
    pipeline = make_pipeline(features, RidgeClassifier())
    scores = [cross_val_score(pipeline, frame, y, cv=2, n_jobs=jobs, error_score="raise") for jobs in (1, 2)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    ("estimator", "name", "value"),
    [
        *((estimator, "n_jobs", 0) for estimator in ESTIMATORS),
        *(
            (KShape(), *bad)
            for bad in [("n_clusters", 0), ("n_clusters", 99), ("max_iter", None), ("tol", -1)]
        ),
        (KShape(), "init", np.zeros((3, 16, 2))),
        (KShape(), "random_state", -1),
        (TimeSeriesKMeans(), "metric", "softdtw"),
        (TimeSeriesKMeans(), "metric_params", {"sakoe_chiba_radius": 2}),
        (TimeSeriesKMeans(metric="dtw"), "band", 0.1),
        (TimeSeriesKMeans(), "normalize", "minmax"),
        (Regressor(), "n_neighbors", 0),
        (Regressor(), "band", "wide"),
        (Regressor(), "metric_params", 3),
        (GRAIL(4), "dims", 5),
        (GRAIL(), "gamma", 0),
        (ABOD(), "contamination", 0.7),
        (ABOD(), "method", "voa"),
        (ABOD(), "n_neighbors", 2),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_parameter_is_named_at_fit(X, estimator, name, value):
    model = clone(estimator).set_params(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(X, np.arange(len(X)))
