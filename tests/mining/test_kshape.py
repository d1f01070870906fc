import numpy as np
import pytest

from tests.mining.populations import population, quietly
from tests.naive import shapes as naive
from tsdb.kernels.shapes.centroid_sums import member_sums
from tsdb.kernels.shapes.correlation import peaks, spectra, units
from tsdb.mining.kshape import fit_kshape
from tsdb.mining.options import KShapeOptions
from tsdb.mining.shape_extraction import extract, first_probes


def extracted(members, centroid, rng, passes=1):
    series, reference = units(members), units(centroid[None])
    shifts = peaks(series, spectra(reference))[1][:, 0].copy()
    probes = first_probes(reference, rng)
    for _ in range(passes):
        sums = member_sums(series, np.zeros(len(series), np.int64), shifts, probes, len(series))
        centroids, probes = extract(sums, probes)
    return centroids[0]


def test_extraction_of_a_worked_example(rng):
    members = np.array([[-1, -1, 2, 1, -1], [2, 1, -1, -1, -1], [-1, 0, 3, -1, -1]])[..., None]
    expected = [-0.6510, -0.4334, 1.8102, 0.2884, -1.0142]
    assert extracted(members, members[0], rng)[:, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("count", "channels", "passes", "error"), [(6, 2, 1, 1e-9), (80, 1, 1, 0.02), (80, 2, 8, 1e-9)]
)
def test_extraction_finds_the_top_eigenvector(rng, count, channels, passes, error):
    members = rng.normal(size=(count, 60, channels)).cumsum(axis=1)
    expected = naive.extract(members, members[0])
    assert extracted(members, members[0], rng, passes) == pytest.approx(expected, abs=error)


def test_settled_centroids_are_the_shapes_of_their_members(rng):
    series, families = naive.families(rng, 60, channels=2)
    model = fit_kshape(population(series), KShapeOptions(3), quietly)
    clusters = model.apply(units(series)).clusters
    assert len(set(zip(clusters, families))) == len(set(clusters)) == 3
    for cluster, centroid in enumerate(model.centroids):
        assert centroid == pytest.approx(naive.extract(series[clusters == cluster], centroid), abs=0.05)


def test_the_fit_has_the_same_bits_however_rows_are_divided(rng, monkeypatch):
    monkeypatch.setattr("tsdb.mining.population._KEPT_VALUES", 0)
    series = rng.normal(size=(300, 32, 1)).cumsum(axis=1)
    shuffled = np.split(rng.permutation(300), [1, 1, 50, 171])
    one, other = (fit_kshape(population(series, p), KShapeOptions(5), quietly) for p in (None, shuffled))
    assert one.iterations == other.iterations > 3
    assert one.inertia == other.inertia
    assert (one.centroids == other.centroids).all()


@pytest.mark.parametrize("max_iter", [1, 100])
@pytest.mark.parametrize("seed", range(4))
def test_no_cluster_is_empty_given_k_shapes_however_rare(seed, max_iter):
    shapes = np.random.default_rng(seed).normal(size=(7, 16, 1))
    series = np.concatenate([np.repeat(shapes, [2000, 50, 3, 3, 1, 1, 1], axis=0), np.ones((9, 16, 1))])
    model = fit_kshape(population(series), KShapeOptions(7, 1, max_iter, seed), quietly)
    assert sorted(model.apply(units(shapes)).clusters) == list(range(7))


def test_restarts_keep_the_best(rng, monkeypatch):
    series = rng.normal(size=(150, 32, 1)).cumsum(axis=1)
    fits = [fit_kshape(population(series), KShapeOptions(6, n_init), quietly) for n_init in (1, 3, 12)]
    assert fits[0].inertia >= fits[1].inertia >= fits[2].inertia < fits[0].inertia
    assert fits[2].inertia == pytest.approx(fits[2].apply(units(series)).distances.sum())
    monkeypatch.setattr("tsdb.mining.kshape._CENTROIDS_PER_PASS", 30)
    assert fit_kshape(population(series), KShapeOptions(6, 12), quietly).inertia == fits[2].inertia
