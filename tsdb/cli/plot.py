"""`tsdb plot`: the queries behind each picture."""

import re
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tsdb.cli.database import opened, parameters, value_of
from tsdb.cli.output import shown
from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import find_collection
from tsdb.errors import DataError, NotSupportedError, ProgrammingError
from tsdb.mining.kinds import GRAIL, KINDS, ModelKind
from tsdb.series import Series, as_series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection
from tsdb.store.definition import TIME_COLUMNS

_VIEWS = ("sql", "neighbors", "matches", "clusters", "projection")
_MOST_LINES = 2000
_MOST_PANELS = 24
_MEMBERS_SHOWN = 40


def plot(arguments: Namespace) -> None:
    views = [view for view in _VIEWS if getattr(arguments, view) is not None]
    if len(views) != 1:
        raise ProgrammingError(
            "plot needs exactly one of SQL, --neighbors, --matches, --clusters and --projection"
        )
    if Path(arguments.output).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ProgrammingError(f"{arguments.output} must end with .png, .svg or .pdf")
    if not 1 <= arguments.k <= _MOST_PANELS:
        raise ProgrammingError(f"-k must be from 1 to {_MOST_PANELS}, not {arguments.k}")
    if not find_spec("matplotlib"):
        raise NotSupportedError(
            "plotting needs matplotlib: pip install matplotlib, or install sqlite-tsdb[plot]"
        )
    from tsdb.cli import figures

    with opened(arguments.database, readonly=True) as con:
        con.execute("BEGIN")
        name, gather = {
            "sql": ("lines", _lines),
            "neighbors": ("neighbors", _neighbors),
            "matches": ("matches", _matches),
            "clusters": ("clusters", _clusters),
            "projection": ("projection", _projection),
        }[views[0]]
        data = gather(con, arguments)
    figures.save(getattr(figures, name), data, arguments.title, arguments.output)
    print(arguments.output)


def _lines(con: Connection, arguments: Namespace) -> list[tuple[str, Series, list[Any]]]:
    cursor = con.execute(arguments.sql, parameters(arguments.param))
    names, rows = [column[0] for column in cursor.description or ()], cursor.fetchmany(_MOST_LINES + 1)
    if len(rows) > _MOST_LINES:
        raise DataError(f"the query returns more than {_MOST_LINES} rows; add a LIMIT")
    timed = {"first_time", "step"} <= set(names) and all(
        isinstance(row[names.index("first_time")], str) and isinstance(row[names.index("step")], int | float)
        for row in rows
    )
    lines = []
    for row in rows:
        cells = {at: value for at, value in enumerate(row) if value is not None}
        timing = [cells.pop(names.index(name)) for name in ("first_time", "step")] if timed else []
        series = {at: as_series(cells.pop(at), names[at]) for at in list(cells) if _is_series(cells[at])}
        labels = [f"{names[at]} {shown(value)}" for at, value in cells.items()]
        lines += [(", ".join([names[at]] * (len(series) > 1) + labels), series[at], timing) for at in series]
    if not lines:
        raise DataError(
            f"the query returns no {'series: select one, or build it with ts_agg' if rows else 'rows'}"
        )
    return lines


def _neighbors(con: Connection, arguments: Namespace) -> tuple[Series, list[tuple[str, Series, Any]], bool]:
    search = _Search(con, arguments, arguments.neighbors)
    found = con.execute("SELECT id, distance FROM dtw_knn(?, ?, ?, ?)", search.arguments(extra=1)).fetchall()
    query, panels = search.compared(search.query), []
    for id, distance in [row for row in found if row[0] != search.own_id][: arguments.k]:
        series = search.compared(search.row(id))
        path = con.execute("SELECT i, j FROM dtw_path(?, ?, ?)", [query, series, search.band]).fetchall()
        panels.append((f"{search.title(id)}, distance {distance:.3g}", series, np.array(path)))
    if not panels:
        raise DataError(f"{search.collection.name} has no other rows")
    return query, panels, search.normalize != "none"


def _matches(con: Connection, arguments: Namespace) -> tuple[Series, list[Any], list[Any], bool]:
    search = _Search(con, arguments, arguments.matches)
    found = con.execute(
        "SELECT id, start, stop, distance, start_time, excerpt FROM dtw_find(?, ?, ?, ?)", search.arguments()
    ).fetchall()
    if not found:
        raise DataError(f"no row of {search.collection.name} is as long as the query")
    recordings = []
    for id in sorted({row[0] for row in found}):
        timing = ()
        if search.collection.settings.timed:
            timing = con.execute(f"SELECT first_time, step FROM {search.table} WHERE id = ?", [id]).fetchone()
        spans = [(rank, row[1], row[2]) for rank, row in enumerate(found, 1) if row[0] == id]
        recordings.append((search.title(id), search.row(id), timing, spans))
    excerpts = [
        (f"{rank}: {time or f'row {id} at {start}'}\ndistance {distance:.3g}", search.compared(excerpt))
        for rank, (id, start, _, distance, time, excerpt) in enumerate(found, 1)
    ]
    return search.compared(search.query), recordings, excerpts, search.normalize != "none"


