"""Keeps an LMDB file open while it grows, or is cut short or replaced, and runs its transactions.

None of them outlasts a call. Writers hold SQLite's write lock.
"""

import errno
import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import lmdb

from tsdb.errors import DatabaseError, OperationalError
from tsdb.store import filesystem
from tsdb.store.filesystem import POSIX, Access
from tsdb.store.sidecar import lmdb_format
from tsdb.store.sidecar.header import damaged, read_header
from tsdb.store.sidecar.mapping import MappedPin

Result = TypeVar("Result")

KEY = struct.Struct(">Q")
LOCK_SUFFIX = "-lock"

_MAP_STEP = 64 << 20
_TREE_BYTES = 1 << 20  # Room for a commit's own bookkeeping.
_LOOKUPS = 20  # Two commits at just the wrong moment can spoil one.
_READERS = 1024
_LOCK_BYTES = 64 * (_READERS + 2)  # A cache line for each reader, and two for the lock file's own header.


class _Status(NamedTuple):
    """What the file system says of the file. While this stays the same, so do its contents."""

    identity: tuple[int, int]
    size: int
    modified: int


class _Contents(NamedTuple):
    """What LMDB says of the file."""

    uuid: bytes | None = None  # None until the first commit has written the header.
    commits: int = 0
    used: int = 0  # Bytes, to the end of the last page.
    counted: int = 0  # Commits, by the lock file.
    lengthened: bool = False  # Past its last page, as a writer at work leaves it.

    def follows(self, earlier: "_Contents") -> bool:
        """Whether commits alone lead here. If not, another file has been copied over this one."""
        if earlier.uuid not in (None, self.uuid) or self.commits < earlier.commits:
            return False  # Another database's, or an older one.
        if self.commits == earlier.commits:
            return self.used == earlier.used
        return self.counted >= self.commits or self.lengthened  # The count lags only amid a commit.


class Environment:
    """It opens the file when needed, and again whenever that has outgrown its map or been replaced."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.identity: tuple[int, int] | None = None
        self.openings = 0
        self.contents = _Contents()
        # Closing takes both, in this order. Ctrl-C cannot leave these held, as it could a lock in Python.
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._env: Any = None
        self._file: Any = None
        self._pin: Any = None
        self._seen: _Status | None = None  # As of the last inspection. None while the file is closed.
        self._audited = False
        self._page_bytes = 0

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

    def pin(self) -> MappedPin:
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
                if self.contents.used + room > self._env.info()["map_size"]:
                    audited, identity = self._audited, self.identity
                    self._reopen(room)
                    self._audited = audited and identity == self.identity
                try:
                    self._env.reader_check()  # A killed reader's slot would keep pages from being reused.
                    self._transact(change, room)
                    break
                except (lmdb.MapFullError, lmdb.MapResizedError):
                    room = 2 * self._env.info()["map_size"] - self.contents.used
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
        if self._status() == self._seen:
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
        status, earlier = self._status(), self.contents
        if status.identity != self.identity or status.size < earlier.used:
            return False  # Replaced, or cut short.
        contents = self._read_contents()
        if self._seen:
            if not contents.follows(earlier):
                return False
            # A writer at work has lengthened the file, and one that is done has counted a commit.
            lengthened = not self._seen.size == status.size == contents.used
            if status != self._seen and not lengthened and contents.commits == earlier.commits:
                self._pin.forget(0, len(self._pin.directory))  # Edited in place: verify every value again.
        self._pin.size = contents.used
        self.contents, self._seen = contents, status
        return True

    def _read_contents(self) -> _Contents:
        info = self._env.info()
        used, commits = (info["last_pgno"] + 1) * self._page_bytes, info["last_txnid"]
        if (size := os.fstat(self._file.fileno()).st_size) < used:
            raise self.damaged(f"it is truncated, at {size} of {used} bytes")
        with self._env.begin(buffers=True) as transaction:
            uuid = read_header(transaction, self.path).uuid if commits else None
            return _Contents(uuid, commits, used, counted=transaction.id(), lengthened=size > used)

    def _status(self) -> _Status:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise self._absent("missing") from None
        except OSError as error:
            raise self._translated(error) from None
        return _Status(identity_of(status), status.st_size, status.st_mtime_ns)

    def _absent(self, state: str) -> DatabaseError:
        return DatabaseError(
            f"{self.path} is {state}: it holds the database's series, and must be kept beside it"
        )

    def _reopen(self, room: int = 0, afresh: Access | None = None) -> None:
        """Open with `room` bytes to grow by. With `afresh`, make or empty the file first."""
        with self._writing, self._reading:
            self.close()
            self.openings += 1
            try:
                if afresh:
                    filesystem.touch(self.path, afresh)
                    os.truncate(self.path, 0)
                status = self._status()
                if not (status.size or afresh):
                    raise self._absent("empty")
                self._open(status, room)
                self.contents, self._audited = _Contents(), False
                self._inspect()
            except (lmdb.Error, OSError) as error:
                if not isinstance(error, lmdb.MapResizedError) or self._status().size == status.size:
                    raise self._translated(error) from None
                self._reopen(room)  # Another process was making it grow just then.
            finally:
                if not self._seen:
                    self.close()

    def _open(self, status: _Status, room: int) -> None:
        lock = self.path + LOCK_SUFFIX
        lockable = filesystem.may_write(lock if os.path.exists(lock) else os.path.dirname(lock))
        writable = lockable and filesystem.may_write(self.path)
        if writable:
            filesystem.touch(lock, filesystem.access_of(self.path))
            filesystem.allocate(lock, _LOCK_BYTES)
        self._file = open(self.path, "r+b" if writable else "rb", buffering=0)  # noqa: SIM115
        map_size = _map_size(status.size, room)
        self._env = lmdb.open(
            self.path, map_size=map_size, subdir=False, readonly=not writable, lock=writable, readahead=False,
            max_readers=_READERS, max_spare_txns=0, lib_version=0,
        )  # fmt: skip
        self._env.reader_check()
        self.identity, self._page_bytes = status.identity, self._env.stat()["psize"]
        self._pin = MappedPin(self._file.fileno(), map_size, self.locate, self.damaged)

    def _translated(self, error: Exception) -> DatabaseError:
        if isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
            return self.damaged("it is truncated, or does not begin as an LMDB file does")
        if isinstance(
            error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.BadTxnError | lmdb.MapResizedError
        ):
            return self.damaged(f"LMDB cannot follow its own structure ({error})")
        code = error.errno if isinstance(error, OSError) else getattr(error, "code", None)
        if code == errno.ENOMEM:
            return OperationalError(f"{self.path} cannot be mapped: it is damaged, or address space is short")
        short_write = code == errno.EIO  # As LMDB reports one.
        return OperationalError(f"{self.path}: {error}{'; the disk may be full' * short_write}")


def identity_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _map_size(size: int, room: int) -> int:
    """In whole steps, for a file of `size` bytes that is about to grow by `room`."""
    if POSIX:  # Address space is cheap, and a map that others outgrow must be made again.
        return ((2 * size + room) // _MAP_STEP + 1) * _MAP_STEP
    # Elsewhere the file is as large as its map, so only a writer may round up.
    return ((size + room) // _MAP_STEP + (room > 0)) * _MAP_STEP
