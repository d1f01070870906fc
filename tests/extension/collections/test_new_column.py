from contextlib import closing

import apsw
import pytest

import tsdb
from tests.format.contents import copy_of
from tests.store.helpers import problems, sidecar_of


def add(con, declaration, table="c"):
    con.execute(f'INSERT INTO "{table}"("{table}") VALUES (?)', [f"add column {declaration}"])


def names(con, table="c"):
    return [row[0] for row in con.execute("SELECT name FROM pragma_table_info(?)", [table])]


@pytest.fixture
def filled(con, rng):
    with con:
        con.execute("CREATE VIRTUAL TABLE c USING tsdb(label TEXT, timed=true -- a comment\n)")
        con.insert("c", rng.normal(size=(300, 16)), label="old", first_time="2024-01-01", step=1)
    return con


def test_it_comes_last_and_series_and_models_stay(filled, path):
    con = filled
    with con:
        con.execute("CREATE VIRTUAL TABLE m USING kshape(c, k=2, n_init=1, max_iter=2)")
    asked = "SELECT id, cluster, hex(series) FROM m JOIN c USING (id) WHERE id <= 300"
    before, stored = con.execute(asked).fetchall(), sidecar_of(path).read_bytes()
    with con:
        add(con, "note TEXT INDEXED")
    assert sidecar_of(path).read_bytes() == stored
    assert names(con) == ["id", "series", "label", "first_time", "step", "note"]
    assert names(con, "tsdb_view_c") == ["id", "label", "first_time", "step", "note"]
    con.execute("UPDATE c SET note = 7 WHERE id = 3")
    con.execute("INSERT INTO c VALUES (301, ?, 'new', '2024-02-01', 2, '7')", [list(range(16))])
    con.insert("c", [range(16)], first_time=0, step=1, note="other")
    nearest = "SELECT id FROM c WHERE series MATCH ? AND note = '7' ORDER BY match_distance"
    assert con.execute(nearest, [list(range(16))]).fetchall() == [(301,), (3,)]
    plan = con.execute("EXPLAIN QUERY PLAN SELECT id FROM tsdb_view_c WHERE note = '7'").fetchone()
    assert "INDEX" in plan[-1]
    assert con.execute(asked).fetchall() == before and not problems(con)
    assert con.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_other_connections_and_running_statements_follow(filled, path):
    with closing(tsdb.connect(path, autocommit=True)) as other:
        other.execute("INSERT INTO c(series, first_time, step) VALUES ('[1]', 0, 1)")
        running = filled.execute("SELECT id, (SELECT label FROM c AS d WHERE d.id = c.id) FROM c")
        assert running.fetchone() == (1, "old")
        add(filled, '"a b" INTEGER UNIQUE')
        assert len(running.fetchall()) == 300 and "a b" not in names(other)
        filled.commit()
        other.execute("""INSERT INTO c(series, first_time, step, "a b") VALUES ('[1]', 0, 1, 5)""")
        with pytest.raises(tsdb.IntegrityError, match="c.a b"):
            other.insert("c", [[2]], first_time=0, step=1, **{"a b": 5})
        other.execute("""UPDATE OR REPLACE c SET "a b" = 5 WHERE id = 1""")
    assert filled.execute('SELECT id FROM c WHERE "a b" = 5').fetchall() == [(1,)] and not problems(filled)


@pytest.mark.parametrize("undo", ["ROLLBACK", "ROLLBACK TO s"])
def test_a_rollback_takes_it_back(filled, undo):
    before = filled.execute("SELECT * FROM sqlite_schema").fetchall(), names(filled)
    filled.execute("SAVEPOINT s")
    add(filled, "note TEXT")
    filled.insert("c", [[1, 2]], first_time=0, step=1, note="gone")
    filled.execute(undo)
    assert (filled.execute("SELECT * FROM sqlite_schema").fetchall(), names(filled)) == before
    filled.execute("INSERT INTO c VALUES (NULL, '[1]', 'x', 0, 1)")
    add(filled, "note REAL")
    filled.commit()
    assert filled.execute("SELECT count(*), count(note) FROM c").fetchall() == [(301, 0)]
    assert not problems(filled)


@pytest.mark.parametrize("arguments", ["", "()", "(/* ( */)", "(band=2,)"])
def test_any_create_statement_takes_several_at_once_and_a_new_name(con, path, arguments):
    con.execute(f"CREATE VIRTUAL TABLE c USING tsdb{arguments} -- )")
    con.execute("INSERT INTO c(c) VALUES ('ADD COLUMN a'), ('add column [b)] DECIMAL(3, 1)')")
    con.execute("ALTER TABLE c RENAME TO d")
    add(con, "d TEXT", "d")
    con.execute("INSERT INTO d(tsdb_command) VALUES ('add column e')")
    con.commit()
    with closing(tsdb.connect(path)) as other:
        assert names(other, "d") == ["id", "series", "a", "b)", "d", "e"] and not problems(other)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("LABEL TEXT", "has a column 'LABEL' already"),
        ("series", "tsdb's own"),
        ("tsdb_x", "tsdb's own"),
        ("a TEXT NOT NULL", "not supported"),
        ("a TEXT, b TEXT", "cannot read"),
        ("band=3", "cannot read"),
        ("a); DROP TABLE c; --", "cannot read"),
    ],
)
def test_a_bad_column_loses_nothing(con, declaration, message):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(label)")
    con.insert("c", [[1]])
    with pytest.raises(tsdb.Error, match=message):
        add(con, declaration)
    assert con.execute("SELECT id FROM c").fetchall() == [(1,)] and names(con) == ["id", "series", "label"]


def test_a_trigger_cannot_add_one_but_others_are_no_obstacle(con):
    con.executescript("""
        CREATE VIRTUAL TABLE c USING tsdb(); CREATE TABLE t(x);
        CREATE TRIGGER copy AFTER INSERT ON t BEGIN INSERT INTO c(series) VALUES ('[1]'); END""")
    add(con, "a")
    con.execute(
        "CREATE TRIGGER odd AFTER INSERT ON t BEGIN INSERT INTO [C] /**/ (a, 'c') VALUES (1, new.x); END"
    )
    with pytest.raises(tsdb.NotSupportedError, match="trigger 'odd'"):
        con.execute("INSERT INTO t VALUES ('add column b')")
    assert names(con) == ["id", "series", "a"]


def test_an_applications_connection_keeps_its_defences():
    db = apsw.Connection(":memory:")
    db.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    tsdb.register(db)
    db.execute("CREATE VIRTUAL TABLE c USING tsdb()")
    add(db, "a")
    assert names(db) == ["id", "series", "a"]
    assert (db.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, -1), db.pragma("writable_schema")) == (1, 0)


def test_format_1_is_migrated_with_it(path):
    copy_of(1, path)
    with closing(tsdb.connect(path)) as con:
        before = names(con, "plain"), con.execute("SELECT * FROM clusters").fetchall()
        for end, added in (con.rollback, []), (con.commit, ["extra"]):
            add(con, "extra TEXT", "plain")
            end()
            assert names(con, "plain") == before[0] + added
            assert con.execute("SELECT format FROM tsdb_store").fetchall() == [(1 + len(added),)]
        assert con.execute("SELECT * FROM clusters").fetchall() == before[1] and not problems(con)
