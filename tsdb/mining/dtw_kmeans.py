"""k-means under DTW, and the average of some series, which is its one centroid for k = 1.

One pass serves a round of all starts, and nothing is kept for each row. Series and centroids may differ in
length: in an array, the shorter are padded with NaN.
"""

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band, parse_band
from tsdb.errors import DataError
from tsdb.kernels.dtw.many_pairs import Located, check_alignable
from tsdb.mining.dtw_distances import all_squares, nearest
from tsdb.mining.dtw_rounds import Extent, Run, Tally, tally
from tsdb.mining.dtw_starts import Candidates
from tsdb.mining.options import DtwKMeansOptions
from tsdb.mining.population import (
    Batch,
    Floats,
    Ids,
    Least,
    LocalPopulation,
    Population,
    Prepare,
    hashed,
    joined,
    padded,
    padding_runs,
)
from tsdb.runner import Progress, Runner
from tsdb.series import NORMALIZATIONS, Series, unpadded

_LEAST_GAIN = 1e-4  # A start ends with the round that lowers its cost by no more than this share.
_LEAST_GAIN_OF_AVERAGE = 1e-5
_CENTROIDS_PER_PASS = 256
_ROWS_PER_CLUSTER, _LARGEST_SHARE, _SAMPLE_ROUNDS = 512, 1 / 8, 100
_CANDIDATES, _CANDIDATE_VALUES = 256, 2**21
_CELLS_TO_A_COMPARISON = 32  # For each value: they take about as long as SBD, by which blocks are sized.


@dataclass(frozen=True, eq=False)
class DtwKMeans:
    options: DtwKMeansOptions
    centroids: Floats  # (k, length, channels).
    rows: int
    inertia: float  # The summed squared distance of the fitted rows.
    iterations: int

    @staticmethod
    def preparer(options: DtwKMeansOptions) -> Prepare:
        return functools.partial(_normalized, NORMALIZATIONS.index(options.normalize))

    @staticmethod
    def of(population: Population, options: DtwKMeansOptions, report: Progress) -> "DtwKMeans":
        return _Fitting(population, options, parse_band(options.band), report, "DTW k-means").fit(_LEAST_GAIN)

    @property
    def comparisons(self) -> int:
        return _comparisons(len(self.centroids), self.shape[0], self._band)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.centroids.shape[1:]

    @property
    def _band(self) -> Band:
        return parse_band(self.options.band)

    def apply(self, series: Floats) -> tuple[Ids, Floats]:
        clusters, squares = nearest(Located.padded(series), Located.padded(self.centroids), self._band)
        return clusters, np.sqrt(squares)

    def distances_to(self, others: Floats) -> Callable[[Floats], Floats]:
        located = Located.padded(others)
        return lambda series: np.sqrt(all_squares(Located.padded(series), located, self._band))


def average(series: Sequence[Series], band: Band, runner: Runner) -> Series:
    """The barycentre of some series with the same channels, whatever their order."""
    series = sorted(series, key=len)
    digests = (hashlib.blake2b(np.asarray(row, "<f8").data, digest_size=8).digest() for row in series)
    ids, lengths = np.frombuffer(b"".join(digests), "<i8"), np.array(list(map(len, series)))
    shape, options = series[-1].shape, DtwKMeansOptions(1, n_init=1)

    def read() -> Iterator[Batch]:
        for run in padding_runs(lengths, shape[1]):
            yield ids[run], padded(np.concatenate(series[run]), lengths[run])

    population = LocalPopulation(read, len(ids), (shape[0], shape[1]), DtwKMeans.preparer(options), runner)
    fitting = _Fitting(population, options, band, runner.report, "DTW average")
    return unpadded(runner.call(fitting.fit, _LEAST_GAIN_OF_AVERAGE).centroids[0])


def _normalized(mode: int, series: NDArray[Any]) -> Floats:
    located = Located.padded(np.array(series, np.float64, order="C"))
    located.normalize(mode)
    return located.values


