"""What a search is asked for, besides its query."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band


class SearchOptions(NamedTuple):
    band: Band
    k: int | None = None  # None for every match.
    max_distance: float = math.inf
    among: NDArray[np.int64] | None = None  # The ids and the places of the only candidates, as two rows.
    scan: bool = False  # Use neither the tree nor the summaries.

    @property
    def among_ids(self) -> NDArray[np.int64] | None:
        if self.among is None:
            return None
        ids, _ = self.among
        return ids
