"""From stored values to the float64 ones that are compared: stored * scale + offset."""

import functools
import math
from typing import Any

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Struct, address, copy_bytes, pointer, struct

FLOAT64, FLOAT32 = 1, 2
_KINDS = {np.dtype(np.float64): FLOAT64, np.dtype(np.float32): FLOAT32}


@struct
class Codec(Struct):
    """How to read the values at an address. Only `value_kind` says what they are."""

    value_kind: int
    size: int  # The bytes that each takes.
    scale: float
    offset: float


@functools.lru_cache(64)
def codec_of(dtype: Any, scale: float = 1.0, offset: float = 0.0) -> Codec:
    """It is shared, so leave it as it is. A type that `decode` cannot read is refused."""
    if (dtype := np.dtype(dtype)) not in _KINDS:
        raise TypeError(f"there is no codec for {dtype}")
    return Codec(value_kind=_KINDS[dtype], size=dtype.itemsize, scale=scale, offset=offset)


@routine(forceinline=True)
def is_plain(codec: Codec, kind: int) -> bool:
    """Whether the values are of this kind and stand for themselves, so that they can be read in place."""
    return codec.value_kind == kind and codec.scale == 1.0 and codec.offset == 0.0


@routine
def decode(codec: Codec, source: int, count: int, target: Any) -> None:
    """Write `count` values from an address to the float64 `target`. Plain ones keep their bits."""
    scale, shift = codec.scale, codec.offset
    if codec.value_kind == FLOAT32:
        singles = pointer(source, np.float32)
        for at in range(count):
            target[at] = singles[at]
    elif codec.value_kind == FLOAT64:
        copy_bytes(address(target), source, 8 * count)
    else:
        scale = math.nan
    if scale != 1.0 or shift != 0.0:
        for at in range(count):
            target[at] = target[at] * scale + shift
