"""Lets Python stop a running kernel."""

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Callback, Struct, call_python, struct

_CYCLES_BETWEEN_POLLS = 1 << 24


@struct
class Poller(Struct):
    poll: Callback  # Raises to stop the work.
    spent: int  # Cycles since the last poll.


@routine(forceinline=True)
def spend(poller: Poller, cycles: int) -> None:
    """Count roughly so many processor cycles, and poll every few milliseconds."""
    poller.spent += cycles
    if poller.spent > _CYCLES_BETWEEN_POLLS:
        poller.spent = 0
        call_python(poller.poll, 0)
