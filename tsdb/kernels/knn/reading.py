"""A thread's reading of pages. Each part is announced to the disk, later verified, and then used.

Announcing also counts, so that tsdb_io gives what an empty cache would cost, whatever this one holds.
"""

import mmap

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Masks,
    call_c,
    call_python,
    highest_bit,
    lowest_bit,
    offset,
    pointer,
    prefetch,
)
from tsdb.kernels.compiler.vectors import maximum, minimum
from tsdb.kernels.knn.index_view import HEAD_BIT, SUMMARIES_WORD, VERIFIED_WORDS, IndexView, value_address
from tsdb.kernels.knn.worker import RECORD_RING, RECORDS_AHEAD, Worker
from tsdb.kernels.pages.checksums import Part, fine_part, head_part, is_sound, record_part
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, RECORD_HEADER
from tsdb.kernels.pages.structs import Plan, header_at

_DISK_PAGE = mmap.PAGESIZE
_GAP_BYTES = 8 << 10  # A disk reads through a gap like this in less time than it takes to begin again.
_ADVICE_BYTES = 128 << 10  # Linux reads only so much for one call.
_PREFETCH_BYTES = 4096


# Announcing


@routine(forceinline=True)
def _want(worker: Worker, start: int, size: int) -> None:
    """Add to the range at hand, or begin another."""
    reads, first = worker.reads, start & -_DISK_PAGE
    if not reads.start <= first <= reads.stop + _GAP_BYTES:
        _announce(worker)
        reads.start = first
    reads.stop = (start + size + _DISK_PAGE - 1) & -_DISK_PAGE


@routine
def _announce(worker: Worker) -> None:
    index, reads, counters = worker.index, worker.reads, worker.refiner.counters
    counters.pages_read += reads.stop > reads.start
    counters.bytes_read += reads.stop - reads.start
    while index.cold and reads.start < reads.stop:
        call_c(index.announcer, reads.start, minimum(reads.stop - reads.start, _ADVICE_BYTES), index.advice)
        reads.start += _ADVICE_BYTES
    reads.start = reads.stop = 0


@routine(apart=True)
def want_head(worker: Worker, page: int) -> None:
    plan = worker.index.pages[page].plan
    _want(worker, value_address(worker.index, page, 0), plan.records_at if plan.per_value else plan.fine_at)
    _announce(worker)


@routine(apart=True)
def want_fine(worker: Worker, page: int, fine: int, blocks: int) -> None:
    """Some blocks of the fine summaries at an address. In format 1 they came with the head."""
    size = worker.query.layout.fine_bytes
    while blocks and not worker.index.pages[page].plan.per_value:
        _want(worker, fine + lowest_bit(blocks) * size, size)
        blocks &= blocks - 1
    _announce(worker)


@routine(apart=True)
def want_rows(worker: Worker, page: int, masks: Masks) -> None:
    plan = worker.index.pages[page].plan
    # Rows this near the first of them would join its range one by one.
    near = 1 if plan.per_value else (2 << minimum(_GAP_BYTES // plan.stride, BLOCK_ROWS - 1)) - 1
    for block in range(PAGE_BLOCKS):
        wanted = np.int64(masks[block])
        while wanted:
            lane = lowest_bit(wanted)
            first, count = block * BLOCK_ROWS + lane, highest_bit(wanted >> lane & near) + 1
            wanted &= ~(near << lane)
            if plan.per_value:  # Its whole value is read.
                first -= first % plan.per_value
                count = minimum(plan.per_value, plan.rows - first)
            _want(worker, _record_address(worker.index, page, plan, first), count * plan.stride)
    _announce(worker)


@routine(forceinline=True)
def _record_address(index: IndexView, page: int, plan: Plan, slot: int) -> int:
    value, start = 0, plan.records_at
    if plan.per_value:
        value, start, slot = 1 + slot // plan.per_value, 0, slot % plan.per_value
    return value_address(index, page, value) + start + slot * plan.stride


# Verifying


@routine(forceinline=True)
def _is_verified(index: IndexView, page: int, word: int, bit: int) -> bool:
    return bool(index.verified[page * VERIFIED_WORDS + word] >> bit & 1)


@routine(apart=True)
def _verify(index: IndexView, page: int, word: int, bit: int, part: Part) -> None:
    entry = index.pages[page]
    if not is_sound(value_address(index, page, 0), entry.key, entry.plan.salt, part):
        call_python(index.fail, page)
    offset(index.verified, page * VERIFIED_WORDS)[word] |= 1 << bit


@routine
def read_head(index: IndexView, page: int) -> int:
    """The address of a page whose head has been verified."""
    if not _is_verified(index, page, SUMMARIES_WORD, HEAD_BIT):
        _verify(index, page, SUMMARIES_WORD, HEAD_BIT, head_part(index.pages[page].plan))
    return value_address(index, page, 0)


@routine(forceinline=True)
def verify_fine(index: IndexView, page: int, size: int, block: int) -> None:
    if not _is_verified(index, page, SUMMARIES_WORD, block):
        _verify(index, page, SUMMARIES_WORD, block, fine_part(index.pages[page].plan, size, block))


@routine(apart=True)
def _verify_record(index: IndexView, page: int, slot: int) -> None:
    plan = index.pages[page].plan
    part = record_part(plan.records_at + slot * plan.stride, plan.stride)
    _verify(index, page, slot // BLOCK_ROWS, slot % BLOCK_ROWS, part)


# Records


@routine
def refine_records(worker: Worker, keep: int) -> None:
    """Refine all but the latest `keep` prefetched records; with 0, all that waits in the refiner too."""
    refiner, layout = worker.refiner, worker.query.layout
    while worker.pushed - worker.popped > keep:
        queued = worker.records[worker.popped % RECORD_RING]
        worker.popped += 1
        if not queued.verified:
            _verify_record(worker.index, queued.page, queued.slot)
        record, refiner.codec = queued.start, queued.codec
        header, moments = header_at(record), pointer(record + RECORD_HEADER, np.float64)
        length = minimum(maximum(header.length, layout.span), layout.length)  # Even a forged one must fit.
        worker.measure.admit(refiner, record + layout.values_at, length, moments, header.id, 0)
    if not keep:
        worker.measure.finish(refiner)


@routine(apart=True)
def read_rows(worker: Worker, page: int, masks: Masks) -> None:
    """Send the marked rows of a page on to the refiner."""
    index = worker.index
    plan, first = index.pages[page].plan, 0
    for block in range(PAGE_BLOCKS):
        wanted, verified = np.int64(masks[block]), np.int64(index.verified[page * VERIFIED_WORDS + block])
        while wanted:
            lane = lowest_bit(wanted)
            wanted &= wanted - 1
            slot, queued = block * BLOCK_ROWS + lane, worker.records[worker.pushed % RECORD_RING]
            worker.pushed += 1
            if plan.per_value or not first:
                first = _record_address(index, page, plan, slot) - slot * plan.stride
            queued.start, queued.codec = first + slot * plan.stride, plan.codec
            queued.page, queued.slot, queued.verified = page, slot, verified >> lane & 1
            prefetch(queued.start, minimum(plan.stride, _PREFETCH_BYTES))
            refine_records(worker, RECORDS_AHEAD)
