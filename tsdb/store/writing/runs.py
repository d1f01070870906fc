"""Runs: pages written together, under consecutive keys, for one class of lengths.

A larger run has tighter pages, so runs of like size are merged as they pile up, and a run is
rewritten once much of it is deleted. Each row is thus rewritten a logarithmic number of times.
"""

import itertools
import json
import math
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tsdb import series
from tsdb.kernels.pages.format import PAGE_ROWS, new_plan
from tsdb.store.collection import Collection
from tsdb.store.parts.pages import MOST_PAGED_VALUES, live_mask, sealed, stored_plan
from tsdb.store.parts.sources import Sources
from tsdb.store.parts.tree import on_tree
from tsdb.store.schema import insert_rows
from tsdb.store.values import checksum
from tsdb.store.writing.packer import (
    Draft,
    by_class,
    draft_pages,
    greatest_in_class,
    length_classes,
    stored_page,
)

RUN_ROWS = 1 << 20  # With RUN_BYTES, bounds the heap and the random reads of one load or merge.
RUN_BYTES = 2 << 30
LEAST_LIVE_SHARE = 0.6

_FAN_IN = 6
_TASK_BYTES = 4 << 20


class Run(NamedTuple):
    first: int
    stop: int
    length_class: int
    pages: int
    rows: int
    live: int
    bytes: int  # As if none of its pages were narrow.
    layouts: str  # JSON: the [span, length] of each kind of page. The column is called shapes.

    @property
    def live_bytes(self) -> int:
        return self.bytes * self.live // self.rows

    @property
    def is_format_1(self) -> bool:
        return self.stop - self.first > self.pages


class _KeyedPage(NamedTuple):
    key: int
    size: int  # Unless it turns out narrow.
    draft: Draft


class _PageEntry(NamedTuple):
    """A page's row in the pages table."""

    key: int
    span: int
    length: int
    rows: int
    live: bytes
    outline: bytes
    checksums: bytes
    plan: bytes


_RUN_TYPES = tuple(Run.__annotations__.values())


def list_runs(collection: Collection, clause: str = "ORDER BY first", *values: int) -> list[Run]:
    sql = f"SELECT * FROM {collection.tables.runs} {clause}"
    runs = list(itertools.starmap(Run, collection.db.execute(sql, values)))
    for run in runs:
        if tuple(map(type, run)) != _RUN_TYPES or not (
            0 < run.pages <= run.rows <= min(run.pages * PAGE_ROWS, RUN_ROWS)
            and 0 < run.live <= run.rows
            and 0 < run.first < run.stop <= run.first + run.pages + run.rows
        ):
            raise collection.damaged(f"run {run.first} is malformed")
    return runs


def layouts_of(collection: Collection, run: Run) -> set[tuple[int, int]]:
    """The (span, length) of each kind of page in a run."""
    try:
        layouts = [collection.pages.layout(span, length) for span, length in json.loads(run.layouts)]
    except (TypeError, ValueError):
        layouts = []
    lengths = {(layout.span, layout.length) for layout in layouts}
    if set(length_classes(np.array(list(lengths), np.int64)).flat) != {run.length_class}:
        raise collection.damaged(f"run {run.first} is malformed")
    return lengths


def buffered(collection: Collection) -> Sources | None:
    """The rows in the write buffer, by id."""
    if not (rows := collection.buffered("ORDER BY id")):
        return None
    ids, blobs, _ = zip(*rows)
    joined, sizes = np.frombuffer(b"".join(blobs), np.uint8), np.array(list(map(len, blobs)), np.int64)
    lengths, odd = np.divmod(sizes - series.HEADER.size, collection.settings.step_bytes)
    if odd.any() or lengths.min() < 1 or lengths.max() * collection.settings.channels > MOST_PAGED_VALUES:
        raise collection.damaged("a series in its write buffer has the wrong size")
    return Sources(
        np.array(ids, np.int64),
        lengths,
        joined.ctypes.data + sizes.cumsum() - sizes + series.HEADER.size,
        joined,
    )


def flush(collection: Collection) -> None:
    if sources := buffered(collection):
        write_runs(collection, sources)
        collection.db.execute(f"DELETE FROM {collection.tables.buffer}")


def write_runs(collection: Collection, sources: Sources) -> None:
    """Store rows that the rows table already lists."""
    _write(collection, {least: draft_pages(collection, least, alike) for least, alike in by_class(sources)})


def _write(collection: Collection, runs: dict[int, list[Draft]]) -> None:
    """Write one run for each class of lengths, in one go."""
    pages: list[_KeyedPage] = []
    new_runs, settings = [], collection.settings
    key = collection.store.values.prepare_write()
    for length_class, drafts in runs.items():
        first, size = key, 0
        for draft in drafts:
            plan = new_plan(draft.layout, draft.rows, settings.channels, settings.itemsize, False, 0)
            pages.append(_KeyedPage(key, sum(plan.value_sizes()), draft))
            key += 1
            size += pages[-1].size
        rows = sum(draft.rows for draft in drafts)
        layouts = json.dumps(sorted({(draft.layout.span, draft.layout.length) for draft in drafts}))
        new_runs.append(Run(first, key, length_class, len(drafts), rows, rows, size, layouts))
    _write_pages(collection, pages, stop=key)
    collection.db.executemany(collection.tables.run_insertion, new_runs)
    _place_rows(collection, pages)
    collection.restamp("pages")


