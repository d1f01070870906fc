"""The sums over aligned cluster members from which k-Shape extracts centroids."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.vectors import lane_sum, load, maximum, minimum, multiply_add, rows, splat

WIDTH = 8
PROBES = WIDTH - 1  # The last lane sums the members themselves.

_FLAT = 1e-24


def member_sums(
    series: NDArray[np.float64],
    clusters: NDArray[np.int64],
    shifts: NDArray[np.int64],
    probes: NDArray[np.float64],
    population: int,
) -> NDArray[np.float64]:
    """Per cluster and channel, Y'Y times the probes, and in the last lane the sum of Y's rows.

    Y's rows are the members, shifted, centred and scaled to norm 1. `probes` and the result are
    (clusters, channels, length, WIDTH); probes have norms of at most 1 and a last lane of zeros.
    Terms are rounded to a grid on which `population` of them add exactly, so in any order.
    """
    sums = np.zeros(probes.shape)
    # Terms are at most 1, so sums stay under P = 2**bits. Adding 3P puts a term between 2P and 4P, where
    # float64 has steps of P * 2**-51; and it holds every multiple of that step up to 4P exactly.
    rounder = 3.0 * 2.0 ** population.bit_length()
    scratch = np.zeros(-(-series.shape[1] // WIDTH) * WIDTH)
    _add_members(series, clusters, shifts, probes, np.eye(WIDTH)[-1], rounder, scratch, sums)
    return sums


@kernel
def _add_members(
    series: Any, clusters: Any, shifts: Any, probes: Any, last_lane: Any, rounder: float, member: Any,
    sums: Any,
) -> None:  # fmt: skip
    count, length, channels = series.shape
    chunks = rows(member, 0, WIDTH)  # It is padded with zeros to whole vectors.
    for row in range(count):
        shift = shifts[row]
        for channel in range(channels):
            for step in range(length):
                member[step] = 0.0
            for step in range(maximum(shift, 0), length + minimum(shift, 0)):
                member[np.uintp(step)] = series[row, np.uintp(step - shift), channel]
            total = squares = even = odd = splat(0.0, WIDTH)
            for chunk in range(len(member) // WIDTH):
                total += chunks[chunk]
            mean = lane_sum(total) / length
            for step in range(length):
                member[step] -= mean
            for chunk in range(len(member) // WIDTH):
                squares = multiply_add(chunks[chunk], chunks[chunk], squares)
            energy = lane_sum(squares)
            if energy <= _FLAT:
                continue

            start = (clusters[row] * channels + channel) * length * WIDTH
            directions, target = rows(probes, start, WIDTH), rows(sums, start, WIDTH)
            for step in range(length):  # Two sums in turn, so that each need not wait for the last.
                even, odd = odd, multiply_add(directions[step], member[step], even)
            weights = (even + odd) / energy + load(last_lane, 0, WIDTH) / math.sqrt(energy)
            for step in range(length):
                target[step] += multiply_add(weights, member[step], rounder) - rounder
