"""The life of the hooks in a process: their table, their place in SQLite, and what a fork does with them."""

import ctypes
import fcntl
import mmap
import os
from contextlib import suppress

import apsw

from tsdb.kernels.compiler.callbacks import Program
from tsdb.store.locks import system_calls
from tsdb.store.locks.table import (
    DATABASE_LOCKS_FROM,
    GET_LOCK,
    NO_DESCRIPTOR,
    SET_LOCK,
    TWIN,
    Entry,
    Lock,
    Table,
)

# The locks that an idle connection keeps while its log is open: each file's ending, start and length.
_HELD_WITH_A_LOG = {"": (DATABASE_LOCKS_FROM + 2, 510), "-shm": (128, 1)}


def are_possible() -> bool:
    with suppress(OSError), open(apsw.__file__, "rb") as file:
        fcntl.fcntl(file, GET_LOCK, bytes(Lock(type=fcntl.F_RDLCK)))
        return os.uname().machine in ("x86_64", "aarch64", "arm64")
    return False


class Hooks:
    def __init__(self) -> None:
        memory = mmap.mmap(-1, ctypes.sizeof(Table), access=mmap.ACCESS_COPY)  # Takes none until it is used.
        self._table = Table.from_buffer(memory)
        self._libc = ctypes.CDLL(None)
        self._libc.pthread_mutex_init(self._table.mutex, None)
        self._vfs = apsw.VFS("tsdb-hooks", "unix")  # Only a way to the calls that all unix VFSs share.
        self._vfs.unregister()
        self._program = Program()
        system_calls.define(self._program, ctypes.addressof(self._table), self._original_address)
        self._hooked_address = self._program.compile()

    def exempt(self, database: str) -> None:
        """Leave a database to POSIX locks until SQLite has closed it."""
        for ending in _HELD_WITH_A_LOG:
            with suppress(FileNotFoundError):
                self._list(os.stat(database + ending), NO_DESCRIPTOR)

    def take_over(self, database: str) -> None:
        """Exchange the POSIX locks of an idle connection in WAL mode."""
        for ending, (start, length) in _HELD_WITH_A_LOG.items():
            status = os.stat(path := database + ending)
            is_alone = _descriptors_of(status) == 1  # If not, the POSIX lock may be another's too.
            try:
                twin = os.open(path, os.O_RDWR)
            except OSError:
                twin = os.open(path, os.O_RDONLY)
            fcntl.fcntl(twin, SET_LOCK, bytes(Lock(type=fcntl.F_RDLCK, start=start, length=length)))
            self._list(status, twin)
            if is_alone:
                fcntl.lockf(twin, fcntl.LOCK_UN)

    def install(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # SQLite may call them even as Python exits.
        os.register_at_fork(after_in_child=self._after_fork)
        for name in "close", "open", "fcntl":
            self._vfs.xSetSystemCall(name, self._hooked_address(f"hooked_{name}"))

    def _original_address(self, name: str) -> int:
        """Of a function as SQLite calls it, or else as the C library has it."""
        return self._vfs.xGetSystemCall(name) or ctypes.c_size_t.from_buffer(self._libc[name]).value

    def _list(self, status: os.stat_result, twin: int) -> None:
        self._table.entries[self._table.count] = Entry(status.st_ino, status.st_dev, TWIN, twin)
        self._table.count += 1

    def _after_fork(self) -> None:
        """A child would share its parent's locks, and keep them after the parent had died."""
        self._libc.pthread_mutex_init(self._table.mutex, None)
        for at, entry in enumerate(self._table.entries[: self._table.count + 1]):
            if entry.descriptor > 0:
                with suppress(OSError):
                    os.close(entry.descriptor)
            self._table.entries[at] = Entry()


def _descriptors_of(file: os.stat_result) -> int:
    count = 0
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            count += os.path.samestat(os.fstat(int(name)), file)
    return count
