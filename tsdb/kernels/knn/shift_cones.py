"""A query at all its lags, reduced to the segments of one layout of page.

In one channel, let u be the shifted query's segment means less their own mean, and a the same of a candidate.
Both are projections on one subspace. Whatever the candidate's level, its scale and the rest of its values,
Cauchy-Schwarz gives

    correlation² <= energy - sum over channels of |u|² sin²(angle between u and a)

where the energy is the shifted query's squared norm about its mean, and an angle past 90° counts as 90°.
So the bound is the same however a collection normalises. A flat channel has no angle, and loses nothing.

That sine obeys the triangle inequality. So a *cone* can stand for several lags: it has the direction of the
middle one, the greatest sine from that to any other, their least |u|² and their greatest energy.
"""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Singles, Struct, offset, struct
from tsdb.kernels.compiler.vectors import lane_sum, load, maximum, minimum, splat, store
from tsdb.kernels.dtw.probe import ROUNDOFF
from tsdb.kernels.knn.query_summary import TreeSegment
from tsdb.kernels.knn.shift_refiner import ShiftProbe
from tsdb.kernels.pages.format import COARSE_SEGMENTS, FINE_SEGMENTS, TREE_DIMENSIONS, tree_segment
from tsdb.kernels.pages.structs import PageLayout

BUNDLE = 8  # Cones are tried so many at a time. A group is one cone for a bundle of leaves.
MOST_GROUPS = 64  # A set of them is one word.
# A float32 cosine sums up to FINE_SEGMENTS products, and each of its two norms halves the error of as many.
# Squaring doubles that. The rest is for the few roundings within each term.
SLACK = (4 * FINE_SEGMENTS + 64) * ROUNDOFF

_STEP = COARSE_SEGMENTS
_tree_segment = routine(tree_segment)


@struct
class Cones(Struct):
    width: int
    segments: int
    pitch: int  # From one direction to the next.
    directions: Singles  # These three have an entry for each cone and channel.
    weights: Singles
    spreads: Singles
    energies: Singles


@struct
class ShiftSummary(Struct):
    probe: ShiftProbe
    layout: PageLayout
    aimed: int  # Whether `layout` has been set for this query.
    tree: TreeSegment  # It has no widths, so it rules nothing out, and only steers the dive for seeds.
    # Running sums of each channel, and then of all squares, with the query's length either side.
    sums: Doubles
    lags_to_a_leaf: int
    group_count: int
    groups: Cones  # On the coarse segments.
    coarse: Cones  # The leaves.
    fine: Cones
    grouped: int  # Whether the first two have been made for this layout,
    fine_made: int  # and for which groups the last has.
    # For the page in hand:
    floor: float  # The least squared correlation that can matter.
    first_group: int  # Those whose energy reaches it lie between these.
    group_stop: int
    means: Singles  # Scratch.


