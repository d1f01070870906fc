"""What the store's tests share."""

import os
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np

import tsdb
from tsdb.store.parts import recordings
from tsdb.store.sidecar import environment, file
from tsdb.store.single_file import pieces, protocol
from tsdb.store.writing import runs, writer


def shrink_thresholds(assign):
    """Make a few rows enough to flush, merge, chunk, commit LMDB in parts, and outgrow a map or a cache."""
    assign(writer, "BUFFER_BYTES", 2048)
    assign(writer, "_MOST_REWRITTEN_VALUES", 40)
    assign(recordings, "CHUNK_BYTES", 256)
    assign(recordings, "_LEAST_POINTS", 8)
    assign(runs, "_FAN_IN", 3)
    assign(file, "_COMMIT_BYTES", 32 << 10)
    assign(environment, "_MAP_STEP", 64 << 10)
    assign(environment, "_TREE_BYTES", 64 << 10)
    assign(pieces, "PIECE_BYTES", 1000)
    assign(protocol, "CACHE_BYTES", 24 << 10)


def walks(count, length=32, seed=0):
    return np.random.default_rng(seed).normal(size=(count, length)).cumsum(axis=1)


def sidecar_of(path):
    return Path(f"{path}-lmdb")


def files_of(path):
    return [file for file in (path, sidecar_of(path)) if file.exists()]


def build(path, rows, definition="", single_file=False):
    with closing(tsdb.connect(path, single_file=single_file)) as con, con:
        con.execute(f"CREATE VIRTUAL TABLE t USING tsdb({definition})")
        con.insert("t", rows)


def contents(con):
    return {row: series.tobytes() for row, series in con.execute("SELECT id, series FROM t")}


def numbered(rows, first=1):
    return {row: np.asarray(series).tobytes() for row, series in enumerate(rows, first)}


def problems(con):
    return [problem for (problem,) in con.execute("SELECT problem FROM tsdb_check")]


def in_child(work):
    """Run `work` in a fork, which has the kernels loaded. Returns its exit code, or minus its signal."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
