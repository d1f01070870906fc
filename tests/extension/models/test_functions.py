import sys

import numpy as np
import pytest

import tsdb
from tests.naive import shapes as naive
from tsdb.mining import shape_search, vector_tasks


def column(con, query, *parameters):
    return [row[0] for row in con.execute(query, parameters)]


def load(con, series, model, **columns):
    channels = np.shape(series)[2] if np.ndim(series) == 3 else 1
    with con:
        con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(label, channels={channels})")
        con.insert("t", series, **columns)
        con.execute(f"CREATE VIRTUAL TABLE m USING {model}")


@pytest.mark.parametrize("channels", [1, 3])
def test_kshape_rows_match_the_stored_centroids(con, rng, channels):
    series = rng.normal(size=(60, 24, channels)).cumsum(axis=1)
    load(con, series, "kshape(t, k=4, max_iter=2)")
    by_hand = """SELECT id, cluster, min(sbd(centroid, series)), sbd_shift(centroid, series)
                 FROM t, kshape_centroids('m') GROUP BY id"""
    assert con.execute("SELECT * FROM m").fetchall() == con.execute(by_hand).fetchall()
    clusters = np.array(column(con, "SELECT cluster FROM m"))
    assert column(con, "SELECT kshape_predict('m', series) FROM t ORDER BY id") == list(clusters)
    assert column(con, "SELECT size FROM kshape_centroids('m')") == list(np.bincount(clusters))
    assert column(con, "SELECT kshape_silhouette('m')") == [pytest.approx(naive.silhouette(series, clusters))]
    con.execute("UPDATE t SET label = (SELECT cluster FROM m WHERE m.id = t.id)")
    assert column(con, "SELECT label FROM t ORDER BY id") == list(clusters)


@pytest.mark.parametrize("k", [2, 3, 6])
def test_repeated_shapes_at_any_scale(con, k):
    series = np.repeat([[0, 1, 2, 3], [3, 0, 3, 0]], 3, axis=0)
    load(con, series, f"kshape(t, k={k})")
    clusters = column(con, "SELECT cluster FROM m")
    assert clusters[0] != clusters[3]
    assert clusters == [clusters[0]] * 3 + [clusters[3]] * 3
    assert sorted(column(con, "SELECT size FROM kshape_centroids('m')")) == [0] * (k - 2) + [3, 3]
    con.execute("UPDATE t SET series = ? WHERE id = 2", [series[1] * 100 + 5])
    con.execute(f"CREATE VIRTUAL TABLE scaled USING kshape(t, k={k})")
    assert column(con, "SELECT cluster FROM scaled") == clusters


def test_flat_rows_take_a_spare_cluster(con):
    load(con, [[1, 1, 1], [0, 1, 5], [2, 2, 2]], "kshape(t, k=2)")
    assert con.execute("SELECT cluster, distance FROM m").fetchall() == [(1, 1), (0, 0), (1, 1)]


def test_the_sampled_silhouette_picks_the_true_k(con, rng):
    load(con, naive.families(rng, 300)[0], "kshape(t, k=1)")
    assert column(con, "SELECT kshape_silhouette('m')") == [None]
    scores = {}
    for k in 2, 3, 4, 6:
        con.execute(f"CREATE VIRTUAL TABLE m{k} USING kshape(t, k={k})")
        scores[k] = column(con, f"SELECT kshape_silhouette('m{k}', 60)")
    assert max(scores, key=scores.get) == 3


@pytest.mark.parametrize(("options", "energy"), [("", 1), (", dims=2", 1), (", energy=0.9, sketch=5", 0.9)])
def test_grail_knn_equals_sorting_by_the_scalar_function(con, rng, monkeypatch, options, energy):
    monkeypatch.setattr(shape_search, "_FIRST_VISIT", 1)
    monkeypatch.setattr("tsdb.store.models._CHUNK_BYTES", 900)
    series = rng.normal(size=(200, 24)).cumsum(axis=1)
    load(con, series[:150], f"grail(t, landmarks=12, gamma=4{options})")
    by_hand = f"""SELECT id, sqrt(2 - 2 * sink(?1, series, 4, {energy})) d FROM t
                  WHERE id % ?3 = 0 ORDER BY d, id LIMIT ?2"""
    evens = tsdb.ids(range(0, 999, 2))

    def check():
        for query, k in (
            (series[0], 3),
            (series[199], 1),
            (series[160], 1000),
            (np.ones(24), 2),
            (series[0], 0),
        ):
            found = con.execute("SELECT * FROM grail_knn(?, ?, 'm')", [query, k]).fetchall()
            assert found == con.execute(by_hand, [query, k, 1]).fetchall()
            found = con.execute("SELECT * FROM grail_knn(?, ?, 'm', ?)", [query, k, evens]).fetchall()
            assert found == con.execute(by_hand, [query, k, 2]).fetchall()
        stored, fresh = zip(*con.execute("SELECT vector, grail_embed('m', series) FROM m JOIN t USING (id)"))
        assert np.array_equal(stored, fresh)

    check()
    con.insert("t", [*series[150:190], series[0]])
    con.execute("UPDATE t SET series = ? WHERE id = 20", [series[199]])
    con.execute("DELETE FROM t WHERE id BETWEEN 30 AND 70")
    check()
    con.execute("INSERT INTO m(m) VALUES ('refresh')")
    assert column(con, "SELECT sum(length(ids)) / 8 FROM tsdb_model_vectors") == [150]
    check()
    con.rollback()
    check()


