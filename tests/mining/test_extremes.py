"""Magnitudes at the ends of float64's range, and work that must stay stoppable."""

import tracemalloc

import numpy as np
import pytest

import tsdb
from tests.naive import outliers as naive
from tsdb.mining.outliers import moments


def collection(con, X):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", X)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-1040, 2.0**-1074])
def test_a_faint_series_has_the_shape_of_a_strong_one(con, rng, scale):
    a, b = rng.integers(0, 9, (2, 23, 2)).astype(float)
    query = "SELECT sbd(?1, ?2), sbd(?1, ?1), sink(?1, ?2, 5), ts_json(sbd_align(?2, ?1)) ->> '$[11][0]'"
    expected = con.execute(query, [a, b]).fetchone()
    for faint in a * scale, a * [scale, 1]:
        assert con.execute(query, [faint, b]).fetchone() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("model", ["kshape(t, k=5)", "grail(t)"])
def test_a_fit_ends_on_the_tail_of_a_pulse(con, model):
    collection(con, np.exp(-(((np.arange(4000) - 500) / 30) ** 2)).reshape(-1, 50))
    reports = iter(range(5000))
    con.on_progress(lambda *_: next(reports))
    con.execute(f"CREATE VIRTUAL TABLE m USING {model}")
    assert len(con.execute("SELECT * FROM m").fetchall()) == 80


@pytest.mark.parametrize(("method", "neighbors"), [("exact", None), ("knn", 10)])
@pytest.mark.parametrize("scale", [1e-100, 1e-60, 1e60, 1e100, 1e149])
def test_ordinary_rows_are_scored_among_a_majority_of_extreme_ones(con, rng, scale, method, neighbors):
    X = rng.normal(size=(40, 4))
    X[12:] *= scale
    collection(con, X)
    scores = dict(con.execute("SELECT * FROM abod_outliers(NULL, 't', ?)", [method]))
    expected = [naive.abof(row, X, True, neighbors) for row in X[:12]]
    np.testing.assert_allclose([scores[row] for row in range(1, 13)], expected, rtol=1e-6, atol=1e-25)


def test_fastabod_stops_within_a_leaf(path, rng, monkeypatch):
    con, calls, scores_among = tsdb.connect(path, threads=1), [], moments.scores_among
    collection(con, rng.normal(size=(400, 4)))
    monkeypatch.setattr(
        moments, "scores_among", lambda *given: calls.append(con.interrupt()) or scores_among(*given)
    )
    with pytest.raises(tsdb.OperationalError, match="interrupted"):
        con.execute("SELECT * FROM abod_outliers(1, 't', 'knn') WHERE neighbors = 399")
    assert len(calls) == 1
    con.close()


@pytest.mark.parametrize(
    "form", [lambda items: items, lambda items: [items], lambda items: repr(items).replace("'", '"')]
)
def test_text_among_numbers_is_refused_in_linear_memory(con, form):
    value = form([0] * 5000 + ["a" * 5000])
    tracemalloc.start()
    try:
        with pytest.raises(tsdb.DataError, match="not text"):
            con.execute("SELECT ts(?)", [value])
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
