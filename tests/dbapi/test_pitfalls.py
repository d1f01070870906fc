"""Statements that would quietly do something other than what was meant, and a schema that is not ours."""

from contextlib import closing

import apsw
import pytest

import tsdb


@pytest.fixture(autouse=True)
def collection(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(label TEXT)")


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO c(series) VALUES ('[1]') RETURNING id",
        "REPLACE INTO main . [C](series) VALUES ('[1]') returning label, *",
        'INSERT INTO "c"(series) VALUES (\'[1]\') RETURNING /* ; */ c."ID" + 1;',
        "INSERT INTO c(id, series) VALUES (7, '[1]'), (NULL, '[2]') RETURNING id",
        "INSERT INTO c(id, series) VALUES (7, '[1]') RETURNING rowid",
        "WITH s(v) AS (SELECT '[1]') INSERT INTO c(series) SELECT v FROM s RETURNING id",
    ],
)
def test_returning_an_unknown_id_is_refused_and_changes_nothing(con, sql):
    con.insert("c", [[5]])
    with pytest.raises(tsdb.NotSupportedError, match="lastrowid"):
        con.execute(sql)
    assert con.execute("INSERT INTO c(series) VALUES ('[1]')").lastrowid
    assert con.execute("SELECT count(*) FROM c").fetchall() == [(2,)]


def test_returning_what_is_known_works(con):
    con.executescript("""
        CREATE TABLE log(id INTEGER PRIMARY KEY);
        CREATE TRIGGER copy AFTER INSERT ON log BEGIN INSERT INTO c(series) VALUES ('[1]'); END""")
    for sql, row in {
        "INSERT INTO c(id, series) VALUES (7, '[1]') RETURNING id": (7,),
        "INSERT INTO c(series, label) VALUES ('[1]', 'returning id') RETURNING label, 2 * 3": (
            "returning id",
            6,
        ),
        "INSERT INTO log VALUES (NULL) RETURNING id": (1,),
    }.items():
        assert con.execute(sql).fetchall() == [row]


@pytest.mark.parametrize(
    "planted",
    [
        "CREATE TABLE t(x); CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT launch(1); END",
        "CREATE TABLE t(x, y DEFAULT (launch(1)))",
        "CREATE TABLE t(x CHECK (launch(x)))",
        "CREATE TABLE t(x, y AS (launch(x)) STORED)",
        "CREATE TABLE t(x); CREATE INDEX i ON t(launch(x))",
        "CREATE TABLE t(x); CREATE INDEX i ON t(x) WHERE launch(x)",
    ],
)
@pytest.mark.parametrize("read_first", [False, True])
def test_a_files_schema_calls_only_innocuous_functions(con, path, planted, read_first):
    con.create_function("launch", 1, bool, deterministic=True, innocuous=True)
    con.executescript(f"{planted}; INSERT INTO t(x) VALUES (1)")
    with closing(tsdb.connect(path)) as other:
        calls = []
        if read_first:
            other.execute("SELECT * FROM c")
        other.create_function("launch", 1, calls.append, deterministic=True)
        with pytest.raises(tsdb.DatabaseError, match="unsafe use of launch"):
            other.execute("INSERT INTO t(x) VALUES (2)")
        assert not calls


def test_all_of_tsdbs_own_sql_may_stand_in_a_view(con):
    innocuous = 0x200000
    listing = "SELECT name, flags FROM pragma_function_list"
    ours = dict(con.execute(f"{listing} WHERE NOT builtin"))
    with closing(apsw.Connection(":memory:")) as plain:
        for name, _ in plain.execute(listing):
            ours.pop(name, None)
    assert "ts_between" in ours and all(flags & innocuous for flags in ours.values())
    con.insert("c", [[1, 2], [3, 4]])
    con.execute("CREATE VIEW v AS SELECT id FROM dtw_knn('[3,4]', 1) JOIN c USING (id), tsdb_collections")
    assert con.execute("SELECT * FROM v").fetchall() == [(2,)]
