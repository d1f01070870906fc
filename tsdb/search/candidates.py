"""A search's candidates as a bitmap, from their ids or from a condition on their columns.

SQLite says where they lie, in time that grows with their number or with the collection. What it has had to
say again and again is kept in memory instead.
"""

from collections import Counter
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.knn.marking import mark_ids, mark_ranges
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_ROWS
from tsdb.search.options import Clause, Filter
from tsdb.search.page_table import PageTable
from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.places import grouped_places, places_where
from tsdb.store.schema import RECORDING

Words = NDArray[np.uint32]

_FEW_ROWS = 4096  # So many are listed in less time than a search of them takes.
_SHARE_BY_INDEX = 1 / 8  # Listing more of the rows than this costs more than searching again for a larger k.
_ROWS_PER_RESULT = 2048  # A search for k rows costs about as much as testing k times this many.
_LOOKS_BEFORE_A_SCAN = 2
_SCANS_BEFORE_GROUPING = 4
_LEAST_GROUP = 64  # On average. With smaller ones, testing a row of each saves too little.
_LOOKUP_COST = 4  # Finding a row by its id, against reading it in a scan.
_KEPT_SELECTIONS, _KEPT_GROUPINGS = 32, 4


class Selection(NamedTuple):
    """The candidates of one search."""

    rows: int  # How many lie in pages.
    listed: Ids  # Pages that are visited without asking the tree.
    live: Words
    use_tree: bool
    recordings: Ids
    use_summaries: bool = True


class _Directory(NamedTuple):
    """The rows in stored pages. A slot never changes hands, so this outlives insertions and deletions."""

    ids: Ids
    slots: Ids
    known: Words  # A rollback can bring back others.


class _Groups(NamedTuple):
    """The rows that are alike in some columns, so that a condition need be tested on only one of each."""

    examples: Ids
    slots: Ids
    starts: Ids
    stops: Ids


