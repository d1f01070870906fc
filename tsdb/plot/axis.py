"""Where a series' points go along the horizontal axis, and which of a long one's are drawn."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import NDArray

from tsdb.series import Series
from tsdb.times import MICROSECONDS, format_time, parse_time

MOST_POINTS = 4000

Outline = tuple[NDArray[np.intp], Series]  # Positions, and one channel's values there.


class Axis(NamedTuple):
    """Point p goes at `origin + p * step`. If timed, that is in microseconds since 1970."""

    origin: int = 0
    step: float = 1
    timed: bool = False

    @classmethod
    def of_times(cls, first_time: str, seconds: float) -> "Axis":
        return cls(parse_time(first_time, "first_time"), seconds * MICROSECONDS, True)

    def starting_at(self, position: int) -> "Axis":
        return self._replace(origin=self.origin + round(position * self.step))

    def places(self, positions: Any) -> Any:
        if not self.timed:
            return self.origin + positions * self.step
        return (self.origin + np.rint(positions * self.step).astype(np.int64)).astype("datetime64[us]")

    def origin_text(self) -> str:
        """With no more decimals than tell one point's time from the next."""
        if not self.timed:
            return f"from {self.origin:,}"
        decimals = 0 if self.step >= MICROSECONDS else 3 if self.step >= MICROSECONDS / 1000 else 6
        seconds, _, fraction = format_time(self.origin).partition(".")
        return f"{seconds}.{fraction[:decimals]}".rstrip(".")

    def mark(self, axes: Axes, ticks: int) -> None:
        """Give the panel about so many ticks at most. Call it once the panel has been drawn in."""
        if self.timed:
            locator = AutoDateLocator(minticks=2, maxticks=ticks + 1)
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        else:
            axes.locator_params("x", nbins=ticks - 1)
            axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 12))


def thinned(values: Series, most: int = MOST_POINTS) -> Outline:
    """A long channel keeps the least and greatest of each stretch, and so its spikes."""
    if len(values) <= most:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), most // 2, endpoint=False).astype(np.intp)
    extremes = np.c_[np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)]
    return starts.repeat(2), extremes.ravel()
