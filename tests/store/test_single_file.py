"""What only a database of one file does. The model, crash, copying and damage tests run on both kinds."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import apsw
import numpy as np
import pytest

import tsdb
from tests.format.contents import copy_of
from tests.store.helpers import build, contents, numbered, problems, walks
from tsdb.cli import main
from tsdb.store.single_file import protocol

ROWS = [*walks(600), walks(1, 40_000)[0]]


def names_beside(path):
    return sorted(file.name for file in path.parent.iterdir())


def is_whole(path, rows=ROWS):
    with closing(tsdb.connect(path)) as con:
        return (contents(con), problems(con)) == (numbered(rows), [])


def test_the_kind_is_chosen_once_and_followed_by_every_connection(path):
    with closing(tsdb.connect(path)) as early:
        assert problems(early) == []
        early.executescript("BEGIN; CREATE VIRTUAL TABLE t USING tsdb(); ROLLBACK")
        tsdb.connect(path, single_file=True).close()
        early.executescript("CREATE VIRTUAL TABLE t USING tsdb(); DROP TABLE t")
        assert early.execute("SELECT count(*) FROM tsdb_values").fetchall() == [(0,)]
    path.with_name("test.db-lmdb").unlink()  # Which the rollback left.
    build(path, ROWS)
    assert names_beside(path) == ["test.db"]
    assert is_whole(path)


def test_a_database_with_a_sidecar_is_not_passed_off_as_one_file(path):
    build(path, ROWS)
    with pytest.raises(tsdb.ProgrammingError, match="has a sidecar.*backup"):
        tsdb.connect(path, single_file=True)
    with closing(apsw.Connection(":memory:")) as db, closing(apsw.Connection(str(path))) as source:
        with db.backup("main", source, "main") as copy:
            copy.step()
        tsdb.register(db)
        with pytest.raises(tsdb.DatabaseError, match="into memory without its sidecar"):
            db.execute("SELECT * FROM t").fetchall()


def test_every_way_of_copying_a_file_gives_a_whole_database(path, tmp_path):
    build(path, ROWS, single_file=True)
    shutil.copy(path, tmp_path / "plain.db")
    with closing(tsdb.connect(path)) as con:
        con.execute("VACUUM INTO ?", [str(tmp_path / "vacuumed.db")])
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(tmp_path / "own.db")) as target:
        source.backup(target)
    path.unlink()
    assert all(is_whole(tmp_path / name) for name in ("plain.db", "vacuumed.db", "own.db"))


def test_the_file_is_whole_when_a_reader_closes_last(path):
    writer, reader = tsdb.connect(path, single_file=True), tsdb.connect(path, readonly=True)
    build(path, ROWS)
    contents(reader)
    writer.close()
    reader.close()
    assert names_beside(path) == ["test.db"]
    assert is_whole(path)


def test_backups_convert_both_ways(path, tmp_path):
    build(path, ROWS)
    sizes = []
    for name, single_file, files in ("one", True, 1), ("same", None, 1), ("two", False, 2):
        with closing(tsdb.connect(path)) as con:
            con.backup(path := tmp_path / f"{name}.db", single_file=single_file)
        sizes.append([file.stat().st_size for file in tmp_path.glob(f"{name}.db*")])
        assert len(sizes[-1]) == files
        assert is_whole(path)
    assert path.stat().st_size <= (tmp_path / "test.db").stat().st_size


def test_format_1_converts(path, tmp_path):
    copy_of(1, path)
    with closing(tsdb.connect(path, readonly=True)) as con:
        con.backup(tmp_path / "one.db", single_file=True)
        with closing(tsdb.connect(tmp_path / "one.db", single_file=True)) as copy:
            assert (copy.execute("SELECT format FROM tsdb_store").fetchall(), problems(copy)) == ([(2,)], [])
            for name in "plain", "sensors":
                np.testing.assert_equal(copy.arrays(name), con.arrays(name))


@pytest.mark.parametrize("undo", [["ROLLBACK"], ["ROLLBACK TO start", "COMMIT"]])
def test_keys_that_were_rolled_back_may_name_other_series(path, undo):
    build(path, walks(1), single_file=True)
    with closing(tsdb.connect(path, autocommit=True)) as con, closing(tsdb.connect(path)) as other:
        con.execute("SAVEPOINT start")
        con.insert("t", [*walks(600, seed=1), walks(1, 40_000, seed=1)[0]])
        con.knn("t", walks(2), 1)
        con.arrays("t")
        contents(con)
        for statement in undo:
            con.execute(statement)
        with other:
            other.insert("t", ROWS)
        assert contents(con) == numbered([*walks(1), *ROWS])
        assert con.knn("t", ROWS[5:7], 1)[0].tolist() == [[7], [8]]


def test_a_connection_follows_a_document_that_is_restored_into_it(tmp_path):
    with closing(apsw.Connection(":memory:")) as db:
        tsdb.register(db)
        for seed in 0, 1:
            build(path := tmp_path / f"{seed}.db", rows := walks(600, seed=seed), single_file=True)
            with closing(apsw.Connection(str(path))) as source, db.backup("main", source, "main") as copy:
                copy.step()
            assert db.execute("SELECT * FROM dtw_knn(?, 1)", [tsdb.pack(rows[9])]).get == (10, 0)


def test_past_the_cache_answers_are_the_same_and_memory_is_bounded(path, tmp_path, monkeypatch):
    rows, queries = walks(20_000, 128), walks(4, 128, seed=1)
    build(path, rows, "band=3")
    with closing(tsdb.connect(path, autocommit=True)) as con:
        con.execute("INSERT INTO t(series) VALUES (?)", [queries[0] + 0.01])
        con.backup(copy := tmp_path / "one.db", single_file=True)
    searches = [
        lambda con: con.knn("t", queries, 300),
        lambda con: con.knn("t", queries, 5, among=range(1, 20_002, 3)),
        lambda con: con.execute("SELECT * FROM dtw_knn(?, 5)", [queries[0]]).fetchall(),
        lambda con: con.execute("SELECT * FROM sbd_knn(?, 5)", [queries[1]]).fetchall(),
        lambda con: con.execute("SELECT sum(ts_mean(series)) FROM t").fetchall(),
        lambda con: con.arrays("t", range(1, 20_000, 40)),
    ]
    bulk = [
        lambda con: con.arrays("t"),
        lambda con: con.execute("SELECT id, start FROM dtw_find(?, 3)", [queries[2, :40]]).fetchall(),
    ]
    monkeypatch.setattr(protocol, "CACHE_BYTES", 2 << 20)
    with closing(tsdb.connect(path, threads=2)) as con, closing(tsdb.connect(copy, threads=2)) as one:
        for work in searches + bulk:
            np.testing.assert_equal(work(one), work(con))
    with closing(tsdb.connect(copy, threads=2)) as one:
        tracemalloc.start()
        try:
            for work in searches:
                work(one)
            assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 2  # A scan's batches take 3 MB.
        finally:
            tracemalloc.stop()


def test_memory_opens_no_file(tmp_path):
    """SQLite unlinks a temporary file as it makes it, so it is the folder's time that would tell."""
    script = """if True:
        import numpy as np, tsdb
        con = tsdb.connect(":memory:", autocommit=True)
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", np.random.default_rng(0).normal(size=(3, 400_000)))
        con.execute("SELECT series FROM t ORDER BY series").fetchall()
        con.execute("DELETE FROM t WHERE id = 1")
        con.optimize()
    """
    os.utime(tmp_path, (0, 0))
    folders = dict.fromkeys(("TMPDIR", "TMP", "TEMP", "SQLITE_TMPDIR"), str(tmp_path))
    subprocess.run([sys.executable, "-c", script], env=os.environ | folders, check=True)
    assert tmp_path.stat().st_mtime == 0


