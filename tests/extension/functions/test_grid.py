import pytest

import tsdb


def grid(con, readings, spacing="1"):
    con.execute("CREATE TABLE r(t, v)")
    con.executemany("INSERT INTO r VALUES (?, ?)", readings)
    (series,) = con.execute(f"SELECT ts_grid(t, v, {spacing}) FROM r").fetchone()
    return None if series is None else series.tolist()


@pytest.mark.parametrize(
    ("readings", "spacing", "expected"),
    [
        ([(3, 30), (0, 0), (1, 10)], "1", [0, 10, 20, 30]),
        ([(0, 0), (1.5, 15), (3, 30)], "1", [0, 10, 20, 30]),
        ([(0, 1), (1, None), (2, 3), (2, 3)], "1, NULL", [1, 2, 3]),
        ([(0, 0), (8, 8)], "1, 8", list(range(9))),
        ([("2024-01-01 01:00+01:00", 1), ("2024-01-01T02:00:00Z", 5)], "3600", [1, 3, 5]),
        ([(0, "[0,10]"), (2, "[2,30]")], "1", [[0, 10], [1, 20], [2, 30]]),
        ([], "1", None),
    ],
)
def test_readings_become_a_series(con, readings, spacing, expected):
    assert grid(con, readings, spacing) == expected


@pytest.mark.parametrize(
    ("readings", "spacing", "message"),
    [
        ([(0, 0), (6, 1)], "1", "no reading for 6 s, from 1970-01-01 00:00:00 to"),
        ([(0, 0), (2, 1)], "1, 1", "max_gap is 1 s"),
        ([(0, 0), (1, 1), (1, 2)], "1", r"00:00:01 repeats with different values \(1.0 and 2.0\)"),
        ([(0, 0), (9, 1), (10, "high")], "1", "finite number, not 'high'"),
        ([(0, 1e999)], "1", "finite number"),
        ([(None, 1)], "1", "time must be"),
        ([(0, 1), (1, "[1,2]")], "1", "2 channels"),
        ([(0, 1)], "0", "step, in seconds, must be"),
        ([(1, 1), (2, 1)], "t", "the same step"),
    ],
)
def test_what_cannot_be_gridded_is_named(con, readings, spacing, message):
    with pytest.raises(tsdb.DatabaseError, match=message):
        grid(con, readings, spacing)
