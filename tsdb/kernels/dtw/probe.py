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
ROUNDOFF = 2.0**-24  # The most that one rounding to float32 changes a value by, as a share of it.
_VANISHING = 1e-150  # Differences under 1.5e-154 have squares that underflow, even in an exact distance.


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
    first: Ints  # The corridor, and then the same as the query sees it.
    last: Ints
    first_row: Ints
    last_row: Ints
    lower: Doubles
    upper: Doubles
    focused: float  # The threshold that the quantizer was set for, if it has been for this corridor.
    relative_margin: float
    absolute_margin: float
    tails: Doubles  # Scratch.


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
    _set_margins(probe)


@routine(forceinline=True)
def most_terms(probe: Probe) -> int:
    """No path, and no bound, sums more squared differences than this.

    So if each difference is off by at most e, the root of their sum is off by at most e * sqrt(this).
    """
    return (probe.size + probe.length) * probe.channels


@routine(forceinline=True)
def _set_margins(probe: Probe) -> None:
    # Each addition can raise a sum by a roundoff, and so its root by half of one. This allows four times
    # that, and 128 roundoffs more for the few that are made within each term.
    probe.relative_margin = 1.0 + 2 * (most_terms(probe) + 64) * ROUNDOFF

    # A candidate's value becomes (raw - origin) * gain + shift. When normalising, the origin is its first
    # value, whose square is at most the sum of all their squares: length * channels.
    probe.spread = probe.reach if probe.mode == NONE else math.sqrt(probe.length * probe.channels)
    # The difference, gain, product, shift and sum are each rounded, and so is the query's value. Near the
    # query none exceeds reach + spread, which makes 6 roundoffs of that; farther off, the error is relative.
    # Decimals read as counts skip their own rounding, which quantize_candidate holds to 8 more.
    error = 16 * ROUNDOFF * (probe.reach + probe.spread)
    probe.absolute_margin = math.sqrt(most_terms(probe)) * (error + _VANISHING)


@routine(forceinline=True)
def with_margin(probe: Probe, threshold: float) -> float:
    """The bound above which a candidate is certainly farther than `threshold`."""
    return threshold * probe.relative_margin + probe.absolute_margin


@routine(forceinline=True)
def cutoff(probe: Probe, threshold: float) -> float:
    """`with_margin`, for bounds that are squared."""
    return with_margin(probe, threshold) * with_margin(probe, threshold)
