import errno
import io
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import apsw
import numpy as np
import pytest

import tsdb
from tsdb.cli import demo, main
from tsdb.cli.database import opened
from tsdb.cli.progress import TerminalBar
from tsdb.dbapi import progress

ROOT = Path(__file__).parents[2]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tsdb", "load", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    assert "examples:\n  tsdb load" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "apsw" in imported
    assert not imported & {"numba", "duckdb", "matplotlib", "openpyxl"}


def test_a_closed_pipe_is_quiet():
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    command = [sys.executable, "-m", "tsdb", "sql", ":memory:", endless]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_closed_pipe_is_quiet_in_windowss_words(tmp_path, monkeypatch, capsys):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(demo, "demo", refuse)
    with open(tmp_path / "out", "w") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "platform", "win32")
        assert main(["demo"]) == 141
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "line",
    [
        "info no.db",
        "check no.db",
        "optimize no.db",
        "backup no.db b.db",
        "export no.db c",
        "load x.db c no.db",
    ],
)
def test_a_missing_file_is_named_and_nothing_is_created(run, line):
    with pytest.raises(FileNotFoundError) as missing:  # In the system's own words.
        Path("no.db").stat()
    assert run.fails(line) == f"tsdb: no.db: {missing.value.strerror}"
    assert not list(Path().iterdir())


def test_pipes_carry_text_unchanged_whatever_the_systems_habits(monkeypatch):
    def as_on_windows(data=b""):
        return io.TextIOWrapper(io.BytesIO(data), "cp1252", newline=None if data else "\r\n")

    monkeypatch.setattr(sys, "stdin", as_on_windows("SELECT 'é' || char(10) AS a;".encode()))
    monkeypatch.setattr(sys, "stdout", out := as_on_windows())
    assert main(["sql", ":memory:", "--format", "csv"]) == 0
    assert out.buffer.getvalue() == 'a\n"é\n"\n'.encode()


def test_no_command_gives_the_help(run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("")
    assert "examples:" in capsys.readouterr().out


def test_check_fails_on_damage(run):
    np.save("a.npy", np.sqrt(np.arange(400_000.0)).reshape(-1, 100))
    run("load x.db c a.npy")
    stored = Path("x.db-lmdb").read_bytes()
    Path("x.db-lmdb").write_bytes(stored.replace(np.sqrt(12345.0).tobytes(), bytes(8)))
    assert "x.db has 1 problem" in run.fails("check x.db")


def test_a_bad_flag_gets_one_line(run):
    assert "'soon' is not seconds" in run.fails("load x.db c a.csv --step soon")


def test_the_demo_finds_its_kind_and_can_be_kept_and_looked_after(run, monkeypatch):
    monkeypatch.setattr(demo, "ROWS", 500)
    out = run("demo x.db")
    assert out.count("twin peaks") == 5 and "series_read" in out
    assert "exists" in run.fails("demo x.db")

    assert "collection signals" in run("info x.db")
    run("sql x.db", "DELETE FROM signals WHERE id > 100")
    run("optimize x.db")
    run("backup x.db copy.db")
    assert run("check copy.db") == "copy.db: ok\n"
    assert run.rows("SELECT * FROM signals", "copy.db") == run.rows("SELECT * FROM signals")


def test_progress_is_drawn_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    bar = TerminalBar()
    bar("loading", 1, 4)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    TerminalBar()("loading", 1, 4)
    assert "25% loading" in capsys.readouterr().err


def test_a_failed_first_command_leaves_no_database(run):
    Path("good.csv").write_text("a,b\n1,2\n")
    Path("bad.csv").write_text("a,b\n1,2\n3,x\n")
    run.fails("load x.db c good.csv bad.csv")
    run.fails("sql typo.db", "SELECT * FROM c")
    assert sorted(map(str, Path().iterdir())) == ["bad.csv", "good.csv"]

    run.fails("sql x.db", "CREATE TABLE kept(a); SELECT * FROM c")
    assert run.rows("SELECT * FROM kept") == []
    assert run.rows("PRAGMA journal_mode") == [("wal",)]


def test_a_failed_first_command_spares_a_moved_databases_sidecar(run):
    np.save("a.npy", np.arange(40_000.0).reshape(-1, 100))
    Path("bad.csv").write_text("a,b\n1,2\n3,x\n")
    run("load x.db c a.npy")
    Path("x.db").rename("moved.db")
    run.fails("load x.db c a.npy bad.csv")
    Path("moved.db").rename("x.db")
    assert run("check x.db") == "x.db: ok\n"


def test_a_failed_first_command_spares_another_user(run):
    with pytest.raises(KeyError), opened("x.db", create=True):
        other = tsdb.connect("x.db")
        other.execute("SELECT * FROM sqlite_schema").fetchall()
        raise KeyError
    other.execute("CREATE TABLE kept(a)")
    other.close()
    assert run.rows("SELECT * FROM kept") == []


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be deleted")
def test_a_user_who_had_yet_to_lock_the_removed_database_cannot_write(run):
    with pytest.raises(KeyError), opened("x.db", create=True):
        late = apsw.Connection("x.db")
        raise KeyError
    with closing(late), pytest.raises(apsw.ReadOnlyError):
        late.pragma("journal_mode", "wal")


@pytest.mark.parametrize("kind", ["TABLE {}(value)", "VIRTUAL TABLE {} USING tsdb()"])
def test_tables_may_have_the_names_of_sqlites_functions(run, rng, kind):
    np.save("a.npy", rng.normal(size=(3000, 16)))
    run("load x.db c a.npy")
    query = "(SELECT series FROM c WHERE id = 7)"
    queries = [
        f"SELECT id FROM dtw_knn({query}, 3, 'c')",
        f"SELECT id FROM c WHERE series MATCH {query} AND id > 5 ORDER BY match_distance LIMIT 3",
        "SELECT * FROM tsdb_collections WHERE name = 'c'",
    ]
    before = list(map(run.rows, queries))
    for name in "carray", "json_each", "pragma_table_info":
        run("sql x.db", f"CREATE {kind.format(name)}")
    assert list(map(run.rows, queries)) == before and before[0][0] == (7,)
    assert "id INTEGER, series SERIES" in run("info x.db")
    run("check x.db")


@pytest.mark.parametrize("digits", ["20240301", "2024030112", "202403011200", "20240301120000"])
def test_a_date_in_digits_is_not_taken_for_unix_seconds(run, digits):
    run.load("t,v\n2024-03-01,1\n2024-03-02,2\n2024-03-03,4\n", "--time t --value v")
    # From 2034 on, the second is a time that has passed.
    if digits != "2024030112" or time.time() < int(digits):
        assert "before" in run.fails(f"trim x.db c --before {digits}")
        assert "until" in run.fails(f"sql x.db \"SELECT * FROM dtw_find('[1,2]', 1) WHERE until = {digits}\"")
    assert "dropped 1 point" in run("trim x.db c --before 1709337600")
