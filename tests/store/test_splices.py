import numpy as np
import pytest

from tsdb.dbapi.internal import in_session
from tsdb.store.writing.writer import CollectionWriter


def splice(session, *change):
    collection = session.catalog.collection("t")
    session.catalog.statement(collection, CollectionWriter(collection).splice, 1, *change)


@pytest.mark.parametrize("channels", [1, 3])
def test_splices_and_appends_do_to_a_row_what_they_do_to_an_array(con, rng, channels):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels})")
    whole = rng.normal(size=(40_000, channels))
    con.insert("t", [whole])
    for _ in range(60):
        values = rng.normal(size=(rng.choice([0, 1, 900, 8190, 20_000]), channels))
        start, stop = np.sort(rng.choice([0, len(whole), *rng.integers(len(whole), size=2)], 2)).tolist()
        if len(values) or stop - start < len(whole):
            in_session(con, splice, start, stop, values)
            whole = np.concatenate([whole[:start], values, whole[stop:]])
        assert con.execute("SELECT series FROM t").fetchone()[0].tobytes() == whole.tobytes()
    con.commit()
    assert con.execute("SELECT * FROM tsdb_check").fetchall() == []
