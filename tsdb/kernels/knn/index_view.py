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
from tsdb.kernels.pages.format import ADDRESS_BITS, DIRECTORY_BITS, OUTLINE_BYTES, PAGE_ROWS
from tsdb.kernels.pages.structs import PageLayout, Scale, outline_at, regions

SUMMARY = 0  # The number of a page's first value. Those that hold its records follow.
VALUES_PER_PAGE = 1 + PAGE_ROWS  # At the most, each record has a value to itself.
ROOT = 0
UNREAD, LEAF = -1, 0
_ALIGNMENT_BITS = 4  # The directory drops these from an address, in which they are 0.
_MOST_SPINS = 20_000


@struct
class PageEntry(Struct):
    key: int
    rows: int
    layout: int
    resident: int  # For a page of the write buffer, the address of its values, end to end.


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

    directory: Ints  # Where the values verified so far lie: see tsdb.store.values.
    read_node: Callback  # Fills in a cell's children.
    fetch: Callback  # Verifies the value page * VALUES_PER_PAGE + value, and returns its address.
    fetching: int


@routine(forceinline=True)
def outline_of(index: IndexView, page: int, channels: int) -> tuple[Scale, Bytes]:
    return outline_at(address(index.outlines) + page * channels * OUTLINE_BYTES, channels)


@routine
def known_address(index: IndexView, page: int, value: int) -> int:
    """Where one of a page's values lies, or 0 if it has not been fetched yet."""
    entry = index.pages[page]
    if entry.resident:
        if value == SUMMARY:
            return entry.resident
        layout = index.layouts[entry.layout]
        _, _, _, records = regions(layout, entry.rows)
        return entry.resident + records + (value - 1) * layout.per_value * layout.stride
    key = entry.key + value
    known = index.directory[key & ((1 << DIRECTORY_BITS) - 1)]
    if known >> ADDRESS_BITS != key >> DIRECTORY_BITS:
        return 0
    return (known & ((1 << ADDRESS_BITS) - 1)) << _ALIGNMENT_BITS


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
