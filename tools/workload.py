"""Random changes to a database that says what it should hold, for the kill and soak tools.

Every series is a stretch of one random walk. The ordinary table `expected` says which, and changes in the
same transaction as the collection `t`. So any snapshot, in any process, can be checked on its own.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import tsdb

_WALK = np.random.default_rng(0).normal(size=1 << 18).cumsum()
_MOST_POINTS = 150_000


def create(con: tsdb.Connection) -> None:
    con.executescript(
        """BEGIN; CREATE VIRTUAL TABLE t USING tsdb();
        CREATE TABLE expected(id INTEGER PRIMARY KEY, start, length);
        CREATE TABLE progress AS SELECT 0 AS commits; COMMIT"""
    )


def _add(con: tsdb.Connection, rng: np.random.Generator, count: int, length: int, singly: bool) -> None:
    starts = rng.integers(len(_WALK) // 2, size=count).tolist()
    batch = [_WALK[start : start + length] for start in starts]
    if singly:
        ids = [con.execute("INSERT INTO t(series) VALUES (?)", [series]).lastrowid for series in batch]
    else:
        ids = con.insert("t", batch).tolist()
    con.executemany(f"INSERT INTO expected VALUES (?, ?, {length})", zip(ids, starts))


def load(con: tsdb.Connection, rng: np.random.Generator) -> None:
    """Straight to pages; every sixth such run sets off a merge."""
    _add(con, rng, int(rng.integers(18, 50)), 512, singly=False)


def flush(con: tsdb.Connection, rng: np.random.Generator) -> None:
    """Through the write buffer, and enough to fill it."""
    _add(con, rng, 34, 4000, singly=True)


def insert(con: tsdb.Connection, rng: np.random.Generator) -> None:
    _add(con, rng, 3, 512, singly=True)


def append(con: tsdb.Connection, rng: np.random.Generator) -> None:
    for row, start, length in con.execute("SELECT * FROM expected WHERE length < 30000 LIMIT 1").fetchall():
        more = int(rng.integers(1, 20000))
        con.append("t", row, _WALK[start + length : start + length + more])
        con.execute("UPDATE expected SET length = length + ? WHERE id = ?", [more, row])


def delete(con: tsdb.Connection, rng: np.random.Generator) -> None:
    """Half of the rows, which has their runs rewritten."""
    chosen = f"SELECT id FROM expected WHERE (start >> {rng.integers(8)}) % 2"
    con.execute(f"DELETE FROM t WHERE id IN ({chosen})")
    con.execute(f"DELETE FROM expected WHERE id IN ({chosen})")


def regret(con: tsdb.Connection, rng: np.random.Generator) -> None:
    con.execute("SAVEPOINT regret")
    load(con, rng)
    repack(con, rng)
    con.execute("ROLLBACK TO regret")


def repack(con: tsdb.Connection, _: np.random.Generator) -> None:
    con.execute("INSERT INTO t(t) VALUES ('optimize')")


def drop(con: tsdb.Connection, _: np.random.Generator) -> None:
    for sql in "DROP TABLE t", "DELETE FROM expected", "CREATE VIRTUAL TABLE t USING tsdb()":
        con.execute(sql)


Change = Callable[[tsdb.Connection, np.random.Generator], None]
_CHANGES: list[Change] = [*[load] * 8, flush, insert, insert, append, append, delete, regret, repack]


def commit(con: tsdb.Connection, rng: np.random.Generator, *changes: Change) -> int:
    """Commit some changes, random ones if none is given. Returns how many commits the database has had."""
    with con:
        (commits,) = con.execute("UPDATE progress SET commits = commits + 1 RETURNING commits").fetchone()
        if not changes:
            changes = tuple(_CHANGES[at] for at in rng.integers(len(_CHANGES), size=rng.integers(1, 4)))
            if con.execute("SELECT total(length) FROM expected").fetchone()[0] > _MOST_POINTS:
                changes = (drop if rng.random() < 0.3 else delete, *changes)
        for change in changes:
            change(con, rng)
    return int(commits)


def verify(con: tsdb.Connection) -> int:
    """Check one snapshot's series, a search and `tsdb_check`. Returns how many commits it has had."""
    con.execute("BEGIN")
    try:
        expected = con.execute("SELECT * FROM expected").fetchall()
        stored = [(row, series.tobytes()) for row, series in con.execute("SELECT id, series FROM t")]
        assert stored == [(row, _WALK[start : start + length].tobytes()) for row, start, length in expected]
        query = [_WALK[len(stored) :: 100][:4]]
        by_hand = con.execute("SELECT id, dtw(?, series) FROM t ORDER BY 2, 1 LIMIT 3", query).fetchall()
        assert con.execute("SELECT * FROM dtw_knn(?, 3)", query).fetchall() == by_hand
        problems = con.execute("SELECT * FROM tsdb_check").fetchall()
        assert not problems, problems
        return int(con.execute("SELECT commits FROM progress").fetchone()[0])
    finally:
        con.rollback()


def warm_up(path: Path, single_file: bool = False) -> None:
    """Create the database, and load every kernel so that forks need not."""
    with closing(tsdb.connect(path, single_file=single_file)) as con:
        create(con)
        commit(con, np.random.default_rng(0), load, load, append, append, delete)
        verify(con)
