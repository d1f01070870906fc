import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pytest

import tsdb

TEXTS = ["=SUM(A1)", "'=quoted", 'a "b", c;\nd', "-5", "[1,2]", "007", None]
NAME, QUOTED = 'my "odd" table', '"my ""odd"" table"'


def create(rng, options="", channels=1):
    with closing(tsdb.connect("x.db")) as con, con:
        con.execute(f"""CREATE VIRTUAL TABLE {QUOTED} USING tsdb("it's; a note" TEXT, X REAL{options})""")
        for id, text in enumerate(TEXTS):
            row = [3 * id + 2, rng.normal(size=(3 + id, channels)), text, rng.normal()]
            row += [f"2024-01-0{id + 1} 00:00:00.500000", 0.25] * ("timed" in options)
            names = """id, series, "it's; a note", X""" + ", first_time, step" * ("timed" in options)
            con.execute(f"INSERT INTO {QUOTED}({names}) VALUES ({', '.join('?' * len(row))})", row)


@pytest.mark.parametrize(
    ("file", "options", "channels"),
    [
        ("out.csv", "", 1),
        ("out.tsv", ", timed=true, dtype='float32'", 1),
        ("out.csv", ", channels=2", 2),
        ("out.parquet", ", dtype='float32'", 1),
        ("out.parquet", ", channels=2, timed=true", 2),
    ],
)
def test_load_reads_back_exactly_what_export_wrote(run, rng, file, options, channels):
    create(rng, options, channels)
    run("export x.db", NAME, file)
    run("load y.db", NAME, file)
    assert run.rows(f"SELECT * FROM {QUOTED}", "y.db") == run.rows(f"SELECT * FROM {QUOTED}")


def test_readings_and_arrays_read_back(run, rng):
    create(rng, ", timed=true")
    run("export x.db --long", NAME, "out.csv")
    run("export x.db", NAME, "out.npy")
    run("load x.db readings out.csv --time time --value value --by id")
    run("load x.db arrays out.npy")
    columns = "SELECT first_time, step, series FROM"
    assert run.rows(f"{columns} readings ORDER BY source_id") == run.rows(f"{columns} {QUOTED}")
    assert run.rows("SELECT series FROM arrays") == run.rows(f"SELECT series FROM {QUOTED}")
    assert np.load("out.npy").shape == (7, 9)


@pytest.mark.parametrize("file", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("at_once", [8, 30])
def test_readings_of_several_channels_read_back_in_any_parts(run, rng, monkeypatch, file, at_once):
    monkeypatch.setattr("tsdb.files.writing.rows.VALUES_AT_ONCE", at_once)
    create(rng, ", timed=true, channels=2", 2)
    run("export x.db --long", NAME, file)
    run(f"load x.db readings {file} --time time --value value_0 value_1 --by id x")
    columns = "X, first_time, step, series FROM"
    assert run.rows(f"SELECT source_id, {columns} readings ORDER BY 1") == run.rows(
        f"SELECT id, {columns} {QUOTED}"
    )


def test_numbers_are_spelled_as_python_spells_them(run, rng):
    values = [
        0.0,
        -0.0,
        1e15,
        1e16,
        1e-4,
        1e-5,
        5e-324,
        *(rng.normal(size=99) * 10.0 ** rng.integers(-30, 30, 99)).tolist(),
    ]
    np.save("a.npy", values)
    run("load x.db c a.npy")
    assert run("export x.db c").split()[1].split(",")[1:] == list(map(repr, values))


def test_no_cell_is_a_formula(run, rng):
    create(rng)
    rows = list(csv.reader(io.StringIO(run("export x.db --where 'id < 12'", NAME))))
    assert [row[1] for row in rows[1:]] == ["'=SUM(A1)", "''=quoted", TEXTS[2], "'-5"]


def test_no_rows_still_make_a_file(run, rng):
    create(rng)
    run("export x.db --where 0", NAME, "out.parquet")
    assert duckdb.execute("SELECT count(series) FROM 'out.parquet'").fetchall() == [(0,)]


def test_a_failed_export_leaves_the_old_file(run, rng):
    create(rng)
    Path("out.csv").write_text("old")
    assert "no such column" in run.fails("export x.db --where missing", NAME, "out.csv")
    assert Path("out.csv").read_text() == "old"


def test_a_plain_database_gets_one_table_and_keeps_its_others(run, rng):
    create(rng, ", timed=true", 1)
    run("export x.db", NAME, "plain.sqlite", "--where", "id = 2")
    with closing(sqlite3.connect("plain.sqlite")) as db:
        db.executescript("CREATE TABLE mine AS SELECT 7")
        run("export x.db", NAME, "plain.sqlite")
        found = [(id, json.loads(series), *own) for id, *own, series in db.execute(f"SELECT * FROM {QUOTED}")]
        assert db.execute("SELECT * FROM mine").fetchall() == [(7,)]
    assert found == run.rows(f"SELECT * FROM {QUOTED} ORDER BY id")
    run("backup x.db copy.sqlite")
    assert "is a tsdb database" in run.fails("export x.db", NAME, "copy.sqlite")
