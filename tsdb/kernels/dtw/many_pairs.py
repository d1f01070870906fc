"""DTW between many series of any lengths: distances, lower bounds, and the sums that average them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.errors import DataError
from tsdb.kernels.compiler.interrupts import Poller
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import address_of, contiguous, local, offset, pointer, struct_at
from tsdb.kernels.compiler.vectors import lane_sum, load, maximum, minimum, splat
from tsdb.kernels.dtw.corridor import BandFields, fill_corridor, fill_envelope
from tsdb.kernels.dtw.dtw64 import LANES, MOVE_BYTES, STRIP, PairLanes, new_lanes, seat, step_back, warp
from tsdb.kernels.dtw.pairs import MAX_PATH_CELLS, Floats
from tsdb.kernels.normalize import NONE, normalize_in_place
from tsdb.runner import poll_task

Ints = NDArray[np.int64]

_ROWS_TO_AN_ENVELOPE = 64
_lanes_at = struct_at(PairLanes)


class Located(NamedTuple):
    """Series that lie somewhere in `values`, which is float64 and ends in an axis of channels."""

    values: Floats
    addresses: Ints
    lengths: Ints

    @staticmethod
    def padded(batch: NDArray[Any]) -> "Located":
        """The rows of (rows, length, channels), less the NaN that pads the shorter ones."""
        values = contiguous(batch)
        count, longest, channels = values.shape
        lengths = np.full(count, longest)
        if (short := np.isnan(values[:, -1, 0])).any():
            lengths[short] = np.isnan(values[short, :, 0]).argmax(axis=1).clip(1)
        return Located(values, address_of(values) + np.arange(count) * (8 * longest * channels), lengths)

    @staticmethod
    def end_to_end(points: Floats, lengths: Ints) -> "Located":
        values, starts = contiguous(points), np.cumsum(lengths) - lengths
        return Located(
            values, address_of(values) + starts * (8 * values.shape[1]), contiguous(lengths, np.int64)
        )

    @property
    def channels(self) -> int:
        return self.values.shape[-1]

    def take(self, which: Any) -> "Located":
        return Located(self.values, self.addresses[which], self.lengths[which])

    def normalize(self, mode: int) -> None:
        """In place."""
        if mode != NONE:
            _normalize(self.addresses, self.lengths, mode, np.empty(2 * self.channels))


def squared_distances(queries: Located, series: Located, band: Band, limits: Floats | None = None) -> Floats:
    """Of each query to the series in its place: the number whose root dtw() returns.

    One over its limit may come back as infinity. It is quickest when neighbouring pairs have like lengths.
    """
    totals = np.empty(len(series.lengths))
    if len(totals):
        lanes = _lanes_for(queries, series, band)
        limits = np.full(len(totals), np.inf) if limits is None else contiguous(limits)
        _measure(lanes.address, *queries[1:], *series[1:], limits, totals)
    return totals


def add_deviations(
    queries: Located, series: Located, band: Band, scales: Floats, sums: Ints, into: Ints
) -> None:
    """Align each series to its query, and add to sums[into], which is (query positions, channels + 1).

    A position gets the differences of the points that meet it from its own value, times their channel's
    scale and cut to whole numbers, and then their count. A pair whose distance overflows adds nothing.
    """
    lanes, (shortest, longest) = _lanes_for(queries, series, band), _length_range(queries, series)
    # Lanes that are padded differently lie apart by as much again as their corridors are widened each way.
    columns = min(band.width(shortest, longest) + 2 * (longest - shortest + STRIP), longest + 1)
    lanes.moves = np.empty((int(series.lengths.max()) + STRIP) * columns * MOVE_BYTES, np.uint8)
    _add(lanes.address, *queries[1:], *series[1:], scales, address_of(sums) + into * sums.strides[0])


def check_alignable(band: Band, shortest: int, longest: int) -> None:
    band.check_lengths(shortest, longest)
    if (cells := longest * band.width(shortest, longest)) > (most := MAX_PATH_CELLS // MOVE_BYTES):
        raise DataError(
            f"averaging series of {longest} points needs paths through {cells} cells, past the limit of "
            f"{most}; use a narrower band, or shorten them with ts_paa()"
        )


def keogh_bounds(queries: Located, series: Located, band: Band) -> Floats:
    """The square of LB_Keogh, for each series and then each query. It is tightest if series go by length."""
    size, longest = int(queries.lengths.max()), int(series.lengths.max())
    bounds = np.empty((len(series.lengths), len(queries.lengths)))
    scratch = np.empty((2, longest), np.int64), np.empty((2, longest * series.channels)), np.empty(2 * size)
    _bound(*queries[1:], *series[1:], series.channels, tuple(band), *scratch, bounds)
    return bounds


def rounding_margin(queries: Located, series: Located) -> float:
    """A bound or a square may belong to a distance that ties with another, until it is this many times that.

    No term of a bound exceeds the cost that it stands for, so only their sums differ, by 2**-53 for each
    addition on either side. Squares within 2**-51 of each other may have one root.
    """
    return 1.0 + (2 * _length_range(queries, series)[1] * series.channels + 4) * 2.0**-52


def _length_range(queries: Located, series: Located) -> tuple[int, int]:
    lengths = np.concatenate([queries.lengths, series.lengths])
    return int(lengths.min()), int(lengths.max())


def _lanes_for(queries: Located, series: Located, band: Band) -> PairLanes:
    if len(queries.lengths) != len(series.lengths) or queries.channels != series.channels:
        raise ValueError("the queries and the series do not make pairs")
    if band.slope:
        band.check_lengths(*_length_range(queries, series))
    lanes = new_lanes(int(queries.lengths.max()), int(series.lengths.max()), series.channels)
    lanes.point(poller=Poller(poll=poll_task), **band._asdict())
    return lanes


@routine(forceinline=True)
def _seat_pairs(lanes: PairLanes, queries: Any, sizes: Any, series: Any, lengths: Any, first: int) -> None:
    for lane in range(LANES):
        pair = minimum(first + lane, len(series) - 1)  # Spare lanes repeat the last.
        seat(lanes, lanes.queries, lane, queries[pair], sizes[pair])
        seat(lanes, lanes.series, lane, series[pair], lengths[pair])


@kernel
def _measure(
    address: int, queries: Any, sizes: Any, series: Any, lengths: Any, limits: Any, totals: Any
) -> None:
    lanes, own_limits, own_totals = _lanes_at(address), local(LANES, np.float64), local(LANES, np.float64)
    for first in range(0, len(series), LANES):
        _seat_pairs(lanes, queries, sizes, series, lengths, first)
        for lane in range(LANES):
            own_limits[lane] = limits[minimum(first + lane, len(series) - 1)]
        warp(lanes, own_limits, own_totals, False)
        for lane in range(minimum(LANES, len(series) - first)):
            totals[first + lane] = own_totals[lane]


@kernel
def _add(
    address: int, queries: Any, sizes: Any, series: Any, lengths: Any, scales: Any, targets: Any
) -> None:
    lanes, limits, totals = _lanes_at(address), local(LANES, np.float64), local(LANES, np.float64)
    at_i, at_j = local(LANES, np.int64), local(LANES, np.int64)
    gains, into = offset(scales, 0), offset(targets, 0)
    for lane in range(LANES):
        limits[lane] = math.inf
    for first in range(0, len(series), LANES):
        _seat_pairs(lanes, queries, sizes, series, lengths, first)
        warp(lanes, limits, totals, True)
        for lane in range(LANES):
            pair = minimum(first + lane, len(series) - 1)
            walks = pair == first + lane and totals[lane] < math.inf
            at_i[lane], at_j[lane] = sizes[pair] - 1 if walks else -1, lengths[pair] - 1
        walking = True
        while walking:  # The lanes step in turn, as each step has to wait for its lane's last.
            walking = False
            for lane in range(LANES):
                if at_i[lane] >= 0:
                    _add_cell(lanes, lane, at_i[lane], at_j[lane], gains, into[first + lane])
                    at_i[lane], at_j[lane] = step_back(lanes, lane, at_i[lane], at_j[lane])
                    walking = True


@routine(forceinline=True)
def _add_cell(lanes: PairLanes, lane: int, i: int, j: int, scales: Any, target: int) -> None:
    channels = lanes.channels
    query = offset(pointer(lanes.queries.addresses[lane], np.float64), i * channels)
    point = offset(pointer(lanes.series.addresses[lane], np.float64), j * channels)
    sums = offset(pointer(target, np.int64), i * (channels + 1))
    sums[0] += np.int64((point[0] - query[0]) * scales[0])
    for channel in range(1, channels):
        sums[channel] += np.int64((point[channel] - query[channel]) * scales[channel])
    sums[channels] += 1


@kernel
def _bound(
    queries: Any, sizes: Any, series: Any, lengths: Any, channels: int, band: BandFields, ends: Any,
    envelope: Any, tails: Any, bounds: Any,
) -> None:  # fmt: skip
    first, last = offset(ends, 0), offset(ends, ends.shape[1])
    lower, upper = offset(envelope, 0), offset(envelope, envelope.shape[1])
    for query in range(len(queries)):
        served = 0, 0
        for start in range(0, len(series), _ROWS_TO_AN_ENVELOPE):
            stop = minimum(start + _ROWS_TO_AN_ENVELOPE, len(series))
            shortest = longest = lengths[start]
            for row in range(start, stop):
                shortest, longest = minimum(shortest, lengths[row]), maximum(longest, lengths[row])
            if shortest != served[0] or longest != served[1]:
                served = shortest, longest
                fill_corridor(band, sizes[query], shortest, longest, first, last)
                for channel in range(channels):
                    fill_envelope(
                        offset(pointer(queries[query], np.float64), channel), channels, first, last, longest,
                        offset(lower, channel), offset(upper, channel), offset(tails, 0),
                    )  # fmt: skip
            for row in range(start, stop):
                values = pointer(series[row], np.float64)
                bounds[row, query] = _outside(values, lengths[row] * channels, lower, upper)


@routine(forceinline=True)
def _outside(values: Any, count: int, lower: Any, upper: Any) -> float:
    sums, whole = splat(0.0, LANES), count - count % LANES
    for at in range(0, whole, LANES):
        some = load(values, at, LANES)
        gaps = some - minimum(maximum(some, load(lower, at, LANES)), load(upper, at, LANES))
        sums += gaps * gaps
    total = lane_sum(sums)
    for at in range(whole, count):
        gap = values[at] - minimum(maximum(values[at], lower[at]), upper[at])
        total += gap * gap
    return total


@kernel
def _normalize(addresses: Any, lengths: Any, mode: int, moments: Any) -> None:
    for row in range(len(addresses)):
        normalize_in_place(
            pointer(addresses[row], np.float64), lengths[row], len(moments) // 2, mode, offset(moments, 0)
        )
