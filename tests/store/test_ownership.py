"""Databases that are moved, restored or copied without their sidecars destroy nothing of each other's."""

import multiprocessing
import os
import shutil
from contextlib import closing

import pytest

import tsdb
from tests.store.helpers import build, contents, numbered, problems, sidecar_of, walks
from tsdb.store.filesystem import generation_of
from tsdb.store.sidecar import header
from tsdb.store.sidecar.file import Sidecar

ROWS, MORE, OTHERS = walks(600), walks(600, seed=1), walks(600, seed=2)


def churn(path):
    """Free all that can be freed, leaving `OTHERS`."""
    with closing(tsdb.connect(path, autocommit=True)) as con:
        for _ in range(3):
            con.executescript("DROP TABLE IF EXISTS t; CREATE VIRTUAL TABLE t USING tsdb()")
            con.insert("t", OTHERS)
            assert problems(con) == []


def optimize(path):
    with closing(tsdb.connect(path)) as con:
        con.optimize()


def holds(path, rows):
    with closing(tsdb.connect(path)) as con:
        return (contents(con), problems(con)) == (numbered(rows), [])


def kept(path):
    return list(path.parent.glob("*.kept"))


def restore_older(path):
    """Returns where the newer database has been put."""
    shutil.copy(path, older := path.with_name("older.db"))
    with closing(tsdb.connect(path)) as con, con:
        con.insert("t", MORE)
    newer = path.rename(path.with_name("newer.db"))
    older.rename(path)
    return newer


def restore_older_in_format_1(path):
    newer = restore_older(path)
    with open(sidecar_of(path), "r+b") as file:
        file.seek(header._NOTE_AT)
        file.write(bytes(16))
    return newer


def move(path):
    with closing(tsdb.connect(path)) as con, con:
        con.insert("t", MORE)
    return path.rename(path.with_name("moved.db"))


@pytest.mark.parametrize("displace", [move, restore_older, restore_older_in_format_1])
def test_another_databases_values_outlast_writes_and_optimize(path, displace):
    build(path, ROWS)
    other = displace(path)
    churn(path)
    shutil.copy(sidecar_of(path), sidecar_of(other))
    assert holds(other, [*ROWS, *MORE])
    optimize(path)
    optimize(path)
    (file,) = kept(path)
    assert OTHERS[0].tobytes() not in file.read_bytes()
    assert MORE[0].tobytes() not in sidecar_of(path).read_bytes()
    file.replace(sidecar_of(other))
    assert holds(other, [*ROWS, *MORE])
    assert holds(path, OTHERS)


@pytest.mark.parametrize(
    ("change", "rows", "put_aside"),
    [
        ("INSERT INTO t(series) SELECT series FROM t WHERE id = 1", [*ROWS, ROWS[0]], shutil.copy),
        ("DELETE FROM t WHERE id = 600", ROWS[:-1], shutil.copy),
        ("CREATE TABLE own(a)", ROWS, os.rename),
    ],
)
@pytest.mark.parametrize("stays_open", [False, True])
def test_a_newer_copy_is_spared_though_it_added_no_value(path, change, rows, put_aside, stays_open):
    build(path, ROWS)
    older, newer = path.with_name("older.db"), path.with_name("newer.db")
    con = tsdb.connect(path, autocommit=True)
    con.executescript("INSERT INTO t(t) VALUES ('optimize'); PRAGMA wal_checkpoint")
    os.utime(path, (1, 1))  # The file system's clock may not have ticked.
    shutil.copy(path, older)
    if not stays_open:
        con.close()
        con = tsdb.connect(path, autocommit=True)
    with closing(con):
        con.execute(change)
    put_aside(path, newer)
    shutil.copy(older, path)
    churn(path)
    optimize(path)
    kept(path)[0].rename(sidecar_of(newer))
    assert holds(newer, rows)


def test_files_that_are_moved_or_copied_together_share_nothing(path):
    build(path, ROWS)
    for name, carry in ("copied.db", shutil.copy), ("moved.db", os.rename):
        carry(path, other := path.with_name(name))
        carry(sidecar_of(path), sidecar_of(other))
        churn(other)
        optimize(other)
    assert not kept(path)


