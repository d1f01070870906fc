"""What k-Shape and GRAIL models share: their life in the database."""

import json
from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.naive import shapes as naive
from tsdb.extension.models.fitted import Fitted


@pytest.fixture
def series(con, rng):
    series, families = naive.families(rng, 45)
    with con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(family INTEGER)")
        con.insert("t", series, family=families)
    return series


@pytest.fixture(params=["kshape(t, k=3{})", "grail(t, landmarks=6, gamma=5{})"], ids=["kshape", "grail"])
def create(request, con, series):
    def create(more="", name="m"):
        con.execute(f"CREATE VIRTUAL TABLE {name} USING {request.param.format(more)}")

    return create


def rows(con, query="SELECT * FROM m", *parameters):
    return [[np.asarray(v).tolist() for v in row] for row in con.execute(query, parameters)]


def test_a_model_lasts_and_repeats_from_its_seed(con, path, create):
    create()
    create(name="same")
    create(", seed=1", name="other")
    with closing(tsdb.connect(path, readonly=True, threads=1)) as reader:
        assert (
            rows(reader) == rows(con) == rows(con, "SELECT * FROM same") != rows(con, "SELECT * FROM other")
        )


def test_rows_follow_the_collection(con, series, create):
    create(", where='id <= 30'")
    before = {row[0]: row[1:] for row in rows(con)}
    assert list(before) == list(range(1, 46))
    con.execute("DELETE FROM t WHERE id = 2")
    con.execute("UPDATE t SET series = ? WHERE id = 3", [series[40]])
    con.insert("t", series[:2], ids=[-5, 2**63 - 1])
    expected = before | {3: before[41], -5: before[1], 2**63 - 1: before[2]}
    del expected[2]
    assert rows(con) == [[id, *rest] for id, rest in sorted(expected.items())]
    con.rollback()
    assert {row[0]: row[1:] for row in rows(con)} == before


def test_lookups_by_id_agree_with_a_scan(con, series, create):
    create()
    everything = rows(con)
    for id in 7, 7.0, "7":
        assert rows(con, "SELECT * FROM m WHERE id = ?", id) == [everything[6]]
    for id in 0, 7.5, None, "x", b"7", 1e300:
        assert rows(con, "SELECT * FROM m WHERE id = ?", id) == []
    many = json.dumps([*range(-5, 50)] * 5)
    join = "SELECT m.* FROM json_each(?) CROSS JOIN m ON m.id = value"
    assert rows(con, join, many) == everything * 5
    con.execute("DELETE FROM t WHERE id = 1")
    assert rows(con, join, many) == everything[1:] * 5
    assert rows(con, "SELECT * FROM m ORDER BY id DESC") == everything[:0:-1]


@pytest.mark.parametrize(
    "condition", ["> 40", "BETWEEN 2.5 AND '9'", "< 'x'", "> NULL", "IN (3, 4, 5, 99, 30)"]
)
def test_ranges_of_ids_agree_with_a_scan(con, create, condition, monkeypatch):
    create()
    everything = rows(con)
    monkeypatch.setattr("tsdb.extension.models.cursor._FIRST_IDS", 2)
    expected = [
        everything[id - 1] for (id,) in con.execute(f"SELECT id FROM t WHERE id {condition} ORDER BY id")
    ]
    assert rows(con, f"SELECT * FROM m WHERE id {condition} ORDER BY id") == expected
    assert rows(con, f"SELECT * FROM m WHERE id {condition} ORDER BY id DESC") == expected[::-1]


def test_a_statement_that_adds_rows_does_not_read_them(con, create, monkeypatch):
    con.execute("DELETE FROM t WHERE id BETWEEN 10 AND 40")
    create()
    monkeypatch.setattr("tsdb.extension.models.cursor._FIRST_IDS", 2)
    copy = "INSERT INTO t(id, series) SELECT id + 9, (SELECT series FROM t WHERE id = 1) FROM m"
    assert con.execute(copy).rowcount == 14


