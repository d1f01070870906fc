"""Series by address, so that arrays, memory maps, BLOBs and pages are all read in place."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from tsdb.series import Series
from tsdb.store.definition import Settings
from tsdb.store.parts.listing import Ids


class Sources(NamedTuple):
    """Series of a collection's type and channels. `owner` keeps their memory alive."""

    ids: Ids
    lengths: Ids
    addresses: Ids
    owner: object = None
    narrow: Any = None  # Which of them are, if any may be.

    def take(self, chosen: Any) -> "Sources":
        narrow = None if self.narrow is None else self.narrow[chosen]
        return Sources(self.ids[chosen], self.lengths[chosen], self.addresses[chosen], self.owner, narrow)

    def array(self, at: int, channels: int, dtype: str) -> Series:
        """One that is not narrow."""
        size = int(self.lengths[at]) * channels * np.dtype(dtype).itemsize
        memory = (ctypes.c_char * size).from_address(int(self.addresses[at]))
        return np.frombuffer(memoryview(memory), dtype).reshape(-1, channels)

    def codecs(self, settings: Settings) -> Ids:
        return codec_addresses(
            settings, np.zeros(len(self.ids), bool) if self.narrow is None else self.narrow
        )

    def copy_to(self, values: Any, rows: Ids, settings: Settings) -> None:
        """Fill some rows of a (rows, length, channels) array. Each series must be known to be that long."""
        self.copy_into(values, rows * values.shape[1], settings)

    def copy_into(self, values: Any, starts: Ids, settings: Settings) -> None:
        """Write each series so many points into a contiguous array, which must have room for it."""
        from tsdb.kernels.pages.records import copy_series

        targets = values.ctypes.data + starts * settings.step_bytes
        counts = self.lengths * settings.channels
        copy_series(self.addresses, self.codecs(settings), counts, settings.itemsize, targets)


def codec_addresses(settings: Settings, narrow: Any) -> Ids:
    """For kernels: how to read each of some series, given which are narrow."""
    from tsdb.kernels.codec import codec_of  # It loads numba, which reading a database does not need.

    return np.where(
        narrow, codec_of(settings.dtype, settings.channels).address, codec_of(settings.dtype).address
    )
