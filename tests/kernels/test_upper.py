"""Upper bounds by their value."""

import numpy as np
import pytest

from tests.naive import dtw as naive
from tsdb.bands import parse_band
from tsdb.kernels.normalize import NONE, ZSCORE
from tsdb.kernels.profile.rows import Block


@pytest.mark.parametrize("band", [0, 1, 9, "full", "itakura", "itakura:1.1", "itakura:9"])
@pytest.mark.parametrize(("size", "channels", "mode"), [(3, 1, NONE), (32, 1, ZSCORE), (45, 2, NONE)])
def test_the_bound_is_just_over_the_distance(rng, band, size, channels, mode):
    rows, numbers = rng.normal(size=(19, size, channels)).cumsum(axis=1) + 1e6, np.arange(19)
    block = Block(rows, parse_band(band), mode, lambda _: None)
    bounds = block.bounds(numbers, block.likeliest(numbers, numbers, 20), 2)
    rows = np.array([naive.znorm(row, "zscore" if mode else "none") for row in rows])
    second = np.array([np.sort(naive.dtw_many(row, rows, band))[2] for row in rows])
    assert (bounds > second).all()
    assert bounds == pytest.approx(second, rel=1e-3)
