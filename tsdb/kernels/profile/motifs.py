"""Each window's nearest later neighbour, if it is within a threshold.

A group of windows first rules out most other groups. Its windows then scan those that are left.
"""

from typing import Any

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Shorts,
    Struct,
    atomic_add,
    lowest_bit,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import maximum, minimum
from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.dtw.refine import finish
from tsdb.kernels.profile.groups import GroupLanes, Groups, group_limit, pass_hulls, pass_means
from tsdb.kernels.profile.heads import Heads, begin_alike, go_on_alike, has_few_alike
from tsdb.kernels.profile.strip import UNKNOWN, Strip, bits_from, window_address
from tsdb.kernels.windows.scan import Scanner, admit_windows, aim_at
from tsdb.kernels.windows.survey import Survey

_LONGEST_RUN = 64  # Of groups that are scanned together.


@struct
class Pairing(Struct):
    """What the threads share."""

    strip: Strip
    survey: Survey
    groups: Groups
    allowed: Shorts  # A bit for each window that may still be in a motif.
    behind: Shorts  # A bit for each that has to look for a partner.
    threshold: float
    heads: Heads  # Empty unless the threshold is fine enough for them to rule out most pairs.
    distances: Doubles  # To each window's partner. If it has none, no neighbour is this near.
    partners: Ints
    taken: int  # Of the groups in hand.


@struct
class Matcher(Struct):
    """One thread's working memory."""

    pairing: Pairing
    scanner: Scanner
    lanes: GroupLanes
    near: Ints  # The groups that the one in hand has not ruled out, in order.


_matcher_at = struct_at(Matcher)


@routine(apart=True)
def _find_near(matcher: Matcher, group: int) -> int:
    """Fill `near`, and return how many it has."""
    groups, near, refiner = matcher.pairing.groups, matcher.near, matcher.scanner.refiner
    limit, first = group_limit(groups, matcher.pairing.threshold), group + groups.strip.size // groups.width
    count = kept = 0
    for others in range(first // STEP * STEP, groups.count, STEP):
        passed = pass_means(groups, group, others, limit) & -1 << maximum(first - others, 0)
        passed &= (1 << minimum(groups.count - others, STEP)) - 1
        while passed:
            near[count] = others + lowest_bit(passed)
            count, passed = count + 1, passed & passed - 1
        spend(refiner.poller, 128 * groups.strip.channels)
    for start in range(0, count, STEP):
        for lane in range(minimum(count - start, STEP)):
            matcher.lanes.chosen[lane] = near[start + lane]
        passed = pass_hulls(groups, group, matcher.lanes, minimum(count - start, STEP), limit, refiner.poller)
        while passed:
            near[kept] = near[start + lowest_bit(passed)]
            kept, passed = kept + 1, passed & passed - 1
    refiner.counters.pruned_box += maximum(groups.count - first - kept, 0) * groups.width * groups.width
    return kept


@routine(apart=True)
def _scan_heads(matcher: Matcher, position: int) -> None:
    """Admit the later windows that begin as this one does."""
    pairing, scanner, heads = matcher.pairing, matcher.scanner, matcher.pairing.heads
    rank, best, is_aimed = heads.ranks[position], scanner.refiner.best, False
    for way in -1, 1:
        at = rank + way
        while begin_alike(heads, rank, at, best.threshold):
            other = heads.positions[at]
            if other >= position + scanner.size and go_on_alike(heads, rank, at, best.threshold):
                if not is_aimed:
                    aim_at(scanner, window_address(pairing.strip, position), pairing.survey)
                    is_aimed = True
                if best.threshold > 0 or not best.count or other < best.starts[0]:
                    admit_windows(scanner, pairing.survey, other, other + 1, pairing.allowed)
            at += way
        spend(scanner.refiner.poller, 4 * abs(at - rank))
    finish(scanner.refiner)


@routine(apart=True)
def _scan_near(matcher: Matcher, position: int, count: int) -> None:
    """Admit the later windows of the first `count` near groups."""
    pairing, scanner, near = matcher.pairing, matcher.scanner, matcher.near
    strip, width, best = pairing.strip, pairing.groups.width, scanner.refiner.best
    if count:
        aim_at(scanner, window_address(strip, position), pairing.survey)
    at = 0
    while at < count and (best.threshold > 0 or not best.count):  # Nothing later can beat a copy.
        run = 1
        while run < minimum(count - at, _LONGEST_RUN) and near[at + run] == near[at] + run:
            run += 1
        first, stop = (
            maximum(near[at] * width, position + strip.size),
            minimum((near[at] + run) * width, strip.windows),
        )
        if first < stop:
            admit_windows(scanner, pairing.survey, first, stop, pairing.allowed)
        at += run
        if at == count or best.threshold == 0:
            finish(scanner.refiner)


@kernel
def pair_up(matcher_address: int, lot: Any) -> None:
    """Take groups of a lot in turn, and find the partners of their windows that are behind."""
    matcher = _matcher_at(matcher_address)
    pairing, best = matcher.pairing, matcher.scanner.refiner.best
    width, turn = pairing.groups.width, atomic_add(pairing, "taken", 1)
    while turn < len(lot):
        near = UNKNOWN
        for position in range(lot[turn] * width, (lot[turn] + 1) * width):
            if bits_from(pairing.behind, pairing.strip.windows, position) & 1:
                best.count, best.threshold = 0, pairing.threshold
                if pairing.heads.count and has_few_alike(pairing.heads, position, pairing.threshold):
                    _scan_heads(matcher, position)
                else:
                    near = _find_near(matcher, lot[turn]) if near == UNKNOWN else near
                    _scan_near(matcher, position, near)
                pairing.distances[position] = best.threshold
                pairing.partners[position] = best.starts[0] if best.count else UNKNOWN
        turn = atomic_add(pairing, "taken", 1)
