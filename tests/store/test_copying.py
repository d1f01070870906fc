"""Backup and optimize."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import apsw
import numpy as np
import pytest

import tsdb
from tests.store.helpers import build, contents, files_of, numbered, problems, sidecar_of, walks

SECRET = 1234.56789


def files_beside(path):
    return sorted(file.name for file in path.parent.iterdir())


@pytest.mark.parametrize("source", ["file", "read-only", "memory"])
def test_backup_holds_pages_buffer_recordings_and_tables(path, tmp_path, source):
    rows = [*walks(600), walks(1, 40000)[0], [1.0, 2.0]]
    con = tsdb.connect(":memory:" if source == "memory" else path, autocommit=True)
    con.executescript("CREATE VIRTUAL TABLE t USING tsdb(); CREATE TABLE own AS SELECT 7")
    con.insert("t", rows[:-1])
    con.insert("t", rows[-1:])
    if source == "read-only":
        con.close()
        con = tsdb.connect(path, readonly=True)
    (tmp_path / "to").mkdir()
    con.backup(target := tmp_path / "to" / "copy.db")
    con.close()
    assert files_beside(target) == ["copy.db", *["copy.db-lmdb"] * (source != "memory")]
    with closing(tsdb.connect(target)) as copy:
        assert contents(copy) == numbered(rows)
        assert copy.execute("SELECT * FROM own").fetchall() == [(7,)]
        copy.insert("t", walks(600))
        assert problems(copy) == []


def test_backup_is_of_one_moment_while_a_writer_replaces_every_page(path, single_file, tmp_path):
    build(path, rows := walks(600))
    with closing(tsdb.connect(path)) as con, closing(tsdb.connect(path, autocommit=True)) as writer:

        def churn(*_):
            for seed in 1, 2, 3:
                writer.execute("DELETE FROM t")
                writer.insert("t", walks(600, seed=seed))

        con.on_progress(churn)
        con.execute("CREATE TABLE filler AS SELECT zeroblob(9000000)")  # So that its copy reports progress.
        con.backup(tmp_path / "copy.db")
        assert contents(writer) != numbered(rows)
    with closing(tsdb.connect(tmp_path / "copy.db")) as copy:
        assert (contents(copy), problems(copy)) == (numbered(rows), [])


def test_backup_refuses_to_overwrite_or_to_copy_uncommitted_rows(con, path, tmp_path):
    build(path, walks(600))
    (tmp_path / "other.db-lmdb").write_text("precious")
    for target in path, tmp_path / "other.db", tmp_path:
        with pytest.raises(tsdb.OperationalError, match="overwrites nothing"):
            con.backup(target)
    with pytest.raises(tsdb.OperationalError, match="No such file"):
        con.backup(tmp_path / "absent" / "copy.db")
    con.insert("t", walks(1))
    with pytest.raises(tsdb.OperationalError, match="commit"):
        con.backup(tmp_path / "copy.db")


@pytest.mark.parametrize("method", ["backup", "optimize"])
def test_a_stopped_copy_leaves_nothing(single_file, con, path, method):
    build(path, rows := walks(600))
    contents(con)
    before = files_beside(path)
    con.on_progress(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        con.backup(path.with_name("copy.db")) if method == "backup" else con.optimize()
    assert files_beside(path) == before
    with closing(tsdb.connect(path)) as other:
        assert contents(other) == numbered(rows)


def test_a_database_without_collections_is_one_file(con, path):
    con.execute("CREATE TABLE own(x)")
    con.optimize()
    con.backup(path.with_name("copy.db"))
    assert not [name for name in files_beside(path) if "lmdb" in name]
    assert problems(con) == []


def test_optimize_leaves_no_deleted_value_and_little_spare_room(single_file, con, path, tmp_path):
    secrets = np.full((900, 32), SECRET)
    con.executescript("CREATE VIRTUAL TABLE t USING tsdb(note TEXT); CREATE VIRTUAL TABLE u USING tsdb()")
    with con:
        con.insert("t", [*(kept := walks(3000)), *secrets[:100]], note=["kept"] * 3000 + ["secret"] * 100)
        con.insert("t", [np.full(40000, SECRET), secrets[0]], note="secret")
        con.insert("u", secrets)
    con.insert("t", secrets)
    con.rollback()
    con.executescript("DROP TABLE u; DELETE FROM t WHERE note = 'secret'")
    assert np.float64(SECRET).tobytes() in Path(f"{path}-{'wal' if single_file else 'lmdb'}").read_bytes()
    con.optimize()
    for file in tmp_path.iterdir():
        stored = file.read_bytes()
        assert np.float64(SECRET).tobytes() not in stored
        assert b"secret" not in stored
    assert (contents(con), problems(con)) == (numbered(kept), [])
    build(fresh := tmp_path / "fresh.db", kept, "note TEXT", single_file)
    sizes = [sum(file.stat().st_size for file in files_of(each)) for each in (path, fresh)]
    assert sizes[0] <= 1.1 * sizes[1]


@pytest.mark.parametrize("kept", [1, 600])
def test_pages_that_were_rolled_back_are_forgotten_after_optimize(single_file, con, path, kept):
    build(path, walks(kept))
    con.insert("t", walks(600, seed=1))
    contents(con)
    con.rollback()
    if kept == 1:
        con.executescript("DELETE FROM t")
    con.optimize()
    con.insert("t", rows := walks(600, seed=2))
    assert contents(con).items() >= numbered(rows, kept + 1).items()


def test_optimize_needs_sole_access_and_gives_it_back(con, path):
    build(path, rows := walks(600))
    con.execute("PRAGMA busy_timeout = 0")
    with closing(tsdb.connect(path)) as other:
        with pytest.raises(tsdb.OperationalError, match="sole access"):
            con.optimize()
        assert contents(other) == numbered(rows)
    with con.execute("SELECT id FROM t"), pytest.raises(tsdb.OperationalError, match="cursor"):
        con.optimize()
    con.optimize()
    with closing(tsdb.connect(path, timeout=0)) as other, other:
        other.insert("t", rows)
    assert contents(con) == numbered([*rows, *rows])


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_every_file_is_as_private_as_the_database(path, tmp_path):
    path.touch(0o600)
    build(path, walks(600))
    with closing(tsdb.connect(path)) as con:
        con.backup(tmp_path / "copy.db")
        con.optimize()
        contents(con)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_no_series_is_written_where_more_may_read_it_than_may_read_the_database(con, path):
    build(path, walks(1))
    sidecar_of(path).chmod(0o664)
    path.chmod(0o640)
    con.insert("t", walks(600))
    assert sidecar_of(path).stat().st_mode & 0o777 == 0o640


def test_plain_sqlite_reads_and_vacuums_a_moved_database(path, tmp_path):
    build(path, rows := walks(600))
    moved = path.rename(tmp_path / ("été ?#.db" if os.name == "posix" else "été 東 %20#.db"))
    sidecar_of(path).rename(sidecar_of(moved))
    with closing(sqlite3.connect(moved)) as plain:
        plain.executescript("CREATE TABLE own AS SELECT 7; VACUUM")
        assert plain.execute("SELECT * FROM own").fetchall() == [(7,)]
    with closing(tsdb.connect(moved)) as con:
        assert (contents(con), problems(con)) == (numbered(rows), [])


@pytest.mark.parametrize(
    ("page_size", "from_single_file", "to_single_file"),
    [
        (512, False, False),
        (65536, False, False),
        (4096, False, True),
        (4096, True, False),
        (4096, True, True),
    ],
)
def test_a_backup_holds_nothing_of_deleted_rows(path, tmp_path, page_size, from_single_file, to_single_file):
    """They are deleted by a connection that erases nothing, beside an index that only it can compute."""
    secret, notes = (
        walks(1, 40000, seed=9)[0],
        [f"{'secret' if row % 7 == 0 else 'kept'} {row}" for row in range(900)],
    )
    rows = walks(900)
    with closing(apsw.Connection(str(path))) as db:
        tsdb.register(db, single_file=from_single_file)
        db.create_scalar_function("own", len, deterministic=True)
        db.execute(f"""PRAGMA page_size = {page_size}; CREATE VIRTUAL TABLE t USING tsdb(note TEXT INDEXED);
            CREATE TABLE own(note); CREATE INDEX by_own ON own(own(note)); BEGIN""")
        db.executemany("INSERT INTO t(series, note) VALUES (?, ?)", zip(map(tsdb.pack, rows), notes))
        db.execute("INSERT INTO t(t) VALUES ('optimize')")
        db.executemany(
            "INSERT INTO t(series, note) VALUES (?, 'secret')", [[tsdb.pack(secret)], [tsdb.pack(secret[:9])]]
        )
        db.executemany(
            "INSERT INTO own VALUES (?)", ([note * (row % 200 + 1)] for row, note in enumerate(notes))
        )
        db.execute(
            "ANALYZE; COMMIT; DELETE FROM t WHERE note GLOB 's*'; DELETE FROM own WHERE note GLOB 's*'"
        )
        own = db.execute("SELECT rowid, note FROM own").fetchall()
    with closing(tsdb.connect(path, readonly=True)) as con:
        con.backup(copy := tmp_path / "copy.db", to_single_file)
    traces = [
        b"secret",
        secret[:2].tobytes(),
        secret[-2:].tobytes(),
        *(row[:2].tobytes() for row in rows[::7]),
    ]
    before, after = (b"".join(map(Path.read_bytes, files_of(each))) for each in (path, copy))
    assert sum(trace in before for trace in traces) > 125
    assert not any(trace in after for trace in traces)
    with closing(tsdb.connect(copy)) as con:
        con.create_function("own", 1, len, deterministic=True)
        con.execute("PRAGMA trusted_schema = ON")
        assert con.execute("SELECT rowid, note FROM own").fetchall() == own
        assert contents(con) == {row: data for row, data in numbered(rows).items() if row % 7 != 1}
        con.insert("t", rows)
        assert problems(con) == []


def test_a_backups_two_files_go_only_with_each_other(con, path, tmp_path):
    build(path, walks(600))
    con.backup(copy := tmp_path / "copy.db")
    shutil.copy(sidecar_of(path), sidecar_of(copy))
    with closing(tsdb.connect(copy)) as mixed, pytest.raises(tsdb.DatabaseError, match="another database"):
        contents(mixed)
