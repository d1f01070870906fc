"""Values as text in a table or a picture."""

from typing import Any

import numpy as np

from tsdb.extension.functions.values import sparkline

_SPARKLINE_WIDTH = 40
_CHANNELS_SHOWN = 4
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def shown(value: Any) -> str:
    """A value for people to read, on one line and with nothing that a terminal would act on."""
    if isinstance(value, np.ndarray):
        series = value.reshape(len(value), -1)
        channels = min(series.shape[1], _CHANNELS_SHOWN)
        size = "×".join(map(str, value.shape))
        return f"{sparkline(series[:, :channels], _SPARKLINE_WIDTH // channels)} ({size})"
    if isinstance(value, bytes):
        return f"({len(value)} bytes)"
    if isinstance(value, float) and abs(value) < 1e6:
        return f"{value:.7g}"
    return "NULL" if value is None else str(value).translate(_ESCAPES)