def test_grail_knn_reads_few_rows(con, rng):
    series = rng.normal(size=(2001, 32)).cumsum(axis=1)
    load(con, series[1:], "grail(t, landmarks=40, gamma=3)")
    assert len(column(con, "SELECT id FROM grail_knn(?, 3, 'm')", series[0])) == 3
    (pruned,) = con.execute("SELECT function, candidates, series_read, bytes_read FROM tsdb_io")
    assert pruned[:2] == ("grail_knn", 2000)
    assert 3 <= pruned[2] < 200
    assert pruned[3] == pruned[2] * 32 * 8


@pytest.fixture
def families(con, rng):
    series, families = naive.families(rng, 90)
    load(con, series, "grail(t)", label=[["spike", 2, 0.5][family] for family in families])
    return families


def test_classify_predicts_the_unlabelled_rows(con, families):
    expected = con.execute("SELECT id, label FROM t WHERE id > 20").fetchall()
    query = "SELECT * FROM grail_classify('m', 'label')"
    assert con.execute(query).fetchall() == []
    con.execute("UPDATE t SET label = NULL WHERE id > 20")
    assert con.execute(query).fetchall() == expected
    con.execute("UPDATE t SET label = NULL WHERE id > 3")
    assert con.execute(query).fetchall()[17:] == expected
    con.execute("UPDATE t SET label = NULL WHERE id > 1")
    assert {label for _, label in con.execute(query)} == {"spike"}
    con.execute("UPDATE t SET label = NULL")
    with pytest.raises(tsdb.DataError, match="label some rows"):
        con.execute(query)


def test_classify_samples_too_many_labels_and_keeps_a_rare_class(con, families, monkeypatch):
    monkeypatch.setattr(vector_tasks, "_TRAINING_VALUES", 400)
    classes = np.repeat([0, 1, 2], [1000, 1, 3000])
    assert list(np.bincount(classes[vector_tasks.training_rows(classes, 10, 0)])) == [10, 1, 30]
    expected = con.execute("SELECT id, label FROM t WHERE id > 60").fetchall()
    con.execute("UPDATE t SET label = NULL WHERE id > 60")
    assert con.execute("SELECT * FROM grail_classify('m', 'label')").fetchall() == expected


def test_cluster_finds_the_families(con, families):
    clusters = column(con, "SELECT cluster FROM grail_cluster('m', 3)")
    assert len(set(zip(clusters, families))) == len(set(clusters)) == 3


def test_samples_cover_the_families_and_have_any_size(con, families):
    query = "SELECT id FROM grail_sample('m', ?)"
    assert sorted(families[np.array(column(con, query, 3)) - 1]) == [0, 1, 2]
    for n in 0, 1, 37, 89, 90, 1000:
        assert len(set(column(con, query, n))) == min(n, 90)


def test_project_is_pca_of_the_vectors(con, families):
    vectors = np.array(column(con, "SELECT vector FROM m"))
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    points = np.array(con.execute("SELECT x, y FROM grail_project('m')").fetchall())
    assert points * np.sign(points[0]) == pytest.approx((left * sizes * np.sign(left[0]))[:, :2], abs=1e-8)


@pytest.mark.parametrize("series", [[[1, 2, 4]], [[1, 2, 4]] * 5, [[3, 3, 3]] * 5, [[7]] * 2])
def test_grail_on_a_single_shape_and_then_on_no_rows(con, series):
    load(con, series, "grail(t, dims=2)")
    for table in "m", "grail_project('m')", "grail_cluster('m', 1)", "grail_sample('m', 9)":
        rows = con.execute(f"SELECT * FROM {table}").fetchall()
        assert len(rows) == len(series)
        assert all(np.isfinite(value).all() for row in rows for value in row)
    con.execute("DELETE FROM t")
    for table in "m", "grail_project('m')", "grail_sample('m', 9)", f"grail_knn('{series[0]}', 1, 'm')":
        assert con.execute(f"SELECT * FROM {table}").fetchall() == []


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT kshape_predict('m', '[1,2,3]')", "needs a kshape model"),
        ("SELECT grail_embed('x', '[1,2,3]')", "no such model: 'x'; there are 'm'"),
        ("SELECT grail_embed('m', '[1,2]')", "ts_resample"),
        ("SELECT * FROM grail_knn('[1,2,3]', -1, 'm')", "k must be"),
        ("SELECT * FROM grail_classify('m', 'colour')", "no column 'colour'"),
        ("SELECT * FROM grail_cluster('m', 3)", "there are 2"),
        ("SELECT * FROM grail_cluster('m', 2)", r"sqlite-tsdb\[sklearn\]"),
    ],
)
def test_bad_calls(con, monkeypatch, query, message):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    load(con, [[1, 2, 4], [3, 0, 1]], "grail(t)")
    with pytest.raises(tsdb.DatabaseError, match=message):
        con.execute(query).fetchall()
