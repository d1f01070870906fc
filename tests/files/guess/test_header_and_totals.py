"""Rows above and below the data that could pass for it."""

import duckdb
import pytest

HEADER = "name,a,b,c\n"
BODY = "ann,0.5,3.5,1.5\nbo,4.5,2.5,6.5\n"
SERIES = [[0.5, 3.5, 1.5], [4.5, 2.5, 6.5]]
NUMBERED = BODY.replace("ann", "0").replace("bo", "1")


def series(run):
    return [row[0] for row in run.rows("SELECT series FROM c ORDER BY id")]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ",kg,kg,m\n" + BODY,
        HEADER + ",10,5,20\n" + BODY,
        HEADER + "year,1990,1995,2005\n" + BODY,
        "name,x,x,x\nstep,0,0.5,1\n" + BODY,
        "sensor,a,b,c\ndepth,0.1,0.5,0.2\n" + NUMBERED,
    ],
)
def test_a_second_row_of_the_header_is_not_a_series(run, text):
    assert "line 2: this could be a second row of the header; pass --first-line 3 if" in run.refuses(text)
    run.load(text, "--first-line 3 --keep 1")
    assert "skipped line 2" in run.load(text, "--skip-bad-lines --keep 1")
    assert series(run) == SERIES * 2


def test_levels_of_numbers_above_an_index_are_not_data(run):
    text = ",7,,9\n,0.5,0.2,0.5\n" + NUMBERED
    for flags in "--label 1", "--value 2":
        assert "line 1: this could be the start of a header; pass --first-line 3" in run.refuses(text, flags)
    assert "ignored" not in run.load(text, "--first-line 3 --label 1")
    assert series(run) == SERIES


def test_a_first_reading_may_be_missing(run):
    run.load("site,state,v\na,ok,\na,ok,1\na,ok,2\n", "--value v --by site")
    run.load("v,site\n,a\n1,a\n2,a\n", "--value v --by site")
    assert series(run) == [[1, 2]] * 2


def test_a_second_row_of_the_header_is_not_a_reading(run):
    text = ",a,b,c\n,7,1,3\n" + NUMBERED
    assert "--first-line 3 if so, or --first-line 2" in run.refuses(text, "--value a")
    run.load(text, "--value a --first-line 3")
    run.load(text, "--value a --first-line 2")
    assert series(run) == [[0.5, 4.5], [7, 0.5, 4.5]]


def test_units_may_stand_under_the_names_of_a_long_table(run):
    text = "time,level\nUTC,m\n2024-01-01,1\n2024-01-02,2\n"
    assert "took the header to end at line 2" in run.load(text, "--time time --value level")
    assert "nothing is new" in run.load(text, "--time time --value level --first-line 3")
    assert series(run) == [[1, 2]]


def test_merged_cells_name_channels(run):
    text = "x,,,y,,\n0,1,2,0,1,2\n5,1,4,2,8,3\n"
    assert "pass --header" in run.refuses(text)
    run.load(text, "--header")
    assert series(run) == [[[5, 2], [1, 8], [4, 3]]]


def test_the_levels_of_a_multiindex_name_channels(run):
    text = ",x,x,x,y,y,y\n,0,1,2,0,1,2\nwho,,,,,,\nann,1,2,3,4,5,6\nbo,6,5,4,3,2,1\n"
    assert "--first-line 4" in run.refuses(text)
    assert "--first-line must be" in run.refuses(text, "--first-line 9")
    run.load(text, "--first-line 4")
    assert run.rows("SELECT who, series FROM c")[0] == ("ann", [[1, 4], [2, 5], [3, 6]])


@pytest.mark.parametrize("top", ["2020,2020,2020,2021,2021,2021", "0,0,0,1,1,1"])
def test_a_header_of_groups_is_not_loaded_unasked(run, top):
    text = top + "\n1,2,3,1,2,3\n5,1,4,2,8,3\n"
    assert "could be" in run.refuses(text)
    run.load(text, "--first-line 3")
    assert series(run) == [[5, 1, 4, 2, 8, 3]]


@pytest.mark.parametrize(
    "foot",
    [
        "Average,2.5,3,4\n",
        "TOTAL:,5,6,8\n,,,\n",
        '"Total (kWh)",5,6,8\nMean,2.5,3,4\nSource: the meters\n',
        "count,2,2,2\n50%,2.5,3,4\nmax,4.5,3.5,6.5",
    ],
)
def test_a_summary_is_neither_a_series_nor_a_reading(run, foot):
    text = HEADER + BODY + "\n" + foot
    for flags in "", "--value a":
        message = run.refuses(text, flags)
        assert "line 5: " in message and "--keep-totals" in message
    run.load(text, "--skip-bad-lines")
    run.load(text, "--value a --by name --skip-bad-lines")
    assert series(run) == [*SERIES, [0.5], [4.5]]


def test_a_summary_in_parquet(run):
    rows = "(1, 2, 'ann'), (3, 5, 'bo'), (4, 7, 'All')"
    duckdb.execute(f"COPY (FROM (VALUES {rows}) AS t(a, b, name)) TO 'a.parquet'")
    assert "row 3: 'All' looks like a summary" in run.fails("load x.db c a.parquet")
    run("load x.db c a.parquet --skip-bad-lines")
    run("load x.db c a.parquet --keep-totals")
    assert series(run) == [[1, 2], [3, 5], [1, 2], [3, 5], [4, 7]]


@pytest.mark.parametrize(
    "text",
    [
        "grade,a,b\naverage,1,2\ngood,4,3\naverage,5,6\n",
        "name,a,b\nmin,1,2\nmean,4,3\nmax,5,6\n",
        "name,grade,a,b\nann,poor,1,2\nbo,good,4,3\ncy,average,5,6\n",
        "id,label,t0,t1,t2\n1,,1,2,3\n2,a,.5,.1,.2\n3,Total,.5,.1,.3\n",
    ],
)
def test_rows_that_only_resemble_these_are_data(run, text):
    assert "3 series" in run.load(text)
