"""One cluster of two executor processes serves every test here."""

from contextlib import closing
from datetime import UTC, datetime

import apsw
import numpy as np
import pytest

import tsdb

pytest.importorskip("pyspark", reason="Spark is not tested: pip install -e '.[spark]', with Java 17 or later")

from tools import local_cluster
from tsdb import spark as on_spark

pytestmark = [pytest.mark.spark, pytest.mark.xdist_group("spark")]

SERIES = np.random.default_rng(0).normal(size=(700, 32)).cumsum(axis=1)
SERIES[650:] = SERIES[:50]  # Ties, which ids must break.
IDS = np.arange(700) * 3 - 100


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    session = local_cluster.start(tmp_path_factory.mktemp("spark"))
    session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 60)
    yield session
    session.stop()


@pytest.fixture(scope="module")
def frame(spark):
    rows = [(id, series, f"n{id}") for id, series in zip(IDS.tolist(), SERIES.tolist())]
    return spark.createDataFrame(rows, "id long, series array<double>, name string").cache()


@pytest.fixture
def local(con):
    with con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize='zscore')")
        con.insert("t", SERIES, IDS)
    return con


def failing_once(frame, marker):
    """The frame, except that the first task to read all of its partition 1 then dies."""

    def relay(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 1 and marker.exists():
            marker.unlink()
            raise RuntimeError("failing on purpose")

    return frame.mapInArrow(relay, frame.schema)


def test_kshape_equals_the_local_fit_whatever_the_partitions_or_failures(frame, local, tmp_path):
    local.execute("CREATE VIRTUAL TABLE m USING kshape(t, k=4, max_iter=4, seed=7)")
    expected = on_spark.load_model(local, "m").fit
    (marker := tmp_path / "fail").touch()
    sparse = frame.repartition(7, frame.id % 2)  # Most partitions are empty, and results merge among them.
    for divided in failing_once(frame, marker), sparse:
        model = on_spark.fit_kshape(divided, 4, max_iter=4, seed=7)
        assert np.array_equal(model.fit.centroids, expected.centroids)
        assert model.fit.inertia == expected.inertia
    assert not marker.exists()

    model.save(local, "from spark")
    rows = local.execute("SELECT * FROM m").fetchall()
    assert local.execute('SELECT * FROM "from spark"').fetchall() == rows
    assert sorted(model.transform(frame).drop("series", "name").collect()) == rows
    for taken in "m", "t":
        with pytest.raises(tsdb.OperationalError, match="already exists"):
            model.save(local, taken)
    assert local.execute("SELECT count(*) FROM tsdb_models").fetchone() == (2,)


def test_grail_agrees_with_the_local_fit_and_moves_both_ways(frame, local, monkeypatch):
    local.execute("CREATE VIRTUAL TABLE g USING grail(t, landmarks=5)")
    expected = np.array([vector for (vector,) in local.execute("SELECT vector FROM g")])
    embedded = on_spark.load_model(local, "g").transform(frame, prefix="g_").orderBy("id").collect()
    assert np.array_equal([row.g_vector for row in embedded], expected)
    assert embedded[0].name == "n-100"

    monkeypatch.setattr("tsdb.spark.population._FAN_IN", 2)  # So three partitions are many.
    on_spark.fit_grail(frame.repartition(3), landmarks=5).save(local, "s", "t")
    assert np.array([vector for (vector,) in local.execute("SELECT vector FROM s")]) == pytest.approx(
        expected, abs=1e-9
    )
    assert local.execute("SELECT * FROM grail_knn(?, 1, 's')", [SERIES[60]]).fetchall() == [(IDS[60], 0)]


def test_channels_float32_and_no_ids(spark):
    series = SERIES[:20].reshape(20, 16, 2).astype(np.float32)
    frame = spark.createDataFrame([(row,) for row in series.tolist()], "`x.y` array<array<float>>")
    model = on_spark.fit_kshape(frame, 2, series="x.y", id=None, max_iter=1)
    with closing(tsdb.connect(":memory:")) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(channels=2)")
        model.save(con, "m")
        con.insert("t", series)
        expected = con.execute("SELECT cluster, distance, shift FROM m").fetchall()
    assert [row[1:] for row in model.transform(frame, "x.y").collect()] == expected


def test_shards_give_the_exact_neighbours_and_a_retry_duplicates_nothing(spark, frame, local, tmp_path):
    folder, marker = tmp_path / "shards", tmp_path / "fail"
    marker.touch()
    paths = on_spark.write_shards(failing_once(frame, marker), folder, "t", normalize="zscore")
    assert not marker.exists()
    assert sorted(folder.glob("*.db")) == paths
    stored = []
    for path in paths:
        with closing(tsdb.connect(path, readonly=True)) as shard:
            stored += shard.execute("SELECT id, name FROM t").fetchall()
    assert sorted(stored) == [(id, f"n{id}") for id in IDS]
    for k, band in (5, 3), (1000, None):
        found = on_spark.dtw_knn(spark, folder, SERIES[:3], k, band)
        assert np.array_equal(found, local.knn("t", SERIES[:3], k, band))

    with pytest.raises(tsdb.ProgrammingError, match="overwrite"):
        on_spark.write_shards(frame, folder)
    ragged = [(1, [1, 2, 3], True), (2, [5, 5], None)]
    ragged = spark.createDataFrame(ragged, "id int, series array<int>, `a.b` boolean").coalesce(1)
    with pytest.raises(tsdb.DataError):
        on_spark.write_shards(ragged, folder, overwrite=True, length=3)
    assert sorted(folder.glob("*.db")) == paths
    (unfinished := folder / "shard-of-another-job.db").touch()
    [replacement] = on_spark.write_shards(ragged, folder, overwrite=True)
    with closing(apsw.Connection(str(replacement))) as holder:
        holder.execute("BEGIN EXCLUSIVE")  # A search that asked for any lock would be refused.
        assert np.array_equal(on_spark.dtw_knn(spark, folder, [[5, 5, 5]], 1), [[[2]], [[0]]])
    assert set(folder.iterdir()) == {replacement, unfinished, folder / "shards.json"}
    with pytest.raises(tsdb.ProgrammingError, match="10%"):
        on_spark.dtw_knn(spark, folder, [[5, 5, 5]], 1, 0.1)
    for twice in ragged.union(ragged), ragged.union(ragged).coalesce(1):
        with pytest.raises(tsdb.IntegrityError, match="more than once"):
            on_spark.write_shards(twice, folder, overwrite=True)


@pytest.mark.parametrize(
    ("second", "message"),
    [([1.0, None], "id 2 has NaN .* position 1"), (None, "id 2 is NULL"), ([1.0, 2.0, 3.0], "ts_resample")],
)
def test_bad_series_are_named(spark, second, message):
    frame = spark.createDataFrame([(1, [1.0, 2.0]), (2, second)], "id long, series array<double>")
    with pytest.raises(tsdb.DataError, match=message):
        on_spark.fit_kshape(frame, 1)


def test_bad_columns_are_refused_before_any_job(frame, tmp_path):
    with pytest.raises(tsdb.ProgrammingError, match="'ids'; rename"):
        on_spark.write_shards(frame.withColumnRenamed("name", "ids"), tmp_path)
    for arguments, message in ({"series": "name"}, "array of numbers"), ({"id": "key"}, "no column 'key'"):
        with pytest.raises(tsdb.ProgrammingError, match=message):
            on_spark.fit_grail(frame, **arguments)


def test_dtw_kmeans_of_unequal_lengths_equals_the_local_fit(spark, con):
    rows = [(id, series[: 20 + id % 13]) for id, series in zip(IDS.tolist(), SERIES.tolist())]
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize='zscore', band='10%')")
    con.insert("t", [series for _, series in rows], IDS)
    con.execute("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=3, max_iter=2)")
    frame = spark.createDataFrame(rows, "id long, series array<double>").repartition(3)
    model = on_spark.fit_dtw_kmeans(frame, 3, band="10%", normalize="zscore", max_iter=2)
    model.save(con, "s")
    expected = con.execute("SELECT * FROM m").fetchall()
    assert con.execute("SELECT * FROM s").fetchall() == expected
    assert sorted(model.transform(frame).drop("series").collect()) == expected


