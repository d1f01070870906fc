"""GRAIL (Paparrizos and Franklin, 2019): vectors whose inner products approximate SINK."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tsdb.kernels.shapes.correlation import Floats, units
from tsdb.kernels.shapes.matmul import product
from tsdb.mining.kshape import fit_kshape
from tsdb.mining.nystrom import fit_projection
from tsdb.mining.options import GrailOptions, KShapeOptions
from tsdb.mining.population import Population, Prepare
from tsdb.mining.sink import Sink, choose_gamma
from tsdb.runner import Progress

# Landmarks need only cover the shapes, so k-Shape runs briefly, and on a sample.
_ROWS_PER_LANDMARK = 100
_LANDMARK_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class Grail:
    options: GrailOptions
    landmarks: Floats  # (landmarks, length, channels), z-normalised.
    projection: Floats  # (landmarks, dims).
    gamma: float
    rows: int
    variance: float  # The share of energy that the vectors keep, of what all coordinates would.

    @staticmethod
    def preparer(options: GrailOptions) -> Prepare:
        return units

    @staticmethod
    def of(population: Population, options: GrailOptions, report: Progress) -> "Grail":
        return fit_grail(population, options, report)

    @property
    def comparisons(self) -> int:
        return len(self.landmarks)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.landmarks.shape[1:]

    @functools.cached_property
    def _sink(self) -> Sink:
        return Sink(units(self.landmarks), self.gamma, self.options.energy)

    def embed(self, series: Floats) -> Floats:
        """The vector of each series from `units`."""
        return product(self._sink(series), self.projection)

    def apply(self, series: Floats) -> tuple[Floats]:
        return (self.embed(series),)


def fit_grail(population: Population, options: GrailOptions, report: Progress) -> Grail:
    count = population.count
    wanted = options.landmarks or max(min(100, math.ceil(0.4 * count)), 20, options.dims or 0)
    k = min(wanted, count)
    share = _ROWS_PER_LANDMARK * k / count
    sample = population.sample(share, options.seed) if share < 1 else population
    if sample.count < k:  # Rows that share an id, as they may on Spark, are left out together.
        sample = population
    clustering = KShapeOptions(k, 1, _LANDMARK_ROUNDS, options.seed)
    landmarks = fit_kshape(sample, clustering, report, "GRAIL landmarks").centroids

    def progress(rows: int) -> None:
        report("GRAIL rotation", rows, count)

    references = units(landmarks)
    gamma = options.gamma or choose_gamma(references, options.energy, lambda: progress(0))
    sink = Sink(references, gamma, options.energy)
    projection, shares = fit_projection(population, sink, references, options.sketch, progress)
    shares[-1] = 1.0  # All coordinates keep everything, whatever a sketch has lost sight of.
    if options.variance:
        dims = int(np.argmax(shares >= options.variance)) + 1
    else:
        dims = options.dims or min(len(shares), options.sketch or k)
    kept = np.zeros((k, dims))  # Too few distinct shapes leave coordinates that are always 0.
    kept[:, : len(shares)] = projection[:, :dims]
    return Grail(options, landmarks, kept, gamma, count, min(float(shares[:dims][-1]), 1.0))
