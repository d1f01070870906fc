"""Bulk reads of records, given their addresses."""

from typing import Any

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address, copy_bytes, offset, prefetch
from tsdb.kernels.compiler.vectors import minimum
from tsdb.kernels.pages.structs import header_at

_AHEAD = 4


@kernel
def copy_records(records: Any, sources: Any, ids: Any, length: int, rows: Any, target: Any) -> bool:
    """Copy each record's values to a row of bytes. False if one has another id or length than expected."""
    size = target.shape[1]
    for at in range(len(records)):
        prefetch(records[minimum(at + _AHEAD, len(records) - 1)], minimum(size + 64, 4096))
        header = header_at(records[at])
        if header.id != ids[at] or header.length != length:
            return False
        copy_bytes(address(offset(target, rows[at] * size)), sources[at], size)
    return True


@kernel
def read_headers(records: Any, ids: Any, lengths: Any) -> None:
    for at in range(len(records)):
        header = header_at(records[at])
        ids[at], lengths[at] = header.id, header.length
