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
from tsdb.kernels.dtw.probe import STEP, STRIP, Probe, with_margin
from tsdb.kernels.normalize import NONE

LANES = VECTOR_BYTES // 2
FAR = np.uint16(65535)
ENDLESS = 1e200  # A threshold that no distance reaches.

_HALF_RANGE = 32000
_ROUNDER = np.float32(2**23 + 2**15)
_CAPS = np.repeat(np.array([0, np.inf, 0], np.float32), STEP)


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
    frame: Doubles  # Origin, gain and shift of each channel, repeated so that any vector can load its own.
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


@routine(apart=True)
def focus(quantizer: Quantizer, probe: Probe, threshold: float) -> None:
    probe.focused, radius, channels = threshold, with_margin(probe, threshold), probe.channels
    # Each cell on a path loses up to 1 to truncation, so longer series get a higher limit. But the higher
    # it is, the sooner a large difference wraps round.
    root = 256 * math.sqrt(minimum(1024 * math.sqrt(maximum(probe.length, 256)) * channels, 60000.0))
    quantizer.rounding = 1.02 * math.sqrt((probe.size + probe.length) * channels)
    finest = _HALF_RANGE / (probe.reach + radius + (probe.mode != NONE))
    quantizer.zoom = int(root / (radius * finest + quantizer.rounding)) + 1
    quantizer.scale = (root / quantizer.zoom - quantizer.rounding) / radius
    if quantizer.scale < finest / 2 and quantizer.zoom > 1:
        quantizer.scale, quantizer.zoom = finest, quantizer.zoom - 1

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
    moment, count = 0.0, probe.size * channels
    for at in range(channels, count):
        change = np.float64(quantizer.levels[at]) - np.float64(quantizer.levels[at - channels])
        moment += change * change * (2 * at - count)
    quantizer.backward = probe.corners == 2 and moment > 0  # Such a corridor is its own mirror image.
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
    root = (with_margin(probe, threshold) * quantizer.scale + quantizer.rounding) * quantizer.zoom / 256
    return int(minimum(root * root, FAR))
