"""con.insert, con.knn and `tsdb load` find the same series in the same table, or all refuse it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tsdb

ROWS = 14
VALUES = np.random.default_rng(0).normal(size=(ROWS, 12)).round(6)
CLASSES = np.arange(ROWS) % 2
DAYS = pd.date_range("2024-01-01", periods=ROWS)
NUMBERED = [f"v{at}" for at in range(12)]
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
LETTERS = list("abcdefghijkl")


def table(names, first=None, **last):
    return pd.DataFrame({**(first or {}), **dict(zip(names, VALUES.T)), **last})


def stored(con):
    return [series.tolist() for (series,) in con.execute("SELECT series FROM c ORDER BY id")]


@pytest.mark.parametrize(
    ("frame", "beside"),
    [
        (table(NUMBERED, target=CLASSES), ["target"]),
        (table(LETTERS, {"patient_id": CLASSES}, Total=VALUES.sum(axis=1)), ["patient_id", "Total"]),
        (table(NUMBERED, {"weight": VALUES[:, 0]}), ["weight"]),
        (table(MONTHS, {"size": VALUES[:, 0]}), ["size"]),
        (table(NUMBERED, dose1=CLASSES, dose2=CLASSES, dose3=CLASSES), ["dose1", "dose2", "dose3"]),
    ],
)
def test_what_is_no_time_step_is_stored_beside_the_series_or_refused(con, run, frame, beside):
    run.load(frame.to_csv(index=False))
    assert [row[0] for row in run.rows("SELECT series FROM c ORDER BY id")] == VALUES.tolist()
    con.execute("CREATE VIRTUAL TABLE bare USING tsdb()")
    con.execute(f"CREATE VIRTUAL TABLE c USING tsdb({', '.join(name + ' REAL' for name in beside)})")
    for form in frame, pl.DataFrame(frame.to_dict("list")):
        for call in con.insert, lambda name, X: con.knn(name, X, 1):
            with pytest.raises(
                tsdb.ProgrammingError, match=f"no column '{beside[0]}'.*declare it or drop it"
            ):
                call("bare", form)
        con.insert("c", form)
        assert not con.knn("c", form, 1)[1].any()
    assert stored(con) == VALUES.tolist() * 2


@pytest.mark.parametrize(
    ("frame", "doubt"),
    [
        (table("abc", {"when": DAYS}), "'when' holds times"),
        (table("abc", {"when": DAYS.strftime("%d/%m/%Y")}), "'when' holds times"),
        (table(["s1", "s2", "s3"], {"Time (s)": CLASSES / 8}), r"'Time \(s\)' holds times"),
        (table("abc", {"elapsed": np.arange(ROWS) / 50}), "'elapsed' rises as times do"),
        (table(["acc_x", "acc_y", "acc_z"]), "axes, not time steps"),
        (table(["level"]), "several numbers"),
        (table(LETTERS, sick=CLASSES), "'sick' could be labels"),
        (table(NUMBERED, v12=CLASSES * 1.0), "'v12' could be labels"),
        (table(NUMBERED[1:], {"v0": CLASSES}), "'v0' could be labels"),
        ((table(NUMBERED) * 1000).round().assign(v0=CLASSES), "'v0' could be labels"),
        (table(sorted(NUMBERED)), "sorted as text, with 'v11' before 'v2'"),
    ],
)
def test_a_doubt_is_the_same_error_everywhere(con, run, frame, doubt):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb()")
    for call in con.insert, lambda name, X: con.knn(name, X, 1):
        with pytest.raises(tsdb.DataError, match=doubt):
            call("c", frame)
    assert doubt.replace("\\", "") in run.refuses(frame.to_csv(index=False))


def test_no_label_settles_a_column_of_whole_numbers(run):
    assert "of 13 points" in run.load(table(NUMBERED, v12=CLASSES).to_csv(index=False), "--no-label")


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.to_period(),
        DAYS - DAYS[0],
        DAYS.astype(str),
        np.arange(ROWS) / 50,
        pd.RangeIndex(ROWS, name="time"),
        pd.MultiIndex.from_arrays([CLASSES, DAYS]),
    ],
)
def test_an_index_of_times_means_readings(con, index):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb()")
    for call in con.insert, lambda name, X: con.knn(name, X, 1):
        with pytest.raises(tsdb.DataError, match=r"index holds times.*to_numpy"):
            call("c", pd.DataFrame(VALUES, index))


def test_a_named_index_is_a_column(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(shop TEXT)")
    index = pd.MultiIndex.from_arrays([["north", "south"], [7, 9]], names=["shop", "id"])
    frame = pd.DataFrame(VALUES[:2], index)
    for form, columns in (
        (frame, {}),
        (pd.Series(list(VALUES[:2]), index), {}),
        (frame, {"shop": index.levels[0]}),
    ):
        con.insert("c", form, on_conflict="replace", **columns)
        assert con.execute("SELECT id, shop FROM c ORDER BY id").fetchall() == [(7, "north"), (9, "south")]
        con.rollback()
    with pytest.raises(tsdb.ProgrammingError, match="no column 'town' for the DataFrame's index"):
        con.insert("c", frame.rename_axis(["town", "id"]))


def test_families_of_columns_are_channels(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(channels=2)")
    con.insert("c", pd.DataFrame([range(6)], columns=pd.MultiIndex.from_product([["x", "y"], range(3)])))
    assert stored(con) == [[[0, 3], [1, 4], [2, 5]]]


def test_a_column_called_ids_is_not_taken_for_the_rows_ids(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(ids INTEGER)")
    with pytest.raises(tsdb.ProgrammingError, match="id= for the first, and IDS= for the column"):
        con.insert("c", [[1, 2]], ids=[70])
    con.insert("c", [[1, 2]], id=[5], IDS=[70])
    assert con.execute("SELECT id, ids FROM c").fetchall() == [(5, 70)]
    with pytest.raises(tsdb.DataError, match="cannot hold"):
        con.insert("c", [[1, 2]], IDS=[2**63])


def test_an_arrow_table_is_a_frame(con):
    arrow = pytest.importorskip("pyarrow")
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(target INTEGER)")
    con.insert("c", arrow.Table.from_pandas(table(NUMBERED, target=CLASSES)))
    assert stored(con) == VALUES.tolist()
