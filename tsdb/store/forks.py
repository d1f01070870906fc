"""What a forked child does with the connections that it inherits.

It must not use them, as it holds none of their locks. Nor may they be collected: rolling back would undo
the parent's transaction. But SQLite shares a file's lock state within a process, so they have to be
closed before the child opens the same file for itself.
"""

import ctypes
import os
import weakref
from contextlib import suppress
from typing import Protocol

import apsw

from tsdb.errors import OperationalError, ProgrammingError
from tsdb.store.filesystem import POSIX


class Inheritable(Protocol):
    db: apsw.Connection
    path: str
    inherited: bool

    def close(self) -> None: ...


_own: "weakref.WeakSet[Inheritable]" = weakref.WeakSet()
_inherited: list[Inheritable] = []


def watch(store: Inheritable) -> None:
    for other in _inherited_at(store.path):
        with suppress(apsw.ConnectionClosedError):
            other.db.readonly("main")
            raise _refusal(store.path, "open")  # It is too late to close that one.
        _forget(other)
    _own.add(store)


def unwatch(store: Inheritable) -> None:
    _own.discard(store)


def close_inherited(path: str) -> None:
    """Call this before opening a database."""
    for store in _inherited_at(os.path.realpath(path)):
        try:
            if store.db.txn_state() == apsw.SQLITE_TXN_WRITE:
                raise _refusal(store.path, "being written")
            store.db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # The log is not ours to end.
            store.db.close(True)
        except apsw.ThreadingViolationError:
            raise _refusal(store.path, "in use by another thread") from None
        except apsw.ConnectionClosedError:
            pass
        _forget(store)


def _inherited_at(path: str) -> list[Inheritable]:
    return [store for store in _inherited if path and store.path == path]


def _forget(store: Inheritable) -> None:
    store.close()
    _inherited.remove(store)


def misuse() -> ProgrammingError:
    return ProgrammingError("this connection was opened before a fork; open a new one in the child")


def _refusal(path: str, state: str) -> OperationalError:
    return OperationalError(
        f"{path} was {state} when this process was forked, so it cannot be opened here; "
        "fork while it is closed, or use multiprocessing's 'spawn' method"
    )


def _after_fork() -> None:
    for store in list(_own):
        store.inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(store))  # Never collected, even at exit.
        _inherited.append(store)
    _own.clear()


if POSIX:
    os.register_at_fork(after_in_child=_after_fork)
