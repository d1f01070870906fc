"""Stand-ins for the `fcntl`, `close` and `open` that SQLite calls. docs/storage.md says why.

They are machine code because SQLite calls them holding mutexes that a thread with the GIL may be waiting for,
and because Ctrl-C must not interrupt them. They are in LLVM's own language, in lock_hooks.ll, because numba
takes ten times as long to load. A table of entries says what they hold for each file:

- Its *twin*, a second opening that takes all its locks, as open-file-description (OFD) locks. SQLite locks
  and unlocks through whichever descriptor is at hand, and maps some, which would keep locks alive in a fork.
- Descriptors that SQLite has closed, but that are *parked* until nobody has a lock on the file, since
  closing one drops the process's POSIX locks. SQLite gets them back when it opens the file again.
"""

import ctypes
import fcntl
import mmap
import os
from contextlib import suppress
from importlib import resources
from string import Template
from typing import Any

import apsw

_FREE, _TWIN, _PARKED = range(3)  # An entry's role. _PARKED has the descriptor's access mode added.
_NO_TWIN = -1  # The file keeps to POSIX locks.
_MOST_ENTRIES = 1 << 20  # One for each descriptor that a process can have.
_MUTEX_WORDS = 16  # More than any system's `pthread_mutex_t`.

# SQLite's locks, by start and length. Those on a log's index lie below those on a database.
_DATABASE_LOCKS_FROM = 1 << 30
_HELD_WITH_A_LOG = {"": (_DATABASE_LOCKS_FROM + 2, 510), "-shm": (128, 1)}

_SYSTEM = os.uname()
_MACOS = _SYSTEM.sysname == "Darwin"
_GET_LOCK, _SET_LOCK, _SET_LOCK_WAITING = (92, 90, 91) if _MACOS else (36, 37, 38)  # F_OFD_GETLK and so on.
_LOCK_KIND: list[Any] = [("type", ctypes.c_short), ("whence", ctypes.c_short)]
_LOCK_RANGE: list[Any] = [("start", ctypes.c_int64), ("length", ctypes.c_int64), ("pid", ctypes.c_int32)]
_NAME_BY_PROC = "call i32 (ptr, i64, ptr, ...) @snprintf(ptr %path, i64 1024, ptr @pattern, i32 %descriptor)"
_NAME_BY_F_GETPATH = "call i32 (i32, i32, ...) @system_fcntl(i32 %descriptor, i32 50, ptr %path)"


class _Lock(ctypes.Structure):
    _fields_ = _LOCK_RANGE + _LOCK_KIND if _MACOS else _LOCK_KIND + _LOCK_RANGE


class _Entry(ctypes.Structure):
    _fields_ = (
        ("inode", ctypes.c_uint64),
        ("device", ctypes.c_uint32),
        ("role", ctypes.c_int32),
        ("descriptor", ctypes.c_int32),
    )


def are_possible() -> bool:
    with suppress(OSError), open(apsw.__file__, "rb") as file:
        fcntl.fcntl(file, _GET_LOCK, bytes(_Lock(type=fcntl.F_RDLCK)))
        return _SYSTEM.machine in ("x86_64", "aarch64", "arm64")
    return False


