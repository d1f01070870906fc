"""What every warping path pays near its ends, where it is far less free than an envelope allows.

A cell's *excess* is its cost less its row's LB_Keogh term. So the least excess of any path out of a
corner adds to LB_Keogh, or to LB_PAA. LB_Improved's further terms are excesses too, one for each
column, so those of the corner's columns cannot be added as well.
"""

from typing import Any

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.vectors import Vector, minimum


@routine(forceinline=True)
def least_way_out(cells: Any, side: int) -> Vector:
    """The least sum along a path from cells[0] to a far edge of their square. Overwrites them."""
    for i in range(1, side):
        cells[i] += cells[i - 1]
    least = cells[side - 1]
    for j in range(side, side * side, side):
        left = cells[j] = cells[j] + cells[j - side]
        for i in range(1, side):
            left = cells[j + i] = cells[j + i] + minimum(
                minimum(cells[j + i - side - 1], cells[j + i - side]), left
            )
        least = minimum(least, left)
    for i in range(side * side - side, side * side - 1):
        least = minimum(least, cells[i])
    return least
