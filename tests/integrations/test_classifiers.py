import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from tsdb.integrations.aeon import KNeighborsTimeSeriesClassifier as LikeAeon
from tsdb.integrations.sklearn import KNeighborsTimeSeriesClassifier as LikeTslearn


@parametrize_with_checks([LikeTslearn(), LikeAeon()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def distances(con, queries, rows, band):
    return np.array(
        [[con.execute("SELECT dtw(?, ?, ?)", [q, x, band]).fetchone()[0] for x in rows] for q in queries]
    )


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize(
    ("options", "band"),
    [
        ({}, "full"),
        ({"band": "20%"}, 2),
        ({"metric": "euclidean"}, 0),
        ({"metric_params": {"sakoe_chiba_radius": 3}}, 3),
        ({"metric_params": {"global_constraint": "sakoe_chiba"}}, 1),
        ({"metric_params": {"itakura_max_slope": 3.0}}, "itakura:3"),
    ],
)
def test_votes_agree_with_scikit_learn(con, rng, options, band, weights):
    X, y = rng.normal(size=(20, 12, 2)), rng.choice(["a", "b", "c"], 20)
    queries = np.r_[rng.normal(size=(6, 12, 2)), X[:1]]
    ours = LikeTslearn(4, weights, **options).fit(X, y)
    theirs = KNeighborsClassifier(4, weights=weights, metric="precomputed").fit(distances(con, X, X, band), y)
    table = distances(con, queries, X, band)
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(table))
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(table))
    np.testing.assert_array_equal(ours.kneighbors(), theirs.kneighbors())


def test_aeon_has_channels_first_and_squared_distances(con, rng):
    X, queries = rng.normal(size=(9, 2, 20)), rng.normal(size=(3, 2, 20))
    model = LikeAeon(distance_params={"window": 0.14}).fit(X, np.arange(9) % 2)
    expected = np.sort(distances(con, queries.swapaxes(1, 2), X.swapaxes(1, 2), 2)) ** 2
    for given in queries, list(queries):
        np.testing.assert_allclose(model.kneighbors(given, 9)[0], expected)


def test_lengths_may_differ_and_survive_pickling():
    padded = np.array([[0, 5, 0, np.nan], [1, 1, 1, 1]])[:, :, None]
    for X in padded, list(padded), [[0, 5, 0], [1, 1, 1, 1]]:
        model = pickle.loads(pickle.dumps(LikeTslearn(1).fit(X, ["peak", "flat"])))
        assert model.predict([[1, 1], [0, 0, 5, 0, 0]]).tolist() == ["flat", "peak"]
        assert model.predict(padded).tolist() == ["peak", "flat"]
        with pytest.raises(ValueError, match="one length"):
            model.set_params(metric="euclidean").predict(padded)


def test_a_series_is_not_its_own_neighbour_even_among_duplicates():
    model = LikeTslearn(2).fit(np.ones((4, 3)), [0, 1, 0, 1])
    assert model.kneighbors(return_distance=False).tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


def test_grid_search_finds_that_warping_helps(rng):
    y = np.arange(40) % 2
    X = np.zeros((40, 30))
    X[np.arange(40), rng.permutation(40) % 28 + 1] = 1 + y / 2
    assert GridSearchCV(LikeTslearn(1), {"band": [0, "full"]}, cv=2).fit(X, y).best_params_ == {
        "band": "full"
    }


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LikeTslearn(metric="softdtw"), "metric"),
        (LikeTslearn(weights="rank"), "weights"),
        (LikeTslearn(1, band=0.1), "10%"),
        (LikeTslearn(band=1, metric="euclidean"), "only one"),
        (LikeTslearn(metric_params={"gamma": 1}), "gamma"),
        (LikeTslearn(metric_params={"sakoe_chiba_radius": 1, "itakura_max_slope": 2}), "choose one"),
        (LikeTslearn(4), "n_neighbors = 4"),
        (LikeAeon("msm"), "distance"),
        (LikeAeon(distance_params={"itakura_max_slope": 0.2}), "itakura"),
        (LikeAeon(distance_params={"window": 3}), "window"),
    ],
)
def test_parameters_that_are_not_honoured_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), [0, 1, 0]).predict(np.eye(3))


@pytest.mark.parametrize(("make", "shape"), [(LikeTslearn, (6, 2, 9)), (LikeAeon, (6, 9, 1))])
@pytest.mark.parametrize("form", [np.asarray, list])
def test_the_other_librarys_axis_order_is_refused(rng, make, shape, form):
    X, y = form(rng.normal(size=shape)), np.arange(6)
    with pytest.raises(ValueError, match=r"swapaxes\(1, 2\).*channels=9"):
        make(n_neighbors=1).fit(X, y)
    assert make(n_neighbors=1, channels=9).fit(X, y).score(X, y) == 1
