import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.search.data import last_search


@pytest.fixture(scope="module")
def line():
    """Row i holds [i, 0], so it is at distance i from the query [0, 0]."""
    con = tsdb.connect(":memory:")
    con.execute("CREATE VIRTUAL TABLE v USING tsdb(tag TEXT)")
    con.insert("v", [[i, 0] for i in range(1, 101)], tag=["a"] * 97 + ["b"] * 3)
    con.execute("CREATE TABLE tags AS SELECT id, tag AS name FROM v")
    yield con
    con.close()


def first_column(con, sql):
    return [row[0] for row in con.execute(sql, {"q": [0, 0]})]


NEAREST = "ORDER BY match_distance LIMIT 3"
TAGGED = "(SELECT json_group_array(id) FROM v WHERE tag = 'b')"


@pytest.mark.parametrize(
    ("sql", "ids"),
    [
        (f"v WHERE series MATCH :q AND tag = 'b' {NEAREST}", [98, 99, 100]),
        (f"v WHERE series MATCH :q AND tag LIKE 'B' {NEAREST}", [98, 99, 100]),
        (f"v WHERE series MATCH :q AND upper(tag) = 'B' {NEAREST}", [98, 99, 100]),
        (f"tags JOIN v USING (id) WHERE series MATCH :q AND name = 'b' {NEAREST}", [98, 99, 100]),
        (f"tags JOIN v USING (id) WHERE series MATCH :q {NEAREST}", [1, 2, 3]),
        ("v WHERE series MATCH :q AND match_distance <= 3", [1, 2, 3]),
        ("v WHERE series MATCH :q ORDER BY match_distance LIMIT 2 OFFSET 2", [3, 4]),
        ("v WHERE series MATCH NULL", []),
        (f"dtw_knn(:q, 3) WHERE among = {TAGGED}", [98, 99, 100]),
        (f"dtw_range(:q, 99, NULL, NULL, {TAGGED}, NULL)", [98, 99]),
        ("dtw_knn(:q, 3) WHERE among = '[7, 5, 7, 4000]'", [5, 7]),
        ("dtw_knn(:q, 3) WHERE among = (SELECT json_group_array(id) FROM v WHERE 0)", []),
        ("dtw_knn(:q, 3) JOIN v USING (id) WHERE tag = 'b'", []),
        ("dtw_knn(:q, 3) WHERE id IN (2, 50)", [2]),
        ("dtw_knn(:q, 3) ORDER BY distance DESC", [3, 2, 1]),
        ("dtw_knn(:q, 5000)", list(range(1, 101))),
        ("dtw_knn(:q, 9223372036854775807) LIMIT 1 OFFSET 99", [100]),
        ("dtw_knn(:q, 0)", []),
        ("dtw_knn(NULL, 3)", []),
        ("dtw_range(:q, 3)", [1, 2, 3]),
        ("dtw_range('[3,0]', 0)", [3]),
        ("dtw_range(NULL, 3)", []),
        ("dtw_knn WHERE k = 2 AND collection = 'V' AND query = :q AND band = '10%'", [1, 2]),
        ("dtw_knn WHERE (query = :q AND k = 1) OR (query = '[50,0]' AND k = 2)", [1, 50, 49]),
        ("dtw_knn(:q, 5) WHERE id = 1 OR distance > 4", [1, 5]),
    ],
)
def test_the_rows_that_a_statement_finds(line, sql, ids):
    assert first_column(line, f"SELECT id FROM {sql}") == ids


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("dtw_knn(:q, -1)", "k must be an integer at least 0, not -1"),
        ("dtw_knn(:q, 1.5)", "k must be an integer"),
        ("dtw_knn(:q, NULL)", "k must be an integer"),
        ("dtw_knn(:q)", "needs its argument k"),
        ("dtw_knn(:q, 1, 'v', band=1)", "band is an argument of dtw_knn"),
        ("dtw_knn(:q, 1, band=1)", "band is an argument of dtw_knn"),
        ("dtw_knn(:q, 1) WHERE band <= 1", "band is an argument of dtw_knn"),
        ("dtw_knn(:q, 1) WHERE band IS NULL", "band is an argument of dtw_knn"),
        ("dtw_knn(:q, 1, 'v', 1) WHERE band = 2", "give it once"),
        ("dtw_knn(v.series, 1) CROSS JOIN v", "table that supplies it first"),
        ("dtw_knn(:q, 1, 'w')", "no such collection: 'w'; the database has 'v'"),
        ("dtw_knn(:q, 1, 12)", "collection must be a name"),
        ("dtw_knn(:q, 1, 'v', 0.1)", "'10%'"),
        ("dtw_knn(:q, 1) WHERE among = NULL", "among is NULL"),
        ("dtw_knn(:q, 1) WHERE among = (SELECT id FROM v WHERE 0)", "among is NULL"),
        ("dtw_knn(:q, 1) WHERE among = (SELECT id FROM v)", "among must be a JSON array"),
        ("dtw_knn(:q, 1) WHERE among = '[1, null]'", "integer ids"),
        ("dtw_knn(:q, 1) WHERE among = '[99999999999999999999]'", "integer ids"),
        ("dtw_knn(:q, 1) WHERE strategy = 'fast'", "'index', 'scan'"),
        ("dtw_range(:q, -1)", "max_distance must be a number at least 0"),
        ("dtw_range(:q, 'far')", "max_distance must be a number"),
        ("dtw_find(:q)", "needs k, max_distance or both"),
        ("dtw_find(:q, 1) WHERE overlap = 50", "overlap must be a number from 0 to 1"),
        ("dtw_find(:q, 1) WHERE among = NULL", "among is NULL"),
    ],
)
def test_a_wrong_argument_is_an_error_not_an_empty_result(line, sql, message):
    with pytest.raises(tsdb.ProgrammingError, match=message):
        first_column(line, f"SELECT * FROM {sql}")


