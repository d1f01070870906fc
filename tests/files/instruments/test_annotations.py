"""Annotations stay on their points, whatever happens to the rows."""

import shutil
from contextlib import closing
from datetime import datetime, timedelta

import edfio
import numpy as np
import pytest

import tsdb

START = datetime(2024, 3, 1)


def write(name, first, stop, marks):
    """Seconds `first` to `stop` of a signal at 1 Hz. It holds the time, as does each mark's label."""
    began = START + timedelta(seconds=first)
    limits = {"physical_range": (0, 1000), "digital_range": (0, 1000)}
    edfio.Edf(
        [edfio.EdfSignal(np.arange(first, stop, dtype=float), 1, label="x", **limits)],
        annotations=[edfio.EdfAnnotation(mark - first, None, str(mark)) for mark in marks],
        recording=edfio.Recording(startdate=began.date()),
        starttime=began.time(),
    ).write(name)


def marks(con, name="c"):
    """Their labels, negative for those in no row."""
    sql = f"SELECT label, id, position, series FROM {name}_annotations LEFT JOIN {name} USING (id)"
    found = con.execute(sql).fetchall()
    assert all(row is None or series[position] == int(label) for label, row, position, series in found)
    return sorted(int(label) if row else -int(label) for label, row, *_ in found)


@pytest.fixture
def con(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.edf", 100, 200, [100, 150, 199, 250])
    write("b.edf", 300, 400, [310, 390])
    with closing(tsdb.connect("x.db", autocommit=True)) as con:
        con.load("c", "a.edf", "b.edf", set={"source": "bed"})
        assert marks(con) == [-250, 100, 150, 199, 310, 390]
        yield con
        assert con.execute("SELECT * FROM tsdb_check").fetchall() == []


@pytest.mark.parametrize(("second", "left"), [(150, [-250, 150, 199, 310, 390]), (311, [390])])
def test_a_trim(con, second, left):
    con.trim("c", START + timedelta(seconds=second))
    assert marks(con) == left
    con.load("c", "a.edf", "b.edf", set={"source": "bed"})
    assert marks(con) == [-250, 100, 150, 199, 310, 390]


def test_readings_that_precede_a_row_or_join_two(con):
    write("early.edf", 40, 100, [50])
    write("between.edf", 200, 300, [])
    con.load("c", "early.edf", "between.edf", "a.edf", set={"source": "bed"})
    assert con.execute("SELECT count(*) FROM c").fetchone() == (1,)
    assert marks(con) == [50, 100, 150, 199, 250, 310, 390]


def test_they_go_with_their_rows(con):
    shutil.copy("a.edf", "other.edf")
    con.load("c", "other.edf")
    con.execute("DELETE FROM c WHERE id = 1")
    assert marks(con) == [-250, -250, 100, 150, 199, 310, 390]
    con.executescript("BEGIN; DELETE FROM c; ROLLBACK; DELETE FROM c WHERE source = 'bed'")
    assert marks(con) == [-250, 100, 150, 199]


def test_a_new_id_clock_and_name(con):
    con.execute("UPDATE c SET id = 9, first_time = '2025-01-01' WHERE id = 2")
    con.execute("ALTER TABLE c RENAME TO d")
    con.optimize()
    assert marks(con, "d") == [-250, 100, 150, 199, 310, 390]
    times = con.execute("SELECT time FROM d_annotations WHERE id = 9 ORDER BY time").fetchall()
    assert times == [("2025-01-01 00:00:10",), ("2025-01-01 00:01:30",)]
    con.execute("DELETE FROM d WHERE id = 1")
    assert marks(con, "d") == [-250, 310, 390]


def test_a_dropped_collection_leaves_none_to_the_next(con):
    con.execute("DROP TABLE c")
    con.load("c", "b.edf")
    assert marks(con) == [310, 390]


def test_a_table_that_no_load_made_is_left_alone(con):
    con.executescript("""
        DROP TABLE c_annotations; CREATE TABLE c_annotations(id, position, source, time);
        INSERT INTO c_annotations VALUES (1, 0, 'bed', '2024'); DELETE FROM c; DROP TABLE c""")
    assert con.execute("SELECT count(*) FROM c_annotations").fetchone() == (1,)
