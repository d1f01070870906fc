"""z-normalisation: the one definition behind ts_znorm(), stored rows, windows and queries.

A value becomes ((value - first) - mean) / deviation, where `first` is its channel's first value and
`mean` is that of the differences from it. So an exactly representable offset changes no bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.jit import kernel, linked, routine
from tsdb.kernels.compiler.memory import Doubles, offset
from tsdb.kernels.compiler.vectors import lane_max, lane_sum, load, maximum, splat, store

NONE, ZSCORE, SHARED = range(3)
LEAST_DEVIATION = 1e-300  # Keeps 1 / deviation finite.
_STEP = 16


@routine
def measure(values: Any, length: int, channels: int, mode: int, moments: Any) -> None:
    """Write each channel's (mean, deviation) of flat float64 `values` to `moments`.

    The order of the sums depends only on the shape, so every caller gets the same bits.
    """
    whole = length - length % _STEP if channels == 1 else 0
    for channel in range(channels):
        first = values[channel]
        sums = reaches = splat(0.0, _STEP)
        for step in range(0, whole, _STEP):
            differences = load(values, step, _STEP) - first
            sums += differences
            reaches = maximum(reaches, maximum(differences, 0.0 - differences))
        total, reach = lane_sum(sums), lane_max(reaches)
        for step in range(whole, length):
            difference = values[step * channels + channel] - first
            total += difference
            reach = maximum(reach, abs(difference))
        mean = total / length

        reach = maximum(reach, LEAST_DEVIATION)
        shrink = 1.0 / reach  # So that no square overflows or vanishes.
        sums = splat(0.0, _STEP)
        for step in range(0, whole, _STEP):
            differences = (load(values, step, _STEP) - first - mean) * shrink
            sums += differences * differences
        total = lane_sum(sums)
        for step in range(whole, length):
            difference = (values[step * channels + channel] - first - mean) * shrink
            total += difference * difference
        moments[2 * channel] = mean
        moments[2 * channel + 1] = math.sqrt(total / length) * reach

    if mode == SHARED:  # The root mean square of the channels' deviations.
        largest, total = LEAST_DEVIATION, 0.0
        for channel in range(channels):
            largest = maximum(largest, moments[2 * channel + 1])
        for channel in range(channels):
            share = moments[2 * channel + 1] / largest
            total += share * share
        for channel in range(channels):
            moments[2 * channel + 1] = math.sqrt(total / channels) * largest
    for channel in range(channels):
        moments[2 * channel + 1] = maximum(moments[2 * channel + 1], LEAST_DEVIATION)


@linked
def normalize_in_place(values: Doubles, length: int, channels: int, mode: int, moments: Doubles) -> None:
    """Normalise flat float64 `values`, leaving what `measure` found in `moments`."""
    if mode == NONE:
        return
    measure(values, length, channels, mode, moments)
    whole = length - length % _STEP if channels == 1 else 0
    for channel in range(channels):
        first, mean, deviation = values[channel], moments[2 * channel], moments[2 * channel + 1]
        for step in range(0, whole, _STEP):
            store(values, step, (load(values, step, _STEP) - first - mean) / deviation)
        for step in range(whole, length):
            at = step * channels + channel
            values[at] = (values[at] - first - mean) / deviation


@kernel
def _normalize_rows(batch: Any, mode: int, moments: Any) -> None:
    size, channels = batch.shape[1], len(moments) // 2
    for row in range(len(batch)):
        normalize_in_place(offset(batch, row * size), size // channels, channels, mode, offset(moments, 0))


def normalized(series: NDArray[Any], mode: int = ZSCORE) -> NDArray[np.float64]:
    """A float64 copy of one series (length, channels) or a batch (rows, length, channels), normalised."""
    result = np.array(series, np.float64, order="C")
    if mode != NONE:
        length, channels = result.shape[-2:]
        _normalize_rows(result.reshape(-1, length * channels), mode, np.empty(2 * channels))
    return result
