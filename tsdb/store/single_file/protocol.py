"""A table as a `ValueStore`. Commits, rollbacks and snapshots are SQLite's own, so only the cache needs care.

Every change to the values puts a new random stamp in `tsdb_store.uuid`. A stamp that this connection did not
leave there means another's commit, a rollback or a restore, after which any key may name something else.
"""

import secrets
import sys
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import apsw

from tsdb.store.single_file.cache import CachePin, Copy, cost, slab_sizes
from tsdb.store.single_file.pieces import KEY_LIMIT, Pieces
from tsdb.store.values import KeyRange, Pin, Put, ValueStore

CACHE_BYTES = 512 << 20

_STAMP_BYTES = 16
_WRITER_BITS = 63


class SingleFileValues(ValueStore):
    file_endings: tuple[str, ...] = ()

    def __init__(self, db: apsw.Connection, poll: Callable[[], None]) -> None:
        self._db, self._poll, self._pieces = db, poll, Pieces(db)
        # A database in memory bounds its own cache, and has no disk to fall back on.
        self._room = self.cache_bytes = CACHE_BYTES if db.filename else sys.maxsize
        self._pin: CachePin | None = None
        self._stamp: object = None
        self.epoch = -1  # It counts down, so that none is also a sidecar's.

    def close(self) -> None:
        self._pin = None

    def create(self) -> None:
        self._keep_only(())  # A damaged collection is dropped without its values.

    def check_holds(self, first_key: int, next_key: int) -> None:
        """They cannot be parted from the database."""

    # Reading

    def pin(self) -> Pin:
        return self._current()

    def pin_all(self, sizes: Mapping[int, int]) -> Pin:
        pin = self._current()
        if (lacking := sum(cost(size) for key, size in sizes.items() if key not in pin.copies)) > pin.free:
            pin = self._go_on_with(_evicted(pin.copies, sizes, lacking - pin.free))
        pin.find_all(sizes, self._poll)
        return pin

    def _current(self) -> CachePin:
        self._catch_up()
        return self._pin or self._go_on_with({})

    def _catch_up(self) -> None:
        if (stamp := self._db.execute("SELECT uuid FROM main.tsdb_store").get) != self._stamp:
            self._drop(lambda key, copy: self._pieces.writer_of(key) != copy.writer)
            self.epoch -= 1
            self._stamp = stamp

    def _drop(self, is_gone: Callable[[int, Copy], bool]) -> None:
        copies = self._pin.copies if self._pin else {}
        if len(kept := {key: copy for key, copy in copies.items() if not is_gone(key, copy)}) < len(copies):
            self._go_on_with(kept)

    def _go_on_with(self, copies: dict[int, Copy]) -> CachePin:
        owner = weakref.ref(self)  # A cycle would keep the copies until the next collection.

        def retire(pin: CachePin) -> None:
            if (values := owner()) and pin is values._pin:
                values.close()

        self._pin = pin = CachePin(self._pieces, self._room, copies, retire)
        return pin

    # Writing

    def prepare_write(self) -> int:
        found = self._db.execute("SELECT next_key FROM main.tsdb_store").get
        if type(found) is not int or not 0 < found < KEY_LIMIT:
            raise self._pieces.damaged("its table tsdb_store is malformed")
        return found

    @contextmanager
    def writing(self, stop: int) -> Iterator[Put]:
        self._restamp()
        writer = secrets.randbits(_WRITER_BITS)
        yield lambda key, value: self._pieces.write(key, writer, value)
        self._db.execute("UPDATE main.tsdb_store SET next_key = ?", (stop,))

    def discard(self, ranges: list[KeyRange]) -> None:
        if ranges:
            self._restamp()
            self._pieces.delete(ranges)
            gone = _among(ranges)
            self._drop(lambda key, _: gone(key))

    def _restamp(self) -> None:
        self._catch_up()
        self._stamp = stamp = secrets.token_bytes(_STAMP_BYTES)
        self._db.execute("UPDATE main.tsdb_store SET uuid = ?", (stamp,))

    def prepare_commit(self) -> None:
        """SQLite's commit is the only one."""

    # Upkeep

    def problems(self, live: list[KeyRange]) -> Iterator[str]:
        self.close()  # What is checked must be the file.
        self._catch_up()
        next_key, reached = self.prepare_write(), 1
        for first, stop in sorted([*live, (next_key, next_key)]):
            if first < reached:
                yield f"key {first} is claimed twice, or is not this database's"
            reached = max(reached, stop)
        is_live = _among(live)
        if strays := [key for key in self._pieces.keys() if not is_live(key)]:  # noqa: SIM118
            yield f"tsdb_values has values from key {min(strays)} on that nothing names"

    def fill(self, live: Iterable[tuple[int, Any]]) -> None:
        with self._db:
            self._keep_only(live)

    shrink = fill  # VACUUM follows.

    def _keep_only(self, live: Iterable[tuple[int, Any]]) -> None:
        self._restamp()
        unwanted, writer = self._pieces.keys(), secrets.randbits(_WRITER_BITS)
        for key, value in live:
            if key in unwanted:
                unwanted.remove(key)
            else:
                self._pieces.write(key, writer, value)
        self.discard([(key, key + 1) for key in unwanted])


def _evicted(copies: dict[int, Copy], wanted: Mapping[int, int], excess: int) -> dict[int, Copy]:
    """The copies that are left when the oldest slabs with nothing wanted have given up so many bytes."""
    needed, gone = {copies[key].slab for key in wanted.keys() & copies.keys()}, set()
    for slab, size in slab_sizes(copies).items():
        if excess > 0 and slab not in needed:
            gone.add(slab)
            excess -= size
    return {key: copy for key, copy in copies.items() if copy.slab not in gone}


def _among(ranges: list[KeyRange]) -> Callable[[int], bool]:
    """Whether a key is in one of some ranges, which do not overlap."""
    edges = sorted(edge for keys in ranges for edge in keys)
    return lambda key: bisect_right(edges, key) % 2 == 1
