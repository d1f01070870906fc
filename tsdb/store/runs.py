"""Runs: pages written together, under consecutive keys, for one class of lengths.

A larger run has tighter pages, so runs of like size are merged as they pile up, and a run is
rewritten once much of it is deleted. Each row is thus rewritten a logarithmic number of times.
"""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from tsdb import series
from tsdb.kernels.pages.format import PAGE_ROWS
from tsdb.store.collection import MOST_PAGED_VALUES, Collection, Ids
from tsdb.store.packer import (
    Draft,
    Sources,
    by_class,
    draft_pages,
    greatest_in_class,
    length_classes,
    pack_page,
)
from tsdb.store.schema import insert_rows
from tsdb.store.sidecar.addresses import Pin, checksum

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
    bytes: int
    shapes: str

    @property
    def live_bytes(self) -> int:
        return self.bytes * self.live // self.rows


_RUN_TYPES = tuple(Run.__annotations__.values())


def list_runs(collection: Collection) -> list[Run]:
    runs = list(
        itertools.starmap(
            Run, collection.db.execute(f"SELECT * FROM {collection.tables.runs} ORDER BY first")
        )
    )
    for run in runs:
        if tuple(map(type, run)) != _RUN_TYPES or not (
            0 < run.pages <= run.rows <= min(run.pages * PAGE_ROWS, RUN_ROWS) and 0 < run.live <= run.rows
        ):
            raise collection.damaged(f"run {run.first} is malformed")
    return runs


def shapes_of(collection: Collection, run: Run) -> set[tuple[int, int]]:
    """The (span, length) of each kind of page in a run."""
    try:
        shapes = {collection.layout(*shape)[:2] for shape in json.loads(run.shapes)}
    except (TypeError, ValueError):
        shapes = set()
    if set(length_classes(np.array(list(shapes), np.int64)).flat) != {run.length_class}:
        raise collection.damaged(f"run {run.first} is malformed")
    return shapes


