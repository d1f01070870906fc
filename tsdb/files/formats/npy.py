"""numpy's .npy files."""

from collections.abc import Iterator

import numpy as np

from tsdb.files.parsing.records import filled
from tsdb.files.source import NewRows, Source
from tsdb.series import unpadded


def read_npy(source: Source) -> Iterator[NewRows]:
    try:
        array: np.ndarray = np.lib.format.open_memmap(source.path, mode="r")
    except (ValueError, EOFError) as error:
        raise source.error(f"not a whole .npy file of numbers ({error})") from None
    return rows_of(source, array)


def rows_of(source: Source, array: np.ndarray) -> Iterator[NewRows]:
    """One series (length,), or many as (rows, length) or (rows, length, channels), padded with NaN."""
    if not 1 <= array.ndim <= 3 or not array.size or array.dtype.kind not in "fiub":
        raise source.error(
            f"series need real numbers on 1 to 3 axes, not {array.dtype} of shape {array.shape}"
        )
    channels = source.options.channels
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == (channels or 1)):
        array = array[None]
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.shape[2] != channels == array.shape[1]:
        array = array.transpose(0, 2, 1)
    elif channels is None and array.shape[2] > array.shape[1]:
        raise source.error(
            f"its shape {array.shape} could have the channels second or last; "
            f"pass --channels {array.shape[1]} or --channels {array.shape[2]}"
        )
    yield NewRows([_filled(source, series) for series in array] if source.options.fill else array)


def _filled(source: Source, series: np.ndarray) -> np.ndarray:
    missing = np.isnan(series)
    return series if not missing.any() or missing.all(axis=0).any() else filled(source, unpadded(series))
