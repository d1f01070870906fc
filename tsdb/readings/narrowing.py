"""Whether float32 will do for a file's values."""

import numpy as np

from tsdb.errors import DataError
from tsdb.series import Series

_VALUES_AT_ONCE = 1 << 18


def check_narrowing(series: Series) -> None:
    """Refuse a series, or an array of them, that varies mostly in digits that float32 does not have."""
    if series.dtype.itemsize <= 2 or series.dtype == np.float32 or not series.size:
        return
    rows = series.reshape(-1, *series.shape[-2:])
    at_once = max(_VALUES_AT_ONCE // rows[0].size, 1)
    for start in range(0, len(rows), at_once):
        for first in range(0, rows.shape[1], _VALUES_AT_ONCE):
            _check(rows[start : start + at_once, first : first + _VALUES_AT_ONCE])


def _check(rows: Series) -> None:
    with np.errstate(over="ignore"):
        narrow = rows.astype(np.float32)
    if not (is_flat := narrow[:, 1:] == narrow[:, :-1]).any():
        return
    # A change that is nothing beside the range, as in the tail of a pulse, does not count.
    rows = rows.astype(np.float64, copy=False)
    low, high = np.fmin.reduce(rows, axis=1, keepdims=True), np.fmax.reduce(rows, axis=1, keepdims=True)
    changes = np.abs(np.diff(rows, axis=1)) > np.finfo(np.float32).eps * (high - low)
    lost = (changes & is_flat & np.isfinite(narrow[:, 1:])).sum(axis=1)
    for row, channel in np.argwhere((lost > 1) & (2 * lost > changes.sum(axis=1)))[:1]:
        raise DataError(
            f"float32 would flatten the values from {low[row, 0, channel]} to {high[row, 0, channel]}, as "
            "most of their changes are finer than it can hold; use the dtype float64"
        )
