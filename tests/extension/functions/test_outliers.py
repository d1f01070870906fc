import tracemalloc

import numpy as np
import pytest

import tsdb
from tests.naive import outliers as naive
from tsdb.extension.functions import outliers
from tsdb.store.collection import Collection

METHODS = ["exact", "knn", "voa", "fastvoa", "sampled"]
SQUARE_AND_STRAY = [[0, 0], [1, 0], [0, 1], [1, 1], [4, 3]]


def fill(con, rows, options="", name="t"):
    con.execute(
        f"CREATE VIRTUAL TABLE {name} USING tsdb({options})"
        if options
        else f"CREATE VIRTUAL TABLE {name} USING tsdb"
    )
    con.insert(name, np.array(rows, float))
    con.commit()


def ranked(con, k=None, **arguments):
    where = " AND ".join(["true", *(f"{name} = :{name}" for name in arguments)])
    return con.execute(f"SELECT * FROM abod_outliers(:k) WHERE {where}", {"k": k, **arguments}).fetchall()


def scores(con, **arguments):
    return [score for _, score in sorted(ranked(con, **arguments))]


def one_by_one(con, arguments="series"):
    return [score for (score,) in con.execute(f"SELECT abof_score({arguments}) FROM t ORDER BY id")]


def score_of(con, *arguments):
    return con.execute(f"SELECT abof_score({', '.join('?' * len(arguments))})", arguments).fetchone()[0]


def znorm(rows):
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({}, [0.053100, 0.066454, 0.061288, 0.089128, 0.000055]),
        ({"weighted": 0}, [0.037256, 0.064815, 0.055347, 0.097345, 0.000055]),
        ({"method": "knn", "neighbors": 3}, [0.060660] * 4 + [0.000035]),
        ({"method": "voa"}, [0.177976, 0.342695, 0.284341, 0.686198, 0.006643]),
    ],
)
def test_a_worked_example(con, arguments, wanted):
    fill(con, SQUARE_AND_STRAY)
    assert scores(con, **arguments) == pytest.approx(wanted, abs=1e-6)
    assert [id for id, _ in ranked(con, 1, **arguments)] == [5]


def test_k(con):
    fill(con, SQUARE_AND_STRAY)
    assert [id for id, _ in ranked(con, 5000)] == [5, 1, 3, 2, 4]
    assert ranked(con, 0) == []
    assert con.execute("SELECT * FROM abod_outliers(2, 't', NULL)").fetchall() == ranked(con)[:2]


def test_rows_and_queries_are_normalised_as_the_collection_says(con, rng):
    rows = rng.normal(5, 3, size=(60, 6, 2)).astype(np.float32).astype(float)
    fill(con, rows, "channels=2, normalize='zscore', dtype='float32'")
    wanted = naive.all_abof(znorm(rows).reshape(60, -1))
    assert scores(con) == pytest.approx(wanted, rel=1e-9)
    assert one_by_one(con) == pytest.approx(wanted, rel=1e-9)


def test_a_scaled_copy_does_not_hide_an_outlier(con, rng):
    rows = np.sin(np.arange(16)) + 0.1 * rng.normal(size=(40, 16))
    rows[0] = rng.normal(size=16)
    rows[1] = rows[0] * 3.7 + 11.1
    fill(con, rows, "normalize='zscore'")
    for method in "exact", "knn", "voa", "sampled":
        assert [id for id, _ in ranked(con, 2, method=method)] == [1, 2]
    assert one_by_one(con) == pytest.approx(scores(con), rel=1e-9)


@pytest.mark.parametrize("method", ["exact", "knn", "voa", "sampled"])
def test_repeated_rows_do_not_hide_an_outlier(con, rng, method):
    fill(con, np.vstack([np.repeat(rng.normal(size=(8, 3)), 15, axis=0), [[30, 30, 30]] * 2]))
    result = ranked(con, method=method)
    assert [id for id, _ in result[:2]] == [121, 122]
    assert all(0 < score < np.inf for _, score in result)


