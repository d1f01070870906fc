"""From raw values to exact distances: the end of the cascade, for rows and windows alike.

A candidate is checked by LB_Keogh alone as it is turned into 16-bit levels. A vector's worth that pass
are bounded together by LB_Improved, and those that pass again are warped together. Those steps only
discard: whatever may be in the answer is computed again by the float64 routines behind ts_znorm() and dtw().
"""

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    CACHE_LINE,
    Bytes,
    Doubles,
    Ints,
    Struct,
    address_of,
    bit_count,
    lowest_bit,
    offset,
    pointer,
    struct,
)
from tsdb.kernels.compiler.vectors import at_most, load, maximum, minimum
from tsdb.kernels.dtw.collector import Collector, offer
from tsdb.kernels.dtw.dtw16 import LaneGroup, bound_lanes, new_group, slot_items, warp_lanes
from tsdb.kernels.dtw.exact import exact_dtw, scratch_size
from tsdb.kernels.dtw.probe import STRIP, Probe, new_probe
from tsdb.kernels.dtw.quantize_candidate import quantize_candidate
from tsdb.kernels.dtw.quantize_query import ENDLESS, LANES, Quantizer, focus, lane_limit, new_quantizer
from tsdb.kernels.normalize import normalize_in_place, read_doubles

_REFOCUS = 0.75  # The share of the quantizer's threshold below which it is set again.
_VALUES, _LENGTH, _ID, _START = range(4)
_TICKET_BYTES = 32
_FIRST_FINISH = 256
_FREE = 12  # More than there can be stages.
_SLOTS = _FREE * LANES
_LIST = _SLOTS + 1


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
class Refiner(Struct):
    """One thread's part in a search."""

    probe: Probe
    quantizer: Quantizer
    group: LaneGroup
    best: Collector
    poller: Poller
    counters: Counters
    itemsize: int  # Of the candidates' raw values.
    # Each waiting candidate has a slot, with its ticket just before. A list of slots' addresses is kept for
    # each stage, and one of the free ones; each list starts with its count.
    lists: Ints
    pool: Bytes
    idle_slot: int  # For lanes with no candidate.
    admitted: int
    next_finish: int
    series: Doubles
    scratch: Doubles
    found: Doubles  # For windows: the distance of each that may be in the answer, by its start.
    found_from: int


def new_refiner(size: int, longest: int, channels: int) -> Refiner:
    lines = (_TICKET_BYTES + 2 * slot_items(size, longest, channels)) // CACHE_LINE + 1
    pitch, refiner = (lines | 1) * CACHE_LINE, Refiner()  # Odd, to spread over the cache.
    sizes = size, longest, channels
    probe, quantizer, group = new_probe(*sizes), new_quantizer(*sizes), new_group(*sizes)
    group.point(probe=probe, quantizer=quantizer)
    refiner.point(
        probe=probe, quantizer=quantizer, group=group, poller=Poller(),
        counters=Counters(),
    )  # fmt: skip
    refiner.allocate(
        pool=(_SLOTS + 1) * pitch, lists=(_FREE + 1) * _LIST, series=longest * channels,
        scratch=scratch_size(size, longest, channels),
    )  # fmt: skip
    refiner.idle_slot = address_of(refiner.pool) + _TICKET_BYTES
    free = refiner.lists[_FREE * _LIST :]
    free[0], free[1:] = _SLOTS, refiner.idle_slot + pitch * np.arange(_SLOTS, 0, -1)
    return refiner


