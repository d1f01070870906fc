"""A sample of tools/edits.py, which edits every column of every `tsdb_*` table."""

from contextlib import closing

import numpy as np
import pytest

import tsdb
from tests.format.contents import copy_of
from tests.store.helpers import build, problems, walks
from tools import edits


def test_an_edit_changes_no_answer_or_is_reported_and_raises_only_database_errors(tmp_path, rng):
    edits.build(tmp_path / "x.db")
    once_a_signal = "UPDATE tsdb_1_rows SET tsdb_place = -1 WHERE rowid = (SELECT min"
    found = dict(edits.faults(tmp_path, lambda edit: edit.startswith(once_a_signal) or rng.random() < 0.012))
    assert len(found) > 8
    assert {edit: fault for edit, fault in found.items() if fault} == {}


@pytest.mark.parametrize(
    ("table", "column", "use"),
    [
        ("1_buffer", "series", "SELECT series FROM t WHERE id = 1"),
        ("1_buffer", "series", "SELECT * FROM dtw_knn('[1, 2]', 1)"),
        ("1_chunks", "tail", "SELECT series FROM t WHERE id = 6"),
        ("model_array", "data", "SELECT * FROM m"),
        ("model_vectors", "vectors", "SELECT * FROM m"),
    ],
)
def test_a_flipped_bit_in_a_value_that_sqlite_holds(path, table, column, use):
    build(path, walks(5))
    with closing(tsdb.connect(path, autocommit=True)) as con:
        con.execute("CREATE VIRTUAL TABLE m USING grail(t, landmarks=3)")
        if table == "1_chunks":
            con.insert("t", walks(1, 40_000))
        (stored,) = con.execute(f"SELECT hex({column}) FROM tsdb_{table} WHERE {column} NOT NULL").fetchone()
    data = bytearray(path.read_bytes())
    data[data.index(bytes.fromhex(stored)[-8:])] ^= 1
    path.write_bytes(data)
    with closing(tsdb.connect(path)) as con:
        assert any("is damaged" in problem for problem in problems(con))
        with pytest.raises(tsdb.DatabaseError, match="is damaged"):
            con.execute(use).fetchall()


@pytest.mark.parametrize(
    ("name", "shape"),
    [("projection", (8000, 1)), ("projection", (24,)), ("landmarks", (0, 32, 1)), ("landmarks", (5, 32, 1))],
)
def test_a_model_with_no_checksum_must_have_sound_shapes(path, name, shape):
    copy_of(1, path)
    with closing(tsdb.connect(path, autocommit=True)) as con:
        sql = "UPDATE tsdb_model_array SET shape = ?, data = ? WHERE name = ?"
        con.execute(sql, [str(list(shape)), np.ones(shape).tobytes(), name])
        assert problems(con) == ["the model 'vectors' is damaged; drop it and fit it again"]
        with pytest.raises(tsdb.DatabaseError, match="'vectors' is damaged"):
            con.execute("SELECT grail_embed('vectors', series) FROM shapes").fetchall()
        con.execute("DROP TABLE vectors")
        assert problems(con) == []
