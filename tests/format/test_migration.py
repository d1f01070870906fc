"""Format 1 stays as it is until a collection's rows change, and then becomes format 2 in that commit."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import tsdb
from tests.format.contents import COLLECTIONS, copy_of, walk
from tests.store.helpers import after_each_kill, in_child, needs_permission_bits, problems, sidecar_of
from tests.store.test_crashes import at_each_step
from tsdb.store import schema
from tsdb.store.schema import AddedColumn

ROW = walk(500, 24)
INSERT = "INSERT INTO plain(series) VALUES (?)"


@pytest.fixture
def old(path):
    copy_of(1, path)
    return path


def version(con):
    return con.execute("SELECT format FROM tsdb_store").fetchone()[0]


def answers(con):
    series = {
        name: {row: values.tobytes() for row, values in con.execute(f"SELECT id, series FROM {name}")}
        for name in COLLECTIONS
    }
    series["plain"].pop(302, None)
    return series, con.execute("SELECT * FROM clusters").fetchall(), problems(con)


def columns(con, key):
    return con.execute(
        "SELECT substr(t.name, 8), c.name, c.type FROM sqlite_schema AS t, pragma_table_info(t.name) AS c "
        f"WHERE t.name GLOB 'tsdb_{key}_*' ORDER BY 1, cid"
    ).fetchall()


def read(path, **options):
    with closing(tsdb.connect(path, **options)) as con:
        assert con.execute("SELECT * FROM dtw_knn(?, 1, 'plain')", [walk(28, 24)]).fetchall() == [(29, 0)]
        assert problems(con) == []
        return answers(con)


@pytest.mark.parametrize("readonly", [False, True])
def test_reading_changes_no_byte(old, readonly):
    files = {file: file.read_bytes() for file in (old, sidecar_of(old))}
    read(old, readonly=readonly)
    assert {file: file.read_bytes() for file in files} == files


@needs_permission_bits
def test_it_opens_on_read_only_media(old):
    expected = read(old)
    with tempfile.TemporaryDirectory() as folder:  # Another user could not enter pytest's own.
        copy_of(1, path := Path(folder, "test.db"))
        for file in path, sidecar_of(path), path.parent:
            file.chmod(0o555)

        def child():
            if os.geteuid() == 0:
                os.setuid(65534)
            assert read(path) == expected

        assert in_child(child) == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda con: con.execute(INSERT, [ROW]),
        lambda con: con.execute("INSERT INTO plain(series) SELECT series FROM plain WHERE id = 301"),
        lambda con: con.insert("plain", [ROW]),
    ],
)
def test_a_rollback_undoes_it_and_other_connections_follow(old, write):
    with closing(tsdb.connect(old)) as con, closing(tsdb.connect(old)) as other:
        expected = answers(other)
        for undo in "ROLLBACK", "ROLLBACK TO start":
            con.execute("SAVEPOINT start")
            write(con)
            assert (version(con), answers(con), answers(other)) == (2, expected, expected)
            con.execute(undo)
            assert (version(con), answers(con)) == (1, expected)
        with pytest.raises(tsdb.DataError):
            con.execute("INSERT INTO plain(series) VALUES (?), ('[1]')", [ROW])
        write(con)
        con.commit()
        assert (version(other), answers(other)) == (2, expected)


def test_new_tables_are_those_of_a_migration(old, monkeypatch):
    monkeypatch.setitem(schema.ADDED_TABLES, "more", ((AddedColumn("id", "INTEGER"),), ("UNIQUE (id)",)))
    with closing(tsdb.connect(old, autocommit=True)) as con:
        con.execute("CREATE VIRTUAL TABLE before USING tsdb()")
        con.execute("DROP TABLE gestures")
        more = con._guard.session.catalog.collection("before").readable("more")
        assert (version(con), con.execute(f"SELECT id FROM {more}").fetchall()) == (1, [])
        con.insert("before", [ROW])
        con.execute("CREATE VIRTUAL TABLE after USING tsdb()")
        assert columns(con, 5) == columns(con, 6)
        assert ("more", "id", "INTEGER") in columns(con, 5)


def test_a_trigger_may_make_the_first_write(old):
    with closing(apsw.Connection(str(old))) as db:
        db.execute("""CREATE TABLE inbox(series BLOB) STRICT;
            CREATE TRIGGER file AFTER INSERT ON inbox
            BEGIN INSERT INTO plain(series) VALUES (new.series); END""")
        tsdb.register(db)
        assert version(db) == 2
        db.execute("INSERT INTO inbox SELECT series FROM plain WHERE id < 4")
        assert db.execute("SELECT count(*) FROM plain").get == 303


def test_a_kill_at_each_statement_leaves_one_format_or_the_other(old):
    with closing(tsdb.connect(old)) as con:
        expected = answers(con)

    def write(con, step):
        def trace(event):
            if not event["readonly"] or event["sql"] == "COMMIT":
                step(event["sql"])

        con._guard.db.trace_v2(apsw.SQLITE_TRACE_STMT, trace)
        con.execute(INSERT, [ROW])
        con.commit()
        step("committed")

    states = []
    for _ in after_each_kill(old, write):
        with closing(tsdb.connect(old)) as con:
            states.append((version(con), con.execute("SELECT count(*) FROM plain").fetchone()[0]))
            if version(con) == 1:
                con.execute(INSERT, [ROW])
            assert (version(con), answers(con)) == (2, expected)
    assert len(states) > 10
    assert states == [(1, 300)] * (len(states) - 1) + [(2, 301)]


def test_a_kill_while_optimize_rewrites_old_pages_loses_nothing(old):
    def has_old_pages(con):
        return bool(con.execute("SELECT 1 FROM tsdb_1_runs WHERE stop - first > pages").fetchall())

    def repack(con):
        with con:
            con.execute("INSERT INTO plain(plain) VALUES ('optimize')")

    def write(con, step):
        at_each_step(step)
        repack(con)

    with closing(tsdb.connect(old)) as con:
        expected, states = answers(con), [has_old_pages(con)]
        repack(con)  # So that no child has to compile.
    copy_of(1, old)
    for _ in after_each_kill(old, write):
        with closing(tsdb.connect(old)) as con:
            assert answers(con) == expected
            states.append(has_old_pages(con))
    assert states == sorted(states, reverse=True)
    assert (states[4], states[-1]) == (True, False)
