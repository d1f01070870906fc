"""Bulk reads of records, given their addresses."""

from typing import Any

from tsdb.kernels.codec import codec_at, restore
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import prefetch
from tsdb.kernels.compiler.vectors import minimum
from tsdb.kernels.pages.checksums import is_sound, record_part
from tsdb.kernels.pages.structs import header_at

_AHEAD = 4


@kernel
def open_records(records: Any, pages: Any, which: Any, ids: Any, lengths: Any) -> int:
    """Verify records and read their headers. Returns the first that is not sound, or else their count.

    Record i is in the page `pages[which[i]]`: (address, key, salt, stride). With no address, it is verified.
    """
    for at in range(len(records)):
        ahead = minimum(at + _AHEAD, len(records) - 1)
        prefetch(records[ahead], minimum(pages[which[ahead], 3], 4096))
        page = which[at]
        start, key, salt, stride = pages[page, 0], pages[page, 1], pages[page, 2], pages[page, 3]
        if start and not is_sound(start, key, salt, record_part(records[at] - start, stride)):
            return at
        header = header_at(records[at])
        ids[at], lengths[at] = header.id, header.length
    return len(records)


@kernel
def copy_series(sources: Any, codecs: Any, counts: Any, itemsize: int, targets: Any) -> None:
    """Write so many values of each series to its address, in their own type."""
    for at in range(len(sources)):
        size = counts[at] * itemsize
        ahead = minimum(at + (4 * _AHEAD if size <= 1024 else _AHEAD), len(sources) - 1)
        prefetch(sources[ahead], minimum(size, 4096))
        restore(codec_at(codecs[at]), sources[at], counts[at], targets[at])
