"""The rows that are furthest from their nearest few.

Rows that share a page are alike, so they bound each other's scores from above. Only rows whose bounds are
among the highest are then searched for, and a search ends once it shows that its row is not wanted yet.
The rows that it finds are alike too, and bound each other in turn.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.pages.format import PAGE_ROWS
from tsdb.kernels.profile.rows import Block
from tsdb.search.index_cache import IndexCache
from tsdb.search.io_log import LogEntry
from tsdb.search.nearest import Search
from tsdb.search.options import SearchOptions
from tsdb.search.profile.windows import Flags, Report
from tsdb.search.ranking import Matches
from tsdb.search.tapes import edges_of, read_spans
from tsdb.search.threads import Brake
from tsdb.store.collection import Collection, Ids
from tsdb.store.spans import Spans

Result = TypeVar("Result")

_LOT_VALUES, _LOT_ROWS = 1 << 20, 16 * PAGE_ROWS  # The most that are read at once.
_GROUP_VALUES = 1 << 18  # The same for the rows that searches found, of which there are fewer to share out.
# The rows whose first bounds are in this top share try so many more others, from all of their lot.
_SECOND_SHARE, _SECOND_TRIES = 1 / 16, 11
_SAMPLED_LOTS = 32  # That show where the share begins.
# Once one row in so many has needed a search, rows are bounded again by those of nearby ids. Cycles or
# windows that were cut from a recording in turn are alike in ways that their pages' summaries miss.
_PATIENCE = 64
_TRIED_LOTS, _LEAST_GAIN = 16, 0.01  # If a smaller share of their bounds fall, ids tell nothing.
_LEAST_SEARCHES = 32  # In a batch.
_HEADROOM = 0.95  # A search may end at this share of the level that the bounds have come down to.


@dataclass
class Outliers:
    indexes: IndexCache
    collection: Collection
    rows: Spans  # Those to score, in the order of their places.
    normal: Flags  # Which of them are neighbours themselves.
    options: SearchOptions  # Its `among` has all the neighbours.
    neighbors: int
    log: LogEntry

    def highest(self, k: int, wanted: Flags, report: Report) -> Matches:
        """The ids and scores of the first `k` of the wanted rows."""
        bounds = np.full(len(wanted), math.inf)
        if k < wanted.sum():
            self._bound_by_pages(bounds, lambda share: report(share / 2))
        unsettled, best = np.flatnonzero(wanted), np.empty(0, np.int64)
        total, least, batch = len(unsettled), 0.0, _LEAST_SEARCHES
        patience = len(wanted) // _PATIENCE if k < total else math.inf
        while len(unsettled):
            if patience < 0 and len(unsettled) > len(wanted) // _PATIENCE:
                self._bound_by_ids(bounds)
                patience = math.inf
            chosen = unsettled
            if len(unsettled) > batch:
                chosen = unsettled[np.argpartition(-bounds[unsettled], batch)[:batch]]
            level = bounds[chosen].min()
            enough = max(least, _HEADROOM * level if level < math.inf else 0, math.ulp(0))
            for lot in self._lots(np.sort(chosen)):
                lot = lot[bounds[lot] >= enough]
                bounds[lot], found = self._search(lot, enough)
                if k < total:
                    self._bound_by_finds(bounds, found)
            settled = chosen[(bounds[chosen] >= enough) | (bounds[chosen] == 0)]
            best = np.concatenate([best, settled])
            if len(best) >= k:
                best = self._ranked(best, bounds)[:k]
                least = bounds[best[-1]]
            unsettled = unsettled[(bounds[unsettled] >= least) & ~np.isin(unsettled, settled)]
            patience, batch = patience - len(chosen), batch + batch // 4
            report(1 - len(unsettled) / total / 2)
        best = self._ranked(best, bounds)
        return self.rows.ids[best], bounds[best]

    def _ranked(self, chosen: Ids, scores: NDArray[np.float64]) -> Ids:
        return chosen[np.lexsort((self.rows.ids[chosen], -scores[chosen]))]

    def _lots(self, chosen: Ids) -> list[Ids]:
        """Some rows, in parts that are small enough to hold."""
        ends = np.cumsum(self.rows.lengths[chosen]) * self.collection.settings.channels
        return np.split(chosen, np.flatnonzero(np.diff(ends // _LOT_VALUES)) + 1)

    def _search(self, lot: Ids, enough: float) -> tuple[NDArray[np.float64], Ids]:
        """Each row's score, or an upper bound on it that is under `enough`. Also what normal rows found."""
        scores, found = np.empty(len(lot)), np.empty((0, self.neighbors + 1), np.int64)
        for is_normal in False, True:  # A row that is a neighbour finds itself first.
            spans = self.rows.take(lot[these := self.normal[lot] == is_normal])
            if these.any():
                queries = np.split(read_spans(self.collection, spans, self.log), edges_of(spans.sizes)[1:-1])
                options, entry = self.options._replace(k=self.neighbors + is_normal), LogEntry(0, "", "")
                search = Search(self.indexes, self.collection, options, entry, enough, reports=False)
                ids, distances = search.nearest_each(queries)
                scores[these], found = distances[:, -1], ids if is_normal else found
                self.log.absorb(entry)
        return scores, found

    @functools.cached_property
    def _by_id(self) -> tuple[Ids, Ids]:
        """The ids in order, and the number of each one's row."""
        order = np.argsort(self.rows.ids)
        return self.rows.ids[order], order

    def _bound_by_finds(self, bounds: NDArray[np.float64], found: Ids) -> None:
        """Bound each row that a search found by the others that it found."""
        ids, order = self._by_id
        places = np.searchsorted(ids, found).clip(max=len(ids) - 1)
        groups, width = order[places], found.shape[1]
        lengths = self.rows.lengths[groups]
        groups = groups[((ids[places] == found) & (lengths == lengths[:1, :1])).all(axis=1)]
        step = _GROUP_VALUES // (width * int(lengths.max(initial=1)) * self.collection.settings.channels)
        if not (step and len(groups)):
            return

        def bound(lot: Ids, block: Block) -> tuple[Ids, NDArray[np.float64]]:
            own = np.arange(len(lot))
            others = own - own % width + (own + np.arange(1, width)[:, None]) % width
            return lot, block.bounds(own, others, self.neighbors)

        lots = [groups[first : first + step].ravel() for first in range(0, len(groups), step)]
        for lot, distances in self._map_lots(bound, lots):
            np.minimum.at(bounds, lot, distances)

    def _bound_by_pages(self, bounds: NDArray[np.float64], report: Report) -> None:
        neighbors, high, sample, done = self.neighbors, 0.0, np.empty(0), 0

        def bound(lot: Ids, block: Block) -> NDArray[np.float64]:
            """Returns what the rows' own pages gave."""
            own, normal = np.arange(len(lot)), self.normal[lot]
            pages = np.split(own, range(PAGE_ROWS, len(lot), PAGE_ROWS))
            tried = np.hstack([block.likeliest(page, page[normal[page]], neighbors) for page in pages])
            bounds[lot] = first = block.bounds(own, tried, neighbors)
            again = own[first >= high]
            tried = block.likeliest(again, own[normal], neighbors + _SECOND_TRIES)
            bounds[lot[again]] = np.minimum(first[again], block.bounds(again, tried, neighbors))
            return np.asarray(first)

        for number, first in enumerate(self._map_lots(bound, self._lots_by(self.rows.places))):
            if number < _SAMPLED_LOTS:
                sample = np.concatenate([sample, first[::4]])
                high = np.quantile(sample, 1 - _SECOND_SHARE, method="lower")
            done += len(first)
            report(done / len(bounds))

    def _bound_by_ids(self, bounds: NDArray[np.float64]) -> None:
        steps = np.arange(1, self.neighbors // 2 + 2)[:, None]

        def bound(lot: Ids, block: Block) -> float:
            """Returns the share of the bounds that fell."""
            own = np.arange(len(lot))
            beside = np.vstack([own - steps, own + steps])
            usable = (beside >= 0) & (beside < len(lot)) & self.normal[lot].take(beside, mode="clip")
            found = block.bounds(own, np.where(usable, beside, own), self.neighbors)
            gain, bounds[lot] = np.mean(found < bounds[lot]), np.minimum(bounds[lot], found)
            return float(gain)

        lots = self._lots_by(self.rows.ids)
        if sum(self._map_lots(bound, lots[:_TRIED_LOTS])) > _LEAST_GAIN * _TRIED_LOTS:
            for _ in self._map_lots(bound, lots[_TRIED_LOTS:]):
                pass

    def _lots_by(self, keys: Ids) -> list[Ids]:
        """Lots of rows of one length whose keys are near, in a shuffled order."""
        settings, lengths = self.collection.settings, self.rows.lengths
        order, lots = np.lexsort((keys, lengths)), []
        for same in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            step = min(_LOT_VALUES // (int(lengths[same[0]]) * settings.channels), _LOT_ROWS)
            step = step // PAGE_ROWS * PAGE_ROWS or step
            if min(step, len(same)) > self.neighbors:
                lots += np.split(same, range(step, len(same), step))
        return [lots[at] for at in np.random.default_rng(0).permutation(len(lots))]

    def _map_lots(self, work: Callable[[Ids, Block], Result], lots: list[Ids]) -> Iterator[Result]:
        settings, runner = self.collection.settings, self.collection.store.runner
        brake = Brake(runner)
        poll = brake.for_others if runner.threads > 1 else brake.for_caller

        def read(lot: Ids) -> tuple[Ids, NDArray[np.float64]]:
            values = read_spans(self.collection, self.rows.take(lot), self.log)
            return lot, values.reshape(len(lot), -1, settings.channels)

        return runner.map(
            lambda lot: work(lot[0], Block(lot[1], self.options.band, settings.mode, poll)),
            map(read, lots),
            brake.pull,
        )
