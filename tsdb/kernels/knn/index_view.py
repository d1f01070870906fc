"""A collection's tree and pages as kernels see them. Python fills in each part when it is first needed."""

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Bytes,
    Callback,
    Doubles,
    Ints,
    Masks,
    Singles,
    Struct,
    address,
    atomic_swap,
    call_python,
    offset,
    pointer,
    struct,
)
from tsdb.kernels.knn.query_summary import PageLayout
from tsdb.kernels.pages.format import (
    ADDRESS_BITS,
    BLOCK_ROWS,
    DIRECTORY_BITS,
    OUTLINE_BYTES,
    PAGE_ROWS,
    SUMMARY_PADDING,
)

VALUES_PER_PAGE = 2 * PAGE_ROWS  # More than any page has: `fetch` takes page * this + value.
UNREAD, LEAF = -1, 0
_PATIENCE = 20_000


@struct
class Page(Struct):
    key: int
    rows: int
    layout: int
    resident: int  # For a page of the write buffer, the address of its values, end to end.


@struct
class Catalog(Struct):
    layouts: PageLayout
    layout_count: int
    pages: Page
    page_count: int
    live: Masks  # Which rows of each block are candidates.
    outlines: Bytes
    listed: Ints  # Pages to visit besides those that the tree yields.
    listed_count: int
    use_tree: int
    use_summaries: int

    # The R-tree's cells. Cell 0 stands for the root.
    boxes: Singles  # One array for each end of each dimension, `cell_pitch` apart.
    cell_pitch: int
    child_count: Ints  # Or UNREAD, or LEAF.
    first_child: Ints  # For a LEAF, its page.

    directory: Ints
    read_node: Callback  # Fills in a cell's children.
    fetch: Callback  # Verifies a value and returns its address.
    fetching: int


@routine(forceinline=True)
def outline_of(catalog: Catalog, page: int, channels: int) -> tuple[Doubles, Bytes]:
    outline = offset(catalog.outlines, page * channels * OUTLINE_BYTES)
    return pointer(address(outline), np.float64), offset(outline, 16 * channels)


@routine(forceinline=True)
def block_count(page: Page) -> int:
    return (page.rows + BLOCK_ROWS - 1) // BLOCK_ROWS


@routine
def known_address(catalog: Catalog, index: int, value: int) -> int:
    """Where one of a page's values lies, or 0 if it has not been fetched yet. Value 0 is the summary."""
    page = catalog.pages[index]
    if page.resident:
        layout = catalog.layouts[page.layout]
        raw = (
            SUMMARY_PADDING
            + block_count(page) * layout.block_bytes
            + (value - 1) * layout.per_value * layout.stride
        )
        return page.resident + (raw if value else 0)
    key = page.key + value
    entry = catalog.directory[key & ((1 << DIRECTORY_BITS) - 1)]
    return (entry & ((1 << ADDRESS_BITS) - 1)) << 4 if entry >> ADDRESS_BITS == key >> DIRECTORY_BITS else 0


@routine(forceinline=True)
def value_address(catalog: Catalog, index: int, value: int) -> int:
    known = known_address(catalog, index, value)
    return known if known else _fetch(catalog, index * VALUES_PER_PAGE + value)


@routine(apart=True)
def _fetch(catalog: Catalog, request: int) -> int:
    # Threads that sleep on the GIL by turns are slower than one alone, so wait awake, though not for a disk.
    for _ in range(_PATIENCE):
        if not atomic_swap(catalog, "fetching", 1):
            break
    found = call_python(catalog.fetch, request)
    atomic_swap(catalog, "fetching", 0)
    return found
