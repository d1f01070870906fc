"""Loading, single-row changes and file sizes."""

import functools
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

import tsdb
from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, timed, timed_each

_LENGTH = 256
_CREATE = "CREATE VIRTUAL TABLE t USING tsdb(dtype='float32', normalize='zscore', band=25)"
_VALUE_BYTES = 128 << 10


def cases(bench: Bench) -> Iterator[Result]:
    for name, group in ("load", _load), ("change", _change), ("commit", _commit):
        if bench.wants(name):
            with tempfile.TemporaryDirectory() as folder:
                tsdb.warm_up()
                yield from group(bench, Path(folder))


def _walks(count: int, seed: int = 0) -> Any:
    return datasets.walks(count, _LENGTH, seed, np.float32)


def _new(path: Path) -> tsdb.Connection:
    con = tsdb.connect(path, threads=THREADS)
    con.execute(_CREATE)
    return con


def _fill(path: Path, rows: Any, ids: Any = None) -> None:
    with closing(_new(path)) as con, con:
        con.insert("t", rows, ids)


def _files(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{path.name}*"))


def _size(path: Path) -> Measure:
    return Measure(sum(file.stat().st_size for file in _files(path)))


def _search(con: tsdb.Connection, query: Any) -> list[Any]:
    return con.execute("SELECT * FROM dtw_knn(?, 10)", [query]).fetchall()


def _load(bench: Bench, folder: Path) -> Iterator[Result]:
    count, path = bench.scaled(1 << 20), folder / "load.db"
    with open(folder / "walks", "wb") as file:
        for start in range(0, count, 1 << 14):
            file.write(_walks(min(1 << 14, count - start), seed=start + 1))
        os.fsync(file.fileno())
    rows = np.memmap(folder / "walks", np.float32, "r", shape=(count, _LENGTH))

    def plain(commit_bytes: int) -> Measure:
        raw = memoryview(rows).cast("B")

        def write() -> None:
            with lmdb.open(str(folder / "plain"), map_size=2 * len(raw) + (1 << 20), subdir=False) as env:
                for first in range(0, len(raw), commit_bytes):
                    with env.begin(write=True) as transaction:
                        for at in range(first, min(first + commit_bytes, len(raw)), _VALUE_BYTES):
                            transaction.put(at.to_bytes(8), raw[at : at + _VALUE_BYTES], append=True)

        rows.max()  # Into the cache.
        measure = timed(write)
        (folder / "plain").unlink()
        return measure

    theirs = min(plain(1 << 30), plain(32 << 20))
    rows.max()
    yield Result(
        f"load {count:,} x {_LENGTH} float32", timed(lambda: _fill(path, rows)), "plain LMDB", theirs
    )
    yield Result("load, size of the files", _size(path), "raw values", Measure(rows.nbytes), unit="B")
    with closing(tsdb.connect(path, threads=THREADS)) as con:
        copy = timed(lambda: con.backup(folder / "copy.db"))
    yield Result("load, then backup", copy, "plain LMDB", theirs)
    for command in ("backup", path, folder / "again.db"), ("check", path):
        line = [sys.executable, "-m", "tsdb", *command]
        ours = timed(functools.partial(subprocess.run, line, check=True, capture_output=True))
        yield Result(f"load, then `tsdb {command[0]}`", ours, "plain LMDB", theirs)


def _plain_table(path: Path, journal: str = "WAL") -> sqlite3.Connection:
    con = sqlite3.connect(path)
    con.executescript(
        f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = FULL;"
        "CREATE TABLE t(id INTEGER PRIMARY KEY, series)"
    )
    return con


def _change(bench: Bench, folder: Path) -> Iterator[Result]:
    count, path, queries = bench.scaled(200_000), folder / "changed.db", _walks(30, seed=1)
    rows, rng = _walks(count), np.random.default_rng(0)
    blobs = [(tsdb.pack(row),) for row in rows]

    def insert(con: Any) -> None:
        with closing(con), con:
            con.executemany("INSERT INTO t(series) VALUES (?)", blobs)

    def beside_a_load(name: str, ids: Any) -> Iterator[Result]:
        _fill(fresh := folder / f"{len(ids)}.db", rows[ids - 1], ids)
        times, answers = [], []
        for file in path, fresh:
            with closing(tsdb.connect(file, threads=THREADS)) as con:
                answers.append([_search(con, query) for query in queries])
                times.append(timed_each(lambda query, con=con: _search(con, query), queries, repeats=3))
        assert answers[0] == answers[1]
        yield Result(f"change, search after {name}", times[0], "a bulk load", times[1])
        yield Result(f"change, size after {name}", _size(path), "a bulk load", _size(fresh), unit="B")

    ours = timed(lambda: insert(_new(path)))
    theirs = min(
        timed(lambda: insert(_plain_table(folder / "logged.db"))),
        timed(lambda: insert(_plain_table(folder / "plain.db", "DELETE"))),
    )
    yield Result(f"change, executemany of {count:,} inserts", ours, "sqlite3", theirs)
    yield from beside_a_load("the inserts", np.arange(1, count + 1))
    gone, kept = np.array_split(rng.permutation(count) + 1, 2)

    def delete(con: Any) -> None:
        with closing(con), con:
            con.executemany("DELETE FROM t WHERE id = ?", zip(gone.tolist()))

    ours = timed(lambda: delete(tsdb.connect(path, threads=THREADS)))
    theirs = timed(lambda: delete(sqlite3.connect(folder / "plain.db")))
    yield Result("change, executemany deleting half", ours, "sqlite3", theirs)
    yield from beside_a_load("deleting half", np.sort(kept))
    with closing(tsdb.connect(path, threads=THREADS)) as con:
        ours = timed(con.optimize)
    with closing(sqlite3.connect(folder / "plain.db")) as plain:
        yield Result("change, optimize", ours, "VACUUM", timed(lambda: plain.execute("VACUUM")))
    fresh_size = _size(folder / f"{len(kept)}.db")
    yield Result("change, size after optimize", _size(path), "a bulk load", fresh_size, unit="B")


def _commit(bench: Bench, folder: Path) -> Iterator[Result]:
    blobs = [(tsdb.pack(row),) for row in _walks(bench.scaled(3000))]

    def each(con: Any) -> Measure:
        with closing(con):
            return timed_each(
                lambda blob: (con.execute("INSERT INTO t(series) VALUES (?)", blob), con.commit()), blobs
            )

    ours, theirs = each(_new(folder / "ours.db")), each(_plain_table(folder / "plain.db"))
    yield Result("commit of one row", ours, "sqlite3", theirs)
