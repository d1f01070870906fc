"""The byte layout of a page: up to PAGE_ROWS similar series, as one summary and some raw values.

A page's series are from `span` to `length` points long. Summaries describe the first `span`
points, normalised, in bytes on the page's own scale, with the series of a block side by side:

    summary    48 bytes of padding
               coarse[block][channel][segment][lane]            means
               ends[block][channel][point][lane]                the first 4 values, the last 4 backwards
               fine[block][channel][plane][segment][lane]       means, minima, maxima
    raw value  up to `per_value` records, `stride` bytes apart
    record     i64 id | i64 length | (f64 mean, f64 deviation) per channel | values, as given

The last fine segment's minimum and maximum run on to the series' own end. A page's outline, which
is kept apart so that a page can be pruned unread, has its scale and the box of its coarse means:

    outline    (f64 base, f64 step) per channel | (32 least, 32 greatest bytes) per channel
"""

import functools
from typing import NamedTuple

PAGE_ROWS = 256
BLOCK_ROWS = 32
PAGE_BLOCKS = PAGE_ROWS // BLOCK_ROWS
FINE_SEGMENTS = 64
COARSE_SEGMENTS = 32  # A coarse segment is two fine ones.
LEAST_WIDTH = 3
END_POINTS = 4
TREE_DIMENSIONS = 5
TREE_LIMIT = 1e30  # Tree coordinates are float32, so boxes and queries alike are clamped to this.
SUMMARY_PADDING = 48  # LMDB starts a value 16 bytes into a page; this reaches a cache line.
RECORD_HEADER = 16
SCALE_BYTES = 16  # Per channel, as is the next.
OUTLINE_BYTES = SCALE_BYTES + 2 * COARSE_SEGMENTS
DIRECTORY_BITS = 20  # See tsdb.store.values.
ADDRESS_BITS = 44  # A 48-bit address, in units of 16 bytes.

_MOMENT_BYTES = 16  # Per channel.
_DISK_PAGE = 4096
_LMDB_HEADER = 16


class PageSizes(NamedTuple):
    span: int
    length: int
    width: int
    segments: int
    coarse_width: int
    coarse_segments: int
    coarse_bytes: int  # What a block takes in each region of the summary.
    end_bytes: int
    fine_bytes: int
    values_at: int
    stride: int
    per_value: int

    def summary_bytes(self, rows: int) -> int:
        *_, end = regions(self, rows)
        return end

    def value_sizes(self, rows: int) -> list[int]:
        """The bytes in each value of a page: the summary, then the raw ones."""
        raw = (min(self.per_value, rows - first) * self.stride for first in range(0, rows, self.per_value))
        return [self.summary_bytes(rows), *raw]


def regions(layout: PageSizes, rows: int) -> tuple[int, int, int, int]:
    """Where in a page's summary its coarse means, end points and fine summaries start, and where it ends."""
    blocks = (rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    ends = SUMMARY_PADDING + blocks * layout.coarse_bytes
    fine = ends + blocks * layout.end_bytes
    return SUMMARY_PADDING, ends, fine, fine + blocks * layout.fine_bytes


@functools.lru_cache(4096)
def layout_of(span: int, length: int, channels: int, itemsize: int) -> PageSizes:
    width = segment_width(span)
    coarse_width = min(2 * width, span)
    segments, coarse_segments = span // width, span // coarse_width
    plane = channels * BLOCK_ROWS
    coarse, ends, fine = coarse_segments * plane, 2 * END_POINTS * plane, 3 * segments * plane
    values_at = RECORD_HEADER + _MOMENT_BYTES * channels
    stride = values_at + -(-length * channels * itemsize // 8) * 8
    # A value is the unit of I/O, so keep it near 32 KB, at the size that wastes least of its last page.
    # Files do not store the result, so this choice is part of their format.
    fits = [max(1, (pages * _DISK_PAGE - _LMDB_HEADER) // stride) for pages in range(6, 11)]
    per_value = min(fits, key=lambda count: -(count * stride + _LMDB_HEADER) % _DISK_PAGE / count)
    return PageSizes(
        span,
        length,
        width,
        segments,
        coarse_width,
        coarse_segments,
        coarse,
        ends,
        fine,
        values_at,
        stride,
        per_value,
    )


def segment_width(length: int) -> int:
    return min(length, max(LEAST_WIDTH, -(-length // FINE_SEGMENTS)))


def tree_segment(dimension: int, span: int, channels: int) -> tuple[int, int, int]:
    """The channel, start and stop of the values whose mean is one of a series' tree coordinates."""
    parts = 5 if channels == 1 else 3
    part = dimension // channels
    return dimension % channels, part * span // parts, (part + 1) * span // parts
