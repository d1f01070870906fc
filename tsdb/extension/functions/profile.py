"""The searches that have no query: dtw_discords, dtw_motifs and dtw_outliers."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tsdb.checks import real, whole
from tsdb.errors import DataError
from tsdb.extension.arguments import among_ids
from tsdb.extension.functions.searches import band_for
from tsdb.extension.functions.windows import WINDOW_COLUMNS, chosen_spans, positions, window_rows
from tsdb.extension.session import Session
from tsdb.extension.table_function import ArrayRows, SqlRow, create_table_function
from tsdb.runner import Runner
from tsdb.search.options import SearchOptions

_COLUMNS = f"{WINDOW_COLUMNS}, neighbor_id, neighbor_start"
_PROGRESS_STEPS = 1000


def register(session: Session) -> None:
    create_table_function(session.db, "dtw_discords", _COLUMNS, partial(_dtw_discords, session))
    create_table_function(session.db, "dtw_motifs", _COLUMNS, partial(_dtw_motifs, session))
    create_table_function(session.db, "dtw_outliers", "id, score", partial(_dtw_outliers, session))


def _dtw_discords(
    session: Session, length: Any = None, k: Any = 1, collection: Any = None, band: Any = None,
    among: Any = None, since: Any = None, until: Any = None, min_deviation: Any = 0, normal_until: Any = None,
) -> Iterable[SqlRow]:  # fmt: skip
    size = None if length is None else whole(length, "length", 2)
    return _ask(
        session, "dtw_discords", size, k, collection, band, (among, since, until), min_deviation, normal_until
    )


def _dtw_motifs(
    session: Session, length: Any, k: Any = 1, collection: Any = None, band: Any = None,
    among: Any = None, since: Any = None, until: Any = None, min_deviation: Any = 0,
) -> Iterable[SqlRow]:  # fmt: skip
    size = whole(length, "length", 2)
    return _ask(session, "dtw_motifs", size, k, collection, band, (among, since, until), min_deviation)


def _ask(
    session: Session, function: str, size: int | None, k: Any, name: Any, band: Any,
    part: tuple[Any, Any, Any], min_deviation: Any, normal_until: Any = None,
) -> Iterable[SqlRow]:  # fmt: skip
    from tsdb.kernels.profile.strip import padded
    from tsdb.search.profile import discords, ladder, limits, motifs
    from tsdb.search.profile.windows import Question
    from tsdb.search.tapes import edges_of, read_spans

    k, min_deviation = whole(k, "k"), real(min_deviation, "min_deviation")
    with session.store.snapshot():
        collection = session.catalog.collection(name)
        band, settings = band_for(collection, band), collection.settings
        spans = chosen_spans(collection, *part).at_least(size or ladder.SIZES[0]).by_id()
        edges, normal_stops = edges_of(spans.sizes), None
        if normal_until is not None:
            cuts = positions(collection, spans, normal_until, "normal_until").clip(spans.starts, spans.stops)
            normal_stops = edges[:-1] + cuts - spans.starts
        with session.searches.begin(function, collection.name) as log:
            if not (k and (points := int(edges[-1]))):
                return []
            most = limits.MAX_MOTIF_VALUES if function == "dtw_motifs" else limits.MAX_DISCORD_VALUES
            limits.check_values(function, points * settings.channels, most)
            limits.check_windows(function, points, size or ladder.sizes(edges)[-1], settings.channels, band)
            values = padded(read_spans(collection, spans, log))
            question = Question(
                values, edges, settings, band, session.runner, log, min_deviation, normal_stops
            )
            report = _Progress(session.runner, function)
            if size is None:
                pairs = ladder.discords_of_any_size(question, k, report)
            else:
                search = motifs.motifs if function == "dtw_motifs" else discords.discords
                pairs = search(question, size, k, report)
            report(1)

        # From positions in the strip to rows and starts.
        both = np.array([pairs["position"], pairs["neighbor"]])
        parts = np.searchsorted(edges, both, "right") - 1
        (ids, neighbor_ids), (starts, neighbor_starts) = (
            spans.ids[parts],
            both - edges[parts] + spans.starts[parts],
        )
        return window_rows(
            collection, ids, starts, starts + pairs["size"], pairs["distance"], neighbor_ids, neighbor_starts
        )


def _dtw_outliers(
    session: Session, k: Any = None, collection: Any = None, band: Any = None, among: Any = None,
    neighbors: Any = 5, normal: Any = None,
) -> Iterable[SqlRow]:  # fmt: skip
    from tsdb.search.profile import limits
    from tsdb.search.profile.outliers import Outliers
    from tsdb.store.spans import whole_rows

    k, neighbors = (
        None if k is None else whole(k, "k"),
        whole(neighbors, "neighbors", 1, limits.MAX_NEIGHBORS),
    )
    with session.store.snapshot():
        source = session.catalog.collection(collection)
        band, poll = band_for(source, band), session.runner.poll
        rows = whole_rows(source, among_ids(among, poll))
        others = rows if normal is None else whole_rows(source, among_ids(normal, poll, "normal"))
        with session.searches.begin("dtw_outliers", source.name) as log:
            if k == 0 or not len(rows.ids):
                return []
            is_normal = np.ones(len(rows.ids), bool) if normal is None else np.isin(rows.ids, others.ids)
            if not (wanted := len(others.ids) - is_normal >= neighbors).any():
                raise DataError(
                    f"dtw_outliers compares each row with {neighbors} others, but has {len(others.ids)} "
                    f"{'in all' if normal is None else 'in normal'}; give a lower value of neighbors, "
                    "or use dtw_discords for the unusual parts of a long row"
                )
            k = min(k or len(wanted), len(wanted))
            limits.check_rows(k, rows.lengths, others.lengths, source.settings.channels, neighbors, band)
            everything = among is None and normal is None
            options = SearchOptions(band, among=None if everything else others.by_id().ids)
            outliers = Outliers(session.indexes, source, rows, is_normal, options, neighbors, log)
            return ArrayRows(*outliers.highest(k, wanted, _Progress(session.runner, "dtw_outliers")))


class _Progress:
    """Reports a share of the work, in steps that never go back."""

    def __init__(self, runner: Runner, task: str) -> None:
        self._runner, self._task, self._done = runner, task, 0

    def __call__(self, share: float) -> None:
        self._done = max(self._done, int(share * _PROGRESS_STEPS))
        self._runner.report(self._task, self._done, _PROGRESS_STEPS)
