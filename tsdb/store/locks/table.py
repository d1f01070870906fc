"""What the hooks hold for each file, and the system's structures that they read.

- A file's *twin* is a second opening that takes all its locks, as open-file-description (OFD) locks. SQLite
  locks through whichever descriptor is at hand, and maps some, which would keep locks alive in a fork.
- A descriptor that SQLite has closed is *parked* until nobody has a lock on the file, since closing it would
  drop the process's POSIX locks. SQLite gets it back when it opens the file again.
"""

import ctypes
import sys
from typing import Any

FREE, TWIN, PARKED = range(3)  # An entry's role. PARKED has the descriptor's access mode added.
NO_DESCRIPTOR = -1  # A system call on it does nothing. As a twin, it leaves its file to POSIX locks.

# SQLite's locks on a log's index lie below this byte, and those on a database from it on.
DATABASE_LOCKS_FROM = 1 << 30

IS_MACOS = sys.platform == "darwin"
# F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW.
GET_LOCK, SET_LOCK, SET_LOCK_WAITING = (92, 90, 91) if IS_MACOS else (36, 37, 38)

_MOST_ENTRIES = 1 << 20  # One for each descriptor that a process can have.
_MUTEX_WORDS = 16  # More than any system's `pthread_mutex_t`.
_LOCK_KIND: list[Any] = [("type", ctypes.c_short), ("whence", ctypes.c_short)]
_LOCK_RANGE: list[Any] = [("start", ctypes.c_int64), ("length", ctypes.c_int64), ("pid", ctypes.c_int32)]


class Lock(ctypes.Structure):
    """`struct flock`."""

    _fields_ = _LOCK_RANGE + _LOCK_KIND if IS_MACOS else _LOCK_KIND + _LOCK_RANGE


class FileStatus(ctypes.Structure):
    """`struct stat`, which on Linux and macOS starts like this and is under 256 bytes."""

    _fields_ = (("device", ctypes.c_int32), ("inode", ctypes.c_int64), ("rest", ctypes.c_char * 240))


class Entry(ctypes.Structure):
    """A free one is all zeros."""

    _fields_ = (
        ("inode", ctypes.c_int64),
        ("device", ctypes.c_int32),
        ("role", ctypes.c_int32),
        ("descriptor", ctypes.c_int32),
    )


class Table(ctypes.Structure):
    _fields_ = (
        ("mutex", ctypes.c_int64 * _MUTEX_WORDS),
        ("count", ctypes.c_int64),  # Every entry from here on is free.
        ("entries", Entry * _MOST_ENTRIES),
    )
