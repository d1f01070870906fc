"""The window scanner's bound by its value, and one kept survey scanned for many queries."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.naive import dtw as naive
from tests.naive.refiner import corner_excesses, window_corners, window_paa
from tsdb.bands import parse_band
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address, offset
from tsdb.kernels.dtw.collector import new_collector
from tsdb.kernels.dtw.refine import Finds, finish
from tsdb.kernels.normalize import NONE, SHARED, ZSCORE, normalized
from tsdb.kernels.windows.scan import admit_windows, aim_at, new_scanner, scanner_at
from tsdb.kernels.windows.survey import kept_survey, survey_at

MODES = {"none": NONE, "zscore": ZSCORE, "shared": SHARED}


def scanner_for(size, channels, band, mode):
    scanner = new_scanner(size, channels)
    scanner.refiner.probe.point(mode=mode, **parse_band(band)._asdict())
    scanner.refiner.poller.poll = lambda _: None
    return scanner


@kernel
def scan(scanner_address, survey_address, query, allowed):
    scanner, survey = scanner_at(scanner_address), survey_at(survey_address)
    if len(query):
        aim_at(scanner, address(query), survey)
    admit_windows(scanner, survey, 0, survey.windows, offset(allowed, 0))
    finish(scanner.refiner)


def within(scanner, survey, query, threshold):
    """The distance of each window, or -1 if it is over the threshold."""
    refiner, items = scanner.refiner, np.zeros((survey.windows, 4), np.int64)
    refiner.point(best=new_collector(0, threshold, 1), finds=Finds(items=items))
    refiner.counters.pruned_paa = 0
    scan(scanner.address, survey.address, query, np.full(survey.windows // 16 + 1, 65535, np.uint16))
    found, items = np.full(survey.windows, -1.0), items[: refiner.finds.count]
    found[items[:, 2]] = items[:, 0].view(np.float64)
    return found


def windows_of(stretch, size):
    return sliding_window_view(stretch, size, axis=0).swapaxes(1, 2)


@pytest.mark.parametrize(
    ("size", "width", "channels", "band", "mode"),
    [(30, 1, 1, 6, "zscore"), (67, 3, 2, "20%", "shared"), (50, 2, 2, 9, "none"), (40, 2, 3, 0, "zscore")],
)
def test_lb_paa_with_its_corners(rng, size, width, channels, band, mode):
    stretch, query = np.split(rng.normal(size=(2 * size + 60, channels)).cumsum(axis=0) + 1e6, [size + 60])
    compared = naive.znorm(query, mode)
    windows = [naive.znorm(window, mode) for window in windows_of(stretch, size)]
    means = np.array([window_paa(compared, window, band, width) for window in windows])
    corners = np.array([window_corners(compared, window, band) if band else 0 for window in windows])
    coarse = np.array([window_paa(compared, window, band, size // 8, 8) for window in windows])
    if band:  # With the first cell of each corner.
        coarse += [sum(cells[0, 0].sum() for cells in corner_excesses(compared, w, band, 4)) for w in windows]
    bounds = np.sqrt(np.maximum(means + corners, coarse))
    assert (bounds <= naive.distances(compared, windows, band)).all()
    assert not band or (bounds > 1.01 * np.sqrt(means)).sum() >= 10  # Or it would pass without corners.

    scanner = scanner_for(size, channels, band, MODES[mode])
    survey = kept_survey(stretch, size, MODES[mode], lambda _: None)
    for threshold in np.r_[bounds, 0.99 * bounds]:
        within(scanner, survey, query, threshold)
        least, most = (bounds > 1.005 * threshold + 0.01).sum(), (bounds > threshold).sum()
        assert least <= scanner.refiner.counters.pruned_paa <= most


@pytest.mark.parametrize("mode", MODES.values())
def test_one_kept_survey_serves_query_after_query(rng, mode):
    size, stretch = 20, rng.normal(size=(2500, 2)).cumsum(axis=0)
    stretch[1500:1600] = stretch[1500]
    stretch[2200:] += 1e7  # The last block cannot be trusted.
    survey, scanner = kept_survey(stretch, size, mode, lambda _: None), scanner_for(size, 2, 3, mode)
    survey.sums[:] = np.nan
    windows = normalized(windows_of(stretch, size), mode)
    for start in 5, 2300, 2040, 1530, 1700:
        distances = naive.dtw_many(windows[start], windows, 3)
        threshold = np.sort(distances)[100]
        found = within(scanner, survey, stretch[start : start + size], threshold)
        assert found.tolist() == np.where(distances <= threshold, distances, -1).tolist()
        assert scanner.refiner.counters.pruned_paa > 0 or start in (1530, 2300)
    assert np.isnan(survey.sums).all()  # Nothing was surveyed again.


def test_a_scanner_follows_a_threshold_that_has_risen(rng):
    """On the scale for the first, the values of windows within the second would not fit 16 bits."""
    stretch = rng.normal(size=(400, 1)).cumsum(axis=0)
    survey, scanner = kept_survey(stretch, 20, NONE, lambda _: None), scanner_for(20, 1, 3, NONE)
    distances = naive.dtw_many(stretch[:20], windows_of(stretch, 20), 3)
    for query, threshold in (stretch[:20], 1.0), (stretch[:0], 1.9), (stretch[:0], 30.0):
        found = within(scanner, survey, query, threshold)
        assert found.tolist() == np.where(distances <= threshold, distances, -1).tolist()
        assert scanner.refiner.probe.focused == threshold
