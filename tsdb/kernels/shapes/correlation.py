"""Cross-correlation of many series with a few references: its peak (SBD) and its soft sum (SINK).

Series are float64 batches (rows, length, channels) from `units`. Channels share one lag.
A pair's result does not depend on the rest of either batch.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import CACHE_LINE, address_of, offset
from tsdb.kernels.compiler.vectors import (
    DOUBLE_LANES,
    Vector,
    as_exponent,
    lane,
    maximum,
    minimum,
    multiply_add,
    vectors,
)
from tsdb.kernels.normalize import LEAST_DEVIATION, ZSCORE, normalize_in_place
from tsdb.kernels.shapes.fft import correlate, forward, transform_size, twiddles

Floats = NDArray[np.float64]

TIE = 1e-13  # Correlations this close differ by rounding alone.

# A vector fills one register: any wider, and a butterfly would spill. The results are the same.
WIDE, _NARROW = (0,) * DOUBLE_LANES, (0,)
_LONG = 2**15  # From this many points on, idle lanes would cost real memory.
_MILD_GAMMA = 600.0  # Up to here, no sum of exp(gamma * correlation) overflows: that takes e**109 lags.
_ROUNDER = 1.5 * 2**52 + 1023  # Added to x, leaves the exponent field of 2^round(x) in the low bits.
_EXP2 = tuple(  # 2^x on [-1/2, 1/2] to 1e-15, highest power first.
    np.polynomial.Chebyshev.interpolate(np.exp2, 10, [-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)


def standardized(batch: NDArray[Any]) -> Floats:
    """Each channel of each series with mean 0 and deviation 1, however faint it is. A flat one is zeros."""
    result = np.array(batch, np.float64, order="C")
    _standardize(_flat(result), result.shape[1], np.empty(2 * result.shape[2]))
    return result


def units(batch: NDArray[Any]) -> Floats:
    """Each series z-normalised by channel and then scaled to norm 1. A flat one becomes zeros."""
    result = np.array(batch, np.float64, order="C")
    make_units(_flat(result), result.shape[1], np.empty(2 * result.shape[2]))
    return result


def spectra(series: Floats) -> Floats:
    """The form in which references are passed."""
    result = np.empty((len(series), series.shape[2] * 2 * transform_size(series.shape[1])))
    _transform(_flat(series), _plan(series), result)
    return result


def peaks(series: Floats, references: Floats) -> tuple[Floats, NDArray[np.int64]]:
    """For each series and reference, the greatest correlation and the series' move right that gives it.

    The most negative of tied lags wins. With nothing to align, the result is 0 at lag 0.
    """
    heights = np.empty((len(series), len(references)))
    lags = np.empty(heights.shape, np.int64)
    find_peaks(_flat(series), _plan(series), references, heights, lags)
    return heights, lags


def log_sums(series: Floats, references: Floats, gamma: float) -> tuple[Floats, Floats]:
    """log of the sum over lags of exp(gamma * correlation): with each reference, and with itself."""
    result = np.empty((len(series), len(references) + 1))
    _sum_lags(_flat(series), _plan(series), references, float(gamma), result)
    return result[:, :-1], result[:, -1]


def _flat(series: Floats) -> Floats:
    return np.require(series, np.float64, ["C", "W"]).reshape(len(series), series.shape[1] * series.shape[2])


def scratch_size(size: int, channels: int, lanes: int) -> int:
    """For one correlation, one spectrum per channel and `_peak`."""
    return ((channels + 1) * 2 * size + size // 2) * lanes


def _plan(series: Floats) -> tuple[Any, ...]:
    """Sizes, roots, scratch and lanes."""
    rows, length, channels = series.shape
    size = transform_size(length)
    lanes = _NARROW if size * channels >= _LONG * min(max(rows, 1), len(WIDE)) else WIDE
    scratch = np.empty(scratch_size(size, channels, len(lanes)) + CACHE_LINE // 8)
    return length, channels, size, twiddles(size), scratch[-address_of(scratch) % CACHE_LINE // 8 :], lanes


@kernel
def _standardize(series: Any, length: int, moments: Any) -> None:
    channels = len(moments) // 2
    for row in range(len(series)):
        # Dividing by the least deviation lifts even 5e-324 far above it, so a second pass is the last.
        for _ in range(2):
            normalize_in_place(offset(series[row], 0), length, channels, ZSCORE, offset(moments, 0))
            faint = False
            for channel in range(channels):
                if moments[2 * channel + 1] == LEAST_DEVIATION:
                    for step in range(length):
                        faint |= series[row, step * channels + channel] != 0.0
            if not faint:
                break


@kernel
def make_units(series: Any, length: int, moments: Any) -> None:
    """`units` in place, of flat rows."""
    channels = len(moments) // 2
    _standardize(series, length, moments)
    for row in range(len(series)):
        varying = 0  # Each channel that is not flat adds `length` to the squared norm.
        for channel in range(channels):
            for step in range(length):
                if series[row, step * channels + channel] != 0.0:
                    varying += 1
                    break
        scale = 1.0 / math.sqrt(length * maximum(varying, 1))
        for at in range(series.shape[1]):
            series[row, at] *= scale


@routine
def _load(series: Any, first: int, plan: Any) -> int:
    """Transform the rows from `first` on, one a lane, and return how many there were."""
    length, channels, size, roots, scratch, lanes = plan
    width = len(lanes)
    count = minimum(len(series) - first, width)
    for channel in range(channels):
        start = 2 * size * (channel + 1)
        data = vectors(scratch, start, lanes)
        for step in range(length):
            for row in range(width):  # Spare lanes repeat the last row.
                value = series[np.uintp(first + minimum(row, count - 1)), np.uintp(step * channels + channel)]
                scratch[np.uintp((start + 2 * step) * width + row)] = value
            data[2 * step + 1] = 0.0
        for at in range(2 * length, 2 * size):
            data[at] = 0.0
        forward(data, size, roots)
    return count


@routine
def _correlate(reference: Any, plan: Any) -> None:
    """Correlate the loaded rows with a spectrum, into the start of scratch.

    Lag j is at 2j and lag j - size, negated, at 2j + 1. All values are `size` times too large.
    """
    _, channels, size, roots, scratch, lanes = plan
    correlate(vectors(scratch, 0, lanes), reference, vectors(scratch, 2 * size, lanes), channels, size, roots)


@routine
def _peak(plan: Any) -> Vector:
    """The greatest correlation. That of every four lags, from -size up, goes to the end of scratch."""
    _, channels, size, _, scratch, lanes = plan
    lags, crests = vectors(scratch, 0, lanes), vectors(scratch, 2 * size * (channels + 1), lanes)
    peak = lags[0]
    for group in range(size // 4):
        at = 8 * group
        early = minimum(minimum(lags[at + 1], lags[at + 3]), minimum(lags[at + 5], lags[at + 7])) * -1.0
        late = maximum(maximum(lags[at], lags[at + 2]), maximum(lags[at + 4], lags[at + 6]))
        crests[group], crests[size // 4 + group] = early, late
        peak = maximum(peak, maximum(early, late))
    return peak


@routine(forceinline=True)
def _first_lag(plan: Any, row: int, floor: float) -> int:
    """After `_peak`, the least lag at which a row's correlation reaches `floor`. One must."""
    _, channels, size, _, scratch, lanes = plan
    width, group = len(lanes), 0
    while scratch[np.uintp((2 * size * (channels + 1) + group) * width + row)] < floor:
        group += 1
    lag = 4 * group - size
    at, sign = (2 * lag, 1.0) if lag >= 0 else (2 * (lag + size) + 1, -1.0)
    while sign * scratch[np.uintp(at * width + row)] < floor:
        at, lag = at + 2, lag + 1
    return lag


