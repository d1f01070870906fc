"""Series long enough for DTW in lanes to go through many stages, and to drop columns at both ends."""

import numpy as np
import pytest

from tests.search.test_nearest import sorted_by_dtw

BANDS = ["full", 40, 5, "itakura:3"]


@pytest.mark.parametrize("band", BANDS)
@pytest.mark.parametrize(("length", "channels"), [(160, 1), (99, 1), (75, 2)])
@pytest.mark.parametrize("kind", ["noise", "waves"])
def test_no_live_cell_is_dropped(con, rng, kind, length, channels, band):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels})")
    batch = rng.normal(size=(700, length, channels))
    if kind == "waves":  # Each at its own wandering pace, so that good paths stray far from the diagonal.
        pace = rng.gamma(0.3, size=(700, length, 1)).cumsum(axis=1)
        batch = np.sin(20 * pace / pace[:, -1:]) + 0.05 * batch
    con.insert("t", batch[2:])
    for query in batch[0], batch[1, : length if band == "itakura:3" else 60]:
        expected = sorted_by_dtw(con, query, band)
        for k in 1, 9, 200:
            found = con.execute("SELECT * FROM dtw_knn(?, ?, 't', ?)", [query, k, band])
            assert found.fetchall() == expected[:k]


@pytest.mark.parametrize("level", [0, 5, 300, 40_000, 3e7, 1e12])
@pytest.mark.parametrize(("digits", "dtype"), [(0, "float32"), (3, "float32"), (3, "float64")])
@pytest.mark.parametrize("mode", ["none", "zscore"])
def test_reading_decimals_as_counts_loses_no_near_tie(con, rng, mode, digits, dtype, level):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(dtype={dtype}, normalize={mode})")
    counts = rng.integers(1, 30, 50) + (rng.random((300, 50)) < 0.02)
    batch = np.round(level + counts / 10**digits, digits).astype(dtype)
    con.insert("t", batch)
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    pair = "?, series" if mode == "none" else "ts_znorm(?), ts_znorm(series)"
    expected = con.execute(f"SELECT id, dtw({pair}, 2) AS d FROM t ORDER BY d, id", [batch[0]]).fetchall()
    for radius in 0.0, expected[150][1]:
        found = con.execute("SELECT * FROM dtw_range(?, ?, 't', 2)", [batch[0], radius]).fetchall()
        assert found == [match for match in expected if match[1] <= radius]
