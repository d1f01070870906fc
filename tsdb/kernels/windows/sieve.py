"""Lower bounds on the windows of a survey. They come in *tiles*: STEP consecutive windows, one to a lane.

Every tile gets LB_PAA on a few coarse segments, with its end points. Those left get it on fine segments,
and then their corners.
"""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Ints, Singles, Struct, local, offset, struct
from tsdb.kernels.compiler.vectors import Vector, at_most, load, maximum, minimum, multiply_add, rows, splat
from tsdb.kernels.dtw.corners import least_way_out
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, Probe, cutoff, most_terms, with_margin
from tsdb.kernels.normalize import NONE
from tsdb.kernels.windows.survey import (
    COARSE_SEGMENTS,
    EVERY_LANE,
    FINE_SEGMENTS,
    TRUST,
    Survey,
    coarse_width,
    fine_width,
    variance_error,
)

TILES_AT_ONCE = 128
_SIDE = 4  # Of a corner.
_CORNER_CELLS = _SIDE * _SIDE * STEP
_QUERY, _LOWER, _UPPER, _CORNER_ITEMS = (part * _SIDE for part in range(4))
_LEAST_LIMIT = 1e-30  # Sums near float32's least, 1e-38, are rounded by more than a roundoff.


@struct
class Sieve(Struct):
    """A probe, reduced to a survey's segments."""

    probe: Probe
    margin: float  # What the survey's float32 can add to a bound.
    scale: float  # Brings values that are not normalised near 1, so that float32 holds their squares.
    coarse_width: int
    fine_width: int
    fine_segments: int
    coarse: Singles  # For each segment of each channel, the means of the lower and the upper envelope.
    fine: Singles
    corners: Singles  # For each corner of each channel: _QUERY, _LOWER and _UPPER, from the end inwards.
    gains: Singles  # For each channel of the block in hand, in place of the survey's when the mode is NONE.
    shifts: Singles


def new_sieve(probe: Probe) -> Sieve:
    sieve, channels = Sieve(probe=probe), probe.channels
    sieve.allocate(
        coarse=2 * COARSE_SEGMENTS * channels, fine=2 * FINE_SEGMENTS * channels,
        corners=2 * _CORNER_ITEMS * channels, gains=channels, shifts=channels,
    )  # fmt: skip
    return sieve


@routine(apart=True)
def _set_segments(sieve: Sieve, width: int, count: int, target: Singles) -> None:
    """Segments past the query's end allow anything."""
    probe, channels = sieve.probe, sieve.probe.channels
    for channel in range(channels):
        for segment in range(count):
            low, high = -math.inf, math.inf
            if (segment + 1) * width <= probe.size:
                low = high = 0.0
                for j in range(segment * width, (segment + 1) * width):
                    low += probe.lower[j * channels + channel]
                    high += probe.upper[j * channels + channel]
            at = 2 * (channel * count + segment)
            target[at], target[at + 1] = low / width * sieve.scale, high / width * sieve.scale


@routine(forceinline=True)
def aim_sieve(sieve: Sieve, survey: Survey) -> None:
    """Follow the probe, which has just been aimed."""
    probe = sieve.probe
    size, channels = probe.size, probe.channels
    scale = sieve.scale = 1.0 / probe.reach if probe.mode == NONE and probe.reach > 1e-150 else 1.0
    sieve.coarse_width, sieve.fine_width = coarse_width(size), fine_width(size)
    sieve.fine_segments = size // sieve.fine_width
    _set_segments(sieve, sieve.coarse_width, COARSE_SEGMENTS, sieve.coarse)
    _set_segments(sieve, sieve.fine_width, sieve.fine_segments, sieve.fine)
    for at in range(2 * _CORNER_ITEMS * channels):  # A probe may have no corners. These have no excess.
        sieve.corners[at] = 0
    for channel in range(channels):
        for at_end in range(probe.corners):
            corner = offset(sieve.corners, (2 * channel + at_end) * _CORNER_ITEMS)
            for j in range(_SIDE):
                at = (size - 1 - j if at_end else j) * channels + channel
                corner[_QUERY + j] = probe.centred[at] * scale
                corner[_LOWER + j], corner[_UPPER + j] = probe.lower[at] * scale, probe.upper[at] * scale

    # Moments that are off by a share of the deviation move a normalised value z by that share of |z| + 1.
    # Near the query |z| is at most its reach, and farther off the error is relative. A trusted variance is at
    # least TRUST², and its gain is rounded three times. The refiner is given these moments too, so the
    # probe's own margins grow.
    root, share = math.sqrt(most_terms(probe)), variance_error(survey, size) / TRUST**2 + 3 * ROUNDOFF
    probe.absolute_margin += root * (probe.reach + (probe.mode != NONE)) * share
    probe.relative_margin += share
    # Where trusted, no term of point * gain + shift is over 1 / TRUST deviations, or reaches of the query.
    rounding = root * (probe.reach if probe.mode == NONE else 1.0) * ROUNDOFF / TRUST
    sieve.margin = 4 * rounding  # For all three, and the product.
    if probe.mode != NONE:
        probe.absolute_margin += 6 * rounding  # The refiner also scales the gain and the shift.


@routine(forceinline=True)
def limit_of(sieve: Sieve, threshold: float) -> float:
    """A threshold, as the bounds here measure."""
    return maximum(cutoff(sieve.probe, threshold + sieve.margin) * sieve.scale * sieve.scale, _LEAST_LIMIT)


