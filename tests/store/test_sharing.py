"""Several connections, threads and processes on one database."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import tsdb
from tests.store.helpers import (
    HAS_FORK,
    build,
    contents,
    in_child,
    needs_fork,
    needs_permission_bits,
    numbered,
    problems,
    sidecar_of,
    walks,
)
from tools import soak

ROWS = walks(600)


def replace_all(con, seed):
    with con:
        con.execute("DROP TABLE t")
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", walks(600, seed=seed))


def registered(path):
    tsdb.register(db := apsw.Connection(str(path)))
    return db


def test_pages_wait_for_an_old_reader_and_are_then_reused(con, path, small):
    build(path, ROWS)
    with closing(tsdb.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM t").fetchall()
        for seed in range(1, 5):
            replace_all(con, seed)
        assert (contents(reader), problems(reader)) == (numbered(ROWS), [])
    held = sidecar_of(path).stat().st_size
    for seed in range(8):
        replace_all(con, seed)
    assert sidecar_of(path).stat().st_size < 1.3 * held


def test_a_long_transaction_reuses_the_pages_that_it_merges_away(con, path, small):
    build(path, ROWS[:1])
    con.executemany("INSERT INTO t(series) VALUES (?)", zip(ROWS))
    con.commit()
    assert sidecar_of(path).stat().st_size < 4 * ROWS.nbytes


def test_other_spellings_of_a_path_share_its_sidecar(con, path, monkeypatch):
    build(path, ROWS)
    spellings = [path.name, f"../{path.parent.name}//{path.name}", path.with_name("link.db")]
    if os.name == "nt":  # Links need a privilege there, and case makes no difference.
        spellings[-1] = str(path).upper()
    else:
        spellings[-1].symlink_to(path)
    monkeypatch.chdir(path.parent)
    for spelling in spellings:
        with closing(tsdb.connect(spelling)) as other, other:
            os.chdir("/")
            other.insert("t", ROWS)
        os.chdir(path.parent)
    assert contents(con) == numbered([*ROWS] * 4)


def test_arrays_and_cursors_outlive_their_connection(path):
    build(path, ROWS)
    con = tsdb.connect(path)
    cursor = con.execute("SELECT series FROM t")
    (kept,) = cursor.fetchone()
    con.close()
    gc.collect()
    assert kept.tobytes() == ROWS[0].tobytes()
    with pytest.raises(tsdb.ProgrammingError, match="closed"):
        cursor.fetchone()


def test_an_idle_connection_follows_a_sidecar_that_was_shrunk(path):
    """Outside WAL mode it holds no lock, so optimize cannot know of it."""
    with closing(registered(path)) as idle:
        idle.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        insert = "INSERT INTO t(series) VALUES (?)", [tsdb.pack(walks(1, 40000)[0])]
        idle.execute(*insert)
        script = "import sys, tsdb; tsdb.connect(sys.argv[1]).optimize()"
        result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
        assert "has it open" in result.stderr if os.name == "nt" else result.returncode == 0, result.stderr
        idle.execute(*insert)
    with closing(tsdb.connect(path)) as con:
        assert (len(contents(con)), problems(con)) == (2, [])


@pytest.mark.skipif(os.name != "posix", reason="a mapped file cannot be copied over")
@pytest.mark.parametrize("loads", [1, 2])
def test_an_idle_connection_follows_files_that_were_copied_over(path, tmp_path, loads):
    """The copy has other values under the same keys, and as many commits or more."""
    build(path, ROWS)
    for ending in "", "-lmdb":
        shutil.copy(f"{path}{ending}", tmp_path / f"copy.db{ending}")
    rows = walks(900, seed=2)
    for file, batches in (path, [walks(600, 16)]), (tmp_path / "copy.db", [rows] * loads):
        with closing(tsdb.connect(file, autocommit=True)) as con:
            for batch in batches:
                con.insert("t", batch)
            con.execute("PRAGMA journal_mode = DELETE").fetchall()
    with closing(registered(path)) as idle:
        search = "SELECT id, distance FROM dtw_knn(?, 1) WHERE strategy = 'scan'", [tsdb.pack(rows[5])]
        idle.execute(*search).fetchall()
        for ending in "", "-lmdb":
            shutil.copy(tmp_path / f"copy.db{ending}", f"{path}{ending}")
        with closing(registered(path)) as new:
            assert new.execute(*search).fetchall() == [(606, 0)]


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be deleted")
@pytest.mark.parametrize("rows", [0, 600])
def test_a_connection_to_a_deleted_database_leaves_its_successor_alone(path, rows):
    build(path, ROWS[:rows])
    with closing(tsdb.connect(path, autocommit=True)) as old:
        contents(old)
        for ending in "", "-wal", "-shm":
            os.remove(f"{path}{ending}")
        build(path, walks(600, seed=1))
        writes = lambda: old.insert("t", ROWS), lambda: old.insert("t", ROWS[:1]), old.optimize
        for use in *writes, *[lambda: contents(old)] * bool(rows):
            with pytest.raises(tsdb.OperationalError, match="deleted while open"):
                use()
    with closing(tsdb.connect(path)) as con:
        assert (contents(con), problems(con)) == (numbered(walks(600, seed=1)), [])


def test_registering_again_frees_nothing_that_a_rollback_needs(con, path):
    build(path, ROWS)
    con.execute("CREATE VIRTUAL TABLE u USING tsdb()")
    with closing(registered(path)) as db:
        db.execute("SELECT count(*) FROM t").fetchall()
        tsdb.register(db)
        db.execute("BEGIN; DELETE FROM t; INSERT INTO u VALUES (1, ?); ROLLBACK", [tsdb.pack([0] * 40000)])
    assert (contents(con), problems(con)) == (numbered(ROWS), [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("connect", [tsdb.connect, registered])
def test_closing_lets_go_of_the_sidecar(path, connect):
    build(path, ROWS)
    with closing(connect(path)) as db:
        db.execute("SELECT series FROM t").fetchall()
        assert str(sidecar_of(path)) in Path("/proc/self/maps").read_text()
    assert str(sidecar_of(path)) not in Path("/proc/self/maps").read_text()


@needs_fork
def test_a_forked_child_opens_its_own_connection(con, path):
    build(path, ROWS)
    cursor = con.execute("SELECT id, series FROM t")

    def child():
        with pytest.raises(tsdb.ProgrammingError, match="before a fork"):
            con.execute("SELECT 1")
        with closing(tsdb.connect(path)) as own:
            for seed in range(1, 4):
                replace_all(own, seed)

    assert in_child(child) == 0
    assert {row: series.tobytes() for row, series in cursor} == numbered(ROWS)
    assert (contents(con), problems(con)) == (numbered(walks(600, seed=3)), [])


FORK_IN_A_TRANSACTION = """
import os, sys, numpy, tsdb
connections = tsdb.connect(sys.argv[1]), tsdb.connect(":memory:")
for con in connections:
    con.executescript("PRAGMA cache_size = 1; CREATE VIRTUAL TABLE t USING tsdb(note); BEGIN")
    con.insert("t", [numpy.ones(40000)], note="x" * 100000)
