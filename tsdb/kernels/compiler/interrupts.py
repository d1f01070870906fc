"""Lets Python stop a running kernel."""

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Struct, call_python, struct

_CYCLES_BETWEEN_POLLS = 1 << 24


@struct
class Pacer(Struct):
    poll: int  # The id() of a function that raises to stop the work.
    spent: int


@routine(forceinline=True)
def spend(pacer: Pacer, cycles: int) -> None:
    """Count roughly so many processor cycles, and poll every few milliseconds."""
    pacer.spent += cycles
    if pacer.spent > _CYCLES_BETWEEN_POLLS:
        pacer.spent = 0
        call_python(pacer.poll, 0)
