import duckdb
import pandas
import pytest

from tsdb.files.formats import parquet

READINGS = "--time t --value v --by site"


def write(query):
    duckdb.execute(f"COPY ({query}) TO 'a.parquet'")


@pytest.mark.parametrize(
    ("query", "series"),
    [
        ("""SELECT 1 AS "0", 2.5 AS "1", NULL::FLOAT AS "2" """, [[1, 2.5]]),
        ("SELECT '1,5' AS a, '2,25' AS b", [[1.5, 2.25]]),
        ("SELECT 1 x0, 2 x1, 3 x2, 4 y0, 5 y1, 6 y2", [[[1, 4], [2, 5], [3, 6]]]),
        ("FROM (VALUES ([1, 2, 3, 4, 5]), ([6, NULL])) AS t(beat)", [[1, 2, 3, 4, 5], [6]]),
        ("SELECT [[1, 2], [3, 4], [5, 6]]::FLOAT[2][] AS series", [[[1, 2], [3, 4], [5, 6]]]),
        ("SELECT '[[1, 2], [3, 4]]' AS series", [[[1, 2], [3, 4]]]),
    ],
)
def test_which_cells_are_values(run, query, series):
    write(query)
    run("load x.db c a.parquet")
    assert [row[0] for row in run.rows("SELECT series FROM c")] == series


def test_values_stay_with_their_rows_across_chunks(run, monkeypatch):
    monkeypatch.setattr(parquet, "_CHUNK_VALUES", 7001)
    write("SELECT n AS label, range(n, 2 * n) AS series FROM range(1, 600) AS t(n)")
    run("load x.db c a.parquet")
    assert run.rows("SELECT label, series FROM c") == [(n, list(range(n, 2 * n))) for n in range(1, 600)]


def test_without_times_a_null_keeps_its_place(run):
    write("SELECT unnest([1, NULL, 3]) AS v")
    run("load x.db c a.parquet --value v")
    assert run.rows("SELECT series FROM c") == [([1, 2, 3],)]


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("DATE '2024-02-01'", "2024-02-01 00:00:00"),
        ("TIMESTAMP_NS '2024-02-01 03:04:05.123456'", "2024-02-01 03:04:05.123456"),
        ("TIMESTAMPTZ '2024-02-01 03:00:00+02'", "2024-02-01 01:00:00"),
        ("'13.02.2024'", "2024-02-13 00:00:00"),
        ("1714658400", "2024-05-02 14:00:00"),
    ],
)
def test_kinds_of_time(run, time, expected):
    write(f"SELECT 7 AS site, {time} AS t, 0.5 AS v")
    run(f"load x.db c a.parquet {READINGS}")
    assert run.rows("SELECT site, first_time, series FROM c") == [(7, expected, [0.5])]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("('a', 1, 1), ('a', 2, 'inf'::FLOAT)", READINGS, "row 2: 'inf' is not a finite number"),
        ("('a', 1, 1), ('a', NULL, 2)", READINGS, "row 2: it has no time"),
        ("('a', 1, 1), ('b', 1, 2), ('a', 1, 3)", READINGS, "row 3: the time 1970-01-01 00:00:01 repeats"),
        ("('a', 1, [1]), ('a', 2, NULL), ('a', 3, [])", "", "row 2: it has no values"),
        ("('a', 1, [1]), ('a', 2, [1, 'inf'::FLOAT])", "", "row 2: the value at position 1 is not a finite"),
        ("('a', 1, [[1], [2]]), ('a', 2, [[1], [2, 3]])", "", "row 2: it has 2 channels"),
    ],
)
def test_a_bad_row_is_named(run, rows, flags, message):
    write(f"FROM (VALUES {rows}) AS t(site, t, v)")
    assert message in run.fails(f"load x.db c a.parquet {flags}")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_keep_their_unit(run, unit):
    elapsed = pandas.to_timedelta([0, 2, 4], unit="s").as_unit(unit)
    frame = pandas.DataFrame({"site": pandas.Categorical(["a"] * 3), "v": elapsed * 3}, elapsed.rename("t"))
    frame.to_parquet("a.parquet")
    run(f"load x.db c a.parquet {READINGS}")
    assert run.rows("SELECT first_time, step, series FROM c") == [("1970-01-01 00:00:00", 2, [0, 6, 12])]


def test_periods_do_not_pass_for_seconds(run):
    months = pandas.period_range("2024-01", periods=3, freq="M")
    pandas.DataFrame({"site": "a", "t": months, "v": 1}).to_parquet("a.parquet")
    assert "'t' holds pandas periods" in run.fails(f"load x.db c a.parquet {READINGS}")
