"""The search over pages, compiled for SBD."""

from typing import Annotated, Any

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import Struct, struct, struct_at
from tsdb.kernels.knn import shifting
from tsdb.kernels.knn.search import take_part
from tsdb.kernels.knn.shift_cones import ShiftSummary, new_shift_summary
from tsdb.kernels.knn.shift_refiner import ShiftRefiner, new_shift_refiner
from tsdb.kernels.knn.worker import Worker, equipped


@struct
class ShiftWorker(Struct):
    __annotations__ = Worker.__annotations__ | {
        "measure": Annotated[Any, shifting],
        "refiner": ShiftRefiner,
        "query": ShiftSummary,
    }


_worker_at = struct_at(ShiftWorker)


def new_shift_worker(size: int, channels: int) -> Worker:
    """For queries and rows of exactly `size` points."""
    refiner = new_shift_refiner(size, channels)
    return equipped(ShiftWorker(refiner=refiner, query=new_shift_summary(refiner.probe, shifting.MEANS_ROOM)))


@kernel
def search_shifts(worker_address: int, role: int) -> None:
    take_part(_worker_at(worker_address), role)
