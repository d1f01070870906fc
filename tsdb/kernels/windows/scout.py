"""A scout: a quick, rough look over a tape for the windows that are likeliest to match.

A sweep is slow until it has met k good matches, and rare ones may come last. So these are measured first.
The scout sums points in groups, sees only the windows that start on one, and ranks them in two ways:
by LB_PAA, which forgives any warping, and without warping, which tells apart those that LB_PAA cannot.
Both also compare the *detail* that segments' means leave out, or they would be blind to a fast vibration.
It discards nothing, so no answer rests on its rounding.
"""

import math

import numpy as np

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Shorts,
    Struct,
    atomic_add,
    lowest_bit,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    lane,
    lane_min,
    load,
    maximum,
    minimum,
    multiply_add,
    pair_sums,
    pick,
    running_sums,
    splat,
    square_root,
    store,
)
from tsdb.kernels.dtw.collector import Collector, offer
from tsdb.kernels.dtw.probe import STEP, Probe
from tsdb.kernels.normalize import NONE, SHARED
from tsdb.kernels.windows.gate import lanes_within, widened
from tsdb.kernels.windows.survey import copy_plane
from tsdb.kernels.windows.sweep import Sweeper, play_task, scanner_of
from tsdb.kernels.windows.tape import mark_windows

_SEGMENTS = 16  # The most that a window has.
_LOWER, _MIDDLE, _UPPER, _WIDTH, _SHARE, _PARTS = range(6)  # The share is 1 / width.
_RUN = 1024  # Points that are summed together, within the first cache.
_PAIR = 2 * STEP
_UNWARPED_SHARE = 0.01  # Of the second score in the first, to break its ties.
_DETAIL_SHARE = 0.25  # In the first score: warping changes the detail, but not by much.
_FLAT = 1e-14  # A sum of squared deviations under this share of the running sum may be mere rounding.


@struct
class Scout(Struct):
    """One thread's part."""

    sweeper: Sweeper
    group_bits: int  # A group has 2**group_bits points.
    warped: Collector  # The best places by each score, as windows of row 0. Threads share them.
    unwarped: Collector

    edges: Ints  # For each length, the group at which each segment starts, and then the last's end.
    outlines: Doubles  # For each length, channel and segment: the sums of the envelope and the query.
    details: Doubles  # For each length and channel: the query's distance from its segments' means.
    pitch: int  # The room for one channel of these two:
    sums: Doubles  # Of the groups before each, less the task's first point.
    squares: Doubles
    run: Doubles  # Scratch.
    run_squares: Doubles
    marks: Shorts
    scores: Doubles  # The least of each tile over the lengths: its warped lanes, then its unwarped.


_scout_at = struct_at(Scout)


