"""The layout for windows of long rows: each row with its windows marked, and under them the close-ups."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsdb.plot.axis import thinned
from tsdb.plot.canvas import FAINT, FOUND, QUERY, fitted, legend, new_figure, trace
from tsdb.plot.source import Source
from tsdb.series import Series

_WIDTH = 9
_MOST_COLUMNS = 4
_LETTERS_ACROSS = 100  # Of the captions above a row.


class Window(NamedTuple):
    rank: int
    id: int
    start: int
    values: Series  # Raw.
    color: str = FOUND


class CloseUp(NamedTuple):
    window: Window
    distance: float
    beside: Series  # What the window was compared with, raw.


def windows_figure(
    source: Source,
    close_ups: Sequence[CloseUp],
    names: tuple[str, str],
    title: str | None,
    also_marked: Sequence[Window] = (),
) -> Figure:
    """`names` are the legend's words for what the windows are drawn beside, and for the windows."""
    marked = [*(close_up.window for close_up in close_ups), *also_marked]
    ids = sorted({window.id for window in marked})
    columns = min(len(close_ups), _MOST_COLUMNS)
    rows = math.ceil(len(close_ups) / columns)
    figure = new_figure(title, _WIDTH, 1.6 * len(ids) + 2.1 * rows)
    grid = figure.add_gridspec(len(ids) + rows, columns)
    for at, id in enumerate(ids):
        _draw_row(figure.add_subplot(grid[at, :]), source, id, [w for w in marked if w.id == id])
    for at, (window, distance, beside) in enumerate(close_ups):
        axes = figure.add_subplot(grid[len(ids) + at // columns, at % columns])
        axis = source.axis(window.id).starting_at(window.start)
        handles = (
            trace(axes, source.compared(beside), axis, len(window.values), color=QUERY),
            trace(axes, source.compared(window.values), axis, color=FOUND),
        )
        lines = f"{window.rank}: distance {distance:.3g}", axis.origin_text()
        axes.set_title("\n".join(fitted(line, _WIDTH / columns) for line in lines))
        axis.mark(axes, 3 if columns > 2 else 5)
        axes.xaxis.offsetText.set_visible(False)  # The title has the date.
    legend(figure, dict(zip(names, handles)), source.normalized)
    return figure


def _draw_row(axes: Axes, source: Source, id: int, windows: list[Window]) -> None:
    axis = source.axis(id)
    positions, values = source.outline(id)
    length = positions[-1] + 1
    axes.plot(axis.places(positions), values, FAINT, linewidth=0.7)
    for window in windows:
        positions, values = thinned(window.values[:, 0])
        places = axis.places(window.start + positions)
        axes.plot(places, values, window.color)
        axes.axvspan(places[0], places[-1], color=window.color, alpha=0.12)
    for middle, ranks in _captions(windows, length):
        top = axes.get_xaxis_transform()
        axes.text(axis.places(middle), 1, ranks, transform=top, ha="center", va="top", weight="bold")
    axes.set_title(fitted(source.title(id), _WIDTH - 1) + ", channel 0" * (source.settings.channels > 1))
    axes.margins(y=0.22)
    axis.mark(axes, 10)


def _captions(windows: list[Window], length: int) -> list[tuple[float, str]]:
    """The windows' ranks and where they go. Those that would collide share a caption."""
    captions: list[tuple[float, str]] = []
    for middle, text in sorted((w.start + (len(w.values) - 1) / 2, str(w.rank)) for w in windows):
        while captions:
            last_middle, last_text = captions[-1]
            if (middle - last_middle) / length * _LETTERS_ACROSS > (len(last_text) + len(text)) / 2 + 1:
                break
            middle, text = (last_middle + middle) / 2, f"{captions.pop()[1]},{text}"
        captions.append((middle, text))
    return captions