def test_only_what_is_asked_for_is_computed_and_in_batches(con, rng, monkeypatch):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(patient INTEGER INDEXED, ward INTEGER)")
    con.insert("t", rng.normal(size=(5000, 8)), patient=np.arange(5000) % 50, ward=np.arange(5000) % 25)
    con.execute("CREATE VIRTUAL TABLE m USING kshape(t, k=3, max_iter=1, where='patient = 7')")
    clusters, batches, apply = dict(con.execute("SELECT id, cluster FROM m")), [], Fitted._apply
    monkeypatch.setattr(Fitted, "_apply", lambda *call: batches.append(len(call[1][0])) or apply(*call))

    for sql, most_rows, most_batches in [
        ("SELECT cluster, centroid FROM kshape_centroids('m')", 0, 0),
        ("SELECT count(*), max(id) FROM m", 0, 0),
        ("SELECT id, cluster FROM m LIMIT 3 OFFSET 4000", 16, 1),
        ("SELECT id, cluster FROM m ORDER BY id DESC LIMIT 3", 16, 1),
        ("SELECT id, cluster FROM m WHERE id BETWEEN 101 AND 200", 100, 3),
        ("SELECT id, cluster FROM m JOIN t USING (id) WHERE patient = 7", 100, 4),
        ("SELECT id, cluster FROM t JOIN m USING (id) WHERE ward = 3", 200, 5),
        ("SELECT id, cluster FROM m JOIN t USING (id) ORDER BY id LIMIT 5", 16, 1),
        ("SELECT id, (SELECT cluster FROM m WHERE m.id = t.id) FROM t WHERE patient = 9", 100, 4),
        ("SELECT id, cluster FROM m JOIN t USING (id)", 5000, 12),
        ("SELECT size FROM kshape_centroids('m')", 5000, 2),
    ]:
        batches.clear()
        found = con.execute(sql).fetchall()
        assert found and sum(batches) <= most_rows and len(batches) <= most_batches, sql
        assert not sql.startswith("SELECT id") or all(clusters[id] == cluster for id, cluster in found)