def test_one_score_agrees_with_knn_on_repeated_rows(con, rng):
    fill(con, np.repeat(rng.normal(size=(8, 3)), [1, 2, 9, 1, 5, 4, 1, 7], axis=0))
    found = one_by_one(con, "series, 't', (SELECT json_group_array(id) FROM t), 5, 0")
    assert found == pytest.approx(scores(con, method="knn", neighbors=5, weighted=0), rel=1e-9)


@pytest.mark.parametrize("rows", [[[1, 2]] * 2, [[1, 2]] * 9, [[1, 2], [3, 4]] * 6, [[0, 1], [1, 0], [2, 5]]])
def test_too_few_distinct_rows_give_null(con, rows):
    fill(con, rows)
    assert one_by_one(con) == [None] * len(rows)
    for method in METHODS:
        for kernel in "linear", "sink":
            assert scores(con, method=method, kernel=kernel) == [None] * len(rows)


def test_a_single_recording_is_sent_to_discords(con):
    fill(con, [np.arange(500.0)])
    with pytest.raises(tsdb.DataError, match="has only one; dtw_discords"):
        ranked(con)


def test_null_scores_come_last(con):
    fill(con, [[0, 0], [0, 0], [1, 0], [0, 2]])
    assert [(id, score is None) for id, score in ranked(con)] == [
        (4, False),
        (3, False),
        (1, True),
        (2, True),
    ]
    assert one_by_one(con) == pytest.approx(scores(con))


