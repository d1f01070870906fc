"""Writers, readers and backups at once, in several processes and threads, each checking what it sees.

python -m tools.soak [--commits 1000] [--processes 3] [--start spawn|fork]
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import numpy as np

import tsdb
from tools import workload

_PATIENCE_SECONDS = 600


def write(path: Path, commits: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with closing(tsdb.connect(path, timeout=_PATIENCE_SECONDS)) as con:
        for _ in range(commits):
            workload.commit(con, rng)


def read(path: Path, done: Event) -> int:
    """Check snapshots, and every fourth time a backup, until `done`. Returns how many."""
    checked = latest = 0
    with closing(tsdb.connect(path, timeout=_PATIENCE_SECONDS)) as con:
        while not (checked and done.is_set()):
            commits = workload.verify(con)
            assert commits >= latest
            checked, latest = checked + 1, commits
            if checked % 4 == 1:
                with tempfile.TemporaryDirectory() as folder:
                    con.backup(target := Path(folder, "copy.db"))
                    with closing(tsdb.connect(target)) as copy:
                        assert workload.verify(copy) >= latest
    return checked


def take_part(path: Path, commits: int, seed: int) -> int:
    """One process: a writer, and a reader on another thread."""
    with ThreadPoolExecutor(1) as threads:
        reader = threads.submit(read, path, done := Event())
        try:
            write(path, commits, seed)
        finally:
            done.set()
        return reader.result()


def run(path: Path, commits: int, processes: int, start: str, single_file: bool = False) -> int:
    """Returns how many snapshots were checked."""
    workload.warm_up(path, single_file)
    share = commits // processes
    with ProcessPoolExecutor(processes, multiprocessing.get_context(start)) as pool:
        checked = sum(pool.map(take_part, [path] * processes, [share] * processes, range(processes)))
    with closing(tsdb.connect(path)) as con:
        assert workload.verify(con) == 1 + share * processes
    return checked


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=3)
    parser.add_argument("--start", choices=multiprocessing.get_all_start_methods(), default="spawn")
    parser.add_argument("--single-file", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "soak.db")
        checked = run(path, arguments.commits, arguments.processes, arguments.start, arguments.single_file)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
    print(f"{checked} snapshots were right; the files take {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
