"""The sums behind the angle-based outlier factor (Kriegel, Schubert and Zimek 2008).

Seen from a point p, a row a becomes its image y = (a - p) / |a - p|², and a pair of rows has the
value <y_a, y_b>. Rows come as `tiles` of shape (tiles, dimensions, TILE), one row a lane. Arrays
with a value for each row are padded to whole tiles, and a squared distance of 0 leaves a row out.
"""

import math
from typing import Any

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.vectors import (
    DOUBLE_LANES,
    Vector,
    at_most,
    lane_sum,
    load,
    maximum,
    multiply_add,
    pick,
    splat,
    square_root,
    store,
)

TILE = 224  # At a power of two, a tile's dimensions would compete for the same cache sets.
GROUP = 3  # `add_covariances` works on this many dimensions at once.
_WIDE, _NARROW = 4 * DOUBLE_LANES, DOUBLE_LANES  # Both divide TILE.


@kernel
def fill_squared_distances(points: Any, tiles: Any, squares: Any) -> None:
    """From differences, so that a duplicate gives exactly 0 and an offset costs no accuracy."""
    count, dimensions = points.shape
    for tile in range(len(tiles)):
        rows = tiles[tile]
        for lane in range(0, TILE, _WIDE):
            for first in range(0, count, 2):
                second = first + (first + 1 < count)
                one = other = splat(0.0, _WIDE)
                for dimension in range(dimensions):
                    values = load(rows, dimension * TILE + lane, _WIDE)
                    offsets = values - points[first, dimension]
                    one = multiply_add(offsets, offsets, one)
                    offsets = values - points[second, dimension]
                    other = multiply_add(offsets, offsets, other)
                store(squares[first], tile * TILE + lane, one)
                store(squares[second], tile * TILE + lane, other)


@routine
def _inverse_and_weight(squares: Vector, weighted: bool) -> tuple[Vector, Vector]:
    zero = splat(0.0, _NARROW)
    left_out = at_most(squares, 0.0)
    inverse = pick(left_out, zero, 1.0 / squares)
    return inverse, square_root(inverse) if weighted else pick(left_out, zero, zero + 1.0)


@kernel
def weigh(squares: Any, weighted: bool, shares: Any, totals: Any) -> None:
    """Invert `squares` in place, which gives |y|², and write each row's share of the weight.

    `totals` gets the whole weight, then the share, mean and variance of the pairs of a row with itself.
    """
    size = squares.shape[1]
    for point in range(len(squares)):
        inverses, own = squares[point], shares[point]
        weights = selves = values = spread = splat(0.0, _NARROW)
        for at in range(0, size, _NARROW):
            inverse, weight = _inverse_and_weight(load(inverses, at, _NARROW), weighted)
            store(inverses, at, inverse)
            store(own, at, weight)
            weights += weight
        total = lane_sum(weights)
        scale = 1.0 / total if total > 0 else 0.0
        for at in range(0, size, _NARROW):
            share = load(own, at, _NARROW) * scale
            store(own, at, share)
            selves += share * share
            values += share * share * load(inverses, at, _NARROW)
        self_share = maximum(lane_sum(selves), 1e-300)
        mean = lane_sum(values) / self_share
        for at in range(0, size, _NARROW):
            deviation = (load(inverses, at, _NARROW) - mean) * load(own, at, _NARROW)
            spread += deviation * deviation
        for column, value in enumerate((total, self_share, mean, lane_sum(spread) / self_share)):
            totals[point, column] = value


@kernel
def add_means(points: Any, tiles: Any, inverses: Any, shares: Any, factors: Any, means: Any) -> None:
    """The weighted mean image. `factors` is scratch space for one tile."""
    count, dimensions = points.shape
    for tile in range(len(tiles)):
        rows = tiles[tile]
        for point in range(count):
            for lane in range(0, TILE, _WIDE):
                at = tile * TILE + lane
                store(factors, lane, load(inverses[point], at, _WIDE) * load(shares[point], at, _WIDE))
            for dimension in range(dimensions):
                total = splat(0.0, _WIDE)
                for lane in range(0, TILE, _WIDE):
                    offsets = load(rows, dimension * TILE + lane, _WIDE) - points[point, dimension]
                    total = multiply_add(offsets, load(factors, lane, _WIDE), total)
                means[point, dimension] += lane_sum(total)


@routine(forceinline=True)
def _load_group(memory: Any, at: int) -> Any:
    return load(memory, at, _NARROW), load(memory, at + TILE, _NARROW), load(memory, at + 2 * TILE, _NARROW)


@routine(forceinline=True)
def _add_products(left: Vector, group: Any, sums: Any) -> Any:
    return (
        multiply_add(left, group[0], sums[0]),
        multiply_add(left, group[1], sums[1]),
        multiply_add(left, group[2], sums[2]),
    )


@routine(forceinline=True)
def _add_sums(line: Any, column: int, sums: Any) -> None:
    line[column] += lane_sum(sums[0])
    line[column + 1] += lane_sum(sums[1])
    line[column + 2] += lane_sum(sums[2])


