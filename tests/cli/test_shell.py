import io
import json
from pathlib import Path

import apsw
import numpy as np
import pytest

from tsdb.cli.database import opened
from tsdb.cli.shell import Shell

QUERY = "SELECT 7 AS n, '=1+1' AS text, ts('[0,7]') AS series, NULL AS gone"


def test_the_three_formats(run):
    assert run("sql x.db", QUERY).splitlines()[2].split() == ["7", "=1+1", "▁█", "(2)", "NULL"]
    assert run("sql x.db --format csv", QUERY) == 'n,text,series,gone\n7,\'=1+1,"[0.0,7.0]",\n'
    assert json.loads(run("sql x.db --format json", QUERY)) == [
        {"n": 7, "text": "=1+1", "series": [0, 7], "gone": None}
    ]


def test_awkward_results(run):
    assert run("sql x.db --format csv", "SELECT 1 AS a WHERE 0") == "a\n"
    assert run.rows("SELECT 1 AS a, 2 AS a, 1e999, x'ff'") == [(1, 2, float("inf"), "ff")]
    assert "\\x1b[2J\\n" in run("sql x.db", "SELECT char(27) || '[2J' || char(10) AS text")


def test_parameters_keep_their_types(run):
    np.save("q.npy", [1, 2])
    flags = '-p a=5 -p b=0.5 -p c=007 -p d=[1,2,3] -p e=@q.npy -p "f=it\'s" --format json'
    (row,) = json.loads(run(f"sql x.db {flags}", "SELECT :a, :b, :c, ts_length(:d), :e, :f"))
    assert list(row.values()) == [5, 0.5, "007", 3, [1, 2], "it's"]
    assert ":a" in run.fails("sql x.db", "SELECT :a")


def test_a_script_stops_at_its_first_error(run):
    Path("s.sql").write_text(
        "-- Set up\n.mode csv\nCREATE TABLE t(a); INSERT INTO t\nVALUES (';');\nSELECT * FROM t"
    )
    assert run("sql x.db --file s.sql") == 'a\n";"\n'
    Path("s.sql").write_text("SELECT 1;\nSELECT * FROM missing;\nDROP TABLE t;\n")
    assert run.fails("sql x.db --file s.sql") == "tsdb: line 2: no such table: missing"
    Path("s.sql").write_text("DROP TABLE t;", encoding="utf-16-le")
    assert "must be UTF-8" in run.fails("sql x.db --file s.sql")
    assert run.rows("SELECT count(*) FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("flags", "sql", "message"),
    [
        ("", "BEGIN; DELETE FROM t", "left open"),
        ("--readonly", "DELETE FROM t", "readonly"),
        ("", ".dump", "Unknown"),
    ],
)
def test_changes_that_are_not_made_are_reported(run, flags, sql, message):
    run("sql x.db", "CREATE TABLE t AS SELECT 1")
    assert message in run.fails(f"sql x.db {flags}", sql)
    assert run.rows("SELECT * FROM t") == [(1,)]


def test_tables_leaves_out_the_internal_ones(run):
    run("sql x.db", "CREATE VIRTUAL TABLE c USING tsdb()")
    assert run.rows(".tables") == [("c",)]


def test_the_shell_goes_on_after_an_error(run, capsys):
    with opened("x.db", create=True) as con:
        Shell(
            con, "csv", io.StringIO("SELEC 1;\n.help\nSELECT euclidean('[0,0]', '[3,4]') AS d;\n")
        ).cmdloop()
    out, err = capsys.readouterr()
    assert out.endswith("d\n5.0\n")
    assert "syntax error" in err and ".backup" in out + err and ".restore" not in out + err


def test_each_part_of_a_script_is_looked_at_once(run, monkeypatch):
    looked, complete = [], apsw.complete
    monkeypatch.setattr(apsw, "complete", lambda text: looked.append(len(text)) or complete(text))
    script = (
        "CREATE TABLE t(a); CREATE TRIGGER g AFTER DELETE ON t BEGIN\nSELECT 1;\nEND; /* ;\n; */\n.mode csv\n"
        + "INSERT INTO t VALUES\n"
        + "('a; ''b'';\n.c;\n'), -- d's;\n" * 300
        + "('x');\n"
        + "DELETE FROM t WHERE a = 'x'; " * 300
        + "SELECT DISTINCT a, count(*) AS [n;] FROM t"
    )
    Path("s.sql").write_text(script)
    assert run("sql x.db --file s.sql") == 'a,"n;"\n"a; \'b\';\n.c;\n",300\n'
    assert sum(looked) < 4 * len(script)