def live_mask(rows: int) -> bytes:
    return ((1 << rows) - 1).to_bytes(PAGE_ROWS // 8, "little")


def buffered(collection: Collection) -> Sources | None:
    """The rows in the write buffer, by id."""
    rows: list[Any] = collection.db.execute(
        f"SELECT id, series FROM {collection.tables.buffer} ORDER BY id"
    ).fetchall()
    if not rows:
        return None
    ids, blobs = zip(*rows)
    if set(map(type, ids)) != {int} or set(map(type, blobs)) != {bytes}:
        raise collection.damaged("its write buffer is malformed")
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
    """Write one run for each class, in one go."""
    db, tables, runner = collection.db, collection.tables, collection.store.runner
    first_key = collection.store.next_key()
    drafts = [draft for pages in runs.values() for draft in pages]
    sizes = [draft.layout.value_sizes(len(draft.sources.ids)) for draft in drafts]
    keys = list(itertools.accumulate(map(len, sizes), initial=first_key))
    page_rows, boxes = [], []

    def pack(number: int) -> tuple[list[Any], tuple[Any, ...], list[float]]:
        (layout, sources), key = drafts[number], keys[number]
        page, count = pack_page(collection, drafts[number]), len(sources.ids)
        ends = list(itertools.accumulate(sizes[number], initial=0))
        values = [page.data.data[start:stop] for start, stop in itertools.pairwise(ends)]
        outline, shape = page.outline.tobytes(), (key, layout.span, layout.length, count)
        checksums = [*map(checksum, itertools.count(key), values), checksum(key, outline)]
        row = (
            *shape,
            live_mask(count),
            outline,
            collection.sealed(*shape, np.array(checksums, "<u8").tobytes()),
        )
        return values, row, [key, *page.box.tolist()]

    def values() -> Iterator[Any]:
        at_once = max(1, _TASK_BYTES // max(map(sum, sizes)))
        tasks = [range(start, min(start + at_once, len(drafts))) for start in range(0, len(drafts), at_once)]
        with closing(runner.map(lambda task: list(map(pack, task)), tasks)) as results:  # type: ignore[type-var]
            for packed in results:
                for page_values, row, box in packed:
                    page_rows.append(row)
                    boxes.append(box)
                    yield from page_values
                runner.report("write", len(boxes), len(drafts))

    with closing(values()) as stream:  # type: ignore[type-var]
        collection.store.write_values(first_key, keys[-1] - first_key, stream)
    db.executemany(f"INSERT INTO {tables.pages} VALUES (?, ?, ?, ?, ?, ?, ?)", page_rows)
    db.executemany(tables.tree_insertion, boxes)
    start = 0
    for least, pages in runs.items():
        stop, rows = start + len(pages), sum(len(page.sources.ids) for page in pages)
        shapes = json.dumps(sorted({page.layout[:2] for page in pages}))
        run = Run(
            keys[start], keys[stop], least, len(pages), rows, rows, sum(map(sum, sizes[start:stop])), shapes
        )
        db.execute(f"INSERT INTO {tables.runs} VALUES (?, ?, ?, ?, ?, ?, ?, ?)", run)
        start = stop

    ids = np.concatenate([draft.sources.ids for draft in drafts])
    places = np.concatenate([key * PAGE_ROWS + np.arange(len(d.sources.ids)) for key, d in zip(keys, drafts)])
    order = np.argsort(ids)
    upsert = "ON CONFLICT (id) DO UPDATE SET tsdb_place = excluded.tsdb_place"  # The quickest bulk UPDATE.
    insert_rows(db, f"INSERT INTO {tables.rows}(id, tsdb_place)", [ids[order], places[order]], upsert)
    collection.restamp("pages")


def stored_sources(collection: Collection, pin: Pin, places: Ids, shortest: int, longest: int) -> Sources:
    """The series at some places, where they lie."""
    from tsdb.kernels.pages.records import read_headers

    records, addresses = collection.records(pin, places)
    sources = Sources(np.empty_like(records), np.empty_like(records), addresses, pin)
    read_headers(records, sources.ids, sources.lengths)
    if not shortest <= sources.lengths.min() <= sources.lengths.max() <= longest:
        raise collection.damaged("a page holds a series of the wrong length")
    return sources


def merge(collection: Collection, runs: list[Run]) -> None:
    """Replace runs of one class with a single run of their live rows."""
    db, tables, store = collection.db, collection.tables, collection.store
    ranges = [(run.first, run.stop) for run in runs]
    pages: list[Any] = db.executemany(
        f"SELECT key, CAST(ifnull(live, '') AS BLOB) FROM {tables.pages} WHERE key >= ? AND key < ?", ranges
    ).fetchall()
    keys = np.array([key for key, _ in pages], np.int64)
    live = np.unpackbits(np.frombuffer(b"".join(mask for _, mask in pages), np.uint8), bitorder="little")
    slots = np.flatnonzero(live)
    if len(slots) != sum(run.live for run in runs) or len(live) != len(keys) * PAGE_ROWS:
        raise collection.damaged("its pages and its runs disagree")
    if len(slots):
        places, least = keys[slots // PAGE_ROWS] * PAGE_ROWS + slots % PAGE_ROWS, runs[0].length_class
        sources = stored_sources(collection, store.pin(), places, least, greatest_in_class(least))
        _write(collection, {least: draft_pages(collection, least, sources)})
    db.executemany(f"DELETE FROM {tables.tree} WHERE key = ?", ((key,) for key, _ in pages))
    db.executemany(f"DELETE FROM {tables.pages} WHERE key >= ? AND key < ?", ranges)
    db.executemany(f"DELETE FROM {tables.runs} WHERE first = ? AND stop = ?", ranges)
    collection.restamp("pages")
    store.discard(ranges)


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
    """Leave no buffered or deleted rows, and as few runs as their size limits allow."""
    flush(collection)
    piles: list[list[Run]] = []
    for run in sorted(list_runs(collection), key=lambda run: (run.length_class, run.live)):
        pile = [*piles[-1], run] if piles and piles[-1][0].length_class == run.length_class else []
        if pile and sum(r.live for r in pile) <= RUN_ROWS and sum(r.live_bytes for r in pile) <= RUN_BYTES:
            piles[-1] = pile
        else:
            piles.append([run])
    for pile in piles:
        if len(pile) > 1 or pile[0].live < pile[0].rows:
            merge(collection, pile)
