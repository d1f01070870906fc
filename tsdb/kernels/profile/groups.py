"""Lower bounds on every pair from two groups of consecutive windows, at once.

A group's *hull* is all the points that its windows cover, each as the interval of values that it takes in
them once they are normalised. Its *core* is the points that they all cover. A path between two windows
crosses every point of the one's core, and strays from the hulls' diagonal by at most the band's radius and
the windows' places in their groups. No cell costs less than the gap between its two intervals.
"""

import math

import numpy as np

from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Callback,
    Doubles,
    Ints,
    Shorts,
    Singles,
    Struct,
    address,
    copy_bytes,
    local,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.transpose import into_lanes
from tsdb.kernels.compiler.vectors import (
    Vector,
    at_most,
    cost_minimum,
    maximum,
    minimum,
    multiply_add,
    rows,
    splat,
)
from tsdb.kernels.dtw.corridor import fill_envelope
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, STRIP
from tsdb.kernels.normalize import NONE, normalize_in_place
from tsdb.kernels.profile.strip import Strip, bits_from, window_address

_SHARE = 16  # A group has a window for every so many points of one.
_SEGMENTS = 32
_ROWS = 4  # Of the matrix, that advance together.
_ROW_ITEMS = _ROWS * STEP
_CHECK_EVERY = 32
_FAR = np.float32(np.inf)
_LOW, _HIGH, _LOWER, _UPPER, _MEANS = range(5)


@struct
class Groups(Struct):
    strip: Strip
    width: int  # In windows.
    count: int
    radius: int  # The band's.
    hull: int  # In points. The core starts at point width - 1.
    pitch: int
    hulls: Singles  # For each group, `pitch` items: the low and the high of each value.
    segments: int  # Of the core.
    segment: int  # The points in each.
    # For every STEP groups, and each segment and channel, _MEANS vectors: the means of the intervals' ends
    # and of their envelope.
    means: Singles


@struct
class GroupLanes(Struct):
    """One thread's room for STEP other groups."""

    chosen: Ints
    hulls: Singles
    cells: Singles


_groups_at, _poller_at = struct_at(Groups), struct_at(Poller)


