"""The 16-bit scale on which lanes compare a query with its candidates, chosen to suit the threshold.

A value's *level* is its distance from the query's centre, scaled and rounded to 16 bits.
Levels keep their order, so envelopes work on them. A level times `zoom`, modulo 65536, is its *phase*.
A cell's cost is the high half of the squared difference of two phases, taken the short way round.

So the threshold can span the whole 16 bits, however far the values themselves range. Wrapping, truncating
and saturating only ever lower a cost, and the limit allows for the rounding to levels.
"""

import math

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Shorts, Singles, Struct, struct
from tsdb.kernels.compiler.vectors import (
    VECTOR_BYTES,
    Vector,
    convert,
    load,
    low_bits,
    maximum,
    minimum,
    store,
    wrapped_product,
)
from tsdb.kernels.dtw.probe import STEP, STRIP, Probe, most_terms, with_margin
from tsdb.kernels.normalize import NONE

LANES = VECTOR_BYTES // 2
FAR = np.uint16(65535)  # Where sums of costs saturate.
ENDLESS = 1e200  # A threshold that no distance reaches.

# Levels hold 32767 either side of the centre. Values are scaled to this, leaving the rest for their rounding.
_HALF_RANGE = 32000
_HIGHEST_LIMIT = 60000.0  # Under FAR, so that a saturated sum is over the limit.
_ROUNDER = np.float32(2**23 + 2**15)  # Adding 2**23 rounds to a whole number; 2**15 is the centre's level.
_CAPS = np.repeat(np.array([0, np.inf, 0], np.float32), STEP)  # Any run of lanes at one end, as a load.


@struct
class Quantizer(Struct):
    scale: float
    zoom: int
    backward: int  # Whether the 16-bit arrays, and candidates' levels, run from the end.
    rounding: float  # The most that rounding to levels can lengthen a distance, in levels.
    levels: Shorts  # The query's.
    phases: Shorts
    lower: Shorts  # Its envelope's levels.
    upper: Shorts
    scaled_lower: Singles  # The same, before rounding.
    scaled_upper: Singles
    # For the candidate in hand:
    frame: Doubles  # Origins, gains, then shifts: by channel, repeated so that any vector can load its own.
    single_frame: Singles
    doubles: Doubles  # Its values, when they cannot be read where they lie.
    caps: Singles


def new_quantizer(size: int, longest: int, channels: int) -> Quantizer:
    query, envelope = size * channels + STEP, (longest + STRIP) * channels + STEP
    quantizer, frame = Quantizer(caps=_CAPS), 3 * (channels + STEP)
    quantizer.allocate(
        levels=query, phases=query, lower=envelope, upper=envelope, scaled_lower=envelope,
        scaled_upper=envelope, frame=frame, single_frame=frame, doubles=longest * channels + STEP,
    )  # fmt: skip
    return quantizer


@routine(forceinline=True)
def levels_of(scaled: Vector) -> Vector:
    """Right for any candidate that passes LB_Keogh, as that keeps it within the threshold of the query."""
    return low_bits(scaled + _ROUNDER)


@routine(forceinline=True)
def _scaled(quantizer: Quantizer, values: Doubles, at: int) -> Vector:
    return convert(load(values, at, STEP) * quantizer.scale, np.float32)


@routine(forceinline=True)
def _choose_scale(quantizer: Quantizer, probe: Probe, radius: float) -> None:
    """Set `scale` and `zoom` so that a distance of `radius` nearly fills the lanes."""
    # Each cell on a path loses up to 1 to truncation, so longer series get a higher limit. But the higher
    # it is, the sooner a large difference wraps round. Any limit under FAR is exact.
    limit = minimum(1024 * math.sqrt(maximum(probe.length, 256)) * probe.channels, _HIGHEST_LIMIT)
    phases = 256 * math.sqrt(limit)  # The same as a distance: a cost is a square divided by 256².

    # Each of two levels is off by 1/2, and by 2**-10 from its time as a float32. So 1.002 would do.
    quantizer.rounding = 1.02 * math.sqrt(most_terms(probe))
    # What passes LB_Keogh is within `radius` of the query's values, so at this scale its levels fit.
    # Normalised candidates vary by 1 however flat the query is, so nothing finer would serve them.
    finest = _HALF_RANGE / (probe.reach + radius + (probe.mode != NONE))
    # Solve (radius * scale + rounding) * zoom = phases, with the least whole zoom that keeps scale < finest.
    # As phases < 65536 and rounding > 1, it fits 16 bits.
    zoom = int(phases / (radius * finest + quantizer.rounding)) + 1
    scale = (phases / zoom - quantizer.rounding) / radius
    if scale < finest / 2 and zoom > 1:  # Rounding has taken most of the room, so leave some of it unused.
        scale, zoom = finest, zoom - 1
    quantizer.scale, quantizer.zoom = scale, zoom


@routine(apart=True)
def focus(quantizer: Quantizer, probe: Probe, threshold: float) -> None:
    """Choose the scale for a threshold, and put the query and its envelope on it."""
    probe.focused, channels = threshold, probe.channels
    _choose_scale(quantizer, probe, with_margin(probe, threshold))
    for at in range(0, probe.size * channels, STEP):
        levels = levels_of(_scaled(quantizer, probe.centred, at))
        store(quantizer.levels, at, levels)
        store(quantizer.phases, at, wrapped_product(levels, quantizer.zoom))
    for at in range(0, probe.padded * channels, STEP):
        lower, upper = _scaled(quantizer, probe.lower, at), _scaled(quantizer, probe.upper, at)
        store(quantizer.scaled_lower, at, lower)
        store(quantizer.scaled_upper, at, upper)
        store(quantizer.lower, at, levels_of(lower))
        store(quantizer.upper, at, levels_of(upper))

    # Candidates differ most where the query is liveliest, so DTW gives up soonest from the end nearer that.
    lateness, count = 0.0, probe.size * channels
    for at in range(channels, count):
        change = np.float64(quantizer.levels[at]) - np.float64(quantizer.levels[at - channels])
        lateness += change * change * (2 * at - count)
    quantizer.backward = probe.corners == 2 and lateness > 0  # Such a corridor is its own mirror image.
    if quantizer.backward:
        _mirror(quantizer.levels, count)
        _mirror(quantizer.phases, count)
        _mirror(quantizer.lower, probe.length * channels)
        _mirror(quantizer.upper, probe.length * channels)
        for at in range(probe.length * channels, probe.padded * channels):
            quantizer.lower[at] = quantizer.upper[at] = quantizer.levels[count - channels + at % channels]


@routine(apart=True)
def _mirror(values: Shorts, count: int) -> None:
    for at in range(count // 2):
        values[at], values[count - 1 - at] = values[count - 1 - at], values[at]


@routine(forceinline=True)
def lane_limit(quantizer: Quantizer, probe: Probe, threshold: float) -> int:
    """The sum of costs above which a candidate is certainly farther than `threshold`."""
    phases = (with_margin(probe, threshold) * quantizer.scale + quantizer.rounding) * quantizer.zoom
    return int(minimum(phases * phases / 65536, FAR))
