"""What the store's tests share."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, closing
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import tsdb
from tsdb.store.parts import recordings
from tsdb.store.sidecar import environment, file, lmdb_format
from tsdb.store.single_file import pieces, protocol
from tsdb.store.writing import runs, writer

HAS_FORK = hasattr(os, "fork")
KILLED = -signal.SIGKILL if os.name == "posix" else signal.SIGTERM  # The exit code after `die`.

needs_fork = pytest.mark.skipif(not HAS_FORK, reason="is about fork")
needs_permission_bits = pytest.mark.skipif(os.name != "posix", reason="is about POSIX's permissions")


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


def used(sidecar):
    """Its bytes, less the room to grow that it has on Windows."""
    return lmdb_format.latest_commit(memoryview(sidecar.read_bytes())).size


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


def die():
    os.kill(os.getpid(), abs(KILLED))  # On Windows this is TerminateProcess.


def in_child(work):
    """Run `work` in another process, and return its exit code. A fork has the kernels loaded already."""
    if not HAS_FORK:
        script = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
        root = Path(__file__).parents[2]
        return subprocess.run(
            [sys.executable, "-c", script], input=cloudpickle.dumps(work), cwd=root
        ).returncode
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def survives(work):
    """Whether `work` ends with no signal. Without fork it runs here, where one would end pytest's worker."""
    if HAS_FORK:
        return in_child(work) == 0
    work()
    return True


def after_each_kill(path, work):
    """Leave the database's folder as a kill at each step would, and yield that step's name.

    `work(con, step)` calls `step(name)` at each. A fork is really killed there. Without fork that would take
    seconds a step, so the work is done once, and the files are copied at each step as a kill would find them.
    """

    def run(step):
        with closing(tsdb.connect(path, threads=1)) as con:
            con.execute("PRAGMA cache_size = 1")  # So that uncommitted pages reach the log.
            try:
                work(con, step)
            finally:
                sys.setprofile(None)

    def save(name):
        # The log's index is built again after a crash, and Windows lets nobody read its locked bytes.
        shutil.copytree(path.parent, copies / str(name), ignore=shutil.ignore_patterns("*-shm"))

    def put_back(name):
        shutil.rmtree(path.parent)
        shutil.copytree(copies / str(name), path.parent)

    def die_if_due(name):
        names.append(name)
        if len(names) > number:
            (copies / "last words").write_text(name)
            die()

    names = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as held:
        copies = Path(folder)
        if not HAS_FORK:
            run(lambda name: (save(len(names)), names.append(name)))
            for number, name in enumerate(names):
                put_back(number)
                yield name
            return
        save("start")
        for original in files_of(path):  # So that no copy gets its inode, and is taken for it.
            held.enter_context(open(original, "rb"))
        for number in itertools.count():  # noqa: B007
            put_back("start")
            if (outcome := in_child(lambda: run(die_if_due))) == 0:
                return
            assert outcome == KILLED
            yield (copies / "last words").read_text()