def test_nothing_to_score(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(label)")
    assert ranked(con) == []
    assert score_of(con, [1, 2]) is None
    con.insert("t", np.eye(5))
    assert ranked(con, among="[]") == []
    assert score_of(con, None) is None


def test_among_picks_the_scored_and_the_reference_rows(con, rng):
    rows = rng.normal(size=(30, 4))
    fill(con, rows)
    con.execute("INSERT INTO t(series) VALUES ('[1,2]')")
    among = tsdb.ids([*range(1, 31, 2), 999])
    assert sorted(id for id, _ in ranked(con, among=among)) == list(range(1, 31, 2))
    assert scores(con, among=among) == pytest.approx(naive.all_abof(rows[::2]))
    assert score_of(con, rows[1], "t", among) == pytest.approx(naive.abof(rows[1], rows[::2]))
    with pytest.raises(tsdb.DataError, match="from 2 to 4 points.*ts_resample"):
        ranked(con)


def test_sink_scores_match_the_kernel_trick(con, rng):
    rows = rng.normal(size=(25, 20)).cumsum(axis=1)
    rows[7] = 2 * rows[3] + 1
    fill(con, rows)
    wanted = [naive.abof_from_gram(gram) for gram in naive.sink_grams(rows, 3)]
    assert scores(con, kernel="sink", gamma=3) == pytest.approx(wanted, rel=1e-7)
    distinct = np.delete(np.arange(25), 7)
    wanted = [naive.angles_from_gram(gram).var() for gram in naive.sink_grams(rows[distinct], 5)]
    assert scores(con, kernel="sink", method="voa", among=tsdb.ids(distinct + 1)) == pytest.approx(wanted)


def test_under_sink_a_shifted_series_is_no_outlier(con, rng):
    def bump(centre, width):
        return np.exp(-(((np.arange(96) - centre) / width) ** 2)) + 0.03 * rng.normal(size=96)

    fill(con, [bump(65, 4), bump(30, 8)] + [bump(30, 4) for _ in range(40)], "normalize='zscore'")
    assert ranked(con, 1)[0][0] == 1
    for method in "exact", "knn":
        assert ranked(con, 1, kernel="sink", method=method)[0][0] == 2


@pytest.mark.parametrize("method", METHODS)
def test_results_depend_on_the_seed_and_not_on_threads(con, path, rng, method):
    fill(con, rng.normal(size=(300, 5)))
    arguments = {"method": method, "s1": 100, "s2": 2}
    alone = tsdb.connect(path, threads=1)
    assert ranked(alone, **arguments) == ranked(con, **arguments)
    assert (ranked(con, seed=1, **arguments) != ranked(con, **arguments)) == (
        method in ("fastvoa", "sampled")
    )
    alone.close()


@pytest.mark.parametrize(("kept_at_once", "wanted"), [(120, 1), (119, 4)])
def test_scoring_every_row_does_not_reread_the_collection(con, rng, monkeypatch, kept_at_once, wanted):
    rows = rng.normal(size=(40, 3))
    fill(con, rows)
    monkeypatch.setattr(outliers, "_KEPT_VALUES", kept_at_once)
    reads, blocks = [], Collection.blocks
    monkeypatch.setattr(Collection, "blocks", lambda *arguments: reads.append(1) or blocks(*arguments))
    assert one_by_one(con) == pytest.approx(naive.all_abof(rows))
    assert len(reads) == wanted


def test_kept_rows_follow_every_change(con, path, rng):
    rows, query = rng.normal(size=(12, 3)), np.ones(3)
    fill(con, rows[:10])

    def check(wanted):
        assert score_of(con, query) == pytest.approx(naive.abof(query, wanted))

    check(rows[:10])
    con.execute("UPDATE t SET series = ? WHERE id = 1", [rows[10]])
    check(rows[1:11])
    con.rollback()
    check(rows[:10])
    other = tsdb.connect(path, autocommit=True)
    other.execute("DELETE FROM t WHERE id = 10")
    other.close()
    check(rows[:9])
    con.execute("DROP TABLE t")
    fill(con, rows[3:])
    check(rows[3:])


def test_a_large_collection_is_streamed(con, rng, monkeypatch):
    rows = rng.normal(size=(40_000, 32))
    fill(con, rows)
    kept = score_of(con, np.ones(32))
    monkeypatch.setattr(outliers, "_KEPT_VALUES", 0)
    monkeypatch.setattr(outliers, "_BLOCK_VALUES", 2**14)
    con.execute("INSERT INTO t(series) VALUES (?)", [np.ones(32)])
    con._guard.session.runner.threads = 2
    tracemalloc.start()
    streamed = score_of(con, np.ones(32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert streamed == pytest.approx(kept, rel=1e-10)
    assert peak < rows.nbytes / 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("k", -1),
        ("k", 1.5),
        ("method", "lof"),
        ("kernel", "rbf"),
        ("neighbors", 2),
        ("weighted", "no"),
        ("projections", 1),
        ("s1", 0),
        ("s2", 0),
        ("pairs", 1),
        ("seed", -1),
        ("gamma", 0),
        ("among", None),
    ],
)
def test_a_bad_argument_is_named(con, name, value):
    fill(con, SQUARE_AND_STRAY)
    with pytest.raises(tsdb.ProgrammingError, match=f"^{name} "):
        ranked(con, **{name: value})


def test_bad_input_to_abof_score(con):
    fill(con, SQUARE_AND_STRAY)
    with pytest.raises(tsdb.DataError, match=r"\(3, 1\).*\(2, 1\)"):
        score_of(con, [1, 2, 3])
    with pytest.raises(tsdb.DataError, match="NaN"):
        score_of(con, "[1, NaN]")
    with pytest.raises(tsdb.ProgrammingError, match="among is NULL"):
        score_of(con, [1, 2], "t", None)


@pytest.mark.parametrize("arguments", [{}, {"method": "voa"}, {"kernel": "sink"}])
def test_work_past_a_limit_is_refused_before_reading(con, monkeypatch, arguments):
    fill(con, np.zeros((10_001, 2)))
    monkeypatch.setattr("tsdb.mining.outliers.limits.MAX_WORK", 1e9)
    monkeypatch.delattr(Collection, "blocks")
    with pytest.raises(tsdb.DataError, match="limit.*dtw_outliers.*'knn', 'sampled' or 'fastvoa'"):
        ranked(con, 10, **arguments)


@pytest.mark.parametrize("method", METHODS)
def test_progress_and_interrupts(con, rng, method):
    fill(con, rng.normal(size=(300, 40)))
    reports = []
    con.on_progress(lambda *report: reports.append(report))
    wanted = ranked(con, method=method, s1=64)
    task, done, total = reports[-1]
    assert done == total
    con.on_progress(lambda now, *_: now == task and con.interrupt())
    with pytest.raises(tsdb.OperationalError, match="interrupt"):
        ranked(con, method=method, s1=64)
    con.on_progress(None)
    assert ranked(con, method=method, s1=64) == wanted
