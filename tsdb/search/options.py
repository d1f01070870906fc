"""What a search is asked for, besides its query."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band


class Clause(NamedTuple):
    """A condition on a collection's rows table."""

    sql: str
    values: tuple[Any, ...]


class Filter(NamedTuple):
    """Rows that the caller will discard, and that a search may therefore leave out."""

    passing: Clause
    failing: Clause | None  # Its opposite, if that is likely to have fewer rows.
    columns: tuple[str, ...]  # Those that it reads, quoted.
    is_indexed: bool  # Whether an index finds the rows that fail, or without `failing` those that pass.
    is_stable: bool  # Whether only a write can change which rows pass. A PRAGMA changes LIKE.
    looks: int  # How many searches the caller has made, and found too few rows.


class SearchOptions(NamedTuple):
    band: Band
    k: int | None = None  # None for every match.
    max_distance: float = math.inf
    among: NDArray[np.int64] | None = None  # The sorted, distinct ids of the only candidates.
    scan: bool = False  # Use neither the tree nor the summaries.
    filter: Filter | None = None
