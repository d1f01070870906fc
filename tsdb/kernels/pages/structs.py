"""The parts of a page (see format.py) as kernels see them, whether they write it or search it."""

import numpy as np

from tsdb.kernels.codec import Codec
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Bytes, Struct, pointer, struct, struct_at
from tsdb.kernels.pages import format


@struct
class PageLayout(Struct):
    """A `PageSizes`, field for field."""

    __annotations__ = dict.fromkeys(format.PageSizes._fields, int)


@struct
class Plan(Struct):
    """A `PagePlan`, field for field, and how to read the page's values."""

    __annotations__ = {**dict.fromkeys(format.PagePlan._fields, int), "codec": Codec}


@struct
class RecordHeader(Struct):
    id: int
    length: int


@struct
class Scale(Struct):
    """For one channel of a page: the byte b stands for base + b * step."""

    base: float
    step: float


header_at, _scales_at = struct_at(RecordHeader), struct_at(Scale)


@routine(forceinline=True)
def outline_at(outline: int, channels: int) -> tuple[Scale, Bytes]:
    """Each channel's scale, and the box."""
    return _scales_at(outline), pointer(outline + channels * format.SCALE_BYTES, np.uint8)
