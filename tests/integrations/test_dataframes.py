import numpy as np
import pandas as pd
import polars as pl
import pytest

import tsdb

pytestmark = pytest.mark.filterwarnings("ignore:pandas only supports")


@pytest.fixture(autouse=True)
def collection(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(label TEXT)")


@pytest.mark.parametrize("read", [pd.read_sql, pl.read_database])
def test_reading(con, read):
    empty = read("SELECT id, series, label FROM c", con)
    assert (list(empty.columns), len(empty)) == (["id", "series", "label"], 0)
    con.insert("c", [[1, 2], [3, 4, 5]], label=["a", "b"])
    frame = read("SELECT * FROM dtw_knn('[3,4,5]', 2) JOIN c USING (id) ORDER BY distance", con)
    assert list(frame["label"]) == ["b", "a"]
    assert [list(series) for series in frame["series"]] == [[3, 4, 5], [1, 2]]


def test_pandas_writes_collections_and_plain_tables(con):
    frame = pd.DataFrame({"series": [np.ones(2), np.zeros(3)], "label": ["a", None]})
    for table in "c", "plain":
        assert frame.to_sql(table, con, if_exists="append", index=False) == 2
        rows = con.execute(f"SELECT ts_length(series), label FROM {table}").fetchall()
        assert rows == [(2, "a"), (3, None)]


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_and_their_columns_go_into_insert(con, library):
    labels = library.Series(["a", "b"])
    con.insert("c", library.DataFrame({"t0": [1, 3], "t1": [2.0, 4.0]}), label=labels)
    con.insert("c", library.Series([[1.0, 2.0], [3.0, 4.0]]), label=labels)
    con.execute("INSERT INTO c(series) VALUES (?)", [library.Series([5, 6])])
    rows = con.execute("SELECT ts_json(series), label FROM c").fetchall()
    assert rows == [("[1.0,2.0]", "a"), ("[3.0,4.0]", "b")] * 2 + [("[5.0,6.0]", None)]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("series", [{"t0": [1, 3], "t1": [2.0, 4.0]}, {"Series": [[1.0, 2.0], [3.0, 4.0]]}])
def test_a_frames_columns_are_matched_by_name(con, library, series):
    frame = library.DataFrame({"ID": [7, 5], **series, "label": [1, 2]})
    assert con.insert("c", frame).tolist() == [7, 5]
    rows = con.execute("SELECT id, ts_json(series), label FROM c ORDER BY id").fetchall()
    assert rows == [(5, "[3.0,4.0]", "2"), (7, "[1.0,2.0]", "1")]
    ids, distances = con.knn("c", frame, 1)
    assert ids.tolist() == [[7], [5]] and not distances.any()
    with pytest.raises(tsdb.ProgrammingError, match="label is given both"):
        con.insert("c", frame, label="a")


def test_time_steps_may_share_a_name(con):
    con.insert("c", pd.DataFrame([[1, 2, "a", 3]], columns=["v", "v", "label", "u"]))
    assert con.execute("SELECT ts_json(series) FROM c").fetchall() == [("[1.0,2.0,3.0]",)]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"when": np.array(["2020-01-01"], "datetime64[us]"), "v": [1.0]}, "'when' holds times"),
        ({"name": ["a"], "u": [1.0], "v": [1.0]}, "has no column 'name'"),
        ({"dim_0": [[1.0, 2.0]]}, "'dim_0'.*name that column 'series'"),
        ({"series": [[1.0]], "name": ["a"]}, "has no column 'name'"),
        ({"t0": [1, None], "t1": [3, 4]}, "row 1 .*NaN.* position 0"),
        ({"label": ["a"]}, "empty"),
    ],
)
def test_frames_that_are_refused(con, library, columns, message):
    with pytest.raises(tsdb.DatabaseError, match=message):
        con.insert("c", library.DataFrame(columns))


def test_tslearns_padding_is_dropped_but_a_gap_is_not(con):
    padded = np.array([[1, 2, np.nan], [3, 4, 5]])[:, :, None]
    con.insert("c", padded)
    assert con.execute("SELECT ts_length(series) FROM c").fetchall() == [(2,), (3,)]
    assert con.knn("c", padded, 1)[0].tolist() == [[1], [2]]
    with pytest.raises(tsdb.DataError, match="row 0 .*NaN.* position 0"):
        con.insert("c", padded[:, ::-1])


@pytest.mark.parametrize("batch", [np.ones((2, 1, 5)), [np.ones((1, 5)), np.ones((1, 7))]])
def test_aeons_order_is_recognised(con, batch):
    with pytest.raises(tsdb.DataError, match=r"looks like .*channels, length\).*swap"):
        con.insert("c", batch)
