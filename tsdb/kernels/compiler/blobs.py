"""Python's bytes as an argument, which saves making an array of them for each row of a statement."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def blob_address(_: Any, blob: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(blob)(context, builder, values[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.intp))

    return types.intp(blob), emit
