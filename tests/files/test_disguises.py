"""Files that could load as something that they are not, or cost far more than their size."""

import os
import tracemalloc
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

import tsdb
from tsdb.files.parsing import records

NORTH, SOUTH = np.random.default_rng(0).uniform(10, 99, (2, 4, 3))


def series(run):
    return [row[0] for row in run.rows("SELECT series FROM c ORDER BY id")]


def lines(name, rows):
    return "".join(",".join([name][: name is not None] + [f"{v:.2f}" for v in row]) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "total", "summary"),
    [
        (None, None, np.sum),
        ("a", "", np.sum),
        ("a", "Yhteensä", np.sum),
        ("a", "", np.mean),
        ("a", "Mean", np.mean),
    ],
)
@pytest.mark.parametrize("chunk_characters", [1 << 22, 700])
def test_totals_are_known_by_their_values(run, monkeypatch, name, total, summary, chunk_characters):
    monkeypatch.setattr(records, "CHUNK_CHARACTERS", chunk_characters)
    both = np.r_[NORTH, SOUTH]
    text = "".join(lines(name, rows) + lines(total, [summary(rows, axis=0)]) for rows in (NORTH, SOUTH))
    text += lines(total, [both.sum(axis=0)]) if summary is np.sum else ""
    assert "line 5: " in run.refuses(text) and "--keep-totals" in run.refuses(text)
    run.load(text, "--skip-bad-lines")
    assert series(run) == both.round(2).tolist()
    assert f"loaded {text.count(chr(10))} series" in run.load(text, "--keep-totals")


@pytest.mark.parametrize(
    "rows", [[[1, 2, 3], [2, 4, 6], [3, 6, 9]], [[5, 1, 3], [0, 0, 0], [0, 0, 0], [5, 1, 3]], [[5, 5, 5]] * 5]
)
def test_rows_that_add_up_by_chance_are_data(run, rows):
    run.load(lines(None, rows))
    assert series(run) == rows


def test_totals_among_readings(run):
    readings = lines("a", NORTH.reshape(-1, 1))
    text = "n,v\n" + readings + lines("", [[NORTH.sum()]])
    assert "line 14: it looks like a summary" in run.refuses(text, "--value v")
    assert "line 14: it looks like" in run.refuses(f"n,v\n{readings}Subtotal,9\n{readings}", "--value v")
    run.load(text, "--value v --skip-bad-lines")
    assert series(run) == [NORTH.round(2).ravel().tolist()]


@pytest.mark.parametrize("flags", ["", "--value c", "--time a --value c"])
@pytest.mark.parametrize(
    ("whole", "cut"), [("23.70", "23.7"), ("23.75", "23"), ("23.5", "2"), ("1013", "101")]
)
def test_a_last_number_that_is_cut_short(run, flags, whole, cut):
    text = "a,b,c\n" + "".join(f"{at},{at % 3},{whole}\n" for at in range(9)) + f"9,0,{cut}"
    assert f"line 11: it could be cut short in '{cut}'" in run.refuses(text, flags)
    run.load(text, f"{flags} --skip-bad-lines")
    assert {np.ravel(values)[-1] for values in series(run)} == {float(whole)}
    run.load(text + "\n", flags)
    run("sql x.db 'DROP TABLE c'")
    run.load(text.removesuffix(cut) + whole, flags)


@pytest.mark.parametrize(("above", "last"), [("20.1", "21"), ("23.75", "23.7"), ("-0.4", "0")])
def test_a_last_number_may_lack_a_zero_that_is_never_written(run, above, last):
    run.load("v\n" + f"{above}\n" * 30 + last, "--value v")
    assert series(run) == [[float(above)] * 30 + [float(last)]]


@pytest.mark.skipif(os.sep == "\\", reason="there a backslash does part folders")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_backslash_is_part_of_a_name(run, suffix):
    Path("a").mkdir()
    for value, name in enumerate(["a/b[1]", "a\\b[1]"]):
        duckdb.execute(f"COPY (SELECT {value} AS v) TO 'made.{suffix}'")
        Path(f"made.{suffix}").rename(f"{name}.{suffix}")
    run("load x.db c", f"a\\b[1].{suffix}", "--value", "v")
    assert series(run) == [[1]]


