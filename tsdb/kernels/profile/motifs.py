"""Each window's nearest later neighbour, if it is within a threshold."""

from typing import Any

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import Doubles, Ints, Shorts, Struct, atomic_add, struct, struct_at
from tsdb.kernels.compiler.vectors import minimum
from tsdb.kernels.dtw.refine import finish
from tsdb.kernels.profile.strip import UNKNOWN, Strip, window_address
from tsdb.kernels.windows.scan import Scanner, admit_windows, aim_at
from tsdb.kernels.windows.survey import Survey

_FIRST_SCAN = 256


@struct
class Pairing(Struct):
    """What the threads share."""

    strip: Strip
    survey: Survey
    allowed: Shorts  # A bit for each window that may still be in a motif.
    threshold: float
    distances: Doubles  # To each window's partner. If it has none, no neighbour is this near.
    partners: Ints
    taken: int  # Of the windows in hand.


_pairing_at, _scanner_at = struct_at(Pairing), struct_at(Scanner)


@kernel
def pair_up(pairing_address: int, scanner_address: int, positions: Any) -> None:
    """Take windows in turn, and find each one's partner."""
    pairing, scanner = _pairing_at(pairing_address), _scanner_at(scanner_address)
    strip, best = pairing.strip, scanner.refiner.best
    turn = atomic_add(pairing, "taken", 1)
    while turn < len(positions):
        position = positions[turn]
        best.count, best.threshold = 0, pairing.threshold
        aim_at(scanner, window_address(strip, position), pairing.survey)
        first, count = position + strip.size, _FIRST_SCAN
        while first < strip.windows:
            admit_windows(
                scanner, pairing.survey, first, minimum(first + count, strip.windows), pairing.allowed
            )
            first, count = first + count, 4 * count
            if best.threshold == 0:  # Nothing later can beat a copy, and there may be very many.
                finish(scanner.refiner)
                if best.count:
                    break
        finish(scanner.refiner)
        pairing.distances[position] = best.threshold
        pairing.partners[position] = best.starts[0] if best.count else UNKNOWN
        turn = atomic_add(pairing, "taken", 1)
