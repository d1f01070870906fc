"""Exact nearest neighbours under SINK's distance."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.shapes.correlation import Floats, units
from tsdb.mining.population import Batch, Ids, Least, blocks
from tsdb.mining.sink import Sink, sink_distance
from tsdb.runner import Runner

# Covers float32, and Nyström's rounding, which its least eigenvalues magnify to about 1e-6.
_SLACK = 1e-5
_FIRST_VISIT = 64


def with_residuals(vectors: Floats, dims: int) -> NDArray[np.float32]:
    """A prefix of each vector, and then the norm of all that it leaves out of a unit feature vector.

    The inner product of two such rows is at least the SINK of their series.
    """
    prefix = vectors[:, :dims]
    residuals = np.sqrt(np.maximum(1.0 - np.vecdot(prefix, prefix), 0.0) + _SLACK)
    return np.column_stack([prefix, residuals]).astype(np.float32)


def nearest_by_sink(
    sink: Sink,
    k: int,
    ids: Ids,
    ceilings: NDArray[np.float32],
    read: Callable[[Ids], Iterable[Batch]],
    runner: Runner,
) -> Least:
    """The `k` of the sorted `ids` nearest to `sink`'s one reference, keyed by distance.

    `ceilings` bound their similarities from above. Rows are read most promising first, in growing
    groups, until none could beat the k-th.
    """

    def scan(block: Batch) -> Least:
        return Least(k, sink_distance(sink(units(block[1]))[:, 0]), block[0], block[0])

    found, visit = _nothing(k), max(2 * k, _FIRST_VISIT)
    while len(ids):
        now = ceilings >= (np.partition(ceilings, -visit)[-visit] if visit < len(ids) else -np.inf)
        found = _merged(found, runner.map(scan, blocks(read(ids[now]), 2)))
        later = ~now & (ceilings >= 1.0 - found.keys[-1] ** 2 / 2 - _SLACK)
        ids, ceilings, visit = ids[later], ceilings[later], 8 * visit
    return found


def _nothing(k: int) -> Least:
    return Least(k, np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))


def _merged(best: Least, parts: Iterable[Least]) -> Least:
    """Parts wait until they outnumber the best, so that a huge k is not sorted again for each."""
    waiting, rows = [], 0
    for part in parts:
        waiting.append(part)
        rows += len(part.ids)
        if rows > max(len(best.ids), 4096):
            best, waiting, rows = best.merge(*waiting), [], 0
    return best.merge(*waiting)
