"""The byte layout of a page: up to PAGE_ROWS similar series and their summaries, in one stored value.

A page's series are from `span` to `length` points long. Summaries describe the first `span`
points, normalised, in bytes on the page's own scale, with the series of a block side by side:

    48 bytes of padding
    head       coarse[block][channel][segment][lane]            means
               ends[block][channel][point][lane]                the first 4 values, the last 4 backwards
    checksums  of the head, and of each block's fine summary
    fine       fine[block][channel][plane][segment][lane]       means, minima, maxima
    records    `stride` bytes apart
    record     i64 id | i64 length | (f64 mean, f64 deviation) per channel | values | checksum

A search reads only the parts that it needs, so each has a checksum of its own: see `part_checksum`.
Values are as given, or narrow (see narrow.py). The last fine segment's minimum and maximum run on to the
series' own end. A page's outline, which is kept apart so that a page can be pruned unread, has its scale
and the box of its coarse means:

    outline    (f64 base, f64 step) per channel | (32 least, 32 greatest bytes) per channel

A page of format 1 has no checksums inside it, and its records follow in further values, `per_value` to each.
"""

import functools
from typing import NamedTuple

from tsdb.kernels.narrow import narrow_bytes

PAGE_ROWS = 256
BLOCK_ROWS = 32
PAGE_BLOCKS = PAGE_ROWS // BLOCK_ROWS
FINE_SEGMENTS = 64
COARSE_SEGMENTS = 32  # A coarse segment is two fine ones.
LEAST_WIDTH = 3
END_POINTS = 4
TREE_DIMENSIONS = 5
TREE_LIMIT = 1e30  # Tree coordinates are float32, so boxes and queries alike are clamped to this.
HEAD_AT = 48  # LMDB starts a value 16 bytes into a disk page; this reaches a cache line.
RECORD_HEADER = 16
CHECKSUM_BYTES = 8
SCALE_BYTES = 16  # Per channel, as is the next.
OUTLINE_BYTES = SCALE_BYTES + 2 * COARSE_SEGMENTS

_MOMENT_BYTES = 16  # Per channel.
_CACHE_LINE, _DISK_PAGE, _LMDB_HEADER = 64, 4096, 16
_ALIGNED_FROM = 8 * _DISK_PAGE  # Fine summaries this large start on a disk page, so that fewer are read.


class PageSizes(NamedTuple):
    """How series of some lengths are summarised."""

    span: int
    length: int
    width: int
    segments: int
    coarse_width: int
    coarse_segments: int
    coarse_bytes: int  # What a block takes in each region.
    end_bytes: int
    fine_bytes: int
    values_at: int  # In a record.


class PagePlan(NamedTuple):
    """Where the parts of a page lie. Its entry stores the first STORED_FIELDS, which a writer may choose."""

    salt: int  # In every part's checksum, so that no other page's part can pass for it.
    narrow: int
    fine_at: int
    records_at: int
    stride: int
    rows: int
    ends_at: int
    checksums_at: int
    per_value: int = 0  # Only in format 1.

    def value_sizes(self) -> list[int]:
        if not self.per_value:
            return [self.records_at + self.rows * self.stride]
        firsts = range(0, self.rows, self.per_value)
        return [self.records_at, *(min(self.per_value, self.rows - first) * self.stride for first in firsts)]


STORED_FIELDS = 5


def part_checksum(digest: int, salt: int, key: int, offset: int) -> int:
    """That of a part at some offset in a page, from the XXH3 of its bytes. Its low 64 bits are stored."""
    return digest ^ salt ^ key << 32 ^ offset


@functools.lru_cache(4096)
def layout_of(span: int, length: int, channels: int) -> PageSizes:
    width = segment_width(span)
    coarse_width = min(2 * width, span)
    segments, coarse_segments = span // width, span // coarse_width
    plane = channels * BLOCK_ROWS
    block_bytes = coarse_segments * plane, 2 * END_POINTS * plane, 3 * segments * plane
    return PageSizes(
        span, length, width, segments, coarse_width, coarse_segments, *block_bytes, values_at(channels)
    )


def values_at(channels: int) -> int:
    return RECORD_HEADER + _MOMENT_BYTES * channels


def blocks_in(rows: int) -> int:
    return (rows + BLOCK_ROWS - 1) // BLOCK_ROWS


def head_offsets(layout: PageSizes, rows: int) -> tuple[int, int]:
    """Where a page's end points start, and where they stop."""
    ends_at = HEAD_AT + blocks_in(rows) * layout.coarse_bytes
    return ends_at, ends_at + blocks_in(rows) * layout.end_bytes


@functools.lru_cache(256)
def new_plan(layout: PageSizes, rows: int, channels: int, itemsize: int, narrow: bool, salt: int) -> PagePlan:
    head, fine, stride = _least_sizes(layout, rows, channels, itemsize, narrow)
    unit = _DISK_PAGE if fine >= _ALIGNED_FROM else _CACHE_LINE
    fine_at = _rounded_up(_LMDB_HEADER + head, unit) - _LMDB_HEADER
    return PagePlan(salt, int(narrow), fine_at, fine_at + fine, stride, rows, *head_offsets(layout, rows))


def completed_plan(layout: PageSizes, rows: int, channels: int, itemsize: int, *stored: int) -> PagePlan:
    """A plan from its stored fields. One whose parts would overlap is a ValueError."""
    plan = PagePlan._make((*stored, rows, *head_offsets(layout, rows), 0))
    head, fine, stride = _least_sizes(layout, rows, channels, itemsize, bool(plan.narrow))
    if plan.fine_at < head or plan.records_at < plan.fine_at + fine or plan.stride < stride:
        raise ValueError("a page's parts overlap")
    return plan


def _least_sizes(
    layout: PageSizes, rows: int, channels: int, itemsize: int, narrow: bool
) -> tuple[int, int, int]:
    """Of all that comes before the fine summaries, of those, and of a record."""
    (_, checksums_at), blocks = head_offsets(layout, rows), blocks_in(rows)
    values = narrow_bytes(layout.length, channels) if narrow else layout.length * channels * itemsize
    record = layout.values_at + _rounded_up(values, 8) + CHECKSUM_BYTES
    return checksums_at + (1 + blocks) * CHECKSUM_BYTES, blocks * layout.fine_bytes, record


def format_1_plan(layout: PageSizes, rows: int, channels: int, itemsize: int) -> PagePlan:
    """Format 1 stored no plan, so none of this may change."""
    ends_at, fine_at = head_offsets(layout, rows)
    stride = layout.values_at + _rounded_up(layout.length * channels * itemsize, 8)
    fits = [max(1, (pages * 4096 - 16) // stride) for pages in range(6, 11)]
    per_value = min(fits, key=lambda count: -(count * stride + 16) % 4096 / count)
    records_at = fine_at + blocks_in(rows) * layout.fine_bytes
    return PagePlan(0, 0, fine_at, records_at, stride, rows, ends_at, fine_at, per_value)


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def segment_width(length: int) -> int:
    return min(length, max(LEAST_WIDTH, -(-length // FINE_SEGMENTS)))


def tree_segment(dimension: int, span: int, channels: int) -> tuple[int, int, int]:
    """The channel, start and stop of the values whose mean is one of a series' tree coordinates."""
    parts = 5 if channels == 1 else 3
    part = dimension // channels
    return dimension % channels, part * span // parts, (part + 1) * span // parts
