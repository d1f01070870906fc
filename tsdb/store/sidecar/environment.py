"""Follows an LMDB file while it grows, or is cut short or replaced, and commits changes to it.

LMDB is opened for one commit at a time, and without its lock file: SQLite's write lock orders the writers,
and readers go through lmdb_format.py. So a killed process leaves no lock behind, on any system.
"""

import errno
import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, BinaryIO, NamedTuple

import lmdb

from tsdb.errors import DatabaseError, OperationalError
from tsdb.store import filesystem
from tsdb.store.filesystem import POSIX
from tsdb.store.sidecar import lmdb_format
from tsdb.store.sidecar.header import Header, damaged, read_confirmed, read_header, write_header
from tsdb.store.sidecar.lmdb_format import Commit
from tsdb.store.sidecar.mapping import MappedPin

Change = Callable[[Any, Header], Header]  # Given LMDB's transaction and the header, it returns the new one.

_MAP_STEP = 64 << 20
_TREE_BYTES = 1 << 20  # Room for a commit's own bookkeeping.
_ATTEMPTS = 1000  # Two commits at just the wrong moment can spoil a read.


class _Status(NamedTuple):
    """What the file system says of the file. Its clock may be too coarse to show a commit."""

    identity: tuple[int, int]
    size: int
    modified: int


class View(NamedTuple):
    """The file as it was last seen."""

    pin: MappedPin
    status: _Status
    commit: Commit
    header: Header
    confirmed: int

    def follows(self, earlier: "View") -> bool:
        """Whether commits alone lead here. If not, another file has been copied over this one."""
        if commits := self.commit.number - earlier.commit.number:
            return self.header.descends_from(earlier.header, commits)
        return (self.commit, self.header) == (earlier.commit, earlier.header)

    def was_edited_since(self, earlier: "View") -> bool:
        """A writer at work has lengthened the file, and one that is done has made or confirmed a commit.

        On Windows the file is always longer than its commit, so a writer at work is taken for an edit.
        """
        size = self.status.size
        at_rest = size == earlier.status.size and (size == self.commit.size or not POSIX)
        unchanged = (self.commit, self.confirmed) == (earlier.commit, earlier.confirmed)
        return at_rest and unchanged and self.status != earlier.status


