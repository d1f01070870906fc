"""A probe: a query with the corridor, envelopes and rounding margin that bound its distances.

One probe serves candidates from `span` to `length` points long. It bounds with the union of their
corridors, and shorter ones are padded with the query's last value, which a path can match for free.

Bounds work on values less the query's centre, so a huge offset costs no precision.
"""

import math

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Ints, Struct, address, copy_bytes, offset, struct
from tsdb.kernels.compiler.vectors import maximum, minimum
from tsdb.kernels.dtw.corridor import fill_corridor, fill_envelope, turn_corridor
from tsdb.kernels.normalize import NONE, normalize_in_place

STRIP = 8  # Rows of the DTW matrix that advance together.
STEP = 16  # Values of one series that are converted together. Arrays have room for so many more.
_SINGLE_EPSILON = 2.0**-23


@struct
class Probe(Struct):
    channels: int
    mode: int
    radius: int
    share: int
    slope: int

    size: int
    query: Doubles  # Normalised, as exact distances need it.
    centre: Doubles
    centred: Doubles
    reach: float  # The greatest magnitude in `centred`.
    spread: float  # How far from the centre a candidate's values may be measured from, in float32.

    span: int
    length: int
    padded: int  # The length rounded up to whole strips.
    corners: int  # How many ends can be bounded apart: the last only if candidates all end together.
    rigid: int  # Whether the corridor is the diagonal alone.
    first: Ints
    last: Ints
    first_row: Ints
    last_row: Ints
    lower: Doubles
    upper: Doubles
    focused: float  # The threshold that the quantizer was set for, if it has been for this corridor.
    relative_margin: float
    absolute_margin: float
    tails: Doubles


def new_probe(size: int, longest: int, channels: int) -> Probe:
    probe = Probe(channels=channels)
    rows, query = longest + STRIP, size * channels + STEP
    envelope = rows * channels + STEP
    probe.allocate(
        query=query, centred=query, centre=channels, first_row=size, last_row=size,
        first=rows, last=rows, lower=envelope, upper=envelope, tails=2 * max(size, channels),
    )  # fmt: skip
    return probe


@routine
def set_query(probe: Probe, values: int, size: int) -> None:
    """Take the float64 query at the address `values`."""
    channels, query = probe.channels, probe.query
    probe.size, probe.span = size, 0
    copy_bytes(address(query), values, 8 * size * channels)
    normalize_in_place(query, size, channels, probe.mode, probe.tails)
    reach = 0.0
    for channel in range(channels):
        centre = query[size // 2 * channels + channel] if probe.mode == NONE else 0.0
        probe.centre[channel] = centre
        for i in range(size):
            value = probe.centred[i * channels + channel] = query[i * channels + channel] - centre
            reach = maximum(reach, abs(value))
    probe.reach = reach


@routine(apart=True)
def aim(probe: Probe, span: int, length: int) -> None:
    """Prepare for candidates of `span` to `length` points."""
    size, channels, first, last = probe.size, probe.channels, probe.first, probe.last
    padded = (length + STRIP - 1) // STRIP * STRIP
    probe.span, probe.length, probe.padded, probe.focused = span, length, padded, math.inf
    fill_corridor((probe.radius, probe.share, probe.slope), size, span, length, first, last)
    probe.rigid = size == length and first[length // 2] == last[length // 2]
    probe.corners = 0 if probe.rigid or minimum(size, span) < 2 * STRIP else 1 + (span == length)
    turn_corridor(first, last, length, size, probe.first_row, probe.last_row)
    for j in range(length, padded):
        first[j] = last[j] = size - 1
    for channel in range(channels):
        lower, upper = offset(probe.lower, channel), offset(probe.upper, channel)
        fill_envelope(
            offset(probe.centred, channel), channels, first, last, padded, lower, upper, probe.tails
        )

    # A path has fewer cells than this. Each float32 sum along it rounds by a share of the total, and
    # each value by a share of the query's reach. Squares under 1e-308 vanish even from exact distances.
    terms = (size + length) * channels
    probe.relative_margin = 1.0 + (terms + 64) * _SINGLE_EPSILON
    probe.spread = probe.reach if probe.mode == NONE else math.sqrt(length * channels)
    probe.absolute_margin = math.sqrt(terms) * (4 * _SINGLE_EPSILON * (probe.reach + probe.spread) + 1e-150)


@routine(forceinline=True)
def with_margin(probe: Probe, threshold: float) -> float:
    return threshold * probe.relative_margin + probe.absolute_margin


@routine(forceinline=True)
def cutoff(probe: Probe, threshold: float) -> float:
    """The squared bound above which a candidate is certainly farther than `threshold`."""
    return with_margin(probe, threshold) * with_margin(probe, threshold)
