"""Looks for damage: in each file, between the two, and between the index and the series."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import apsw
import numpy as np

from tsdb import series
from tsdb.errors import DatabaseError, OperationalError
from tsdb.kernels.pages.format import HEAD_AT, PAGE_ROWS, PagePlan, PageSizes, blocks_in
from tsdb.store.catalog import Catalog
from tsdb.store.collection import Collection
from tsdb.store.parts.pages import ENTRY
from tsdb.store.parts.tree import on_tree
from tsdb.store.schema import ADDED_TABLES, BUFFERED, RECORDING
from tsdb.store.writing import runs
from tsdb.store.writing.packer import Draft, pack_page

Check = Callable[[], Iterable[str]]

_MOST_PER_CHECK = 100
_CHUNKS_AT_ONCE = 64
# What reading a damaged table can raise, as any of its values may have any type.
_SYMPTOMS = (
    DatabaseError,
    apsw.SQLError,
    apsw.CorruptError,
    TypeError,
    ValueError,
    LookupError,
    ArithmeticError,
)


def problems(catalog: Catalog, more: Iterable[Check]) -> list[tuple[str | None, str]]:
    """Each problem, after the name of its collection if it has one. `more` are the caller's own checks."""
    store, collections = catalog.store, list[Collection]()

    def values() -> Iterator[str]:
        collections.extend(catalog.collections())
        if store.exists():
            yield from store.values.problems([keys for each in collections for keys in each.key_ranges()])

    def others() -> Iterator[str]:
        return (text for check in more for text in _outcome(check))

    with store.snapshot():
        found = [
            (None, text) for check in (values, lambda: _tables(store.db), others) for text in _outcome(check)
        ]
        named = [
            (collection.name, text)
            for collection in collections
            for check in (_listing, _runs, _pages, _buffer, _recordings, _ledger)
            for text in _outcome(functools.partial(check, collection))
        ]
    return list(dict.fromkeys([*found, *named]))


def _outcome(check: Check) -> list[str]:
    found: list[str] = []
    try:
        for text in islice(check(), _MOST_PER_CHECK):
            found.append(text)
    except OperationalError:
        raise
    except _SYMPTOMS as error:
        found.append(str(error) if isinstance(error, DatabaseError) else f"a table is malformed: {error}")
    return found


def _tables(db: apsw.Connection) -> Iterator[str]:
    """SQLite's own check, which includes `rtreecheck`."""
    return (f"SQLite: {text}" for (text,) in db.execute("PRAGMA main.integrity_check") if text != "ok")


def _listing(collection: Collection) -> Iterator[str]:
    db, tables = collection.db, collection.tables
    named = "SELECT 1 FROM main.sqlite_schema WHERE type = 'table' AND name = ? COLLATE NOCASE"
    if not db.execute(named, (collection.name,)).fetchall():
        yield "it has no virtual table"
    version = collection.store.version()
    if any(db.table_exists(*tables.named(part).split(".")) != (version > 1) for part in ADDED_TABLES):
        yield f"its tables are not those of format {version}"
    listed = sum(len(ids) for ids, *_ in collection.scan("tsdb_place, tsdb_length, tsdb_revision"))
    if listed != collection.count():
        yield f"it lists {listed} rows but stores {collection.count()}"
    strays = f"SELECT key FROM {tables.tree} EXCEPT SELECT key FROM {tables.pages}"
    yield from (
        f"its R-tree names page {key}, which is not listed" for (key,) in on_tree(db, tables, strays, [()])
    )


def _runs(collection: Collection) -> Iterator[str]:
    db, table, stored = collection.db, collection.tables.pages, runs.list_runs(collection)
    if sum(run.pages for run in stored) != db.execute(f"SELECT count(*) FROM {table}").get:
        yield "its pages and its runs disagree"
    for run in stored:
        key, rows, live, layouts = run.first, 0, 0, set()
        entries: Any = db.execute(
            f"SELECT key, live FROM {table} WHERE key >= ? AND key < ? ORDER BY key", (run.first, run.stop)
        )
        for first, mask in entries:
            layout, plan, sizes, _ = collection.pages[first].form
            key += len(sizes) if first == key else 0
            rows, live = rows + plan.rows, live + int.from_bytes(mask).bit_count()
            layouts.add((layout.span, layout.length))
        if (key, rows, live, layouts) != (run.stop, run.rows, run.live, runs.layouts_of(collection, run)):
            yield f"run {run.first} disagrees with its pages"