class Hooks:
    def __init__(self) -> None:
        table = _Entry * _MOST_ENTRIES
        self._entries = table.from_buffer(mmap.mmap(-1, ctypes.sizeof(table), access=mmap.ACCESS_COPY))
        self._count, self._mutex = ctypes.c_int32(), (ctypes.c_int64 * _MUTEX_WORDS)()
        self._libc = ctypes.CDLL(None)
        self._libc.pthread_mutex_init(self._mutex, None)
        self._vfs = apsw.VFS("tsdb-hooks", "unix")  # Only a way to the calls that all unix VFSs share.
        self._vfs.unregister()
        symbols: dict[str, Any] = {
            name: ctypes.addressof(getattr(self, f"_{name}")) for name in ("entries", "count", "mutex")
        }
        for name in "fcntl", "close", "open", "stat", "fstat":
            symbols[f"system_{name}"] = self._vfs.xGetSystemCall(name)
        for name in "pthread_mutex_lock", "pthread_mutex_unlock", "snprintf":
            symbols[name] = ctypes.cast(getattr(self._libc, name), ctypes.c_void_p).value
        self._engine = _compile(symbols)

    def exempt(self, database: str) -> None:
        """Leave a database to POSIX locks until SQLite has closed it."""
        for ending in _HELD_WITH_A_LOG:
            with suppress(FileNotFoundError):
                self._list(os.stat(database + ending), _NO_TWIN)

    def take_over(self, database: str) -> None:
        """Exchange the POSIX locks of an idle connection in WAL mode."""
        for ending, (start, length) in _HELD_WITH_A_LOG.items():
            status = os.stat(path := database + ending)
            is_alone = _descriptors_of(status) == 1  # If not, the POSIX lock may be another's too.
            try:
                twin = os.open(path, os.O_RDWR)
            except OSError:
                twin = os.open(path, os.O_RDONLY)
            fcntl.fcntl(twin, _SET_LOCK, bytes(_Lock(type=fcntl.F_RDLCK, start=start, length=length)))
            self._list(status, twin)
            if is_alone:
                fcntl.lockf(twin, fcntl.LOCK_UN)

    def install(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # SQLite may call them even as Python exits.
        os.register_at_fork(after_in_child=self._after_fork)
        for name in "close", "open", "fcntl":
            self._vfs.xSetSystemCall(name, self._engine.get_function_address(f"hooked_{name}"))

    def _list(self, status: os.stat_result, twin: int) -> None:
        self._entries[self._count.value] = _Entry(status.st_ino, status.st_dev, _TWIN, twin)
        self._count.value += 1

    def _after_fork(self) -> None:
        """A child would share its parent's locks, and keep them after the parent had died."""
        self._libc.pthread_mutex_init(self._mutex, None)
        for at, entry in enumerate(self._entries[: self._count.value + 1]):
            if entry.descriptor > 0:
                with suppress(OSError):
                    os.close(entry.descriptor)
            self._entries[at] = _Entry()


def _descriptors_of(file: os.stat_result) -> int:
    count = 0
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            count += os.path.samestat(os.fstat(int(name)), file)
    return count


def _compile(symbols: dict[str, int]) -> Any:
    """LLVM's engine with the hooks in it, given the addresses of what they declare."""
    from llvmlite import binding

    code = Template(
        resources.files(__package__).joinpath("lock_hooks.ll").read_text(encoding="ascii")
    ).substitute(
        vars(fcntl),
        FREE=_FREE,
        TWIN=_TWIN,
        PARKED=_PARKED,
        NO_TWIN=_NO_TWIN,
        DATABASE_LOCKS_FROM=_DATABASE_LOCKS_FROM,
        GET_LOCK=_GET_LOCK,
        SET_LOCK=_SET_LOCK,
        SET_LOCK_WAITING=_SET_LOCK_WAITING,
        O_ACCMODE=os.O_WRONLY | os.O_RDWR,
        O_CLOEXEC=os.O_CLOEXEC,
        O_RDWR_CLOEXEC=os.O_RDWR | os.O_CLOEXEC,
        TYPE_AT=_Lock.type.offset,
        LENGTH_AT=_Lock.length.offset,
        PID_AT=_Lock.pid.offset,
        # Apple's Arm passes variadic arguments on the stack, where a ninth ordinary one would be.
        BEFORE_VARIADIC="i64, " * 6 * (_MACOS and _SYSTEM.machine == "arm64"),
        NAME_THE_DESCRIPTOR=_NAME_BY_F_GETPATH if _MACOS else _NAME_BY_PROC,
    )
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    module = binding.parse_assembly(code)
    module.verify()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(opt=0, jit=True)
    engine = binding.create_mcjit_compiler(module, machine)
    for declared in *module.functions, *module.global_variables:
        if declared.name in symbols:
            engine.add_global_mapping(declared, symbols[declared.name])
    engine.finalize_object()
    return engine