@pytest.mark.parametrize("how", ["asked", "write-protected"])
def test_a_shipped_database_is_read_with_nothing_made_beside_it(path, single_file, how):
    build(path, ROWS)
    before = names_beside(path)
    if how == "write-protected":
        path.chmod(0o444)
    os.utime(path.parent, (0, 0))
    with closing(tsdb.connect(path, readonly=True, immutable=how == "asked")) as con:
        assert (contents(con), problems(con)) == (numbered(ROWS), [])
        assert con.knn("t", ROWS[:2], 1)[0].tolist() == [[1], [2]]
        with pytest.raises(tsdb.OperationalError, match="readonly"):
            con.insert("t", ROWS)
    assert (names_beside(path), path.parent.stat().st_mtime) == (before, 0)


def test_immutable_never_reads_a_part_of_the_commits(path):
    with pytest.raises(tsdb.OperationalError, match="unable to open"):
        tsdb.connect(path, immutable=True)
    build(path, ROWS, single_file=True)
    with closing(tsdb.connect(path, immutable=True)) as con, closing(tsdb.connect(path)) as writer:
        writer.executescript("DELETE FROM t WHERE id = 1")
        with pytest.raises(tsdb.OperationalError, match="has changed"):
            contents(con)
        with pytest.raises(tsdb.OperationalError, match="in use or was not closed"):
            tsdb.connect(path, immutable=True)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/desktop.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    examples = [block for block in blocks if "shipped.db" in block]
    monkeypatch.chdir(tmp_path)
    exec("".join(examples), {})
    assert (len(examples), sorted(os.listdir())) == (2, ["gestures.db", "shipped.db"])


def test_the_command_line_and_sqlalchemy_choose_the_kind(tmp_path, monkeypatch):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", walks(600))
    assert main(["load", "one.db", "t", "rows.npy", "--single-file"]) == 0
    assert main(["load", "failed.db", "t", "rows.npy", "--single-file", "--length", "3"]) == 1
    assert main(["backup", "one.db", "two.db", "--sidecar"]) == 0
    assert main(["backup", "two.db", "three.db", "--single-file"]) == 0
    assert main(["sql", "three.db", "--immutable", "SELECT count(*) FROM t"]) == 0
    engine = sqlalchemy.create_engine("sqlite+tsdb:///four.db?single_file=true")
    with engine.begin() as con:
        con.exec_driver_sql("CREATE VIRTUAL TABLE t USING tsdb()")
    engine.dispose()
    assert not Path("three.db-shm").exists()
    names = {name for name in os.listdir() if not name.endswith(("-wal", "-shm"))}
    assert names == {"rows.npy", "one.db", "two.db", "two.db-lmdb", "three.db", "four.db"}
    assert is_whole("three.db", walks(600))