def test_a_restored_sidecar_is_not_taken_for_the_one_whose_inode_it_got(path):
    build(path, ROWS)
    sidecar, copy = sidecar_of(path), shutil.copy(path, path.with_name("copy"))
    saved, inode = sidecar.read_bytes(), sidecar.stat().st_ino
    tries = 5000 if generation_of(sidecar) else 1  # With no generations, only another inode can tell.
    if tries > 1:
        sidecar.unlink()
    for number in range(tries):
        (restored := path.with_name(str(number))).touch()
        if restored.stat().st_ino == inode:
            break
    restored.write_bytes(saved)
    restored.replace(sidecar)
    os.replace(copy, path)
    churn(path)
    optimize(path)
    assert not kept(path)


def test_optimize_alone_spares_a_newer_copy(path):
    build(path, ROWS)
    newer = restore_older(path)
    optimize(path)
    kept(path)[0].rename(sidecar_of(newer))
    assert holds(newer, [*ROWS, *MORE])
    assert holds(path, ROWS)


def test_copies_may_take_turns_with_one_sidecar(path):
    build(path, ROWS)
    newer = restore_older(path)
    with closing(tsdb.connect(path)) as con, con:
        con.execute("INSERT INTO t(t) VALUES ('optimize')")
        con.insert("t", OTHERS)
    older = path.rename(path.with_name("older.db"))
    newer.rename(path)
    churn(path)
    older.replace(path)
    assert holds(path, [*ROWS, *OTHERS])


def test_a_database_that_is_alone_keeps_nothing(con, path):
    build(path, ROWS)
    con.insert("t", MORE)
    con.execute("DROP TABLE t")  # It offers the new keys.
    con.rollback()
    con.backup(copy := path.with_name("copy.db"))
    con.close()
    for file in path, copy:
        churn(file)
        optimize(file)
    assert not kept(path)


HARMS = {
    "is missing": os.remove,
    "is empty": lambda file: os.truncate(file, 0),
    "is damaged": lambda file: file.write_bytes(bytes(12288)),
    "belongs to another": lambda file: shutil.copy(file.with_name("foreign.db-lmdb"), file),
}


@pytest.mark.parametrize("rows", [1, 600])
@pytest.mark.parametrize("harm", HARMS)
def test_a_lost_sidecar_is_reported_from_the_first_row_and_there_is_a_way_on(path, harm, rows):
    build(foreign := path.with_name("foreign.db"), MORE)
    build(path, ROWS[:rows])
    with closing(tsdb.connect(path)) as con:
        con.executescript("CREATE VIRTUAL TABLE m USING kshape(t, k=1); CREATE TABLE own AS SELECT 7")
    HARMS[harm](sidecar_of(path))
    with closing(tsdb.connect(path, autocommit=True)) as con:
        for sql in (
            "SELECT count(*) FROM t",
            "SELECT * FROM dtw_knn('[1, 2]', 1)",
            "INSERT INTO t(series) VALUES ('[1]')",
            "CREATE VIRTUAL TABLE u USING tsdb()",
        ):
            with pytest.raises(tsdb.DatabaseError, match=f"test.db-lmdb {harm}"):
                con.execute(sql)
        assert harm in problems(con)[0]
        con.executescript("DROP TABLE m; DROP TABLE t; CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", OTHERS)
        assert con.execute("SELECT * FROM own").fetchall() == [(7,)]
    churn(path)
    optimize(path)
    assert holds(path, OTHERS)
    assert len(kept(path)) == (harm in ("is damaged", "belongs to another"))
    if harm == "belongs to another":
        kept(path)[0].replace(sidecar_of(foreign))
        assert holds(foreign, MORE)


def test_format_1_needed_no_sidecar_for_its_first_rows(path):
    with closing(tsdb.connect(path)) as con:
        con.executescript("""CREATE VIRTUAL TABLE t USING tsdb(); DROP TABLE t;
            UPDATE tsdb_store SET format = 1; CREATE VIRTUAL TABLE t USING tsdb()""")
    sidecar_of(path).unlink()
    assert holds(path, [])
    with closing(tsdb.connect(path)) as con, con:
        con.insert("t", ROWS[:1])
    assert holds(path, ROWS[:1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_processes_that_share_a_sidecar_but_no_database_take_turns(path):
    build(path, ROWS)
    with closing(Sidecar(str(sidecar_of(path)))) as sidecar:
        before = sidecar.view().commit.number

        def commit():
            for _ in range(40):
                sidecar.offer(1)

        writers = [multiprocessing.get_context("fork").Process(target=commit) for _ in range(3)]
        for step in "start", "join":
            for writer in writers:
                getattr(writer, step)()
        assert sidecar.view().commit.number == before + 120
    assert holds(path, ROWS)
