"""dtw_kmeans, dtw_average and con.distances."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.naive.averages import dba_step
from tsdb.mining.dtw_kmeans import DtwKMeans
from tsdb.mining.options import DtwKMeansOptions
from tsdb.mining.population import LocalPopulation, padded
from tsdb.runner import Runner

# The shortest and longest rows, their channels, the band, and how they are normalised.
CASES = [
    (16, 16, 1, 2, "none"),
    (13, 13, 2, "itakura", "shared"),
    (11, 11, 1, 0, "zscore"),
    (1, 19, 1, "10%", "none"),
    (9, 14, 3, 0, "zscore"),
    (5, 20, 1, "full", "zscore"),
]


def walks(rng, count, shortest, longest, channels=1):
    return [rng.normal(size=(n, channels)).cumsum(axis=0) for n in rng.integers(shortest, longest + 1, count)]


def fill(con, rows, options=""):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb({options})")
    con.insert("t", rows)


@pytest.fixture(params=CASES, ids=str)
def case(request, con, rng):
    shortest, longest, channels, band, mode = request.param
    rows = walks(rng, 27, shortest, longest, channels)
    fill(con, rows, f"channels={channels}, band={band!r}, normalize={mode!r}")
    compared = [naive.shaped(row) for (row,) in con.execute("SELECT ts_znorm(series, ?) FROM t", [mode])]
    return rows, compared, band


def fit(con, options):
    """The centroids, each row's cluster and distance, and the inertia."""
    con.execute("DROP TABLE IF EXISTS m")
    con.execute(f"CREATE VIRTUAL TABLE m USING dtw_kmeans(t, {options})")
    centroids = [
        naive.shaped(row) for (row,) in con.execute("SELECT centroid FROM dtw_kmeans_centroids('m')")
    ]
    clusters, distances = map(np.array, zip(*con.execute("SELECT cluster, distance FROM m")))
    return centroids, clusters, distances, con.execute("SELECT inertia FROM tsdb_models").fetchone()[0]


def average(con, rows, band=None):
    values = ", ".join(["(?)"] * len(rows))
    return con.execute(f"SELECT dtw_average(column1, ?) FROM (VALUES {values})", [band, *rows]).fetchone()[0]


def test_each_row_has_its_nearest_centroid_and_the_bits_of_its_distance(con, case):
    rows, compared, band = case
    centroids, clusters, distances, inertia = fit(con, "k=4")
    expected = np.array([naive.distances(centroid, compared, band) for centroid in centroids])
    assert clusters.tolist() == expected.argmin(axis=0).tolist()
    assert distances.tolist() == expected.min(axis=0).tolist()
    assert inertia == pytest.approx((distances**2).sum(), rel=1e-12)
    sizes = [size for (size,) in con.execute("SELECT size FROM dtw_kmeans_centroids('m')")]
    assert sizes == np.bincount(clusters).tolist() and min(sizes) > 0
    assert con.execute("SELECT dtw_kmeans_predict('m', ?)", [rows[5]]).fetchone() == (clusters[5],)


def test_a_round_is_one_step_of_dba(con, case):
    _, compared, band = case
    before, clusters, _, _ = fit(con, "k=2, n_init=1, max_iter=1")
    after, *_ = fit(con, "k=2, n_init=1, max_iter=2")
    for cluster, (old, new) in enumerate(zip(before, after)):
        members = itertools.compress(compared, clusters == cluster)
        assert new == pytest.approx(dba_step(old, members, band), abs=1e-12)


def test_distances_have_the_bits_of_dtw_in_scipys_order(con, case, monkeypatch):
    _, compared, band = case
    matrix = np.array([naive.distances(row, compared, band) for row in compared])
    monkeypatch.setattr("tsdb.mining.dtw_distances._CELLS_AT_ONCE", 1)  # Several tiles.
    ids, condensed = con.distances("t")
    assert ids.tolist() == list(range(1, 28))
    assert condensed.tolist() == matrix[np.triu_indices(27, 1)].tolist()

    ids, condensed = con.distances("t", among=[9, 2, 99, 2], band="full")
    assert (ids.tolist(), condensed.tolist()) == ([2, 9], [naive.dtw(compared[1], compared[8])])
    assert [part.tolist() for part in con.distances("t", among=[])] == [[], []]


def test_a_matrix_too_large_for_memory_is_refused(con):
    fill(con, np.zeros((100, 1)))
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(tsdb.DataError, match=r"100 rows take .* memory"),
    ):
        patch.setattr("tsdb.dbapi.bulk.methods.total_memory", lambda: 50_000)
        con.distances("t")


def test_the_cost_never_rises(con, rng):
    fill(con, walks(rng, 60, 12, 24), "band=3")
    costs = [fit(con, f"k=5, max_iter={rounds}")[3] for rounds in range(1, 9)]
    assert costs == sorted(costs, reverse=True) and costs[-1] < costs[0]


def test_a_seed_repeats_however_the_rows_are_divided(rng):
    rows = walks(rng, 400, 6, 12)

    def fitted(parts, threads, seed=0):
        def read():
            for part in parts:
                yield (
                    part,
                    padded(
                        np.concatenate([rows[at] for at in part]), np.array([len(rows[at]) for at in part])
                    ),
                )

        options = DtwKMeansOptions(3, band=2, max_iter=3, seed=seed)
        with closing(Runner(threads)) as runner, pytest.MonkeyPatch.context() as patch:
            patch.setattr("tsdb.mining.population._KEPT_VALUES", 0)
            population = LocalPopulation(read, 400, (12, 1), DtwKMeans.preparer(options), runner)
            model = DtwKMeans.of(population, options, lambda *_: None)
        return model.centroids.tobytes(), model.inertia

    by_length = np.array_split(np.argsort([len(row) for row in rows]), 9)
    assert fitted([np.arange(400)], 1) == fitted(by_length, 3) != fitted(by_length, 3, seed=1)


