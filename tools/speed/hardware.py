"""How near the search's two hottest loops come to what one core can do at all."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools import datasets
from tools.speed.harness import Bench, Measure, Result, timed
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address, aligned_zeros, local, struct_at
from tsdb.kernels.compiler.vectors import minimum, rows, wrapped_square
from tsdb.kernels.dtw.dtw16 import warp_lanes
from tsdb.kernels.dtw.probe import STRIP, aim, set_query
from tsdb.kernels.dtw.quantize_query import FAR, LANES, focus
from tsdb.kernels.knn.summary_bounds import bound_coarse
from tsdb.kernels.knn.worker import Worker, new_worker
from tsdb.kernels.pages.format import BLOCK_ROWS, COARSE_SEGMENTS, layout_of

LENGTH, RADIUS = 256, 25
CELLS = LENGTH * (2 * RADIUS + 1) - RADIUS * (RADIUS + 1)
_CHAINS = 6  # Enough to keep every port busy, and few enough to stay in registers.
_CHAIN_ITEMS = 2 * _CHAINS * LANES
_BLOCK_BYTES = COARSE_SEGMENTS * BLOCK_ROWS
_worker_at = struct_at(Worker)


@kernel
def _bare_cells(memory: Any, count: int) -> None:
    """A cell's five instructions, on registers and with nothing to wait for."""
    given, state = rows(memory, 0, LANES), rows(local(_CHAIN_ITEMS, np.uint16), 0, LANES)
    for at in range(2 * _CHAINS):
        state[at] = given[at]
    point = given[2 * _CHAINS]
    for _ in range(count // _CHAINS):
        for at in range(0, 2 * _CHAINS, 2):
            state[at + 1] = minimum(state[at + 1], state[at])
            state[at] = minimum(state[at], point) + wrapped_square(state[at + 1], point, 1)
    for at in range(2 * _CHAINS):
        given[at] = state[at]


@kernel
def _warp_whole(worker_address: int, query: Any, count: int) -> None:
    refiner = _worker_at(worker_address).refiner
    set_query(refiner.probe, address(query), LENGTH)
    aim(refiner.probe, LENGTH, LENGTH)
    focus(refiner.quantizer, refiner.probe, 1.0)
    for lane in range(LANES):
        refiner.group.sources[lane] = refiner.idle_slot
    for _ in range(count):
        refiner.poller.spent = 0
        warp_lanes(refiner.group, 0, LENGTH // STRIP, int(FAR), 1, refiner.poller)


@kernel
def _scan_summaries(worker_address: int, memory: Any) -> None:
    query = _worker_at(worker_address).query
    for at in range(address(memory), address(memory) + len(memory), _BLOCK_BYTES):
        rows(query.weights, BLOCK_ROWS, BLOCK_ROWS)[0] = bound_coarse(query, at, False, at + 8 * _BLOCK_BYTES)


def cases(bench: Bench) -> Iterator[Result]:
    if not bench.wants("hardware"):
        return
    worker, query, count = new_worker(LENGTH, LENGTH, 1), datasets.walks(1, LENGTH)[0], 20_000
    worker.refiner.probe.radius = RADIUS
    registers = np.arange(_CHAIN_ITEMS + LANES, dtype=np.uint16)
    ours = timed(lambda: _warp_whole(worker.address, query, count), 4).value
    peak = timed(lambda: _bare_cells(registers, count * CELLS), 4).value
    note = f"{count * CELLS * LANES / ours / 1e9:.1f} billion cells a second"
    yield Result("DTW in lanes, never abandoned", Measure(ours), "its bare instructions", Measure(peak), note)

    memory = aligned_zeros((512 << 20,), np.uint8)
    memory[:] = 1
    worker.query.point(layout=np.array(layout_of(LENGTH, LENGTH, 1)))
    worker.query.allocate(weights=2 * BLOCK_ROWS)
    ours = timed(lambda: _scan_summaries(worker.address, memory), 4).value
    peak = timed(memory.max, 4).value
    note = f"{len(memory) / ours / 1e9:.1f} GB a second"
    yield Result("LB_PAA on 512 MB of summaries", Measure(ours), "numpy's max of them", Measure(peak), note)