def new_shift_summary(probe: ShiftProbe, means: int) -> ShiftSummary:
    """`means` is the room that the bounds need for each channel."""
    channels, lags = probe.channels, 2 * probe.size - 1
    lags_to_a_leaf = -(-lags // (MOST_GROUPS * BUNDLE))
    groups = -(-lags // (lags_to_a_leaf * BUNDLE))

    def cones(count: int, pitch: int) -> Cones:
        made, room = Cones(pitch=pitch), (count + BUNDLE) * channels  # A last bundle may run over.
        made.allocate(directions=room * pitch, weights=room, spreads=room, energies=count + BUNDLE)
        return made

    query = ShiftSummary(
        probe=probe, tree=np.zeros(TREE_DIMENSIONS, np.dtype(TreeSegment)),
        lags_to_a_leaf=lags_to_a_leaf, group_count=groups, groups=cones(groups, COARSE_SEGMENTS),
        coarse=cones(groups * BUNDLE, COARSE_SEGMENTS), fine=cones(groups * BUNDLE, FINE_SEGMENTS),
    )  # fmt: skip
    query.allocate(sums=(channels + 1) * (3 * probe.size + 1), means=channels * means)
    return query


@routine(forceinline=True)
def _sums(query: ShiftSummary, channel: int) -> Doubles:
    """Item i is the sum of the first i values, for any i from minus the length to twice it."""
    return offset(query.sums, channel * (3 * query.probe.size + 1) + query.probe.size)


@routine(apart=True)
def set_query(query: ShiftSummary, values: int, size: int) -> None:
    """The probe holds the query already, in the forms that sbd() gives it."""
    probe, squares = query.probe, _sums(query, query.probe.channels)
    for i in range(2 * size):
        squares[i + 1] = squares[i]
        for channel in range(probe.channels):
            value, sums = (
                probe.query[i * probe.channels + channel] if i < size else 0.0,
                _sums(query, channel),
            )
            sums[i + 1] = sums[i] + value
            squares[i + 1] += value * value
    for dimension in range(TREE_DIMENSIONS):
        channel, start, stop = _tree_segment(dimension, size, probe.channels)
        mean = (_sums(query, channel)[stop] - _sums(query, channel)[start]) / maximum(stop - start, 1)
        query.tree[dimension].mean = mean * math.sqrt(size * probe.channels)
    query.aimed = False


@routine(forceinline=True)
def is_aimed(query: ShiftSummary, layout: PageLayout) -> bool:
    return bool(query.aimed) and query.layout.span == layout.span and query.layout.length == layout.length


@routine
def aim_summary(query: ShiftSummary, layout: PageLayout) -> None:
    if is_aimed(query, layout):
        return
    query.layout, query.aimed, query.grouped, query.fine_made = layout, True, False, 0
    coarse, fine, size = query.coarse, query.fine, query.probe.size
    coarse.width, fine.width = layout.coarse_width, layout.width
    # Pages of longer rows hold no candidate, but they are ranked too.
    query.groups.segments = coarse.segments = minimum(layout.coarse_segments, size // coarse.width)
    fine.segments = minimum(layout.segments, size // fine.width)


@routine
def _set_lag(query: ShiftSummary, cones: Cones, cone: int, lag: int) -> None:
    """Make a cone of one lag alone."""
    size, channels, width, segments = query.probe.size, query.probe.channels, cones.width, cones.segments
    energy = _sums(query, channels)[lag + size] - _sums(query, channels)[lag]
    for channel in range(channels):
        sums, at = offset(_sums(query, channel), lag), cone * channels + channel
        energy -= (sums[size] - sums[0]) * (sums[size] - sums[0]) / size
        direction, mean = (
            offset(cones.directions, at * cones.pitch),
            (sums[segments * width] - sums[0]) / segments,
        )
        for part in range(0, cones.pitch, _STEP):
            store(direction, part, splat(np.float32(0), _STEP))
        for part in range(segments):
            direction[part] = sums[(part + 1) * width] - sums[part * width] - mean
        square = _dot(direction, direction, cones.pitch)
        for part in range(0, cones.pitch, _STEP):
            store(direction, part, load(direction, part, _STEP) * (1 / math.sqrt(square + 1e-30)))
        cones.weights[at], cones.spreads[at] = square / width, 0
    cones.energies[cone] = energy


@routine(forceinline=True)
def _dot(left: Singles, right: Singles, count: int) -> float:
    products = splat(np.float32(0), _STEP)
    for part in range(0, count, _STEP):
        products += load(left, part, _STEP) * load(right, part, _STEP)
    return np.float64(lane_sum(products))


@routine
def _widen(cones: Cones, cone: int, others: Cones, other: int, channels: int) -> None:
    """Make one cone hold another too."""
    pitch = cones.pitch
    for channel in range(channels):
        at, there = cone * channels + channel, other * channels + channel
        cosine = _dot(offset(cones.directions, at * pitch), offset(others.directions, there * pitch), pitch)
        sine = math.sqrt(1 + SLACK - maximum(cosine, 0.0) * maximum(cosine, 0.0))
        cones.spreads[at] = maximum(cones.spreads[at], sine + others.spreads[there])
        cones.weights[at] = minimum(cones.weights[at], others.weights[there])
    cones.energies[cone] = maximum(cones.energies[cone], others.energies[other])


@routine(apart=True)
def make_leaves(query: ShiftSummary, leaves: Cones, group: int) -> None:
    size, many, spare = query.probe.size, query.lags_to_a_leaf, query.group_count * BUNDLE
    for leaf in range(group * BUNDLE, (group + 1) * BUNDLE):
        first = leaf * many - size + 1  # From the lag `size` on nothing is left of the query.
        _set_lag(query, leaves, leaf, minimum(first + many // 2, size))
        for lag in range(first, minimum(first + many, size) if many > 1 else first):
            _set_lag(query, leaves, spare, lag)
            _widen(leaves, leaf, leaves, spare, query.probe.channels)


@routine(apart=True)
def make_groups(query: ShiftSummary) -> None:
    """And the coarse leaves. It waits until a summary is read, as some searches and layouts never do."""
    groups, leaves, size, many = query.groups, query.coarse, query.probe.size, query.lags_to_a_leaf * BUNDLE
    groups.width, query.grouped = leaves.width, True
    for group in range(query.group_count):
        make_leaves(query, leaves, group)
        _set_lag(query, groups, group, minimum(group * many + many // 2 - size + 1, size))
        for leaf in range(group * BUNDLE, (group + 1) * BUNDLE):
            _widen(groups, group, leaves, leaf, query.probe.channels)
