import re
from pathlib import Path

import numpy as np
import pytest

import tsdb


@pytest.fixture
def one(con):
    return lambda expression, *values: con.execute(f"SELECT {expression}", values).fetchone()[0]


def test_the_examples_in_the_manual(con):
    text = (Path(__file__).parents[3] / "docs/values.md").read_text(encoding="utf-8")
    examples = re.findall(r"^(SELECT .*);  -- (.*)$", text, re.MULTILINE)
    assert len(examples) == 6
    for sql, expected in examples:
        assert str(con.execute(sql).fetchone()[0]) == expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (9,), (9, 3)])
def test_picking_functions_keep_every_bit(one, rng, shape, dtype):
    x = rng.normal(size=shape).astype(dtype)
    np.testing.assert_array_equal(one("ts(ts_json(?))", x), x)
    np.testing.assert_array_equal(one("ts(?)", x), x, strict=True)
    np.testing.assert_array_equal(
        one("ts_slice(?, ?, ?)", x, len(x) // 2, len(x)), x[len(x) // 2 :], strict=True
    )
    last = x.reshape(len(x), -1)[:, -1]
    np.testing.assert_array_equal(one("ts_channel(?, ?)", x, x.size // len(x) - 1), last, strict=True)
    assert one("ts_length(?)", x) == len(x)


def test_znorm(one, rng):
    x = rng.normal(3, [1, 5], size=(37, 2))
    centred = x - x.mean(axis=0)
    np.testing.assert_allclose(one("ts_znorm(?)", x), centred / x.std(axis=0))
    np.testing.assert_allclose(one("ts_znorm(?, NULL)", x), centred / x.std(axis=0))
    np.testing.assert_allclose(one("ts_znorm(?, 'shared')", x), centred / centred.std())
    assert one("ts_znorm('[0.1,0.1,0.1]')").tolist() == [0, 0, 0]
    p = np.array([1.0, 3, 2, 5, 4])
    assert one("ts_znorm(?) = ts_znorm(?)", p, p + 1e9)


@pytest.mark.parametrize("length", [1, 2, 7, 20])
def test_resample_and_paa_against_loops(one, rng, length):
    x = rng.normal(size=(length, 2))
    for n in range(2, 25):
        places = [divmod(i * (length - 1), n - 1) for i in range(n)]
        expected = [x[i] + (x[min(i + 1, length - 1)] - x[i]) * rest / (n - 1) for i, rest in places]
        np.testing.assert_allclose(one("ts_resample(?, ?)", x, n), expected, atol=1e-12)
    np.testing.assert_allclose(one("ts_resample(?, 1)", x), [x.mean(axis=0)])
    for n in range(1, length + 1):
        expected = [x[i * length // n : (i + 1) * length // n].mean(axis=0) for i in range(n)]
        np.testing.assert_allclose(one("ts_paa(?, ?)", x, n), expected)


def test_sparkline(one):
    assert one("ts_sparkline(?)", np.arange(8) * 1e-300) == "▁▂▃▄▅▆▇█"
    assert one("ts_sparkline(?)", np.full(200, 0.1)) == "▁" * 60
    assert one("ts_sparkline(?, 2)", [[0, 9], [0, 9], [1, 5], [1, 5]]) == "▁█ █▁"


def test_each_and_agg_are_inverses(con, rng):
    x = rng.normal(size=5000)
    np.testing.assert_array_equal(
        con.execute("SELECT ts_agg(value, position ORDER BY position DESC) FROM ts_each(?)", [x]).fetchone()[
            0
        ],
        np.c_[x, np.arange(5000)][::-1],
    )
    rows = con.execute("SELECT * FROM ts_each('[[1,2],[3,4]]')").fetchall()
    assert rows == [(0, 0, 1), (0, 1, 2), (1, 0, 3), (1, 1, 4)]


def test_agg_over_a_sliding_frame(con):
    sql = "SELECT ts_json(ts_agg(value) OVER (ORDER BY position ROWS 1 PRECEDING)) FROM ts_each('[1,2,3]')"
    assert con.execute(sql).fetchall() == [("[1.0]",), ("[1.0,2.0]",), ("[2.0,3.0]",)]


def test_windows_of_a_column(con):
    con.execute("CREATE TABLE t(series)")
    con.executemany("INSERT INTO t VALUES (?)", [([1, 2, 3, 4],), ([5],), (None,), ([6, 7, 8],)])
    rows = con.execute(
        "SELECT t.rowid, start, stop, ts_json(excerpt) FROM t, ts_windows(series, 3)"
    ).fetchall()
    assert rows == [(1, 0, 3, "[1.0,2.0,3.0]"), (1, 1, 4, "[2.0,3.0,4.0]"), (4, 0, 3, "[6.0,7.0,8.0]")]


CALLS = [
    *(f"{name}(?)" for name in ("ts", "ts_json", "ts_length", "ts_znorm", "ts_sparkline")),
    *(f"{name}(?, 1)" for name in ("ts_channel", "ts_resample", "ts_paa")),
    "ts_slice(?, 0, 1)",
    "max(value) FROM ts_each(?)",
    "max(start) FROM ts_windows(?, 1)",
]


@pytest.mark.parametrize("call", CALLS)
def test_null_and_bad_series(one, call):
    assert one(call, None) is None
    for bad, message in [
        ([1, np.nan, 3], "NaN.*position 1"),
        ("[1e999]", "infinity"),
        ("[]", "empty"),
        ("[[1],[2,3]]", "ragged"),
        (np.array([1.0]).tobytes(), "header"),
        (5, "single value"),
    ]:
        with pytest.raises(tsdb.DataError, match=message):
            one(call, bad)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("ts_slice('[1,2]', 0, 3)", tsdb.DataError, "stop <= 2"),
        ("ts_slice('[1,2]', 1, 1)", tsdb.DataError, "start < stop"),
        ("ts_slice('[1,2]', -1, 1)", tsdb.ProgrammingError, "start"),
        ("ts_channel('[1,2]', 1)", tsdb.DataError, "no channel 1"),
        ("ts_znorm('[1,2]', 'minmax')", tsdb.ProgrammingError, "'shared'"),
        ("ts_resample('[1,2]', 10000000000)", tsdb.ProgrammingError, "from 1 to"),
        ("ts_paa('[1,2]', 3)", tsdb.DataError, "2 points into 3"),
        ("* FROM ts_windows('[1,2]', 1, 0)", tsdb.ProgrammingError, "stride"),
        ("ts_agg(column1) FROM (VALUES (1), (NULL))", tsdb.DataError, "NULL.*position 1"),
        ("ts_agg('1')", tsdb.DataError, "needs numbers"),
        ("ts_agg(1e999)", tsdb.DataError, "infinity"),
        ("ts_agg()", tsdb.ProgrammingError, "needs a value"),
    ],
)
def test_bad_arguments(one, call, error, message):
    with pytest.raises(error, match=message):
        one(call)


def test_agg_of_no_rows_is_null(one):
    assert one("ts_agg(1) WHERE 0") is None


@pytest.mark.parametrize(
    ("values", "channel", "expected"),
    [
        ([[1, 10], [3, 30]], 1, (20, 10, 10, 30)),
        ([[1, 3], [1, 3]], None, (2, 1, 1, 3)),
        ([0.1] * 3, 0, (0.1, 0, 0.1, 0.1)),
        ([1e9 + 1, 1e9 + 3], None, (1e9 + 2, 1, 1e9 + 1, 1e9 + 3)),
        ([-1e-200, 1e-200], None, (0, 1e-200, -1e-200, 1e-200)),
        (np.float32([2**24, 1]), None, (2**23 + 0.5, 2**23 - 0.5, 1, 2**24)),
        (None, 0, (None,) * 4),
    ],
)
def test_a_series_mean_deviation_and_extremes(con, values, channel, expected):
    sql = "SELECT ts_mean(?1, ?2), ts_std(?1, ?2), ts_min(?1, ?2), ts_max(?1, ?2)"
    assert con.execute(sql, [values, channel]).fetchone() == expected
    with pytest.raises(tsdb.DataError, match="no channel 1"):
        con.execute("SELECT ts_max('[1]', 1)")