def _pages(collection: Collection) -> Iterator[str]:
    db, table = collection.db, collection.tables.pages
    total = db.execute(f"SELECT count(*) FROM {table}").get
    entries: Any = db.execute(f"SELECT live, outline, {ENTRY} FROM {collection.pages.table}")
    for done, entry in enumerate(entries, 1):
        yield from _outcome(functools.partial(_page, collection, *entry))
        collection.store.runner.report("check", done, total)


def _page(collection: Collection, live: bytes, outline: bytes, *entry: Any) -> Iterator[str]:
    """Pack the page's series again, and compare all that searches prune by."""
    page = collection.pages.checked(*entry)
    layout, plan, *_ = page.form
    with collection.store.values.pin() as pin:
        data, *_ = (pin.read(*value) for value in page.values())
        places = page.key * PAGE_ROWS + np.arange(plan.rows)
        sources = collection.pages.sources(pin, places)
        packed = pack_page(collection, Draft(layout, sources))
    if not page.has_outline(outline):
        yield f"the outline of page {page.key} fails its checksum"
    # Another processor may round a level the other way.
    if np.abs(_summaries(data, layout, plan) - _summaries(packed.data, layout, packed.plan)).max() > 1:
        yield f"the summaries of page {page.key} do not describe its series"
    tables = collection.tables
    boxes = on_tree(collection.db, tables, f"SELECT * FROM {tables.tree} WHERE key = ?", [(page.key,)])
    outward = (np.array(boxes[0][1:]) - packed.box).reshape(-1, 2) * (-1, 1) if boxes else -np.inf
    if not np.all(outward >= -1e-9 * np.abs(packed.box).max()):
        yield f"the R-tree has no box around the series of page {page.key}"

    slots = collection.pages.live_places([(page.key, live)]) % PAGE_ROWS
    if (slots >= plan.rows).any():
        yield f"page {page.key} lists more rows than it has"
        return
    slots = slots[np.argsort(sources.ids[slots])]
    expected = sources.ids[slots], places[slots], sources.lengths[slots]
    if not np.array_equal(collection.gather("tsdb_place, tsdb_length", sources.ids[slots]), expected):
        yield f"the rows in page {page.key} are not those said to be there"


def _summaries(data: Any, layout: PageSizes, plan: PagePlan) -> Any:
    data, fine_bytes = np.frombuffer(data, np.uint8), blocks_in(plan.rows) * layout.fine_bytes
    parts = data[HEAD_AT : plan.checksums_at], data[plan.fine_at : plan.fine_at + fine_bytes]
    return np.concatenate(parts, dtype=np.int16)


def _buffer(collection: Collection) -> Iterator[str]:
    tables, settings = collection.tables, collection.settings
    rows: Any = collection.db.execute(
        f"SELECT id, tsdb_place, tsdb_length, series FROM {tables.buffer} LEFT JOIN {tables.rows} USING (id)"
    )
    collection.buffered("")
    for row, place, length, blob in rows:
        values = series.as_series(blob, f"row {row} in the write buffer")
        if (place, values.shape, values.dtype) != (BUFFERED, (length, settings.channels), settings.dtype):
            yield f"row {row} in the write buffer is not as it is listed"


def _recordings(collection: Collection) -> Iterator[str]:
    db, tables, recordings = collection.db, collection.tables, collection.recordings
    listed = f"FROM {tables.rows} WHERE tsdb_place = {RECORDING}"
    strays = db.execute(f"SELECT id FROM {tables.chunks} EXCEPT SELECT id {listed}")
    yield from (f"it has chunks of row {row}, which is no recording" for (row,) in strays)
    rows: Any = db.execute(f"SELECT id, tsdb_length {listed}")
    for row, length in rows:
        if (stored := recordings.stored_length(row)) != length:
            yield f"row {row} is listed with {length} points but has {stored}"
            continue
        for value in recordings.values(row):
            collection.store.values.pin().read(*value)
        for start in range(0, length, step := _CHUNKS_AT_ONCE * recordings.chunk_length):
            series.check_values(recordings.read(row, start, min(start + step, length)), f"row {row}")
            collection.store.runner.report("check", min(start + step, length), length)


def _ledger(collection: Collection) -> Iterator[str]:
    if collection.settings.timed:
        rows: Any = collection.db.execute(f"SELECT id, first_time, step FROM {collection.tables.rows}")
        for row in rows:
            collection.clock(*row)
    return collection.ledger.problems()
