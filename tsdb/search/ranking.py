"""The order of matches: by distance, and then by id."""

import numpy as np
from numpy.typing import NDArray

Matches = tuple[NDArray[np.int64], NDArray[np.float64]]


def ranked(ids: NDArray[np.int64], distances: NDArray[np.float64]) -> Matches:
    """Sorted copies of one query's matches, or of each row of a batch's."""
    order = np.lexsort((ids, distances))
    at = order if ids.ndim == 1 else (np.arange(len(ids))[:, None], order)
    return ids[at], distances[at]
