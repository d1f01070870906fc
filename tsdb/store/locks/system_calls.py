"""Stand-ins for the `fcntl`, `open` and `close` that SQLite calls. docs/storage.md says why.

They are compiled, because SQLite calls them holding mutexes that a thread with the GIL may be waiting for,
and because Ctrl-C must not interrupt them.
"""

import ctypes
import fcntl
import os
from collections.abc import Callable
from ctypes import c_int, c_int64, c_void_p
from typing import NamedTuple

from tsdb.kernels.compiler.callbacks import Function, Program, Word
from tsdb.store.locks.table import (
    DATABASE_LOCKS_FROM,
    FREE,
    GET_LOCK,
    IS_MACOS,
    NO_DESCRIPTOR,
    PARKED,
    SET_LOCK,
    SET_LOCK_WAITING,
    TWIN,
    Entry,
    FileStatus,
    Lock,
    Table,
)

_OFD_COMMANDS = {fcntl.F_GETLK: GET_LOCK, fcntl.F_SETLK: SET_LOCK, fcntl.F_SETLKW: SET_LOCK_WAITING}
_ACCESS_MODE = os.O_WRONLY | os.O_RDWR
_STANDARD_STREAMS = 3
_WHOLE_FILE = 0  # As a lock's length.
_F_GETPATH = 50  # On macOS.
_PATH_OF_DESCRIPTOR = ctypes.create_string_buffer(b"/proc/self/fd/%d")  # On Linux.
# Apple's Arm passes a variadic argument on the stack, where a ninth ordinary one would be.
_BEFORE_VARIADIC = [c_int64] * 6 if IS_MACOS and os.uname().machine == "arm64" else []


class _Path(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char * 1024),)


class _System:
    """The calls that SQLite would have made, and a few more of the C library's."""

    def __init__(self, program: Program, address_of: Callable[[str], int]) -> None:
        self.fcntl = program.imported(address_of("fcntl"), fixed=2)
        self.open = program.imported(address_of("open"))
        self.close = program.imported(address_of("close"))
        self.stat = program.imported(address_of("stat"))
        self.fstat = program.imported(address_of("fstat"))
        self.snprintf = program.imported(address_of("snprintf"), fixed=3)
        self.acquire = program.imported(address_of("pthread_mutex_lock"))
        self.release = program.imported(address_of("pthread_mutex_unlock"))


class _Entries(NamedTuple):
    """The table's operations, for those who hold its mutex. An entry is an address, or 0 for none."""

    at: Callable[[Word], Word]  # (index) -> entry
    size: Callable[[], Word]
    find: Function  # (status, role) -> entry
    add: Function  # (status, role, descriptor)
    descriptor_in: Function  # (entry) -> descriptor
    take: Function  # (entry) -> descriptor, and frees the entry


def define(program: Program, table: int, address_of: Callable[[str], int]) -> None:
    """Define `hooked_fcntl`, `hooked_open` and `hooked_close`, over the `Table` at an address."""
    system = _System(program, address_of)
    entries = _define_entries(program, table)
    mutex = table + Table.mutex.offset
    _define_fcntl(program, system, entries, mutex)
    _define_open(program, system, entries, mutex)
    _define_close(program, system, entries, mutex)


def _define_fcntl(program: Program, system: _System, entries: _Entries, mutex: int) -> None:
    when, give = program.when, program.give

    @program.function(c_int, c_void_p)
    def twin_of(descriptor: Word, status: Word) -> None:
        """It is opened with the file's first lock. If that fails, it is NO_DESCRIPTOR."""
        known = entries.find(status, TWIN)
        with when(known != 0):
            give(entries.descriptor_in(known))
        path = program.local(_Path).address
        if IS_MACOS:
            system.fcntl(descriptor, _F_GETPATH, path)
        else:
            system.snprintf(path, ctypes.sizeof(_Path), ctypes.addressof(_PATH_OF_DESCRIPTOR), descriptor)
        writable = system.open(path, os.O_RDWR | os.O_CLOEXEC, 0)
        with when(writable >= 0):
            entries.add(status, TWIN, writable)
            give(writable)
        alike = system.open(path, _access_mode(system, descriptor) | os.O_CLOEXEC, 0)
        entries.add(status, TWIN, alike)
        give(alike)

    @program.function(c_int, c_int, *_BEFORE_VARIADIC, c_void_p)
    def hooked_fcntl(descriptor: Word, command: Word, *rest: Word) -> None:
        argument = rest[-1]
        status = program.local(FileStatus).address
        for posix_command, ofd_command in _OFD_COMMANDS.items():
            with when(command == posix_command):
                system.fstat(descriptor, status)
                system.acquire(mutex)
                twin = twin_of(descriptor, status)
                with when(twin != NO_DESCRIPTOR):
                    program.record(Lock, argument).pid = 0  # As OFD locks require.
                    outcome = system.fcntl(twin, ofd_command, argument)
                    system.release(mutex)
                    give(outcome)
                system.release(mutex)
        give(system.fcntl(descriptor, command, argument))


