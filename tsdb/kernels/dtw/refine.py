"""From raw values to exact distances: the end of the cascade, for rows and windows alike.

A candidate is checked by LB_Keogh alone as it is turned into 16-bit levels. A vector's worth that pass
are bounded together by LB_Improved, and those that pass again are warped together. Those steps only
discard: whatever may be in the answer is computed again by the float64 routines behind ts_znorm() and dtw().
"""

import ctypes

import numpy as np

from tsdb.kernels.codec import Codec, codec_of, decode
from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import linked, routine
from tsdb.kernels.compiler.memory import (
    CACHE_LINE,
    Bytes,
    Doubles,
    Ints,
    Shorts,
    Singles,
    Struct,
    address,
    address_of,
    bit_count,
    lowest_bit,
    offset,
    pointer,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import at_most, load, maximum, minimum
from tsdb.kernels.dtw.bound16 import bound_lanes
from tsdb.kernels.dtw.collector import Collector, offer
from tsdb.kernels.dtw.dtw16 import warp_lanes
from tsdb.kernels.dtw.exact import exact_dtw, scratch_size
from tsdb.kernels.dtw.finalists import Finalists, Ticket, make_room, put_off
from tsdb.kernels.dtw.lane_group import LaneGroup, new_group, set_aside, slot_items, take_up
from tsdb.kernels.dtw.probe import STRIP, Probe, new_probe
from tsdb.kernels.dtw.quantize_candidate import quantize_candidate, quantize_points
from tsdb.kernels.dtw.quantize_query import ENDLESS, LANES, Quantizer, focus, lane_limit, new_quantizer
from tsdb.kernels.normalize import normalize_in_place

_REFOCUS = 0.75  # The share of the quantizer's threshold below which it is set again.
_FIRST_FLUSH = 256
# LB_Improved, and up to ten of DTW. Fewer than LANES candidates wait for each when `admit` is called.
_STAGES = 11
_SLOTS = _STAGES * LANES
_WORTH_KEEPING = LANES * 13 // 16  # With so many alive, the idle lanes cost less than a new group would.
_TICKET_BYTES = ctypes.sizeof(Ticket)  # A candidate's lies just before its slot.
_ticket_at = struct_at(Ticket)


@struct
class Counters(Struct):
    """What one thread has read and pruned, for tsdb_io."""

    rtree_nodes: int
    pages_read: int
    bytes_read: int
    series_read: int
    dtw_computed: int
    pruned_tree: int
    pruned_box: int
    pruned_paa: int
    pruned_two_pass: int
    pruned_keogh: int
    pruned_improved: int


@struct
class Find(Struct):
    distance: float
    id: int
    start: int
    length: int


@struct
class Finds(Struct):
    """Every window that a thread has found which may be in the answer. Its owner leaves room."""

    count: int
    items: Find


@struct
class Refiner(Struct):
    """One thread's part in a search."""

    probe: Probe
    quantizer: Quantizer
    group: LaneGroup
    best: Collector
    poller: Poller
    counters: Counters
    codec: Codec  # Of the next candidate's raw values: float64, until it is set.
    pool: Bytes  # A slot for each waiting candidate. Slots are known by their addresses.
    idle_slot: int  # For lanes with no candidate.
    free: Ints
    free_count: int
    waiting: Ints  # For each stage, room for all the slots.
    waiting_counts: Ints
    admitted: int  # Since the last focus.
    next_flush: int
    series: Doubles
    scratch: Doubles
    finalists: Finalists
    finds: Finds  # For a collector that has a spacing.
    weight: (
        float  # Distances are offered times this, so that queries of several lengths can share a collector.
    )
    leeway: float  # No distance above the threshold times this is within the threshold when weighted.


def new_refiner(size: int, longest: int, channels: int, finalists: bool = False) -> Refiner:
    """For queries of up to `size` points, and candidates of up to `longest`.

    If it may keep `finalists`, its caller must measure them.
    """
    sizes = size, longest, channels
    probe, quantizer, group = new_probe(*sizes), new_quantizer(*sizes), new_group(*sizes)
    group.point(probe=probe, quantizer=quantizer)
    refiner = Refiner(probe=probe, quantizer=quantizer, group=group, poller=Poller(), counters=Counters())
    refiner.codec, refiner.finalists = codec_of(np.float64), Finalists()
    if finalists:
        make_room(refiner.finalists, _SLOTS, *sizes, refiner.poller)
    weigh(refiner, 1.0)
    lines = (_TICKET_BYTES + 2 * slot_items(*sizes)) // CACHE_LINE + 1
    pitch = (lines | 1) * CACHE_LINE  # Odd, to spread over the cache.
    refiner.allocate(  # `_hand_on` writes one past the free slots, and to a stage past the last.
        pool=(_SLOTS + 1) * pitch, free=_SLOTS + 1, waiting=(_STAGES + 1) * _SLOTS,
        waiting_counts=_STAGES + 1, series=longest * channels, scratch=scratch_size(*sizes),
    )  # fmt: skip
    refiner.idle_slot, refiner.free_count = address_of(refiner.pool) + _TICKET_BYTES, _SLOTS
    refiner.free[:_SLOTS] = refiner.idle_slot + pitch * np.arange(_SLOTS, 0, -1)
    return refiner


def weigh(refiner: Refiner, weight: float) -> None:
    # The weighted distance, the leeway (twice) and the threshold times that are each rounded by 2**-53.
    refiner.weight, refiner.leeway = weight, 1.0 if weight == 1 else (1 + 2.0**-50) / weight


@routine(forceinline=True)
def threshold_of(refiner: Refiner) -> float:
    """The collector's, for distances that are not yet weighted."""
    return refiner.best.threshold * refiner.leeway


@linked
def admit(refiner: Refiner, values: int, length: int, moments: Doubles, row: int, start: int) -> None:
    """Take a candidate whose raw values are at an address. They must stay there until `finish`."""
    probe, threshold = refiner.probe, _begin(refiner, length)
    if threshold < ENDLESS and not quantize_candidate(
        refiner.quantizer, probe, values, refiner.codec, length * probe.channels, moments, threshold,
        _free_levels(refiner),
    ):  # fmt: skip
        refiner.counters.pruned_keogh += 1
    else:
        _enqueue(refiner, values, length, row, start, threshold)


@routine(forceinline=True)
def admit_points(
    refiner: Refiner, values: int, points: Singles, gain: float, shift: float, row: int, start: int
) -> None:
    """`admit` at half the cost, for a candidate that is points * gain + shift when normalised.

    It has one channel and the query's size, at least STEP. The probe's margin must cover its rounding.
    """
    probe, threshold = refiner.probe, _begin(refiner, refiner.probe.size)
    if threshold < ENDLESS and not quantize_points(
        refiner.quantizer, probe, points, gain, shift, threshold, _free_levels(refiner)
    ):
        refiner.counters.pruned_keogh += 1
    else:
        _enqueue(refiner, values, probe.size, row, start, threshold)


@routine(forceinline=True)
def _begin(refiner: Refiner, length: int) -> float:
    """Count a candidate, and return the threshold, for which the quantizer is then set."""
    probe = refiner.probe
    refiner.counters.series_read += 1
    spend(refiner.poller, length * probe.channels)
    threshold = threshold_of(refiner)
    # It rises only when the caller has begun again with another collector, or emptied this one.
    if threshold < ENDLESS and not probe.focused * _REFOCUS <= threshold <= probe.focused:
        finish(refiner)  # Those that wait are on the old scale.
        threshold, refiner.admitted, refiner.next_flush = threshold_of(refiner), 0, _FIRST_FLUSH
        focus(refiner.quantizer, probe, threshold)
    return threshold


@routine(forceinline=True)
def _free_levels(refiner: Refiner) -> Shorts:
    return pointer(refiner.free[refiner.free_count - 1], np.uint16)


@routine(forceinline=True)
def _enqueue(refiner: Refiner, values: int, length: int, row: int, start: int, threshold: float) -> None:
    """Have the candidate whose levels are in the next free slot wait for the first stage."""
    probe, quantizer, channels = refiner.probe, refiner.quantizer, refiner.probe.channels
    levels = _free_levels(refiner)
    slot = address(levels)
    ticket = _ticket_at(slot - _TICKET_BYTES)
    ticket.codec = refiner.codec
    ticket.values, ticket.length, ticket.row, ticket.start = values, length, row, start
    if probe.rigid or threshold >= ENDLESS:  # The stages could rule out nothing more.
        refiner.counters.dtw_computed += 1
        _measure(refiner, slot)
        return

    for j in range(length, probe.padded):
        for channel in range(channels):
            levels[j * channels + channel] = quantizer.levels[(probe.size - 1) * channels + channel]
    refiner.free_count -= 1
    refiner.waiting[refiner.waiting_counts[0]] = slot
    refiner.waiting_counts[0] += 1
    if refiner.waiting_counts[0] == LANES:
        # Few reach the late stages, so those fill slowly, yet only a candidate that has left them can lower
        # the threshold. So all stages are flushed now and then, ever more rarely as the threshold settles.
        refiner.admitted += LANES
        flush = refiner.admitted >= refiner.next_flush
        if flush:
            refiner.next_flush += refiner.next_flush // 2
        _run_stages(refiner, 1 if flush else LANES)


@routine(forceinline=True)
def finish(refiner: Refiner) -> None:
    """Take every waiting candidate to the end."""
    _run_stages(refiner, 1)


@linked
def _run_stages(refiner: Refiner, least: int) -> None:
    """Run each stage while `least` candidates wait for it.

    Most die early but few vectors do, so DTW goes in stages, and survivors are gathered anew for each.
    """
    group, counts = refiner.group, refiner.waiting_counts
    strips = refiner.probe.padded // STRIP
    stage = done = 0  # Those that wait for the stage have been warped through `done` strips.
    while done < strips:
        while counts[stage] >= least:
            count = minimum(counts[stage], LANES)
            counts[stage] -= count
            taken = offset(refiner.waiting, stage * _SLOTS + counts[stage])
            for lane in range(LANES):
                group.sources[lane] = taken[lane] if lane < count else refiner.idle_slot
            _run_group(refiner, stage, done, count)
        stage, done = stage + 1, _stage_end(stage, done, strips)


@routine(forceinline=True)
def _stage_end(stage: int, done: int, strips: int) -> int:
    """Fewer die as DTW goes on, so a stage takes a sixteenth of the strips and a quarter of those done."""
    end = minimum(done + maximum((strips + 4 * done) // 16, 2), strips) if stage < _STAGES - 1 else strips
    return int(end) if stage else 0


@routine(forceinline=True)
def _run_group(refiner: Refiner, stage: int, done: int, count: int) -> None:
    """Take the first `count` lanes through a stage, and through more for as long as most of them live."""
    probe, group, counters = refiner.probe, refiner.group, refiner.counters
    strips, alive = probe.padded // STRIP, (1 << count) - 1
    take_up(group, done, alive)
    while True:
        limit = lane_limit(refiner.quantizer, probe, threshold_of(refiner))
        end = _stage_end(stage, done, strips)
        if stage:
            alive = warp_lanes(group, done, end, limit, alive, refiner.poller)
        else:
            alive &= at_most(bound_lanes(group), limit)
            counters.dtw_computed += bit_count(alive)
            counters.pruned_improved += count - bit_count(alive)
        stage, done = stage + 1, end
        if done == strips or bit_count(alive) < _WORTH_KEEPING:
            break
    if done == strips:
        _confirm(refiner, alive)
        alive = 0
    elif alive:
        set_aside(group, done)
    _hand_on(refiner, stage, count, alive)


@routine(forceinline=True)
def _hand_on(refiner: Refiner, stage: int, count: int, alive: int) -> None:
    """Of the first `count` lanes, have those `alive` wait for `stage`, and free the others' slots."""
    sources, free, onward = refiner.group.sources, refiner.free, offset(refiner.waiting, stage * _SLOTS)
    freed, passed = refiner.free_count, refiner.waiting_counts[stage]
    for lane in range(count):  # Written to both lists and counted in one, as a branch would be unpredictable.
        free[freed] = onward[passed] = sources[lane]
        passed += alive >> lane & 1
        freed += ~alive >> lane & 1
    refiner.free_count, refiner.waiting_counts[stage] = freed, passed


@routine(forceinline=True)
def _confirm(refiner: Refiner, wanted: int) -> None:
    """Measure warped lanes exactly, nearest first, for as long as their 16-bit costs allow."""
    estimates = offset(refiner.group.cells, refiner.probe.size * LANES)  # The last cell of the matrix.
    costs = load(estimates, 0, LANES)
    while True:
        wanted &= at_most(costs, lane_limit(refiner.quantizer, refiner.probe, threshold_of(refiner)))
        if not wanted:
            return
        lane, nearer = 0, wanted
        while nearer:
            lane = lowest_bit(nearer)
            nearer = wanted & ~at_most(estimates[lane], costs)
        wanted &= ~(1 << lane)
        _measure(refiner, refiner.group.sources[lane])


@linked
def _measure(refiner: Refiner, slot: int) -> None:
    ticket = _ticket_at(slot - _TICKET_BYTES)
    if not refiner.probe.rigid and put_off(refiner.finalists, ticket, refiner.best):
        return
    latest, refiner.codec = refiner.codec, ticket.codec  # Narrow pages and plain ones come in any order.
    distance = exact_distance(refiner, ticket.values, ticket.length, threshold_of(refiner))
    refiner.codec = latest
    report(refiner, distance, ticket.row, ticket.start)


@linked
def exact_distance(refiner: Refiner, values: int, length: int, limit: float) -> float:
    """That of the raw values at an address, or perhaps infinity if it is over `limit`."""
    probe, series, scratch, poller = refiner.probe, refiner.series, refiner.scratch, refiner.poller
    size, channels, band = probe.size, probe.channels, (probe.radius, probe.share, probe.slope)
    decode(refiner.codec, values, length * channels, series)
    normalize_in_place(series, length, channels, probe.mode, probe.tails)
    spend(poller, 32 * (size + length) * channels)
    return exact_dtw(probe.query, size, series, length, channels, band, limit, scratch, poller)


@routine(forceinline=True)
def report(refiner: Refiner, distance: float, row: int, start: int) -> bool:
    """Offer a candidate at its exact distance, and say whether it can still be in the answer."""
    distance *= refiner.weight
    wanted = offer(refiner.best, distance, row, start)
    if wanted and refiner.best.spacing:
        find = refiner.finds.items[refiner.finds.count]
        find.distance, find.id, find.start, find.length = distance, row, start, refiner.probe.size
        refiner.finds.count += 1
    return wanted
