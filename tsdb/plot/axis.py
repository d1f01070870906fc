"""Where a series' points go along the horizontal axis, and which of a long one's are drawn."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import NDArray

from tsdb.clock import Clock
from tsdb.series import Series

MOST_POINTS = 4000

Outline = tuple[NDArray[np.intp], Series]  # Positions, and one channel's values there.


class Axis(NamedTuple):
    """A series' first point is position `start` of a row, which may have a clock."""

    clock: Clock | None = None
    start: int = 0
    unit: float = 1  # With no clock, how far apart the points are.

    def starting_at(self, position: int) -> "Axis":
        return self._replace(start=position)

    def places(self, positions: Any) -> Any:
        if not self.clock:
            return (self.start + positions) * self.unit
        whole = self.start + np.floor(positions).astype(np.int64)
        before, after = self.clock.moments(whole), self.clock.moments(whole + 1)
        return (before + (positions % 1 * (after - before)).astype(np.int64)).astype("datetime64[us]")

    def origin_text(self) -> str:
        """With no more decimals than tell one point's time from the next."""
        if not self.clock:
            return f"from {self.start:,}"
        decimals = 0 if self.clock.step >= 1 else 3 if self.clock.step >= 1e-3 else 6
        seconds, _, fraction = self.clock.text(self.start).partition(".")
        return f"{seconds}.{fraction[:decimals]}".rstrip(".")

    def mark(self, axes: Axes, ticks: int) -> None:
        """Give the panel so many ticks at most. Call it once the panel has been drawn in."""
        if self.clock:
            locator = _FewDates(ticks)
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        else:
            axes.locator_params("x", nbins=ticks, integer=self.unit == 1)
            axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 12))


class _FewDates(AutoDateLocator):
    """matplotlib's own limit is rough, and a low one leaves some spans with no interval that fits."""

    def __init__(self, most: int) -> None:
        super().__init__(minticks=2, maxticks=most + 3)
        self._most = most

    def __call__(self) -> Any:
        assert self.axis
        low, high = self.axis.get_view_interval()
        ticks = [tick for tick in super().__call__() if low <= tick <= high]
        return ticks[:: -(-len(ticks) // self._most) or 1]


def thinned(values: Series, most: int = MOST_POINTS) -> Outline:
    """A long channel keeps the least and greatest of each stretch, and so its spikes."""
    if len(values) <= most:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), most // 2, endpoint=False).astype(np.intp)
    extremes = np.c_[np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)]
    return starts.repeat(2), extremes.ravel()
