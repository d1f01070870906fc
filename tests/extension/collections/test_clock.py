from datetime import datetime, timedelta

import numpy as np
import pytest

import tsdb

START = datetime(2024, 3, 1)


@pytest.fixture
def timed(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(timed=true, band=0)")
    return con


def between(con, begin, end, row=1):
    return con.execute("SELECT ts_between('t', ?, ?, ?)", [row, begin, end]).fetchone()[0]


@pytest.mark.parametrize(
    "given",
    [
        "2024-03-01",
        "2024-03-01T02:00:00+02:00",
        "2024-03-01 00:00Z",
        1709251200,
        1709251200.0,
        START,
        np.datetime64(START),
    ],
)
def test_first_time_is_kept_in_one_spelling(timed, given):
    timed.execute("INSERT INTO t(series, first_time, step) VALUES ('[1]', ?, 60)", [given])
    timed.insert("t", [[1]], first_time=given, step=60)
    timed.insert("t", [[1]], first_time="1999-01-01", step=60)
    timed.execute("UPDATE t SET first_time = ? WHERE id = 3", [given])
    assert timed.execute("SELECT first_time, step FROM t").fetchall() == [("2024-03-01 00:00:00", 60)] * 3


@pytest.mark.parametrize(
    ("first_time", "step", "message"),
    [(None, 1, "first_time"), ("03/01/2024", 1, "first_time"), (START, None, "step"), (START, 0, "step"),
     (START, -1, "step"), (START, "1h", "step")],
)  # fmt: skip
def test_a_row_needs_a_sound_clock(timed, first_time, step, message):
    with pytest.raises(tsdb.DataError, match=message):
        timed.execute("INSERT INTO t(series, first_time, step) VALUES ('[1]', ?, ?)", [first_time, step])
    with pytest.raises(tsdb.DataError, match=message):
        timed.insert("t", [[1]], first_time=first_time, step=step)
    assert timed.execute("SELECT count(*) FROM t").fetchone() == (0,)


@pytest.mark.parametrize("step", [3600, 0.1, 1 / 360, 1e-6, 1.5e-6])
def test_a_match_is_named_by_times_that_cut_it_out_again(timed, rng, step):
    series = rng.normal(size=40_000)
    timed.insert("t", [series[:50]], first_time="1999-01-01", step=7)
    timed.insert("t", [series], first_time=START, step=step)
    sql = """SELECT start, start_time, stop_time, excerpt, ts_between('t', id, start_time, stop_time)
             FROM dtw_find(?, 60) WHERE among = '[2]'"""
    matches = timed.execute(sql, [series[-8:]]).fetchall()
    assert len(matches) == 60 and matches[0][0] == len(series) - 8
    for start, start_time, stop_time, excerpt, cut in matches:
        assert excerpt.tolist() == cut.tolist() == series[start : start + 8].tolist()
        for position, text in (start, start_time), (start + 8, stop_time):
            error = datetime.fromisoformat(text) - START - timedelta(seconds=position * step)
            assert abs(error) <= timedelta(microseconds=1)


def test_match_times_compare_with_sqlites(timed):
    timed.insert("t", [[0, 0, 5, 6, 0], [5, 6, 0]], first_time=[START, "2025-01-01"], step=[1800, 0.25])
    sql = "SELECT start_time, stop_time, start_time = datetime(start_time) FROM dtw_find('[5,6]', 2)"
    assert timed.execute(sql).fetchall() == [
        ("2024-03-01 01:00:00", "2024-03-01 02:00:00", 1),
        ("2025-01-01 00:00:00", "2025-01-01 00:00:00.500000", 1),
    ]


def test_ts_between_takes_the_readings_from_its_start_up_to_its_end(timed):
    timed.insert("t", [np.arange(10)], first_time=START, step=60)
    assert between(timed, "2024-03-01 00:02", "2024-03-01 00:05").tolist() == [2, 3, 4]
    assert between(timed, "2024-03-01 00:01:01", "2024-03-01 00:04:01").tolist() == [2, 3, 4]
    assert between(timed, "2024-03-01T01:00+01:00", "2024-03-01 00:10").tolist() == list(range(10))
    assert between(timed, None, START) is between(timed, START, None) is between(timed, 0, 1, None) is None
    for begin, end, message in (
        ("2024-02-29 23:59", "2024-03-01 00:05", "runs from 2024-03-01 00:00:00 to 2024-03-01 00:10:00"),
        (START, "2024-03-01 00:10:01", "is outside row 1"),
        ("2024-03-01 00:01:10", "2024-03-01 00:01:20", "no reading"),
        ("2024-03-01 00:05", "2024-03-01 00:02", "no reading"),
        ("yesterday", START, "from_time must be ISO text"),
    ):
        with pytest.raises(tsdb.DataError, match=message):
            between(timed, begin, end)
    with pytest.raises(tsdb.DataError, match="has no row 2"):
        between(timed, START, START, 2)


def test_ts_between_needs_a_timed_collection(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", [[1, 2]])
    with pytest.raises(tsdb.ProgrammingError, match="timed=true"):
        between(con, 0, 1)


def test_ts_between_and_append_leave_the_rest_of_a_row_alone(timed, path):
    """Neither trips over damage in a part of the row that it has no need of."""
    whole = np.sqrt(np.arange(120_000))  # Not stored narrow, so its bytes can be found.
    series = whole[:100_000]
    with timed:
        timed.insert("t", [series], first_time=0, step=1)
    timed.close()
    sidecar = path.with_name(path.name + "-lmdb")
    with sidecar.open("r+b") as file:
        file.seek(sidecar.read_bytes().index(series[50_000:50_002].tobytes()))
        file.write(b"damage")
    con = tsdb.connect(path)
    con.append("t", 1, whole[100_000:])
    for begin, end in (0, 40_000), (60_000, 120_000):
        assert between(con, begin, end).tolist() == whole[begin:end].tolist()
    with pytest.raises(tsdb.DatabaseError, match="damaged|checksum"):
        between(con, 49_000, 51_000)
    con.close()


@pytest.mark.parametrize("channels", [1, 3])
def test_appends_of_any_size_add_up_and_roll_back(con, rng, channels):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(timed=true, channels={channels})")
    whole = rng.normal(size=(2, channels))
    con.insert("t", [whole], first_time=0, step=1)
    for size in 1, 700, 5000, 1, 2488, 1, 8190, 20_000, 3:
        con.commit()
        con.append("t", 1, np.zeros((size, channels)))
        con.rollback()
        con.append("t", 1, more := rng.normal(size=(size, channels)))
        whole = np.concatenate([whole, more])
        begin = int(rng.integers(len(whole)))
        assert between(con, begin, len(whole)).tobytes() == whole[begin:].tobytes()
    for row, values, message in (
        (1, [[np.nan] * channels], "NaN"),
        (1, [[0, 0]], "2 channels"),
        (2, more, "no row"),
    ):
        with pytest.raises(tsdb.DataError, match=message):
            con.append("t", row, values)
    assert con.execute("SELECT series FROM t").fetchone()[0].tobytes() == whole.tobytes()


@pytest.mark.parametrize("step", [timedelta(minutes=1.5), np.array([90_000], "timedelta64[ms]")])
def test_a_batch_may_give_its_step_as_a_timedelta(con, step):
    con.execute("CREATE VIRTUAL TABLE spans USING tsdb(timed=true)")
    con.insert("spans", [[1, 2]], first_time=0, step=step)
    assert con.execute("SELECT step FROM spans").fetchall() == [(90,)]


def test_last_time_is_that_of_the_last_reading_unless_a_column_has_the_name(timed):
    timed.insert("t", [[1, 2, 3]] * 2, first_time="2024-01-31", step=[0.5, 2629800])
    sql = "SELECT last_time FROM t WHERE last_time > '2024' ORDER BY last_time DESC"
    assert timed.execute(sql).fetchall() == [("2024-03-31 00:00:00",), ("2024-01-31 00:00:01",)]
    assert len(timed.execute("SELECT * FROM t").description) == 4
    with pytest.raises(tsdb.ProgrammingError, match="last_time"):
        timed.execute("UPDATE t SET last_time = '2025-01-01'")
    timed.execute("CREATE VIRTUAL TABLE own USING tsdb(Last_Time, timed=true)")
    timed.insert("own", [[1]], last_time="mine", first_time=0, step=1)
    assert timed.execute("SELECT last_time FROM own").fetchall() == [("mine",)]