def test_a_stray_cell_far_from_a_sheets_table(run):
    book = openpyxl.Workbook()
    for row in ["t0", "t1"], [1, 2]:
        book.active.append(row)
    book.active["XFD9000"] = "x"
    book.save("a.xlsx")
    assert "row 9000: the sheet reaches column 16,384" in run.fails("load x.db c a.xlsx")
    book.active["XFD9000"] = " "
    book.save("a.xlsx")
    run("load x.db c a.xlsx")
    assert series(run) == [[1, 2]]


def test_pandas_durations_in_a_sheet_are_not_taken_for_seconds(run):
    pd.DataFrame({"t": pd.to_timedelta([0, 2, 4], "h"), "v": [1, 2, 3]}).to_excel("a.xlsx", index=False)
    assert "--time-format excel" in run.fails("load x.db c a.xlsx --time t --value v")
    run("load x.db c a.xlsx --time t --value v --time-format excel")
    assert run.rows("SELECT step, series FROM c") == [(7200, [1, 2, 3])]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'series\n"[[' + "1," * 5000 + "1]" + ",[1]" * 5000 + ']"\n'),
        ("a.ts", "@data\n" + "1," * 5000 + "1" + ":1" * 5000 + "\n"),
    ],
    ids=["json", "ts"],
)
def test_ragged_channels_are_not_padded_to_a_square(run, monkeypatch, name, text):
    monkeypatch.setattr(records, "_BATCH_BYTES", 1000)
    tracemalloc.start()
    try:
        assert "line 2: " in run.refuses(text, name=name)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_ragged_channels_in_parquet(run):
    duckdb.execute("COPY (SELECT [range(99)] || [[n] FOR n IN range(99)] AS series) TO 'a.parquet'")
    assert "different numbers of channels" in run.fails("load x.db c a.parquet")


def test_an_export_is_not_mostly_padding(run, monkeypatch):
    monkeypatch.setattr("tsdb.files.writing.rows._FREE_PADDING", 0)
    rows = [[1.0] * 900] + [[2.0]] * 300
    with tsdb.connect("x.db") as con:
        con.execute("CREATE VIRTUAL TABLE long USING tsdb()")
        con.insert("long", rows)
    con.close()
    assert "export as .parquet" in run.fails("export x.db long a.npy")
    run("export x.db long a.csv")
    run("load x.db c a.csv")
    assert Path("a.csv").stat().st_size < 10_000 and series(run) == rows


@pytest.mark.parametrize(
    ("above", "last", "flags"),
    [("104", "99", ""), ("192", "0", ""), ("-12", "-9", "--value c"), ("23.75", "2", "--time a --value b")],
)
def test_a_last_line_with_no_end_may_be_whole(run, above, last, flags):
    run.load(
        "a,b,c\n" + "".join(f"{at % 4 if not flags else at},7,{above}\n" for at in range(9)) + f"9,2,{last}",
        flags,
    )
    assert np.ravel(series(run)[-1])[-1] == float(last)


def test_flags_may_add_up_by_chance(run):
    run.load("t0,t1,t2,t3\n1,0,0,0\n0,1,0,0\n0,0,1,0\n1,1,1,0\n")
    assert len(series(run)) == 4


def test_a_number_that_may_mark_a_missing_reading_is_named(run):
    text = "t,v\n2024-03-01,5\n2024-03-02,-999\n2024-03-03,7\n2024-03-04,8\n2024-03-05,9\n"
    assert "--missing=-999" in run.load(text, "--time t --value v")
    run("sql x.db 'DROP TABLE c'")
    assert "--missing" not in run.load(text, "--time t --value v --missing=-999")
    assert series(run) == [[5, 6, 7, 8, 9]]
    assert "--missing" not in run.load(
        text.replace("03-0", "05-0").replace(",7", ",-800"), "--time t --value v"
    )


@pytest.mark.parametrize(("channel", "values"), [(1, [5, 6]), (2, [7, 8])])
def test_a_channel_that_is_called_by_a_number(run, channel, values):
    text = "x-axis,1,2\nsecond,Volt,Volt\n1e-9,5,7\n2e-9,6,8\n"
    assert "--first-line 3" in run.refuses(text, f"--value {channel}")
    run.load(text, f"--value {channel} --first-line 3")
    assert series(run) == [values]
