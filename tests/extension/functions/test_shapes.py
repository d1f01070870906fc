import numpy as np
import pytest

import tsdb
from tests.naive import shapes as naive

X, Y, W = [-1, -1, 2, 1, -1], [2, 1, -1, -1, -1], [-1, 0, 3, -1, -1]


def value(con, expression, *parameters):
    return con.execute(f"SELECT {expression}", parameters).fetchone()[0]


def test_worked_examples(con):
    assert value(con, "sbd(?, ?)", X, Y) == pytest.approx(0.25)
    assert value(con, "sbd(?, ?)", X, W) == pytest.approx(0.28557, abs=1e-5)
    assert value(con, "sbd(?, ?)", X, X) == 0
    assert value(con, "sbd_shift(?, ?)", X, Y) == 2
    assert value(con, "sbd_align(?, ?)", X, Y) == pytest.approx(np.array([0, 0, 2, 1, -1]) / np.std(Y))
    assert value(con, "sbd_align(?, ?)", Y, X) == pytest.approx(np.array([2, 1, -1, 0, 0]) / np.std(X))
    assert value(con, "sink(?, ?, 1)", X, Y) == pytest.approx(0.958573, abs=1e-6)
    assert value(con, "sink(?, ?, 5, NULL)", X, W) == pytest.approx(0.355299, abs=1e-6)


def test_flat_series_are_at_distance_one_from_anything(con):
    flat = [0.1] * 5
    for a, b in (flat, X), (X, flat), (flat, flat):
        assert con.execute("SELECT sbd(?1, ?2), sbd_shift(?1, ?2)", [a, b]).fetchone() == (1, 0)
        assert value(con, "sink(?, ?, 5)", a, b) == pytest.approx(naive.sink(a, b, 5))


@pytest.mark.parametrize("gamma", [1e-9, 400, 1000, 1e9])
def test_sink_does_not_overflow(con, rng, gamma):
    x, y = rng.normal(size=(2, 5000)).cumsum(axis=1)
    assert value(con, "sink(?1, ?1, ?2)", x, gamma) == 1
    assert 0 <= value(con, "sink(?, ?, ?)", x, y, gamma) <= 1


def test_null_gives_null(con):
    row = con.execute(
        "SELECT sbd(NULL, ?1), sbd_shift(?1, NULL), sbd_align(NULL, ?1), sink(?1, ?1, NULL)", [X]
    )
    assert row.fetchone() == (None,) * 4


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("sbd('[1,2,3]', '[1,2]')", tsdb.DataError, "ts_resample"),
        ("sink('[1,2]', '[[1,2],[3,4]]', 1)", tsdb.DataError, "channels differ"),
        ("sbd('[1,2]', '[1,NaN]')", tsdb.DataError, "second series has NaN .* position 1"),
        ("sink('[1,2]', '[1,2]', 0)", tsdb.ProgrammingError, "gamma"),
        ("sink('[1,2]', '[1,2]', 1, 90)", tsdb.ProgrammingError, "energy"),
    ],
)
def test_bad_arguments(con, expression, error, message):
    with pytest.raises(error, match=message):
        value(con, expression)


@pytest.mark.parametrize(("dtype", "channels"), [("float64", 1), ("float32", 2)])
def test_sbd_knn_equals_sorting_by_the_scalar_function(con, rng, monkeypatch, dtype, channels):
    monkeypatch.setattr("tsdb.mining.population._BLOCK_VALUES", 1000)
    series = rng.normal(size=(150, 20, channels)).cumsum(axis=1)
    series[100:110], series[110] = series[:10], 3.0
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(dtype={dtype}, channels={channels})")
    con.insert("t", series)
    con.execute("DELETE FROM t WHERE id % 11 = 0")
    by_hand = (
        "SELECT id, sbd(?1, series) d, sbd_shift(?1, series) FROM t WHERE id % ?3 = 0 ORDER BY d, id LIMIT ?2"
    )
    for query, k in (series[3], 7), (series[110], 4), (series[0][::-1], 10**12), (series[0], 0):
        found = con.execute("SELECT * FROM sbd_knn(?, ?)", [query, k]).fetchall()
        assert found == con.execute(by_hand, [query, k, 1]).fetchall()
        found = con.execute(
            "SELECT * FROM sbd_knn(?, ?, 't', ?)", [query, k, tsdb.ids(range(0, 999, 2))]
        ).fetchall()
        assert found == con.execute(by_hand, [query, k, 2]).fetchall()


def test_sbd_knn_sees_each_current_row_once_wherever_it_is_stored(con, rng, monkeypatch):
    monkeypatch.setattr("tsdb.store.sweep._PAGES_AT_ONCE", 2)
    series = rng.normal(size=(1500, 8))
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", series)
    con.insert("t", [series[0, :3], series[1, :5]], ids=[-1, -2])
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    con.append("t", -1, series[0, 3:])
    con.execute("DELETE FROM t WHERE id % 7 = 0 OR id = -2")
    con.execute("UPDATE t SET series = ? WHERE id = 5", [series[9]])
    con.execute("UPDATE t SET id = 9999 WHERE id = 6")
    found = con.execute("SELECT id, distance FROM sbd_knn(?, 9999)", [series[0]]).fetchall()
    assert found == con.execute("SELECT id, sbd(?, series) d FROM t ORDER BY d, id", [series[0]]).fetchall()


def test_sbd_knn_on_no_rows_and_on_unequal_lengths(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    assert con.execute("SELECT * FROM sbd_knn(?, 3)", [X]).fetchall() == []
    con.insert("t", [Y, [1, 2, 3]])
    assert con.execute("SELECT * FROM sbd_knn(NULL, 3)").fetchall() == []
    assert con.execute("SELECT id, shift FROM sbd_knn(?, 3, 't', '[1]')", [X]).fetchall() == [(1, 2)]
    for among in "", ", 't', '[2]'":
        with pytest.raises(tsdb.DataError, match="ts_resample"):
            con.execute(f"SELECT * FROM sbd_knn(?, 3{among})", [X]).fetchall()
