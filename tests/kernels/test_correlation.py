import numpy as np
import pytest

from tests.naive import shapes as naive
from tsdb.kernels.shapes import correlation
from tsdb.kernels.shapes.correlation import log_sums, peaks, spectra, units

# Every mix of passes, with lengths that fill the transform and that just overflow the one before.
SHAPES = [
    (1, 1),
    (2, 1),
    (4, 1),
    (5, 3),
    (12, 2),
    (13, 1),
    (24, 1),
    (32, 1),
    (33, 2),
    (64, 1),
    (96, 1),
    (256, 1),
]


@pytest.mark.parametrize(("length", "channels"), SHAPES)
def test_peaks_and_sums_match_the_definitions(rng, length, channels):
    series = rng.normal(size=(11, length, channels)).cumsum(axis=1)
    series[4], series[5, :, 0] = 0.1, 7.0
    references = series[3:6]
    heights, lags = peaks(units(series), spectra(units(references)))
    cross, own = log_sums(units(series), spectra(units(references)), 3.0)
    for i, y in enumerate(series):
        assert own[i] == pytest.approx(np.log(np.exp(3 * naive.ncc(y, y)).sum()), abs=1e-13)
        for j, x in enumerate(references):
            assert 1 - heights[i, j] == pytest.approx(naive.sbd(x, y), abs=1e-13)
            assert lags[i, j] == naive.shift(x, y)
            assert cross[i, j] == pytest.approx(np.log(np.exp(3 * naive.ncc(x, y)).sum()), abs=1e-13)


@pytest.mark.parametrize("gamma", [600.0, 601.0, 1e5])
def test_sums_at_great_gammas(rng, gamma):
    series = rng.normal(size=(3, 50, 1)).cumsum(axis=1)
    expected = [[np.logaddexp.reduce(gamma * naive.ncc(x, y)) for x in series] for y in series]
    assert log_sums(units(series), spectra(units(series)), gamma)[0] == pytest.approx(
        np.array(expected), 1e-13
    )


def test_tied_lags_go_to_the_most_negative():
    pair = units(np.array([[0, 1, 0, 0, 0, 1, 0], [0, 0, 0, 1, 0, 0, 0]])[..., None])
    assert peaks(pair[1:], spectra(pair[:1]))[1] == -2


def test_a_pair_gets_the_same_bits_in_any_batch_and_on_one_lane(rng, monkeypatch):
    series = units(rng.normal(size=(19, 40, 2)))

    def results(rows, references):
        return np.array([*peaks(rows, spectra(references)), log_sums(rows, spectra(references), 5)[0]])

    whole = results(series, series)
    assert (results(series[13:14], series[2:3]) == whole[:, 13:14, 2:3]).all()
    monkeypatch.setattr(correlation, "_LONG", 1)
    assert (results(series, series) == whole).all()
