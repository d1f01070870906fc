import numpy as np
import pytest

from tests.mining.populations import population, quietly
from tests.naive import shapes as naive
from tsdb.kernels.shapes.correlation import units
from tsdb.mining.grail import fit_grail
from tsdb.mining.nystrom import FrequentDirections, fit_projection
from tsdb.mining.options import GrailOptions
from tsdb.mining.shape_search import with_residuals
from tsdb.mining.sink import Sink, choose_gamma, gamma_score, sink_matrix, truncated

XYW = np.array([[-1, -1, 2, 1, -1], [2, 1, -1, -1, -1], [-1, 0, 3, -1, -1]])[..., None]


@pytest.fixture
def walks(rng):
    return rng.normal(size=(120, 40, 1)).cumsum(axis=1)


def test_gamma_score_and_projection_of_a_worked_example():
    assert gamma_score(sink_matrix(XYW, XYW, 5), leading=2) == pytest.approx(0.0853, abs=1e-4)
    landmarks = units(XYW[:2])
    _, shares = fit_projection(population(XYW), Sink(landmarks, 5), landmarks, None, quietly)
    assert shares == pytest.approx([1.4644 / 2.1446, 1], abs=1e-4)


def test_gamma_is_the_best_scoring(walks):
    def score(gamma):
        matrix = np.array([[naive.sink(x, y, gamma) for y in walks[:8]] for x in walks[:8]])
        return matrix.var()  # With under 20 landmarks every eigenvalue counts.

    assert choose_gamma(units(walks[:8])) == max(range(1, 21), key=score)


def test_nystrom_works_over_any_kernel(walks):
    landmarks = units(walks[:60])

    def linear(series):
        return series[..., 0] @ landmarks[..., 0].T

    projection, _ = fit_projection(population(walks), linear, landmarks, None, quietly)
    rows = units(walks)
    vectors = linear(rows) @ projection
    assert projection.shape == (60, 39)  # The rank of centred series of length 40.
    assert vectors @ vectors.T == pytest.approx(rows[..., 0] @ rows[..., 0].T, abs=1e-8)


@pytest.mark.parametrize("energy", [0.5, 0.9, 0.99])
def test_truncation_changes_the_kernel_and_keeps_it_positive(rng, energy):
    series = rng.normal(size=(150, 9, 1)).cumsum(axis=1)
    matrix = sink_matrix(series, series, 1, energy)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12
    assert (matrix.diagonal() == 1).all()
    assert 1e-5 < np.abs(matrix - sink_matrix(series, series, 1)).max() < 0.2


def test_truncation_keeps_the_fewest_bins_that_hold_the_energy():
    x = units(XYW[:1])
    spectrum = np.fft.rfft(x[0, :, 0], 16)
    assert truncated(x, 0.9)[0, :, 0] == pytest.approx(np.fft.irfft(spectrum[:7], 16)[:5])


def test_frequent_directions_worked_example_and_bound_after_merging(rng):
    rows = np.array([[3.0, 0, 0], [0, 2, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]])
    assert FrequentDirections(rows, 2).matrix == pytest.approx(np.diag([6, 1, 0]))
    rows = rng.normal(size=(203, 30)) * 0.8 ** np.arange(30)
    sketch = FrequentDirections(rows[:77], 6).merge(FrequentDirections(rows[77:], 6))
    errors = np.linalg.eigvalsh(rows.T @ rows - sketch.matrix)
    assert len(sketch.rows) <= 12
    assert -1e-9 < errors[0] <= errors[-1] <= np.square(rows).sum() / 6


@pytest.mark.parametrize(
    "options", [{}, {"dims": 3}, {"sketch": 4}, {"energy": 0.9}, {"gamma": 0.01}, {"gamma": 900.0}]
)
def test_vectors_bound_the_kernel_also_for_unseen_series(walks, options):
    model = fit_grail(population(walks[:30]), GrailOptions(**options), quietly)
    vectors = model.embed(units(walks))
    kernel = sink_matrix(walks, walks, model.gamma, model.options.energy)
    assert (np.square(vectors[:, None] - vectors).sum(axis=2) <= 2 - 2 * kernel + 1e-6).all()
    for dims in 1, vectors.shape[1]:
        bounding = with_residuals(vectors, dims)
        assert (bounding @ bounding.T >= kernel - 1e-6).all()


def test_vectors_approximate_the_kernel_and_come_in_order_of_energy(walks):
    model = fit_grail(population(walks), GrailOptions(gamma=3.0), quietly)
    vectors = model.embed(units(walks))
    assert np.abs(vectors @ vectors.T - sink_matrix(walks, walks, 3)).mean() < 0.005
    gram = vectors.T @ vectors
    assert gram == pytest.approx(np.diag(np.sort(gram.diagonal())[::-1]), abs=1e-8)


@pytest.mark.parametrize("sketch", [None, 5, 20])
def test_variance_is_really_kept(walks, sketch):
    def energies(**options):
        model = fit_grail(population(walks), GrailOptions(**options), quietly)
        return np.square(model.embed(units(walks))).sum(axis=0)

    kept, total = energies(variance=0.9, sketch=sketch), energies().sum()
    assert kept.sum() >= 0.9 * total
    assert sketch or kept[:-1].sum() < 0.9 * total


def test_landmarks_are_found_when_the_sample_misses_every_id(walks):
    repeats = population(walks, [np.repeat([1, 2], 2000)])
    repeats.count = 4000
    assert repeats.sample(200 / 4000, 0).count == 0
    assert fit_grail(repeats, GrailOptions(landmarks=2), quietly).projection.shape == (2, 2)


def test_the_fit_does_not_depend_on_how_rows_are_divided(rng, monkeypatch):
    monkeypatch.setattr("tsdb.mining.population._KEPT_VALUES", 0)
    series = rng.normal(size=(900, 16, 2)).cumsum(axis=1)  # Enough for the landmarks to use a sample.
    parts = np.split(rng.permutation(900), [2, 500])
    one, other = (fit_grail(population(series, p), GrailOptions(landmarks=6), quietly) for p in (None, parts))
    assert (one.landmarks == other.landmarks).all()
    assert one.projection == pytest.approx(other.projection, abs=1e-9)
