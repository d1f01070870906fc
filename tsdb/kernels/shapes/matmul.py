"""A matrix product for worker threads.

BLAS would start threads of its own, and round a row differently according to its neighbours.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.jit import kernel


def product(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.float64]:
    result = np.zeros((len(left), right.shape[1]))
    _add_product(np.require(left, np.float64, ["C", "W"]), np.require(right, np.float64, ["C", "W"]), result)
    return result


@kernel
def _add_product(left: Any, right: Any, result: Any) -> None:
    for row in range(len(left)):
        for inner in range(len(right)):
            factor = left[row, inner]
            for column in range(right.shape[1]):
                result[row, column] += factor * right[inner, column]
