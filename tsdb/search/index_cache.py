"""The parts of a collection's R-tree and page list that searches have needed, kept until they change."""

import functools
import struct
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from tsdb.kernels.knn.index_view import LEAF, ROOT, UNREAD, IndexView
from tsdb.kernels.knn.page_order import CELL_LANES
from tsdb.kernels.pages.format import PAGE_ROWS, TREE_DIMENSIONS
from tsdb.search.candidates import Candidates, Selection
from tsdb.search.options import SearchOptions
from tsdb.search.page_table import PageTable
from tsdb.search.workspace import Workspace
from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.listing import Stamp
from tsdb.store.schema import RECORDING
from tsdb.store.writing import runs
from tsdb.store.writing.packer import Draft, by_class, draft_pages

# A node of SQLite's rtree is a big-endian u16 depth (in the root only), a u16 count, and these cells.
_CELL = np.dtype([("child", ">i8"), ("box", ">f4", 2 * TREE_DIMENSIONS)])
_NODE_HEADER = struct.Struct(">HH")
_ROOT_NODE = 1
_SPARE_PAGES = 16
# Entries cost so much less when read together that all are, once this share of the pages has been asked for.
_SHARE_READ_SINGLY = 1 / 16
_LOTS_IN_CACHE = 4


class IndexCache:
    """One connection's indexes, each of which goes when its collection does."""

    def __init__(self) -> None:
        self._idle: weakref.WeakKeyDictionary[Collection, Index] = weakref.WeakKeyDictionary()

    def take(self, collection: Collection) -> "Index":
        """The collection's index, as of the snapshot that the caller holds.

        Only a search that ends well gives it back. So a signal handler's search cannot share it, and an
        interrupted one cannot leave it half used.
        """
        index, stamp = self._idle.pop(collection, None), collection.stamp()
        return index if index and index.stamp == stamp else _updated(index, collection, stamp)

    def give_back(self, collection: Collection, index: "Index") -> None:
        index.drop_large_workspace()
        self._idle[collection] = index


def _updated(index: "Index | None", collection: Collection, stamp: Stamp) -> "Index":
    drafts = _draft_buffer(collection)
    if not index or index.stamp.pages != stamp.pages or not index.has_room(drafts):
        index = Index(collection, stamp, drafts)
    elif index.stamp.rows != stamp.rows:
        index.reload_deletions()
    index.take_buffer(drafts)
    index.stamp = stamp
    return index


def _lengths(draft: Draft) -> tuple[int, int]:
    return draft.layout.span, draft.layout.length


def _draft_buffer(collection: Collection) -> list[Draft]:
    sources = runs.buffered(collection)
    classes = by_class(sources) if sources else ()
    return [draft for least, alike in classes for draft in draft_pages(collection, least, alike)]


