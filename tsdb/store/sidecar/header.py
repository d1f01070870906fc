"""The sidecar's first value, which ties it to its database."""

import struct
from typing import Any, NamedTuple

from tsdb.errors import DatabaseError
from tsdb.store.schema import FORMAT, check_format
from tsdb.store.sidecar.addresses import checksum

_KEY = bytes(8)
_FIELDS = struct.Struct("<8sI16sQQ")  # Then a checksum of them.
_MAGIC = b"tsdbpage"


class Header(NamedTuple):
    uuid: bytes
    next_key: int
    offered: int  # No SQLite commit that names a key from here on has been attempted.


def read_header(transaction: Any, path: str) -> Header:
    stored = bytes(transaction.get(_KEY, b"")[: _FIELDS.size + 8])
    if len(stored) < _FIELDS.size or not stored.startswith(_MAGIC):
        raise damaged(path, "it has no tsdb header")
    _, version, *fields = _FIELDS.unpack_from(stored)
    check_format(path, version)
    if stored != _packed(header := Header(*fields)):
        raise damaged(path, "its header fails its checksum")
    return header


def write_header(transaction: Any, header: Header) -> None:
    transaction.put(_KEY, _packed(header))


def damaged(path: str, how: str) -> DatabaseError:
    return DatabaseError(f"{path} is damaged: {how}")


def _packed(header: Header) -> bytes:
    fields = _FIELDS.pack(_MAGIC, FORMAT, *header)
    return fields + checksum(0, fields).to_bytes(8, "little")
