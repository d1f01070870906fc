"""Files and arrays in and out."""

from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import tsdb
from tests.command import run  # noqa: F401
from tsdb.dbapi import progress
from tsdb.store import arrays

READINGS = "at,pump,bar\n" + "".join(
    f"0{1 + t // 2}/02/2024 {t % 2 * 12}:00,{pump},{-999 if t == 3 else t}\n"
    for t in range(8)
    for pump in "ab"
)


def rows(con, sql):
    return [[np.asarray(value).tolist() for value in row] for row in con.execute(sql)]


@pytest.mark.parametrize(("dtype", "channels"), [("float64", 1), ("float32", 3)])
def test_arrays_gives_every_kind_of_row_as_sql_does(con, rng, monkeypatch, dtype, channels):
    monkeypatch.setattr(arrays, "_BYTES_AT_ONCE", 20_000)
    monkeypatch.setattr(arrays, "_POINTS_AT_ONCE", 9000)
    con.execute(
        f"CREATE VIRTUAL TABLE c USING tsdb(dtype='{dtype}', channels={channels}, normalize='zscore')"
    )
    shape = (20, channels) if channels > 1 else (20,)
    assert con.arrays("c")[1].shape == (0, 0, *shape[1:])
    con.insert("c", rng.normal(size=(600, *shape)), ids=rng.permutation(600) * 2 - 50)
    con.insert("c", rng.integers(-99, 99, (600, *shape)))  # These are stored narrow.
    con.execute("INSERT INTO c VALUES (7, ?)", [np.ones(shape)])
    con.execute("DELETE FROM c WHERE id % 10 = 0")
    for kind, more in (np.ndarray, []), (list, [3, 21, 40_000]):
        con.insert("c", [rng.normal(size=(length, channels)) for length in more])
        ids, X = con.arrays("c")
        assert isinstance(X, kind) and X[0].dtype == dtype and X[0].flags.writeable
        assert [[id, x.tolist()] for id, x in zip(ids, X)] == rows(con, "SELECT * FROM c ORDER BY id")
    ids, X = con.arrays("c", among=[8, 7, 8, 10, -48])
    assert ids.tolist() == [-48, 7, 8] and X.shape == (3, *shape) and (X[1] == 1).all()


def test_arrays_are_fresh_and_follow_every_change(con, path, rng):
    with con, closing(tsdb.connect(path, autocommit=True)) as other:
        other.execute("CREATE VIRTUAL TABLE c USING tsdb()")
        other.insert("c", rng.normal(size=(600, 8)))
        con.arrays("c")
        other.execute("UPDATE c SET id = 900 WHERE id = 5")
    for change in (
        "SELECT 1",
        "DELETE FROM c WHERE id < 300",
        "ROLLBACK",
        "INSERT INTO c(c) VALUES ('optimize')",
        "",
    ):
        for _ in range(2):
            ids, X = con.arrays("c")
            assert [[id, x.tolist()] for id, x in zip(ids, X)] == rows(con, "SELECT * FROM c ORDER BY id")
            ids[:], X[:] = 0, 0
        con.execute(change)
    con.commit()
    before = con.arrays("c")[1]
    con.optimize()
    assert (con.arrays("c")[1] == before).all()


def test_knn_among_some_rows_is_that_of_sql(con, rng):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(band=2)")
    among, queries = con.insert("c", rng.normal(size=(700, 12)))[::9], rng.normal(size=(5, 12))
    sql = "SELECT id, distance FROM dtw_knn(?, 4) WHERE among = ?"
    expected = [con.execute(sql, [query, tsdb.ids(among)]).fetchall() for query in queries]
    assert np.array_equal(np.dstack(con.knn("c", queries, 4, among=among)), expected)
    assert con.knn("c", queries, 4, among=[3, 9999])[0].tolist() == [[3]] * 5
    assert con.knn("c", queries, 4, among=[])[0].shape == (5, 0)


@pytest.mark.parametrize("form", [np.asarray, lambda X: X[:, :, None], pd.DataFrame])
def test_trailing_nan_is_padding_in_any_shape(con, form):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb()")
    X = np.array([[1, 2, np.nan], [4, 5, 6], [7, np.nan, np.nan]])
    con.insert("c", form(X))
    assert [x.tolist() for x in con.arrays("c")[1]] == [[1, 2], [4, 5, 6], [7]]
    assert con.knn("c", form(X), 1)[0].tolist() == [[1], [2], [3]]
    for bad in [1, np.nan, 3], [np.nan] * 3:
        with pytest.raises(tsdb.DataError, match="row 1 of the batch has NaN"):
            con.insert("c", form(np.array([[1, 2, 3], bad])))


