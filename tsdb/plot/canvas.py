"""What every picture shares: its figure, its style, and its panels."""

import functools
import io
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import in_session
from tsdb.extension.session import Session
from tsdb.plot.axis import Axis, thinned
from tsdb.series import Series

Arguments = ParamSpec("Arguments")

QUERY, FOUND, FAINT = "#1f5fa8", "#d9541e", "#9aa3ad"
MOST_CHANNELS = 6
MOST_LABELS = 10
MOST_PANELS = 24

_LETTERS_TO_AN_INCH = 12  # Of a title, in a panel that also has to hold its ticks.
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "axes.xmargin": 0.01,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # A $ in a user's label is only a $.
}


class InlineFigure(Figure):
    """Jupyter shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def picture(
    draw: Callable[Concatenate[Connection, Arguments], Figure],
) -> Callable[Concatenate[Connection, Arguments], Figure]:
    """Have a function draw in tsdb's style, and read the database as of one moment."""

    @functools.wraps(draw)
    def drawing(con: Connection, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        def work(session: Session) -> Figure:
            with session.store.snapshot(), matplotlib.rc_context(_STYLE):
                return draw(con, *arguments, **keywords)

        if not isinstance(con, Connection):
            raise TypeError(f"the first argument must be a tsdb connection, not {type(con).__name__}")
        return in_session(con, work)

    return drawing


def new_figure(title: str | None, width: float, height: float) -> Figure:
    figure = InlineFigure((max(width, 5), height + 0.4), dpi=110, layout="constrained")
    if title:
        figure.suptitle(title)
    return figure


def panels(
    title: str | None, count: int, columns: int, width: float, height: float
) -> tuple[Figure, list[Axes]]:
    """A figure with a grid of panels, each of this size in inches."""
    rows = math.ceil(count / columns)
    figure = new_figure(title, width * columns, height * rows)
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def fitted(text: str, inches: float) -> str:
    """Text cut to a panel's width, as the layout makes no room for a title."""
    most = int(inches * _LETTERS_TO_AN_INCH)
    return text if len(text) <= most else text[: most - 1] + "…"


def trace(axes: Axes, series: Series, axis: Axis | None = None, points: int = 0, **style: Any) -> Line2D:
    """Draw a series' channels in one style, spread over `points` positions if it is not to keep its own."""
    spread = (points - 1) / max(len(series) - 1, 1) if points else 1
    lines = [
        axes.plot((axis or Axis()).places(positions * spread), values, **style)[0]
        for positions, values in map(thinned, np.transpose(series)[:MOST_CHANNELS])
    ]
    return lines[0]


def legend(figure: Figure, named: dict[str, Any], normalized: bool) -> None:
    *labels, last = named
    labels.append(last + " (all z-normalised)" * normalized)
    figure.legend(named.values(), labels, loc="outside lower center", ncols=len(labels))
