"""Batches of series as Python users hold them: arrays, memory maps, padded arrays, columns and lists."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError
from tsdb.series import MAX_MAGNITUDE, Series, as_floats, as_series, unpadded
from tsdb.store.collection import Ids
from tsdb.store.definition import Settings
from tsdb.store.parts.sources import Sources
from tsdb.store.writing.runs import RUN_BYTES, RUN_ROWS

Checked = TypeVar("Checked")

_MOST_NAMED = 5
_COPIED_BYTES = 128 << 20  # How much is converted at a time, where a batch cannot be read in place.
_CHECKED_BYTES = 4 << 20


class CheckedRun(NamedTuple):
    """Consecutive rows of a batch, checked, and in the collection's type."""

    start: int
    lengths: Ids
    addresses: Ids
    owner: object

    def sources(self, ids: Ids, chosen: Any) -> Sources:
        return Sources(ids, self.lengths[chosen], self.addresses[chosen], self.owner)


def as_batch(batch: Any, settings: Settings, name: str) -> NDArray[Any] | Sequence[Any]:
    """A (rows, length, channels) array of numbers, or else a sequence of series. Nothing is copied yet."""
    if hasattr(batch, "to_list"):
        batch = batch.to_list()
        if batch and all(isinstance(cell, int | float) for cell in batch):
            raise DataError(f"{name} must hold series, not numbers; put a single series in a list")
    elif not isinstance(batch, np.ndarray) and hasattr(batch, "__array__"):
        batch = np.asarray(batch)
    if isinstance(batch, str | bytes) or not hasattr(batch, "__iter__") or getattr(batch, "ndim", 1) == 0:
        raise DataError(f"{name} must be an array or a list of series, not {type(batch).__name__}")
    if not isinstance(batch, np.ndarray) or (batch.dtype == object and batch.ndim == 1) or not len(batch):
        return list(batch)
    if batch.ndim not in (2, 3):
        raise DataError(
            f"{name} must have the shape (rows, length) or (rows, length, channels), not {batch.shape}"
            + "; put a single series in a list" * (batch.ndim == 1)
        )
    shape = (batch.shape[1], batch.shape[2] if batch.ndim == 3 else 1)
    if batch.ndim == 3 and shape[1] != settings.channels == shape[0]:
        raise DataError(
            f"{name} has the shape {batch.shape}, which looks like aeon's (rows, channels, length) order; "
            f"tsdb takes (rows, length, channels), so pass {name}.swapaxes(1, 2)"
        )
    settings.check_channels(shape, f"each row of {name}")
    if not shape[0]:
        raise DataError(f"the rows of {name} are empty")
    return batch


def checked_queries(batch: Any, settings: Settings, name: str = "queries") -> NDArray[Any] | list[Series]:
    batch = as_batch(batch, settings, name)
    if isinstance(batch, np.ndarray):
        batch = as_floats(batch, name)
        if _is_clean(batch):
            return batch.reshape(len(batch), -1, settings.channels)
        batch = list(map(unpadded, batch))
    each = "query" if name == "queries" else "series"
    return [as_series(query, f"{each} {number}") for number, query in enumerate(batch)]


class Faults:
    """What is wrong with a batch's rows, so that one error can name several."""

    def __init__(self, ids: Ids | None) -> None:
        self._ids = ids
        self.found: list[str] = []

    def check(self, check: Callable[[Any, str], Checked], value: Any, number: int) -> Checked | None:
        what = f"row {number} of the batch" if self._ids is None else f"the row with id {self._ids[number]}"
        try:
            return check(value, what)
        except DataError as error:
            if len(self.found) == _MOST_NAMED:
                raise DataError("; ".join([*self.found, "and more"])) from None
            self.found.append(str(error))
            return None

    def report(self) -> None:
        if self.found:
            raise DataError("; ".join(self.found))


def checked_runs(
    batch: NDArray[Any] | Sequence[Any], settings: Settings, faults: Faults
) -> Iterator[CheckedRun]:
    """After a fault it yields no more, and only looks for others."""
    runs: Any = _array_runs if isinstance(batch, np.ndarray) else _list_runs
    yield from (run for run in runs(batch, settings, faults) if not faults.found)
    faults.report()


def _is_clean(values: NDArray[Any]) -> bool:
    return float(values.min()) >= -MAX_MAGNITUDE and float(values.max()) <= MAX_MAGNITUDE


def _checked_row(settings: Settings, row: Any, what: str) -> Series:
    values = settings.conform(row, what)
    settings.check_length(len(values), what)
    return values


def _array_runs(batch: NDArray[Any], settings: Settings, faults: Faults) -> Iterator[CheckedRun]:
    length, row_bytes = batch.shape[1], batch.shape[1] * settings.step_bytes
    in_place = batch.dtype == settings.dtype and batch.flags.c_contiguous and not np.ma.is_masked(batch)
    rows = max(1, min(RUN_ROWS, (RUN_BYTES if in_place else _COPIED_BYTES) // row_bytes))
    for start in range(0, len(batch), rows):
        given = as_floats(batch[start : start + rows], "X")
        with np.errstate(over="ignore"):  # What overflows is named below.
            values = np.ascontiguousarray(given, settings.dtype)
        lengths, at_once = np.full(len(values), length, np.int64), max(1, _CHECKED_BYTES // row_bytes)
        for first in range(0, len(values), at_once):
            if not _is_clean(values[first : first + at_once]) or settings.length not in (None, length):
                for at in range(first, min(first + at_once, len(values))):
                    row = faults.check(partial(_checked_row, settings), unpadded(given[at]), start + at)
                    lengths[at] = 0 if row is None else len(row)
        yield CheckedRun(start, lengths, values.ctypes.data + np.arange(len(values)) * row_bytes, values)


def _list_runs(batch: Sequence[Any], settings: Settings, faults: Faults) -> Iterator[CheckedRun]:
    arrays: list[Series] = []
    size, check = 0, partial(_checked_row, settings)
    for number, row in enumerate(batch):
        if (checked := faults.check(check, row, number)) is None or faults.found:
            continue
        arrays.append(checked)
        size += arrays[-1].nbytes + 256  # With what Python spends on each.
        if size >= _COPIED_BYTES or number == len(batch) - 1:
            lengths = np.array(list(map(len, arrays)), np.int64)
            joined = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            addresses = joined.ctypes.data + (lengths.cumsum() - lengths) * settings.step_bytes
            yield CheckedRun(number + 1 - len(arrays), lengths, addresses, joined)
            arrays, size = [], 0