@pytest.mark.parametrize(
    "source", ["dtw_knn(?, 1)", "dtw_range(?, 1)", "dtw_find(?, 1)", "v WHERE series MATCH ?"]
)
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ([1, np.nan, 3], "the query has NaN .* at position 1"),
        ([1, 2, np.inf], "the query has infinity at position 2"),
        ("[]", "the query is empty"),
        (np.array([1.0]).tobytes(), "without tsdb's header"),
        ([[1, 2], [3, 4], [5, 6]], "the query has 2 channels, but the collection has 1"),
        (3, "a single value"),
    ],
)
def test_a_bad_query_is_named(line, source, query, message):
    with pytest.raises(tsdb.DataError, match=message):
        line.execute(f"SELECT * FROM {source}", [query])


def test_a_band_that_cannot_join_the_lengths(con):
    con.execute("CREATE VIRTUAL TABLE v USING tsdb(n INTEGER, band='itakura')")
    con.insert("v", [[1, 2, 3], [1, 2, 3, 4]], n=[3, 4])
    for source in "dtw_knn('[1,2,3]', 1)", "v WHERE series MATCH '[1,2,3]'":
        with pytest.raises(tsdb.DataError, match="Itakura band needs equal lengths.* 3 and 4 points"):
            con.execute(f"SELECT id FROM {source}")
    for source in "dtw_knn('[1,2,3]', 5) WHERE among = '[1]'", "v WHERE series MATCH '[1,2,3]' AND n = 3":
        assert con.execute(f"SELECT id FROM {source}").fetchall() == [(1,)]


def test_a_collection_must_be_named_when_there_are_several(con):
    with pytest.raises(tsdb.ProgrammingError, match="no collection"):
        con.execute("SELECT * FROM dtw_knn('[1]', 1)")
    con.executescript("CREATE VIRTUAL TABLE a USING tsdb(); CREATE VIRTUAL TABLE b USING tsdb()")
    with pytest.raises(tsdb.ProgrammingError, match="name a collection; the database has 'a', 'b'"):
        con.execute("SELECT * FROM dtw_knn('[1]', 1)")
    assert con.execute("SELECT * FROM dtw_knn('[1]', 1, 'a')").fetchall() == []
    assert con.knn("a", [[1], [2]], 3)[0].shape == (2, 0)


