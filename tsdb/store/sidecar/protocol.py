"""The sidecar as a `ValueStore`: the commit protocol of docs/format.md, which keeps two files as one."""

import os
import secrets
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from uuid import uuid4

import apsw

from tsdb.errors import DatabaseError, OperationalError
from tsdb.store import filesystem
from tsdb.store.sidecar import reclaim
from tsdb.store.sidecar.environment import View
from tsdb.store.sidecar.file import SUFFIX, Sidecar, open_sidecar
from tsdb.store.sidecar.header import Header, Pair, read_pair
from tsdb.store.transaction import Transaction, snapshot
from tsdb.store.values import KeyRange, Pin, Put, ValueStore


class _Claim(NamedTuple):
    """What SQLite says of its sidecar, in `tsdb_store`."""

    format: int
    uuid: bytes
    first_key: int  # Another database may own those before it too, so they are never freed.
    next_key: int

    @property
    def needs_no_sidecar(self) -> bool:
        """Format 1 let a database do without one until it had put a value there."""
        return self.format == 1 and self.first_key == self.next_key


class SidecarValues(ValueStore):
    file_endings: tuple[str, ...] = (SUFFIX,)
    cache_bytes = None

    def __init__(self, db: apsw.Connection, path: str, transaction: Callable[[], Transaction]) -> None:
        self._db, self._path, self._transaction = db, path, transaction
        self._sidecar: Sidecar | None = None
        self._release: Callable[[], object] = bool
        # The state in which the two files were last found to go together.
        self._checked_key = self._checked_opening = self._checked_commit = 0
        self._marked_state: tuple[int, int] | None = None  # Of the database's file, at the last mark.
        self.epoch = 0

    def close(self) -> None:
        self._sidecar, self._checked_key, self._checked_opening = None, 0, 0
        self._release()

    # Finding the right file

    @property
    def sidecar(self) -> Sidecar:
        if self._sidecar is None:
            if not self._path:
                raise DatabaseError(
                    "this database was copied into memory without its sidecar; "
                    "copy one that was made with single_file=True"
                )
            sidecar = open_sidecar(os.path.realpath(self._path + SUFFIX))
            self._release = release = weakref.finalize(self, sidecar.release)
            release.atexit, self._sidecar = False, sidecar
        return self._sidecar

    def _claim(self) -> _Claim:
        sql = "SELECT format, uuid, first_key, next_key FROM main.tsdb_store"
        rows: list[Any] = self._db.execute(sql).fetchall()
        is_well_typed = [tuple(map(type, row)) for row in rows] == [(int, bytes, int, int)]
        if not is_well_typed or not 0 < (claim := _Claim(*rows[0])).first_key <= claim.next_key:
            raise DatabaseError(f"{self._db.filename} is damaged: its table tsdb_store is malformed")
        return claim

    def create(self) -> None:
        """Start a sidecar, or join the one that is there. What was committed to it is left alone."""
        filesystem.check_in_place(self._db, self._path)
        claim, sidecar = self._claim(), self.sidecar
        try:
            header = sidecar.view().header
        except OperationalError:
            raise
        except DatabaseError:
            with self._replacing():
                if os.path.exists(sidecar.path) and os.path.getsize(sidecar.path):
                    sidecar.close()
                    filesystem.replace(sidecar.path, self._name_to_keep())  # Some of it may yet be saved.
            self._replace(header := Header(claim.format, uuid4().bytes, 1, 1), 1, ())
        if header.uuid != claim.uuid or header.next_key < claim.next_key:
            self._start_at(header.offered, header.offered, header.uuid)

    def _start_at(self, first_key: int, next_key: int, uuid: bytes) -> None:
        sql = "UPDATE main.tsdb_store SET first_key = ?, next_key = ?, uuid = ?; DELETE FROM main.tsdb_dead"
        self._db.execute(sql, (first_key, next_key, uuid))

    def _checked_view(self) -> View:
        """Refuse a sidecar that does not go with the database."""
        with snapshot(self._db):
            claim, sidecar = self._claim(), self.sidecar
            view = sidecar.view()
        filesystem.check_in_place(self._db, self._path)
        if view.header.uuid != claim.uuid:
            raise DatabaseError(f"{sidecar.path} belongs to another database")
        if view.header.next_key < claim.next_key:
            raise DatabaseError(f"{sidecar.path} is older than its database, and lacks some of its series")
        if sidecar.openings != self._checked_opening:  # A new file may use the keys of rolled-back values.
            self.epoch += 1
        self._checked_key, self._checked_commit = claim.next_key, view.commit.number
        self._checked_opening = sidecar.openings
        return view

    def _spare_newer_copies(self) -> None:
        """If the database has been put back to an earlier state, leave alone all that the sidecar holds."""
        view, claim = self._checked_view(), self._claim()
        committed = view.confirmed
        if not committed and view.header.offered > claim.next_key:  # Format 1 kept no note.
            committed = 1 + max(dict(self.sidecar.values_below(view.header.offered)), default=0)
        if committed > claim.next_key or (claim.first_key <= committed and self._has_displaced(view)):
            # Taking a key lets the newer copy tell in turn that it is not alone, if it comes back.
            self.sidecar.offer(fence := view.header.next_key + 1)
            self._start_at(fence, fence, claim.uuid)
        elif not self._transaction().has_written:
            self._confirm(claim)  # The last writer may not have lived to.

    def _has_displaced(self, view: View) -> bool:
        """Whether this very sidecar was last written beside another file, which may have been moved away."""
        noted = read_pair(view.pin.memory)
        with suppress(OSError):
            present = Pair.of(self._path, self.sidecar.path)
            return noted.sidecar == present.sidecar and noted.database != present.database
        return False

    # Reading

    def check_holds(self, first_key: int, next_key: int) -> None:
        if next_key != self._checked_key and not self._claim().needs_no_sidecar:
            self._checked_view()

    def pin(self) -> Pin:
        sidecar = self.sidecar
        view = sidecar.view()
        if sidecar.openings != self._checked_opening or view.commit.number != self._checked_commit:
            view = self._checked_view()
        return view.pin

    # Writing

    def prepare_write(self) -> int:
        self._spare_newer_copies()
        claim, header, transaction = self._claim(), self.sidecar.view().header, self._transaction()
        if not transaction.has_written:
            transaction.has_written = True
            filesystem.restrict(self.sidecar.path, filesystem.access_of(self._path))
            unreachable = reclaim.take_unreachable(self._db, transaction.token)
            if own := [(first, stop) for first, stop in unreachable if first >= claim.first_key]:
                self._sync_commits()
                self.sidecar.free(own)
        if header.next_key > claim.next_key:
            reclaim.drop_orphans(self._db, transaction.token, self.sidecar, claim.next_key, header)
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

    def mark(self) -> None:
        """Take a key, so that a copy made before this transaction can tell that it has fallen behind.

        A copy of the database's file is of its last checkpoint, so once after each of those is enough.
        """
        filesystem.check_in_place(self._db, self._path)
        status = os.stat(self._path)
        if (state := (status.st_mtime_ns, status.st_size)) == self._marked_state:
            return
        if self._claim().next_key <= self._checked_view().confirmed:
            self.sidecar.offer(stop := self.prepare_write() + 1)
            self._db.execute("UPDATE main.tsdb_store SET next_key = ?", (stop,))
        self._transaction().marked_state = state

    def prepare_commit(self) -> None:
        claim, transaction = self._claim(), self._transaction()
        if self._checked_view().header.offered < claim.next_key:
            self.sidecar.offer(claim.next_key)

        def after_commit() -> None:
            self._marked_state = transaction.marked_state
            self._confirm(claim)

        transaction.after_commit = after_commit

    def _confirm(self, committed: _Claim) -> None:
        with suppress(DatabaseError, OSError):  # The commit stands regardless.
            view = self.sidecar.view()
            if view.header.uuid == committed.uuid and view.confirmed < committed.next_key:
                self._sync_commits()
                self.sidecar.confirm(committed.uuid, committed.next_key)
            if view.header.uuid == committed.uuid and committed.next_key >= view.confirmed:
                self._pair(view)

    def _pair(self, view: View) -> None:
        if read_pair(view.pin.memory) != Pair.of(self._path, self.sidecar.path):
            self.sidecar.pair_with(self._path)

    def _sync_commits(self) -> None:
        try:
            reclaim.sync_commits(self._path)
        except OSError as error:
            raise OperationalError(f"cannot sync {self._path}: {error.strerror}") from None

    # Upkeep

    def problems(self, live: list[KeyRange]) -> Iterator[str]:
        """Every key that was committed is in use once, or dead, or gone, or may be another database's."""
        if (claim := self._claim()).needs_no_sidecar:
            return
        self._checked_view()
        sidecar, reached = self.sidecar, 1
        faults, keys = sidecar.survey()
        yield from (str(sidecar.damaged(fault)) for fault in faults)
        for first, stop in sorted([*live, *reclaim.dead(self._db), (claim.next_key, claim.next_key)]):
            if first < reached:
                yield f"key {first} is claimed twice, or is not this database's"
            elif bisect_left(keys, max(reached, claim.first_key)) < bisect_left(keys, first):
                yield f"{sidecar.path} has values from key {reached} on that nothing names"
            reached = max(reached, stop)

    def fill(self, live: Iterable[tuple[int, Any]]) -> None:
        claim = self._claim()
        header = Header(claim.format, uuid4().bytes, claim.next_key, claim.next_key)
        self._copy(self.sidecar.path, header, claim.next_key, live)
        self._start_at(1, claim.next_key, header.uuid)

    def shrink(self, live: Iterable[tuple[int, Any]]) -> None:
        """The old file and the new both hold every live value, so a crash may leave either."""
        self._spare_newer_copies()
        claim, header = self._claim(), self.sidecar.view().header
        if claim.first_key > 1 and (shared := self.sidecar.values_below(claim.first_key)):
            with self._replacing() as draft:
                self._copy(draft, header._replace(next_key=claim.first_key), claim.first_key - 1, shared)
                filesystem.replace(draft, self._name_to_keep())
            del shared  # It would keep the old file mapped, and Windows replaces no such file.
        self._sync_commits()
        with snapshot(self._db):
            self._replace(header, claim.next_key, live)
        self._start_at(1, claim.next_key, claim.uuid)
        self._confirm(claim)

    def _replace(self, header: Header, confirmed: int, live: Iterable[tuple[int, Any]]) -> None:
        """A file gets the sidecar's name only once it is whole and durable."""
        with self._replacing() as draft:
            self._copy(draft, header, confirmed, live)
            filesystem.check_in_place(self._db, self._path)
            self.sidecar.replace_with(draft)

    def _copy(self, path: str, header: Header, confirmed: int, values: Iterable[tuple[int, Any]]) -> None:
        Sidecar.create(path, filesystem.access_of(self._path), header, confirmed, values)

    @contextmanager
    def _replacing(self) -> Iterator[str]:
        """The name for a draft, which does not outlast the block."""
        draft = f"{self.sidecar.path}.partial"
        try:
            with filesystem.drafts(draft):
                yield draft
        except OSError as error:
            raise OperationalError(f"cannot write {self.sidecar.path}: {error.strerror}") from None

    def _name_to_keep(self) -> str:
        return f"{self.sidecar.path}-{secrets.token_hex(4)}.kept"