def test_create_rename_and_drop_are_transactional(con, create):
    con.execute("BEGIN")
    create()
    expected = rows(con)
    con.rollback()
    assert rows(con, "SELECT name FROM tsdb_models") == []
    create()
    con.execute("BEGIN")
    con.execute("DROP TABLE m")
    create(", seed=5")
    assert rows(con) != expected
    con.rollback()
    con.execute("ALTER TABLE t RENAME TO u")
    con.execute("""ALTER TABLE m RENAME TO "a 'b'" """)
    assert rows(con, """SELECT * FROM "a 'b'" """) == expected
    assert rows(con, "SELECT name, collection FROM tsdb_models") == [["a 'b'", "u"]]
    with pytest.raises(tsdb.Error):
        con.execute("DROP TABLE u")
    con.execute("""DROP TABLE "a 'b'" """)
    con.execute("DROP TABLE u")
    for table in "tsdb_model", "tsdb_model_array", "tsdb_model_vectors":
        assert rows(con, f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize("how", ["raise", "interrupt"])
def test_a_fit_stopped_at_any_report_leaves_nothing(con, create, how, in_transaction):
    reports = []
    con.on_progress(lambda *report: reports.append(report))
    create(name="first")
    for task in {task for task, _, _ in reports}:
        steps = [(done, total) for name, done, total in reports if name == task]
        assert steps == sorted(steps)
        assert steps[-1][0] == steps[-1][1]
    state = "SELECT name FROM sqlite_schema UNION ALL SELECT name FROM tsdb_model UNION ALL "
    state += "SELECT model FROM tsdb_model_array UNION ALL SELECT model FROM tsdb_model_vectors"
    before = rows(con, state)

    for last in reports[0], reports[len(reports) // 2], reports[-1]:

        def stop(*report, last=last):
            if report == last and how == "raise":
                raise KeyboardInterrupt
            if report == last:
                con.interrupt()

        con.on_progress(stop)
        if in_transaction:
            con.execute("BEGIN")
        with pytest.raises(KeyboardInterrupt if how == "raise" else tsdb.OperationalError):
            create()
        con.commit()
        assert rows(con, state) == before


def test_models_are_read_only(con, create):
    create()
    for statement in "DELETE FROM m", "UPDATE m SET id = 1", "INSERT INTO m(id) VALUES (99)":
        with pytest.raises(tsdb.ProgrammingError, match="read-only"):
            con.execute(statement)


def test_unequal_lengths_point_to_ts_resample(con, create):
    create()
    con.insert("t", [[1, 2, 3]])
    for action in (
        lambda: create(name="n"),
        lambda: rows(con),
        lambda: rows(con, "SELECT * FROM m WHERE id = 46"),
    ):
        with pytest.raises(tsdb.DataError, match="ts_resample"):
            action()


def test_a_damaged_or_newer_model_is_refused_and_can_be_dropped(con, path, create):
    create()
    for change, error in (
        ("tsdb_model_array SET data = x'00'", "damaged"),
        ("tsdb_model SET format = 2", "format 2"),
    ):
        with con:
            con.execute(f"UPDATE {change}")
        with closing(tsdb.connect(path)) as other, pytest.raises(tsdb.DatabaseError, match=error):
            rows(other)
    con.execute("DROP TABLE m")


def test_tsdb_models_lists_settings(con, series):
    con.execute("CREATE VIRTUAL TABLE a USING kshape(k=2, where='family > 0')")
    con.execute("CREATE VIRTUAL TABLE b USING grail('t', dims=4, seed=3)")
    query = """SELECT name, kind, collection, rows, length, k, landmarks, dims, seed, settings ->> 'where'
               FROM tsdb_models"""
    assert con.execute(query).fetchall() == [
        ("a", "kshape", "t", 30, 48, 2, None, None, 0, "family > 0"),
        ("b", "grail", "t", 45, 48, None, 20, 4, 3, None),
    ]
    assert rows(con, "SELECT bytes FROM tsdb_models") == [[8 * 2 * 48], [8 * (20 * 48 + 20 * 4 + 45 * 6)]]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("m USING kshape(t)", "number of clusters"),
        ("m USING kshape(t, 3)", "name=value"),
        ("m USING kshape(t, k=0)", "k must be"),
        ("m USING kshape(t, k=46)", "there are 45"),
        ("m USING kshape(t, k=2, gamma=1)", "unknown option"),
        ("m USING kshape(nothing, k=2)", "nothing"),
        ("m USING kshape(t, k=2, where='id < 0')", "no rows"),
        ("m USING kshape(t, k=2, where='colour = 1')", "no such column"),
        ("m USING kshape(t, k=2, where='id = ?')", "condition"),
        ("m USING kshape(t, k=2, where='1); DELETE FROM t WHERE (1')", "one SQL condition"),
        ("temp.m USING kshape(t, k=2)", "main database"),
        ("m USING grail(t, dims=3, variance=0.9)", "only one"),
        ("m USING grail(t, dims=9, landmarks=8)", "cannot exceed"),
        ("m USING grail(t, variance=0)", "greater than 0"),
        ("m USING grail(t, landmarks=1000000)", "from 1 to 1000"),
    ],
)
def test_bad_definitions(con, series, definition, message):
    with pytest.raises(tsdb.DatabaseError, match=message):
        con.execute(f"CREATE VIRTUAL TABLE {definition}")
    assert rows(con, "SELECT (SELECT count(*) FROM t), count(*) FROM tsdb_models") == [[45, 0]]


def test_recordings_that_trade_ids_do_not_trade_vectors(con, rng, monkeypatch):
    monkeypatch.setattr("tsdb.store.writing.writer.MOST_PAGED_VALUES", 8)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", naive.families(rng, 9)[0])
    con.execute("CREATE VIRTUAL TABLE m USING grail(t, landmarks=3, gamma=5)")
    second = rows(con, "SELECT vector FROM m WHERE id = 2")
    con.execute("UPDATE OR REPLACE t SET id = 1 WHERE id = 2")
    assert rows(con, "SELECT recordings FROM tsdb_collections") == [[8]]
    assert rows(con, "SELECT vector FROM m WHERE id = 1") == second


def test_tsdbs_own_names_are_refused(con, create):
    create()
    for sql in (
        "CREATE VIRTUAL TABLE {} USING tsdb()",
        "ALTER TABLE t RENAME TO {}",
        "ALTER TABLE m RENAME TO {}",
    ):
        with pytest.raises(tsdb.ProgrammingError, match="tsdb's own"):
            con.execute(sql.format("TSDB_check"))
    with pytest.raises(tsdb.ProgrammingError, match="tsdb's own"):
        create(name="tsdb_2_rows")
