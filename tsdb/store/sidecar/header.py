"""The sidecar's first value, which ties it to its database."""

import struct
from typing import Any, NamedTuple

from tsdb.errors import DatabaseError
from tsdb.store.values import checksum
from tsdb.store.versions import check_format

_KEY = bytes(8)
_FIELDS = struct.Struct("<8sI16sQQ")  # The magic and a `Header`. Then comes a checksum of them.
_CHECKSUM_BYTES = 8
_MAGIC = b"tsdbpage"


class Header(NamedTuple):
    format: int
    uuid: bytes
    next_key: int
    offered: int  # No SQLite commit that names a key from here on has been attempted.


def read_header(transaction: Any, path: str) -> Header:
    stored = bytes(transaction.get(_KEY, b"")[: _FIELDS.size + _CHECKSUM_BYTES])
    if len(stored) < _FIELDS.size or not stored.startswith(_MAGIC):
        raise damaged(path, "it has no tsdb header")
    _, *fields = _FIELDS.unpack_from(stored)
    header = Header(*fields)
    check_format(path, header.format)
    if stored != _packed(header):
        raise damaged(path, "its header fails its checksum")
    return header


def write_header(transaction: Any, header: Header) -> None:
    transaction.put(_KEY, _packed(header))


def damaged(path: str, how: str) -> DatabaseError:
    return DatabaseError(f"{path} is damaged: {how}")


def _packed(header: Header) -> bytes:
    fields = _FIELDS.pack(_MAGIC, *header)
    return fields + checksum(0, fields).to_bytes(_CHECKSUM_BYTES, "little")