@routine(apart=True)
def admit(refiner: Refiner, values: int, length: int, moments: Doubles, row: int, start: int) -> None:
    """Take a candidate whose raw values are at an address. They must stay there until `finish`."""
    probe, quantizer, threshold = refiner.probe, refiner.quantizer, refiner.best.threshold
    if threshold < minimum(probe.focused * _REFOCUS, ENDLESS):
        finish(refiner)
        threshold, refiner.admitted, refiner.next_finish = refiner.best.threshold, 0, _FIRST_FINISH
        focus(quantizer, probe, threshold)
    channels, fresh, free = probe.channels, refiner.lists, offset(refiner.lists, _FREE * _LIST)
    slot = free[free[0]]
    levels, ticket = pointer(slot, np.uint16), pointer(slot - _TICKET_BYTES, np.int64)
    refiner.counters.series_read += 1
    spend(refiner.poller, length * channels)
    if threshold < ENDLESS and not quantize_candidate(
        quantizer, probe, values, refiner.itemsize, length * channels, moments, threshold, levels
    ):
        refiner.counters.pruned_keogh += 1
        return
    ticket[_VALUES], ticket[_LENGTH], ticket[_ID], ticket[_START] = values, length, row, start
    if probe.rigid or threshold >= ENDLESS:
        refiner.counters.dtw_computed += 1
        _measure(refiner, slot)
        return
    for j in range(length, probe.padded):
        for channel in range(channels):
            levels[j * channels + channel] = quantizer.levels[(probe.size - 1) * channels + channel]
    free[0] -= 1
    fresh[0] += 1
    fresh[fresh[0]] = slot
    if fresh[0] == LANES:
        # Good matches wait long in the late stages for company, and the threshold waits on them.
        refiner.admitted += LANES
        hurry = refiner.admitted >= refiner.next_finish
        refiner.next_finish += refiner.next_finish // 2 if hurry else 0
        _work(refiner, 1 if hurry else LANES)


@routine(forceinline=True)
def finish(refiner: Refiner) -> None:
    _work(refiner, 1)


@routine(apart=True)
def _work(refiner: Refiner, least: int) -> None:
    """Run each stage while `least` candidates wait for it.

    Most die early but few vectors do, so DTW goes in stages, and survivors are gathered anew for each.
    """
    probe, group, counters, sources = refiner.probe, refiner.group, refiner.counters, refiner.group.sources
    free, strips = offset(refiner.lists, _FREE * _LIST), probe.padded // STRIP
    stage = first = stop = 0
    while first < strips:
        waiting, onward = offset(refiner.lists, stage * _LIST), offset(refiner.lists, (stage + 1) * _LIST)
        while waiting[0] >= least:
            count = minimum(waiting[0], LANES)
            waiting[0] -= count
            for lane in range(LANES):
                sources[lane] = waiting[waiting[0] + 1 + lane] if lane < count else refiner.idle_slot
            limit, alive = lane_limit(refiner.quantizer, probe, refiner.best.threshold), (1 << count) - 1
            if stage:
                alive = warp_lanes(group, first, stop, limit, alive, refiner.poller)
            else:
                alive &= at_most(bound_lanes(group), limit)
                counters.dtw_computed += bit_count(alive)
                counters.pruned_improved += count - bit_count(alive)
            if stop == strips:
                _confirm(refiner, alive)
                alive = 0
            freed, passed = free[0], onward[0]
            for lane in range(count):
                free[freed + 1] = onward[passed + 1] = sources[lane]
                freed, passed = freed + (~alive >> lane & 1), passed + (alive >> lane & 1)
            free[0], onward[0] = freed, passed
        stage += 1
        first, stop = stop, minimum(stop + maximum((stop * 4 + strips) // 16, 2), strips)


@routine(forceinline=True)
def _confirm(refiner: Refiner, wanted: int) -> None:
    """Measure warped lanes exactly, nearest first, for as long as their 16-bit costs allow."""
    estimates = offset(refiner.group.cells, refiner.probe.size * LANES)
    costs = load(estimates, 0, LANES)
    while True:
        wanted &= at_most(costs, lane_limit(refiner.quantizer, refiner.probe, refiner.best.threshold))
        if not wanted:
            return
        lane, nearer = 0, wanted
        while nearer:
            lane = lowest_bit(nearer)
            nearer = wanted & ~at_most(estimates[lane], costs)
        wanted &= ~(1 << lane)
        _measure(refiner, refiner.group.sources[lane])


@routine(apart=True)
def _measure(refiner: Refiner, slot: int) -> None:
    ticket = pointer(slot - _TICKET_BYTES, np.int64)
    probe, best, series, length = refiner.probe, refiner.best, refiner.series, ticket[_LENGTH]
    channels, band = probe.channels, (probe.radius, probe.share, probe.slope)
    read_doubles(ticket[_VALUES], refiner.itemsize, length * channels, series)
    normalize_in_place(series, length, channels, probe.mode, probe.tails)
    distance = exact_dtw(
        probe.query,
        probe.size,
        series,
        length,
        channels,
        band,
        best.threshold,
        refiner.scratch,
        refiner.poller,
    )
    spend(refiner.poller, 32 * (probe.size + length) * channels)
    if offer(best, distance, ticket[_ID], ticket[_START]) and best.spacing:
        refiner.found[ticket[_START] - refiner.found_from] = distance