def _write_pages(collection: Collection, pages: list[_KeyedPage], stop: int) -> None:
    """Other threads pack pages while this one stores their values. Then list them, and their boxes."""
    store, tables, salt = collection.store, collection.tables, collection.store.token()
    at_once = max(1, _TASK_BYTES // max(page.size for page in pages))
    tasks = [pages[start : start + at_once] for start in range(0, len(pages), at_once)]
    results = store.runner.map(lambda task: [_pack(collection, page, salt) for page in task], tasks)
    entries, boxes = [], []
    with closing(results), store.values.writing(stop) as put:  # type: ignore[type-var]
        for packed in results:
            for entry, box, value in packed:
                entries.append(entry)
                boxes.append((entry.key, *box))
                put(entry.key, value)
            store.runner.report("write", len(entries), len(pages))
    columns = ", ".join(_PageEntry._fields)
    store.db.executemany(f"INSERT INTO {tables.pages}({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entries)
    on_tree(store.db, tables, tables.tree_insertion, boxes)


def _pack(collection: Collection, page: _KeyedPage, salt: int) -> tuple[_PageEntry, list[float], memoryview]:
    """A page's entry, its box in the R-tree, and its value."""
    key, _, draft = page
    layout, (plan, data, outline, box) = draft.layout, stored_page(collection, draft, key, salt)
    checksums = np.array([checksum(key, data.data), checksum(key, outline.data)], "<u8").tobytes()
    entry = _PageEntry(
        key, layout.span, layout.length, plan.rows, live_mask(plan.rows), outline.tobytes(),
        sealed(key, collection.pages.form(layout, plan), checksums), stored_plan(plan),
    )  # fmt: skip
    return entry, box.tolist(), data.data


def _place_rows(collection: Collection, pages: list[_KeyedPage]) -> None:
    ids = np.concatenate([page.draft.sources.ids for page in pages])
    places = np.concatenate([page.key * PAGE_ROWS + np.arange(page.draft.rows) for page in pages])
    order = np.argsort(ids)
    insertion = f"INSERT INTO {collection.tables.rows}(id, tsdb_place)"
    upsert = "ON CONFLICT (id) DO UPDATE SET tsdb_place = excluded.tsdb_place"  # The quickest bulk UPDATE.
    insert_rows(collection.db, insertion, [ids[order], places[order]], upsert)


def merge(collection: Collection, runs: list[Run], original: Collection | None = None) -> None:
    """Replace runs of one class with a single run of their live rows. A copy reads those in its original."""
    source = original or collection
    db, tables, store = collection.db, collection.tables, collection.store
    ranges = [(run.first, run.stop) for run in runs]
    pages = db.executemany(
        f"SELECT key, live FROM {tables.pages} WHERE key >= ? AND key < ?", ranges
    ).fetchall()
    places = collection.pages.live_places(pages)
    if len(places) != sum(run.live for run in runs):
        raise collection.damaged("its pages and its runs disagree")
    if len(places):
        least = runs[0].length_class
        sources = source.pages.sources(source.store.values.pin(), places)
        if not least <= sources.lengths.min() <= sources.lengths.max() <= greatest_in_class(least):
            raise collection.damaged("a page holds a series of the wrong length")
        _write(collection, {least: draft_pages(collection, least, sources)})
    on_tree(db, tables, f"DELETE FROM {tables.tree} WHERE key = ?", ((key,) for key, _ in pages))
    db.executemany(f"DELETE FROM {tables.pages} WHERE key >= ? AND key < ?", ranges)
    db.executemany(f"DELETE FROM {tables.runs} WHERE first = ? AND stop = ?", ranges)
    collection.restamp("pages")
    store.values.discard(ranges)


def settled_size() -> tuple[int, int]:
    """The least rows, or bytes, of a run that is too large to be merged with others like it."""
    return RUN_ROWS // _FAN_IN + 1, RUN_BYTES // _FAN_IN + 1


def merge_piles(collection: Collection) -> None:
    """Merge runs until no class has `_FAN_IN` of like size."""
    settled_rows, settled_bytes = settled_size()
    while True:
        piles = defaultdict(list)
        for run in list_runs(collection):
            if run.live < settled_rows and run.live_bytes < settled_bytes:
                piles[int(math.log(run.live + 0.5, _FAN_IN)), run.length_class].append(run)
        if not (full := [piles[tier][:_FAN_IN] for tier in sorted(piles) if len(piles[tier]) >= _FAN_IN]):
            return
        for pile in full:
            merge(collection, pile)


def repack(collection: Collection) -> None:
    """Leave no buffered or deleted rows or pages of format 1, and as few runs as their size limits allow."""
    flush(collection)
    piles: list[list[Run]] = []
    for run in sorted(list_runs(collection), key=lambda run: (run.length_class, run.live)):
        pile = [*piles[-1], run] if piles and piles[-1][0].length_class == run.length_class else []
        if pile and sum(r.live for r in pile) <= RUN_ROWS and sum(r.live_bytes for r in pile) <= RUN_BYTES:
            piles[-1] = pile
        else:
            piles.append([run])
    for pile in piles:
        if len(pile) > 1 or pile[0].live < pile[0].rows or pile[0].is_format_1:
            merge(collection, pile)
