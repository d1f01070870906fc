"""Fitted models, in ordinary SQLite tables that the first fit creates.

    tsdb_model          one row a model: its name, kind, collection key, format and JSON facts
    tsdb_model_array    its named arrays: a JSON shape, and little-endian float64 in C order
    tsdb_model_vectors  its rows' vectors, in chunks: ascending ids and their revisions as
                        little-endian int64, vectors as float64. An id belongs to the first chunk
                        whose last_id reaches it. After the revisions comes the chunk's checksum
    tsdb_model_seal     the checksum of its row and its arrays

A stored vector counts only while its row has the stored revision. `token` is random and changes
with every write to the model, so anything remembered under it stays right, through rollbacks too.
A database of format 1 has neither checksum.
"""

import json
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DatabaseError, NotSupportedError
from tsdb.store.values import checksum

Ids = NDArray[np.int64]

FORMAT = 1

_CHUNK_BYTES = 2**16
_CHECKSUM_BYTES = 8
_LARGEST_COORDINATE = 1e18  # Searches square them in float32. A vector's length is about 1.
_CHUNKS = "SELECT last_id, ids, revisions, vectors FROM main.tsdb_model_vectors WHERE model = ?"
_ARRAYS = "SELECT name, shape, data FROM main.tsdb_model_array WHERE model = ? ORDER BY name"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS main.tsdb_model(
    key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE COLLATE NOCASE, kind TEXT NOT NULL,
    collection INTEGER NOT NULL, format INTEGER NOT NULL, token INTEGER NOT NULL, facts TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS main.tsdb_model_array(
    model INTEGER NOT NULL, name TEXT NOT NULL, shape TEXT NOT NULL, data BLOB NOT NULL,
    UNIQUE (model, name));
CREATE TABLE IF NOT EXISTS main.tsdb_model_vectors(
    model INTEGER NOT NULL, last_id INTEGER NOT NULL, ids BLOB NOT NULL, revisions BLOB NOT NULL,
    vectors BLOB NOT NULL, UNIQUE (model, last_id));
CREATE TABLE IF NOT EXISTS main.tsdb_model_seal(model INTEGER PRIMARY KEY, checksum INTEGER NOT NULL);
"""


class StoredModel(NamedTuple):
    key: int
    name: str
    kind: str
    collection: int
    format: int
    token: int
    facts: str


class Chunk(NamedTuple):
    last_id: int
    ids: Ids
    revisions: Ids
    vectors: NDArray[np.float64]


class Vectors(NamedTuple):
    values: NDArray[np.float64]
    known: NDArray[np.bool_]


def entries(db: apsw.Connection) -> list[StoredModel]:
    if not db.table_exists("main", "tsdb_model"):
        return []
    return [StoredModel(*row) for row in _query(db, "SELECT * FROM main.tsdb_model ORDER BY name")]


def find(db: apsw.Connection, name: str) -> StoredModel | None:
    if not db.table_exists("main", "tsdb_model"):
        return None
    found = _query(db, "SELECT * FROM main.tsdb_model WHERE name = ?", name)
    return StoredModel(*found[0]) if found else None


def models_of(db: apsw.Connection, collection_key: int) -> list[str]:
    return [model.name for model in entries(db) if model.collection == collection_key]


def add(
    db: apsw.Connection, name: str, kind: str, collection: int, facts: Any, arrays: dict[str, NDArray[Any]]
) -> int:
    _query(db, _SCHEMA)
    row = name, kind, collection, FORMAT, secrets.randbits(63), json.dumps(facts)
    [(key,)] = _query(db, "INSERT INTO main.tsdb_model VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING key", *row)
    _add_arrays(db, key, arrays)
    return key


def replace(db: apsw.Connection, key: int, facts: Any, arrays: dict[str, NDArray[Any]]) -> None:
    update = "UPDATE main.tsdb_model SET token = ?, facts = ? WHERE key = ?"
    _query(db, update, secrets.randbits(63), json.dumps(facts), key)
    _query(db, "DELETE FROM main.tsdb_model_array WHERE model = ?", key)
    _add_arrays(db, key, arrays)


def _add_arrays(db: apsw.Connection, key: int, arrays: dict[str, NDArray[Any]]) -> None:
    for part, array in arrays.items():
        shape, data = json.dumps(array.shape), array.astype("<f8").tobytes()
        _query(db, "INSERT INTO main.tsdb_model_array VALUES (?, ?, ?, ?)", key, part, shape, data)
    if _has_checksums(db):
        _seal(db, key)


def _has_checksums(db: apsw.Connection) -> bool:
    return _query(db, "SELECT format FROM main.tsdb_store") != [(1,)]


def _seal(db: apsw.Connection, key: int) -> None:
    [row] = _query(db, "SELECT * FROM main.tsdb_model WHERE key = ?", key)
    seal = _checksum_of(StoredModel(*row), _query(db, _ARRAYS, key))
    _query(db, "REPLACE INTO main.tsdb_model_seal VALUES (?, ?)", key, seal)


def _checksum_of(model: StoredModel, stored: list[Any]) -> int:
    parts = [part for row in stored for part in row]
    return _chained(model.key, model.kind, model.collection, model.format, model.facts, *parts)


def _chunk_checksum(key: int, *chunk: Any) -> bytes:
    return _chained(key, *chunk).to_bytes(_CHECKSUM_BYTES, "little")


def _chained(seed: int, *values: Any) -> int:
    """The checksum of some SQL values of any type."""
    for value in values:
        seed = checksum(seed, value if isinstance(value, bytes) else str(value).encode())
    return seed


def add_checksums(db: apsw.Connection, key: int) -> None:
    """As its database is migrated."""
    _query(db, _SCHEMA)
    _seal(db, key)
    for (last_id,) in _query(db, "SELECT last_id FROM main.tsdb_model_vectors WHERE model = ?", key):
        [chunk] = _query(db, f"{_CHUNKS} AND last_id = ?", key, last_id)
        if isinstance(revisions := chunk[2], bytes):
            update = "UPDATE main.tsdb_model_vectors SET revisions = ? WHERE model = ? AND last_id = ?"
            _query(db, update, revisions + _chunk_checksum(key, *chunk), key, last_id)


def arrays(db: apsw.Connection, model: StoredModel) -> dict[str, NDArray[np.float64]]:
    if not isinstance(model.format, int) or model.format < 1:
        raise damaged(model)
    if model.format > FORMAT:
        raise NotSupportedError(
            f"the model {model.name!r} has format {model.format}, and this version of tsdb reads {FORMAT}"
        )
    stored = _query(db, _ARRAYS, model.key)
    seal = "SELECT 1 FROM main.tsdb_model_seal WHERE model = ? AND checksum = ?"
    if _has_checksums(db) and not _query(db, seal, model.key, _checksum_of(model, stored)):
        raise damaged(model)
    try:
        return {name: np.frombuffer(data, "<f8").reshape(json.loads(shape)) for name, shape, data in stored}
    except (TypeError, ValueError, RecursionError):
        raise damaged(model) from None


def rename(db: apsw.Connection, name: str, new_name: str) -> None:
    _query(db, "UPDATE main.tsdb_model SET name = ? WHERE name = ?", new_name, name)


def remove(db: apsw.Connection, key: int) -> None:
    _query(db, _SCHEMA)
    for table, column in (
        ("tsdb_model_seal", "model"),
        ("tsdb_model_vectors", "model"),
        ("tsdb_model_array", "model"),
        ("tsdb_model", "key"),
    ):
        _query(db, f"DELETE FROM main.{table} WHERE {column} = ?", key)


def stored_bytes(db: apsw.Connection, key: int) -> int:
    query = """
        SELECT (SELECT total(length(data)) FROM main.tsdb_model_array WHERE model = ?1)
            + total(2 * length(ids) + length(vectors))
        FROM main.tsdb_model_vectors WHERE model = ?1"""
    return int(_query(db, query, key)[0][0])


def read_vectors(db: apsw.Connection, model: StoredModel, ids: Ids, revisions: Ids, dims: int) -> Vectors:
    """The vectors of the sorted `ids`, and which were stored at these revisions. The rest are arbitrary."""
    values, known = np.zeros((len(ids), dims)), np.zeros(len(ids), bool)
    query, start = f"{_CHUNKS} AND last_id >= ? ORDER BY last_id LIMIT 1", 0
    while start < len(ids) and (found := _query(db, query, model.key, int(ids[start]))):
        chunk = _chunk(db, model, dims, found[0])
        wanted = slice(start, start := int(ids.searchsorted(chunk.last_id, "right")))
        at = chunk.ids.searchsorted(ids[wanted], "right") - 1
        values[wanted] = chunk.vectors[at]
        known[wanted] = (chunk.revisions[at] == revisions[wanted]) & (chunk.ids[at] == ids[wanted])
    return Vectors(values, known)


def vector_chunks(db: apsw.Connection, model: StoredModel, dims: int) -> Iterator[Chunk]:
    return (_chunk(db, model, dims, row) for row in db.execute(_CHUNKS, (model.key,)))


def _chunk(db: apsw.Connection, model: StoredModel, dims: int, row: Any) -> Chunk:
    last_id, ids, sealed, vectors = row
    try:
        revisions, found = sealed[: len(ids)], sealed[len(ids) :]
        is_sound = found == _chunk_checksum(model.key, last_id, ids, revisions, vectors)
        ids, revisions = np.frombuffer(ids, "<i8"), np.frombuffer(revisions, "<i8").reshape(len(ids) // 8)
        chunk = Chunk(last_id, ids, revisions, np.frombuffer(vectors, "<f8").reshape(len(ids), dims))
        if not (found or _has_checksums(db)):
            is_sound = bool((np.abs(chunk.vectors) < _LARGEST_COORDINATE).all())
        if is_sound and last_id == ids[-1]:
            return chunk
    except (TypeError, ValueError, IndexError):
        pass
    raise damaged(model)


def write_vectors(
    db: apsw.Connection, key: int, parts: Iterable[tuple[Ids, Ids, NDArray[np.float64]]]
) -> None:
    """Replace a model's vectors by ascending parts, each (ids, revisions, vectors).

    Old chunks go only once passed, so the parts may be drawn from them, and stopping early does no harm.
    """
    _query(db, "UPDATE main.tsdb_model SET token = ? WHERE key = ?", secrets.randbits(63), key)
    delete = "DELETE FROM main.tsdb_model_vectors WHERE model = ? AND last_id BETWEEN ? AND ?"
    first, has_checksums = -(2**63), _has_checksums(db)
    for ids, revisions, vectors in parts:
        _query(db, delete, key, first, int(ids[-1]))
        first = int(ids[-1]) + 1
        rows = max(_CHUNK_BYTES // vectors[0].nbytes, 1)
        for start in range(0, len(ids), rows):
            chunk = slice(start, start + rows)
            arrays = ids[chunk].astype("<i8"), revisions[chunk].astype("<i8"), vectors[chunk].astype("<f8")
            blobs, last_id = [array.tobytes() for array in arrays], int(ids[chunk][-1])
            if has_checksums:
                blobs[1] += _chunk_checksum(key, last_id, *blobs)
            _query(db, "INSERT INTO main.tsdb_model_vectors VALUES (?, ?, ?, ?, ?)", key, last_id, *blobs)
    if first < 2**63:
        _query(db, delete, key, first, 2**63 - 1)


def damaged(model: StoredModel) -> DatabaseError:
    return DatabaseError(f"the model {model.name!r} is damaged; drop it and fit it again")


def _query(db: apsw.Connection, sql: str, *values: Any) -> list[Any]:
    return db.execute(sql, values).fetchall()