if not os.fork():
    try:
        tsdb.connect(sys.argv[1])
    except tsdb.OperationalError as error:
        print(error)
    sys.exit()
os.wait()
for con in connections:
    con.commit()
    print(con.execute("SELECT length(note), (SELECT count(*) FROM tsdb_check) FROM t").fetchall())
"""


@needs_fork
def test_a_fork_in_a_transaction_is_refused_and_its_exit_harms_nothing(path):
    output = subprocess.check_output([sys.executable, "-c", FORK_IN_A_TRANSACTION, path], text=True)
    refusal, *results = output.splitlines()
    assert "'spawn'" in refusal
    assert results == ["[(100000, 0)]"] * 2


@needs_permission_bits
def test_a_read_only_folder():
    folder = Path(tempfile.mkdtemp())  # Another user could not enter pytest's own.
    try:
        build(path := folder / "test.db", ROWS)
        with closing(tsdb.connect(path)) as con:
            expected = con.knn("t", ROWS[:1], 3)[0].tolist(), problems(con)
        for file in *folder.iterdir(), folder:
            file.chmod(0o555)

        def child():
            if os.geteuid() == 0:
                os.setuid(65534)
            con = tsdb.connect(path)
            assert (con.knn("t", ROWS[:1], 3)[0].tolist(), problems(con)) == expected
            with pytest.raises(tsdb.OperationalError, match="readonly"):
                con.insert("t", ROWS)

        assert in_child(child) == 0
    finally:
        folder.chmod(0o700)
        shutil.rmtree(folder)


def test_a_reader_without_locks_refuses_a_database_that_has_changed(path, monkeypatch):
    build(path, ROWS)
    connection = apsw.Connection

    def in_a_read_only_folder(name, flags):
        if "immutable" not in name:
            raise apsw.CantOpenError
        return connection(name, flags)

    with monkeypatch.context() as patch:
        patch.setattr(apsw, "Connection", in_a_read_only_folder)
        reader = tsdb.connect(path)
    with closing(reader), closing(tsdb.connect(path)) as writer:
        assert contents(reader) == numbered(ROWS)
        for change in lambda: replace_all(writer, 1), writer.close:  # In the log, and then in the file.
            change()
            with pytest.raises(tsdb.OperationalError, match="has changed"):
                contents(reader)


def test_writers_readers_and_backups_at_once(path, small):
    assert soak.run(path, commits=8, processes=2, start="fork" if HAS_FORK else "spawn") >= 2
