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
from tsdb.kernels.dtw.probe import STEP, STRIP, Probe, widened
from tsdb.kernels.normalize import NONE

LANES = VECTOR_BYTES // 2
FAR = np.uint16(65535)
ENDLESS = 1e200  # A threshold that no distance reaches.

_HALF_RANGE = 32000
_ROUNDER = np.float32(2**23 + 2**15)


@struct
class Lens(Struct):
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


def new_lens(size: int, longest: int, channels: int) -> Lens:
    lens, query, envelope = Lens(), size * channels + STEP, (longest + STRIP) * channels + STEP
    lens.allocate(
        levels=query,
        phases=query,
        lower=envelope,
        upper=envelope,
        scaled_lower=envelope,
        scaled_upper=envelope,
    )
    return lens


@routine(forceinline=True)
def levels_of(scaled: Vector) -> Vector:
    """Right for any candidate that passes LB_Keogh, as that keeps it within the threshold of the query."""
    return low_bits(scaled + _ROUNDER)


@routine(forceinline=True)
def _scaled(lens: Lens, values: Doubles, at: int) -> Vector:
    return convert(load(values, at, STEP) * lens.scale, np.float32)


@routine(apart=True)
def focus(lens: Lens, probe: Probe, threshold: float) -> None:
    probe.focused, radius, channels = threshold, widened(probe, threshold), probe.channels
    # Each cell on a path loses up to 1 to truncation, so longer series get a higher limit. But the higher
    # it is, the sooner a large difference wraps round.
    root = 256 * math.sqrt(minimum(1024 * math.sqrt(maximum(probe.length, 256)) * channels, 60000.0))
    lens.rounding = 1.02 * math.sqrt((probe.size + probe.length) * channels)
    finest = _HALF_RANGE / (probe.reach + radius + (probe.mode != NONE))
    lens.zoom = int(root / (radius * finest + lens.rounding)) + 1
    lens.scale = (root / lens.zoom - lens.rounding) / radius
    if lens.scale < finest / 2 and lens.zoom > 1:
        lens.scale, lens.zoom = finest, lens.zoom - 1

    for at in range(0, probe.size * channels, STEP):
        levels = levels_of(_scaled(lens, probe.centred, at))
        store(lens.levels, at, levels)
        store(lens.phases, at, wrapped_product(levels, lens.zoom))
    for at in range(0, probe.padded * channels, STEP):
        lower, upper = _scaled(lens, probe.lower, at), _scaled(lens, probe.upper, at)
        store(lens.scaled_lower, at, lower)
        store(lens.scaled_upper, at, upper)
        store(lens.lower, at, levels_of(lower))
        store(lens.upper, at, levels_of(upper))

    # Candidates differ most where the query is liveliest, so DTW gives up soonest from the end nearer that.
    moment, count = 0.0, probe.size * channels
    for at in range(channels, count):
        change = np.float64(lens.levels[at]) - np.float64(lens.levels[at - channels])
        moment += change * change * (2 * at - count)
    lens.backward = probe.corners == 2 and moment > 0  # Such a corridor is its own mirror image.
    if lens.backward:
        _mirror(lens.levels, count)
        _mirror(lens.phases, count)
        _mirror(lens.lower, probe.length * channels)
        _mirror(lens.upper, probe.length * channels)
        for at in range(probe.length * channels, probe.padded * channels):
            lens.lower[at] = lens.upper[at] = lens.levels[count - channels + at % channels]


@routine(apart=True)
def _mirror(values: Shorts, count: int) -> None:
    for at in range(count // 2):
        values[at], values[count - 1 - at] = values[count - 1 - at], values[at]


@routine(forceinline=True)
def lane_limit(lens: Lens, probe: Probe, threshold: float) -> int:
    """The sum of costs above which a candidate is certainly farther than `threshold`."""
    root = (widened(probe, threshold) * lens.scale + lens.rounding) * lens.zoom / 256
    return int(minimum(root * root, FAR))
