"""The sidecar as a `ValueStore`: the commit protocol of docs/storage.md, which keeps two files as one."""

import ctypes
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple
from uuid import uuid4

import apsw

from tsdb.errors import DatabaseError, OperationalError
from tsdb.store import filesystem
from tsdb.store.sidecar import reclaim
from tsdb.store.sidecar.environment import LOCK_SUFFIX
from tsdb.store.sidecar.file import SUFFIX, Sidecar, open_sidecar
from tsdb.store.sidecar.header import Header
from tsdb.store.transaction import Transaction, snapshot
from tsdb.store.values import KeyRange, Pin, Put, ValueStore


class _Claim(NamedTuple):
    """What SQLite says of its sidecar, in `tsdb_store`."""

    format: int
    uuid: bytes
    first_key: int  # Those before it were there when the sidecar was adopted.
    next_key: int

    @property
    def is_empty(self) -> bool:
        return self.first_key == self.next_key


class SidecarValues(ValueStore):
    file_endings: tuple[str, ...] = (SUFFIX,)

    def __init__(self, db: apsw.Connection, path: str, transaction: Callable[[], Transaction]) -> None:
        self._db, self._path, self._transaction = db, path, transaction
        self._sidecar: Sidecar | None = None
        self._cleanups: list[Any] = []
        # The state in which the two files were last found to go together.
        self._checked_key = self._checked_opening = self._checked_commit = 0
        self.epoch = 0

    def close(self) -> None:
        self._sidecar, self._checked_key, self._checked_opening = None, 0, 0
        while self._cleanups:
            self._cleanups.pop()()

    # Finding the right file

    @property
    def sidecar(self) -> Sidecar:
        if self._sidecar is None:
            if self._path:
                path = os.path.realpath(self._path + SUFFIX)
            else:
                folder = tempfile.mkdtemp(prefix="tsdb-")
                self._cleanups.append(weakref.finalize(self, _remove_folder, folder, os.getpid()))
                path = os.path.join(folder, "memory" + SUFFIX)
            sidecar = open_sidecar(path)
            self._cleanups.append(release := weakref.finalize(self, sidecar.release))
            release.atexit, self._sidecar = False, sidecar
        return self._sidecar

    def _claim(self) -> _Claim:
        sql = "SELECT format, uuid, first_key, next_key FROM main.tsdb_store"
        rows: list[Any] = self._db.execute(sql).fetchall()
        if [tuple(map(type, row)) for row in rows] != [(int, bytes, int, int)]:
            raise DatabaseError(f"{self._db.filename} is damaged: its table tsdb_store is malformed")
        return _Claim(*rows[0])

    def _check_in_place(self) -> None:
        """The sidecar goes with whichever database now has the name, and that may no longer be this one."""
        moved = ctypes.c_int()
        self._db.file_control("main", apsw.SQLITE_FCNTL_HAS_MOVED, ctypes.addressof(moved))
        if self._path and moved.value:
            raise OperationalError(f"{self._path} was moved, replaced or deleted while open; connect again")

    def create(self) -> None:
        """Start a sidecar, or take over the one that is there. What was committed to it is left alone."""
        self._check_in_place()
        claim = self._claim()
        self.sidecar.create(filesystem.access_of(self._path), claim.format, uuid4().bytes)
        header = self.sidecar.header()
        if header.uuid != claim.uuid:
            sql = "UPDATE main.tsdb_store SET uuid = ?1, first_key = ?2, next_key = ?2"
            self._db.execute(sql, (header.uuid, header.offered))

    def _checked_header(self) -> Header:
        """Refuse a sidecar that does not go with the database."""
        with snapshot(self._db):
            claim, sidecar = self._claim(), self.sidecar
            header, commit = sidecar.header(), sidecar.contents.commits
        self._check_in_place()
        if header.uuid != claim.uuid:
            raise DatabaseError(f"{sidecar.path} belongs to another database")
        if header.next_key < claim.next_key:
            raise DatabaseError(f"{sidecar.path} is older than its database, and lacks some of its series")
        if sidecar.openings != self._checked_opening:  # A new file may use the keys of rolled-back values.
            self.epoch += 1
        self._checked_key, self._checked_commit = claim.next_key, commit
        self._checked_opening = sidecar.openings
        return header

    # Reading

    def check_holds(self, first_key: int, next_key: int) -> None:
        if next_key not in (first_key, self._checked_key):
            self._checked_header()

    def pin(self) -> Pin:
        sidecar = self.sidecar
        pin = sidecar.pin()
        if sidecar.openings != self._checked_opening or sidecar.contents.commits != self._checked_commit:
            self._checked_header()
        return pin

    # Writing

    def prepare_write(self) -> int:
        if self._claim().is_empty:  # Nothing is lost if its sidecar has gone.
            self.create()
        self.sidecar.recover()
        header, named, transaction = self._checked_header(), self._claim().next_key, self._transaction()
        if not transaction.has_written:
            transaction.has_written = True
            reclaim.free_unreachable(self._db, transaction.token, self.sidecar)
        if header.next_key > named:
            reclaim.drop_orphans(self._db, transaction.token, self.sidecar, named, header)
        if transaction.fresh_from is None:
            transaction.fresh_from = header.next_key
        return header.next_key

    @contextmanager
    def writing(self, stop: int) -> Iterator[Put]:
        with self.sidecar.writing() as put:
            yield put
        self._db.execute("UPDATE main.tsdb_store SET next_key = ?", (stop,))

    def discard(self, ranges: list[KeyRange]) -> None:
        transaction = self._transaction()
        fresh_from = transaction.fresh_from
        fresh = [(first, stop) for first, stop in ranges if fresh_from is not None and first >= fresh_from]
        reclaim.bury(self._db, transaction.token, sorted(set(ranges) - set(fresh)))
        if fresh:
            self.sidecar.free(fresh)

    def prepare_commit(self) -> None:
        claim = self._claim()
        if not claim.is_empty and self._checked_header().offered < claim.next_key:
            self.sidecar.offer(claim.next_key)

    # Upkeep

    def problems(self, live: list[KeyRange]) -> Iterator[str]:
        """Every key that was committed is in use once, or dead, or gone."""
        if (claim := self._claim()).is_empty:
            return
        self.pin()
        sidecar = self.sidecar
        yield from (str(sidecar.damaged(fault)) for fault in sidecar.structural_faults())
        dead: list[Any] = self._db.execute("SELECT first, stop FROM main.tsdb_dead").fetchall()
        reached = claim.first_key
        for first, stop in sorted([*live, *dead, (claim.next_key, claim.next_key)]):
            if first < reached:
                yield f"key {first} is claimed twice, or is not this database's"
            elif sidecar.holds_any(reached, first):
                yield f"{sidecar.path} has values from key {reached} on that nothing names"
            reached = max(reached, stop)

    def back_up(self, live: Iterable[tuple[int, Any]], draft: str, path: str) -> None:
        self._copy(live, draft + SUFFIX)
        os.replace(draft + SUFFIX, path + SUFFIX)
        filesystem.sync_folder(path)

    def shrink(self, live: Iterable[tuple[int, Any]]) -> None:
        """The old file and the new both hold every live value, so a crash may leave either."""
        draft = f"{self.sidecar.path}.partial"
        try:
            try:
                filesystem.remove(draft, draft + LOCK_SUFFIX)
                with snapshot(self._db):
                    self._copy(live, draft)
                self._check_in_place()
                self.sidecar.replace_with(draft)
            finally:
                filesystem.remove(draft)
        except OSError as error:
            raise OperationalError(f"cannot replace {self.sidecar.path}: {error.strerror}") from None
        self._db.execute("DELETE FROM main.tsdb_dead")

    def _copy(self, live: Iterable[tuple[int, Any]], path: str) -> None:
        claim = self._claim()
        try:
            with closing(Sidecar(path)) as copy:
                copy.create(filesystem.access_of(self._path), claim.format, claim.uuid)
                with copy.writing() as put:
                    for key, value in live:
                        put(key, value)
                copy.offer(claim.next_key if claim.is_empty else self.sidecar.header().next_key)
        finally:
            filesystem.remove(path + LOCK_SUFFIX)


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
