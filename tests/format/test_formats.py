"""A database of every format opens whole, answers rightly and can be changed."""

from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.format.contents import (
    APPENDED,
    COLLECTIONS,
    DELETED,
    FOLDER,
    MONTHS,
    READINGS,
    THIRDS,
    copy_of,
    walk,
)
from tests.naive import dtw as naive
from tests.search.data import as_compared, last_search
from tsdb.mining.kinds import KINDS


def rewritten(path):
    with closing(tsdb.connect(path)) as con, con:
        con.execute("UPDATE plain SET kind = kind WHERE id = 1")


def backed_up(path):
    with closing(tsdb.connect(path)) as con:
        con.backup(copy := path.with_name("copy.db"))
    return copy


def optimized(path):
    with closing(tsdb.connect(path)) as con:
        con.optimize()


@pytest.fixture(params=sorted(file.stem for file in FOLDER.glob("*.tsdb")))
def version(request):
    return request.param


@pytest.fixture(params=[lambda path: None, rewritten, backed_up, optimized])
def stored(request, version, path):
    copy_of(version, path)
    con = tsdb.connect(request.param(path) or path)
    yield con
    assert con.execute("SELECT * FROM tsdb_check").fetchall() == []
    con.close()


def rows_of(collection):
    _, packed, buffered = COLLECTIONS[collection]
    rows = {row: series for row, series in enumerate(packed + buffered, 1) if row != DELETED}
    if collection == "sensors":
        rows[1] = np.concatenate([rows[1], APPENDED])
    return rows


def test_every_value_reads_back(stored):
    for collection in COLLECTIONS:
        found = stored.execute(f"SELECT id, series FROM {collection}")
        expected = {row: series.ravel().tolist() for row, series in rows_of(collection).items()}
        assert {row: series.ravel().tolist() for row, series in found} == expected
    assert stored.execute("SELECT id, kind FROM plain WHERE name = 'row 200'").fetchall() == [(200, 2)]


@pytest.mark.parametrize(
    ("collection", "mode", "band"),
    [("plain", "none", "full"), ("shapes", "zscore", "itakura"), ("gestures", "shared", "10%")],
)
def test_searches_use_the_stored_pages_and_settings(stored, collection, mode, band):
    rows = rows_of(collection)
    query = walk(1000, *rows[1].shape)
    found = stored.execute("SELECT id, distance FROM dtw_knn(?, 5, ?)", [query, collection]).fetchall()
    assert last_search(stored)["rtree_nodes"]
    compared = {row: as_compared(stored, series, mode) for row, series in rows.items()}
    assert found == naive.nearest(as_compared(stored, query, mode), compared, band)[:5]


def test_a_recording_keeps_its_times(stored):
    sql = "SELECT id, start, distance, start_time FROM dtw_find(?, 1, 'sensors')"
    query = rows_of("sensors")[1][33_960:]
    assert stored.execute(sql, [query]).fetchall() == [(1, 33_960, 0, "2024-03-04 04:43:00")]


def test_models_give_what_they_gave_when_fitted(stored, request):
    ids, clusters, vectors = zip(*stored.execute("SELECT * FROM fitted ORDER BY id"))
    assert ids == tuple(rows_of("shapes"))
    if request.node.callspec.params["stored"] in (backed_up, optimized):
        # The deleted row was one of three behind a landmark, so these derive the vectors again.
        vectors = [vector for (vector,) in stored.execute("SELECT vector FROM vectors ORDER BY id")]
    for sql in (
        "SELECT cluster, vector FROM clusters JOIN vectors USING (id) ORDER BY id",
        "SELECT kshape_predict('clusters', series), grail_embed('vectors', series) FROM shapes ORDER BY id",
    ):
        found_clusters, found_vectors = zip(*stored.execute(sql))
        assert found_clusters == clusters
        np.testing.assert_allclose(found_vectors, vectors, atol=1e-5)


@pytest.mark.parametrize("version", ["2", "2-single"])
def test_what_format_2_added(version, path):
    copy_of(version, path)
    with closing(tsdb.connect(path, single_file=version == "2-single")) as con:

        def rows(sql, *values):
            return con.execute(sql, values).fetchall()

        catalog = con._guard.session.catalog
        for name, narrow in ("plain", 1), ("thirds", 0):
            pages = catalog.collection(name).pages
            assert {pages[key].form.plan.narrow for key, *_ in pages.values()} == {narrow}
        for name, narrow in ("sensors", 0), ("thirds", 1):
            chunks = catalog.collection(name).tables.chunks
            assert rows(f"SELECT DISTINCT narrow FROM {chunks} WHERE key NOT NULL") == [(narrow,)]
        assert [row.ravel().tolist() for row in con.arrays("thirds")[1]] == [
            t.ravel().tolist() for t in THIRDS
        ]
        assert rows("SELECT id FROM tsdb_view_thirds JOIN thirds USING (id, note)") == [(2,)]

        assert rows("SELECT last_time FROM meters WHERE name = 'monthly'") == [(f"{MONTHS[-1].item()}",)]
        assert rows(f"SELECT 1 FROM {catalog.collection('meters').tables.named('ledger')}")
        before = con.arrays("meters")
        for name, (times, values) in READINGS.items():  # Only the ledger can tell that these are known.
            con.add_readings("meters", times, values, name=name)
            with pytest.raises(tsdb.DataError):
                con.add_readings("meters", times[3:5], values[3:5] + 1, name=name)
        np.testing.assert_equal(con.arrays("meters"), before)

        fitted = rows("SELECT * FROM warped_fitted ORDER BY id")
        np.testing.assert_allclose(rows("SELECT * FROM warped ORDER BY id"), fitted)
        predicted = rows("SELECT id, dtw_kmeans_predict('warped', series) FROM gestures ORDER BY id")
        assert predicted == [row[:2] for row in fitted]
        assert {kind for (kind,) in rows("SELECT kind FROM tsdb_models")} == set(KINDS)


def test_it_can_be_changed(stored):
    with stored:
        assert stored.insert("plain", [walk(500, 24) + 0.1], name="new").tolist() == [302]
        with pytest.raises(tsdb.IntegrityError):
            stored.insert("plain", [walk(501, 24)], name="row 1")
    stored.optimize()
    assert stored.execute("SELECT * FROM dtw_knn(?, 1, 'plain')", [walk(500, 24) + 0.1]).fetchall() == [
        (302, 0)
    ]
