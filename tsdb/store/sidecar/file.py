"""The LMDB file beside a database: immutable values under keys that are never reused."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tsdb.store import filesystem
from tsdb.store.sidecar import lmdb_format
from tsdb.store.sidecar.environment import KEY, Environment, identity_of
from tsdb.store.sidecar.header import Header, read_header, write_header
from tsdb.store.values import KeyRange, Put

SUFFIX = "-lmdb"

_COMMIT_BYTES = 32 << 20
_FIRST_BYTES = 2 * 4096  # With fewer, a kill or a full disk stopped LMDB from starting the file.

_open: list["Sidecar"] = []  # LMDB allows one environment per file in a process.
_registry = threading.RLock()
_forking = threading.local()


class Sidecar(Environment):
    users = 0

    def release(self) -> None:
        with _registry:
            self.users -= 1
            if not self.users and self in _open:
                _open.remove(self)
                self.close()

    def header(self) -> Header:
        self._refresh()
        return self._read(lambda transaction: read_header(transaction, self.path))

    def holds_any(self, first: int, stop: int) -> bool:
        def holds(transaction: Any) -> bool:
            cursor = transaction.cursor()
            return bool(cursor.set_range(KEY.pack(first))) and bytes(cursor.key()) < KEY.pack(stop)

        return self._read(holds)

    def structural_faults(self) -> list[str]:
        """What is wrong with LMDB's own tree and free list. Nothing, if a writer got in the way."""
        from lmdb.verify import VerifyError, verify

        pin, commits = self.pin(), self.contents.commits
        try:
            faults = verify(self.path, subdir=False)
        except VerifyError as error:
            faults = [str(error)]
        if not (faults or lmdb_format.is_safe_to_write(pin.memory, self._page_bytes, commits)):
            faults = [lmdb_format.INCONSISTENT]
        self._refresh()
        return list(faults) if commits == self.contents.commits else []

    def create(self, access: filesystem.Access, version: int, uuid: bytes) -> None:
        """Make the file, unless it is there with something in it."""

        def start(transaction: Any) -> None:
            if not transaction.cursor().first():
                write_header(transaction, Header(version, uuid, next_key=1, offered=1))

        with self._writing:
            if not os.path.exists(self.path) or os.path.getsize(self.path) < _FIRST_BYTES:
                self._reopen(afresh=access)
            self._refresh()
            if self.contents.uuid is None:
                self._commit(start)
                filesystem.sync_folder(self.path)

    @contextmanager
    def writing(self) -> Iterator[Put]:
        """Take values under keys that ascend from at least the next key. They are durable at the end."""
        batch: list[tuple[int, Any]] = []
        size = 0

        def add(key: int, value: Any) -> None:
            nonlocal batch, size
            batch.append((key, value))
            size += len(value) + self._page_bytes
            if size >= _COMMIT_BYTES:
                self._put(batch, size)
                batch, size = [], 0

        yield add
        if batch:
            self._put(batch, size)

    def _put(self, batch: list[tuple[int, Any]], size: int) -> None:
        # A leaf must hold two nodes, so LMDB gives a value of half a page or more pages of its own.
        least = self._page_bytes // 2

        def put(transaction: Any) -> None:
            header = read_header(transaction, self.path)
            for key, value in batch:
                padded = value if len(value) >= least else bytes(value).ljust(least, b"\0")
                if key < header.next_key or not transaction.put(KEY.pack(key), padded, append=True):
                    raise self.damaged(f"key {key} is already taken")
            write_header(transaction, header._replace(next_key=key + 1))

        self._commit(put, size + size // 16)

    def offer(self, stop: int) -> None:
        """Durably note that a commit may name the keys below `stop`."""

        def note(transaction: Any) -> None:
            header = read_header(transaction, self.path)
            next_key, offered = max(header.next_key, stop), max(header.offered, stop)
            write_header(transaction, header._replace(next_key=next_key, offered=offered))

        self._commit(note)

    def free(self, ranges: Sequence[KeyRange]) -> None:
        """Delete the keys in some ranges, of which any may be gone already."""

        def delete(transaction: Any) -> None:
            cursor = transaction.cursor()
            for first, stop in ranges:
                self._pin.forget(first, stop)
                start, end = KEY.pack(max(first, 1)), KEY.pack(max(stop, 1))
                while cursor.set_range(start) and start <= cursor.key() < end:
                    cursor.delete()

        self._refresh()
        self._commit(delete, self.contents.used // 64)


def open_sidecar(path: str) -> "Sidecar":
    """The process's one handle on the file at `path`. Call `release` when done with it."""
    with _registry:
        identity = identity_of(os.stat(path)) if os.path.exists(path) else ()
        sidecar = next((s for s in list(_open) if s.path == path or s.identity == identity), None)
        if sidecar is None:
            _open.append(sidecar := Sidecar(path))
        sidecar.path = path
        sidecar.users += 1
        return sidecar


def _before_fork() -> None:
    for sidecar in list(_open):
        vars(_forking).setdefault("resumptions", []).append(sidecar.before_fork())


def _after_fork_in_parent() -> None:
    for resume in vars(_forking).pop("resumptions", ()):
        resume()


def _after_fork_in_child() -> None:
    global _registry
    _registry = threading.RLock()
    vars(_forking).clear()
    for sidecar in _open:
        sidecar.after_fork_in_child()


if filesystem.POSIX:
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
