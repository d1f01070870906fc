from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pytest

from tsdb.files.source import LoadOptions, Source
from tsdb.files.tables import recordings
from tsdb.runner import Runner

FLAGS = "--time time --value level --by site"
CLEAN = """site,time,level
NA,2024-01-13 15:00,2.5
b,2024-01-13 14:00,7
NA,2024-01-13 14:00,1.5
b,2024-01-13 15:00,8
"""
ROWS = [("NA", "2024-01-13 14:00:00", 3600, [1.5, 2.5]), ("b", "2024-01-13 14:00:00", 3600, [7, 8])]
SELECT = "SELECT site, first_time, step, series FROM c ORDER BY id"


def series(run):
    return [row[0] for row in run.rows("SELECT series FROM c ORDER BY id")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffRiver levels\r\n\r\n" + CLEAN.replace("\n", "\r\n").replace("site,time", "Site, TIME "),
        CLEAN.replace(",", ";").replace(".", ",").replace("2024-01-13", "13.01.2024"),
        CLEAN.replace("\nb", "\r\n\n  \n,,\nb "),
        '"site","time","level"\n'
        + "".join(f'"{n}",{line}\n' for n, line in enumerate(CLEAN.splitlines()[1:])),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(run, text):
    run.load(text, FLAGS, name="it's [a].csv")
    assert run.rows(SELECT) == ROWS


def test_a_workbook_names_its_other_sheets_and_may_have_short_rows(run):
    book = openpyxl.Workbook(write_only=True)
    book.create_sheet("About").append(["River levels"])
    sheet = book.create_sheet("Data")
    sheet.append(["site", "time", "level", "remarks"])
    for site, time, level in (line.split(",") for line in CLEAN.splitlines()[1:]):
        sheet.append([site, datetime.fromisoformat(time), float(level)])
    book.save("book.xlsx")
    assert "--sheet picks one of Data" in run.fails(f"load x.db c book.xlsx {FLAGS}")
    run(f"load x.db c book.xlsx {FLAGS} --sheet Data")
    assert run.rows(SELECT) == ROWS


def test_parquet_reads_the_same(run):
    run.load(CLEAN, FLAGS)
    duckdb.execute("COPY (FROM 'data.csv') TO 'data.parquet'")
    assert "nothing is new" in run(f"load x.db c data.parquet {FLAGS}")
    assert run.rows(SELECT) == ROWS


@pytest.mark.parametrize(
    ("time", "flags", "expected"),
    [
        ("2024-05-02T16:00:00+02:00", "", "2024-05-02 14:00:00"),
        ("2024-05-02T14:00:00.1234567Z", "", "2024-05-02 14:00:00.123456"),
        ("2024-05-02 02:00:00 PM", "", "2024-05-02 14:00:00"),
        ("May 2 2024", "", "2024-05-02 00:00:00"),
        ("2 january 2024 14:00", "", "2024-01-02 14:00:00"),
        ("5/13/2024 2:00 PM", "", "2024-05-13 14:00:00"),
        ("02/05/2024", "--day-first", "2024-05-02 00:00:00"),
        ("02/05/24", "--month-first", "2024-02-05 00:00:00"),
        ("1714658400.5", "", "2024-05-02 14:00:00.500000"),
        ("1714658400123", "--time-format ms", "2024-05-02 14:00:00.123000"),
        ("45414.5833333333", "--time-format excel", "2024-05-02 14:00:00"),
        ("2024_123", "--time-format %Y_%j", "2024-05-02 00:00:00"),
    ],
)
def test_spellings_of_a_time(run, time, flags, expected):
    run.load(f"t,v\n{time},1\n", f"--time t --value v {flags}")
    assert run.rows("SELECT first_time FROM c") == [(expected,)]


def test_a_date_far_down_the_file_settles_the_order_of_day_and_month(run):
    times = [datetime(2024, 3, 1) + timedelta(hours=hour) for hour in range(400)]
    run.load(
        "day,clock,v\n" + "".join(f"{t:%d/%m/%Y,%H:%M},1\n" for t in times), "--time day clock --value v"
    )
    assert run.rows("SELECT first_time, ts_length(series) FROM c") == [("2024-03-01 00:00:00", 400)]


def test_short_gaps_are_filled_and_long_ones_split(run):
    out = run.load("t,v\n3,30\n0,0\n1,10\n1,10\n20,5\n21,n/a\n22,7\n23,8\n", "--time t --value v")
    assert series(run) == [[0, 10, 20, 30], [5, 6, 7, 8]]
    for note in "step is 1 s", "filled 2 values", "merged 1 value ", "skipped 1 reading ", "split at 1 gap ":
        assert note in out


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--time t --value v --repeats last", [[1, 2, 3]]),
        ("--time t --value v t --repeats mean", [[[1, 0], [5, 1], [3, 2]]]),
        ("--value v", [[1, 8, 3, 2]]),
    ],
)
def test_repeats_channels_and_file_order(run, flags, expected):
    run.load("t,v\n0,1\n1,8\n2,3\n1,2\n", flags)
    assert series(run) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "b,2024-01-13 1", "data.csv, line 6: it is cut short, with 2 of 3 fields"),
        (CLEAN + "\nb,2024-01-13 16:00,1,5\n", "line 7: it has more than 3 fields"),
        (CLEAN + "b,2024-01-13 16:00,high\n", "line 6: 'high' is not a finite number"),
        (CLEAN + "b,24-01-13 16:00,1\n", "line 6: '24-01-13 16:00' is not a time"),
        (CLEAN + "b,2024-01-13 16:00 EST,1\n", "line 6: '2024-01-13 16:00 EST' is not a time"),
        (CLEAN + "b,2024-01-13 14:00,9\n", "line 6: the time 2024-01-13 14:00:00 repeats"),
        (CLEAN.replace("2024-01-13", "01/02/2024"), "line 2: '01/02/2024 15:00' could be day-first or month"),
        (CLEAN.replace("2024-01-13", "13/01/24"), "could be day-first or year-first"),
        (CLEAN + "b,2024-01-13 16:00,1e200\n", "line 6: '1e200' is past the limit"),
        ("site,time,level\na,45414,1\n", "--time-format excel"),
        ("site,time,level\na,20240502,1\n", "--time-format '%Y%m%d'"),
        ("site,time,level\na,noon,1\n", "not a known form of time"),
        (CLEAN.replace("level", "depth"), "no column 'level'; the columns are site, time, depth"),
    ],
)
def test_what_cannot_be_read_is_named_and_nothing_is_stored(run, text, message):
    assert message in run.refuses(text, FLAGS)


