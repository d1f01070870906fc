"""The open database beneath a connection and its cursors, and the guard around every use of it."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import apsw

from tsdb.checks import real
from tsdb.dbapi.opening import fold_log, open_database
from tsdb.dbapi.translation import translated
from tsdb.errors import ProgrammingError
from tsdb.extension.registration import open_session
from tsdb.runner import Progress, as_task
from tsdb.store import forks
from tsdb.store.store import require_single_file

Result = TypeVar("Result")

_POLL_SECONDS = 0.02


class Guard:
    """Use `db` and `session` only inside `call`. Threads take turns there; only `interrupt` does not wait."""

    def __init__(
        self,
        path: str,
        readonly: bool,
        timeout: float,
        threads: int | None,
        single_file: bool,
        immutable: bool,
    ) -> None:
        self.closed = False
        self.isolation_level: str | None = None
        self.pid = os.getpid()
        self._turn = threading.RLock()
        self._depth = 0  # Calls under way on the thread whose turn it is.
        self._reporting = False
        try:
            forks.close_inherited(path)
            self.db, self._check_unchanged = open_database(
                path, readonly, real(timeout, "timeout"), immutable
            )
            try:
                self._leaves_log = self._check_unchanged is None and self.db.readonly("main")
                if single_file:
                    require_single_file(self.db)
                self.session = open_session(self.db, threads)
            except BaseException:
                self.db.close()
                raise
        except apsw.Error as error:
            ours = translated(error)
            ours.args = (f"{path}: {ours}",)
            raise ours from None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Every use of the database passes through here, so nothing is closed under running work."""
        if self.pid != os.getpid():
            raise forks.misuse()
        with self._turn:
            if self.closed:
                raise _closed()
            if self._reporting:
                raise ProgrammingError("a progress callback may use its connection only to interrupt it")
            try:
                self._depth += 1
                if self._check_unchanged is None:
                    return as_task(self.session.runner.poll, function, *arguments)
                self._check_unchanged()
                result = as_task(self.session.runner.poll, function, *arguments)
                self._check_unchanged()
                return result
            except BaseException as error:
                self._abandon_half_a_write()
                if isinstance(error, apsw.Error):
                    raise translated(error) from None
                raise
            finally:
                self._depth -= 1

    def begin(self, otherwise: str = "") -> None:
        """Open the transaction that a change implies, as `otherwise` if the user has chosen no level."""
        if self.isolation_level is not None and not self.db.in_transaction:
            self.db.execute(f"BEGIN {self.isolation_level or otherwise}")

    def end(self, command: str) -> None:
        if self.db.in_transaction:
            self.db.execute(command)

    def report_to(self, callback: Progress | None) -> None:
        def report(task: str, done: int, total: int) -> None:
            assert callback
            self._reporting = True
            try:
                callback(task, done, total)
            finally:
                self._reporting = False

        self.session.runner.on_progress = report if callback else None

    def interrupt(self) -> None:
        try:
            self.db.interrupt()
        except apsw.ConnectionClosedError:
            raise _closed() from None

    def close(self) -> None:
        if self.pid != os.getpid():
            return  # It is the parent's to close.
        while not self._turn.acquire(timeout=_POLL_SECONDS):
            with suppress(apsw.ConnectionClosedError):
                self.db.interrupt()
        try:
            if self._depth:
                raise ProgrammingError("cannot close the connection from inside one of its own calls")
            if not self.closed:
                self.closed = True
                try:
                    self.db.close(True)
                    if self._leaves_log:
                        fold_log(self.session.store.path)
                finally:
                    self.session.close()
        finally:
            self._turn.release()

    def _abandon_half_a_write(self) -> None:
        """Half a write to a collection must not be committed. The store refuses that even if this fails."""
        if self._depth == 1 and self.session.store.write_unfinished:
            with suppress(apsw.Error):
                self.end("ROLLBACK")


def _closed() -> ProgrammingError:
    return ProgrammingError("the connection is closed")
