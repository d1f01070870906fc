"""The pages that an index has read the entries of, as the arrays that kernels take."""

import weakref
from typing import Any

import apsw
import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.codec import codec_of
from tsdb.kernels.compiler.memory import address_of, aligned_zeros
from tsdb.kernels.knn.index_view import VALUES_PER_PAGE, VERIFIED_WORDS, PageEntry
from tsdb.kernels.pages.format import OUTLINE_BYTES, PAGE_BLOCKS, PAGE_ROWS, PagePlan
from tsdb.kernels.pages.structs import Plan
from tsdb.sqltext import BUILT_IN
from tsdb.store.collection import Collection, Ids
from tsdb.store.parts.pages import ENTRY, PageForm, StoredPage, live_mask
from tsdb.store.values import Pin
from tsdb.store.writing.packer import Draft, PackedPage, pack_page
from tsdb.store.writing.runs import Run

_ALL_VERIFIED = 2**32 - 1


class PageTable:
    """Pages are numbered in the order read, after `spare` for those packed from the write buffer."""

    def __init__(
        self, collection: Collection, runs: list[Run], spare: int, layouts: dict[tuple[int, int], int]
    ) -> None:
        self._collection, self.spare, self._layouts = collection, spare, layouts
        self.capacity = capacity = spare + sum(run.pages for run in runs)
        self.numbers: dict[int, int] = {}  # By key.
        self._count = spare
        self._forms: list[PageForm] = []
        self._checksums: list[bytes] = []
        self._plans: dict[PagePlan, Plan] = {}
        self._resident: list[PackedPage] = []
        self._pin: Any = lambda: None
        self._generation = 0

        self.entries = np.zeros(capacity, np.dtype(PageEntry))
        self.live = np.zeros((capacity, PAGE_BLOCKS), np.uint32)
        self.outlines = np.zeros((capacity, collection.settings.channels * OUTLINE_BYTES), np.uint8)
        self.verified = aligned_zeros((capacity, VERIFIED_WORDS), np.uint32)
        # A format 1 page is verified whole, as it is fetched. The size is that of a page's first value.
        self._rows, self._whole, self._sizes = np.zeros((3, capacity), np.int64)
        self._value_count = spare
        values = sum(min(max(run.stop - run.first, 0), run.pages * VALUES_PER_PAGE) for run in runs)
        self.addresses = np.zeros(spare + values, np.int64)

    @property
    def is_complete(self) -> bool:
        return self._count == self.capacity

    def hold(self, drafts: list[Draft]) -> None:
        """Pack the write buffer into the first pages."""
        self._resident = [pack_page(self._collection, draft) for draft in drafts]
        for number, ((layout, _), page) in enumerate(zip(drafts, self._resident)):
            self.entries[number] = 0, self._layouts[layout[:2]], self._plan_address(page.plan), number
            self.live[number] = np.frombuffer(live_mask(page.plan.rows), "<u4")
            self.outlines[number], self.addresses[number] = page.outline, address_of(page.data)
            self.verified[number] = _ALL_VERIFIED

    def _plan_address(self, plan: PagePlan) -> int:
        if plan not in self._plans:
            settings = self._collection.settings
            codec = codec_of(settings.dtype, settings.channels if plan.narrow else 0)
            self._plans[plan] = Plan(**plan._asdict(), codec=codec)
        return self._plans[plan].address

    # Entries

    def numbers_of(self, keys: list[int]) -> list[int]:
        if not self.is_complete and (unknown := [key for key in keys if key not in self.numbers]):
            self._read(f"WHERE key IN {BUILT_IN}.carray(?)", apsw.carray(np.array(unknown, np.int64)))
        try:
            return list(map(self.numbers.__getitem__, keys))
        except KeyError as error:
            raise self._collection.damaged(f"page {error} is not listed") from None

    def read_all(self) -> None:
        if not self.is_complete:
            self._read("")
        if not self.is_complete:
            raise self._collection.damaged("its pages and its runs disagree")

    def reload_masks(self, ranges: list[tuple[int, int]]) -> None:
        collection = self._collection
        sql = f"SELECT key, live FROM {collection.tables.pages} WHERE key >= ? AND key < ?"
        masks: Any = collection.db.executemany(sql, ranges)
        if known := [(self.numbers[key], live) for key, live in masks if key in self.numbers]:
            numbers, lives = zip(*known)
            self.live[list(numbers)] = self._masks(lives, self._rows[list(numbers)])

    def _read(self, clause: str, *values: Any) -> None:
        collection = self._collection
        sql = f"SELECT {ENTRY}, live, outline FROM {collection.pages.table} {clause}"
        rows: list[Any] = collection.db.execute(sql, values).fetchall()
        if not (new := [row for row in rows if row[0] not in self.numbers]):
            return
        *entries, lives, outlines = zip(*new)
        keys, (forms, which) = entries[0], collection.pages.checked_forms(entries, outlines)
        layouts, plans, counts, *facts = np.array(list(map(self._describe, forms)))[which].T
        added, stops = slice(self._count, self._count + len(new)), self._value_count + counts.cumsum()
        if added.stop > self.capacity or stops[-1] > len(self.addresses):
            raise collection.damaged("its pages and its runs disagree")
        self.entries[added].view(np.int64).reshape(len(new), -1).T[:] = keys, layouts, plans, stops - counts
        self._rows[added], self._whole[added], self._sizes[added] = facts
        self.live[added] = self._masks(lives, self._rows[added])
        self.outlines[added] = self._joined(outlines, self.outlines)
        self.verified[added] = self._whole[added, None]
        self._forms += map(forms.__getitem__, which.tolist())
        self._checksums += entries[-1]
        self._count, self._value_count = added.stop, int(stops[-1])
        self.numbers.update(zip(keys, range(added.start, added.stop)))

    def _describe(self, form: PageForm) -> tuple[int, ...]:
        if (layout := self._layouts.get(form.layout[:2])) is None:
            raise self._collection.damaged("its pages and its runs disagree")
        plan, whole = form.plan, _ALL_VERIFIED if form.plan.per_value else 0
        return layout, self._plan_address(plan), len(form.sizes), plan.rows, whole, form.sizes[0]

    def _masks(self, lives: Any, rows: Ids) -> NDArray[Any]:
        short = np.flatnonzero(rows < PAGE_ROWS).tolist()
        masks = self._joined(lives, self.live)
        if any(int.from_bytes(lives[at], "little") >> int(rows[at]) for at in short):
            raise self._collection.damaged("a page lists more rows than it has")
        return masks

    def _joined(self, blobs: Any, like: NDArray[Any]) -> NDArray[Any]:
        if set(map(type, blobs)) != {bytes} or set(map(len, blobs)) != {like[0].nbytes}:
            raise self._collection.damaged("a page's entry has the wrong size")
        return np.frombuffer(b"".join(blobs), like.dtype).reshape(len(blobs), -1)

    # Values

    def stored(self, listed: Ids | None) -> Ids:
        """The numbers of those listed pages that are not the write buffer's, or with None of all such."""
        if listed is not None:
            return listed[listed >= self.spare]
        self.read_all()
        return np.arange(self.spare, self.capacity)

    def lots(self, numbers: Ids, most_bytes: int) -> list[Ids]:
        """Stored pages in groups of about so many bytes, by key."""
        numbers = numbers[np.argsort(self.entries["key"][numbers])]
        return np.split(numbers, 1 + np.flatnonzero(np.diff(self._sizes[numbers].cumsum() // most_bytes)))

    def size(self, numbers: Ids) -> int:
        return int(self._sizes[numbers].sum())

    def pin(self, listed: Ids | None) -> Pin:
        """For a search of these pages. A cache is filled first, as other threads cannot ask SQLite."""
        values = self._collection.store.values
        self._follow(pin := values.pin())
        if values.cache_bytes is None or self.addresses[self.spare :].all():
            return pin
        numbers = self.stored(listed)
        if not self.addresses[firsts := self.entries["first_value"][numbers]].all():
            keys, sizes = self.entries["key"][numbers].tolist(), self._sizes[numbers].tolist()
            del pin  # So that what is evicted goes before more is read.
            self._follow(pin := values.pin_all(dict(zip(keys, sizes))))
            self.addresses[firsts] = list(map(pin.find, keys, sizes))
        return pin

    def _follow(self, pin: Pin) -> None:
        """Forget what was found and verified, unless it is still good under this pin."""
        if self._pin() is not pin or self._generation != pin.generation:
            self._pin, self._generation = weakref.ref(pin), pin.generation
            self.addresses[self.spare :] = 0
            self.verified[self.spare :] = self._whole[self.spare :, None]

    def fetch(self, pin: Pin, request: int) -> int:
        number, value = divmod(request, VALUES_PER_PAGE)
        keys, firsts, at = self.entries["key"], self.entries["first_value"], number - self.spare
        page = StoredPage(int(keys[number]), self._forms[at], self._checksums[at])
        self.addresses[firsts[number] + value] = address = page.address(pin, value)
        if not page.form.plan.per_value:  # A call from a kernel costs more than many of these.
            near = np.fromiter(filter(None, map(self.numbers.get, pin.found_with(page.key))), np.int64)
            near = near[(self._whole[near] | self.addresses[firsts[near]]) == 0]
            self.addresses[firsts[near]] = list(
                map(pin.find, keys[near].tolist(), self._sizes[near].tolist())
            )
        return address

    def fail(self, pin: Pin, number: int) -> None:
        raise pin.failure(int(self.entries["key"][number]))
