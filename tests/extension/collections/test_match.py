"""MATCH and filters against a plain table that holds each row's distance."""

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.search.data import last_search

QUERY = [0, 1, 2, 1, 0, -1]
MIXED = [1, 2, 2.5, "2", "2.0", " 3", "a", "A", "", b"2", None]


@pytest.fixture(scope="module")
def con():
    rng, con = np.random.default_rng(0), tsdb.connect(":memory:")
    con.executescript("""
        CREATE VIRTUAL TABLE t USING tsdb(
            label INTEGER, patient INTEGER INDEXED, tag TEXT INDEXED, loose INDEXED, band=1);
        CREATE TABLE plain(
            id INTEGER PRIMARY KEY, label INTEGER, patient INTEGER, tag TEXT, loose, match_distance REAL);
        CREATE TABLE patients(number INTEGER PRIMARY KEY, age INTEGER);
        CREATE TABLE notes(about INTEGER, note TEXT);
        CREATE TABLE probes(as_number NUMERIC, as_text TEXT, as_given)""")
    series = rng.integers(-2, 3, size=(700, 6))  # Many distances tie.
    columns = {"label": rng.integers(4, size=700).tolist(), "patient": rng.integers(50, size=700).tolist()}
    columns |= {name: [MIXED[at] for at in rng.integers(len(MIXED), size=700)] for name in ("tag", "loose")}
    con.insert("t", series[:650], **{name: values[:650] for name, values in columns.items()})
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    con.insert("t", series[650:], **{name: values[650:] for name, values in columns.items()})
    rows = zip(*columns.values(), naive.distances(QUERY, series, 1))
    con.executemany("INSERT INTO plain VALUES (NULL, ?, ?, ?, ?, ?)", rows)
    for table in "t", "plain":
        con.execute(f"DELETE FROM {table} WHERE id % 11 = 0")
    con.executemany("INSERT INTO patients VALUES (?, ?)", enumerate(rng.integers(20, 90, size=45)))
    con.executemany("INSERT INTO notes VALUES (?, 'seen')", rng.integers(700, size=(60, 1)))
    con.executemany("INSERT INTO probes VALUES (?1, ?1, ?1)", [[value] for value in MIXED])
    con.commit()
    yield con
    con.close()


def check(con, sql, searches=1):
    """`sql` names the collection as {t}, and its MATCH as {match}."""
    expected = con.execute(sql.format(t="plain AS t", match="1")).fetchall()
    con.execute("SELECT * FROM dtw_knn('[0]', 0)")
    before = last_search(con)["search_id"]
    assert con.execute(sql.format(t="t", match="t.series MATCH :q"), {"q": QUERY}).fetchall() == expected
    assert searches is None or last_search(con)["search_id"] - before == searches
    return expected


CONDITIONS = [
    "1", "label = 2", "patient = 7", "patient > 47", "patient BETWEEN 3 AND 5 AND label != 1", "patient = 99",
    "tag = 'a'", "tag = 'a' COLLATE NOCASE", "tag LIKE 'a'", "upper(tag) = 'A'", "tag IS NULL", "loose = 2",
    "id = 500", "id > 690", "patient = NULL", "patient = 7 OR id = 3", "patient = 7 OR patient = 9",
    "patient IN (1, 2, 3)", "label IN (1, 2)", "label NOT IN (1, 2)", "id IN (SELECT about FROM notes)",
    "patient IN (SELECT number FROM patients WHERE age > 80)",
    "EXISTS (SELECT 1 FROM notes WHERE about = id)", "match_distance <= 2", "match_distance < 2",
    "match_distance = 2", "match_distance > 5", "match_distance IN (2, 3)", "match_distance BETWEEN 2 AND 3",
    "match_distance < 2 OR label = 3", "match_distance <= 3 AND match_distance < 2.5 AND patient < 9",
    "match_distance <= '2'", "match_distance < -1", "match_distance < NULL",
    "match_distance < (SELECT min(age) / 10.0 FROM patients)",
]  # fmt: skip


@pytest.mark.parametrize("condition", CONDITIONS)
def test_any_condition_gives_the_right_rows_from_one_search(con, condition):
    select = f"SELECT id, match_distance, label, tag FROM {{t}} WHERE {{match}} AND ({condition})"
    for paging in "", "LIMIT 3", "LIMIT 2 OFFSET 2", "LIMIT 17 OFFSET 130", "LIMIT -1 OFFSET 600":
        check(con, f"{select} ORDER BY match_distance, id {paging}")
    check(con, f"{select} ORDER BY id DESC LIMIT 4")
    check(con, f"{select} ORDER BY match_distance DESC, id LIMIT 4")
    check(con, f"{select} ORDER BY match_distance, id DESC LIMIT 20")


