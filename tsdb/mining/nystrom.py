"""Short vectors whose inner products approximate any positive semi-definite kernel (Nyström)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tsdb.kernels.shapes.correlation import Floats
from tsdb.kernels.shapes.matmul import product
from tsdb.mining.population import Ids, Population

Kernel = Callable[[Floats], Floats]  # From series to their similarities with the landmarks.

_NEGLIGIBLE = 1e-10  # Of the first eigenvalue. Repeated landmarks make their matrix singular.


class Gram:
    """Z'Z in full."""

    def __init__(self, vectors: Floats) -> None:
        self.matrix = product(vectors.T, vectors)
        self.energy = float(self.matrix.trace())

    def merge(self, other: "Gram") -> "Gram":
        self.matrix += other.matrix
        self.energy += other.energy
        return self


class FrequentDirections:
    """At most 2 * size rows B, with the eigenvalues of Z'Z - B'B in [0, |Z|² / size] (Liberty, 2013)."""

    def __init__(self, vectors: Floats, size: int) -> None:
        self.size, self.rows, self.energy = size, vectors[:0], float(np.square(vectors).sum())
        self._feed(vectors)

    def merge(self, other: "FrequentDirections") -> "FrequentDirections":
        self._feed(other.rows)
        self.energy += other.energy
        return self

    @property
    def matrix(self) -> Floats:
        return self.rows.T @ self.rows

    def _feed(self, vectors: Floats) -> None:
        while len(vectors):
            if len(self.rows) == 2 * self.size:
                squares, mixes = eigenpairs(self.rows @ self.rows.T)
                squares = np.maximum(squares[: self.size], np.finfo(float).tiny)
                self.rows = (mixes[:, : self.size] * np.sqrt(1 - squares[-1] / squares)).T @ self.rows
            room = 2 * self.size - len(self.rows)
            self.rows, vectors = np.concatenate([self.rows, vectors[:room]]), vectors[room:]


def fit_projection(
    population: Population,
    kernel: Kernel,
    landmarks: Floats,
    sketch: int | None,
    progress: Callable[[int], object],
) -> tuple[Floats, Floats]:
    """The matrix that turns `kernel(series)` into vectors, and the share of energy each prefix keeps.

    The coordinates come in order of their energy over the population. A sketch understates the shares.
    """
    eigenvalues, eigenvectors = eigenpairs(kernel(landmarks))
    usable = eigenvalues > _NEGLIGIBLE * eigenvalues[0]
    whitening = eigenvectors[:, usable] / np.sqrt(eigenvalues[usable])
    step = functools.partial(_summarize, kernel, whitening, sketch)
    summary = population.reduce(step, _merge, len(landmarks), progress)
    energies, rotation = eigenpairs(summary.matrix)
    projection = with_fixed_signs(whitening @ rotation)
    return projection, np.maximum(energies, 0).cumsum() / max(summary.energy, np.finfo(float).tiny)


def eigenpairs(symmetric: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues, greatest first, and eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
    return eigenvalues[::-1], eigenvectors[:, ::-1]


def with_fixed_signs(columns: Floats) -> Floats:
    """Each column signed so that its first large entry is positive: rounding then cannot flip it."""
    sizes = np.abs(columns)
    first = np.argmax(sizes >= 0.618 * sizes.max(axis=0), axis=0)
    return np.ascontiguousarray(columns * np.sign(columns[first, np.arange(len(first))]))


def _merge(total: Any, other: Any) -> Any:
    return total.merge(other)


def _summarize(
    kernel: Kernel, whitening: Floats, sketch: int | None, _: Ids, series: Floats
) -> Gram | FrequentDirections:
    vectors = product(kernel(series), whitening)
    return FrequentDirections(vectors, sketch) if sketch else Gram(vectors)
