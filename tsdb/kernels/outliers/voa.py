"""Sums of angles, and the sketches that estimate them (Pham and Pagh 2012)."""

import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import address, prefetch
from tsdb.kernels.compiler.vectors import (
    DOUBLE_LANES,
    Vector,
    at_most,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    pick,
    splat,
    square_root,
    store,
)

STEP = 4 * DOUBLE_LANES
SKETCHES = 32
_AHEAD = 24  # How many rows ahead of a sweep its memory is asked for.

# 2·asin(√g) / √g on [0, 1/2], to 1e-13, highest power first.
_ARCSINE = tuple(
    np.polynomial.Chebyshev.interpolate(lambda g: 2 * np.arcsin(np.sqrt(g)) / np.sqrt(g), 15, (0, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)


@routine(forceinline=True)
def _angles(opposite_square: Vector, side_difference: Vector, inverse_product: Vector) -> Vector:
    """A triangle's angle by the half-angle formula, which keeps small ones accurate.

    The two sides at the angle come as their difference and 1 / their product; 0 there gives 0.
    """
    sine_square = (opposite_square - side_difference * side_difference) * inverse_product * 0.25
    folded = maximum(minimum(sine_square, 1.0 - sine_square), 0.0)
    ratio = splat(0.0, STEP)
    for coefficient in _ARCSINE:
        ratio = multiply_add(ratio, folded, coefficient)
    acute = ratio * square_root(folded)
    return pick(at_most(sine_square, 0.5), acute, math.pi - acute)


@kernel
def add_all_angles(squares: Any, count: int, radii: Any, inverses: Any, sums: Any) -> None:
    """Sum the angles, and their squares, that all pairs of `count` rows make at each of some points.

    `radii` are the points' distances to the rows, and `inverses` their inverses, or 0 to leave a row
    out. Like the lines of `squares`, they have at least STEP zeros of padding.
    """
    for row in range(count):
        opposite = squares[row]
        for point in range(len(radii)):
            sides, scales = radii[point], inverses[point]
            total = squared = splat(0.0, STEP)
            for at in range(row + 1, count, STEP):
                angles = _angles(
                    load(opposite, at, STEP),
                    load(sides, at, STEP) - sides[row],
                    load(scales, at, STEP) * scales[row],
                )
                total += angles
                squared = multiply_add(angles, angles, squared)
            sums[point, 0] += lane_sum(total)
            sums[point, 1] += lane_sum(squared)


@kernel
def add_pair_angles(opposite: Any, to_firsts: Any, to_seconds: Any, sums: Any) -> None:
    """Sum the angles that given pairs make at each point, their squares, and how many there are.

    All inputs are squared distances, padded with zeros to whole steps. A pair is left out for its own rows.
    """
    zero = splat(0.0, STEP)
    for point in range(len(sums)):
        total = squared = count = zero
        for at in range(0, to_firsts.shape[1], STEP):
            first = square_root(load(to_firsts[point], at, STEP))
            second = square_root(load(to_seconds[point], at, STEP))
            left_out = at_most(first * second, 0.0)
            angles = _angles(
                load(opposite, at, STEP), first - second, pick(left_out, zero, 1.0 / (first * second))
            )
            total += angles
            squared = multiply_add(angles, angles, squared)
            count += pick(left_out, zero, zero + 1.0)
        sums[point, 0] += lane_sum(total)
        sums[point, 1] += lane_sum(squared)
        sums[point, 2] += lane_sum(count)


@kernel
def add_sketches(orders: Any, signs: Any, sketches: Any) -> None:
    """For each order, add (the first signs before a row) × (the second signs after it) to its sketches.

    `signs` has an int64 for each row: SKETCHES bits of first signs, then as many of second signs.
    """
    zero = splat(np.float32(0), SKETCHES)
    plus, minus = zero + 1, zero - 1
    everything = zero
    for bits in signs:
        everything += pick(bits >> SKETCHES, plus, minus)
    for direction in range(len(orders)):
        order = orders[direction]
        before, after = zero, everything
        for position in range(len(order)):
            coming = order[minimum(position + _AHEAD, len(order) - 1)]
            prefetch(address(signs) + coming * 8, 8)
            prefetch(address(sketches) + coming * 4 * SKETCHES, 4 * SKETCHES)
            row = np.uint32(order[position])
            after -= pick(signs[row] >> SKETCHES, plus, minus)
            store(
                sketches,
                row * SKETCHES,
                multiply_add(before, after, load(sketches, row * SKETCHES, SKETCHES)),
            )
            before += pick(signs[row], plus, minus)