JOINED = "SELECT t.id, match_distance FROM %s WHERE {match} %s ORDER BY match_distance, t.id LIMIT 5"


@pytest.mark.parametrize(
    "sql",
    [
        JOINED % ("{t} JOIN patients ON number = patient", "AND age > 60"),
        JOINED % ("patients JOIN {t} ON number = patient", "AND age > 60"),
        JOINED % ("patients JOIN {t} ON number = patient", "AND number = 7"),
        JOINED % ("notes JOIN {t} ON about = id JOIN patients ON number = patient", ""),
        JOINED % ("{t} LEFT JOIN patients ON number = patient", "AND age IS NULL"),
        JOINED % ("{t} JOIN patients ON match_distance < age / 30.0 AND number = label", ""),
        JOINED % ("{t} JOIN t AS other ON other.id = t.id + 1", "AND other.label = t.label"),
        "SELECT label, min(match_distance), count(*) FROM {t} WHERE {match} GROUP BY label LIMIT 3",
        "SELECT match_distance, count(*) FROM {t} WHERE {match} GROUP BY 1 ORDER BY 1 LIMIT 3",
        "SELECT match_distance, count(*) FROM {t} WHERE {match} GROUP BY 1 ORDER BY 1 DESC LIMIT 3",
        "SELECT DISTINCT match_distance FROM {t} WHERE {match} ORDER BY 1 LIMIT 9",
        "SELECT DISTINCT label FROM {t} WHERE {match} AND match_distance < 2 ORDER BY 1",
        "SELECT count(*) FROM {t} WHERE {match} LIMIT 1",
        """SELECT id, rank() OVER (PARTITION BY label ORDER BY match_distance) FROM {t}
           WHERE {match} ORDER BY 2, 1""",
        "SELECT * FROM (SELECT id, match_distance AS d FROM {t} WHERE {match}) WHERE d < 2 ORDER BY id",
        """WITH near AS (SELECT label FROM {t} WHERE {match} ORDER BY match_distance, id LIMIT 9)
           SELECT label, count(*) FROM near GROUP BY label""",
        """SELECT number FROM patients
           WHERE number IN (SELECT patient FROM {t} WHERE {match} AND match_distance <= 2) ORDER BY 1""",
        "SELECT id FROM {t} WHERE {match} AND match_distance < 2 UNION SELECT about FROM notes ORDER BY 1",
    ],
)
def test_joins_groups_and_subqueries_are_one_search(con, sql):
    assert check(con, sql.replace("match_distance", "t.match_distance") if "other" in sql else sql)


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT number, min(match_distance) FROM patients LEFT JOIN {t} ON patient = number + 10 AND {match}
           GROUP BY number""",
        """SELECT number, (SELECT id FROM {t} WHERE {match} AND patient = number ORDER BY match_distance, id)
           FROM patients""",
        JOINED % ("notes CROSS JOIN {t} ON about = id", ""),
    ],
)
def test_a_search_for_each_outer_row(con, sql):
    assert check(con, sql, searches=None)


@pytest.mark.parametrize("column", ["id", "patient", "tag", "loose"])
@pytest.mark.parametrize("comparison", ["=", "<", ">="])
def test_filters_follow_sqlites_rules_of_affinity(con, column, comparison):
    for value in "as_number", "as_text", "as_given", "+as_given":
        for match in "", "AND {match}":
            join = f"probes CROSS JOIN {{t}} ON {column} {comparison} {value} AND +id < 60 {match}"
            if not match or comparison == "=":
                check(con, f"SELECT probes.rowid, count(*), sum(id) FROM {join} GROUP BY 1", searches=None)


@pytest.mark.parametrize("condition", ["1", "label IN (1, 2)", "patient IN (SELECT number FROM patients)"])
def test_a_limit_stops_the_search_early_even_in_a_join(con, condition):
    check(con, JOINED % ("{t} JOIN patients ON number = label", f"AND {condition}"))
    assert (
        last_search(con)["candidates"]
        == con.execute(f"SELECT count(*) FROM t WHERE {condition}").fetchone()[0]
    )
    assert last_search(con)["dtw_computed"] < 400


def test_a_table_without_an_index_is_not_scanned_for_each_match(con):
    sql = "EXPLAIN QUERY PLAN SELECT note FROM notes JOIN t ON id = about WHERE series MATCH '[0]'"
    assert "AUTOMATIC" in con.execute(sql).fetchall()[-1][-1]


def test_a_radius_is_pushed_down(con):
    check(con, "SELECT count(*) FROM {t} WHERE {match} AND match_distance <= 1.5")
    assert last_search(con)["dtw_computed"] < 200


@pytest.mark.parametrize("condition", ["patient = 7", "tag = 'a'", "id <= 30"])
def test_an_indexed_filter_limits_the_candidates(con, condition):
    rows = check(
        con, f"SELECT id FROM {{t}} WHERE {{match}} AND {condition} ORDER BY match_distance, id LIMIT 3"
    )
    assert len(rows) == 3
    assert con.execute(f"SELECT count(*) FROM t WHERE {condition}").fetchone() == (
        last_search(con)["candidates"],
    )


def test_an_index_on_a_column_without_a_type_is_used():
    con = tsdb.connect(":memory:")
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(patient INDEXED)")
    con.insert("t", np.eye(9), patient=np.arange(9) // 3)
    assert con.execute("SELECT id FROM t WHERE series MATCH '[0]' AND patient = 1 LIMIT 1").fetchall() == [
        (4,)
    ]
    assert last_search(con)["candidates"] == 3


def test_changing_the_rows_that_match(con):
    near = con.execute("SELECT id FROM plain WHERE match_distance <= 2").fetchall()
    con.execute("UPDATE t SET label = 9 WHERE series MATCH ? AND match_distance <= 2", [QUERY])
    assert con.execute("SELECT id FROM t WHERE label = 9").fetchall() == near
    assert con.execute("DELETE FROM t WHERE series MATCH ? AND match_distance <= 2", [QUERY]).rowcount == len(
        near
    )
    assert con.execute("SELECT * FROM dtw_range(?, 2)", [QUERY]).fetchall() == []
    con.rollback()


def test_an_open_cursor_skips_rows_deleted_under_it(con):
    ranked = [row for (row,) in con.execute("SELECT id FROM plain ORDER BY match_distance, id")]
    cursor = con.execute("SELECT id FROM t WHERE series MATCH ?", [QUERY])
    seen = cursor.fetchmany(3)
    con.execute("DELETE FROM t WHERE id IN (SELECT value FROM json_each(?))", [tsdb.ids(ranked[6:400])])
    assert [row for (row,) in seen + cursor.fetchall()] == ranked[:6] + ranked[400:]
    con.rollback()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT match_distance FROM t", "only in a statement with WHERE series MATCH"),
        ("SELECT id FROM t ORDER BY match_distance", "only in a statement with WHERE series MATCH"),
        ("SELECT id FROM t WHERE match_distance < 1", "match_distance has a value only"),
        ("SELECT id FROM t WHERE match_band = 1", "match_band has a value only"),
        ("SELECT id FROM t WHERE series MATCH :q AND series MATCH '[1]'", "one series MATCH"),
        ("SELECT id FROM t WHERE series MATCH :q AND match_band <= 1", "match_band = value"),
        ("SELECT id FROM t WHERE series MATCH :q AND match_band = 0.1", "'10%'"),
        ("SELECT id FROM t WHERE series MATCH :q OR id = 4", "UNION in place of OR"),
        ("SELECT id FROM t WHERE tag MATCH :q", "only as `series MATCH query`"),
        ("SELECT id FROM notes LEFT JOIN t ON id = about WHERE series MATCH :q", "put it in ON"),
    ],
)
def test_misuse_is_an_error(con, sql, message):
    with pytest.raises(tsdb.ProgrammingError, match=message):
        con.execute(sql, {"q": QUERY}).fetchall()


def test_broad_and_narrow_filters_of_many_rows():
    """Too many for every filter to be applied before the search."""
    con, numbers = tsdb.connect(":memory:"), np.arange(40_000)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(plain INTEGER, listed INTEGER INDEXED)")
    con.insert("t", numbers[:, None] // 2, ids=numbers, plain=numbers, listed=numbers)
    for column in "plain", "listed":
        for least in 5, 3000, 39_000:
            sql = f"SELECT id FROM t WHERE series MATCH '[0]' AND {column} >= {least} LIMIT 3"
            assert con.execute(sql).fetchall() == [(least,), (least + 1,), (least + 2,)]
        assert last_search(con)["dtw_computed"] <= 1000
    assert con.execute("SELECT id FROM dtw_range('[0]', 1e9)").fetchall() == list(zip(numbers.tolist()))
