"""A gate: the means and deviations that a window may have, whatever its shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Doubles, Struct, contiguous, offset, struct, struct_at
from tsdb.kernels.compiler.vectors import Vector, at_most
from tsdb.kernels.normalize import LEAST_DEVIATION, ZSCORE, measure


@struct
class Gate(Struct):
    is_set: int
    channels: int
    max_scale: float
    max_shift: float
    firsts: Doubles  # The query's first point, and its moments as `measure` gives them.
    moments: Doubles


_gate_at = struct_at(Gate)


def new_gate(query: NDArray[Any], max_scale: float, max_shift: float) -> Gate:
    """Either limit may be infinite."""
    if min(max_scale, max_shift) == np.inf:
        return Gate()
    values, channels = contiguous(query).copy(), query.shape[1]
    gate = Gate(is_set=True, channels=channels, max_scale=max_scale, max_shift=max_shift, firsts=values)
    gate.allocate(moments=2 * channels)
    _measure_query(gate.address, len(query))
    return gate


@kernel
def _measure_query(gate_address: int, size: int) -> None:
    gate = _gate_at(gate_address)
    measure(gate.firsts, size, gate.channels, ZSCORE, gate.moments)


@routine(apart=True)
def lets_in(gate: Gate, window: Doubles, size: int, moments: Doubles) -> bool:
    """The definition. `moments` is scratch."""
    measure(window, size, gate.channels, ZSCORE, moments)
    for channel in range(gate.channels):
        own, wanted = offset(moments, 2 * channel), offset(gate.moments, 2 * channel)
        shift = (window[channel] - gate.firsts[channel]) + (own[0] - wanted[0])
        if (
            abs(shift) > gate.max_shift
            or own[1] > wanted[1] * gate.max_scale
            or wanted[1] > own[1] * gate.max_scale
        ):
            return False
    return True


@routine(forceinline=True)
def widened(
    gate: Gate, channel: int, origin: float, unit: float, error: float
) -> tuple[float, float, float, float]:
    """The least and greatest mean, then variance, that may be let in, in units from an origin.

    `error` is the most that either is off by in those units, where no value is more than one from the origin.
    `measure` rounds less than that, so twice it covers both.
    """
    first, mean, deviation = gate.firsts[channel], gate.moments[2 * channel], gate.moments[2 * channel + 1]
    apart = (first - origin) + mean
    shift = gate.max_shift + 2.0**-50 * (abs(first - origin) + abs(mean) + gate.max_shift)
    least, most = deviation / gate.max_scale, deviation * gate.max_scale / unit
    least = least / unit if least > 2 * LEAST_DEVIATION else 0.0  # No deviation is measured as less.
    error *= 2
    return (
        (apart - shift) / unit - error, (apart + shift) / unit + error,
        least * least - error, most * most + error,
    )  # fmt: skip


@routine(forceinline=True)
def lanes_within(limits: tuple[float, float, float, float], mean: Vector, variance: Vector) -> int:
    low_mean, high_mean, low_variance, high_variance = limits
    means = at_most(low_mean, mean) & at_most(mean, high_mean)
    return means & at_most(low_variance, variance) & at_most(variance, high_variance)
