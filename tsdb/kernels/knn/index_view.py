"""A collection's tree and pages as kernels see them. Python fills in each part when it is first needed."""

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Bytes,
    Callback,
    Ints,
    Masks,
    Singles,
    Struct,
    address,
    atomic_swap,
    call_python,
    struct,
)
from tsdb.kernels.pages.format import OUTLINE_BYTES, PAGE_BLOCKS, PAGE_ROWS
from tsdb.kernels.pages.structs import PageLayout, Plan, Scale, outline_at

VALUES_PER_PAGE = 1 + PAGE_ROWS  # In format 1, each record may have a value to itself.
# A page has a bit for each part that has been verified: a word for each block's records, and then a word
# with one bit for each block's fine summary and one for the head. Threads that race can only lose a bit.
SUMMARIES_WORD, HEAD_BIT, VERIFIED_WORDS = PAGE_BLOCKS, PAGE_BLOCKS, 2 * PAGE_BLOCKS
ROOT = 0
UNREAD, LEAF = -1, 0
_MOST_SPINS = 20_000


@struct
class PageEntry(Struct):
    key: int
    layout: int
    plan: Plan
    first_value: int  # In `addresses`.


@struct
class IndexView(Struct):
    layouts: PageLayout  # Shortest first.
    layout_count: int
    pages: PageEntry
    capacity: int  # Page numbers are below this.
    stored_count: int  # How many pages the tree holds.
    outlines: Bytes

    # The candidates of this search.
    rows: int
    live: Masks  # Which rows of each block.
    listed: Ints  # Pages to visit besides those that the tree yields.
    listed_count: int
    use_tree: int
    use_summaries: int

    # The R-tree's cells, of which ROOT alone has no box.
    boxes: Singles  # One array for each end of each dimension, `cell_pitch` apart.
    cell_pitch: int
    child_count: Ints  # Or UNREAD, or LEAF.
    first_child: Ints  # For a LEAF, its page.

    addresses: Ints  # Of the pages' values, or 0 until they are fetched.
    verified: Masks
    read_node: Callback  # Fills in a cell's children.
    fetch: Callback  # Finds the value page * VALUES_PER_PAGE + value, and returns its address.
    fetching: int
    fail: Callback  # Raises, for a page with a part that fails its checksum.

    # Reading ahead: see tsdb.store.values.Pin.
    is_cold: Callback
    cold: int  # What it last said.
    announcer: int
    advice: int


@routine(forceinline=True)
def outline_of(index: IndexView, page: int, channels: int) -> tuple[Scale, Bytes]:
    return outline_at(address(index.outlines) + page * channels * OUTLINE_BYTES, channels)


@routine(forceinline=True)
def known_address(index: IndexView, page: int, value: int) -> int:
    """Where one of a page's values lies, or 0 if it has not been fetched yet."""
    return int(index.addresses[index.pages[page].first_value + value])


@routine(forceinline=True)
def value_address(index: IndexView, page: int, value: int) -> int:
    known = known_address(index, page, value)
    return known if known else _fetch(index, page * VALUES_PER_PAGE + value)


@routine(apart=True)
def _fetch(index: IndexView, request: int) -> int:
    # Threads that sleep on the GIL by turns are slower than one alone, so wait awake, though not for a disk.
    for _ in range(_MOST_SPINS):
        if not atomic_swap(index, "fetching", 1):
            break
    found = call_python(index.fetch, request)
    atomic_swap(index, "fetching", 0)
    return found
