import array
import datetime as dt
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

import tsdb


def echo(con, value):
    return con.execute("SELECT ?", [value]).fetchone()[0]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int8(-3), -3),
        (np.uint64(7), 7),
        (np.float32(0.5), 0.5),
        (np.longdouble(0.5), 0.5),
        (np.bool_(True), 1),
        (np.array(4), 4),
        (np.str_("a"), "a"),
        (np.ma.masked, None),
        (tsdb.Date(2024, 2, 29), "2024-02-29"),
        (tsdb.Time(1, 2, 3), "01:02:03"),
        (tsdb.Timestamp(2024, 1, 2, 3, 4, 5, 60), "2024-01-02 03:04:05.000060"),
        (dt.datetime(2024, 1, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2))), "2023-12-31 23:00:00"),
        (np.datetime64("2024-01-02T03:04", "ns"), "2024-01-02 03:04:00"),
        (np.datetime64("NaT", "s"), None),
        (dt.timedelta(minutes=1.5), 90.0),
        (np.timedelta64(250, "ms"), 0.25),
        (np.timedelta64("NaT", "s"), None),
        (pd.NA, None),
        (pd.NaT, None),
    ],
)
def test_scalars_are_the_same_as_parameters_and_in_a_batch(con, value, expected):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(x)")
    con.insert("t", [[1.0]], x=[value])
    for result in echo(con, value), con.execute("SELECT x FROM t").fetchone()[0]:
        assert (result, type(result)) == (expected, type(expected))


def test_buffers_bind_as_blobs(con):
    assert echo(con, bytearray(b"ab")) == b"ab"
    assert echo(con, tsdb.Binary(b"\x89TSD not a series at all")) == b"\x89TSD not a series at all"


@pytest.mark.parametrize("value", [[1, 2], np.ones(2), array.array("h", [1, 2]), object(), np.uint64(2**63)])
def test_a_column_of_a_batch_takes_only_single_sql_values(con, value):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(x)")
    with pytest.raises(tsdb.DataError, match="column x cannot hold"):
        con.insert("t", [[1.0]], x=[value])


GRID = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        ((1, 2), (3, 4)),
        range(3),
        array.array("h", [1, 2]),
        GRID,
        GRID.T,
        GRID[::-1, 1],
        GRID.astype(">f8"),
        GRID.astype("float16"),
        GRID.astype(object),
        GRID > 3,
        [1, np.nan],
    ],
)
def test_series_bind_in_any_layout(con, value):
    result = echo(con, value)
    np.testing.assert_array_equal(result, np.array(value, float), strict=True)
    assert result.flags.writeable


def test_every_way_of_binding_and_fetching_converts(con):
    x = np.float32([1, 2])
    con.execute("CREATE TABLE t(s)")
    con.executemany("INSERT INTO t VALUES (:s)", [{"s": x}, MappingProxyType({"s": x})])
    con.executemany("INSERT INTO t VALUES (?)", np.array([[x], [x]]))
    cursor = con.execute("SELECT s FROM t")
    rows = [cursor.fetchone(), next(cursor), *cursor.fetchmany(), *cursor.fetchall()]
    np.testing.assert_array_equal(rows, np.array([[x]] * 4), strict=True)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "empty"),
        (np.empty(0), "empty"),
        (np.empty((3, 0)), "empty"),
        (np.zeros((2, 2, 2)), r"\(2, 2, 2\)"),
        (np.zeros((2, 70000)), "70000 channels"),
        ([[1], [2, 3]], "ragged"),
        (["1"], "text"),
        (np.array([1j]), "complex"),
        (np.complex64(1), "complex"),
        (np.timedelta64(1, "M"), "no fixed number of seconds"),
        (np.datetime64("12000", "Y"), "9999"),
    ],
)
def test_values_that_cannot_bind(con, value, message):
    with pytest.raises(tsdb.DataError, match=message):
        echo(con, value)


def test_functions_of_the_user_take_and_return_arrays(con):
    con.create_function("diff", 1, np.diff, deterministic=True)
    con.create_function("peak", 1, np.argmax)
    assert con.execute("SELECT ts_json(diff(?1)), peak(?1)", [[1, 4, 2]]).fetchone() == ("[3.0,-2.0]", 1)


def test_type_objects_match_declared_types(con):
    con.execute("CREATE TABLE t(a VARCHAR(3), b BLOB, c real, d TIMESTAMP)")
    codes = [column[1] for column in con.execute("SELECT * FROM t").description]
    kinds = [tsdb.STRING, tsdb.BINARY, tsdb.NUMBER, tsdb.DATETIME]
    assert [[code == kind for kind in kinds] for code in codes] == np.eye(4, dtype=bool).tolist()
    assert tsdb.TimestampFromTicks(86400.5).date() == tsdb.DateFromTicks(86400.5)
    assert tsdb.TimestampFromTicks(86400.5).time() == tsdb.TimeFromTicks(86400.5)
