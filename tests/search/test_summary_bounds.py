"""The value of each bound that a search takes from summaries, seen from outside.

A stage prunes a row from a range search just when its bound is over the radius. So the radius at which
tsdb_io stops counting the row is the bound, as the real search computes it.
"""

import math

import numpy as np
import pytest

from tests.naive import dtw as naive
from tests.naive import summaries
from tests.search.data import last_search

STAGES = "pruned_tree", "pruned_box", "pruned_paa", "pruned_two_pass"
CASES = [  # The query's length, the rows', their channels and the band.
    (12, 12, 1, 2), (24, 24, 1, 0), (24, 24, 1, 6), (32, 32, 2, "itakura"), (40, 47, 1, 3), (47, 40, 3, 2),
    (200, 200, 1, "5%"), (263, 263, 1, 0),
]  # fmt: skip


def measured_bound(con, stage, query, band, ceiling, row=None):
    """The greatest bound up to `stage`, for one row or else for the only page."""
    sql = "SELECT * FROM dtw_range(:query, :radius, 't', :band)" + (
        f" WHERE among = '[{row}]'" if row else ""
    )
    low, high = 0.0, ceiling
    for _ in range(16):
        radius = (low + high) / 2
        con.execute(sql, {"query": query, "radius": radius, "band": band}).fetchall()
        io = last_search(con)
        pruned = any(io[name] for name in STAGES[: STAGES.index(stage) + 1])
        low, high = (radius, high) if pruned else (low, radius)
    return low


def store_page(con, rows):
    """Returns the step of the page's bytes."""
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={rows.shape[2]})")
    con.insert("t", rows)
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    return np.ptp(rows, axis=(0, 1)).max() / 255


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(("size", "length", "channels", "band"), CASES)
def test_the_bounds_of_a_page(con, rng, size, length, channels, band, offset):
    rows = offset + np.linspace(0, 9, length)[:, None] + rng.normal(size=(40, length, channels))
    query = offset + np.linspace(14, -3, size)[:, None] + rng.normal(size=(size, channels))
    step, nearest = store_page(con, rows), naive.dtw_many(query, rows, band).min()

    expected = summaries.tree_mindist(query, rows, band)
    assert 0 < expected <= nearest
    assert measured_bound(con, "pruned_tree", query, band, nearest) == pytest.approx(expected, rel=2e-3)

    expected = summaries.box_mindist(query, rows, band)
    assert 0 < expected <= nearest
    found = measured_bound(con, "pruned_box", query, band, nearest, row=1)
    assert expected - step * math.sqrt(length * channels) <= found <= expected


@pytest.mark.parametrize(("size", "length", "channels", "band"), CASES)
def test_the_bounds_of_a_row(con, rng, size, length, channels, band):
    def wave(count):
        cycles = np.linspace(0, rng.uniform(1, 2 + count / 8), count)[:, None] + rng.random(channels)
        return np.sin(2 * np.pi * cycles) * rng.uniform(0.3, 1)

    # The query swings wider than the rows, which is what the second pass sees and the first does not.
    query, rows = 1.5 * wave(size), np.array([wave(length) for _ in range(40)])
    rows[0, :2] = [[-4], [4]]  # A wide scale, on which no sum saturates.
    # A mean is stored to half a step and widened by as much, in each of the two passes.
    slack = store_page(con, rows) * math.sqrt(length * channels)
    for row in 2, 9, 17, 32, 33, 40:
        series = rows[row - 1]
        distance = naive.dtw(query, series, band)
        paa, two_pass = summaries.lb_paa(query, series, band), summaries.two_pass(query, series, band)
        for stage, expected in ("pruned_paa", paa), ("pruned_two_pass", max(paa, two_pass)):
            assert expected <= distance
            assert expected - slack <= measured_bound(con, stage, query, band, distance, row) <= expected


@pytest.mark.parametrize("end", [slice(4), slice(-4, None)])
@pytest.mark.parametrize("channels", [1, 2])
def test_the_bound_of_each_corner(con, rng, end, channels):
    """Every row lies inside the envelope, so the corner is all that there is."""
    query = np.tile(np.resize([-1.0, 1.0], 16)[:, None], channels)
    rows = np.tile(query, (6, 1, 1))
    rows[:, end] = rng.uniform(-0.5, 0.5, (6, 4, channels))
    step = store_page(con, rows)
    for row, series in enumerate(rows, 1):
        expected = math.sqrt(summaries.corner_excess(query, series, 8))
        found = measured_bound(con, "pruned_paa", query, 8, naive.dtw(query, series, 8), row)
        assert min(expected, 255 * step) - 4 * step <= found <= expected


def test_the_tree_drops_the_pages_whose_boxes_are_too_far(con, rng):
    rows, query = rng.normal(size=(20_000, 20, 1)).cumsum(axis=1), rng.normal(size=20).cumsum()
    store_page(con, rows)
    places = np.array(con.execute("SELECT tsdb_place FROM tsdb_1_rows ORDER BY id").fetchall()).ravel()
    pages = [rows[places // 256 == key] for key in np.unique(places // 256)]
    bounds = np.array([summaries.tree_mindist(query, page, 1) for page in pages])
    for radius in 0.5, 3, 10:
        con.execute("SELECT count(*) FROM dtw_range(?, ?, 't', 1)", [query, radius]).fetchall()
        io = last_search(con)
        assert io["rtree_nodes"] > 1
        assert io["pruned_tree"] == sum(len(page) for page, bound in zip(pages, bounds) if bound > radius) > 0
