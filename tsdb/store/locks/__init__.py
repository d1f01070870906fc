"""Makes the locks of APSW's SQLite hold against other users of the same files in this process.

It hooks three of SQLite's system calls, once, for every file that is locked from then on.
Windows needs none: there a lock belongs to a handle, and an open file cannot be deleted.
"""

import os
import sys
import threading
from contextlib import suppress

import apsw

from tsdb.store import filesystem

_installing = threading.RLock()
_is_done = False


def install(newcomer: apsw.Connection | None = None) -> None:
    """Call this before opening a file, or with a connection that the calling thread has opened already."""
    global _is_done
    with _installing:
        # An APSW that uses the system's SQLite shares its locks with Python's `sqlite3` as it is.
        if _is_done or not apsw.using_amalgamation or sys.platform not in ("linux", "darwin"):
            return
        from tsdb.store.locks import hooks

        if hooks.are_possible():
            with suppress(apsw.ThreadingViolationError):  # Some thread's files are unknown: try next time.
                _install(newcomer)
        else:
            _is_done = True


def _install(newcomer: apsw.Connection | None) -> None:
    """POSIX locks that SQLite holds already would stand in the way of the new kind."""
    global _is_done
    from tsdb.store.locks.hooks import Hooks

    hooks, exempt, idle = Hooks(), set(), None
    for db in apsw.connections():
        with suppress(apsw.ConnectionClosedError):
            for name in db.db_names():
                if db is newcomer and name == "main" and _is_idle(db):
                    idle = db
                else:
                    exempt.add(db.db_filename(name))
    _is_done = True
    for path in filter(None, exempt):
        hooks.exempt(path)
    if idle and idle.filename not in exempt and filesystem.ask(idle, apsw.SQLITE_FCNTL_LOCKSTATE):
        hooks.take_over(idle.filename)
    hooks.install()


def _is_idle(db: apsw.Connection) -> bool:
    """Whether it holds no locks, or only those that it keeps for as long as its log is open."""
    if db.txn_state() != apsw.SQLITE_TXN_NONE:
        return False
    level = filesystem.ask(db, apsw.SQLITE_FCNTL_LOCKSTATE)
    return not level or (level == apsw.SQLITE_LOCK_SHARED and os.path.exists(f"{db.filename}-shm"))