def test_bad_lines_can_be_skipped(run):
    out = run.load(CLEAN + "b,never,1\nb,2024-01-13 16:00,x\nb,20", FLAGS + " --skip-bad-lines")
    assert run.rows(SELECT) == ROWS
    assert "skipped line 8" in out and "skipped 3 bad lines" in out


def test_regular_readings_still_follow_the_step_asked_for(run):
    run.load("t,v\n0,0\n2,2\n4,4\n", "--time t --value v --step 1")
    Path("plain.csv").write_text("v\n0\nNaN\n2\nNaN\n4\n")
    run("load x.db d plain.csv --value v")
    assert series(run) == [[0, 1, 2, 3, 4]] and run.rows("SELECT series FROM d") == [([0, 1, 2, 3, 4],)]


def test_a_long_query_reports_and_can_be_stopped(tmp_path):
    def stop(task, done, total):
        raise KeyboardInterrupt(task)

    with closing(Runner(1)) as runner, closing(Source("a.csv", LoadOptions(), tmp_path, runner)) as source:
        runner.on_progress = stop
        with pytest.raises(KeyboardInterrupt, match="sorting a.csv"):
            source.stream("sorting", "SELECT sum(hash(n)) FROM range(1000000000000) AS endless(n)")


def test_an_open_quote_cannot_be_skipped(run):
    assert "line 3: its quotes" in run.refuses('t,v\n0,1\n1,"2\n2,3\n', "--time t --value v --skip-bad-lines")


