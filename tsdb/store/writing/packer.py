"""Turns series into pages, for a run on disk or for the write buffer in memory."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.narrow import narrowed
from tsdb.kernels.pages.format import (
    BLOCK_ROWS,
    OUTLINE_BYTES,
    PAGE_ROWS,
    TREE_DIMENSIONS,
    PagePlan,
    PageSizes,
    new_plan,
)
from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.sources import Sources

_CLASS_BITS = 4  # Lengths that agree in this many leading bits share a class: eight to an octave.
_ROWS_FOR_OWN_PAGES = 2 * PAGE_ROWS
_TASK_BYTES = 8 << 20
_TASK_ROWS = 1 << 15


class Draft(NamedTuple):
    """The rows of a page that is yet to be packed."""

    layout: PageSizes
    sources: Sources

    @property
    def rows(self) -> int:
        return len(self.sources.ids)


class PackedPage(NamedTuple):
    plan: PagePlan
    data: NDArray[np.uint8]
    outline: NDArray[np.uint8]
    box: NDArray[np.float64]


def length_classes(lengths: Ids) -> Ids:
    """The least length of each length's class."""
    spare = np.maximum(np.frexp(lengths)[1] - _CLASS_BITS, 0)
    return lengths >> spare << spare


def greatest_in_class(least: int) -> int:
    return least + (1 << max(least.bit_length() - _CLASS_BITS, 0)) - 1


def by_class(sources: Sources) -> Iterator[tuple[int, Sources]]:
    classes = length_classes(sources.lengths)
    if classes.min() == classes.max():
        yield int(classes[0]), sources
        return
    for least in np.unique(classes).tolist():
        yield least, sources.take(classes == least)


def draft_pages(collection: Collection, least: int, sources: Sources) -> list[Draft]:
    """Share one class's series among pages. A common length gets pages of its own, with tighter bounds."""
    counts = np.bincount(sources.lengths - least)
    rare = (counts > 0) & (counts < _ROWS_FOR_OWN_PAGES)
    rare &= rare.sum() > 1
    groups = [(n, n, sources.lengths == n) for n in (least + np.flatnonzero((counts > 0) & ~rare)).tolist()]
    if rare.any():
        groups.append((least, greatest_in_class(least), rare[sources.lengths - least]))
    drafts = []
    for span, length, chosen in groups:
        group, layout = _arranged(collection, sources.take(chosen)), collection.pages.layout(span, length)
        drafts += [
            Draft(layout, group.take(slice(at, at + PAGE_ROWS))) for at in range(0, len(group.ids), PAGE_ROWS)
        ]
    return drafts


def _arranged(collection: Collection, sources: Sources) -> Sources:
    """The series in an order that puts similar ones in the same page and block."""
    from tsdb.kernels.pages import packing

    count, channels, mode = len(sources.ids), collection.settings.channels, collection.settings.mode
    if count <= BLOCK_ROWS:
        return sources
    features = np.zeros((count, packing.FEATURES), np.float32)
    order, keys = np.arange(count), np.empty(count, np.float32)
    codecs, longest = sources.codecs(collection.settings), int(sources.lengths.max())
    axes = packing.tree_axes(longest, channels)
    at_once = max(1, _TASK_BYTES // (longest * collection.settings.step_bytes))

    def extract(start: int) -> None:
        scratch = np.empty(packing.feature_scratch_size(longest, channels))
        stop = min(start + at_once, count)
        packing.extract_features(
            sources.addresses, codecs, sources.lengths, start, stop, channels, mode, scratch, features
        )

    def split(part: tuple[int, int]) -> list[tuple[int, int]]:
        start, stop = part
        if stop - start <= _TASK_ROWS:
            packing.arrange_rows(features, order, keys, axes, start, stop)
            return []
        middle = packing.split_rows(features, order, keys, axes, start, stop)
        return [(start, middle), (middle, stop)]

    _each(collection, extract, range(0, count, at_once))
    parts = [(0, count)]
    while parts:
        parts = [half for halves in _each(collection, split, parts) for half in halves]
    return sources.take(order)


def _each(collection: Collection, function: Any, items: Sequence[Any]) -> list[Any]:
    return list(collection.store.runner.map(function, items) if len(items) > 1 else map(function, items))


def pack_page(collection: Collection, draft: Draft, salt: int = 0) -> PackedPage:
    """A page of plain records, without checksums. Any thread may call this, and the next."""
    from tsdb.kernels.pages import packing

    (layout, sources), settings, channels = draft, collection.settings, collection.settings.channels
    plan = new_plan(layout, draft.rows, channels, settings.itemsize, False, salt)
    memory = (
        np.zeros(plan.value_sizes()[0], np.uint8),
        np.zeros(channels * OUTLINE_BYTES, np.uint8),
        np.empty(2 * TREE_DIMENSIONS),
    )
    scratch = np.empty(packing.scratch_size(layout, channels, draft.rows))
    rows = sources.addresses, sources.codecs(settings), sources.lengths, sources.ids
    packing.write_page(*rows, channels, settings.mode, layout, plan, scratch, *memory)
    return PackedPage(plan, *memory)


def stored_page(collection: Collection, draft: Draft, key: int, salt: int) -> PackedPage:
    """A page as it is stored under a key: narrow if its series allow, and with its checksums."""
    from tsdb.kernels.pages.checksums import seal_page

    page = pack_page(collection, draft, salt)
    page = _narrow_page(collection, draft, page) or page
    seal_page(page.data, key, draft.layout, page.plan)
    return page


def _narrow_page(collection: Collection, draft: Draft, page: PackedPage) -> PackedPage | None:
    (layout, sources), settings, plain = draft, collection.settings, page.plan
    plan = new_plan(layout, draft.rows, settings.channels, settings.itemsize, True, plain.salt)
    if plan.stride >= plain.stride:
        return None
    records, at = page.data[plain.records_at :].reshape(draft.rows, -1), layout.values_at
    values = records[:, at : at + layout.length * settings.step_bytes].view(settings.dtype)
    values = values.reshape(draft.rows, layout.length, settings.channels)
    if layout.span < layout.length:  # Zeros past a series' end might be far from its values.
        values = np.where(
            (np.arange(layout.length) < sources.lengths[:, None])[..., None], values, values[:, :1]
        )
    packed, fits = narrowed(values, every=True)
    if not fits.all():
        return None
    data = np.zeros(plan.value_sizes()[0], np.uint8)
    data[: plan.records_at] = page.data[: plan.records_at]
    new_records = data[plan.records_at :].reshape(draft.rows, -1)
    new_records[:, :at], new_records[:, at : at + packed.shape[1]] = records[:, :at], packed
    return page._replace(plan=plan, data=data)
