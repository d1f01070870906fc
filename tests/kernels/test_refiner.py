"""Each stage of the refiner, by its value: the threshold at which it begins to rule a candidate out."""

import math

import numpy as np
import pytest

from tests.kernels.batch_refiner import BatchRefiner
from tests.naive import dtw as naive
from tests.naive.refiner import improved_in_pairs, improved_with_corners, lane_dtw
from tsdb.bands import parse_band
from tsdb.kernels.normalize import NONE, SHARED, ZSCORE, normalized

MODES = {"none": NONE, "zscore": ZSCORE, "shared": SHARED}
CASES = [  # The query's length, the candidates', channels, band, normalize and dtype.
    (64, 64, 1, 6, "zscore", np.float32),
    (61, 61, 1, "full", "none", np.float64),
    (45, 45, 3, "20%", "shared", np.float32),
    (50, 37, 2, 3, "zscore", np.float64),
    (33, 52, 1, 2, "none", np.float32),
    (72, 72, 1, "itakura", "zscore", np.float64),
    (13, 13, 1, 1, "none", np.float32),
]
LANE_SLACK = 0.01  # A hundred or two costs are each truncated by up to 1, against a limit of 16,384.


class Case:
    def __init__(self, size, length, channels, band, mode, dtype):
        rng = np.random.default_rng(size)
        self.raw_query = rng.normal(size=(size, channels)).cumsum(axis=0) + 100
        self.batch = (rng.normal(size=(40, length, channels)).cumsum(axis=1) + 100).astype(dtype)
        self.query, self.band = naive.znorm(self.raw_query, mode), band
        self.rows = [naive.znorm(series, mode) for series in self.batch]
        self.searcher = BatchRefiner(size, length, channels, parse_band(band), MODES[mode], lambda _: None)

    def fate(self, row, threshold):
        """The stage at which a range search drops one row."""
        refiner = self.searcher.refiner
        refiner.counters.point(pruned_keogh=0, pruned_improved=0)
        refiner.series[:] = refiner.scratch[:] = np.nan
        self.searcher.nearest(self.raw_query, self.batch[row : row + 1], 1, threshold)
        if refiner.counters.pruned_keogh or refiner.counters.pruned_improved:
            return "keogh" if refiner.counters.pruned_keogh else "improved"
        return "dtw16" if np.isnan(refiner.scratch).all() else "exact"

    def as_the_lanes_see(self, row):
        way = -1 if self.searcher.refiner.quantizer.backward else 1
        return self.query[::way], self.rows[row][::way], self.band


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case[:5])))
def case(request):
    return Case(*request.param)


def test_lb_keogh(case):
    bounds = {row: naive.lb_keogh(case.query, series, case.band) for row, series in enumerate(case.rows)}
    positive = {row: bound for row, bound in bounds.items() if bound > 0.5}
    assert len(positive) >= 10
    for row, bound in positive.items():
        assert case.fate(row, bound * 0.999) == "keogh"
        assert case.fate(row, bound) != "keogh"


def test_lb_improved_with_its_corners(case):
    by_second_pass = by_corners = 0
    for row in range(len(case.rows)):
        case.fate(row, 1.0)  # So that the direction is chosen.
        keogh, terms = improved_in_pairs(*case.as_the_lanes_see(row))
        bound = math.sqrt(improved_with_corners(*case.as_the_lanes_see(row)))
        assert bound <= naive.dtw(case.query, case.rows[row], case.band)
        assert case.fate(row, bound * (1 + 1e-4)) in ("dtw16", "exact")
        lower = bound * (1 - LANE_SLACK)
        assert case.fate(row, lower) in ("keogh", "improved")
        by_second_pass += lower**2 > keogh and lower**2 > bound**2 - terms.sum()
        by_corners += lower**2 > keogh + terms.sum()
    # Or the test would pass without them.
    assert by_second_pass >= 3
    assert by_corners >= 3 or len(case.query) < 16


def test_dtw_in_16_bits(case):
    fates, quantizer = [], case.searcher.refiner.quantizer
    for row, distance in enumerate(naive.distances(case.query, case.rows, case.band)):
        assert case.fate(row, distance) == "exact"
        bound = math.sqrt(lane_dtw(*case.as_the_lanes_see(row), period=1e6))
        fate = case.fate(row, bound * (1 - LANE_SLACK))
        period = 65536 / (quantizer.scale * quantizer.zoom)
        if lane_dtw(*case.as_the_lanes_see(row), period) == pytest.approx(bound**2):
            fates.append(fate)  # No path is made cheaper by a difference that wraps round.
    assert "exact" not in fates
    assert fates.count("dtw16") >= 5


@pytest.mark.parametrize(("k", "within"), [(1, 40), (7, 40), (7, 3), (99, 35)])
def test_a_batch_gives_the_bits_of_a_plain_loop(case, k, within):
    mode = case.searcher.refiner.probe.mode
    distances = naive.dtw_many(normalized(case.raw_query, mode), normalized(case.batch, mode), case.band)
    order = np.argsort(distances)[:within]
    rows, found = case.searcher.nearest(case.raw_query, case.batch, k, distances[order[-1]])
    assert rows.tolist() == order[:k].tolist()
    assert found.tolist() == distances[order[:k]].tolist()