@pytest.mark.parametrize("text", ["v\n1\n\n3\n\n", 'v\n1\n""\n3\n', "v,w\n1,0\n,\n\n3,0\n"])
def test_without_times_an_empty_row_is_not_dropped_unasked(run, text):
    assert "line 3: it is empty" in run.refuses(text, "--value v")
    run.load(text, "--value v --fill")
    run.load(text, "--value v --skip-bad-lines")
    assert series(run) == [[1, 2, 3], [1, 3]]


def test_a_recording_longer_than_a_batch_stays_one_row(run, rng, monkeypatch):
    monkeypatch.setattr(recordings, "_BATCH_VALUES", 1000)
    times = np.delete(np.arange(140_000), [5, 131_073])
    lines = "".join(f"a,{t},{2 * t}\n" for t in rng.permutation(times) + 10**6)
    assert "2 series of 1 to 140,000 points" in run.load(
        f"id,t,v\n{lines}b,0,1\n", "--time t --value v --by id"
    )
    assert run.rows("SELECT source_id, series FROM c") == [
        ("a", list(range(2 * 10**6, 2_280_000, 2))),
        ("b", [1]),
    ]


@pytest.mark.parametrize(
    ("time", "form"), [("2023", "%Y"), ("202305", "%Y%m"), ("18990502", "%Y%m%d"), ("2023050214", "%Y%m%d%H")]
)
def test_a_date_in_digits_does_not_pass_for_seconds(run, time, form):
    assert f"--time-format '{form}'" in run.refuses(f"t,v\n{time},1\n", "--time t --value v")
    run.load(f"t,v\n{time},1\n", f"--time t --value v --time-format {form}")
    assert run.rows("SELECT first_time FROM c") == [(str(datetime.strptime(time, form)),)]


def test_a_date_that_contradicts_the_flag_is_named(run):
    message = run.refuses("t,v\n13/01/2024,1\n02/01/2024,2\n", "--time t --value v --month-first")
    assert "line 2: '13/01/2024' cannot be month-first" in message


def test_spaces_may_part_the_date_the_clock_and_the_value(run):
    run.load("2024-01-01 00:00 1.5\n2024-01-01 00:01 2.5\n", "--time 1 2 --value 3")
    assert series(run) == [[1.5, 2.5]]


def test_semicolons_suggest_decimal_commas_past_the_first_rows(run):
    text = "v;w\n" + "999;0\n" * 300
    assert "line 302: '1.000' could have" in run.refuses(text + "1.000;0\n", "--value v")
    run.load(text + "1,5;0\n", "--value v")
    assert series(run) == [[999] * 300 + [1.5]]


def test_a_workbook_may_part_dates_from_clocks_and_mix_numbers_with_text(run):
    book = openpyxl.Workbook()
    book.active.append(["day", "clock", "both", "v"])
    for hour, value in enumerate([1.234, "2,5"]):
        moment = datetime(2024, 1, 2, hour)
        book.active.append([datetime(2024, 1, 2), moment.time(), moment, value])
    book.save("book.xlsx")
    for time in "day clock", "both":
        run(f"load x.db c book.xlsx --time {time} --value v --decimal ,")
    assert run.rows("SELECT first_time, step, series FROM c") == [("2024-01-02 00:00:00", 3600, [1.234, 2.5])]


@pytest.mark.parametrize(
    ("times", "form"),
    [
        ("23:58 23:59 00:00 00:01", "%H:%M"),
        ("23:59 23:59 00:00", "%H:%M"),
        ("00:01 00:00 23:59", "%H:%M"),
        ("12-30 12-31 01-01", "%m-%d"),
        ("0.98 0.99 0.0", "excel"),
    ],
)
def test_times_that_come_round_are_not_sorted(run, times, form):
    text = "t,v\n" + "".join(f"{time},1\n" for time in times.split())
    message = run.refuses(text, f"--time t --value v --time-format {form}")
    assert "the times go back after" in message and "leave out --time" in message


def test_clocks_within_a_day_may_rise_or_fall(run):
    text = "k,t,v\na,10:00,1\na,10:01,2\nb,10:02,5\nb,10:01,4\nb,10:00,3\n"
    run.load(text, "--time t --value v --by k --time-format %H:%M")
    assert series(run) == [[1, 2], [3, 4, 5]]
