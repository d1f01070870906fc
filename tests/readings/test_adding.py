from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import tsdb
from tests.readings.streams import KINDS, START, stream


def create(con, name="c", options=""):
    con.execute(f"CREATE VIRTUAL TABLE {name} USING tsdb(name TEXT, timed=true{options})")


def add(con, times, values, collection="c", **more):
    return con.add_readings(collection, times.astype("datetime64[us]"), values, name="a", **more)


def rows(con, collection="c"):
    found = con.execute(f"SELECT first_time, step, series FROM {collection} ORDER BY first_time")
    return [(first, step, series.tobytes()) for first, step, series in found]


def series(con):
    return [row.tolist() for (row,) in con.execute("SELECT series FROM c ORDER BY name, first_time")]


def files(rng, count, manner):
    """Indices that cover all the readings."""
    edges = [0, *np.unique(rng.integers(1, count, 5)), count - 3, count]
    spans = [np.arange(max(start - rng.choice([0, 50]), 0), stop) for start, stop in pairwise(edges)]
    if manner == "late":  # Some readings come only with the last file.
        late = np.r_[rng.integers(count, size=6), np.arange(3) + count // 2, np.arange(40) + count // 3]
        return [np.setdiff1d(span, late) for span in spans] + [np.unique(late)]
    order = {"forward": range(len(spans)), "backward": range(len(spans))[::-1]}.get(manner)
    return [spans[at] for at in order or rng.permutation(len(spans))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("manner", ["forward", "backward", "shuffled", "late"])
def test_files_in_any_order_give_what_one_would(con, kind, manner, seed=0):
    rng = np.random.default_rng([seed, KINDS.index(kind), len(manner)])
    times, values = stream(rng, kind, rng.choice([300, 30_000]), rng.choice([1, 1 / 360, 60]))
    options = (
        {"step": 7 * float(np.median(np.diff(times))) / 1e6, "max_gap": 1e3} if rng.random() < 0.2 else {}
    )
    narrow = ", dtype=float32" * (rng.random() < 0.2)
    create(con, "c", narrow), create(con, "whole", narrow)
    add(con, times, values, "whole", **options)
    counts = [add(con, times[part], values[part], **options) for part in files(rng, len(times), manner)]
    assert rows(con) == rows(con, "whole")
    assert sum(count["added"] for count in counts) == len(times)
    assert add(con, times, values)["known"] == len(times)
    assert rows(con) == rows(con, "whole")
    assert con.execute("SELECT * FROM tsdb_check").fetchall() == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_trim_keeps_the_rest_as_it_was_and_the_old_readings_can_come_back(con, kind, seed=0):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    times, values = stream(rng, kind, 30_000)
    create(con), create(con, "whole")
    add(con, times, values, "whole")
    add(con, times[:25_000], values[:25_000])
    cut = int(rng.integers(100, 24_000))
    before = np.datetime64(int(times[cut]), "us")
    con.trim("c", before)
    assert add(con, times[cut + 5 :], values[cut + 5 :])["added"] == len(times) - 25_000
    con.execute("SAVEPOINT both")
    con.trim("whole", before)
    assert [row[2] for row in rows(con)][1:] == [row[2] for row in rows(con, "whole")][1:]
    assert np.frombuffer(rows(con)[0][2]) == pytest.approx(np.frombuffer(rows(con, "whole")[0][2]), abs=1e-5)
    con.execute("ROLLBACK TO both")
    add(con, times, values)
    assert rows(con) == rows(con, "whole")
    assert con.execute("SELECT * FROM tsdb_check").fetchall() == []


def test_a_real_reading_takes_the_place_of_a_filled_point_and_joins_rows(con):
    create(con)
    counts = con.add_readings("c", [0, 1, 2, 4, 5, 20, 21], [0, 1, 2, 4, 5, 20, 21], name="a")
    assert (counts["added"], counts["rows"], counts["filled"], counts["gaps"]) == (7, 2, 1, 1)
    con.add_readings("c", [3], [-3], name="a")
    assert series(con) == [[0, 1, 2, -3, 4, 5], [20, 21]]
    con.add_readings("c", range(6, 20), range(6, 20), name="a")
    assert con.execute("SELECT id, ts_length(series) FROM c").fetchall() == [(1, 22)]


@pytest.mark.parametrize("kind", ["exact", "jitter", "irregular"])
@pytest.mark.parametrize("step", [None, 10])
def test_a_contradiction_stores_nothing(con, rng, kind, step):
    create(con)
    times, values = stream(rng, kind, 1000)
    add(con, times[:600], values[:600], step=step)
    before = rows(con)
    values[550] = np.nextafter(values[550], 9)
    with pytest.raises(tsdb.DataError, match=f"the reading {values[550]} at .* contradicts .* in row"):
        add(con, times[500:], values[500:])
    assert rows(con) == before


def test_a_step_that_was_given_holds_until_another_is(con):
    create(con)
    con.add_readings("c", range(25), np.ones(25), name="a", step=timedelta(seconds=10))
    con.add_readings("c", range(25, 45), np.full(20, 3), name="a")
    con.add_readings("c", range(50, 54), range(4), name="a", step=1)
    assert series(con) == [[1, 1, 1, 3, 3], [0, 1, 2, 3]]
    with pytest.raises(tsdb.DataError, match="falls in row 1, whose step is 10 s"):
        con.add_readings("c", [7.5], [0], name="a", step=1)


def test_rows_that_were_inserted_or_appended_to_take_readings_too(con):
    create(con)
    con.insert("c", [[0, 1, 2], [0, 1, 2], [9]], name=["a", "a", "b"], first_time=100, step=10)
    assert con.add_readings("c", [111, 119, 130, 141], [1, 2, 3, 4], name="a")["known"] == 2
    con.append("c", 1, [5, 6])
    con.add_readings("c", [160, 180], [6, 8], name="a")
    con.add_readings("c", [160, 220], [10, 11], name="b")
    con.add_readings("c", [80, 90], [-2, -1], name="a")
    assert series(con) == [list(range(-2, 9)), [0, 1, 2], [9, 10, 11]]
    with pytest.raises(tsdb.DataError, match="contradicts"):
        con.add_readings("c", [150], [0], name="a")
    with pytest.raises(tsdb.DataError, match='differ in "name"'):
        con.add_readings("c", [1000], [0])


def test_a_row_keeps_its_readings_through_changes_that_leave_them_true(con):
    create(con)
    con.add_readings("c", [0, 1, 3], [0, 1, 3], name="a")
    con.execute("UPDATE c SET name = 'b', id = 7")
    con.add_readings("c", [2], [9], name="b")
    assert series(con) == [[0, 1, 9, 3]]
    con.execute("UPDATE c SET first_time = 100, series = '[5, 6]'")
    assert con.add_readings("c", [101, 102], [6, 7], name="b")["known"] == 1
    con.execute("DELETE FROM c")
    assert con.execute("SELECT * FROM tsdb_check").fetchall() == []


@pytest.mark.parametrize(
    "spell",
    [
        list,
        lambda times: [str(time) for time in times],
        lambda times: np.array(times, "datetime64[s]"),
        lambda times: np.array(times, "datetime64[s]").astype(np.int64),
        pd.Series,
        lambda times: pd.DatetimeIndex(times, tz="UTC").tz_convert("Asia/Tokyo"),
        lambda times: pd.Series(pd.DatetimeIndex(times, tz="UTC").tz_convert("Asia/Tokyo")),
    ],
)
def test_times_may_be_given_in_any_form_and_order(con, spell):
    create(con, options=", channels=2")
    times = [datetime(2024, 3, 1, hour) for hour in (3, 0, 1, 2, 1)]
    counts = con.add_readings("c", spell(times), [[3, 0], [0, 0], [1, 0], [None, 0], [1, 0]], name="a")
    assert (counts["added"], counts["missing"], counts["repeats"], counts["filled"]) == (3, 1, 1, 1)
    assert rows(con)[0][:2] == ("2024-03-01 00:00:00", 3600) and series(con) == [[[n, 0] for n in range(4)]]


@pytest.mark.parametrize(
    ("times", "values", "key", "message"),
    [
        ([0, 1], [1], {}, r"the shape \(2,\)"),
        ([0, None], [1, 2], {}, r"times\[1\] must be"),
        (np.array([0, "NaT"], "datetime64[s]"), [1, 2], {}, r"times\[1\] must be"),
        ([0, 1e15], [1, 2], {}, "outside the years"),
        (np.arange(2).astype("datetime64[ns]"), [1, 2], {}, "under a microsecond apart"),
        ([0, 1], [1, np.inf], {}, "infinity at position 1"),
        ([0, 0], [1, 2], {}, "repeats with different values"),
        ([0], [1], {"site": 1}, "no column 'site'; its own are name"),
        ([0], [1], {"name": ["a"]}, "must be one value"),
        (range(30), 1e9 + np.arange(30), {}, "float32 would flatten"),
        (np.arange(99).repeat(2) + np.arange(198) % 2 / 100, np.ones(198), {}, "come in pairs"),
    ],
)
def test_bad_readings_are_named(con, times, values, key, message):
    create(con, options=", dtype=float32")
    with pytest.raises(tsdb.DatabaseError, match=message):
        con.add_readings("c", times, values, **key)
    assert not rows(con)


def test_monthly_readings_keep_their_dates_through_top_ups_and_trims(con):
    create(con)
    dates = [f"{2020 + n // 12}-{n % 12 + 1:02}-28" for n in range(30)]
    for part in slice(13, 14), slice(14, 30), slice(0, 13):
        con.add_readings("c", dates[part], range(30)[part], name="a")
    assert con.trim("c", "2021-02-01") == {"points": 13, "deleted": 0, "cut": 1}
    assert con.execute("SELECT ts_between('c', id, '2021-03-28', '2021-05-28') FROM c").fetchone()[
        0
    ].tolist() == [14, 15]
    assert con.add_readings("c", dates[13:], range(13, 30), name="a")["added"] == 0


def test_a_top_up_and_a_trim_leave_the_rest_of_a_row_alone(con, path, rng):
    """Neither trips over damage in the middle, though the top-up fills a point long before the end."""
    create(con)
    times, values = START + np.arange(200_000), rng.normal(size=200_000)
    con.add_readings("c", np.delete(times[20:190_000], 30_000), np.delete(values[20:190_000], 30_000))
    con.commit()
    con.close()
    sidecar = path.with_name(path.name + "-lmdb")
    with sidecar.open("r+b") as file:
        file.seek(sidecar.read_bytes().index(values[100_000:100_002].tobytes()))
        file.write(b"damage")
    con = tsdb.connect(path)
    for part in slice(185_000, None), slice(30_020, 30_021), slice(20):
        con.add_readings("c", times[part], values[part])
    con.trim("c", START + 10)
    for start, stop in (10, 80_000), (120_000, 200_000):
        (kept,) = con.execute("SELECT ts_between('c', 1, ?, ?)", [START + start, START + stop]).fetchone()
        assert kept.tolist() == values[start:stop].tolist()
    con.close()


def test_a_reader_goes_on_seeing_what_a_trim_drops(con, path):
    create(con)
    con.add_readings("c", range(50_000), np.arange(50_000), name="a")
    con.commit()
    reader = tsdb.connect(path)
    reader.execute("BEGIN")
    assert len(series(reader)[0]) == 50_000
    for day in 1, 2:
        with con:
            con.trim("c", 20_000 * day)
    assert series(reader) == [list(range(50_000))] and series(con) == [list(range(40_000, 50_000))]
    reader.close()


def test_a_stretch_is_named_by_its_sensor_whatever_rows_that_has(con):
    def between(*arguments):
        return con.execute("SELECT ts_between('c', ?, ?, ?)", arguments).fetchone()[0].tolist()

    create(con)
    con.add_readings("c", [*range(10), *range(50, 60)], range(20), name="a")
    con.insert("c", [[1, 2], [3, 4]], name="b", first_time=[0, 2], step=1)
    assert between("a", 2, 4) == [2, 3] and between('{"NAME": "a"}', 49.5, 52) == [10, 11]
    assert between("b", 1, 4) == [2, 3, 4]
    for arguments, message in (
        (("a", 8, 52), "spans a break in the sensor 'a', from 1970-01-01 00:00:09 to 1970-01-01 00:00:50"),
        (("a", 40, 45), "outside the sensor 'a', which runs from 1970-01-01 00:00:50"),
        (("z", 0, 1), "has no sensor 'z'"),
        (('{"site": 1}', 0, 1), r"some columns \(name\)"),
    ):
        with pytest.raises(tsdb.DatabaseError, match=message):
            between(*arguments)
