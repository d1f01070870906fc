"""Cuts the power, in simulation, at a workload's syncs, and checks what each cut leaves.

    python -m tools.power_cuts [--cuts 2000] [--seed 0] [--single-file]

The workloads take turns through every setting of SQLite's that is safe in a power cut. What has not been
synced is lost, kept or torn by sector, and changes to the folder stop at any point since its own last sync.
"""

import argparse
import collections
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import apsw
import numpy as np

import tsdb
from tools import workload
from tsdb.store.sidecar.environment import Environment

_SECTOR = 512


class Pragmas(NamedTuple):
    journal_mode: str
    locking_mode: str
    synchronous: str

    @property
    def keep_every_commit(self) -> bool:
        """Otherwise SQLite itself may lose the latest."""
        return self.synchronous == "extra" or (self.synchronous == "full" and self.journal_mode != "delete")


SETTINGS = [
    Pragmas(*values)
    for values in itertools.product(
        ("wal", "delete", "truncate", "persist"), ("normal", "exclusive"), ("normal", "full", "extra")
    )
]


class Disk:
    """Hears of each sync in a folder, and shows `on_cut` what a power cut just before it could leave."""

    def __init__(
        self, folder: Path, rng: np.random.Generator, share: float, on_cut: Callable[[dict[str, bytes]], None]
    ) -> None:
        self._folder, self._rng, self._share, self._on_cut = folder, rng, share, on_cut
        self._files: dict[int, int] = {}  # By inode. An open file keeps its number when it is deleted.
        self._synced: dict[int, bytes] = collections.defaultdict(bytes)
        self._listings: list[dict[str, int]] = [{}]  # Those since the folder was last synced.

    def sync(self, inode: int, by_lmdb: bool = False) -> None:
        self.cut(inode if by_lmdb else None)
        if inode in self._files:
            self._synced[inode] = self._read(inode)
        elif inode == self._folder.stat().st_ino:
            del self._listings[:-1]

    def cut(self, committing: int | None = None) -> None:
        listing = {entry.name: entry.inode() for entry in os.scandir(self._folder)}
        for name, inode in listing.items():
            if inode not in self._files:
                self._files[inode] = os.open(self._folder / name, os.O_RDONLY)
        self._listings.append({name: inode for name, inode in listing.items() if not name.endswith("-shm")})
        if self._rng.random() >= self._share:
            return
        if self._rng.random() < 0.4:
            self._on_cut({name: self._synced[inode] for name, inode in self._listings[0].items()})
        else:
            listing = self._listings[self._rng.integers(len(self._listings))]
            self._on_cut(
                {name: self._left(name, inode, inode == committing) for name, inode in listing.items()}
            )

    def _left(self, name: str, inode: int, is_committing: bool) -> bytes:
        old, new = self._synced[inode], self._read(inode)
        # SQLite's own checksums in a journal are too weak for torn sectors.
        kept = self._rng.choice([0, 1] if name.endswith("-journal") else [0, 0.5, 0.9, 1])
        size = len(new) if self._rng.random() < kept else len(old)
        sectors = -(-size // _SECTOR)
        is_new = self._rng.random(sectors) < kept
        if is_committing:  # LMDB syncs its other pages before it names them in one of its first two.
            is_new[: 2 * os.sysconf("SC_PAGESIZE") // _SECTOR] = False
            size = max(size, len(old))
        before, after = (np.frombuffer(data.ljust(size, b"\0")[:size], np.uint8) for data in (old, new))
        return np.where(np.resize(is_new.repeat(_SECTOR), size), after, before).tobytes()

    def _read(self, inode: int) -> bytes:
        return os.pread(self._files[inode], os.fstat(self._files[inode]).st_size, 0)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """To SQLite's syncs, LMDB's and Python's. None of them need reach the real disk."""
        transact, open_lmdb = Environment._transact, Environment._lmdb

        def syncing_lmdb(environment: Environment, size: int) -> Any:
            env = open_lmdb(environment, size)
            assert all(env.flags()[flag] for flag in ("sync", "metasync"))
            return env

        def commit(environment: Environment, *arguments: Any) -> None:
            transact(environment, *arguments)
            self.sync(os.stat(environment.path).st_ino, by_lmdb=True)

        with ExitStack() as stack:
            stack.callback(lambda: list(map(os.close, self._files.values())))
            stack.callback(_ListeningVFS(self).unregister)
            stack.enter_context(patch.multiple(Environment, _transact=commit, _lmdb=syncing_lmdb))
            stack.enter_context(patch("os.fsync", lambda descriptor: self.sync(os.fstat(descriptor).st_ino)))
            yield


class _ListeningVFS(apsw.VFS):
    def __init__(self, disk: Disk) -> None:
        self._disk, self._base = disk, apsw.vfs_names()[0]
        super().__init__("power cuts", self._base, makedefault=True)

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        return _ListeningFile(self._disk, self._base, name, flags)

    def xDelete(self, filename: str, syncdir: bool) -> None:
        self._disk.cut()
        super().xDelete(filename, False)
        if syncdir:
            self._disk.sync(Path(filename).parent.stat().st_ino)


class _ListeningFile(apsw.VFSFile):
    def __init__(self, disk: Disk, base: str, name: Any, flags: list[int]) -> None:
        self._disk, self._path = disk, name.filename() if isinstance(name, apsw.URIFilename) else name
        # SQLite syncs the folder along with the first sync of a journal or log that it may have made.
        is_log = flags[0] & (apsw.SQLITE_OPEN_MAIN_JOURNAL | apsw.SQLITE_OPEN_WAL)
        self._syncs_folder = is_log and flags[0] & apsw.SQLITE_OPEN_CREATE
        super().__init__(base, name, flags)

    def xSync(self, _: int) -> None:
        with suppress(FileNotFoundError):  # A temporary file.
            self._disk.sync(os.stat(self._path or "").st_ino)
            if self._syncs_folder:
                self._disk.sync(Path(self._path).parent.stat().st_ino)
                self._syncs_folder = False


def check(folder: Path, commits: range, rng: np.random.Generator) -> None:
    """It has had one of these numbers of commits, where -1 is before its tables, and it takes another."""
    with closing(tsdb.connect(folder / "x.db", threads=1)) as con:
        con.execute("PRAGMA synchronous = OFF")
        if con.execute("SELECT 1 FROM sqlite_schema WHERE name IN ('t', 'progress')").fetchall():
            assert (found := workload.verify(con)) in commits, f"{found} commits are there, not {commits}"
        else:
            assert -1 in commits, "it is empty"
            workload.create(con)
        assert workload.commit(con, rng, workload.load) == workload.verify(con)
    if (folder / "backup.db").exists():
        with closing(tsdb.connect(folder / "backup.db", threads=1)) as con:
            workload.verify(con)


def run(
    folder: Path, seed: int, pragmas: Pragmas, steps: Sequence[str], share: float, single_file: bool = False
) -> int:
    """Check cuts at a share of the syncs, and return how many. A step is named by a change or a method."""
    rng, live, cuts, acknowledged = np.random.default_rng(seed), folder / "live", [], -1
    live.mkdir()

    def on_cut(files: dict[str, bytes]) -> None:
        (cut := folder / str(len(cuts))).mkdir()
        for name, data in files.items():
            (cut / name).write_bytes(data)
        cuts.append((cut, range(acknowledged if pragmas.keep_every_commit else -1, acknowledged + 2)))

    def connect() -> tsdb.Connection:
        con = tsdb.connect(live / "x.db", threads=1, single_file=single_file)
        for name, value in pragmas._asdict().items():
            con.execute(f"PRAGMA {name} = {value}").fetchall()
        return con

    disk = Disk(live, rng, share, on_cut)
    with disk.listening():
        workload.create(con := connect())
        acknowledged = 0
        for step in steps:
            if step == "close":
                con.close()
                con = connect()
            elif step == "optimize":
                con.optimize()
            elif step == "backup":
                con.backup(live / "backup.db")
            else:
                acknowledged = workload.commit(con, rng, *[getattr(workload, step)] if step else [])
            disk.cut()
        con.close()
    for cut, commits in cuts:
        check(cut, commits, rng)
        shutil.rmtree(cut)
    return len(cuts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cuts", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--single-file", action="store_true")
    arguments, cuts = parser.parse_args(), 0
    for seed in itertools.count(arguments.seed):
        if cuts >= arguments.cuts:
            break
        # An empty name stands for random changes.
        steps = np.random.default_rng(seed).permutation([""] * 9 + ["drop", "close", "optimize", "backup"])
        pragmas = SETTINGS[seed % len(SETTINGS)]
        with tempfile.TemporaryDirectory() as folder:
            count = run(Path(folder), seed, pragmas, steps.tolist(), 0.3, arguments.single_file)
        cuts += count
        print(f"seed {seed}, {' '.join(pragmas)}: {count} cuts", flush=True)
    print(f"survived {cuts} power cuts")


if __name__ == "__main__":
    main()
