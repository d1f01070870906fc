"""One start of k-means under DTW, round by round: what it learns from a pass, and what it does with that.

A round moves each point of a centroid to the mean of the points aligned to it (DBA: Petitjean, Ketterlin and
Gançarski, 2011), and then aligns and assigns afresh. Neither step can raise the summed squared distance.
Every sum is exact, so the result has the same bits however the rows are divided.
"""

import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tsdb.bands import Band
from tsdb.kernels.dtw.many_pairs import Located, add_deviations
from tsdb.mining.dtw_distances import nearest
from tsdb.mining.population import Floats, Ids, Least, joined

_COST_BITS = 48  # Kept of each square. Blocks have under 2**15 rows.
_SUM_BITS = 62  # That sums of deviations are scaled to. One more is left for the rounding in their bounds.


class Extent(NamedTuple):
    """What bounds a population's sums."""

    rows: int
    shortest: int
    longest: int
    lows: Floats  # By channel.
    highs: Floats

    @staticmethod
    def of(series: Floats) -> "Extent":
        lengths, points = Located.padded(series).lengths, series.reshape(-1, series.shape[2])
        ends = np.fmin.reduce(points), np.fmax.reduce(points)
        return Extent(len(series), int(lengths.min()), int(lengths.max()), *ends)

    def merge(self, other: "Extent") -> "Extent":
        lengths = min(self.shortest, other.shortest), max(self.longest, other.longest)
        ends = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return Extent(self.rows + other.rows, *lengths, *ends)

    def scales(self, cost: Fraction | None) -> Floats:
        """Powers of two that let each channel's deviations fill an integer, if the cost is at most this."""
        terms = self.rows * self.longest  # The most that meet one point of a centroid.
        bits = np.frexp(self.highs - self.lows)[1] + terms.bit_length()
        if cost:  # By Cauchy-Schwarz, the terms sum to no more than the root of `squared`.
            squared = terms * (cost + terms * Fraction(sys.float_info.min))  # Squares may have underflowed.
            bits = np.minimum(
                bits, (squared.numerator.bit_length() - squared.denominator.bit_length()) // 2 + 1
            )
        return np.ldexp(1.0, np.minimum(_SUM_BITS - bits, sys.float_info.max_exp - 1))


@dataclass
class Tally:
    sizes: Ids
    cost: Fraction
    sums: Ids  # From `add_deviations`, unless there is to be no further round.
    misfits: Least

    def merge(self, other: "Tally") -> "Tally":
        self.sizes += other.sizes
        self.cost += other.cost
        self.sums += other.sums
        self.misfits = self.misfits.merge(other.misfits)
        return self


def tally(centroids: Floats, scales: Floats | None, band: Band, ids: Ids, series: Floats) -> Tally:
    centres, rows, (k, longest, channels) = Located.padded(centroids), Located.padded(series), centroids.shape
    clusters, squares = nearest(rows, centres, band)
    sums = np.zeros(0 if scales is None else (k, longest, channels + 1), np.int64)
    if scales is not None:
        order = np.lexsort((rows.lengths, clusters))
        add_deviations(centres.take(clusters[order]), rows.take(order), band, scales, sums, clusters[order])
    return Tally(np.bincount(clusters, minlength=k), _total(squares), sums, Least(k, -squares, ids, series))


def _total(squares: Floats) -> Fraction:
    fractions, exponents = np.frexp(np.minimum(squares, sys.float_info.max))
    least = int(exponents.min())
    sums = np.zeros(exponents.max() - least + 1, np.int64)
    np.add.at(sums, exponents - least, np.ldexp(fractions, _COST_BITS).astype(np.int64))
    return sum(part << shift for shift, part in enumerate(sums.tolist())) * Fraction(2) ** (
        least - _COST_BITS
    )


class Run:
    """Give `advance` the tally of `trial` at `scales` until it has `finished`."""

    def __init__(
        self, start: Floats, extent: Extent, max_iter: int, least_gain: float, repairs: bool
    ) -> None:
        self._most_repairs = len(start) * repairs
        self._extent, self._max_iter, self._least_gain = extent, max_iter, Fraction(least_gain)
        self.trial = self.centroids = start
        self.scales: Floats | None = extent.scales(None)
        self.cost = Fraction(0)  # Of `centroids`, once there has been a tally.
        self.iterations = self._repairs = 0
        self.finished = False

    def advance(self, tally: Tally) -> None:
        if self.iterations and tally.cost > self.cost:  # Only by rounding.
            self.finished = True
        elif not self._restart_empty(tally):
            # The first round's sums were scaled with no cost to go by, and may have been too coarse to gain.
            settled = self.iterations > 1 and self.cost - tally.cost <= self._least_gain * tally.cost
            self.centroids, self.cost, self._repairs = self.trial, tally.cost, 0
            if settled or not tally.cost or self.scales is None:
                self.finished = True
                return
            self.trial = self.centroids + tally.sums[..., :-1] / tally.sums[..., -1:].clip(1) / self.scales
            self.iterations += 1
            self.scales = self._extent.scales(tally.cost) if self.iterations < self._max_iter else None

    def _restart_empty(self, tally: Tally) -> bool:
        """Put empty clusters at the worst-fitting series, if there are both.

        That lowers the cost, and the first of them keeps its series in later repairs, so k of these do.
        """
        empty, misfits, k = np.flatnonzero(tally.sizes == 0), tally.misfits, len(self.trial)
        spares = misfits.payload[misfits.keys < 0][: len(empty)]
        if not len(spares) or self._repairs == self._most_repairs:
            return False
        places = np.arange(k)
        places[empty[: len(spares)]] = k + np.arange(len(spares))
        self.trial = joined([self.trial, spares])[places]
        self._repairs += 1
        return True