@kernel
def _transform(series: Any, plan: Any, result: Any) -> None:
    _, _, size, _, scratch, lanes = plan
    for first in range(0, len(series), len(lanes)):
        for row in range(_load(series, first, plan)):
            for at in range(result.shape[1]):
                result[first + row, at] = scratch[(2 * size + at) * len(lanes) + row]


@kernel
def find_peaks(series: Any, plan: Any, references: Any, heights: Any, best_lags: Any) -> None:
    _, _, size, _, _, lanes = plan
    for first in range(0, len(series), len(lanes)):
        count = _load(series, first, plan)
        for reference in range(len(references)):
            _correlate(references[reference], plan)
            peak = _peak(plan)
            for row in range(count):
                height = lane(peak, row) / size
                lag = _first_lag(plan, row, lane(peak, row) - TIE * size) if height > TIE else 0
                heights[first + row, reference] = 1.0 if height > 1 - TIE else height if height > TIE else 0.0
                best_lags[first + row, reference] = lag


@routine(forceinline=True)
def _add_exp2(power: Vector, total: Vector) -> Vector:
    power = maximum(power, -1000.0)
    rounded = power + _ROUNDER
    rest = power - (rounded - _ROUNDER)
    square = rest * rest  # Even and odd powers apart, so that neither waits for the other.
    even, odd = multiply_add(square, _EXP2[0], _EXP2[2]), multiply_add(square, _EXP2[1], _EXP2[3])
    even, odd = multiply_add(even, square, _EXP2[4]), multiply_add(odd, square, _EXP2[5])
    even, odd = multiply_add(even, square, _EXP2[6]), multiply_add(odd, square, _EXP2[7])
    even, odd = multiply_add(even, square, _EXP2[8]), multiply_add(odd, square, _EXP2[9])
    value = multiply_add(odd, rest, multiply_add(even, square, _EXP2[10]))
    return multiply_add(value, as_exponent(rounded), total)


@routine
def _write_log_sums(plan: Any, gamma: float, result: Any, column: int) -> None:
    length, _, size, _, scratch, lanes = plan
    lags, rate = vectors(scratch, 0, lanes), gamma / size / math.log(2.0)
    zero = lags[0] * 0.0
    origin = zero if gamma <= _MILD_GAMMA else _peak(plan)
    early, late = zero, _add_exp2((lags[0] - origin) * rate, zero)
    for lag in range(1, length):
        early = _add_exp2((lags[2 * (size - lag) + 1] + origin) * -rate, early)
        late = _add_exp2((lags[2 * lag] - origin) * rate, late)
    for row in range(len(result)):
        result[row, column] = gamma * (lane(origin, row) / size) + math.log(lane(early + late, row))


@kernel
def _sum_lags(series: Any, plan: Any, references: Any, gamma: float, result: Any) -> None:
    _, _, size, _, scratch, lanes = plan
    for first in range(0, len(series), len(lanes)):
        rows = result[first : first + _load(series, first, plan)]
        for reference in range(len(references)):
            _correlate(references[reference], plan)
            _write_log_sums(plan, gamma, rows, reference)
        _correlate(vectors(scratch, 2 * size, lanes), plan)
        _write_log_sums(plan, gamma, rows, len(references))
