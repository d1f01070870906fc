"""A crowd of Euclidean queries, bounded against a tile of rows at once by a matrix product in float32.

The square of a distance is |x|² - 2x·q + |q|². As with every bound, that only discards. This module is a
measure (see warping.py) as far as reading rows needs one.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.codec import Codec, decode
from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Singles,
    Struct,
    aligned_zeros,
    local,
    lowest_bit,
    offset,
    struct,
)
from tsdb.kernels.compiler.vectors import (
    VECTOR_BYTES,
    at_most,
    convert,
    lane_sum,
    load,
    multiply_add,
    rows,
    splat,
    store,
)
from tsdb.kernels.dtw.collector import Collector, offer
from tsdb.kernels.dtw.exact import euclidean_distance
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP
from tsdb.kernels.dtw.refine import Counters
from tsdb.kernels.normalize import normalize_in_place, normalized
from tsdb.kernels.pages.structs import PageLayout

MOST_VALUES = 1 << 13  # In a query. The margin grows with them.
_PANEL = VECTOR_BYTES // 2  # The queries in two registers.
_TILE = 12 if VECTOR_BYTES == 64 else 6  # So the sums take three quarters of the registers.
_SUMS = _TILE * _PANEL
# Scaled queries are within 2 of their centre. With a row's square under _MOST_SQUARE nothing overflows, and
# a value that underflows, by 2**-150, costs a sum at most 10**10 times that. All of those make under _LOST.
_MOST_SQUARE, _LOST = 1e20, 1e-30
_VANISHING = 1e-150  # What an exact distance can lose to squares that underflow.


@struct
class Crowd(Struct):
    """What the threads share. Bounds work on (value - centre) * scale."""

    count: int
    size: int
    channels: int
    mode: int
    queries: Doubles  # Normalised, as exact distances need them.
    centre: Doubles  # For each position, so that what the queries have in common costs no precision.
    scale: float
    panels: Singles  # [panel][value][lane], times -2.
    squares: Doubles  # Each query's |q|².
    margin: float  # The share of |x|² + |q|² by which a bound may be too high.
    best: Collector  # One for each query.
    starts: Ints
    taken: int  # Pages.


@struct
class Tile(Struct):
    """One thread's rows in hand."""

    crowd: Crowd
    layout: PageLayout
    codec: Codec  # Of the next row's raw values.
    poller: Poller
    counters: Counters
    count: int
    pitch: int
    ids: Ints
    series: Doubles  # Normalised.
    scaled: Singles
    squares: Singles
    limits: Singles  # For each query, what |x|² - 2x·q must be under.
    moments: Doubles


