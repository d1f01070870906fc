"""The shift-invariant kernel, SINK (Paparrizos and Franklin, 2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.shapes.correlation import Floats, log_sums, spectra, units

GAMMAS = range(1, 21)
_LEADING_EIGENVALUES = 20


class Sink:
    """SINK against fixed references. They and the series it is called on come from `units`."""

    def __init__(self, references: Floats, gamma: float, energy: float = 1.0) -> None:
        self.gamma, self.energy = gamma, energy
        references = truncated(references, energy)
        self._spectra = spectra(references)
        self._own = log_sums(references, self._spectra[:0], gamma)[1]

    def __call__(self, series: Floats) -> Floats:
        """The matrix of (series, references)."""
        cross, own = log_sums(truncated(series, self.energy), self._spectra, self.gamma)
        return np.exp(np.minimum(cross - (own[:, None] + self._own) / 2, 0.0))


def sink_matrix(rows: NDArray[Any], columns: NDArray[Any], gamma: float, energy: float = 1.0) -> Floats:
    """SINK between two raw batches of shape (count, length, channels)."""
    return Sink(units(columns), gamma, energy)(units(rows))


def sink_distance(similarity: Floats) -> Floats:
    return np.sqrt(2.0 - 2.0 * similarity)


def truncated(series: Floats, energy: float) -> Floats:
    """Each series with only its fewest low frequencies that hold the share `energy`.

    The cut depends on that series alone, and the result is cropped to its length. So this is plain
    SINK on other series, and stays positive semi-definite. A cut chosen per pair would not, and
    nor would one that leaks into lags left out of the sum.
    """
    if energy >= 1:
        return series
    length = series.shape[1]
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(series, padded, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=2)
    power[:, 1:-1] *= 2
    held = power.cumsum(axis=1)
    spectrum[:, 1:][held[:, :-1] >= energy * held[:, -1:]] = 0
    return np.ascontiguousarray(np.fft.irfft(spectrum, padded, axis=1)[:, :length])


def gamma_score(similarities: Floats, leading: int = _LEADING_EIGENVALUES) -> float:
    """High for a kernel matrix that is varied, yet well described by its leading eigenvectors."""
    eigenvalues = np.linalg.eigvalsh(similarities)
    return float(similarities.var() * eigenvalues[-leading:].sum() / eigenvalues.sum())


def choose_gamma(landmarks: Floats, energy: float = 1.0, poll: Callable[[], object] = bool) -> float:
    """The best-scoring of GAMMAS on a few series from `units`. It needs no labels."""

    def score(gamma: int) -> float:
        poll()
        return gamma_score(Sink(landmarks, gamma, energy)(landmarks))

    return float(max(GAMMAS, key=score))
