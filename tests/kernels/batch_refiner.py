"""The refiner on series that are in an array and in no collection."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.kernels.codec import codec_of, decode
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import Callback, address_of, contiguous, offset, struct_at
from tsdb.kernels.dtw.collector import new_collector
from tsdb.kernels.dtw.probe import aim, set_query
from tsdb.kernels.dtw.refine import Refiner, admit, finish, new_refiner
from tsdb.kernels.normalize import NONE, measure

_refiner_at = struct_at(Refiner)


class BatchRefiner:
    """One thread's working memory for queries of up to `size` points and series of up to `longest`."""

    def __init__(self, size: int, longest: int, channels: int, band: Band, mode: int, poll: Callback) -> None:
        self._moments = np.empty(2 * channels)
        self.refiner = new_refiner(size, longest, channels)
        self.refiner.probe.point(mode=mode, **band._asdict())
        self.refiner.poller.poll = poll

    def nearest(
        self, query: NDArray[Any], batch: NDArray[Any], k: int, max_distance: float = math.inf
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The best `k` rows of a (rows, length, channels) batch and their distances, nearest first."""
        refiner, size, (count, length, _) = self.refiner, len(query), batch.shape
        query = contiguous(query)
        batch = contiguous(batch, np.float32 if batch.dtype == np.float32 else np.float64)
        best = refiner.best = new_collector(min(k, count), max_distance)
        refiner.codec = codec_of(batch.dtype)
        _refine(refiner.address, address_of(query), size, address_of(batch), count, length, self._moments)
        order = np.lexsort((best.ids[: best.count], best.distances[: best.count]))
        return best.ids[order], best.distances[order]


@kernel
def _refine(
    refiner_address: int, query: int, size: int, batch: int, count: int, length: int, moments: Any
) -> None:
    refiner = _refiner_at(refiner_address)
    probe, items = refiner.probe, length * refiner.probe.channels
    set_query(probe, query, size)
    aim(probe, length, length)
    for row in range(count):
        values = batch + row * items * refiner.codec.size
        if probe.mode != NONE:
            decode(refiner.codec, values, items, refiner.series)
            measure(refiner.series, length, probe.channels, probe.mode, offset(moments, 0))
        admit(refiner, values, length, offset(moments, 0), row, 0)
    finish(refiner)