def new_groups(strip: Strip, allowed: Shorts, radius: int, poll: Callback) -> Groups:
    """The groups of the windows that have bits in `allowed`."""
    size, channels = strip.size, strip.channels
    width = max(size // _SHARE, min(size // 4, 4), 1)
    hull, core = size + width - 1, size - width + 1
    groups = Groups(
        strip=strip, width=width, count=math.ceil(strip.windows / width), radius=radius, hull=hull
    )
    groups.pitch, groups.segment = math.ceil(2 * hull * channels / STRIP) * STRIP, math.ceil(core / _SEGMENTS)
    groups.segments = core // groups.segment
    groups.allocate(
        hulls=groups.count * groups.pitch, means=(groups.count + STEP) * groups.segments * channels * _MEANS
    )
    reach, points = radius + width - 1, np.arange(hull)
    corridor = np.array([points - reach, points + reach]).clip(0, hull - 1)
    poller = Poller(poll=poll)
    _fill(groups.address, allowed, corridor, np.empty((_MEANS + 3, hull * channels)), poller.address)
    return groups


def new_group_lanes(groups: Groups) -> GroupLanes:
    lanes = GroupLanes()
    lanes.allocate(chosen=STEP, hulls=groups.pitch * STEP, cells=(groups.hull + 1) * STEP)
    return lanes


@routine(forceinline=True)
def _find_hull(
    groups: Groups, group: int, allowed: Shorts, low: Doubles, high: Doubles, scratch: Doubles
) -> None:
    """A point that no allowed window covers is left infinitely far from everything."""
    strip = groups.strip
    channels, count = strip.channels, strip.size * strip.channels
    for at in range(groups.hull * channels):
        low[at], high[at] = math.inf, -math.inf
    for member in range(groups.width):
        position = group * groups.width + member
        if bits_from(allowed, strip.windows, position) & 1:
            copy_bytes(address(scratch), window_address(strip, position), 8 * count)
            normalize_in_place(scratch, strip.size, channels, strip.mode, offset(scratch, count))
            lows, highs = offset(low, member * channels), offset(high, member * channels)
            for at in range(count):
                lows[at], highs[at] = minimum(lows[at], scratch[at]), maximum(highs[at], scratch[at])
    for at in range(groups.hull * channels):
        if low[at] <= high[at]:
            origin = strip.values[at % channels] if strip.mode == NONE else 0.0
            least, most = (low[at] - origin) * strip.scale, (high[at] - origin) * strip.scale
            # Widened by more than rounding to float32, here or in a mean, can narrow it.
            error = 2 * ROUNDOFF * maximum(abs(least), abs(most)) + 1e-37
            low[at], high[at] = least - error, most + error


@kernel
def _fill(groups_address: int, allowed: Shorts, corridor: Ints, scratch: Doubles, poller: int) -> None:
    groups = _groups_at(groups_address)
    channels, pitch = groups.strip.channels, scratch.shape[1]
    low, high, spare = (
        offset(scratch, _LOW * pitch),
        offset(scratch, _HIGH * pitch),
        offset(scratch, _MEANS * pitch),
    )
    first, last = offset(corridor, 0), offset(corridor, groups.hull)
    for group in range(groups.count):
        _find_hull(groups, group, offset(allowed, 0), low, high, spare)
        hull = offset(groups.hulls, group * groups.pitch)
        for at in range(pitch):
            hull[2 * at], hull[2 * at + 1] = low[at], high[at]
        for channel in range(channels):
            lower, upper = (
                offset(scratch, _LOWER * pitch + channel),
                offset(scratch, _UPPER * pitch + channel),
            )
            tails = offset(spare, pitch)
            fill_envelope(offset(low, channel), channels, first, last, groups.hull, lower, spare, tails)
            fill_envelope(offset(high, channel), channels, first, last, groups.hull, spare, upper, tails)
        means = offset(_means_of(groups, group), group % STEP)
        for item in range(groups.segments * channels):
            start = (groups.width - 1 + item // channels * groups.segment) * channels + item % channels
            for part in range(_MEANS):
                total = 0.0
                for at in range(start, start + groups.segment * channels, channels):
                    total += scratch[part, at]
                means[(item * _MEANS + part) * STEP] = total / groups.segment
        spend(_poller_at(poller), 8 * pitch * groups.width)


@routine(forceinline=True)
def _means_of(groups: Groups, group: int) -> Singles:
    """Those of the STEP groups that this is one of."""
    return offset(groups.means, group // STEP * STEP * groups.segments * groups.strip.channels * _MEANS)


@routine(forceinline=True)
def group_limit(groups: Groups, threshold: float) -> float:
    """The squared bound above which every pair is farther than `threshold`. The margins are a probe's."""
    terms = 2 * groups.hull * groups.strip.channels
    limit = (threshold * (1.0 + 2 * (terms + 64) * ROUNDOFF) + math.sqrt(terms) * 1e-150) * groups.strip.scale
    return maximum(limit * limit, 1e-30)


@routine(forceinline=True)
def _add_gap(low: Vector, high: Vector, other_low: float, other_high: float, total: Vector) -> Vector:
    gap = maximum(maximum(low - other_high, other_low - high), 0)
    return multiply_add(gap, gap, total)


@routine(forceinline=True)
def pass_means(groups: Groups, group: int, others: int, limit: float) -> int:
    """Which of the STEP groups from `others` on pass LB_PAA with this one, taken both ways."""
    own, theirs = offset(_means_of(groups, group), group % STEP), rows(_means_of(groups, others), 0, STEP)
    forth = back = splat(np.float32(0), STEP)
    for at in range(0, groups.segments * groups.strip.channels * _MEANS, _MEANS):
        mine = offset(own, at * STEP)
        forth = _add_gap(
            theirs[at + _LOW], theirs[at + _HIGH], mine[_LOWER * STEP], mine[_UPPER * STEP], forth
        )
        back = _add_gap(theirs[at + _LOWER], theirs[at + _UPPER], mine[_LOW * STEP], mine[_HIGH * STEP], back)
    return at_most(maximum(forth, back) * groups.segment, limit)


@routine(forceinline=True)
def _pass_shifted(groups: Groups, own: Singles, lanes: GroupLanes, limit: float, wanted: int) -> int:
    """Without warping, a path keeps to one diagonal of the hulls."""
    channels, passed = groups.strip.channels, 0
    first, stop = (groups.width - 1) * channels, groups.strip.size * channels
    for shift in range(1 - groups.width, groups.width):
        theirs = rows(lanes.hulls, 2 * shift * channels * STEP, STEP)
        even = odd = splat(np.float32(0), STEP)
        for start in range(first, stop, _CHECK_EVERY):
            for at in range(2 * start, 2 * minimum(start + _CHECK_EVERY, stop) - 2, 4):
                even = _add_gap(theirs[at], theirs[at + 1], own[at], own[at + 1], even)
                odd = _add_gap(theirs[at + 2], theirs[at + 3], own[at + 2], own[at + 3], odd)
            if not at_most(even + odd, limit) & wanted & ~passed:
                break
        passed |= at_most(even + odd, limit) & wanted
    return passed


@routine(forceinline=True)
def _pass_warped(
    groups: Groups, own: Singles, lanes: GroupLanes, channels: int, limit: float, wanted: int
) -> int:
    """DTW of the core with the other hulls, from anywhere to anywhere."""
    theirs, cells = rows(lanes.hulls, 0, STEP), rows(lanes.cells, STEP, STEP)
    left, reach = rows(local(_ROW_ITEMS, np.float32), 0, STEP), groups.radius + groups.width - 1
    filled = minimum(groups.width - 1 + _ROWS + reach, groups.hull)
    for j in range(-1, groups.hull):
        cells[j] = np.float32(0) if j < filled else _FAR
    for top in range(groups.width - 1, groups.strip.size - _ROWS + 1, _ROWS):
        start, least = maximum(top - reach, 0), splat(_FAR, STEP)
        corner = cells[start - 1]
        cells[start - 1] = _FAR
        for row in range(_ROWS):
            left[row] = _FAR
        for j in range(start, minimum(top + _ROWS + reach, groups.hull)):
            above = next_corner = cells[j]
            for row in range(_ROWS):
                before = left[row]
                above = cost_minimum(cost_minimum(corner, before), above)
                for channel in range(channels):
                    at, mine = 2 * (j * channels + channel), 2 * ((top + row) * channels + channel)
                    above = _add_gap(theirs[at], theirs[at + 1], own[mine], own[mine + 1], above)
                left[row], corner = above, before
            cells[j], corner, least = above, next_corner, cost_minimum(least, above)
        wanted &= at_most(least, limit)
        if not wanted:
            break
    return wanted


@routine(apart=True)
def pass_hulls(
    groups: Groups, group: int, lanes: GroupLanes, count: int, limit: float, poller: Poller
) -> int:
    """Which of the first `count` chosen groups may have a window within the limit of one of this group's."""
    addresses, channels, wanted = local(STEP, np.int64), groups.strip.channels, (1 << count) - 1
    for lane in range(STEP):
        addresses[lane] = address(offset(groups.hulls, lanes.chosen[minimum(lane, count - 1)] * groups.pitch))
    for at in range(0, groups.pitch, STRIP):
        into_lanes(addresses, at, rows(lanes.hulls, at * STEP, STEP))
    own = offset(groups.hulls, group * groups.pitch)
    spend(poller, 2 * groups.pitch * (groups.radius + groups.width))
    if not groups.radius:
        return _pass_shifted(groups, own, lanes, limit, wanted)
    if channels == 1:  # Compiled apart, without the loop over channels.
        return _pass_warped(groups, own, lanes, 1, limit, wanted)
    return _pass_warped(groups, own, lanes, channels, limit, wanted)