def new_scout(sweeper: Sweeper, shortest: int, points: int) -> Scout:
    """For tasks of up to so many points."""
    channels, lengths = sweeper.survey.channels, sweeper.lengths
    bits = 4 if shortest >= 512 else min(3, max(shortest // 8, 1).bit_length() - 1)
    pitch = ((points + _RUN) >> bits) + 4 * STEP
    scout = Scout(sweeper=sweeper, group_bits=bits, pitch=pitch)
    scout.allocate(
        edges=lengths * (_SEGMENTS + 1), outlines=lengths * channels * _SEGMENTS * _PARTS,
        details=lengths * channels, sums=channels * pitch, squares=channels * pitch, run=_RUN + _PAIR,
        run_squares=_RUN + _PAIR, marks=pitch // STEP, scores=2 * pitch,
    )  # fmt: skip
    return scout


@kernel
def scout_tasks(scout_address: int) -> None:
    """Take the sweeper's tasks until there are none."""
    scout = _scout_at(scout_address)
    sweeper, bits = scout.sweeper, scout.group_bits
    tasks, values, channels = sweeper.tasks, sweeper.survey.values, sweeper.survey.channels
    for number in range(sweeper.lengths):
        _outline(scout, number, scanner_of(sweeper, number).refiner.probe)
    while True:
        task = atomic_add(tasks, "taken", 1)
        if task >= tasks.count:
            break
        first, points = tasks.firsts[task], play_task(sweeper, task, values)
        count = -((first - tasks.stops[task]) >> bits)
        for channel in range(channels):
            _sum_groups(scout, offset(values, channel), points, channel * scout.pitch)
        for at in range(0, 2 * count + STEP, STEP):
            store(scout.scores, at, splat(math.inf, STEP))
        for number in range(sweeper.lengths):
            scanner = scanner_of(sweeper, number)
            if mark_windows(tasks.tape, first, count, scanner.size, bits, scout.marks):
                _score(scout, number, count)
            spend(scanner.refiner.poller, points * channels)
        for at in range(0, count, STEP):
            _nominate(scout.warped, load(scout.scores, 2 * at, STEP), first + (at << bits), bits)
            _nominate(scout.unwarped, load(scout.scores, 2 * at + STEP, STEP), first + (at << bits), bits)


@routine(forceinline=True)
def _nominate(best: Collector, scores: Vector, first: int, bits: int) -> None:
    if ~at_most(best.threshold, scores) & ((1 << STEP) - 1):
        least = lane_min(scores)
        offer(best, least, 0, first + (lowest_bit(at_most(scores, least)) << bits))


@routine(apart=True)
def _outline(scout: Scout, number: int, probe: Probe) -> None:
    bits, channels, edges = scout.group_bits, probe.channels, offset(scout.edges, number * (_SEGMENTS + 1))
    groups = probe.size >> bits
    segments = minimum(groups, _SEGMENTS)
    for segment in range(segments + 1):
        edges[segment] = segment * groups // segments
    for channel in range(channels):
        detail = 0.0
        for segment in range(segments):
            first, stop = edges[segment] << bits, edges[segment + 1] << bits
            lower = middle = upper = 0.0
            for at in range(first * channels + channel, stop * channels, channels):
                lower, upper = lower + probe.lower[at], upper + probe.upper[at]
                middle, detail = middle + probe.centred[at], detail + probe.centred[at] * probe.centred[at]
            sums = offset(scout.outlines, ((number * channels + channel) * _SEGMENTS + segment) * _PARTS)
            sums[_LOWER], sums[_MIDDLE], sums[_UPPER] = lower, middle, upper
            sums[_WIDTH], sums[_SHARE] = stop - first, 1 / (stop - first)
            detail -= middle * middle / (stop - first)
        scout.details[number * channels + channel] = math.sqrt(maximum(detail, 0.0))


@routine(apart=True)
def _sum_groups(scout: Scout, values: Doubles, points: int, start: int) -> None:
    channels, bits, run, run_squares = (
        scout.sweeper.survey.channels,
        scout.group_bits,
        scout.run,
        scout.run_squares,
    )
    sums, squares = offset(scout.sums, start + 1), offset(scout.squares, start + 1)
    origin, total, square = values[0], 0.0, 0.0
    for first in range(0, points, _RUN):
        count, plane = minimum(points - first, _RUN), offset(values, first)
        if channels > 1:
            copy_plane(offset(values, first * channels), channels, count, run)
            plane = run
        for at in range(0, count, STEP):
            point = load(plane, at, STEP) - origin
            store(run, at, point)
            store(run_squares, at, point * point)
        for _ in range(bits):
            count = (count + 1) >> 1
            for at in range(0, count, STEP):
                store(run, at, pair_sums(load(run, 2 * at, _PAIR)))
                store(run_squares, at, pair_sums(load(run_squares, 2 * at, _PAIR)))
        for at in range(0, count, STEP):
            added, added_squares = (
                running_sums(load(run, at, STEP)),
                running_sums(load(run_squares, at, STEP)),
            )
            store(sums, (first >> bits) + at, added + total)
            store(squares, (first >> bits) + at, added_squares + square)
            total, square = total + lane(added, STEP - 1), square + lane(added_squares, STEP - 1)


@routine(forceinline=True)
def _moments(scout: Scout, at: int, groups: int) -> tuple[Vector, Vector]:
    """The variance is 0 where it cannot be told from that."""
    share, later = 1.0 / (groups << scout.group_bits), load(scout.squares, at + groups, STEP)
    mean = (load(scout.sums, at + groups, STEP) - load(scout.sums, at, STEP)) * share
    variance = (later - load(scout.squares, at, STEP)) * share - mean * mean
    return mean, pick(at_most(variance, later * (_FLAT * share)), splat(0.0, STEP), variance)


@routine(apart=True)
def _score(scout: Scout, number: int, count: int) -> None:
    """Lower the scores of the marked windows to those that they have at one length."""
    sweeper, bits, pitch, scores = scout.sweeper, scout.group_bits, scout.pitch, scout.scores
    probe, firsts, gate = scanner_of(sweeper, number).refiner.probe, sweeper.survey.values, sweeper.gate
    channels, groups, edges = (
        probe.channels,
        probe.size >> bits,
        offset(scout.edges, number * (_SEGMENTS + 1)),
    )
    segments = minimum(groups, _SEGMENTS)
    weight = segments / (groups * groups)  # So that the lengths compete fairly.
    for at in range(0, count, STEP):
        marks = np.int64(scout.marks[at // STEP])
        warped = unwarped = pooled = splat(0.0, STEP)
        for channel in range(channels if probe.mode == SHARED else 0):
            pooled += _moments(scout, channel * pitch + at, groups)[1] * (1.0 / channels)
        for channel in range(channels):
            mean, own_variance = _moments(scout, channel * pitch + at, groups)
            if gate.is_set:
                marks &= lanes_within(widened(gate, channel, firsts[channel], 1.0, 0.0), mean, own_variance)
            gain, shift = splat(1.0, STEP), splat(firsts[channel] - probe.centre[channel], STEP)
            if probe.mode != NONE:
                variance = pooled if probe.mode == SHARED else own_variance
                gain = pick(at_most(variance, 0.0), splat(0.0, STEP), gain / square_root(variance))
                shift = 0.0 - mean * gain
            sums = offset(scout.sums, channel * pitch + at)
            outlines = offset(scout.outlines, (number * channels + channel) * _SEGMENTS * _PARTS)
            before, level = load(sums, 0, STEP), multiply_add(mean, gain, shift)
            detail = multiply_add(level, level, own_variance * gain * gain) * (groups << bits)
            for segment in range(segments):
                after, wanted = load(sums, edges[segment + 1], STEP), offset(outlines, segment * _PARTS)
                total = multiply_add(after - before, gain, shift * wanted[_WIDTH])
                gap = total - minimum(maximum(total, wanted[_LOWER]), wanted[_UPPER])
                apart, before = total - wanted[_MIDDLE], after
                warped, unwarped = multiply_add(gap, gap, warped), multiply_add(apart, apart, unwarped)
                detail = multiply_add(total * -wanted[_SHARE], total, detail)
            apart = square_root(maximum(detail, 0.0)) - scout.details[number * channels + channel]
            apart *= apart * outlines[_WIDTH]  # As the other terms are of sums, not means.
            warped, unwarped = multiply_add(apart, _DETAIL_SHARE, warped), unwarped + apart
        warped = multiply_add(unwarped, _UNWARPED_SHARE, warped)
        _lower(scores, 2 * at, marks, warped * weight)
        _lower(scores, 2 * at + STEP, marks, unwarped * weight)


@routine(forceinline=True)
def _lower(scores: Doubles, at: int, marks: int, score: Vector) -> None:
    before = load(scores, at, STEP)
    store(scores, at, pick(marks, minimum(score, before), before))
