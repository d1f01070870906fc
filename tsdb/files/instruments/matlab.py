"""MATLAB's files: by `scipy` up to version 7, and as HDF5 from 7.3."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io

from tsdb.files.instruments import hdf5
from tsdb.files.instruments.arrays import Array, Arrays
from tsdb.files.source import Source


def opened(source: Source) -> Arrays:
    if scipy.io.matlab.matfile_version(str(source.path))[0] == 2:
        return hdf5.opened(source)
    variables = scipy.io.loadmat(str(source.path), simplify_cells=True)
    found = dict(
        leaf for name, value in variables.items() if name[:2] != "__" for leaf in _leaves(name, value)
    )
    arrays = [Array(name, value) for name, value in found.items() if _holds_numbers(value)]
    return Arrays(arrays, {name: value for name, value in found.items() if np.isscalar(value)})


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What lies within structures and cells, by its path."""
    if isinstance(value, dict):
        items: Any = value.items()
    elif isinstance(value, list) or (type(value) is np.ndarray and value.dtype == object):
        items = enumerate(value, 1)
    else:
        yield name, value
        return
    for key, item in items:
        yield from _leaves(f"{name}/{key}", item)


def _holds_numbers(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "fiub" and value.size > 1
