"""No control character in a file or a database is printed as it is."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

import tsdb
from tsdb.cli import main
from tsdb.dbapi import progress

ODD = "a\x1b[2J\x9b0m\x07\x7f"
FILE = ODD if os.name == "posix" else "a[2J\x9b0m\x7f"  # Windows allows no others in a name.
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@pytest.fixture(autouse=True)
def odd_names(run):
    Path(f"{FILE}.csv").write_text(f"{ODD},t0,t1\n{ODD},1,2\n", encoding="utf-8")
    run("load x.db c", f"{FILE}.csv")
    run(
        "sql x.db",
        f'CREATE TABLE "{ODD}"(x); CREATE INDEX "i{ODD}" ON "{ODD}"(x)',
    )
    run("sql x.db", f'CREATE VIEW v AS SELECT * FROM "no{ODD}"')


@pytest.mark.parametrize(
    "arguments",
    [
        ["load", "x.db", "c", f"{FILE}.csv"],
        ["load", "x.db", "c", f"{FILE}.csv", "--value", "v"],
        ["load", "x.db", "c", f"{FILE}.gone"],
        ["info", "x.db"],
        ["export", "x.db", "c"],
        ["sql", "x.db", "SELECT * FROM v"],
        ["sql", "x.db", ".schema"],
        ["sql", "x.db", ".find %2J%"],
        *(["sql", "x.db", "SELECT * FROM c", "--format", format] for format in ("table", "csv", "json")),
    ],
)
def test_a_terminal_is_shown_escapes(capsys, monkeypatch, arguments):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    for stream in sys.stdout, sys.stderr:
        monkeypatch.setattr(stream, "isatty", lambda: True)
    main(arguments)
    printed = "".join(capsys.readouterr())
    assert "[2J" in printed and not CONTROL.search(printed)


def test_data_for_other_programs_stays_exact(run):
    assert json.loads(run("sql x.db --format json", "SELECT * FROM c"))[0][ODD] == ODD
    assert run("sql x.db --format csv", f'SELECT "{ODD}" FROM c') == f"{ODD}\n{ODD}\n"
    assert run("export x.db c").splitlines()[1] == f"1,{ODD},1.0,2.0"


def test_an_exceptions_text_is_safe_to_print(con):
    with pytest.raises(tsdb.OperationalError) as raised:
        con.execute(f'SELECT * FROM "{ODD}"')
    assert str(raised.value) == r"no such table: a\u001b[2J\u009b0m\u0007\u007f"
