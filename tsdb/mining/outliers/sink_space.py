"""Series as points whose inner products are their SINK values: every method then works unchanged."""

from contextlib import suppress

import numpy as np

from tsdb.errors import InternalError
from tsdb.kernels.shapes.correlation import units
from tsdb.mining.outliers.rows import Floats, in_batches
from tsdb.mining.sink import Sink
from tsdb.runner import Runner

_COINCIDENT = 1e-12  # In squared distance, 2 - 2·SINK.
_VALUES_AT_ONCE = 2**24


def coordinates(series: Floats, gamma: float, runner: Runner) -> Floats:
    """A Cholesky factor of the kernel matrix, in which coincident series get identical rows."""
    similarities = _lower_triangle(units(series), gamma, runner)
    firsts, groups = np.unique((similarities >= 1 - _COINCIDENT / 2).argmax(axis=1), return_inverse=True)
    similarities = similarities[np.ix_(firsts, firsts)]
    for lift in 10.0 ** np.arange(-15, 0):  # Rounding can leave an eigenvalue just below zero.
        runner.poll()
        np.fill_diagonal(similarities, 1 + lift)
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(similarities)[groups]
    raise InternalError("the SINK matrix is not positive semi-definite")


def _lower_triangle(series: Floats, gamma: float, runner: Runner) -> Floats:
    similarities = np.zeros((len(series), len(series)))

    def fill(columns: slice) -> None:
        similarities[columns.start :, columns] = Sink(series[columns], gamma)(series[columns.start :])

    for _ in in_batches(fill, len(series), min(max(_VALUES_AT_ONCE // series.size, 4), 64), runner, "SINK"):
        pass
    np.fill_diagonal(similarities, 1)
    return similarities
