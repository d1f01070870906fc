"""Long tables as readings: local times, top-ups, and that every hint, when followed, gives the right data."""

import re
import shlex
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import tsdb
from tsdb.files.tables import long

TV = "--time t --value v"
BERLIN = f"{TV} --timezone Europe/Berlin"
AUTUMN, SPRING = datetime(2024, 10, 26, 21, tzinfo=UTC), datetime(2024, 3, 30, 21, tzinfo=UTC)


def series(run):
    return [row[0] for row in run.rows("SELECT series FROM c ORDER BY first_time, id")]


def table(lines, header="t,v"):
    return "".join(f"{line}\n" for line in [header, *lines])


def night(start, step, zone="Europe/Berlin", jitter=0, hours=8):
    """Lines in local time, whose values count from 0. The clocks change four hours in."""
    rng = np.random.default_rng(0)
    times = [start + timedelta(seconds=seconds) for seconds in range(0, hours * 3600, step)]
    local = [time.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for time in times]
    return [f"{time + timedelta(seconds=rng.uniform(-jitter, jitter))},{n}" for n, time in enumerate(local)]


def hinted(message, flag):
    """The flag as the message spells it."""
    return re.search(rf"{flag}(=\S+| [^\s,]+)?", message)[0]


@pytest.mark.parametrize("start", [AUTUMN, SPRING])
@pytest.mark.parametrize(("step", "jitter"), [(3600, 0), (1800, 0), (2700, 0), (60, 0), (7, 0), (10, 0.008)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_timezone_and_the_order_of_the_lines_undo_a_change_of_clocks(run, start, step, jitter, order):
    lines = night(start, step, jitter=jitter)
    run.load(table(lines[::order]), BERLIN)
    assert run.rows("SELECT first_time, step, series FROM c") == [
        (f"{start:%Y-%m-%d %H:%M:%S}", step, list(range(len(lines))))
    ]


def test_hours_may_be_named_by_their_ends_and_sensors_may_take_turns(run):
    hours = "00", "01", "02", "02", "03", "04"
    lines = [f"2014-11-02 {hour}:00,{n + k},{k}" for n, hour in enumerate(hours) for k in (0, 10)]
    run.load(table(lines, "t,v,k"), f"{TV} --by k --timezone America/New_York")
    assert series(run) == [list(range(6)), list(range(10, 16))]


@pytest.mark.parametrize("cut", [200, 270, 300])
def test_files_may_part_within_the_repeated_hour(run, cut):
    lines = night(AUTUMN, 60)
    run.load(table(lines[cut - 5 :]), BERLIN)
    run.load(table(lines[:cut]), BERLIN)
    assert series(run) == [list(range(480))]


@pytest.mark.parametrize(("step", "jitter"), [(3600, 0), (600, 0), (10, 0.008)])
@pytest.mark.parametrize("flags", ["", "--repeats mean", "--step 2h"])
def test_without_a_timezone_a_change_of_clocks_is_named_and_never_averaged(run, step, jitter, flags):
    message = run.refuses(table(night(AUTUMN, step, jitter=jitter)), f"{TV} {flags}")
    assert "clocks go back in Europe/" in message and "--timezone" in message and "--repeats" not in message
    assert "clocks go forward" in run.load(table(night(SPRING, step, jitter=jitter)), TV)


@pytest.mark.parametrize("mix", [sorted, np.random.default_rng(0).permutation, lambda x: x[300:] + x[:300]])
def test_an_hour_that_the_order_cannot_settle_is_refused_or_left_as_a_gap(run, mix):
    text = table(mix(night(AUTUMN, 60)))
    assert "pass --skip-repeated-hour" in run.refuses(text, BERLIN)
    assert "skipped 120 readings in a repeated hour" in run.load(text, f"{BERLIN} --skip-repeated-hour")
    assert series(run) == [list(range(180)), list(range(300, 480))]


def test_a_clock_set_back_on_another_night_is_not_averaged_either(run):
    text = table(line.replace("2024-10", "2024-01") for line in night(AUTUMN, 300))
    assert "a clock is set back" in run.refuses(text, f"{BERLIN} --repeats mean")
    run.load(text, f"{TV} --skip-repeated-hour")
    assert series(run) == [list(range(36)), list(range(60, 96))]


def test_a_logger_that_keeps_one_offset_is_told_from_one_that_does_not(run):
    text = table(night(SPRING, 3600, "Etc/GMT-1"))
    assert "such as Etc/GMT-1" in run.refuses(text, BERLIN)
    assert "not an IANA time zone" in run.refuses(text, f"{TV} --timezone ../Mars")
    run.load(text, f"{TV} --timezone Etc/GMT-1")
    assert run.rows("SELECT first_time, series FROM c") == [("2024-03-30 21:00:00", list(range(8)))]


@pytest.mark.parametrize("time", ["2024-05-02T16:00:00+02:00", "1714658400", "2024-05-02 16:00"])
def test_a_timezone_moves_only_local_times(run, time):
    run.load(table([f"{time},1"]), BERLIN)
    assert run.rows("SELECT first_time FROM c") == [("2024-05-02 14:00:00",)]


def test_a_time_with_an_offset_among_local_ones_is_not_moved_twice(run):
    assert "line 3" in run.refuses(table(["2024-05-02 16:00,1", "2024-05-02 15:00Z,1"]), BERLIN)


def test_a_later_file_extends_each_row_and_the_same_one_changes_nothing(run):
    def day(number, first=0):
        lines = (
            f"2022-06-0{number} {h:02}:00,{number * 24 + h},{k}" for h in range(first, 24) for k in (7, 8)
        )
        return table(lines, "t,v,k")

    run.load(day(1), f"{TV} --by k")
    assert "nothing is new" in run.load(day(1), f"{TV} --by k")
    assert "added 48 readings to c, with 0 new rows" in run.load(day(2), f"{TV} --by k")
    Path("bad.csv").write_text(day(3) + "2022-06-02 05:00,0,8\n")
    message = run.fails(f"load x.db c bad.csv {TV} --by k")
    assert "line 50: the reading 0.0 at 2022-06-02 05:00:00 contradicts 53.0, stored in row 2" in message
    assert series(run) == [list(range(24, 72))] * 2
    assert "dropped 60 points" in run("trim x.db c --before 2022-06-02T08:00+02:00")
    assert run.rows("SELECT k, first_time, ts_min(series) FROM c") == [
        (k, "2022-06-02 06:00:00", 54) for k in (7, 8)
    ]


def test_monthly_readings_keep_their_dates(run):
    lines = [f"2021-{month:02}-01 00:00:00,{month}.0" for month in range(1, 13)]
    assert "the step is 1 month" in run.load(table(lines), TV)
    assert run.rows("SELECT ts_between('c', 1, '2021-02-01', '2021-05-01')") == [([2, 3, 4],)]
    assert run("export x.db c --long").splitlines()[1:] == [f"1,{line}" for line in lines]


def test_the_first_formats_timed_rows_take_readings(tmp_path):
    for ending in "", "-lmdb":
        shutil.copy(Path(__file__).parents[2] / "format" / f"1.tsdb{ending}", tmp_path)
    con = tsdb.connect(tmp_path / "1.tsdb")
    (old,) = con.execute("SELECT series FROM sensors WHERE id = 1").fetchone()
    values = np.r_[old, 1, 2, 3]
    times = np.datetime64("2024-03-04") + np.arange(len(values)) * np.timedelta64(500, "ms")
    assert con.add_readings("sensors", times[-9:], values[-9:])["added"] == 3
    con.trim("sensors", times[100])
    assert [row.tolist() for (row,) in con.execute("SELECT series FROM sensors")] == [values[100:].tolist()]
    assert con.execute("SELECT * FROM tsdb_check").fetchall() == []
    con.close()


def test_missing_and_where_choose_the_readings(run):
    lines = [
        "0,0,Good,007",
        "1,Bad,Good,007",
        "2,-999.0,Good,007",
        "3,3,Good,007",
        "4,x,Poor,007",
        "5,50,Good,7",
    ]
    text, where = (
        table(lines, "t,v,Data Quality,unit"),
        shlex.quote("\"data quality\" = 'Good' AND unit = '007'"),
    )
    message = run.refuses(text, f"{TV} --where {where}")
    assert "the columns are t, v" in run.refuses(text, f"{TV} --where 'other > 1'")
    run.load(text, f"{TV} --where {where} {hinted(message, '--missing')} --missing -999 --step 1")
    run.load(
        table(f"{t},{t}" for t in range(4, 12)), f"{TV} --where \"v < 10 AND t < '1970-01-01 00:00:07'\""
    )
    assert series(run) == [list(range(7))]


def test_times_that_all_repeat_are_not_offered_a_mean(run):
    text = table((f"{t},{t + k},{'ab'[k]}" for t in range(9) for k in (0, 1)), "t,v,the site")
    message = run.refuses(text, TV)
    assert "--repeats" not in message
    run.load(text, f"{TV} {message.rpartition('pass ')[2]}")
    assert series(run) == [list(range(9)), list(range(1, 10))]


@pytest.mark.parametrize("time", ["{n}E-09", "2024-01-01 00:00:00.{n:09}", "{whole}"])
def test_times_finer_than_the_clock_are_kept_in_order(run, time):
    text = table(f"{time.format(n=n, whole=n // 10)},{n}" for n in range(50))
    message = run.refuses(text, TV)
    assert "leave out --time" in message and "--repeats" not in message
    run.load(text, "--value v")
    assert run.rows("SELECT series FROM c") == [(list(range(50)),)]


def test_each_rate_has_its_own_row_and_fragments_are_refused(run):
    text = table(f"{t},{n}" for n, t in enumerate([*range(0, 600, 10), *range(600, 720_600, 3600)]))
    assert "leave out --step" in run.refuses(text, f"{TV} --step 10")
    run.load(text, TV)
    assert run.rows("SELECT step, series FROM c") == [(10, list(range(60))), (3600, list(range(60, 260)))]


@pytest.mark.parametrize(("text", "flags"), [("t,v\n0,{}\n1,{}\n2,{}\n", TV), ("{},{},{}\n", "--no-label")])
def test_float32_may_not_flatten_a_series(run, text, flags):
    flags += " --dtype float32"
    assert "float32 would flatten" in run.refuses(text.format(*range(10**9, 10**9 + 3)), flags)
    run.load(text.format(1, 1e-60, 1e-70), flags)


def test_a_large_file_is_sorted_and_cut_into_parts_with_the_same_result(run, monkeypatch):
    monkeypatch.setattr(long, "_PART_VALUES", 1)
    lines = night(AUTUMN, 60)
    text = table(
        [*(f"{line},{k}" for line in lines for k in "ba"), *(f"{line},A" for line in lines)], "t,v,k"
    )
    run.load(text, f"{BERLIN} --by k")
    assert run.rows("SELECT k, series FROM c") == [(k, list(range(480))) for k in "Aab"]


def refused(run, text, flags):
    """The message of a top-up that changes nothing."""
    before = series(run)
    Path("later.csv").write_text(text)
    message = run.fails(f"load x.db c later.csv {flags}")
    assert series(run) == before
    return message


def summer_day(day):
    return table(f"2024-07-{day:02} {hour:02}:00,{24 * (day - 1) + hour}" for hour in range(24))


def test_a_top_up_that_forgets_the_timezone_is_refused(run):
    run.load(summer_day(1), BERLIN)
    message = refused(run, summer_day(2), TV)
    run.load(summer_day(2), f"{TV} {hinted(message, '--timezone').rstrip(';')}")
    run.load(table(["2024-07-02 22:00Z,48"]), TV)
    run.load(table(["2024-07-02 23:00,49"]), f"{TV} --timezone UTC")
    assert series(run) == [list(range(50))]
    run("sql x.db 'DELETE FROM c'")
    run.load(summer_day(1), TV)


def test_a_timezone_that_is_first_given_in_a_top_up_is_refused(run):
    run.load(summer_day(1), TV)
    assert "again with --timezone UTC" in refused(run, summer_day(2), BERLIN)
    run.load(summer_day(1), f"{TV} --timezone UTC")
    run.load(table(["2024-07-02 02:00,24"]), BERLIN)
    assert series(run) == [list(range(25))]


def test_a_condition_that_keeps_nothing_is_named(run):
    assert "no line meets --where 'v > 99'" in run.refuses(summer_day(1), f"{TV} --where 'v > 99'")


def test_a_contradiction_can_be_left_out_or_replace_the_stored_reading(run):
    run.load(summer_day(1), TV)
    later = table(["2024-07-01 23:00,-1", "2024-07-02 00:00,24"])
    assert re.search("line 2: .* leave this line out .* delete its row", refused(run, later, TV))
    run.load(later, f"{TV} --where 'v <> -1'")
    assert series(run) == [list(range(25))]
    run("sql x.db 'DELETE FROM c WHERE id = 1'")
    run.load(summer_day(1), f"{TV} --where 'v <> 23'")
    run.load(later, TV)
    assert series(run) == [[*range(23), -1, 24]]


@pytest.mark.parametrize("step", [1e12, 2.0**62, 1e300])
def test_a_step_that_leaves_the_calendar_is_named(run, step):
    run.load(summer_day(1), TV)
    run(f"sql x.db 'UPDATE c SET step = {step}'")
    assert "row 1 has a step of" in refused(run, summer_day(2), TV)
    with closing(tsdb.connect("x.db")) as con, pytest.raises(tsdb.DataError, match="row 1 has a step of"):
        con.trim("c", "2024-07-02")


def test_a_lost_entry_of_the_ledger_is_found(run):
    run.load(summer_day(1), TV)
    run.load(summer_day(2), TV)
    run("trim x.db c --before '2024-07-01 12:00'")
    assert run.rows("SELECT problem FROM tsdb_check") == []
    run("sql x.db 'DELETE FROM tsdb_1_ledger'")
    assert run.rows("SELECT problem FROM tsdb_check") == [("its ledger has 0 entries, and should have 1",)]


def test_monthly_readings_are_exported_on_their_dates(run):
    days = "2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30"
    run.load(table(f"{day},{n}" for n, day in enumerate(days)), TV)
    run("export x.db c out.csv --long")
    assert [line.split(",")[1][:10] for line in Path("out.csv").read_text().splitlines()[1:]] == list(days)


@pytest.mark.parametrize(
    "form", ["2024-{month:02}-01", "2024Q{quarter}", "2024-Q{quarter}", "Q{quarter} 2024"]
)
def test_dates_with_no_clock_keep_their_day_in_any_zone(run, form):
    run.load(table(f"{form.format(month=3 * n + 1, quarter=n + 1)},{n}" for n in range(4)), BERLIN)
    assert run.rows("SELECT first_time, last_time, series FROM c") == [
        ("2024-01-01 00:00:00", "2024-10-01 00:00:00", [0, 1, 2, 3])
    ]


@pytest.mark.parametrize(
    ("form", "first"),
    [("2024-{:02}-01 00:00", "2024-01-01 00:00:00"), ("2024-01-{:02} 00:00", "2023-12-31 23:00:00")],
)
def test_midnights_are_dates_if_they_are_months_apart(run, form, first):
    run.load(table(f"{form.format(n + 1)},{n}" for n in range(6)), BERLIN)
    assert run.rows("SELECT first_time, series FROM c") == [(first, list(range(6)))]


SETTINGS = "LabVIEW\t\nWriter_Version\t2\nSamples\t3\t3\t3\nDelta_X\t0.5\t0.5\t0.5\n***End_of_Header***\n"
HOURS = [f"2021-06-18 0{n}:00:00" for n in range(3)]


@pytest.mark.parametrize(
    "text",
    [
        SETTINGS + table((f"\t{n}.5\t7.1\t8.{n}" for n in range(3)), "X_Value\tLoad (N)\tb\tc\tComment"),
        SETTINGS
        + table((f"{n / 2}\t{n}.5\t7.1\t8.{n}" for n in range(3)), "X_Value\tLoad (N)\tb\tc\tComment"),
        '"TOA5","Mast","12","2438"\n"TIMESTAMP","RECORD","BattV","T"\n"TS","RN","Volts","C"\n'
        + table((f'"{hour}",{n},{n}.5,7.1' for n, hour in enumerate(HOURS)), '"","","Avg","Min"'),
        table((f"{hour},{n}.5 bar" for n, hour in enumerate(HOURS)), '"Time","pump 1"'),
        table((f"{n}E-03,{n}.5,7.1" for n in range(3)), "x-axis,1,2\nsecond,Volt,Volt"),
    ],
    ids=["LabVIEW", "LabVIEW with times", "TOA5", "Grafana", "oscilloscope"],
)
def test_a_loggers_file_with_no_flags_is_told_the_right_ones(run, text):
    flags = re.search(r"pass (.*) \[--by", run.refuses(text))[1]
    run.load(text, flags)
    assert run.rows("SELECT series FROM c") == [([0.5, 1.5, 2.5],)]
    assert ("--time" in flags) == ("\n\t" not in text)


def test_clocks_with_no_colon_are_local_times(run):
    run.load(table(["2024070100,0", "2024070101,1"]), f"{BERLIN} --time-format %Y%m%d%H")
    assert run.rows("SELECT first_time FROM c") == [("2024-06-30 22:00:00",)]