def _comparisons(centroids: int, length: int, band: Band) -> int:
    return centroids * -(-band.width(length, length) // _CELLS_TO_A_COMPARISON)


class _Fitting:
    def __init__(
        self, population: Population, options: DtwKMeansOptions, band: Band, report: Progress, task: str
    ) -> None:
        self._population, self._options, self._band = population, options, band
        self._report = functools.partial(report, task)
        self._together = max(_CENTROIDS_PER_PASS // options.k, 1)
        self._groups = -(-options.n_init // self._together)
        self._reached, self._total = 0, (2 + self._groups * (options.max_iter + 1)) * population.count

    def fit(self, least_gain: float) -> DtwKMeans:
        options, k, count = self._options, self._options.k, self._population.count
        if k > count:
            raise DataError(f"k={k} clusters need at least {k} series, but there are {count}")
        rng = np.random.default_rng(options.seed)
        (candidates, extent), sample = self._candidates(rng), self._sample()
        winners: list[Run] = []
        for group in range(self._groups):
            together = min(self._together, options.n_init - group * self._together)
            starts = [candidates.start(k, rng) for _ in range(together)]
            if sample:  # A cluster that is empty there may be a rare group's, so it stays as it is.
                runs = [Run(start, extent, _SAMPLE_ROUNDS, least_gain, repairs=False) for start in starts]
                while self._advance(runs, sample, None):
                    pass
                starts = [run.centroids for run in runs]
            runs = [Run(start, extent, options.max_iter, least_gain, repairs=True) for start in starts]
            first_pass = 2 + group * (options.max_iter + 1)
            if sample:  # They have little more to gain, so only the one that suits all rows best goes on.
                while self._advance(
                    [run for run in runs if not run.iterations], self._population, first_pass
                ):
                    pass
                runs = [min(runs, key=lambda run: run.cost)]
            while self._advance(runs, self._population, first_pass):
                pass
            winners = [min(winners + runs, key=lambda run: run.cost)]
        self._report(self._total, self._total)
        (best,) = winners
        centroids = best.centroids[:, : Located.padded(best.centroids).lengths.max()].copy()
        inertia = float(min(best.cost, Fraction(sys.float_info.max)))
        return DtwKMeans(options, centroids, count, inertia, best.iterations)

    def _advance(self, runs: list[Run], population: Population, first_pass: int | None) -> bool:
        """Make one pass for the runs that have not finished, if there are any."""
        if live := [run for run in runs if not run.finished]:
            step = functools.partial(_tallies, [(run.trial, run.scales) for run in live], self._band)
            number = first_pass and first_pass + min(run.iterations for run in live)
            tallies = self._pass(population, number, step, _merge_each, self._options.k * len(live))
            for run, found in zip(live, tallies):
                run.advance(found)
        return bool(live)

    def _sample(self) -> Population | None:
        """Of a large population, enough rows to take the starts most of the way."""
        share = _ROWS_PER_CLUSTER * self._options.k / self._population.count
        if share > _LARGEST_SHARE:
            return None
        sample = self._population.sample(share, self._options.seed)
        return sample if sample.count else None  # Rows that share an id, as on Spark, are left out together.

    def _candidates(self, rng: np.random.Generator) -> tuple[Candidates, Extent]:
        """A random sample. It could miss a rare group, so the rows farthest from all of it join it."""
        k, count, (longest, channels) = self._options.k, self._population.count, self._population.shape
        size = max(min(_CANDIDATES, _CANDIDATE_VALUES // (longest * channels)), 4 * k)
        survey = functools.partial(_survey, size, self._options.seed)
        sample, extent = self._pass(self._population, 0, survey, _merge_each, 0)
        check_alignable(self._band, extent.shortest, extent.longest)
        poll = functools.partial(self._progress, 0, 0)
        candidates = Candidates(sample.payload, np.ones(len(sample.ids)), self._band, poll)
        if count <= size or k == 1:
            return candidates, extent
        spread = candidates.series[candidates.spread(k, rng, 1)[0]]
        step = functools.partial(_farthest, min(size // 4, count - size), spread, self._band)
        farthest = self._pass(self._population, 1, step, Least.merge, k)
        others = sample.payload[~np.isin(sample.ids, farthest.ids)]
        weights = np.ones(len(farthest.ids) + len(others))
        weights[len(farthest.ids) :] = (count - len(farthest.ids)) / max(len(others), 1)
        return Candidates(joined([farthest.payload, others]), weights, self._band, poll), extent

    def _pass(self, population: Population, number: int | None, step: Any, merge: Any, centroids: int) -> Any:
        """Only one with a number counts as progress."""
        comparisons = _comparisons(centroids, population.shape[0], self._band)
        return population.reduce(step, merge, comparisons, functools.partial(self._progress, number))

    def _progress(self, pass_number: int | None, rows: int) -> None:
        if pass_number is not None:
            self._reached = max(self._reached, pass_number * self._population.count + rows)
        self._report(self._reached, self._total)


def _survey(size: int, seed: int, ids: Ids, series: Floats) -> list[Any]:
    return [Least(size, hashed(ids, seed), ids, series), Extent.of(series)]


def _farthest(size: int, centroids: Floats, band: Band, ids: Ids, series: Floats) -> Least:
    return Least(size, -nearest(Located.padded(series), Located.padded(centroids), band)[1], ids, series)


def _tallies(trials: list[tuple[Floats, Floats | None]], band: Band, ids: Ids, series: Floats) -> list[Tally]:
    return [tally(centroids, scales, band, ids, series) for centroids, scales in trials]


def _merge_each(totals: list[Any], others: list[Any]) -> list[Any]:
    return [total.merge(other) for total, other in zip(totals, others)]
