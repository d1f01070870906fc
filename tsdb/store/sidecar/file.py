"""The LMDB file beside a database: immutable values under keys that are never reused."""

import os
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from tsdb.store import filesystem
from tsdb.store.sidecar import lmdb_format
from tsdb.store.sidecar.environment import Environment
from tsdb.store.sidecar.header import Header, Pair, write_confirmed, write_pair
from tsdb.store.values import KeyRange, Put

SUFFIX = "-lmdb"

_KEY = struct.Struct(">Q")
_COMMIT_BYTES = 32 << 20

_open: list["Sidecar"] = []  # A process verifies each value once, and LMDB lets it open a file only once.
_registry = threading.RLock()


class Sidecar(Environment):
    users = 0

    def release(self) -> None:
        with _registry:
            self.users -= 1
            if not self.users and self in _open:
                _open.remove(self)
                self.close()

    def survey(self) -> tuple[list[str], list[int]]:
        """The faults in LMDB's tree and free list, and its keys. Nothing, if a writer got in the way."""
        from lmdb.verify import VerifyError, verify

        view = self.view()
        try:
            faults = list(verify(self.path, subdir=False))
        except VerifyError as error:
            faults = [str(error)]
        if (values := lmdb_format.audit(view.pin.memory, view.commit)) is None:
            faults = faults or [lmdb_format.INCONSISTENT]
        return (
            (faults, [key for key, _, _ in values or ()]) if self.view().commit == view.commit else ([], [])
        )

    def values_below(self, stop: int) -> list[tuple[int, memoryview]]:
        """Unverified, since their checksums may be in another database. Nobody else may be writing."""
        pin, _, commit, *_ = self.view()
        if (values := lmdb_format.audit(pin.memory, commit)) is None:
            raise self.damaged(lmdb_format.INCONSISTENT)
        return [(key, pin.memory[start : start + size]) for key, start, size in values if 0 < key < stop]

    @contextmanager
    def writing(self) -> Iterator[Put]:
        """Take values under keys that ascend from at least the next key. They are durable at the end."""
        batch: list[tuple[int, Any]] = []
        size, page_bytes = 0, self.view().commit.page_bytes

        def add(key: int, value: Any) -> None:
            nonlocal batch, size
            # A leaf must hold two nodes, so LMDB gives a value of half a page or more pages of its own.
            least = page_bytes // 2
            batch.append((key, value if len(value) >= least else bytes(value).ljust(least, b"\0")))
            size += len(value) + page_bytes
            if size >= _COMMIT_BYTES:
                self._put(batch, size)
                batch, size = [], 0

        yield add
        if batch:
            self._put(batch, size)

    def _put(self, batch: list[tuple[int, Any]], size: int) -> None:
        def put(transaction: Any, header: Header) -> Header:
            for key, value in batch:
                if key < header.next_key or not transaction.put(_KEY.pack(key), value, append=True):
                    raise self.damaged(f"key {key} is already taken")
            return header._replace(next_key=key + 1)

        self._commit(put, size + size // 16)

    def offer(self, stop: int) -> None:
        """Durably note that a commit may name the keys below `stop`."""

        def note(_: Any, header: Header) -> Header:
            return header._replace(next_key=max(header.next_key, stop), offered=max(header.offered, stop))

        self._commit(note)

    def confirm(self, uuid: bytes, stop: int) -> None:
        """Note that a durable commit has named the keys below `stop`."""
        with open(self.path, "r+b", buffering=0) as file:
            write_confirmed(file, uuid, stop)

    def pair_with(self, database: str) -> None:
        """Note which file is its database."""
        with open(self.path, "r+b", buffering=0) as file:
            write_pair(file, Pair.of(database, self.path))

    def free(self, ranges: Sequence[KeyRange]) -> None:
        """Delete the keys in some ranges, of which any may be gone already."""
        view = self.view()

        def delete(transaction: Any, header: Header) -> Header:
            cursor = transaction.cursor()
            for first, stop in ranges:
                view.pin.forget(first, stop)
                start, end = _KEY.pack(max(first, 1)), _KEY.pack(max(stop, 1))
                while cursor.set_range(start) and start <= cursor.key() < end:
                    cursor.delete()
            return header

        self._commit(delete, view.commit.size // 64)

    @classmethod
    def create(
        cls,
        path: str,
        access: filesystem.Access,
        header: Header,
        confirmed: int,
        values: Iterable[tuple[int, Any]],
    ) -> None:
        """Write a whole file, durably, from (key, value) pairs in order."""
        filesystem.remove(path)
        filesystem.touch(path, access)
        with closing(cls(path)) as new:
            new._transact(lambda _, first: first, header._replace(next_key=1, offered=1, marks=b""), 0)
            new.confirm(header.uuid, confirmed)
            with new.writing() as put:
                for key, value in values:
                    put(key, value)
            new.offer(header.next_key)
            size = new.view().commit.size
        if not filesystem.POSIX:  # Only now that nothing maps it can it lose its room to grow.
            with suppress(OSError):
                os.truncate(path, size)


def open_sidecar(path: str) -> "Sidecar":
    """The process's one handle on the file at `path`. Call `release` when done with it."""
    with _registry:
        identity = filesystem.identity_of(os.stat(path)) if os.path.exists(path) else ()
        sidecar = next((s for s in list(_open) if s.path == path or s.identity == identity), None)
        if sidecar is None:
            _open.append(sidecar := Sidecar(path))
        sidecar.path = path
        sidecar.users += 1
        return sidecar


def _after_fork_in_child() -> None:
    global _registry
    _registry = threading.RLock()
    for sidecar in _open:
        sidecar.renew_locks()


if filesystem.POSIX:
    os.register_at_fork(after_in_child=_after_fork_in_child)
