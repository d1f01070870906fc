"""k-Shape clustering (Paparrizos and Gravano, 2015).

One pass a round assigns every row and sums what the next centroids need, for all restarts at once.
Nothing is kept per row, and every sum is exact, so the result has the same bits however the rows
are divided.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tsdb.errors import DataError
from tsdb.kernels.normalize import normalized
from tsdb.kernels.shapes.centroid_sums import member_sums
from tsdb.kernels.shapes.correlation import TIE, Floats, peaks, spectra, units
from tsdb.mining.options import KShapeOptions
from tsdb.mining.population import Ids, Least, Population, Prepare, hashed
from tsdb.mining.shape_extraction import extract, first_probes
from tsdb.runner import Progress

_SAME_SHAPE = 1e-10  # An SBD below this is rounding.
_STILL = 1e-8  # A centroid has settled once no value moves by more.
_PATIENCE, _GAIN = 10, 1e-4  # A run ends after so many rounds without lowering its total by this share.
_CENTROIDS_PER_PASS = 256
_COST_UNIT = 2.0**-40


class Assignment(NamedTuple):
    clusters: Ids
    distances: Floats
    shifts: Ids


@dataclass(frozen=True, eq=False)
class KShape:
    options: KShapeOptions
    centroids: Floats  # (k, length, channels), z-normalised.
    rows: int
    inertia: float  # The summed SBD of the fitted rows.
    iterations: int

    @staticmethod
    def preparer(options: KShapeOptions) -> Prepare:
        return units

    @staticmethod
    def of(population: Population, options: KShapeOptions, report: Progress) -> "KShape":
        return fit_kshape(population, options, report)

    @property
    def comparisons(self) -> int:
        return len(self.centroids)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.centroids.shape[1:]

    @functools.cached_property
    def _spectra(self) -> Floats:
        return spectra(units(self.centroids))

    def apply(self, series: Floats) -> Assignment:
        """The nearest centroid of each series from `units`."""
        return _nearest(*peaks(series, self._spectra), self._spectra)

    def distances_to(self, others: Floats) -> Callable[[Floats], Floats]:
        references = spectra(others)
        return lambda series: 1.0 - peaks(series, references)[0]


def fit_kshape(
    population: Population, options: KShapeOptions, report: Progress, task: str = "k-Shape"
) -> KShape:
    k, count = options.k, population.count
    if k > count:
        raise DataError(f"k={k} clusters need at least {k} series, but there are {count}")
    together = max(_CENTROIDS_PER_PASS // k, 1)
    firsts = range(0, options.n_init, together)
    passes = options.max_iter + 1
    total = (1 + len(firsts) * passes) * count
    reached = 0

    def progress(pass_number: int, rows: int) -> None:
        nonlocal reached
        reached = max(reached, pass_number * count + rows)
        report(task, reached, total)

    draw = functools.partial(_draw, max(4 * k, 64), options.seed)
    candidates = population.reduce(draw, Least.merge, 1, functools.partial(progress, 0)).payload
    rng = np.random.default_rng(options.seed)
    winners: list[_Run] = []
    for group, first in enumerate(firsts):
        runs = []
        for _ in range(min(together, options.n_init - first)):
            centroids = _spread(candidates, k, rng, lambda: progress(0, 0))
            runs.append(_Run(centroids, first_probes(centroids, rng), options.max_iter, rng.spawn(1)[0]))
        while live := [run for run in runs if not run.finished]:
            references = spectra(units(np.concatenate([run.centroids for run in live])))
            step = functools.partial(_tally, references, [run.probes for run in live], count)
            number = 1 + group * passes + min(live[0].iterations, options.max_iter)
            tallies = population.reduce(step, _merge, len(references), functools.partial(progress, number))
            for run, tally in zip(live, tallies):
                run.advance(tally)
        winners = [min(winners + runs, key=lambda run: run.best.rank)]
    report(task, total, total)
    best = winners[0].best
    return KShape(options, best.centroids, count, best.tally.cost * _COST_UNIT, winners[0].iterations)


def _nearest(heights: Floats, lags: Ids, references: Floats) -> Assignment:
    """Ties go to the first centroid, but a series that fits none goes to a flat one if there is any."""
    best = heights.max(axis=1)
    clusters = np.argmax(heights >= best[:, None] - TIE, axis=1)
    if not best.all():
        clusters[best == 0] = np.argmin(references.any(axis=1))
    chosen = np.arange(len(heights)), clusters
    return Assignment(clusters, 1.0 - heights[chosen], lags[chosen])


def _draw(limit: int, seed: int, ids: Ids, series: Floats) -> Least:
    return Least(limit, hashed(ids, seed), ids, series)


def _spread(candidates: Floats, k: int, rng: np.random.Generator, poll: Callable[[], object]) -> Floats:
    """k starting centroids, by greedy k-means++: SBD is already half a squared distance."""
    gaps = np.asarray(candidates.any(axis=(1, 2)), np.float64)
    centroids = np.zeros((k, *candidates.shape[1:]))
    for cluster in range(k):
        poll()
        if gaps.max() < _SAME_SHAPE:
            break
        tried = rng.choice(len(gaps), 2 + int(math.log(k)) if cluster else 1, p=gaps / gaps.sum())
        narrowed = np.minimum(1.0 - peaks(candidates, spectra(candidates[tried]))[0], gaps[:, None])
        best = np.argmin(narrowed.sum(axis=0).round(9))
        centroids[cluster], gaps = candidates[tried[best]], narrowed[:, best]
    return normalized(centroids)


@dataclass
class _Tally:
    """What one run learns from a pass."""

    sizes: Ids  # Without flat series, which have no shape to give.
    cost: int
    signature: int  # A hash of every row's cluster and shift.
    sums: Floats
    misfits: Least


def _tally(
    references: Floats, probes: list[Floats], population: int, ids: Ids, series: Floats
) -> list[_Tally]:
    heights, lags = peaks(series, references)
    tallies, k = [], len(probes[0])
    for run, run_probes in enumerate(probes):
        own = slice(run * k, (run + 1) * k)
        clusters, distances, shifts = _nearest(heights[:, own], lags[:, own], references[own])
        shaped: Any = distances < 1
        if not shaped.all():
            shaped = series.any(axis=(1, 2))
        tallies.append(
            _Tally(
                np.bincount(clusters[shaped], minlength=k),
                int((distances / _COST_UNIT).astype(np.int64).sum()),
                int(hashed(hashed(ids, 0).view(np.int64) + shifts * k + clusters, 0).sum()),
                member_sums(series, clusters, shifts, run_probes, population),
                Least(k, -distances * shaped, ids, series),
            )
        )
    return tallies


def _merge(totals: list[_Tally], others: list[_Tally]) -> list[_Tally]:
    for total, other in zip(totals, others):
        total.sizes += other.sizes
        total.cost += other.cost
        total.signature = (total.signature + other.signature) % 2**64
        total.sums += other.sums
        total.misfits = total.misfits.merge(other.misfits)
    return totals


class _State(NamedTuple):
    centroids: Floats
    tally: _Tally

    @property
    def empty(self) -> Ids:
        return np.flatnonzero(self.tally.sizes == 0)

    @property
    def rank(self) -> tuple[int, int]:
        return len(self.empty), self.tally.cost

    @property
    def spares(self) -> Floats:
        """The worst-fitting series, to start the empty clusters again, while any has a shape of its own."""
        misfits = self.tally.misfits
        return misfits.payload[misfits.keys < -_SAME_SHAPE][: len(self.empty)]


@dataclass
class _Run:
    """One restart. The total SBD need not fall every round, so it remembers its best state."""

    centroids: Floats
    probes: Floats
    max_iter: int
    rng: np.random.Generator
    iterations: int = 0
    finished: bool = False
    best: Any = None
    _signatures: list[int] = field(default_factory=list)
    _stale: int = 0
    _repairs: int = 0

    def advance(self, tally: _Tally) -> None:
        state = _State(self.centroids, tally)
        if self._repairs:
            self.best = state
        else:
            self._record(state)
            centroids, self.probes = extract(tally.sums, self.probes)
            if not self._has_ended(tally.signature, np.abs(centroids - self.centroids).max()):
                self._restart_empty(state, centroids)
                self._signatures.append(tally.signature)
                self.iterations += 1
                return
        # Only empty clusters move from here on. A restarted one keeps its own series, so k passes do.
        self._repairs += 1
        self.finished = not len(self.best.spares) or self._repairs > len(self.centroids)
        if self.finished:
            self.best.centroids[self.best.empty] = 0.0
        else:
            self._restart_empty(self.best, self.best.centroids.copy())

    def _record(self, state: _State) -> None:
        best = self.best
        if self.iterations <= 1:  # Round 0 holds raw series, not extracted shapes.
            self.best = state
            return
        gained = state.rank < (best.rank[0], best.rank[1] * (1 - _GAIN))
        self._stale = 0 if gained else self._stale + 1
        if state.rank < best.rank or state.tally.signature == best.tally.signature:
            self.best = state

    def _has_ended(self, signature: int, movement: float) -> bool:
        if self.iterations >= self.max_iter or self._stale >= _PATIENCE:
            return True
        if self._signatures[-1:] == [signature]:
            return movement < _STILL
        return signature in self._signatures[1:]  # A cycle.

    def _restart_empty(self, state: _State, centroids: Floats) -> None:
        if len(spares := state.spares):
            restarted = state.empty[: len(spares)]
            centroids[restarted] = normalized(spares)
            self.probes[restarted] = first_probes(spares, self.rng)
        self.centroids = centroids