def test_a_model_takes_a_batch_as_sql_takes_each_series(con, rng):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(label)")
    con.insert("c", rng.normal(size=(30, 16)))
    con.executescript("""
        CREATE VIRTUAL TABLE kshape_m USING kshape(c, k=3, n_init=1);
        CREATE VIRTUAL TABLE dtw_kmeans_m USING dtw_kmeans(c, k=3, n_init=1);
        CREATE VIRTUAL TABLE grail_m USING grail(c, landmarks=4, gamma=5)""")
    X = rng.normal(size=(20, 16))
    ragged = [x[: 5 + at % 11] for at, x in enumerate(X)]
    for kind, verb, batch in (
        ("kshape", "predict", X),
        ("dtw_kmeans", "predict", ragged),
        ("grail", "embed", X),
    ):
        sql, method = f"SELECT {kind}_{verb}('{kind}_m', ?)", getattr(con, verb)
        expected = np.array([con.execute(sql, [x]).fetchone()[0] for x in batch])
        for given in batch, pd.DataFrame({"label": "a", "series": list(batch)}):
            np.testing.assert_allclose(method(f"{kind}_m", given), expected, atol=1e-12)
        assert method(f"{kind}_m", []).shape == (0, *expected.shape[1:])
    with pytest.raises(tsdb.DataError, match="lengths differ"):
        con.predict("kshape_m", ragged)
    with pytest.raises(tsdb.ProgrammingError, match="use embed"):
        con.predict("grail_m", X)


def test_load_is_the_command(con, run, tmp_path):  # noqa: F811
    flags = "--time at --value bar --by pump --day-first --missing=-999 --max-gap 2d --band 3"
    printed = run.load(READINGS, flags)
    con.row_factory = lambda cursor, row: {"row": row}
    options = {"time": "at", "value": ["bar"], "by": 2, "day_first": True, "missing": -999, "fill": False}
    (loaded,) = con.load("c", "data.csv", **options, max_gap=timedelta(days=2), band=3, label=None)
    assert loaded.count == 2 and repr(loaded).splitlines()[0] == printed.splitlines()[0]
    assert con.in_transaction and con.execute("SELECT band FROM tsdb_collections").fetchone() == {"row": (3,)}
    con.row_factory = None
    assert list(map(tuple, rows(con, "SELECT * FROM c"))) == run.rows("SELECT * FROM c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "bad.csv, line 3: .* pass skip_bad_lines=True"),
        ({"tim": "at"}, "no option 'tim'"),
        ({"dtype": "int8"}, "`dtype`: invalid choice"),
        ({"fill": "yes"}, "fill must be True or False"),
        ({"sheet": [1, 2]}, "sheet takes one value"),
        ({"time": "t0"}, "`time` needs `value`"),
    ],
)
def test_a_failed_load_undoes_only_itself(con, tmp_path, options, message):
    (good := tmp_path / "good.csv").write_text("t0,t1\n1,2\n")
    (bad := tmp_path / "bad.csv").write_text("t0,t1\n1,2\n3,x\n4,5\n")
    con.load("kept", good)
    with pytest.raises(tsdb.Error, match=message):
        con.load("c", good, bad, **options)
    con.commit()
    assert rows(con, "SELECT name, rows FROM tsdb_collections") == [["kept", 1]]


def test_a_load_can_be_interrupted(con, tmp_path):
    (file := tmp_path / "a.csv").write_text("t0,t1\n1,2\n")
    con.on_progress(lambda *_: con.interrupt())
    with pytest.raises(tsdb.OperationalError, match="interrupted"):
        con.load("c", file, file)
    assert not rows(con, "SELECT name FROM tsdb_collections")


def test_add_column_is_a_write_like_any_other(con):
    con.execute("CREATE VIRTUAL TABLE c USING tsdb()")
    con.add_column("c", "gone")
    con.rollback()
    con.add_column("c", "note TEXT INDEXED")
    con.insert("c", [[1]], note="a")
    with pytest.raises(tsdb.ProgrammingError, match="already"):
        con.add_column("C", "NOTE")
    con.commit()
    assert rows(con, "SELECT * FROM c WHERE note = 'a'") == [[1, [1], "a"]]


def test_the_progress_bar_keeps_to_one_line_and_goes(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    bar = tsdb.ProgressBar()
    bar("work", 1, 4)
    drawn = capsys.readouterr().err
    assert "25% work" in drawn and "\n" not in drawn
    bar("work", 4, 4)
    assert capsys.readouterr().err == f"\r{' ' * (len(drawn) - 2)}\r"
