"""All that the store asks of the place where pages and chunks lie: immutable values under integer keys.

Keys count up from 1. Callers keep each value's key, size and checksum in SQLite, and read it by those.
"""

import ctypes
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

import numpy as np
import xxhash

KeyRange = tuple[int, int]  # first, stop
ValueName = tuple[int, int, int]  # key, size, checksum
Put = Callable[[int, Any], None]  # key, bytes

# A key's low _SLOT_BITS choose its slot in a pin's directory of verified values. The slot is a positive int64
# with the rest of the key above _ADDRESS_BITS of address, in 16 bytes. What does not fit is not remembered.
_SLOT_BITS, _ADDRESS_BITS, _ALIGNMENT_BITS = 20, 44, 4
_SLOT = (1 << _SLOT_BITS) - 1
_ADDRESS = (1 << _ADDRESS_BITS) - 1
_ADDRESS_LIMIT = 1 << (_ADDRESS_BITS + _ALIGNMENT_BITS)
_KEY_LIMIT = 1 << (63 - _ADDRESS_BITS + _SLOT_BITS)


def checksum(key: int, value: Any) -> int:
    """63 bits, so that SQLite can hold it."""
    return xxhash.xxh3_64_intdigest(value, key) >> 1


def checksums_of(keys: Iterable[int], values: Iterable[Any]) -> Any:
    """An array of many, in a third of the time."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, values, keys), np.uint64) >> 1


class Pin(ABC):
    """Gives values addresses, good while it is referred to and the caller's SQLite snapshot lasts.

    A value is verified whole, or else found and verified in parts by its reader. Any thread may read at an
    address, but where the store has a cache only the connection's own may ask for one.
    """

    # How kernels read ahead while `is_cold`: the address of a C function of (address, size, advice) as
    # madvise is, and that advice.
    announcer = 0, 0

    def __init__(self) -> None:
        self._slots, self._checksums = _table(), _table()
        self.directory = np.frombuffer(self._slots, np.int64)
        self.generation = 0  # When it changes, readers must drop what they have found and verified.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        """The `with` block has held the reference that keeps addresses good."""

    @abstractmethod
    def verify(self, key: int, size: int, expected: int) -> int:
        """Check a value against its checksum, `_remember` it and return its address, a multiple of 16."""

    @abstractmethod
    def read(self, key: int, size: int, expected: int) -> memoryview:
        """A value, freshly checked. The view keeps its own memory alive."""

    @abstractmethod
    def find(self, key: int, size: int) -> int:
        """The address of a value's `size` bytes, of which none has been read or verified."""

    @abstractmethod
    def failure(self, key: int) -> Exception:
        """The error for a value that fails a checksum."""

    def has_room_for(self, key: int, size: int) -> bool:
        """Whether `find` would stay within the cache. If not, a reader of a few parts should copy them."""
        return True

    def parts(self, key: int, size: int, offsets: list[int], count: int) -> bytes:
        """A copy of `count` bytes from each of some offsets in a value, unverified."""
        address = self.find(key, size)
        return b"".join([ctypes.string_at(address + offset, count) for offset in offsets])

    def found_with(self, key: int) -> Iterable[int]:
        """Keys that `find` takes no time over, once it has found this one."""
        return ()

    def is_cold(self) -> bool:
        """Whether reads have lately had to wait for the disk, so that they are worth announcing."""
        return False

    def read_ahead(self, addresses: Any, sizes: Any) -> None:  # noqa: B027
        """Start bringing ranges of found values, given as two arrays, from the disk."""

    def address(self, key: int, size: int, expected: int) -> int:
        """Like `verify`, but it reads only a value that this process has not touched yet."""
        slot = self._slots[key & _SLOT]
        known = slot and slot >> _ADDRESS_BITS == key >> _SLOT_BITS
        if known and self._checksums[key & _SLOT] == expected:
            return (slot & _ADDRESS) << _ALIGNMENT_BITS
        return self.verify(key, size, expected)

    def forget(self, first: int, stop: int) -> None:
        """Have a range of keys verified again."""
        self.generation += 1
        self.directory[np.arange(first, min(stop, first + len(self.directory))) & _SLOT] = 0

    def _remember(self, key: int, address: int, expected: int) -> None:
        if address < _ADDRESS_LIMIT and key < _KEY_LIMIT:
            self._slots[key & _SLOT] = (key >> _SLOT_BITS) << _ADDRESS_BITS | address >> _ALIGNMENT_BITS
            self._checksums[key & _SLOT] = expected


def _table() -> memoryview:
    """An int64 for each slot, taking no memory until it is used."""
    return memoryview(mmap.mmap(-1, 8 << _SLOT_BITS, access=mmap.ACCESS_COPY)).cast("q")


class ValueStore(Protocol):
    """One connection's values. Changes need SQLite's write lock, and commit or roll back with it."""

    file_endings: tuple[str, ...]  # What it adds to the database's name, for files of its own.
    epoch: int  # Changes when a key that this connection has used may come to name another value.
    cache_bytes: int | None  # The room for copies of values, or None if they are read where they lie.

    def create(self) -> None:
        """Make ready to keep values, for a database that names none."""

    def check_holds(self, first_key: int, next_key: int) -> None:
        """Refuse to go on unless these keys, from `tsdb_store`, are here. Every statement asks."""

    def pin(self) -> Pin:
        """Addresses for the values of a snapshot that was taken before this call."""

    def pin_all(self, sizes: Mapping[int, int]) -> Pin:
        """A pin that has found the values with these keys and sizes. Others make way for them."""
        return self.pin()

    def prepare_write(self) -> int:
        """Recover, free what can be freed, and return the key that the next value must get."""

    def writing(self, stop: int) -> AbstractContextManager[Put]:
        """Take a value for each key in turn, from the one that `prepare_write` gave up to `stop`."""

    def discard(self, ranges: list[KeyRange]) -> None:
        """Give up keys. Their values stay for as long as any snapshot or savepoint can name them."""

    def mark(self) -> None:
        """Hear that a transaction has changed a collection, though perhaps none of its values."""
        return

    def prepare_commit(self) -> None:
        """Hear that SQLite is about to commit a transaction that has written values."""

    def problems(self, live: list[KeyRange]) -> Iterator[str]:
        """What is wrong with it, given the keys that are in use."""

    def fill(self, live: Iterable[tuple[int, Any]]) -> None:
        """Begin with these (key, value) pairs, for a backup whose tables have just been copied."""

    def shrink(self, live: Iterable[tuple[int, Any]]) -> None:
        """Keep only these (key, value) pairs, and no free space. Nobody else has the database open."""

    def close(self) -> None: ...