def test_shards_give_the_matches_of_one_database(spark, con, rng, tmp_path):
    rows = rng.normal(size=(6, 200)).cumsum(axis=1)
    rows[4], start = rows[1], datetime(2024, 1, 1, tzinfo=UTC)  # Ties between shards.
    listed = [(id, row.tolist(), start, 60) for id, row in enumerate(rows)]
    frame = spark.createDataFrame(listed, "id int, series array<double>, first_time timestamp, step int")
    on_spark.write_shards(frame.repartition(3), tmp_path / "shards", timed=True, normalize="zscore")
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(timed=true, normalize=zscore)")
    con.insert("t", rows, range(6), first_time=[start] * 6, step=[60] * 6)
    query = rows[1, 90:120]
    for arguments in (
        {"k": 7, "stretch": 1.5},
        {"max_distance": 3, "since": "2024-01-01 01:00", "max_scale": 2},
    ):
        found = on_spark.dtw_find(spark, tmp_path / "shards", query, band=3, **arguments)
        terms = " AND ".join(f"{name} = :{name}" for name in arguments)
        sql = f"SELECT * FROM dtw_find(:query) WHERE band = 3 AND {terms}"
        expected = con.execute(sql, {**arguments, "query": query}).fetchall()
        assert len(found) > 2
        np.testing.assert_equal([tuple(match) for match in found], expected)
    with pytest.raises(tsdb.ProgrammingError, match="needs k"):
        on_spark.dtw_find(spark, tmp_path / "shards", query)
