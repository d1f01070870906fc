"""A cluster's shape: the top eigenvector of Y'Y, where Y's rows are its aligned members.

Y'Y has length² entries, too many for long series, so it is never formed. Each pass multiplies it
by a few orthonormal probes, and the Nyström approximation from that product gives the leading
eigenvectors, which are the next pass's probes. This is subspace iteration, one step a pass: exact
at once for clusters of rank up to PROBES, and otherwise as the members settle.
"""

import numpy as np

from tsdb.kernels.normalize import normalized
from tsdb.kernels.shapes.centroid_sums import PROBES, WIDTH
from tsdb.kernels.shapes.correlation import Floats

_NOISE = 1e-6  # Eigenvalues below this share of the first could be the sums' rounding.


def first_probes(centroids: Floats, rng: np.random.Generator) -> Floats:
    """Probes that span each channel of (clusters, length, channels), and random directions."""
    clusters, length, channels = centroids.shape
    directions = rng.normal(size=(clusters, channels, length, PROBES)).cumsum(axis=2)
    directions[..., 0] = centroids.transpose(0, 2, 1)
    return _padded(np.linalg.qr(directions)[0])


def extract(sums: Floats, probes: Floats) -> tuple[Floats, Floats]:
    """The z-normalised centroids and the next probes, from `member_sums`."""
    products, members = sums[..., :PROBES], sums[..., PROBES]
    eigenvalues, rotation = np.linalg.eigh(probes[..., :PROBES].mT @ products)
    usable = eigenvalues > _NOISE * np.maximum(eigenvalues[..., -1:], _NOISE)
    factor = products @ rotation / np.sqrt(np.where(usable, eigenvalues, np.inf))[..., None, :]
    eigenvectors = np.linalg.svd(factor, full_matrices=False)[0]
    first = eigenvectors[..., 0]
    signs = np.where(np.vecdot(first, members) < 0, -1.0, 1.0) * usable[..., -1]
    return normalized((first * signs[..., None]).transpose(0, 2, 1)), _padded(eigenvectors)


def _padded(directions: Floats) -> Floats:
    probes = np.zeros((*directions.shape[:-1], WIDTH))
    probes[..., : directions.shape[-1]] = directions
    return probes