@routine(forceinline=True)
def frame_block(sieve: Sieve, survey: Survey, plane: int, threshold: float) -> int:
    """Set the gains and shifts of a block that is not normalised. Returns its trusted lanes: all or none.

    A block with no value within the threshold of the query's is trusted too, as no bound can wrong it.
    """
    probe, trusted, is_far = sieve.probe, EVERY_LANE, False
    for channel in range(survey.channels):
        reach = survey.reaches[plane + channel]
        apart = survey.origins[plane + channel] - probe.centre[channel]
        sieve.gains[channel], sieve.shifts[channel] = reach * sieve.scale, apart * sieve.scale
        if (reach + abs(apart)) * TRUST > probe.reach:
            trusted = 0
        is_far |= abs(apart) > (reach + probe.reach) * (1 + ROUNDOFF) + with_margin(probe, threshold)
    return EVERY_LANE if is_far else trusted


@routine(forceinline=True)
def _frame(sieve: Sieve, survey: Survey, channel: int, at: int) -> tuple[Vector, Vector]:
    """The gains and shifts that take the survey's points to the query's scale."""
    if survey.mode == NONE:
        return splat(sieve.gains[channel], STEP), splat(sieve.shifts[channel], STEP)
    return load(survey.gains, at, STEP), load(survey.shifts, at, STEP)


@routine(forceinline=True)
def _gap(means: Singles, at: int, gain: Vector, shift: Vector, ends: Singles, segment: int) -> Vector:
    mean = multiply_add(load(means, at, STEP), gain, shift)
    return mean - minimum(maximum(mean, ends[2 * segment]), ends[2 * segment + 1])


@routine(forceinline=True)
def _lb_paa(
    sieve: Sieve, survey: Survey, channels: int, start: int, means: Singles, envelope: Singles, segments: int,
    width: int,
) -> Vector:  # fmt: skip
    even = odd = splat(np.float32(0), STEP)  # Two sums, so that neither waits for the other.
    for channel in range(channels):
        at, ends = start + channel * survey.pitch, offset(envelope, 2 * channel * segments)
        gain, shift = _frame(sieve, survey, channel, at)
        for segment in range(segments):
            gap = _gap(means, at + segment * width, gain, shift, ends, segment)
            even, odd = odd, multiply_add(gap, gap, even)
    return (even + odd) * width


@routine(forceinline=True)
def _excess(value: Vector, corner: Singles, j: int, i: int) -> Vector:
    """That of a corner's cell: (value - point)² - (value - inside)², with no digits lost."""
    point, inside = corner[_QUERY + i], minimum(maximum(value, corner[_LOWER + j]), corner[_UPPER + j])
    return maximum((inside - point) * ((value - point) + (value - inside)), 0)


@routine(forceinline=True)
def _coarse_bound(sieve: Sieve, survey: Survey, channels: int, start: int) -> Vector:
    means, width = survey.coarse_means, sieve.coarse_width
    bound = _lb_paa(sieve, survey, channels, start, means, sieve.coarse, COARSE_SEGMENTS, width)
    for channel in range(channels):
        at, corners = start + channel * survey.pitch, offset(sieve.corners, 2 * channel * _CORNER_ITEMS)
        gain, shift = _frame(sieve, survey, channel, at)
        first = multiply_add(load(survey.points, at, STEP), gain, shift)
        last = multiply_add(load(survey.points, at + sieve.probe.size - 1, STEP), gain, shift)
        bound += _excess(first, corners, 0, 0) + _excess(last, offset(corners, _CORNER_ITEMS), 0, 0)
    return bound


@routine(apart=True)
def pass_coarse(sieve: Sieve, survey: Survey, start: int, tiles: int, limit: float, passed: Ints) -> None:
    """Say which windows pass, if they are trusted, in so many tiles from the survey's item `start` on."""
    lanes = local(TILES_AT_ONCE, np.int64)  # The compiler knows that writing here changes nothing else.
    channels = survey.channels
    for tile in range(tiles if channels == 1 else 0):  # Compiled apart, with the envelope in registers.
        lanes[tile] = at_most(_coarse_bound(sieve, survey, 1, start + tile * STEP), limit)
    for tile in range(tiles if channels > 1 else 0):
        lanes[tile] = at_most(_coarse_bound(sieve, survey, channels, start + tile * STEP), limit)
    for tile in range(tiles):
        passed[tile] = lanes[tile]


@routine(forceinline=True)
def pass_fine(sieve: Sieve, survey: Survey, start: int, limit: float) -> int:
    """The same for one tile."""
    segments, width = sieve.fine_segments, sieve.fine_width
    bound = _lb_paa(sieve, survey, survey.channels, start, survey.fine_means, sieve.fine, segments, width)
    size, cells = sieve.probe.size, rows(local(_CORNER_CELLS, np.float32), 0, STEP)
    for number in range(sieve.probe.corners * survey.channels):  # Equal lengths have both corners or none.
        if not at_most(bound, limit):
            break
        channel, at_end = number >> 1, number & 1
        at, corner = start + channel * survey.pitch, offset(sieve.corners, number * _CORNER_ITEMS)
        gain, shift = _frame(sieve, survey, channel, at)
        for j in range(_SIDE):
            value = multiply_add(load(survey.points, at + (size - 1 - j if at_end else j), STEP), gain, shift)
            for i in range(_SIDE):
                cells[j * _SIDE + i] = _excess(value, corner, j, i)
        bound += least_way_out(cells, _SIDE)
    return at_most(bound, limit)