def new_crowd(
    queries: NDArray[Any], mode: int, ids: NDArray[np.int64], distances: NDArray[np.float64], enough: float
) -> Crowd:
    """For (count, size, channels) queries, each of whose matches go in a row of the contiguous arrays."""
    (count, size, channels), width = queries.shape, queries[0].size
    values = normalized(queries, mode).reshape(count, width)
    centre, scale = values.mean(axis=0), 1 / max(np.abs(values).max(), 1e-100)
    scaled = np.zeros((-(-count // _PANEL) * _PANEL, width))
    scaled[:count] = (values - centre) * scale
    panels = aligned_zeros((len(scaled) // _PANEL, width, _PANEL), np.float32)
    panels[:] = -2 * scaled.reshape(-1, _PANEL, width).swapaxes(1, 2)

    best, starts = np.zeros(count, np.dtype(Collector)), np.zeros_like(ids)
    best["k"], best["threshold"], best["enough"] = ids.shape[1], math.inf, enough
    for name, array in ("_ids", ids), ("_distances", distances), ("_starts", starts):
        best[name] = array.ctypes.data + array.strides[0] * np.arange(count)

    # In roundoffs of |x|² + |q|², which is at least 2|x·q|: each of `width` additions rounds a sum of up to
    # twice that, and |x|² has one more for each value. Rounding the inputs, products and limit adds under 10.
    margin = 4 * (width + 4) * ROUNDOFF
    return Crowd(
        count=count, size=size, channels=channels, mode=mode, queries=values, scale=scale, panels=panels,
        centre=np.concatenate([centre, np.zeros(STEP)]), squares=np.square(scaled).sum(axis=1), margin=margin,
        best=best, starts=starts,
    )  # fmt: skip


def new_tile(crowd: Crowd) -> Tile:
    pitch = (-(-crowd.size * crowd.channels // STEP) | 1) * STEP  # Odd, to spread over the cache.
    tile = Tile(crowd=crowd, poller=Poller(), counters=Counters(), pitch=pitch)
    tile.allocate(
        ids=_TILE, series=_TILE * pitch, scaled=_TILE * pitch, squares=_TILE, limits=len(crowd.squares),
        moments=2 * crowd.channels,
    )  # fmt: skip
    tile.limits[: crowd.count], tile.limits[crowd.count :] = math.inf, -math.inf
    return tile


@routine(apart=True)
def admit(tile: Tile, values: int, length: int, moments: Doubles, row: int, start: int) -> None:
    """Take a row whose raw values are at an address."""
    crowd, first = tile.crowd, tile.count * tile.pitch
    series, scaled, width = offset(tile.series, first), offset(tile.scaled, first), length * crowd.channels
    decode(tile.codec, values, width, series)
    normalize_in_place(series, length, crowd.channels, crowd.mode, tile.moments)
    squares, centre, scale = splat(np.float32(0), STEP), crowd.centre, crowd.scale
    for at in range(0, width, STEP):  # Past their ends, the row and the centre hold zeros.
        value = convert((load(series, at, STEP) - load(centre, at, STEP)) * scale, np.float32)
        store(scaled, at, value)
        squares = multiply_add(value, value, squares)
    square = lane_sum(squares)
    tile.squares[tile.count] = square * (1 - crowd.margin) if square < _MOST_SQUARE else math.nan
    tile.ids[tile.count] = row
    tile.count += 1
    if tile.count == _TILE:
        finish(tile)


@routine(apart=True)
def finish(tile: Tile) -> None:
    """Bound the rows in hand against every query, and measure the pairs that are left."""
    crowd, counters, near = tile.crowd, tile.counters, local(_TILE, np.int64)
    measured = 0
    for first in range(0, crowd.count if tile.count else 0, _PANEL):
        _bound(tile, first, near)
        for row in range(tile.count):
            while near[row]:
                query = first + lowest_bit(near[row])
                near[row] &= near[row] - 1
                if query < crowd.count:
                    _measure(tile, row, query)
                    measured += 1
    counters.series_read += tile.count * crowd.count
    counters.dtw_computed += measured
    counters.pruned_keogh += tile.count * crowd.count - measured  # With no warping, that is this bound.
    spend(tile.poller, tile.pitch * (_TILE * crowd.count // 16 + 4 * (_TILE + measured)))
    tile.count = 0


@routine(apart=True)
def _bound(tile: Tile, first: int, near: Ints) -> None:
    """Give each row a bit for each query of a panel that it may be near enough to. NaN rules out nothing."""
    width, scaled, pitch = tile.crowd.size * tile.crowd.channels, tile.scaled, tile.pitch
    panel, sums = rows(tile.crowd.panels, first * width, _PANEL), rows(local(_SUMS, np.float32), 0, _PANEL)
    for row in range(_TILE):
        sums[row] = tile.squares[row]
    for at in range(width):
        for row in range(_TILE):
            sums[row] = multiply_add(panel[at], scaled[row * pitch + at], sums[row])
    limits = load(tile.limits, first, _PANEL)
    for row in range(_TILE):
        near[row] = at_most(limits, sums[row]) ^ ((1 << _PANEL) - 1)


@routine(forceinline=True)
def _measure(tile: Tile, row: int, query: int) -> None:
    crowd = tile.crowd
    best, values = crowd.best[query], offset(crowd.queries, query * crowd.size * crowd.channels)
    distance = euclidean_distance(values, offset(tile.series, row * tile.pitch), crowd.size, crowd.channels)
    if distance <= best.threshold:
        offer(best, distance, tile.ids[row], 0)
    radius = (best.threshold + _VANISHING) * crowd.scale
    tile.limits[query] = (
        radius * radius * (1 + crowd.margin) + _LOST - crowd.squares[query] * (1 - crowd.margin)
    )