class Environment:
    """It maps the file when needed, and again whenever that has outgrown its map or been replaced."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.identity: tuple[int, int] | None = None
        self.openings = 0
        self._file: Any = None
        self._view: View | None = None
        self._audited = False
        self._locked: BinaryIO | None = None
        self.renew_locks()

    def renew_locks(self) -> None:
        """Ctrl-C cannot leave these held, as it could a lock in Python, but a fork can."""
        self._writing, self._following = threading.RLock(), threading.RLock()
        if self._locked:
            self._locked.close()

    def close(self) -> None:
        with self._following:
            self._view = self.identity = None
            if self._file is not None:
                self._file.close()

    def damaged(self, how: str) -> DatabaseError:
        return damaged(self.path, how)

    # Reading

    def view(self) -> View:
        """Notice a change to the file before touching it: reading past its end would be a signal."""
        view = self._view
        if view and view.status == self._status() and view.commit.is_latest(view.pin.memory):
            return view
        with self._following:
            earlier, self._view = self._view, None
            try:
                self._view = view = (earlier and self._continued(earlier)) or self._opened()
            except OSError as error:
                raise self._translated(error) from None
            except DatabaseError as error:  # So that a sound file can be put in its place.
                self.close()
                filesystem.let_go(error)
                raise
            return view

    def locate(self, key: int) -> dict[int, int]:
        """The offsets in the file of a value and of its neighbours."""
        for _ in range(_ATTEMPTS if 0 < key < 2**63 else 0):
            pin, _, commit, *_ = self.view()
            offsets = lmdb_format.offsets_near(pin.memory, commit, key)
            if commit.stands(pin.memory):
                if key in offsets:
                    return offsets
                break
        raise self.damaged(f"value {key} is missing")

    def _continued(self, earlier: View) -> View | None:
        """The present state through the same map, if it fits there and commits have led to it."""
        status = self._status()
        is_same_file = status.identity == self.identity and status.size >= earlier.commit.size
        view = self._inspect(earlier.pin, status) if is_same_file else None
        if not (view and view.follows(earlier)):
            return None
        if view.was_edited_since(earlier):
            view.pin.forget(0, len(view.pin.directory))
        return view

    def _opened(self) -> View:
        self.openings += 1
        self._audited = False
        for _ in range(_ATTEMPTS):
            self.close()
            if not (status := self._status()).size:
                raise self._absent("empty")
            self._file = open(self.path, "rb", buffering=0)  # noqa: SIM115
            room = (2 * status.size // _MAP_STEP + 1) * _MAP_STEP  # A map that is outgrown is made again.
            if view := self._inspect(MappedPin(self._file.fileno(), room, self.locate, self.damaged), status):
                self.identity = status.identity
                return view
        raise OperationalError(f"{self.path} changes too quickly to be opened")

    def _inspect(self, pin: MappedPin, status: _Status) -> View | None:
        """None if the file has outgrown the map, or commits got in the way."""
        if not (commit := lmdb_format.latest_commit(pin.memory[: self._size()])):
            raise self.damaged("it is truncated, or does not begin as an LMDB file does")
        if (size := self._size()) < commit.size:
            raise self.damaged(f"it is truncated, at {size} of {commit.size} bytes")
        if commit.size > len(pin.memory):
            return None
        stored = lmdb_format.first_value(pin.memory, commit)
        if not commit.stands(pin.memory):
            return None
        pin.size, header = commit.size, read_header(stored, self.path)
        return View(pin, status, commit, header, read_confirmed(pin.memory, header))

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _status(self) -> _Status:
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise self._translated(error) from None
        return _Status(filesystem.identity_of(status), status.st_size, status.st_mtime_ns)

    # Writing

    def _commit(self, change: Change, size: int = 0) -> None:
        """Make a change that adds about `size` bytes."""
        with self._writing, self._turn():
            view = self.view()
            if not self._audited:
                if lmdb_format.audit(view.pin.memory, view.commit) is None:
                    raise self.damaged(lmdb_format.INCONSISTENT)
                with suppress(OSError):  # Format 1 had one, and it would not count the commits to come.
                    os.remove(f"{self.path}-lock")
            self._transact(change, view.header, view.commit.size + size)
            self.view()
            self._audited = True  # Even if the commit has outgrown the map.

    def _turn(self) -> BinaryIO:
        """A database that is moved amid a write shares the file, but no lock, with the next of its name."""
        try:
            self._locked = filesystem.locked(self.path)
            return self._locked
        except OSError as error:
            raise self._translated(error) from None

    def _transact(self, change: Change, header: Header, size: int) -> None:
        """Commit, leaving a file of about `size` bytes.

        LMDB may leave its last pages unwritten, if they are free. So the file is lengthened before a
        commit and trimmed to its last page after it, and one that is shorter than that has been cut.
        """
        size += _TREE_BYTES
        while True:
            try:
                with open(self.path, "r+b", buffering=0) as file, closing(self._lmdb(size)) as env:
                    try:
                        if POSIX:  # Elsewhere LMDB makes the file as large as its map.
                            file.truncate(env.info()["map_size"])
                        with env.begin(write=True) as transaction:
                            write_header(transaction, change(transaction, header))
                    finally:
                        if POSIX:
                            file.truncate((env.info()["last_pgno"] + 1) * env.stat()["psize"])
                return
            except lmdb.MapFullError:
                size *= 2
            except (lmdb.Error, OSError) as error:
                raise self._translated(error) from None

    def _lmdb(self, size: int) -> Any:
        if not POSIX:  # A mapped file cannot shrink there, and readers must map one again that has grown.
            present = os.path.getsize(self.path)
            size = present if size <= present else size + size // 8
        return lmdb.open(self.path, size, subdir=False, lock=False, readahead=False, lib_version=0)

    def replace_with(self, path: str) -> None:
        """Put a closed, durable copy in this file's place. Nobody else may be using its values."""
        with self._writing:
            self.close()
            try:
                filesystem.replace(path, self.path)
            except PermissionError:
                if POSIX:
                    raise
                raise OperationalError(
                    f"cannot replace {self.path}: another connection or program has it open; close that first"
                ) from None

    # Errors

    def _absent(self, state: str) -> DatabaseError:
        return DatabaseError(
            f"{self.path} is {state}: it holds the database's series, and must be kept beside it; "
            "put it back, or DROP every collection to start afresh"
        )

    def _translated(self, error: Exception) -> DatabaseError:
        if isinstance(error, FileNotFoundError):
            return self._absent("missing")
        if isinstance(
            error, lmdb.InvalidError | lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.BadTxnError
        ):
            return self.damaged(f"LMDB cannot follow its own structure ({error})")
        code = error.errno if isinstance(error, OSError) else getattr(error, "code", None)
        if code == errno.ENOMEM:
            return OperationalError(f"{self.path} cannot be mapped: it is damaged, or address space is short")
        short_write = POSIX and code == errno.EIO  # As LMDB reports one.
        return OperationalError(f"{self.path}: {error}{'; the disk may be full' * short_write}")
