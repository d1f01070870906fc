"""The plain views, as read by Python's own sqlite3, which knows nothing of tsdb."""

import sqlite3
from contextlib import closing

import pytest

import tsdb
from tests.format.contents import COLLECTIONS, copy_of


def plainly(path, sql):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA trusted_schema = OFF")
        return db.execute(sql).fetchall()


def views(path):
    return {name for (name,) in plainly(path, "SELECT name FROM sqlite_master WHERE type = 'view'")}


def test_it_gives_ids_and_columns_and_takes_no_writes(con, path):
    with con:
        con.execute('CREATE VIRTUAL TABLE c USING tsdb("a""b" TEXT, timed=true)')
        con.execute("INSERT INTO c VALUES (4, '[1,2]', 'x', '2024-01-01', 60)")
    rows = [(4, "x", "2024-01-01 00:00:00", 60)]
    assert (
        plainly(path, "SELECT * FROM tsdb_view_c")
        == con.execute("SELECT * FROM tsdb_view_c").fetchall()
        == rows
    )
    for write in (
        "DELETE FROM tsdb_view_c",
        "UPDATE tsdb_view_c SET id = 1",
        "INSERT INTO tsdb_view_c(id) VALUES (9)",
    ):
        with pytest.raises(sqlite3.OperationalError, match="it is a view"):
            plainly(path, write)
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("ATTACH ? AS other", [str(path)])
        assert db.execute("SELECT * FROM other.tsdb_view_c").fetchall() == rows


def test_it_follows_renames_drops_and_their_rollbacks(con, path):
    con.executescript("CREATE VIRTUAL TABLE c USING tsdb(); INSERT INTO c(series) VALUES ('[1]')")
    con.executescript(
        'BEGIN; ALTER TABLE c RENAME TO x; DROP TABLE x; ROLLBACK; ALTER TABLE c RENAME TO "d e"'
    )
    assert views(path) == {"tsdb_view_d e"} and plainly(path, 'SELECT * FROM "tsdb_view_d e"') == [(1,)]
    con.execute('DROP TABLE "d e"')
    assert not views(path)


def test_a_table_of_its_name_is_left_alone(con, path):
    con.executescript("""
        CREATE TABLE tsdb_view_c AS SELECT 7; CREATE VIRTUAL TABLE c USING tsdb(); DROP TABLE c""")
    assert plainly(path, "SELECT * FROM tsdb_view_c") == [(7,)]


def test_format_1_gets_them_as_it_is_migrated(path):
    copy_of(1, path)
    with closing(tsdb.connect(path)) as con:
        con.executescript("CREATE VIRTUAL TABLE a USING tsdb(); ALTER TABLE a RENAME TO b")
        assert not views(path)
        con.optimize()
        assert views(path) == {f"tsdb_view_{name}" for name in (*COLLECTIONS, "b")}
        for name in COLLECTIONS:
            rows = [(id, *rest) for id, _, *rest in con.execute(f"SELECT * FROM {name} ORDER BY id")]
            assert plainly(path, f"SELECT * FROM tsdb_view_{name} ORDER BY id") == rows
