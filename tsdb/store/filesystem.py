"""What the store needs of the file system."""

import ctypes
import gc
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import apsw

from tsdb.errors import OperationalError

POSIX = os.name == "posix"
if POSIX:
    import fcntl

_PAUSES = 0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8  # Seconds. SQLite waits about as long for a virus scanner.
_GET_GENERATION = 0x80087601  # Linux's FS_IOC_GETVERSION.


class Access(NamedTuple):
    """A file's permissions and owner. By default, this user's alone."""

    mode: int = 0o600
    user: int = -1
    group: int = -1


def access_of(path: str) -> Access:
    """The access for files that hold what the one at `path` does. An in-memory database has no path."""
    if not path:
        return Access()
    try:
        status = os.stat(path)
    except OSError as error:
        raise OperationalError(f"{path} was moved or deleted while open: {error.strerror}") from None
    return Access(status.st_mode & 0o666 | 0o600, status.st_uid, status.st_gid)


def identity_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def generation_of(path: str) -> bytes:
    """What tells a file from an earlier one with its inode, which Linux reuses at once.

    Not for a file with POSIX locks, which closing it would drop.
    """
    if sys.platform == "linux":
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # Not every file system has one.
            return fcntl.ioctl(file, _GET_GENERATION, bytes(8))
    return b""


def ask(db: apsw.Connection, question: int) -> int:
    """One of SQLite's file controls that answer with a number."""
    answer = ctypes.c_int()
    db.file_control("main", question, ctypes.addressof(answer))
    return answer.value


def check_in_place(db: apsw.Connection, path: str) -> None:
    """A log and a sidecar go with whichever database now has the name, and that may no longer be this one."""
    if path and ask(db, apsw.SQLITE_FCNTL_HAS_MOVED):
        raise OperationalError(f"{path} was moved, replaced or deleted while open; connect again")


def restrict(path: str, access: Access) -> None:
    """Take from other users whatever `access` does not give them, where we may."""
    with suppress(OSError):
        if (mode := os.stat(path).st_mode & 0o777) & 0o077 & ~access.mode:
            os.chmod(path, mode & (access.mode | 0o700))


def touch(path: str, access: Access) -> None:
    """Make an empty file, if there is none, with these permissions and where we may this owner."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, access.mode))
    except FileExistsError:
        return
    with suppress(OSError):  # Some file systems have neither.
        os.chmod(path, access.mode)
        if POSIX:
            os.chown(path, access.user if os.geteuid() == 0 else -1, access.group)


def locked(path: str) -> BinaryIO:
    """Open a file, and keep other calls waiting until it is closed or this process dies."""
    file = open(path, "r+b", buffering=0)  # noqa: SIM115
    if POSIX:  # Elsewhere an open database cannot be moved, which is what this is for.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
    return file


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)


def let_go(error: BaseException | None) -> None:
    """Windows moves or deletes no mapped file, and the frames of a traceback would keep their maps."""
    if not POSIX:
        while error:
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
        gc.collect()


@contextmanager
def drafts(*paths: str) -> Iterator[None]:
    """Remove these files at the end, without hiding an error that ended the block."""
    try:
        yield
    except BaseException as error:
        let_go(error)
        for path in paths:
            with suppress(OSError):
                os.remove(path)
        raise
    remove(*paths)


def replace(source: str, target: str) -> None:
    """Rename a file, durably, over any that has the name.

    Windows refuses while either is open or mapped, as by a virus scanner or a pin that awaits collection.
    """
    for pause in () if POSIX else _PAUSES:
        with suppress(PermissionError):
            os.replace(source, target)
            break
        gc.collect()
        time.sleep(pause)
    else:
        os.replace(source, target)
    if POSIX:
        sync_folder(target)
    else:
        sync_file(target)  # A folder cannot be opened there, but NTFS flushes its log of names with any file.


def sync_fully(db: apsw.Connection) -> None:
    """Have each commit flush the drive. On macOS, SQLite's plain sync does not."""
    db.execute("PRAGMA fullfsync = ON; PRAGMA synchronous = FULL")


def sync_file(path: str) -> None:
    """Not for a file with POSIX locks, which closing it would drop."""
    with open(path, "r+b", buffering=0) as file:  # On Windows, `os.open` would cut off a last byte of 0x1A.
        _sync(file.fileno())


def sync_folder(path: str) -> None:
    """Make a file's name durable, where the system lets a folder be opened."""
    if POSIX:
        descriptor = os.open(os.path.dirname(path) or ".", os.O_DIRECTORY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    if POSIX and (flush_drive := getattr(fcntl, "F_FULLFSYNC", None)):
        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, flush_drive)
            return
    os.fsync(descriptor)
