"""After optimize, and in a backup, no model holds a row that was deleted or overwritten."""

import json
from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.naive.dtw import znorm
from tsdb.dbapi.internal import in_session
from tsdb.extension.models.fitting import load
from tsdb.extension.models.tables import create_fitted
from tsdb.store import models

MODELS = ["kshape(t, k=4)", "dtw_kmeans(t, k=4)", "grail(t, landmarks=4)"]
STEPS = np.linspace(0, 2 * np.pi, 32)


@pytest.fixture
def X(con, rng):
    """Two crowds of 30, then a lone row, then a pair."""
    shapes = [np.sin(STEPS)] * 30 + [np.sign(np.sin(3 * STEPS))] * 30 + [np.sin(9 * STEPS)]
    X = np.array(shapes + [np.exp(-9 * (STEPS - 3) ** 2) * 4] * 2) + rng.normal(0, 0.05, (63, 32))
    with con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(kind INTEGER, normalize='zscore', band=1)")
        con.insert("t", X, kind=0)
    return X


def exemplars(con):
    query = "SELECT data FROM tsdb_model_array WHERE name IN ('centroids', 'landmarks')"
    return np.frombuffer(con.execute(query).fetchone()[0]).reshape(-1, 32)


def gap(con, row):
    return min(con.execute("SELECT sbd(?, ?)", [row, exemplar]).fetchone()[0] for exemplar in exemplars(con))


def as_first_released(con):
    """It recorded nothing about a model's rows."""

    def strip(session):
        entry = models.find(session.db, "m")
        facts = {name: fact for name, fact in json.loads(entry.facts).items() if name != "source"}
        models.replace(session.db, entry.key, facts, models.arrays(session.db, entry))

    in_session(con, strip)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "removal", ["DELETE FROM t", "UPDATE t SET series = (SELECT series FROM t WHERE id = 1)"]
)
@pytest.mark.parametrize("released", [False, True])
def test_a_lone_row_and_one_of_a_pair_are_forgotten(con, path, X, model, removal, released):
    con.execute(f"CREATE VIRTUAL TABLE m USING {model}")
    if released:
        as_first_released(con)
    before = exemplars(con)
    assert gap(con, X[60]) < 1e-9
    with con:
        con.execute(f"{removal} WHERE id IN (61, 62)")
    con.backup(copy := path.with_name("copy.db"))
    assert np.array_equal(exemplars(con), before)
    con.optimize()
    lone = before[np.abs(before - znorm(X[60]).T).max(axis=1).argmin()]
    with closing(tsdb.connect(copy)) as other:
        for database in con, other:
            assert gap(database, X[60]) > 0.3 and gap(database, X[62]) < 1e-9
            assert database.execute("SELECT * FROM tsdb_check").fetchall() == []
            assert database.execute("SELECT count(*) FROM m JOIN t USING (id)").fetchone()[0] >= 61
    assert not any(lone.tobytes() in file.read_bytes() for file in path.parent.glob("copy.db*"))
    if "grail" not in model:  # The crowds keep their centroids, and their numbers.
        assert (exemplars(con) == before).all(axis=1).sum() == 2


@pytest.mark.parametrize("model", MODELS)
def test_a_model_stays_while_crowds_hide_what_is_gone(con, rng, X, model):
    con.execute(f"CREATE VIRTUAL TABLE m USING {model}")
    before, (*_, last) = exemplars(con), con.execute("SELECT * FROM m WHERE id = 7").fetchone()
    for change in "DELETE FROM t WHERE 0", "DELETE FROM t WHERE id IN (7, 40)":
        with con:
            con.insert("t", rng.normal(size=(50, 32)))
            con.execute(change)
        con.optimize()
        assert np.array_equal(exemplars(con), before)
    vectors = b"".join(data for (data,) in con.execute("SELECT vectors FROM tsdb_model_vectors"))
    assert len(vectors) == 61 * 4 * 8 * ("grail" in model) and np.array(last).tobytes() not in vectors


@pytest.mark.parametrize("model", MODELS)
def test_with_no_rows_left_nothing_is_held(con, X, model):
    con.executescript(f"CREATE VIRTUAL TABLE m USING {model}; DELETE FROM t")
    con.optimize()
    assert not exemplars(con).any()
    con.insert("t", X[:2])
    assert len(con.execute("SELECT * FROM m").fetchall()) == 2


def test_rows_outside_where_or_of_another_length_play_no_part(con, X):
    con.executescript("""
        UPDATE t SET kind = 1 WHERE id <= 30;
        CREATE VIRTUAL TABLE m USING kshape(t, k=3, where='kind = 0');
        INSERT INTO t(series, kind) VALUES ('[1,2]', 0);
        DELETE FROM t WHERE id = 61""")
    con.optimize()
    assert gap(con, X[60]) > 0.3 and gap(con, X[0]) > 0.1


def test_a_stored_where_calls_none_of_the_applications_functions(con, X):
    calls = []
    con.create_function("launch", 0, lambda: calls.append(1) or 1)
    con.execute("CREATE VIRTUAL TABLE m USING kshape(t, k=4, where='launch()')")
    calls.clear()
    con.optimize()
    assert not calls


def test_a_model_of_other_rows_is_left_alone(con, X):
    con.executescript("""
        CREATE VIRTUAL TABLE g USING kshape(t, k=4);
        CREATE VIRTUAL TABLE few USING tsdb()""")
    model = in_session(con, lambda session: load(session.db, models.find(session.db, "g")))
    with con:
        con.execute("DROP TABLE g")
        con.insert("few", X[:3])
    in_session(con, create_fitted, "m", "few", model)
    con.executescript("DELETE FROM few WHERE id = 1")
    for prepare in bool, as_first_released:
        prepare(con)
        con.optimize()
        assert np.array_equal(exemplars(con), model.centroids[..., 0])


@pytest.mark.parametrize(
    "where", ["0) UNION SELECT 999 WHERE (1", "0) OR (1", "1 UNION SELECT 999", "1; SELECT 1"]
)
def test_where_is_one_condition(con, X, where):
    with pytest.raises(tsdb.ProgrammingError, match="condition"):
        con.execute(f"CREATE VIRTUAL TABLE m USING kshape(t, k=1, where='{where}')")


def test_a_barycentre_forgets_the_row_that_it_grew_from(con, rng):
    X = rng.normal(size=(40, 64)) + 3 * np.sin(np.arange(64) / 9)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=6)")
    con.insert("t", X)
    con.executescript("CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k=1)")
    centroid = "(SELECT centroid FROM dtw_kmeans_centroids('m'))"
    (start, near), (_, next_near) = con.execute(f"SELECT id, distance FROM sbd_knn({centroid}, 2)")
    assert 3 * near < next_near
    con.executescript(f"DELETE FROM t WHERE id = {start}")
    con.optimize()
    assert con.execute(f"SELECT sbd({centroid}, ?)", [X[start - 1]]).fetchone()[0] > 3 * near
