"""The checksums inside a page (see format.py): writing them all, and testing one part against its own."""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import address, pointer
from tsdb.kernels.pages import format
from tsdb.kernels.pages.digest import digest
from tsdb.kernels.pages.format import CHECKSUM_BYTES, HEAD_AT, PagePlan, PageSizes

Part = tuple[int, int, int]  # Its offset and size, and the offset of its checksum.

_part_checksum, _blocks_in = routine(format.part_checksum), routine(format.blocks_in)


@routine(forceinline=True)
def head_part(plan: Any) -> Part:
    return HEAD_AT, plan.checksums_at - HEAD_AT, plan.checksums_at


@routine(forceinline=True)
def fine_part(plan: Any, size: int, block: int) -> Part:
    return plan.fine_at + block * size, size, plan.checksums_at + (1 + block) * CHECKSUM_BYTES


@routine(forceinline=True)
def record_part(offset: int, stride: int) -> Part:
    return offset, stride - CHECKSUM_BYTES, offset + stride - CHECKSUM_BYTES


@routine
def is_sound(page: int, key: int, salt: int, part: Part) -> bool:
    """Whether a part of the page at an address has its checksum."""
    offset, size, checksum_at = part
    found = _part_checksum(digest(page + offset, size), salt, key, offset)
    return bool(pointer(page + checksum_at, np.int64)[0] == found)


@routine
def _seal(page: int, key: int, salt: int, part: Part) -> None:
    offset, size, checksum_at = part
    pointer(page + checksum_at, np.int64)[0] = _part_checksum(digest(page + offset, size), salt, key, offset)


@kernel
def seal_page(page: Any, key: int, layout: PageSizes, plan: PagePlan) -> None:
    start = address(page)
    _seal(start, key, plan.salt, head_part(plan))
    for block in range(_blocks_in(plan.rows)):
        _seal(start, key, plan.salt, fine_part(plan, layout.fine_bytes, block))
    for slot in range(plan.rows):
        _seal(start, key, plan.salt, record_part(plan.records_at + slot * plan.stride, plan.stride))
