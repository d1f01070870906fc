"""What is unusual in long rows, and what repeats."""

from typing import Any

from matplotlib.figure import Figure

from tsdb.checks import whole
from tsdb.dbapi.connection import Connection
from tsdb.errors import DataError
from tsdb.plot.canvas import MOST_PANELS, QUERY, picture
from tsdb.plot.source import Source
from tsdb.plot.windows import CloseUp, Window, windows_figure


@picture
def discords(
    con: Connection,
    length: int | None = None,
    k: int = 4,
    collection: str | None = None,
    band: int | str | None = None,
    among: Any = None,
    *,
    since: Any = None,
    until: Any = None,
    min_deviation: float | None = None,
    normal_until: Any = None,
    title: str | None = None,
) -> Figure:
    """What `dtw_discords` finds with these arguments: marked in its rows, and close up over its neighbour."""
    source = Source(con, collection, band)
    close_ups, _ = _pairs(
        source, "dtw_discords", length, k, among=among, since=since, until=until,
        min_deviation=min_deviation, normal_until=normal_until,
    )  # fmt: skip
    return windows_figure(source, close_ups, ("nearest neighbour", "discord"), title)


@picture
def motifs(
    con: Connection,
    length: int,
    k: int = 4,
    collection: str | None = None,
    band: int | str | None = None,
    among: Any = None,
    *,
    since: Any = None,
    until: Any = None,
    min_deviation: float | None = None,
    title: str | None = None,
) -> Figure:
    """What `dtw_motifs` finds with these arguments: each pair marked in its rows, and close up together."""
    source = Source(con, collection, band)
    close_ups, later = _pairs(
        source, "dtw_motifs", length, k, among=among, since=since, until=until, min_deviation=min_deviation
    )
    return windows_figure(source, close_ups, ("its repeat", "motif"), title, later)


def _pairs(
    source: Source, function: str, length: int | None, k: int, **arguments: Any
) -> tuple[list[CloseUp], list[Window]]:
    """The windows that a function gives, and their neighbours."""
    columns, k = "id, start, stop, distance, neighbor_id, neighbor_start", whole(k, "k", 1, MOST_PANELS)
    if not (found := source.search(function, columns, length=length, k=k, **arguments)):
        limited = any(argument is not None for argument in arguments.values())
        raise DataError(
            f"{source.name} has no two windows to compare{' within the limits given' * limited}; "
            "try a shorter length"
        )
    close_ups, neighbors = [], []
    for rank, (id, start, stop, distance, other_id, other_start) in enumerate(found, 1):
        other = source.excerpt(other_id, other_start, other_start + stop - start)
        close_ups.append(CloseUp(Window(rank, id, start, source.excerpt(id, start, stop)), distance, other))
        neighbors.append(Window(rank, other_id, other_start, other, QUERY))
    return close_ups, neighbors
