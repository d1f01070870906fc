"""What a query finds: its nearest rows, and its matches within long ones."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tsdb.checks import whole
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.cursor import Parameters
from tsdb.errors import DataError
from tsdb.plot.axis import Axis
from tsdb.plot.canvas import (
    FAINT,
    FOUND,
    MOST_CHANNELS,
    MOST_PANELS,
    QUERY,
    fitted,
    legend,
    panels,
    picture,
    trace,
)
from tsdb.plot.source import Source, select
from tsdb.plot.windows import CloseUp, Window, windows_figure
from tsdb.series import Series, as_series

_WARPING_LINES = 70


@picture
def neighbors(
    con: Connection,
    query: Any,
    k: int = 4,
    collection: str | None = None,
    band: int | str | None = None,
    among: Any = None,
    *,
    parameters: Parameters = (),
    title: str | None = None,
) -> Figure:
    """The query above each of its nearest rows, with lines between the points that DTW pairs.

    `query` is a series, SQL that gives one, or the id of a row, which is then not its own neighbour.
    """
    source, k = Source(con, collection, band), whole(k, "k", 1, MOST_PANELS)
    query, own_id = source.query(query, parameters)
    nearest = source.search("dtw_knn", "id, distance", query=query, k=k + 1, among=among)
    if not (nearest := [row for row in nearest if row[0] != own_id][:k]):
        raise DataError(f"{source.name} has no other rows")

    query, channels = source.compared(query), min(source.settings.channels, MOST_CHANNELS)
    columns = channels if channels > 1 else min(len(nearest), 2)
    width = 4.5 if columns < 3 else 3
    figure, drawn = panels(title, len(nearest) * channels, columns, width, 2.3)
    for at, (id, distance) in enumerate(nearest):
        row, axis = source.compared(source.row(id)), source.axis(id)
        path = np.array(
            select(con, "SELECT i, j FROM dtw_path(?, ?, ?)", [query, row, source.band]).fetchall()
        )
        measured = f", distance {distance:.3g}"
        for channel, axes in enumerate(drawn[at * channels : (at + 1) * channels]):
            handles = _draw_warping(axes, query[:, [channel]], row[:, [channel]], path, axis)
            axes.set_title(
                f"channel {channel}" if channel else fitted(source.title(id), width - 1) + measured
            )
            axis.mark(axes, 5)
    legend(figure, dict(zip(["query (raised)", "neighbour"], handles)), source.normalized)
    return figure


def _draw_warping(axes: Axes, upper: Series, lower: Series, path: Any, axis: Axis) -> tuple[Line2D, Line2D]:
    upper = upper + (lower.max() - upper.min()) * 0.9 + (np.ptp(upper) == 0)
    handles = trace(axes, upper, axis, color=QUERY), trace(axes, lower, axis, color=FOUND)
    i, j = path[:: math.ceil(len(path) / _WARPING_LINES)].T
    ends = [
        np.c_[axes.convert_xunits(axis.places(at)), series[at]] for at, series in ((i, upper), (j, lower))
    ]
    axes.add_collection(LineCollection(list(np.stack(ends, axis=1)), colors=FAINT, linewidths=0.5, zorder=1))
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    return handles


@picture
def matches(
    con: Connection,
    query: Any,
    k: int = 4,
    collection: str | None = None,
    band: int | str | None = None,
    among: Any = None,
    *,
    max_distance: float | None = None,
    overlap: float | None = None,
    since: Any = None,
    until: Any = None,
    stretch: float | None = None,
    max_scale: float | None = None,
    max_shift: float | None = None,
    parameters: Parameters = (),
    title: str | None = None,
) -> Figure:
    """What `dtw_find` finds with these arguments: marked in its rows, and close up over the query.

    `query` is a series, SQL that gives one, or the id of a row.
    """
    source, k = Source(con, collection, band), whole(k, "k", 1, MOST_PANELS)
    query, _ = source.query(query, parameters)
    limits = {"max_distance": max_distance, "max_scale": max_scale, "max_shift": max_shift}
    limits |= {"among": among, "since": since, "until": until}
    found = source.search(
        "dtw_find",
        "id, start, distance, excerpt",
        query=query,
        k=k,
        overlap=overlap,
        stretch=stretch,
        **limits,
    )
    if not found and any(limit is not None for limit in limits.values()):
        raise DataError(f"no window of {source.name} is within the limits given")
    if not found:
        raise DataError(f"no row of {source.name} is as long as the query")
    close_ups = [
        CloseUp(Window(rank, id, start, as_series(excerpt)), distance, query)
        for rank, (id, start, distance, excerpt) in enumerate(found, 1)
    ]
    return windows_figure(source, close_ups, ("query", "match"), title)
