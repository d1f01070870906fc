"""Keeps an LMDB file open while it grows, or is cut short or replaced, and runs its transactions.

None of them outlasts a call. Writers hold SQLite's write lock.
"""

import errno
import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import lmdb

from tsdb.errors import DatabaseError, OperationalError
from tsdb.store import filesystem
from tsdb.store.filesystem import POSIX
from tsdb.store.sidecar import lmdb_format
from tsdb.store.sidecar.addresses import Pin
from tsdb.store.sidecar.header import damaged, read_header

Result = TypeVar("Result")

KEY = struct.Struct(">Q")
LOCK_SUFFIX = "-lock"

_MAP_STEP = 64 << 20
_TREE_BYTES = 1 << 20  # Room for a commit's own bookkeeping.
_LOOKUPS = 20  # Two commits at just the wrong moment can spoil one.
_READERS = 1024
_LOCK_BYTES = 64 * (_READERS + 2)


class Environment:
    """It opens the file when needed, and again whenever that has outgrown its map or been replaced."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.identity: tuple[int, int] | None = None
        self.openings = self.commits = 0
        # Closing takes both, in this order. Ctrl-C cannot leave these held, as it could a lock in Python.
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._env: Any = None
        self._file: Any = None
        self._pin: Any = None
        self._seen: tuple[int, ...] | None = None  # The file's status when it was last inspected.
        self._uuid: bytes | None = None
        self._audited = False
        self._used = self._page_bytes = 0

    def close(self) -> None:
        with self._writing, self._reading:
            self._seen = self.identity = self._pin = None
            for handle in self._env, self._file:
                if handle is not None:
                    handle.close()
            self._env = self._file = None

    def before_fork(self) -> Callable[[], None]:
        """Wait out other threads' lookups, so that a child can close this. Returns how to resume."""
        self._reading.acquire()
        return self._reading.release

    def after_fork_in_child(self) -> None:
        self._writing, self._reading = threading.RLock(), threading.RLock()

    def damaged(self, how: str) -> DatabaseError:
        return damaged(self.path, how)

    # Reading

    def pin(self) -> Pin:
        """Addresses for the values of an SQLite snapshot that was taken before this call."""
        while True:
            self._refresh()
            if pin := self._pin:
                return pin

    def locate(self, key: int) -> dict[int, int]:
        """The offsets in the file of a value and of its neighbours."""

        def look(transaction: Any) -> dict[int, int] | None:
            return lmdb_format.offsets_near(self._pin.memory, self._page_bytes, transaction.id(), key)

        for _ in range(_LOOKUPS if 0 < key < 2**63 else 0):
            if (offsets := self._read(look)) and key in offsets:
                return offsets
        raise self.damaged(f"value {key} is missing")

    def _read(self, function: Callable[[Any], Result]) -> Result:
        while True:
            try:
                with self._reading:
                    if self._seen:
                        with self._env.begin(buffers=True) as transaction:
                            return function(transaction)
            except lmdb.MapResizedError:
                pass
            except lmdb.Error as error:
                raise self._translated(error) from None
            self._reopen()

    # Writing

    def recover(self) -> None:
        """Take LMDB's lock, which reveals the last commit of a writer that died at the very end of it."""
        with self._writing:
            self._refresh()
            with suppress(lmdb.Error), self._env.begin(write=True):  # A write will name any failure.
                pass

    def _commit(self, change: Callable[[Any], None], size: int = 0) -> None:
        """Make a change that adds about `size` bytes.

        LMDB may leave its last pages unwritten, if they are free. So the file is lengthened before a
        commit and trimmed to its last page after it, and one that is shorter than that has been cut.
        """
        with self._writing:
            self._refresh()
            if self._env.flags()["readonly"]:
                raise OperationalError(f"{self.path} or its lock file is read-only")
            room = size + _TREE_BYTES
            while True:
                if self._used + room > self._env.info()["map_size"]:
                    audited, identity = self._audited, self.identity
                    self._reopen(room)
                    self._audited = audited and identity == self.identity
                try:
                    self._env.reader_check()  # A killed reader's slot would keep pages from being reused.
                    self._transact(change, room)
                    break
                except (lmdb.MapFullError, lmdb.MapResizedError):
                    room = 2 * self._env.info()["map_size"] - self._used
                except (lmdb.Error, OSError) as error:
                    raise self._translated(error) from None
            self._refresh()

    def _transact(self, change: Callable[[Any], None], room: int) -> None:
        if not self._audited:
            with self._env.begin(write=True) as transaction:
                if not lmdb_format.is_safe_to_write(self._pin.memory, self._page_bytes, transaction.id() - 1):
                    raise self.damaged(lmdb_format.INCONSISTENT)
            self._audited = True
        try:
            with self._env.begin(write=True) as transaction:
                self._resize(room)
                change(transaction)
        finally:
            with self._env.begin(write=True):  # For its lock.
                self._resize(0)

    def _resize(self, room: int) -> None:
        if POSIX:  # Elsewhere the file is as large as its map.
            self._file.truncate((self._env.info()["last_pgno"] + 1) * self._page_bytes + room)

    def replace_with(self, path: str) -> None:
        """Put a closed, durable copy in this file's place. Nobody else may be using the database."""
        with self._writing:
            self.close()
            os.replace(path, self.path)
            filesystem.remove(self.path + LOCK_SUFFIX)  # It counts the old file's commits.
            filesystem.sync_folder(self.path)

    # Following the file

    def _refresh(self) -> None:
        """Notice a change to the file before touching it: reading past its end would be a signal."""
        if _signature(self._status()) == self._seen:
            return
        # After an error, opening it afresh tells growth from damage.
        with self._reading, suppress(lmdb.Error, DatabaseError):
            if self._seen and self._inspect():
                return
        self._reopen()
        if not self._seen:
            self._refresh()

    def _inspect(self) -> bool:
        """Take in the file's present state. False if that is no continuation of the last one seen."""
        status = self._status()
        if identity_of(status) != self.identity or status.st_size < self._used:
            return False
        info = self._env.info()
        used, commits = (info["last_pgno"] + 1) * self._page_bytes, info["last_txnid"]
        if (size := os.fstat(self._file.fileno()).st_size) < used:
            raise self.damaged(f"it is truncated, at {size} of {used} bytes")
        with self._env.begin(buffers=True) as transaction:
            identity = read_header(transaction, self.path).uuid if commits else None
            counted = transaction.id()  # By the lock file, which lags only in the midst of a commit.
        if commits < self.commits or self._uuid not in (None, identity):
            return False
        overwritten = used != self._used if commits == self.commits else counted < commits and size == used
        if self._seen and overwritten:
            return False
        # A writer at work has lengthened the file, and one that is done has counted a commit.
        unexplained = self._seen and commits == self.commits and self._seen[2] == status.st_size == used
        if unexplained and self._seen != _signature(status):
            self._pin.forget(0, len(self._pin.directory))
        self._pin.size = self._used = used
        self.commits, self._uuid, self._seen = commits, identity, _signature(status)
        return True

    def _status(self) -> os.stat_result:
        try:
            return os.stat(self.path)
        except FileNotFoundError:
            raise self._absent("missing") from None
        except OSError as error:
            raise self._translated(error) from None

    def _absent(self, state: str) -> DatabaseError:
        return DatabaseError(
            f"{self.path} is {state}: it holds the database's series, and must be kept beside it"
        )

    def _reopen(self, room: int = 0, like: os.stat_result | None = None) -> None:
        """Open with `room` bytes to grow by. With `like`, start the file afresh."""
        with self._writing, self._reading:
            self.close()
            self.openings += 1
            try:
                if like:
                    filesystem.touch(self.path, like)
                    os.truncate(self.path, 0)
                status = self._status()
                if not (status.st_size or like):
                    raise self._absent("empty")
                self._open(status, room)
                self._uuid, self._used, self.commits, self._audited = None, 0, 0, False
                self._inspect()
            except (lmdb.Error, OSError) as error:
                if not isinstance(error, lmdb.MapResizedError) or self._status().st_size == status.st_size:
                    raise self._translated(error) from None
                self._reopen(room)  # Another process was making it grow just then.
            finally:
                if not self._seen:
                    self.close()

    def _open(self, status: os.stat_result, room: int) -> None:
        lock, size = self.path + LOCK_SUFFIX, status.st_size
        lockable = filesystem.may_write(lock if os.path.exists(lock) else os.path.dirname(lock))
        writable = lockable and filesystem.may_write(self.path)
        if writable:
            filesystem.touch(lock, status)
            filesystem.allocate(lock, _LOCK_BYTES)
        self._file = open(self.path, "r+b" if writable else "rb", buffering=0)  # noqa: SIM115
        map_size = (size * (1 + POSIX) + room) // _MAP_STEP * _MAP_STEP + _MAP_STEP * (POSIX or room > 0)
        self._env = lmdb.open(
            self.path, map_size=map_size, subdir=False, readonly=not writable, lock=writable, readahead=False,
            max_readers=_READERS, max_spare_txns=0, lib_version=0,
        )  # fmt: skip
        self._env.reader_check()
        self.identity, self._page_bytes = identity_of(status), self._env.stat()["psize"]
        self._pin = Pin(self, self._file.fileno(), map_size)

    def _translated(self, error: Exception) -> DatabaseError:
        if isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
            return self.damaged("it is truncated, or does not begin as an LMDB file does")
        if isinstance(
            error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.BadTxnError | lmdb.MapResizedError
        ):
            return self.damaged(f"LMDB cannot follow its own structure ({error})")
        if os.strerror(errno.ENOMEM) in str(error):
            return OperationalError(f"{self.path} cannot be mapped: it is damaged, or address space is short")
        short_write = os.strerror(errno.EIO) in str(error)
        return OperationalError(f"{self.path}: {error}{'; the disk may be full' * short_write}")


def identity_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
