"""Times from Python that would be misread."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import tsdb


@pytest.fixture
def berlin(con, tmp_path):
    (log := tmp_path / "log.csv").write_text("t,v\n2024-03-01 12:00,1\n2024-03-01 12:01,2\n")
    con.load("c", log, time="t", value="v", timezone="Europe/Berlin")
    return con


LOCAL = "2024-03-01 12:02"


@pytest.mark.parametrize(
    "times",
    [LOCAL, [LOCAL], [datetime(2024, 3, 1, 12, 2)], np.array([LOCAL], "M8[s]"), pd.to_datetime([LOCAL])],
)
def test_times_with_no_zone_do_not_join_converted_ones(berlin, times):
    with pytest.raises(tsdb.DataError, match="last loaded with the timezone Europe/Berlin"):
        berlin.add_readings("c", times, [3])


@pytest.mark.parametrize(
    "times",
    [[f"{LOCAL}+01:00"], [1709290920], pd.Series(pd.to_datetime([LOCAL]).tz_localize("Europe/Berlin"))],
)
def test_times_with_a_zone_do(berlin, times):
    berlin.add_readings("c", times, [3])
    assert berlin.arrays("c")[1].tolist() == [[1, 2, 3]]


def test_dates_in_digits_are_not_seconds(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(timed=true)")
    with pytest.raises(tsdb.DataError, match="such as '2024-01-03'"):
        con.add_readings("c", np.array([20240101, 20240102, 20240103]), [1, 2, 3])
    assert con.add_readings("c", [20240131, 20240132], [1, 2])["added"] == 2


def test_few_digits_are_seconds_only_in_a_recording_with_no_date(berlin):
    sql = "SELECT start FROM dtw_find('[1,2]', 1, ?) WHERE since = ?"
    with pytest.raises(tsdb.DataError, match="needs a time"):
        berlin.execute(sql, ["c", 2024])
    assert berlin.execute(sql, ["c", 0]).fetchall() == [(0,)]
    berlin.execute("CREATE VIRTUAL TABLE d USING tsdb(timed=true)")
    berlin.add_readings("d", [0, 10, 20, 30], [1, 2, 1, 2])
    assert berlin.execute(sql, ["d", 20]).fetchall() == [(2,)]
