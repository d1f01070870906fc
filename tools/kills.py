"""Kills a writer at random instants, and checks that exactly its last commit is left.

    python -m tools.kills [--kills 1000] [--seed 0] [--jobs N] [--single-file]

Writers are forks where there is fork, so that a kill costs no start-up. Every other stretch of kills has a
bystander, which keeps the files' shared memory and locks alive and is then killed too; in the others, writers
also optimize.
Each job, by default one for each processor, has a database of its own.
"""

import argparse
import collections
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import numpy as np

import tsdb
from tools import workload

_STRETCH = 10
_PHASES = ("opening", "writing", "optimizing", "closing")
_CONTEXT = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
_KILLED = -getattr(signal, "SIGKILL", signal.SIGTERM)  # The exit code after `Process.kill`.


def write(path: Path, seed: int, alone: bool, shared: Any) -> None:
    """Keep the phase and the count of acknowledged commits in `shared`."""
    rng = np.random.default_rng(seed)
    while True:
        shared[0] = 0
        with closing(tsdb.connect(path)) as con:
            for _ in range(4):
                if alone and rng.random() < 0.2:
                    shared[0] = 2
                    con.optimize()
                shared[0] = 1
                shared[1] = workload.commit(con, rng)
            shared[0] = 3


def stand_by(path: Path, ready: Event) -> None:
    con = tsdb.connect(path)
    workload.verify(con)
    ready.set()
    threading.Event().wait()


def run(path: Path, kills: int, seed: int, single_file: bool = False) -> collections.Counter[str]:
    rng, tally = np.random.default_rng(seed), collections.Counter[str]()
    shared = _CONTEXT.RawArray("q", 2)
    workload.warm_up(path, single_file)
    shared[1] = commits = 1
    bystander, paces = None, [0.05]
    for number in range(kills):
        if number % (2 * _STRETCH) == _STRETCH:
            bystander = _CONTEXT.Process(target=stand_by, args=(path, ready := _CONTEXT.Event()), daemon=True)
            bystander.start()
            assert ready.wait(600), "the bystander failed"
        shared[0] = -1
        writer = _CONTEXT.Process(target=write, args=(path, rng.integers(2**62), not bystander, shared))
        writer.start()
        # Kill it within a transaction's time of its start or of its first commit, however busy the machine.
        while shared[0] < 0 and writer.is_alive():
            time.sleep(0.001)
        if rng.random() < 0.6:
            start = time.monotonic()
            while shared[1] == commits and writer.is_alive():
                time.sleep(0.001)
            paces.append(time.monotonic() - start)
        time.sleep(rng.uniform(0, np.median(paces[-20:])))
        writer.kill()
        writer.join()
        assert writer.exitcode == _KILLED, f"writer {number} failed by itself"
        if bystander and (number % _STRETCH == _STRETCH - 1 or number == kills - 1):
            bystander.kill()
            bystander.join()
            bystander = None
        # A read-only connection leaves the log as it was, for the next writer to recover too.
        with closing(tsdb.connect(path, readonly=number % 2 == 0)) as con:
            commits = workload.verify(con)
        assert commits - shared[1] in (0, 1), (
            f"{shared[1]} commits were acknowledged, but {commits} are there"
        )
        tally[f"kills while {_PHASES[shared[0]]}"] += 1
        tally["commits that were durable but not yet acknowledged"] += int(commits - shared[1])
        tally["commits"] = shared[1] = commits
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--single-file", action="store_true")
    arguments = parser.parse_args()
    jobs = range(arguments.jobs)
    with tempfile.TemporaryDirectory() as folder:
        workload.warm_up(path := Path(folder, "warm.db"))
        with closing(tsdb.connect(path, threads=1)) as con:
            workload.commit(con, np.random.default_rng(0), workload.flush, workload.regret)
            con.optimize()
        gc.freeze()  # A collection in a fork would copy all that is loaded.
        with ProcessPoolExecutor(len(jobs), _CONTEXT) as pool:
            paths = [Path(folder, f"{job}.db") for job in jobs]
            shares = [len(range(job, arguments.kills, len(jobs))) for job in jobs]
            seeds = [arguments.seed * len(jobs) + job for job in jobs]
            kinds = [arguments.single_file] * len(jobs)
            tally = sum(pool.map(run, paths, shares, seeds, kinds), collections.Counter[str]())
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
    print(f"survived {arguments.kills} kills; the files take {size / 1e6:.1f} MB")
    for name, count in sorted(tally.items()):
        print(f"{count:8} {name}")


if __name__ == "__main__":
    main()
