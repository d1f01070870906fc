"""The series that a query returns."""

import re
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tsdb.clock import Clock
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.cursor import Parameters
from tsdb.dbapi.display import shown
from tsdb.dbapi.internal import find_collection
from tsdb.errors import DataError
from tsdb.plot.axis import Axis, thinned
from tsdb.plot.canvas import MOST_CHANNELS, MOST_LABELS, fitted, panels, picture
from tsdb.plot.source import select
from tsdb.series import Series, as_series
from tsdb.sqltext import quote_name
from tsdb.times import MICROSECONDS, parse_time

_MOST_LINES = 2000
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1, "milliseconds": 1e-3}


class _Line(NamedTuple):
    label: str
    values: Series
    axis: Axis


@picture
def series(con: Connection, sql: str, parameters: Parameters = (), *, title: str | None = None) -> Figure:
    """Each series that a query returns, coloured by its other columns. A collection's name gives its rows.

    `first_time` and `step` put a row on a time axis, and so do an excerpt's `start_time` and `stop_time`.
    """
    lines, axis_name = _lines(con, _statement(con, sql), parameters)
    longest, channels = map(max, zip(*(line.values.shape for line in lines)))
    figure, drawn = panels(title, min(channels, MOST_CHANNELS), 1, 9, 4 if channels == 1 else 1.7)
    labels = list(dict.fromkeys(line.label for line in lines))
    handles = {}
    for count, (label, values, axis) in enumerate(lines):
        style: Any = {
            "color": f"C{(labels.index(label) if label else count) % 10}",
            "alpha": 0.9 if len(lines) < 20 else 0.4,
            "linewidth": 1.3 if longest < 1000 else 0.7,
        }
        for axes, (positions, kept) in zip(drawn, map(thinned, values.T)):
            (handles[label],) = axes.plot(axis.places(positions), kept, **style)
    for channel, axes in enumerate(drawn):
        axes.set_ylabel(f"channel {channel}" if channels > 1 else "value")
        lines[0].axis.mark(axes, 8)
        axes.set_xlim(drawn[0].get_xlim())
        axes.label_outer()
    hidden = f" (only {len(drawn)} of the {channels} channels are drawn)" * (channels > len(drawn))
    drawn[-1].set_xlabel(axis_name + hidden)
    if any(labels) and len(labels) <= MOST_LABELS:
        figure.legend(handles.values(), [fitted(label, 5) for label in handles], loc="outside right upper")
    return figure


def _statement(con: Connection, sql: str) -> str:
    if not select(con, "SELECT 1 FROM tsdb_collections WHERE name = ? COLLATE NOCASE", [sql]).fetchall():
        return sql
    names = ["series", *(column.name for column in find_collection(con, sql).columns)]
    return f"SELECT {', '.join(map(quote_name, names))} FROM main.{quote_name(sql)}"


def _lines(con: Connection, sql: str, parameters: Parameters) -> tuple[list[_Line], str]:
    """The lines, and the name of the axis that they lie along."""
    cursor = select(con, sql, parameters)
    names, rows = [column[0] for column in cursor.description or ()], cursor.fetchmany(_MOST_LINES + 1)
    cursor.close()
    if len(rows) > _MOST_LINES:
        raise DataError(f"the query returns more than {_MOST_LINES} rows; add a LIMIT")

    def columns_of(**types: Any) -> list[int]:
        """Their numbers, if they are all there and every row has these types in them."""
        found = {names.index(name): type for name, type in types.items() if name in names}
        sound = all(isinstance(row[at], type) for row in rows for at, type in found.items())
        return list(found) if sound and len(found) == len(types) else []

    clock, span = columns_of(first_time=str, step=int | float), columns_of(start_time=str, stop_time=str)
    lines = []
    for row in rows:
        cells = {at: value for at, value in enumerate(row) if value is not None}
        found = {at: as_series(cells.pop(at), names[at]) for at in list(cells) if _is_series(cells[at])}
        labels = [f"{names[at]} {shown(value)}" for at, value in cells.items() if at not in clock + span[1:]]
        for at, values in found.items():
            axis = Axis(Clock.of(*(row[at] for at in clock))) if clock else Axis()
            if span and (names[at] == "excerpt" or not clock):
                start, stop = (parse_time(row[at]) for at in span)
                axis = Axis(Clock(start, (stop - start) / len(values) / MICROSECONDS))
            lines.append(_Line(", ".join([names[at]] * (len(found) > 1) + labels), values, axis))
    if not lines:
        raise DataError(
            f"the query returns no {'series: select one, or build it with ts_agg' if rows else 'rows'}"
        )
    if span and not clock and len(rows) > 1:
        return _overlaid(lines)
    return lines, "time" if clock or span else "position"


def _overlaid(excerpts: list[_Line]) -> tuple[list[_Line], str]:
    """Excerpts lie far apart in time, so each is drawn from its own start."""
    steps = [line.axis.clock.step for line in excerpts if line.axis.clock]
    seconds = max(len(line.values) * step for line, step in zip(excerpts, steps))
    unit = next((name for name, size in _UNITS.items() if seconds >= 3 * size), "milliseconds")
    lines = [line._replace(axis=Axis(unit=step / _UNITS[unit])) for line, step in zip(excerpts, steps)]
    return lines, f"{unit} from the start"


def _is_series(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        isinstance(value, str) and bool(re.fullmatch(r"\[[-+\d\s.,eE\[\]]+\]", value))
    )
