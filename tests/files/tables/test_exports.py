"""Tables as common tools export them, and what the user can add to any file."""

import numpy as np
import pytest

TV = "--time t --value v"
HOURS = [f"2022-03-04 0{hour}:00:00" for hour in range(3)]
TSF = "# Sales\n@relation r\n@attribute name string\n@attribute start date\n@frequency {}\n@data\n"


def table(head, line, values=(4.5, 5, 6.5)):
    return head + "".join(line.format(t=time, v=value) + "\n" for time, value in zip(HOURS, values))


@pytest.mark.parametrize(
    "content",
    [
        table("t\tv\tComment\n", "{t}\t{v}"),
        table("t\tv\tComment\n", "{t}\t{v}").replace("4.5", "4.5\tstarted"),
        table("t,v\n", "{t},{v} m/s2"),
        table("t,v\n", "{t},{v}\u00a0bar"),
        table("t;v\n", "{t};{v}°C").replace(".", ","),
        table("", "#group,a,b\nsite,t,v\nx,{t},{v}\n"),
        table("", "\ufefft,v\n{t},{v}"),
        table("Price,v,w\nTicker,Z,Z\nt,,\n", "{t},{v},1"),
        table('"TOA5","logger"\n"t","v"\n"TS","Volts"\n"","Avg"\n', '"{t}",{v}'),
        table("t,v\n", "{t},{v}").encode("utf-16"),
        b"\xfe\xff" + table("t\tv\r\n", "{t}\t{v}\r").encode("utf-16-be"),
    ],
)
def test_readings_are_the_same_whichever_tool_wrote_them(run, content):
    run.load(content, TV)
    assert run.rows("SELECT first_time, step, series FROM c") == [(HOURS[0], 3600, [4.5, 5, 6.5])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table("t,v\n", "{t},{v}", ["900 mbar", "1 bar", "2 bar"]), "line 2: '900 mbar' is not"),
        ("t,v\n" + "".join(f"{n},1 bar\n" for n in range(300)) + "300,900 mbar\n", "line 302: '900 mbar'"),
        (table("t,v\n", "{t},{v}-"), "'4.5-' is not"),
        (table("t,v,state\n", "{t},{v},ok").removesuffix(",ok\n") + "\n", "line 4: it is cut short"),
        (table("t,v\n", "{t},{v}") + "v,t\n", "line 5: "),
        ("t Left v\n1 2\n2 3\n3 4\n", "line 2: it is cut short"),
    ],
)
def test_what_only_resembles_those_is_refused(run, content, message):
    assert message in run.refuses(content, TV)


def test_unavailable_is_missing(run):
    run.load(table("t,v\n", "{t},{v}", [1, "unavailable", 3]), TV + " --step 1h")
    assert run.rows("SELECT series FROM c") == [([1, 2, 3],)]


def test_the_hint_names_a_column_of_readings(run):
    lines = "".join(f"{time},0042,{n},{n * n % 3}.5\n" for n, time in enumerate(HOURS))
    assert "--time 't' --value 'kw'" in run.refuses("t,meter,record,kw\n" + lines)


def test_wide_tables_may_be_joined_end_to_end(run):
    run.load("name,a,b\nann,1,2\n\ufeffname,a,b\nbo,3,4\n")
    assert run.rows("SELECT name, series FROM c") == [("ann", [1, 2]), ("bo", [3, 4])]


def test_any_file_can_be_given_a_start_a_step_and_columns(run):
    np.save("a.npy", np.array([1.0, 2]))
    given = "--start '2024-01-02 03:00+01:00' --set patient=7 lead=II"
    run(f"load x.db c a.npy --step 250Hz {given}")
    run.load("a,b\n1,2\n", f"--step 4ms {given}")
    run.load("v\n1\n2\n", f"--value v --step 4ms {given.replace('7', '8')}")
    run.load("t,v\n0,1\n0.004,2\n", f"{TV} {given.replace('7', '9')}")
    assert run.rows("SELECT patient, lead, first_time, step, series FROM c") == [
        (patient, "II", "2024-01-02 02:00:00", 0.004, [1, 2]) for patient in (7, 7, 8, 9)
    ]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,b\n1,2\n", "--start 2024-01-01", "--start needs --step"),
        (table("t,v\n", "{t},{v}"), f"{TV} --start 2024-01-01", "leave out --start"),
        ("name,a,b\nann,1,2\n", "--set Name=bo", "has a column 'name' already"),
        ("a,b\n1,2\n", "--step 1 --start '2024-10-27 02:30' --timezone Europe/Berlin", "the clocks change"),
    ],
)
def test_what_is_given_may_not_clash_with_the_file(run, content, flags, message):
    assert message in run.refuses(content, flags)


def test_a_monash_file_keeps_its_first_values_and_its_calendar(run):
    lines = "A:2001-01-01 00-00-00:11,?,13,14\nB:2003-03-01 00-00-00:21,22\n"
    assert "filled 1 value" in run.load(TSF.format("monthly") + lines, name="a.tsf")
    assert run.rows("SELECT name, last_time, series FROM c") == [
        ("A", "2001-04-01 00:00:00", [11, 12, 13, 14]),
        ("B", "2003-04-01 00:00:00", [21, 22]),
    ]


def test_a_monash_file_may_have_no_times(run):
    run.load("@attribute name string\n@frequency 4_seconds\n@data\nA:1,2\n", name="a.tsf")
    assert run.rows("SELECT name, series FROM c") == [("A", [1, 2])]
    assert "first_time" in run.fails("sql x.db", "SELECT first_time FROM c")


@pytest.mark.parametrize(
    ("frequency", "lines", "message"),
    [
        ("daily", "A:1,2\n", "line 7: it has 1 attributes"),
        ("daily", "A:soon:1,2\n", "line 7: 'soon' is not a time"),
        ("daily", "A:2001-01-01 00-00-00:1,x\n", "line 7: 'x' is not"),
        ("daily", "A:2001-01-01 00-00-00:1\n" * 2, "line 8: it has the same attributes as line 7"),
        ("often", "A:2001-01-01 00-00-00:1\n", "pass --step"),
    ],
)
def test_a_bad_monash_line_is_named(run, frequency, lines, message):
    assert message in run.refuses(TSF.format(frequency) + lines, name="a.tsf")


def test_classes_beside_small_counts_are_doubted_but_a_quiet_first_step_is_not(run, rng):
    level = rng.integers(0, 16, (120, 1))
    counts = level + rng.integers(0, 4, (120, 6))

    def text(first):
        return "".join(",".join(map(str, row)) + "\n" for row in np.c_[first, counts])

    assert "could be labels or values" in run.refuses(text(rng.integers(1, 8, 120)))
    assert "120 series of 7 points" in run.load(text(level // 2))
