"""Turns series into pages, for a run on disk or for the write buffer in memory."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.pages.format import BLOCK_ROWS, OUTLINE_BYTES, PAGE_ROWS, TREE_DIMENSIONS, PageSizes
from tsdb.series import Series
from tsdb.store.collection import Collection, Ids

if TYPE_CHECKING:  # It loads numba, which reading a database does not need.
    from tsdb.kernels.pages.packing import SourceForm

_CLASS_BITS = 4  # Lengths that agree in this many leading bits share a class: eight to an octave.
_ROWS_FOR_OWN_PAGES = 2 * PAGE_ROWS
_TASK_BYTES = 8 << 20
_TASK_ROWS = 1 << 15


class Sources(NamedTuple):
    """Series of a collection's type and channels, by address. `owner` keeps that memory alive."""

    ids: Ids
    lengths: Ids
    addresses: Ids
    owner: object = None

    def array(self, at: int, channels: int, dtype: str) -> Series:
        size = int(self.lengths[at]) * channels * np.dtype(dtype).itemsize
        memory = (ctypes.c_char * size).from_address(int(self.addresses[at]))
        return np.frombuffer(memoryview(memory), dtype).reshape(-1, channels)

    def take(self, chosen: Any) -> "Sources":
        return Sources(self.ids[chosen], self.lengths[chosen], self.addresses[chosen], self.owner)


class Draft(NamedTuple):
    """The rows of a page that is yet to be packed."""

    layout: PageSizes
    sources: Sources

    @property
    def rows(self) -> int:
        return len(self.sources.ids)


class PackedPage(NamedTuple):
    data: NDArray[np.uint8]  # Its values, end to end.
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

    count, channels = len(sources.ids), collection.settings.channels
    if count <= BLOCK_ROWS:
        return sources
    features = np.zeros((count, packing.FEATURES), np.float32)
    order, keys = np.arange(count), np.empty(count, np.float32)
    form, longest = _form(collection), int(sources.lengths.max())
    at_once = max(1, _TASK_BYTES // (longest * collection.settings.step_bytes))

    def extract(start: int) -> None:
        scratch = np.empty(packing.feature_scratch_size(longest, channels))
        stop = min(start + at_once, count)
        packing.extract_features(
            sources.addresses, sources.lengths, start, stop, form.address, scratch, features
        )

    def split(part: tuple[int, int]) -> list[tuple[int, int]]:
        start, stop = part
        if stop - start <= _TASK_ROWS:
            packing.arrange_rows(features, order, keys, start, stop)
            return []
        middle = packing.split_rows(features, order, keys, start, stop)
        return [(start, middle), (middle, stop)]

    _each(collection, extract, range(0, count, at_once))
    parts = [(0, count)]
    while parts:
        parts = [half for halves in _each(collection, split, parts) for half in halves]
    return sources.take(order)


def _each(collection: Collection, function: Any, items: Sequence[Any]) -> list[Any]:
    return list(collection.store.runner.map(function, items) if len(items) > 1 else map(function, items))


def pack_page(collection: Collection, draft: Draft) -> PackedPage:
    """Any thread may call this."""
    from tsdb.kernels.pages import packing

    (layout, sources), channels = draft, collection.settings.channels
    rows, form = draft.rows, _form(collection)
    page = PackedPage(
        np.zeros(layout.summary_bytes(rows) + rows * layout.stride, np.uint8),
        np.zeros(channels * OUTLINE_BYTES, np.uint8),
        np.empty(2 * TREE_DIMENSIONS),
    )
    scratch = np.empty(packing.scratch_size(layout, channels, rows))
    packing.write_page(sources.addresses, sources.lengths, sources.ids, form.address, layout, scratch, *page)
    return page


def _form(collection: Collection) -> "SourceForm":
    from tsdb.kernels.codec import codec_of
    from tsdb.kernels.pages.packing import SourceForm

    settings = collection.settings
    return SourceForm(codec=codec_of(settings.dtype), channels=settings.channels, mode=settings.mode)