@pytest.mark.parametrize(
    "join", ["test, dtw_knn(test.series, 3, 'train')", "dtw_knn(test.series, 3, 'train'), test"]
)
def test_queries_from_an_outer_table_and_as_a_batch(con, rng, join):
    con.executescript("CREATE VIRTUAL TABLE train USING tsdb(band=2); CREATE VIRTUAL TABLE test USING tsdb()")
    train, test = rng.normal(size=(90, 12)), rng.normal(size=(7, 12))[[0, 0, *range(7)]]
    rows = dict(zip(con.insert("train", train).tolist(), train))
    con.insert("test", test)
    expected = [naive.nearest(query, rows, 2)[:3] for query in test]
    found = con.execute(f"SELECT dtw_knn.id, distance FROM {join} ORDER BY test.id, distance").fetchall()
    assert found == [match for matches in expected for match in matches]
    for queries in test, list(test), test[:, :, None], np.asfortranarray(test):
        ids, distances = con.knn("train", queries, 3)
        assert [list(zip(*answer)) for answer in zip(ids.tolist(), distances.tolist())] == expected


def test_a_batch_is_as_wide_as_there_are_rows(line):
    ids, distances = line.knn("v", [[0, 0], [200, 0]], 5000)
    assert ids.tolist() == [list(range(1, 101)), list(range(100, 0, -1))]
    assert distances[0].tolist() == ids[0].tolist()
    assert line.knn("v", np.zeros((3, 2)), 0)[0].shape == (3, 0)
    assert line.knn("v", np.zeros((0, 2)), 4)[0].shape == (0, 4)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (np.array([[0, 0, 0], [0, np.nan, 0]]), "query 1 has NaN .* position 1"),
        ([[0, 0], []], "query 1 is empty"),
        ([[0, 0], [[0, 0]]], "query 1 has 2 channels"),
        (np.zeros(2), "put a single series in a list"),
        (np.zeros((4, 1, 9)), "swapaxes"),
    ],
)
def test_a_bad_batch_names_its_query(line, queries, message):
    with pytest.raises(tsdb.DataError, match=message):
        line.knn("v", queries, 1)


def test_the_inner_side_of_a_join_searches_once(line):
    first_column(line, "SELECT * FROM dtw_knn(:q, 1)")
    before = last_search(line)["search_id"]
    sql = "SELECT distance FROM tags LEFT JOIN dtw_knn(:q, 2) USING (id)"
    assert first_column(line, sql) == [1, 2, *[None] * 98]
    assert last_search(line)["search_id"] == before + 1


def test_a_repeated_statement_sees_new_rows(con):
    con.execute("CREATE VIRTUAL TABLE v USING tsdb()")
    for value in 3, 2, 1:
        con.execute("INSERT INTO v(series) VALUES (?)", [[value, 0]])
        assert first_column(con, "SELECT distance FROM dtw_knn(:q, 1)") == [value]


def test_every_kind_of_search_has_its_row_in_tsdb_io(con, rng):
    con.execute("CREATE VIRTUAL TABLE v USING tsdb()")
    con.insert("v", rng.normal(size=(1000, 16)))
    assert con.execute("SELECT * FROM tsdb_io").fetchall() == []
    for source in (
        "dtw_knn(?1, 1)", "dtw_range(?1, 3) WHERE among = '[1,2,3]'", "v WHERE series MATCH ?1 LIMIT 2",
        "dtw_find(ts_slice(?1, 0, 14), 1)",
    ):  # fmt: skip
        con.execute(f"SELECT id FROM {source}", [rng.normal(size=16)]).fetchall()
    con.knn("v", rng.normal(size=(5, 16)), 1)
    assert con.execute("SELECT search_id, function, collection, candidates FROM tsdb_io").fetchall() == [
        (1, "dtw_knn", "v", 1000), (2, "dtw_range", "v", 3), (3, "match", "v", 1000),
        (4, "dtw_find", "v", 3000), (5, "knn", "v", 5000),
    ]  # fmt: skip
    sound = "elapsed_ms > 0 AND bytes_read > 0 AND pages_read > 0"
    assert con.execute(f"SELECT * FROM tsdb_io WHERE NOT ({sound})").fetchall() == []