def test_clusters_keep_real_units_and_their_own_lengths(con, rng):
    cycles = [(80, 20), (200, 20), (140, 50)] * 10
    fill(con, [bar * np.sin(np.linspace(0, np.pi, n)) + rng.normal(size=n) for bar, n in cycles])
    centroids, clusters, *_ = fit(con, "k=3")
    assert clusters.tolist() == clusters[:3].tolist() * 10
    assert [(round(centroids[at].max(), -1), len(centroids[at])) for at in clusters[:3]] == cycles[:3]
    assert con.execute("SELECT dtw_kmeans_silhouette('m')").fetchone()[0] > 0.8
    figure = tsdb.plot.clusters(con, "m")
    assert sorted(round(axes.lines[0].get_ydata().max(), -1) for axes in figure.axes) == [80, 140, 200]
    assert figure.legends[0].texts[0].get_text() == "centroid, over a sample of members"
    assert max(centroid.max() for centroid in fit(con, "k=3, normalize='zscore'")[0]) < 2


def test_a_rare_group_is_found_and_an_absurd_row_blurs_no_other(con, rng):
    rows = rng.normal(size=(20_000, 4))
    rows[10_000:] += 10
    rows[:3] += 1e4
    rows[3] = 1e100
    fill(con, rows, "band=0")
    centroids, clusters, *_ = fit(con, "k=4, n_init=1")
    assert sorted(np.bincount(clusters)) == [1, 3, 9996, 10_000]
    assert centroids[clusters[-1]][:, 0] == pytest.approx(rows[10_000:].mean(axis=0), abs=1e-10)


def test_no_cluster_is_empty_while_rows_differ(con, monkeypatch):
    fill(con, [[0, 1, 2, 3], [3, 0, 3, 0], [5, 5], [7, 8, 9, 9, 9, 1]] * 3)
    assert sorted(np.bincount(fit(con, "k=6")[1], minlength=6)) == [0, 0, 3, 3, 3, 3]
    monkeypatch.setattr(
        "tsdb.mining.dtw_starts.Candidates.start", lambda self, k, _: self.series[[0] * k, :2]
    )
    assert np.bincount(fit(con, "k=4, max_iter=1")[1]).tolist() == [3, 3, 3, 3]


def test_the_average_starts_from_the_medoid_and_ignores_order(con, case):
    rows, _, band = case
    rows = rows[:9]
    found = average(con, rows, band)
    assert found.tobytes() == average(con, [None, *rows[::-1]], band).tobytes()
    expected = min(rows, key=lambda row: (naive.distances(row, rows, band) ** 2).sum())
    for _ in range(12):
        expected = dba_step(expected, rows, band)
    assert naive.shaped(found) == pytest.approx(expected, abs=1e-12)


def test_plain_averages(con):
    assert average(con, [None]) is None
    assert average(con, ["[0.1,0.7]"] * 3).tolist() == [0.1, 0.7]
    assert average(con, ["[0,2,0,0]", "[0,0,4,0]"]).max() == 3
    assert average(con, ["[[1e9,1e-9]]", "[[3e9,3e-9]]"])[0] == pytest.approx([2e9, 2e-9], rel=1e-12, abs=0)
    assert average(con, ["[1e150,1e150]", "[-1e150,-1e150]"], 0).tolist() == [0, 0]


def test_a_moving_average(con):
    rows = "VALUES (1, '[0,2]'), (2, NULL), (3, '[2,4]'), (4, '[4,8]'), (5, '[6,8]')"
    sql = f"SELECT ts_json(dtw_average(column2, 0) OVER (ORDER BY column1 ROWS 1 PRECEDING)) FROM ({rows})"
    assert [row for (row,) in con.execute(sql)] == ["[0.0,2.0]"] * 2 + ["[2.0,4.0]", "[3.0,6.0]", "[5.0,8.0]"]


def test_bad_input_is_named(con):
    fill(con, [[1, 2, 3], [1, 2], np.zeros(30_000)])
    for sql, message in [
        ("CREATE VIRTUAL TABLE m USING dtw_kmeans(t)", "number of clusters"),
        ("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=4)", "at least 4 series"),
        ("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=1, band=0.1)", "a band is"),
        ("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=1, band='itakura')", "equal lengths"),
        ("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=1)", "30000 points .* narrower band"),
        ("SELECT dtw_average(series, id) FROM t", "same band"),
        ("SELECT dtw_average(column1) FROM (VALUES ('[1]'), ('[[1,2]]'))", "1 and 2 channels"),
        ("SELECT dtw_average(column1) FROM (VALUES ('[1]'), ('[1,null]'))", "series 2"),
    ]:
        with pytest.raises(tsdb.Error, match=message):
            con.execute(sql).fetchall()
    con.execute("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=1, where='id < 3')")
    assert con.execute("SELECT count(distance) FROM m").fetchone() == (3,)
    with pytest.raises(tsdb.DataError, match="channels differ"):
        con.execute("SELECT dtw_kmeans_predict('m', '[[1,2]]')")


def test_one_endless_pair_can_be_interrupted(con, rng):
    fill(con, rng.normal(size=(2, 400_000)))
    con.distances("t", band=0)
    with ThreadPoolExecutor(1) as pool:
        over = threading.Event()
        pool.submit(lambda: [con.interrupt() for _ in iter(lambda: over.wait(0.1), True)])
        try:
            with pytest.raises(tsdb.OperationalError, match="interrupted"):
                con.distances("t")
        finally:
            over.set()
