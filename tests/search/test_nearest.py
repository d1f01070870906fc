import gc
import weakref

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.search.data import last_search
from tests.search.differential import check_counters, check_every_way


@pytest.mark.parametrize(("length", "size"), [(200, 200), (131, 90), (70, 260)])
def test_queries_longer_and_shorter_than_the_rows(con, rng, length, size):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize=zscore)")
    batch = rng.normal(size=(600, length)).cumsum(axis=1)
    rows = dict(zip(con.insert("t", batch).tolist(), batch))
    check_every_way(con, rng, rows, rng.normal(size=size).cumsum(), "5%", "zscore")


def sorted_by_dtw(con, query, band):
    """For series too long for the oracle, which test_distances.py holds dtw() to."""
    return con.execute("SELECT id, dtw(?, series, ?) AS d FROM t ORDER BY d, id", [query, band]).fetchall()


@pytest.mark.parametrize("noise", [1e-7, 1e-4, 1e-2, 3])
@pytest.mark.parametrize(("length", "dtype"), [(37, "float32"), (256, "float64"), (5000, "float32")])
def test_rounding_to_16_bits_loses_no_near_tie(con, rng, noise, length, dtype):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(dtype={dtype})")
    query, *batch = rng.normal(size=length).cumsum() + noise * rng.normal(size=(150, length))
    con.insert("t", batch)
    assert (
        con.execute("SELECT * FROM dtw_knn(?, 4, 't', 9)", [query]).fetchall()
        == sorted_by_dtw(con, query, 9)[:4]
    )


@pytest.mark.parametrize("end", [slice(6), slice(-6, None)])
@pytest.mark.parametrize(("length", "channels"), [(16, 1), (45, 2), (128, 1)])
def test_corners_prune_rows_that_envelopes_cannot(con, rng, end, length, channels):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels})")
    batch = np.tile(np.resize([-1.0, 1.0], length)[:, None], (3001, 1, channels))
    batch[:, end] = rng.uniform(-1, 1, (3001, 6, channels))
    con.insert("t", batch[1:])
    found = con.execute("SELECT * FROM dtw_knn(?, 2, 't', 8)", [batch[0]]).fetchall()
    assert last_search(con)["series_read"] < 2000
    assert found == sorted_by_dtw(con, batch[0], 8)[:2]


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Enough pages for a tree of two levels, and for threads."""
    batch = np.random.default_rng(1).normal(size=(40_000, 32)).cumsum(axis=1)
    con = tsdb.connect(tmp_path_factory.mktemp("walks") / "walks.db", threads=3)
    with con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", batch)
    yield con, batch
    con.close()


@pytest.mark.parametrize("band", [0, 3, "itakura", "full"])
def test_the_tree_prunes_and_the_counters_add_up(walks, rng, band):
    con, batch = walks
    query = rng.normal(size=32).cumsum()
    distances = naive.dtw_many(query, batch[:, :, None], band)
    best = np.argsort(distances)[:5]
    for strategy in "scan", "index":
        found = con.execute("SELECT * FROM dtw_knn(?, 5, 't', ?) WHERE strategy = ?", [query, band, strategy])
        assert found.fetchall() == list(zip((best + 1).tolist(), distances[best].tolist()))
        check_counters(con)
        io = last_search(con)
        assert io["candidates"] == len(batch)
        if strategy == "scan":
            assert (io["series_read"], io["rtree_nodes"]) == (len(batch), 0)
            assert (
                batch.nbytes <= io["bytes_read"] <= 1.3 * batch.nbytes
            )  # With headers, in whole disk pages.
    assert io["rtree_nodes"] >= 2
    assert io["pruned_tree"] > 0
    assert io["series_read"] < len(batch) / 4


@pytest.mark.parametrize("k", [1, 64, 100, 128])
def test_every_stage_prunes_at_a_small_k_or_a_large_one(walks, rng, k):
    con, batch = walks
    query = np.linspace(0, 12, 32) + rng.normal(size=32).cumsum()
    found = con.execute("SELECT distance FROM dtw_knn(?, ?, 't', 3)", [query, k]).fetchall()
    assert np.array_equal(np.ravel(found), np.sort(naive.dtw_many(query, batch[:, :, None], 3))[:k])
    check_counters(con)
    pruned = {name: count for name, count in last_search(con).items() if name.startswith("pruned")}
    del pruned["pruned_box"]  # At this length the page's box is no finer than the tree's.
    assert len(pruned) == 5
    assert all(pruned.values()), pruned


def test_summaries_are_mostly_left_unread_where_they_prune_nothing(con, rng):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", rng.normal(size=(64 * 256, 16)))
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    reads = []
    for strategy in "scan", "index":
        sql = "SELECT count(*) FROM dtw_range(?, 1e9, 't', 0) WHERE strategy = ?"
        assert con.execute(sql, [np.zeros(16), strategy]).fetchall() == [(64 * 256,)]
        reads.append(last_search(con)["pages_read"])
    assert 64 // 16 <= reads[1] - reads[0] < 64 // 2


def test_an_index_goes_with_its_collection(con, rng):
    from tsdb.search.index_cache import Index

    def count_indexes():
        gc.collect()
        return sum(type(thing) is Index for thing in gc.get_objects())

    before = count_indexes()
    with con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", rows := rng.normal(size=(50, 8)))
    con.knn("t", rows, 1)
    assert count_indexes() == before + 1
    with con:
        con.execute("DROP TABLE t")
    assert count_indexes() == before


def test_a_batch_equals_its_queries_one_by_one(walks, rng):
    con, _ = walks
    queries = [rng.normal(size=rng.integers(25, 40)).cumsum() for _ in range(20)]
    ids, distances = con.knn("t", queries, 4, "10%")
    for query, *answer in zip(queries, ids.tolist(), distances.tolist()):
        assert con.execute("SELECT * FROM dtw_knn(?, 4, 't', '10%')", [query]).fetchall() == list(
            zip(*answer)
        )


def test_rows_too_long_for_pages_are_searched_too(con, rng):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=2)")
    batch = list(rng.normal(size=(5, 33_000)).cumsum(axis=1))
    con.insert("t", [*batch, batch[0][:32_700]])
    query = batch[0] + 0.1
    expected = con.execute("SELECT id, dtw(?, series, 2) AS d FROM t ORDER BY d LIMIT 3", [query]).fetchall()
    assert {1, 6} <= {row for row, _ in expected}
    assert con.execute("SELECT * FROM dtw_knn(?, 3)", [query]).fetchall() == expected


def test_recordings_join_many_matches_without_a_sort_for_each(con, rng, monkeypatch):
    from tsdb.search import nearest

    sorts, ranked = [], nearest.ranked
    monkeypatch.setattr(nearest, "ranked", lambda *found: sorts.append(1) or ranked(*found))
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", [*rng.normal(size=(100, 2)) * 200, *rng.normal(size=(17, 33_000))])
    expected = con.execute("SELECT id, dtw('[1,2]', series) AS d FROM t ORDER BY d, id").fetchall()
    for k in 60, 200:
        sorts.clear()
        assert con.execute("SELECT * FROM dtw_knn('[1,2]', ?)", [k]).fetchall() == expected[:k]
        check_counters(con)
        assert len(sorts) == 1


def test_a_large_batch_is_not_kept_after_its_search(con, rng):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=0)")
    con.insert("t", rng.normal(size=(5, 64)))
    queries = rng.normal(size=(1000, 64))
    kept = weakref.ref(queries)
    con.knn("t", queries, 1)
    del queries
    gc.collect()
    assert kept() is None
