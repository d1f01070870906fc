"""What recent searches read and pruned: the rows of tsdb_io."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any

COLUMNS = (
    "search_id", "function", "collection", "candidates",
    "rtree_nodes", "pages_read", "bytes_read", "series_read", "dtw_computed", "elapsed_ms",
    "pruned_tree", "pruned_box", "pruned_paa", "pruned_two_pass", "pruned_keogh", "pruned_improved",
)  # fmt: skip

_KEPT = 1000


class LogEntry:
    """One search. A lazy one adds to its entry each time it looks further."""

    def __init__(self, number: int, function: str, collection: str) -> None:
        self.fields: dict[str, Any] = dict.fromkeys(COLUMNS, 0)
        self.fields.update(search_id=number, function=function, collection=collection, elapsed_ms=0.0)
        self._started = 0.0

    def __enter__(self) -> "LogEntry":
        self._started = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.fields["elapsed_ms"] += 1000 * (time.perf_counter() - self._started)

    def add(self, counts: Mapping[str, int]) -> None:
        fields = self.fields
        for name, count in counts.items():
            fields[name] += count

    def absorb(self, part: "LogEntry") -> None:
        """Add the counts of a search that was made as a part of this one, and within its time."""
        self.add({name: part.fields[name] for name in COLUMNS[3:] if name != "elapsed_ms"})


class SearchLog:
    def __init__(self) -> None:
        self._entries: deque[LogEntry] = deque(maxlen=_KEPT)
        self._count = 0

    def begin(self, function: str, collection: str) -> LogEntry:
        self._count += 1
        self._entries.append(entry := LogEntry(self._count, function, collection))
        return entry

    def rows(self) -> list[tuple[Any, ...]]:
        return [tuple(entry.fields.values()) for entry in self._entries]
