"""A model's clusters, or its rows in two dimensions."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tsdb.dbapi.connection import Connection
from tsdb.dbapi.display import shown
from tsdb.dbapi.internal import find_collection
from tsdb.errors import DataError, ProgrammingError
from tsdb.mining.kinds import GRAIL, KINDS, ModelKind
from tsdb.plot.canvas import FAINT, FOUND, MOST_LABELS, MOST_PANELS, fitted, legend, panels, picture, trace
from tsdb.plot.source import select
from tsdb.series import as_series
from tsdb.sqltext import quote_name
from tsdb.store.collection import Collection

_MOST_CLUSTERS = 4 * MOST_PANELS
_MEMBERS_SHOWN = 40


@picture
def clusters(con: Connection, model: str, *, title: str | None = None) -> Figure:
    """Each of a model's centroids, over a sample of its members."""
    kind, collection = _model(con, model, [kind.name for kind in KINDS.values() if kind.clusters])
    centroids = select(con, f"SELECT cluster, centroid FROM {kind.name}_centroids(?)", [model]).fetchall()
    if (count := len(centroids)) > _MOST_CLUSTERS:
        raise DataError(f"{count} clusters are too many to draw; the limit is {_MOST_CLUSTERS}")
    assigned = select(con, f"SELECT id, cluster FROM main.{quote_name(model)}").fetchall()
    all_ids, their_clusters = np.reshape(assigned, (-1, 2)).T
    member_sql = f"SELECT {kind.member_sql} FROM main.{quote_name(collection.name)} WHERE id = :id"
    setting = (
        "SELECT ifnull(settings ->> 'normalize', 'zscore') FROM tsdb_models WHERE name = ? COLLATE NOCASE"
    )
    (normalize,) = select(con, setting, [model]).fetchone()

    columns = count if count < 4 else 2 if count == 4 else max(3, math.isqrt(count))
    figure, drawn = panels(title, count, columns, 3.1, 2.3)
    for axes, (cluster, centroid) in zip(drawn, centroids):
        ids = np.random.default_rng(0).permutation(all_ids[their_clusters == cluster])
        for id in ids[:_MEMBERS_SHOWN]:
            values = {"centroid": centroid, "id": id, "normalize": normalize}
            (member,) = select(con, member_sql, values).fetchone()
            trace(axes, as_series(member), color=FAINT, alpha=0.35, linewidth=0.6)
        handle = trace(axes, as_series(centroid), color=FOUND, linewidth=2)
        axes.set_title(f"cluster {cluster}: {len(ids):,} series")
    members = "aligned members" if "shift" in kind.columns else "members"
    legend(figure, {f"centroid, over a sample of {members}": handle}, normalize != "none")
    return figure


@picture
def projection(con: Connection, model: str, color: str | None = None, *, title: str | None = None) -> Figure:
    """A `grail` model's rows in two dimensions, coloured by a column: `label`, unless given."""
    _, collection = _model(con, model, [GRAIL.name])
    labelled = any(column.name.lower() == "label" for column in collection.columns)
    color = color or ("label" if labelled else "")
    rows = select(
        con,
        f"SELECT p.x, p.y, {f'c.{quote_name(color)}' if color else 'NULL'} "
        f"FROM grail_project(?) p CROSS JOIN main.{quote_name(collection.name)} c USING (id)",
        [model],
    ).fetchall()
    points, values = np.array([row[:2] for row in rows]).reshape(-1, 2), [row[2] for row in rows]
    if any(isinstance(value, np.ndarray) for value in values):
        raise ProgrammingError(f"{color} holds series, which cannot be colours")

    figure, (axes,) = panels(title, 1, 1, 6.5, 4.8)
    size = max(2, min(24, 2e4 / (len(points) + 1)))
    style: Any = {"s": size, "linewidths": 0, "rasterized": len(points) > 5000}
    distinct = sorted(set(values), key=lambda value: (value is None, str(type(value)), value))
    if len(distinct) > MOST_LABELS and all(isinstance(value, int | float | None) for value in distinct):
        colors = matplotlib.colormaps["viridis"].with_extremes(bad=FAINT)
        x, y = points.T
        dots = axes.scatter(x, y, c=np.array(values, float), plotnonfinite=True, cmap=colors, **style)
        figure.colorbar(dots, label=color)
    else:
        rank = {value: at for at, value in enumerate(distinct)}
        ranks = np.minimum([rank[value] for value in values], MOST_LABELS)
        named = [(f"C{at}", fitted(shown(value), 2)) for at, value in enumerate(distinct[:MOST_LABELS])]
        named += [("#cccccc", "others")] * (len(distinct) > MOST_LABELS)
        groups = [
            axes.scatter(*points[ranks == at].T, color=shade, alpha=0.75, **style)
            for at, (shade, _) in enumerate(named)
        ]
        if color:
            names = [name for _, name in named]
            figure.legend(
                groups, names, title=color, loc="outside right upper", markerscale=(30 / size) ** 0.5
            )
    axes.set(xlabel="first component", ylabel="second component")
    return figure


def _model(con: Connection, name: str, kinds: list[str]) -> tuple[ModelKind, Collection]:
    """A model's kind, which must be one of these, and the collection that it was fitted on."""
    known = []
    for model, kind, collection in select(con, "SELECT name, kind, collection FROM tsdb_models").fetchall():
        if kind in kinds:
            if model.lower() == str(name).lower():
                return KINDS[kind], find_collection(con, collection)
            known.append(model)
    raise ProgrammingError(
        f"there is no {' or '.join(kinds)} model {name!r}; there are: {', '.join(known) or 'none'}"
    )