class Index:
    """A collection's R-tree and pages, as far as they have been read."""

    def __init__(self, collection: Collection, stamp: Stamp, drafts: list[Draft]) -> None:
        self.collection: Collection = weakref.proxy(collection)  # Or the cache would keep its own key alive.
        self.stamp = stamp
        self._workspaces: dict[type[Workspace], Workspace] = {}
        self._selected: Selection | None = None  # The one that the view points to.
        self._db, self._tables = collection.db, collection.tables
        self._runs = runs.list_runs(collection)
        layouts = {lengths for run in self._runs for lengths in runs.layouts_of(collection, run)}
        ordered = sorted(layouts | {_lengths(draft) for draft in drafts}, key=lambda lengths: lengths[::-1])
        self._layout_numbers = {lengths: number for number, lengths in enumerate(ordered)}
        self.longest = max((length for _, length in ordered), default=0)
        self.shortest = min((span for span, _ in ordered), default=0)
        self._stored_bytes = sum(run.bytes for run in self._runs)  # At the most.
        self._backwards = True
        self.stored_count = sum(run.pages for run in self._runs)
        self._table = table = PageTable(
            self.collection, self._runs, len(drafts) + _SPARE_PAGES, self._layout_numbers
        )
        self.candidates = Candidates(self.collection, table)

        cells = 2 * self.stored_count + 1  # Every node but the root has several children.
        self._cell_count, self._nodes, self._heights = 1, {ROOT: _ROOT_NODE}, {ROOT: 0}
        self._named_pages: set[int] = set()
        self._named_nodes: set[int] = set()
        self._boxes = np.zeros((2 * TREE_DIMENSIONS, cells + CELL_LANES), np.float32)
        self._child_count, self._first_child = np.full(cells, UNREAD, np.int64), np.zeros(cells, np.int64)
        self.view = IndexView(
            layout_count=len(ordered), capacity=table.capacity, stored_count=self.stored_count,
            cell_pitch=cells + CELL_LANES,
            layouts=np.array([collection.pages.layout(*lengths) for lengths in ordered], np.int64),
            pages=table.entries, outlines=table.outlines, addresses=table.addresses, verified=table.verified,
            boxes=self._boxes, child_count=self._child_count, first_child=self._first_child,
        )  # fmt: skip

    # Searching

    def workspace(self, size: int, kind: type[Workspace] = Workspace) -> Workspace:
        """Working memory for queries of `size` points."""
        if not ((workspace := self._workspaces.get(kind)) and workspace.serves(size)):
            workspace = kind(self.view, size, self.longest, self.collection.settings.channels)
            self._workspaces[kind] = workspace
        return workspace

    def drop_large_workspace(self) -> None:
        self._workspaces = {kind: kept for kind, kept in self._workspaces.items() if kept.worth_keeping}

    def pages_of(self, selection: Selection) -> Ids:
        """All the pages that may hold its candidates, for a search that does without the tree."""
        stored = [self._table.stored(None)] if selection.use_tree else []
        return np.concatenate([selection.listed, *stored])

    def lots(self, selection: Selection) -> Sequence[Selection]:
        """The candidates in pages, in parts that each fit the store's cache, to be `run` in turn."""
        table, room = self._table, self.collection.store.values.cache_bytes
        if room is None or self._stored_bytes <= room:
            return [selection] if selection.rows else []
        numbers = table.stored(None if selection.use_tree else selection.listed)
        if table.size(numbers) <= room:
            return [selection] if selection.rows else []
        self._backwards = not self._backwards  # So as to begin with those that are still cached.
        lots = table.lots(numbers, room // _LOTS_IN_CACHE)[:: -1 if self._backwards else 1]
        lots[0] = np.concatenate([selection.listed[selection.listed < table.spare], lots[0]])
        counts = (int(np.unpackbits(selection.live[lot].view(np.uint8)).sum()) for lot in lots)
        return [
            selection._replace(rows=rows, listed=lot, use_tree=False)
            for lot, rows in zip(lots, counts)
            if rows
        ]

    def run(self, selection: Selection, kernels: Callable[[], None]) -> None:
        """Call `kernels` with these candidates in view, and with the pages pinned."""
        view = self.view
        if self._selected is not selection:
            view.rows, view.live = selection.rows, selection.live
            view.listed, view.listed_count = selection.listed, len(selection.listed)
            view.use_tree, view.use_summaries = selection.use_tree, selection.use_summaries
            self._selected = selection
        listed = None if selection.use_tree else selection.listed
        with self._table.pin(listed) if self.stored_count else nullcontext() as pin:
            try:
                if pin:
                    view.read_node, view.is_cold = self.read_node, lambda _: pin.is_cold()
                    view.fetch = functools.partial(self._table.fetch, pin)
                    view.fail = functools.partial(self._table.fail, pin)
                    (view.announcer, view.advice), view.cold = pin.announcer, pin.is_cold()
                kernels()
            finally:  # Or the view would keep the pin alive.
                view.read_node = view.fetch = view.fail = view.is_cold = None

    # The write buffer and deletions

    def has_room(self, drafts: list[Draft]) -> bool:
        known = all(_lengths(draft) in self._layout_numbers for draft in drafts)
        return known and len(drafts) <= self._table.spare

    def take_buffer(self, drafts: list[Draft]) -> None:
        self._table.hold(drafts)
        ids, places = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for number, draft in enumerate(drafts):
            ids.append(draft.sources.ids)
            places.append(number * PAGE_ROWS + np.arange(draft.rows))
        buffered = np.concatenate(ids)
        recordings = self._db.execute(
            f"SELECT id FROM {self._tables.rows} WHERE tsdb_place = {RECORDING}"
        ).fetchall()
        self.everything = Selection(
            sum(run.live for run in self._runs) + len(buffered), np.arange(len(drafts)), self._table.live,
            self.stored_count > 0, np.sort(np.array(recordings, np.int64).ravel()),
        )  # fmt: skip
        self.candidates.follow(self.everything, buffered, np.concatenate(places))

    def reload_deletions(self) -> None:
        earlier, self._runs = self._runs, runs.list_runs(self.collection)
        # A rollback can bring rows back, so a run that had deletions is read again too.
        changed = [
            (run.first, run.stop)
            for run, before in zip(self._runs, earlier)
            if min(run.live, before.live) < run.rows
        ]
        self._table.reload_masks(changed)

    # Reading on demand

    def read_node(self, cell: int) -> None:
        """Fill in the children of a cell, from its node in the rtree's own table."""
        number = self._nodes[cell]
        sql = f"SELECT CAST(data AS BLOB) FROM {self._tables.tree}_node WHERE nodeno = ?"
        node = self._db.execute(sql, (number,)).get or b""
        depth, count = _NODE_HEADER.unpack_from(node.ljust(_NODE_HEADER.size, b"\0"))
        first = self._cell_count
        is_whole = 0 < count * _CELL.itemsize <= len(node) - _NODE_HEADER.size
        if not is_whole or first + count > len(self._child_count):
            raise self.collection.damaged(f"node {number} of its R-tree is malformed")
        cells, added = np.frombuffer(node, _CELL, count, _NODE_HEADER.size), slice(first, first + count)
        height = depth if cell == ROOT else self._heights[cell]
        # A page order has room for each page once, and for as many nodes.
        children, seen = set(cells["child"].tolist()), self._named_nodes if height else self._named_pages
        if len(children - seen) < count or len(seen) + count > self.stored_count:
            raise self.collection.damaged(f"node {number} of its R-tree repeats an entry")
        self._boxes[:, added] = cells["box"].T
        if height:
            self._nodes.update(zip(range(first, added.stop), cells["child"].tolist()))
            self._heights.update(dict.fromkeys(range(first, added.stop), height - 1))
        else:
            if len(seen) > _SHARE_READ_SINGLY * self.stored_count:
                self._table.read_all()
            self._first_child[added] = self._table.numbers_of(cells["child"].tolist())
            self._child_count[added] = LEAF
        self._cell_count += count
        self._first_child[cell], self._child_count[cell] = first, count
        seen |= children

    def read_whole_tree(self) -> None:
        """For threads other than the caller's, which cannot ask SQLite for a node."""
        while self.stored_count and (unread := self._child_count[: self._cell_count] == UNREAD).any():
            for cell in np.flatnonzero(unread).tolist():
                self.read_node(cell)

    # Choosing candidates

    def select(self, options: SearchOptions) -> Selection:
        if options.among is not None:
            return self.candidates.among(options.among)._replace(use_summaries=not options.scan)
        if options.filter:
            return self.candidates.passing(options.filter, options.k or 0)
        return self._for_scan() if options.scan else self.everything

    def _for_scan(self) -> Selection:
        table = self._table
        table.read_all()
        stored = table.spare + np.argsort(table.entries["key"][table.spare :])
        return self.everything._replace(
            listed=np.concatenate([self.everything.listed, stored]), use_tree=False, use_summaries=False
        )