@kernel
def add_covariances(
    points: Any, tiles: Any, inverses: Any, shares: Any, means: Any, centred: Any, covariances: Any
) -> None:
    """The weighted covariance of the images, about `means`.

    `centred` is a tile of zeros. It and `covariances` have their dimensions padded to whole groups.
    """
    count, dimensions = points.shape
    zero = splat(0.0, _NARROW)
    for point in range(count):
        matrix = covariances[point]
        for tile in range(len(tiles)):
            rows = tiles[tile]
            for lane in range(0, TILE, _WIDE):
                inverse = load(inverses[point], tile * TILE + lane, _WIDE)
                root = square_root(load(shares[point], tile * TILE + lane, _WIDE))
                for dimension in range(dimensions):
                    at = dimension * TILE + lane
                    image = (load(rows, at, _WIDE) - points[point, dimension]) * inverse
                    store(centred, at, (image - means[point, dimension]) * root)
            for line in range(0, dimensions, GROUP):
                for column in range(0, line + 1, GROUP):
                    first = second = third = (zero, zero, zero)
                    for lane in range(0, TILE, _NARROW):
                        left = _load_group(centred, line * TILE + lane)
                        right = _load_group(centred, column * TILE + lane)
                        first = _add_products(left[0], right, first)
                        second = _add_products(left[1], right, second)
                        third = _add_products(left[2], right, third)
                    _add_sums(matrix[line], column, first)
                    _add_sums(matrix[line + 1], column, second)
                    _add_sums(matrix[line + 2], column, third)
        for line in range(dimensions):
            for column in range(line):
                matrix[column, line] = matrix[line, column]


@kernel
def add_partner_means(points: Any, tiles: Any, inverses: Any, shares: Any, means: Any, sums: Any) -> None:
    """Average each row's pairs with the other rows; sum those averages' weights, values and squares."""
    count, dimensions = points.shape
    for tile in range(len(tiles)):
        rows = tiles[tile]
        for point in range(count):
            weights = values = squares = splat(0.0, _WIDE)
            for lane in range(0, TILE, _WIDE):
                products = splat(0.0, _WIDE)
                for dimension in range(dimensions):
                    offsets = load(rows, dimension * TILE + lane, _WIDE) - points[point, dimension]
                    products = multiply_add(offsets, means[point, dimension], products)
                share = load(shares[point], tile * TILE + lane, _WIDE)
                others = maximum(1.0 - share, 1e-12)
                average = (products - share) * load(inverses[point], tile * TILE + lane, _WIDE) / others
                weight = share * others
                weights += weight
                values += weight * average
                squares += weight * average * average
            _add_sums(sums[point], 0, (weights, values, squares))


@kernel
def fill_distance_terms(
    squares: Any, indices: Any, nearest: Any, weighted: bool, terms: Any, sums: Any, sums_apart: Any
) -> None:
    """Prepare the rows `indices` of a whole matrix of squared distances D for its closed form.

    `nearest` holds each one's two nearest rows. The first is set apart, and the second's D is the unit.
    Over the other rows, with weights w, `terms` gets B = w / D and A = w / D². `sums` gets the sums of
    w, B, A, w², wB and wA, and `sums_apart` of the weights, values and squared values of the nearest's pairs.
    """
    for point in range(len(indices)):
        apart, second = nearest[point, 0], nearest[point, 1]
        own, from_apart = squares[indices[point]], squares[apart]
        scale = 1.0 / own[second]
        closeness = 1.0 / (own[apart] * scale)
        w = b = a = ww = wb = wa = values = squared = zero = splat(0.0, _NARROW)
        for at in range(0, len(own), _NARROW):
            square = load(own, at, _NARROW)
            if at <= apart < at + _NARROW:
                square = pick(1 << (apart - at), zero, square)
            inverse, weight = _inverse_and_weight(square * scale, weighted)
            once = weight * inverse
            twice = once * inverse
            store(terms[0, point], at, once)
            store(terms[1, point], at, twice)
            w, b, a = w + weight, b + once, a + twice
            ww, wb, wa = ww + weight * weight, wb + weight * once, wa + weight * twice
            value = (square - load(from_apart, at, _NARROW) + own[apart]) * (0.5 * scale * closeness)
            values += once * value
            squared += twice * value * value
        both_orders = 2.0 * (math.sqrt(closeness) if weighted else 1.0)
        for column, total in enumerate((w, b, a, ww, wb, wa)):
            sums[point, column] = lane_sum(total)
        for column, total in enumerate((w, values, squared)):
            sums_apart[point, column] = both_orders * lane_sum(total)


@kernel
def add_deviations(squares: Any, own: Any, inverses: Any, shares: Any, centre: float, sums: Any) -> None:
    """Sum the weights of one row's pairs, and their weighted deviations from `centre` and squares of those.

    `own` is its line of all the squared distances. The three lines have a vector of zeros after them.
    """
    for row in range(len(squares)):
        weights = values = squared = splat(0.0, _NARROW)
        for at in range(row + 1, len(squares), _NARROW):
            doubled = load(own, at, _NARROW) - load(squares[row], at, _NARROW) + own[row]
            deviation = doubled * load(inverses, at, _NARROW) * (0.5 * inverses[row]) - centre
            weight = load(shares, at, _NARROW)
            weights += weight
            values += weight * deviation
            squared += weight * deviation * deviation
        for column, total in enumerate((weights, values, squared)):
            sums[column] += shares[row] * lane_sum(total)
