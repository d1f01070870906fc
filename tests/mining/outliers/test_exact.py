import numpy as np
import pytest

from tests.mining.outliers import awkward
from tests.naive import outliers as naive
from tsdb.mining.outliers import distance_form, exact, limits
from tsdb.mining.outliers.ranking import OutlierOptions, rank
from tsdb.mining.outliers.rows import Rows
from tsdb.mining.outliers.single import Reference
from tsdb.runner import Runner

RUNNER = Runner(2)


def all_scores(points, **options):
    order, scores = rank(points[..., None].copy(), None, OutlierOptions(**options), 0.0, RUNNER)
    return scores[np.argsort(order)]


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("shape", [(70, 1), (70, 7), (50, 21), (20, 45)])
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_all_scores_match_the_pair_loop(kind, shape, weighted):
    points = awkward.points(kind, *shape)
    np.testing.assert_allclose(
        all_scores(points, weighted=weighted), naive.all_abof(points, weighted), rtol=1e-6
    )


@pytest.mark.parametrize("dimensions", [5, 41])
def test_scores_across_tiles_and_batches(dimensions):
    points = awkward.points("repeats", 530, dimensions)
    some = [0, 223, 224, 513, 529]
    np.testing.assert_allclose(
        all_scores(points)[some], [naive.abof(points[i], points) for i in some], rtol=1e-9
    )


@pytest.mark.parametrize("kind", ["plain", "repeats", "near pair", "offset"])
def test_the_distance_form_needs_no_help_on_ordinary_rows(kind):
    points = awkward.points(kind, 50, 21)
    scores, doubtful = distance_form.scores(Rows(points).distance_matrix(RUNNER), np.arange(50), True, RUNNER)
    assert not len(doubtful)
    np.testing.assert_allclose(scores, naive.all_abof(points), rtol=1e-8)


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("neighbors", [None, 14])
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_one_score_over_blocks_matches_the_pair_loop(kind, neighbors, weighted):
    points = awkward.points(kind, 60, 7)
    reference = Reference(lambda: map(Rows, np.split(points, [1, 3, 30, 35])), 60, 0.0, RUNNER)
    for point in points[0], points[1], points[40], 0.3 * points[10] + 0.7 * points[12]:
        wanted = naive.abof(point, points, weighted, neighbors)
        assert reference.score(point, neighbors, weighted) == pytest.approx(wanted, rel=1e-6, abs=0)


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_bounds_never_pass_the_score(kind, weighted):
    for seed, shape in enumerate([(14, 3), (22, 2), (23, 9), (24, 1), (60, 2), (45, 30)]):
        points = awkward.points(kind, *shape, seed)
        bounds = exact.Scorer(points, weighted, RUNNER).lower_bounds(np.arange(len(points)))
        assert (bounds <= naive.all_abof(points, weighted)).all()


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("dimensions", [2, 30])
def test_bounds_are_tighter_than_neighbours_and_a_mean_alone(dimensions, weighted):
    points = awkward.points("plain", 70, dimensions)
    bounds = exact.Scorer(points, weighted, RUNNER).lower_bounds(np.arange(70))
    assert (bounds >= [naive.neighbor_bound(point, points, weighted) for point in points]).all()


@pytest.mark.parametrize("kind", ["plain", "repeats", "near crowd", "far row", "far half"])
def test_the_top_k_is_that_of_all_scores_without_scoring_all(kind):
    points = awkward.points(kind, 700, 60).cumsum(axis=1)
    assert limits.bounds_are_cheap(*points.shape)
    scores = all_scores(points)
    for k in 1, 10:
        order, lowest = rank(points[..., None], k, OutlierOptions(), 0.0, RUNNER)
        assert order.tolist() == np.argsort(scores, kind="stable")[:k].tolist()
        np.testing.assert_allclose(lowest, scores[order], rtol=1e-9)
    assert np.isinf(exact.scores(points, np.arange(700), 10, True, RUNNER)).mean() > 0.5


@pytest.mark.parametrize("method", ["exact", "knn", "voa"])
@pytest.mark.parametrize("scale", [1e-200, 1e-100, 1e100, 1e148])
def test_scales_past_the_range_of_a_score_keep_their_order(method, scale):
    series = awkward.points("plain", 30, 4)[..., None]
    order, scores = rank(series * scale, None, OutlierOptions(method), 0.0, RUNNER)
    assert order.tolist() == rank(series, None, OutlierOptions(method), 0.0, RUNNER)[0].tolist()
    assert np.isfinite(scores).all()


def test_the_top_k_is_right_when_the_bound_prunes_little():
    points = awkward.points("plain", 200, 150)
    scorer = exact.Scorer(points, True, RUNNER)
    found, scores = exact.lowest_scores(scorer, np.arange(200), 100), scorer.scores(np.arange(200))
    assert np.isfinite(found).mean() > 0.9
    assert np.argsort(found)[:100].tolist() == np.argsort(scores)[:100].tolist()