def _define_open(program: Program, system: _System, entries: _Entries, mutex: int) -> None:
    when, give = program.when, program.give

    @program.function(c_void_p, c_int, c_int)
    def hooked_open(path: Word, flags: Word, mode: Word) -> None:
        status = program.local(FileStatus).address
        with when(system.stat(path, status) == 0):
            system.acquire(mutex)
            parked = entries.take(entries.find(status, (flags & _ACCESS_MODE) + PARKED))
            system.release(mutex)
            with when(parked != NO_DESCRIPTOR):
                give(parked)
        give(system.open(path, flags, mode))


def _define_close(program: Program, system: _System, entries: _Entries, mutex: int) -> None:
    when, give = program.when, program.give

    @program.function(c_int, c_int, c_int, c_int64)
    def lock(descriptor: Word, command: Word, kind: Word, length: Word) -> None:
        """Set or look for a lock on a file's first bytes. Gives its type, or F_UNLCK on failure."""
        request = program.local(Lock)
        request.type, request.length = kind, length
        with when(system.fcntl(descriptor, command, request.address) != 0):
            give(fcntl.F_UNLCK)
        give(request.type)

    @program.function(c_void_p)
    def close_unless_locked(parked: Word) -> None:
        """Close a parked descriptor and its file's twin, unless anybody has a lock on the file."""
        descriptor, status = entries.descriptor_in(parked), program.local(FileStatus).address
        system.fstat(descriptor, status)
        twin_entry = entries.find(status, TWIN)
        twin = entries.descriptor_in(twin_entry)
        with when(lock(descriptor, GET_LOCK, fcntl.F_WRLCK, _WHOLE_FILE) == fcntl.F_UNLCK):
            # Keep other threads from locking it meanwhile. The second look tells whether one came first.
            lock(twin, SET_LOCK, fcntl.F_WRLCK, _WHOLE_FILE)
            with when(lock(twin, GET_LOCK, fcntl.F_WRLCK, _WHOLE_FILE) == fcntl.F_UNLCK):
                system.close(entries.take(parked))
                system.close(entries.take(twin_entry))

    @program.function(c_int, c_void_p)
    def park_or_close(descriptor: Word, status: Word) -> None:
        with when(descriptor < _STANDARD_STREAMS):  # SQLite closes one of those to get another.
            give(system.close(descriptor))
        twin_entry = entries.find(status, TWIN)
        twin = entries.descriptor_in(twin_entry)
        with when((twin_entry != 0) & (twin == NO_DESCRIPTOR)):  # The file was left to POSIX locks.
            entries.take(twin_entry)
            give(system.close(descriptor))
        # SQLite has unlocked a database, but counts on closing to unlock a log's index.
        lock(twin, SET_LOCK, fcntl.F_UNLCK, DATABASE_LOCKS_FROM)
        entries.add(status, _access_mode(system, descriptor) + PARKED, descriptor)
        with program.each(entries.size()) as index:
            entry = entries.at(index)
            with when(program.record(Entry, entry).role >= PARKED):
                close_unless_locked(entry)

    @program.function(c_int)
    def hooked_close(descriptor: Word) -> None:
        status = program.local(FileStatus).address
        system.fstat(descriptor, status)
        system.acquire(mutex)
        park_or_close(descriptor, status)
        system.release(mutex)


def _access_mode(system: _System, descriptor: Word) -> Word:
    return system.fcntl(descriptor, fcntl.F_GETFL) & _ACCESS_MODE


def _define_entries(program: Program, table: int) -> _Entries:
    when, give = program.when, program.give

    def at(index: Word) -> Word:
        return index * ctypes.sizeof(Entry) + (table + Table.entries.offset)

    def size() -> Word:
        return program.record(Table, table).count

    @program.function(c_void_p, c_int)
    def find(status: Word, role: Word) -> None:
        file = program.record(FileStatus, status)
        with program.each(size() + 1) as index:  # The last is free, so `add` finds room.
            entry = program.record(Entry, at(index))
            with when((entry.inode == file.inode) & (entry.device == file.device) & (entry.role == role)):
                give(entry.address)

    @program.function(c_void_p, c_int, c_int)
    def add(status: Word, role: Word, descriptor: Word) -> None:
        file, no_file = program.record(FileStatus, status), program.local(FileStatus)
        entry = program.record(Entry, find(no_file.address, FREE))
        entry.inode, entry.device, entry.role, entry.descriptor = file.inode, file.device, role, descriptor
        with when(entry.address == at(size())):
            program.record(Table, table).count += 1

    @program.function(c_void_p)
    def descriptor_in(address: Word) -> None:
        with when(address == 0):
            give(NO_DESCRIPTOR)
        give(program.record(Entry, address).descriptor)

    @program.function(c_void_p)
    def take(address: Word) -> None:
        descriptor = descriptor_in(address)
        with when(address != 0):
            entry = program.record(Entry, address)
            entry.inode = entry.device = entry.role = entry.descriptor = 0
        give(descriptor)

    return _Entries(at, size, find, add, descriptor_in, take)
