"""The sidecar's first value, which ties it to its database, and its note of what that has committed."""

import os
import struct
from typing import Any, BinaryIO, NamedTuple

from tsdb.errors import DatabaseError
from tsdb.store.filesystem import generation_of
from tsdb.store.values import checksum
from tsdb.store.versions import check_format

_KEY = bytes(8)
_FIELDS = struct.Struct("<8sI16sQQ")  # The magic and a `Header`. Then come a checksum of them, and its marks.
_CHECKSUM_BYTES = 8
_MAGIC = b"tsdbpage"
_MARK_BYTES, _MARKS = 4, 128

# The note is written after SQLite's commit, when the write lock has gone, so it lies outside LMDB's tree:
# in a sector of the first page that LMDB never uses. It may lag.
_NOTE = struct.Struct("<QQ")  # A key, and the checksum of the UUID under it.
_NOTE_AT = 1024
_PAIR = struct.Struct("<QQ")  # The `Pair` that the note was written for.
_PAIR_AT = _NOTE_AT + _NOTE.size


class Pair(NamedTuple):
    """The two files, each by a digest of its inode. A move keeps that, and a copy gets another."""

    database: int
    sidecar: int

    @classmethod
    def of(cls, database: str, sidecar: str) -> "Pair":
        of_database, of_sidecar = (b"%d" % os.stat(path).st_ino for path in (database, sidecar))
        return cls(checksum(0, of_database), checksum(0, of_sidecar + generation_of(sidecar)))


class Header(NamedTuple):
    format: int
    uuid: bytes
    next_key: int
    offered: int  # No SQLite commit that names a key from here on has been attempted.
    marks: bytes = b""  # A random one for each of LMDB's latest commits, the newest first.

    def descends_from(self, earlier: "Header", commits: int) -> bool:
        mark = self.marks[commits * _MARK_BYTES :][:_MARK_BYTES]
        return commits > 0 and bool(mark) and earlier.marks.startswith(mark)


def read_header(stored: bytes, path: str) -> Header:
    if len(stored) < _FIELDS.size or not stored.startswith(_MAGIC):
        raise damaged(path, "it has no tsdb header")
    _, *fields = _FIELDS.unpack_from(stored)
    header = Header(*fields)._replace(marks=stored[_FIELDS.size + _CHECKSUM_BYTES :])
    check_format(path, header.format)
    if stored != _packed(header):
        raise damaged(path, "its header fails its checksum")
    return header


def write_header(transaction: Any, header: Header) -> None:
    marks = os.urandom(_MARK_BYTES) + header.marks[: (_MARKS - 1) * _MARK_BYTES]
    transaction.put(_KEY, _packed(header._replace(marks=marks)))


def read_confirmed(file: memoryview, header: Header) -> int:
    """A database has durably committed the keys below this. 0 if there is no note."""
    key, expected = _NOTE.unpack_from(file, _NOTE_AT)
    return int(key) if expected == checksum(key, header.uuid) else 0


def write_confirmed(file: BinaryIO, uuid: bytes, key: int) -> None:
    file.seek(_NOTE_AT)
    file.write(_NOTE.pack(key, checksum(key, uuid)))


def read_pair(file: memoryview) -> Pair:
    """The second half is stored mixed with the first, so that damage to either names no file."""
    database, mixed = _PAIR.unpack_from(file, _PAIR_AT)
    return Pair(database, mixed ^ database)


def write_pair(file: BinaryIO, pair: Pair) -> None:
    file.seek(_PAIR_AT)
    file.write(_PAIR.pack(pair.database, pair.sidecar ^ pair.database))


def damaged(path: str, how: str) -> DatabaseError:
    return DatabaseError(f"{path} is damaged: {how}")


def _packed(header: Header) -> bytes:
    fields = _FIELDS.pack(_MAGIC, header.format, header.uuid, header.next_key, header.offered)
    return fields + checksum(0, fields).to_bytes(_CHECKSUM_BYTES, "little") + header.marks
