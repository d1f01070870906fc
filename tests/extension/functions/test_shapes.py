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
def test_sbd_knn_equals_sorting_by_the_scalar_function(con, rng, dtype, channels):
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


def test_sbd_knn_and_models_see_each_current_row_once_wherever_it_is_stored(con, rng, monkeypatch):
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
    con.execute("CREATE VIRTUAL TABLE m USING kshape(t, k=3, max_iter=1)")
    sizes = con.execute("SELECT cluster, size FROM kshape_centroids('m')").fetchall()
    assert sizes == con.execute("SELECT cluster, count(*) FROM m GROUP BY 1").fetchall()


def awkward_rows(rng, count, length, channels):
    """Shifted copies of a few shapes, at all levels and scales, with flat and faint channels."""
    shapes = rng.normal(size=(5, 2 * length, channels)).cumsum(axis=1)
    shapes[0], shapes[1] = np.diff(shapes[0], axis=0, prepend=0), np.eye(2 * length)[length, :, None]
    starts, kinds = rng.integers(length, size=count), rng.integers(5, size=count)
    rows = shapes[kinds[:, None], starts[:, None] + np.arange(length)]
    rows += rng.normal(size=rows.shape) * rng.choice([0, 0.01, 0.3], (count, 1, 1))
    if rng.random() < 0.5:
        rows *= rng.choice([0, 1e-310, 3e-301, 1e-3, 1, 1, 1, 50], (count, 1, channels))
    return rows + rng.choice([0, 1e9, 30]) * rng.integers(2, size=(count, 1, 1))


@pytest.mark.parametrize("seed", range(18))
def test_sbd_knn_keeps_its_bits_however_it_prunes(con, seed):
    rng, normalize = np.random.default_rng(seed), ["none", "zscore", "shared"][seed % 3]
    length, channels = rng.choice([2, 7, 50, 129, 256, 300, 1100]), rng.choice([1, 1, 3])
    rows = awkward_rows(rng, 603, length, channels)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels}, normalize={normalize})")
    con.insert("t", [*rows[3:], rows[0, : length - length // 9], np.r_[rows[0], rows[1]]])
    con.execute("DELETE FROM t WHERE id > 600")  # They leave pages of other lengths.
    by_hand = "SELECT id, sbd(?1, series) d, sbd_shift(?1, series) FROM t ORDER BY d, id LIMIT ?2"
    for query, k in (rows[0], 1), (rows[1], 10), (rows[9], 200):
        found = con.execute("SELECT * FROM sbd_knn(?, ?)", [query, k]).fetchall()
        assert found == con.execute(by_hand, [query, k]).fetchall()


@pytest.mark.parametrize(("normalize", "channels"), [("none", 1), ("zscore", 1), ("shared", 2)])
def test_sbd_knn_reads_few_rows(con, rng, normalize, channels):
    rows = rng.normal(size=(4000, 128, channels)).cumsum(axis=1)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels}, normalize={normalize})")
    con.insert("t", rows)
    con.execute("SELECT * FROM sbd_knn(?, 3)", [rows[0]]).fetchall()
    sql = "SELECT candidates, series_read, pruned_paa, pruned_two_pass FROM tsdb_io"
    candidates, read, coarsely, finely = con.execute(sql).fetchone()
    assert candidates == read + coarsely + finely == 4000
    assert read < 120 and finely > 0


def test_sbd_knn_of_rows_too_long_for_pages(con, rng):
    rows = rng.normal(size=(3, 40_000)).cumsum(axis=1)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", rows)
    by_hand = "SELECT id, sbd(?1, series) d, sbd_shift(?1, series) FROM t ORDER BY d LIMIT 2"
    found = con.execute("SELECT * FROM sbd_knn(?, 2)", [rows[1]]).fetchall()
    assert found == con.execute(by_hand, [rows[1]]).fetchall()


def test_sbd_knn_on_no_rows_and_on_unequal_lengths(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    assert con.execute("SELECT * FROM sbd_knn(?, 3)", [X]).fetchall() == []
    con.insert("t", [Y, [1, 2, 3]])
    assert con.execute("SELECT * FROM sbd_knn(NULL, 3)").fetchall() == []
    assert con.execute("SELECT id, shift FROM sbd_knn(?, 3, 't', '[1]')", [X]).fetchall() == [(1, 2)]
    for among in "", ", 't', '[2]'":
        with pytest.raises(tsdb.DataError, match="ts_resample"):
            con.execute(f"SELECT * FROM sbd_knn(?, 3{among})", [X]).fetchall()