def _clusters(con: Connection, arguments: Namespace) -> list[tuple[str, Series, list[Series]]]:
    kind, collection = _model(
        con, arguments.clusters, [kind.name for kind in KINDS.values() if kind.clusters]
    )
    model, table = quote_name(arguments.clusters), quote_name(collection.name)
    rows = np.array(con.execute(f"SELECT id, cluster FROM {model}").fetchall()).reshape(-1, 2)
    centroids = con.execute(
        f"SELECT cluster, centroid FROM {kind.name}_centroids(?)", [arguments.clusters]
    ).fetchall()
    if len(centroids) > 4 * _MOST_PANELS:
        raise DataError(f"{len(centroids)} clusters are too many to draw; the limit is {4 * _MOST_PANELS}")
    aligned = f"SELECT {kind.member_sql} FROM {table} WHERE id = :id"
    panels = []
    for cluster, centroid in centroids:
        ids = np.random.default_rng(0).permutation(rows[rows[:, 1] == cluster, 0])
        members = [
            as_series(con.execute(aligned, {"centroid": centroid, "id": id}).fetchone()[0])
            for id in ids[:_MEMBERS_SHOWN]
        ]
        panels.append((f"cluster {cluster}: {len(ids):,} series", as_series(centroid), members))
    return panels


def _projection(con: Connection, arguments: Namespace) -> tuple[Series, str, list[Any]]:
    _, collection = _model(con, arguments.projection, [GRAIL.name])
    labelled = any(column.name.lower() == "label" for column in collection.columns)
    color = arguments.color or ("label" if labelled else "")
    rows = con.execute(
        f"SELECT p.x, p.y, {f'c.{quote_name(color)}' if color else 'NULL'} "
        f"FROM grail_project(?) p CROSS JOIN {quote_name(collection.name)} c USING (id)",
        [arguments.projection],
    ).fetchall()
    return np.array([row[:2] for row in rows]).reshape(-1, 2), color, [row[2] for row in rows]


class _Search:
    """A view's query, and the collection that it is sought in."""

    def __init__(self, con: Connection, arguments: Namespace, query: str) -> None:
        self._con, self._k = con, arguments.k
        try:
            self.collection = find_collection(con, arguments.collection)
        except ProgrammingError as error:
            raise ProgrammingError(f"--collection: {error}") from None
        self.table, self.normalize = quote_name(self.collection.name), self.collection.settings.normalize
        band = arguments.band or str(self.collection.settings.band)
        self.band = int(band) if band.isdecimal() else band
        self.own_id = int(query) if re.fullmatch(r"-?\d{1,18}", query) else None
        if self.own_id is not None:
            self.query = self.row(self.own_id)
        elif query.lstrip().startswith(("[", "@")):
            self.query = as_series(value_of(query), "the query")
        else:
            (value,) = con.execute(f"SELECT ({query.rstrip('; ')})", parameters(arguments.param)).fetchone()
            if value is None:
                raise DataError("the SQL for the query gives no series")
            self.query = as_series(value, "the query")

    def arguments(self, extra: int = 0) -> list[Any]:
        return [self.query, self._k + extra, self.collection.name, self.band]

    def row(self, id: int) -> Series:
        row = self._con.execute(f"SELECT series FROM {self.table} WHERE id = ?", [id]).fetchone()
        if row is None:
            raise DataError(f"{self.collection.name} has no row {id}")
        return as_series(row[0])

    def title(self, id: int) -> str:
        names = ["id", *(c.name for c in self.collection.columns if c not in TIME_COLUMNS)][:3]
        query = f"SELECT {', '.join(map(quote_name, names))} FROM {self.table} WHERE id = ?"
        values = self._con.execute(query, [id]).fetchone()
        return ", ".join(f"{name} {shown(value)}" for name, value in zip(names, values) if value is not None)

    def compared(self, series: Series) -> Series:
        """A series as the search sees it."""
        call = {"none": "?", "zscore": "ts_znorm(?)", "shared": "ts_znorm(?, 'shared')"}[self.normalize]
        return as_series(self._con.execute(f"SELECT {call}", [series]).fetchone()[0])


def _model(con: Connection, name: str, kinds: list[str]) -> tuple[ModelKind, Collection]:
    """A model's kind, which must be one of these, and the collection that it was fitted on."""
    known = []
    for model, kind, collection in con.execute("SELECT name, kind, collection FROM tsdb_models").fetchall():
        if kind in kinds:
            if model.lower() == name.lower():
                return KINDS[kind], find_collection(con, collection)
            known.append(model)
    raise ProgrammingError(
        f"there is no {' or '.join(kinds)} model {name!r}; there are: {', '.join(known) or 'none'}"
    )


def _is_series(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        isinstance(value, str) and bool(re.fullmatch(r"\[[-+\d\s.,eE\[\]]+\]", value))
    )