class Candidates:
    """Slots number the rows of the table's pages, and then the recordings."""

    def __init__(self, collection: Collection, table: PageTable) -> None:
        self._collection, self._table = collection, table
        self._paged_words = table.live.size
        self._directory: _Directory | None = None
        self._looked_up = 0
        self._state: object = None
        self._selections: dict[str, Selection] = {}
        self._groupings: dict[tuple[str, ...], _Groups | None] = {}
        self._effort: Counter[tuple[str, ...]] = Counter()  # In rows scanned, by the columns filtered on.

    def follow(self, everything: Selection, buffered_ids: Ids, buffered_slots: Ids) -> None:
        """Take note of all the rows, after any change to them."""
        self._everything, self._count = everything, everything.rows + len(everything.recordings)
        recordings = self._paged_words * BLOCK_ROWS + np.arange(len(everything.recordings))
        order = np.argsort(ids := np.concatenate([buffered_ids, everything.recordings]))
        self._unpaged_ids = ids[order]
        self._unpaged_slots = np.concatenate([buffered_slots, recordings])[order]
        self._state = None
        if self._directory and (self._table.live & ~self._directory.known)[self._table.spare :].any():
            self._directory = None

    # By id

    def among(self, wanted: Ids) -> Selection:
        """Those of these sorted, distinct ids that exist."""
        is_few = len(wanted) * _FEW_ROWS < self._count  # Sooner looked up than found in the directory.
        if not (self._directory or is_few):
            self._looked_up += len(wanted)
            if self._looked_up * _LOOKUP_COST >= max(self._count, _FEW_ROWS):
                self._directory, self._looked_up = self._read_directory(), 0
        if is_few or not self._directory:
            ids, places = self._collection.gather("tsdb_place", wanted)
            return self._selection(self._marked(self._slots(places, ids[places <= RECORDING])))
        words, wanted = self._no_words(), wanted.view()
        wanted.flags.writeable = False  # As a BLOB's are: the kernel is compiled once for each type.
        for ids, slots in self._directory[:2], (self._unpaged_ids, self._unpaged_slots):
            if len(ids):
                mark_ids(words, ids, slots, wanted)
        return self._selection(words)

    def _read_directory(self) -> _Directory:
        self._table.read_all()
        ids, places = self._collection.gather("tsdb_place")
        paged = places > RECORDING
        return _Directory(ids[paged], self._paged_slots(places[paged]), self._table.live.copy())

    # By condition

    def passing(self, filter: Filter, k: int) -> Selection:
        """The rows that pass, or all rows if it is likely to be quicker to search those."""
        collection = self._collection
        if self._state != (state := (collection.db.data_version("main"), collection.store.generation)):
            self._state, self._selections, self._groupings, self._effort = state, {}, {}, Counter()
        if selection := self._selections.get(key := repr(filter.passing)):
            return selection
        if not (selection := self._by_groups(filter) or self._by_sql(filter, k)):
            return self._everything
        if filter.is_stable:
            _keep(self._selections, key, selection, _KEPT_SELECTIONS)
        return selection

    def _by_sql(self, filter: Filter, k: int) -> Selection | None:
        clause, count = filter.failing or filter.passing, self._count
        most = max(_FEW_ROWS, int(count * _SHARE_BY_INDEX))
        is_short = count <= most or (filter.is_indexed and not self._has_more(clause, most))
        if not is_short and filter.looks < _LOOKS_BEFORE_A_SCAN and k * _ROWS_PER_RESULT < count:
            self._effort[filter.columns] += count // 2 if filter.looks else most * filter.is_indexed
            return None
        if filter.is_indexed and not is_short:
            clause = filter.passing
        places, unpaged = places_where(self._collection, *clause)
        self._effort[filter.columns] += 2 * len(places) + (0 if filter.is_indexed else count)
        return self._selection(self._marked(self._slots(places, unpaged)), clause is filter.failing)

    def _has_more(self, clause: Clause, rows: int) -> bool:
        sql = f"SELECT 1 FROM {self._collection.tables.rows} WHERE {clause.sql} LIMIT 1 OFFSET {rows}"
        return bool(self._collection.db.execute(sql, clause.values).fetchall())

    def _by_groups(self, filter: Filter) -> Selection | None:
        columns, collection = filter.columns, self._collection
        if columns not in self._groupings:
            if self._effort[columns] < _SCANS_BEFORE_GROUPING * max(self._count, _FEW_ROWS):
                return None
            _keep(self._groupings, columns, self._read_groups(columns), _KEPT_GROUPINGS)
            self._effort[columns] = 0
        if not (groups := self._groupings[columns]):
            return None
        sql = f"SELECT id FROM {collection.tables.chosen_rows} WHERE {filter.passing.sql}"
        passed = collection.db.execute(sql, (apsw.carray(groups.examples), *filter.passing.values))
        chosen = np.isin(groups.examples, np.array(passed.fetchall(), np.int64))
        if inverted := 2 * (groups.stops - groups.starts)[chosen].sum() > len(groups.slots):
            chosen = ~chosen
        mark_ranges(words := self._no_words(), groups.slots, groups.starts[chosen], groups.stops[chosen])
        return self._selection(words, inverted)

    def _read_groups(self, columns: tuple[str, ...]) -> _Groups | None:
        found = grouped_places(self._collection, columns, self._count // _LEAST_GROUP)
        if not found:
            return None
        examples, sizes, places, unpaged = found
        return _Groups(examples, self._slots(places, unpaged), sizes.cumsum() - sizes, sizes.cumsum())

    # Slots and bits

    def _slots(self, places: Ids, unpaged_ids: Ids) -> Ids:
        """Of the rows at some places, given the ids of those that are in no stored page."""
        slots, paged = np.empty_like(places), places > RECORDING
        slots[paged] = self._paged_slots(places[paged])
        if len(unpaged_ids) != len(places) - paged.sum():
            raise self._collection.damaged("its list of rows is malformed")
        if len(unpaged_ids):
            at = self._unpaged_ids.searchsorted(unpaged_ids)
            if at.max() == len(self._unpaged_ids) or (self._unpaged_ids[at] != unpaged_ids).any():
                raise self._collection.damaged("a row is not in the write buffer")
            slots[~paged] = self._unpaged_slots[at]
        return slots

    def _paged_slots(self, places: Ids) -> Ids:
        if not len(places):
            return places
        keys = places // PAGE_ROWS
        offsets = keys - (least := keys.min())
        if offsets.max() > 8 * len(keys):  # Too sparse for a table by key.
            distinct, which = np.unique(keys, return_inverse=True)
            numbers = np.array(self._table.numbers_of(distinct.tolist()))[which]
        else:
            used = np.flatnonzero(by_key := np.bincount(offsets))
            by_key[used] = self._table.numbers_of((used + least).tolist())
            numbers = by_key[offsets]
        return places + (numbers - keys) * PAGE_ROWS

    def _no_words(self) -> Words:
        return np.zeros(self._paged_words + len(self._everything.recordings) // BLOCK_ROWS + 1, np.uint32)

    def _marked(self, slots: Ids) -> Words:
        mark_ranges(words := self._no_words(), slots, np.array([0]), np.array([len(slots)]))
        return words

    def _selection(self, words: Words, inverted: bool = False) -> Selection:
        table, everything = self._table, self._everything
        if inverted:
            table.read_all()
            words = ~words
        live = words[: self._paged_words].reshape(table.live.shape) & table.live
        live[len(everything.listed) : table.spare] = 0  # Where a larger write buffer once lay.
        recordings = np.unpackbits(words[self._paged_words :].view(np.uint8), bitorder="little").view(bool)
        return Selection(
            int(np.bitwise_count(live).sum()), np.flatnonzero(live.any(axis=1)), live, False,
            everything.recordings[recordings[: len(everything.recordings)]],
        )  # fmt: skip


def _keep(kept: dict[Any, Any], key: object, value: object, most: int) -> None:
    kept[key] = value
    if len(kept) > most:
        del kept[next(iter(kept))]
