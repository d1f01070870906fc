"""What loading a file added, and what was done to its values on the way."""

import re
from typing import Any

import numpy as np

from tsdb.files.parsing.cells import folded, plain
from tsdb.files.source import NewRows, Source
from tsdb.series import unpadded

_COUNTED = {
    "filled": "filled {} by interpolation",
    "moved": "interpolated {} whose readings fell between steps",
    "averaged": "merged {} into others in the same step, by their mean",
    "repeats": "merged {} at repeated times",
    "missing": "skipped {} with a value marked as missing",
}
_SPELLINGS_KEPT = 10_000


class LoadReport:
    def __init__(self, name: str) -> None:
        self.name = name
        self.count = self.channels = 0
        self.columns: list[str] = []
        self.notes: list[str] = []
        self._lengths: set[int] = set()
        self._last_length = 0  # It may yet be continued.
        self._spellings: dict[tuple[str, str], str] = {}
        self._alike: dict[str, tuple[str, str]] = {}

    @property
    def lengths(self) -> list[int]:
        """The least and the greatest, or the only one."""
        lengths = self._lengths | {self._last_length}
        return sorted({min(lengths), max(lengths)})

    def add(self, batch: NewRows) -> None:
        lengths = _lengths(batch.series)
        if batch.continues:
            lengths[0] += self._last_length
        elif self.count:
            self._lengths.add(self._last_length)
        self._lengths.update(lengths[:-1])
        self._last_length = lengths[-1]
        self.count += len(batch.series) - batch.continues
        self.channels = batch.series[0].shape[1]
        for name, cells in batch.columns.items():
            if len(self._spellings) < _SPELLINGS_KEPT:
                self._compare_spellings(name, cells[:_SPELLINGS_KEPT])

    def finish(self, source: Source) -> None:
        counts = source.counts
        self.notes = [*filter(None, [source.caveat]), *source.notes]
        self.notes += [
            f"{name} has both {first!r} and {second!r}, which were kept apart"
            for name, (first, second) in self._alike.items()
        ]
        self.notes += [
            text.format(_plural(counts[key], "reading" if key == "missing" else "value"))
            for key, text in _COUNTED.items()
            if counts[key]
        ]
        if counts["gaps"]:
            self.notes.append(
                f"split at {_plural(counts['gaps'], 'gap')} too long to fill; --max-gap sets the limit"
            )
        if counts["bad"]:
            self.notes.append(f"skipped {_plural(counts['bad'], f'bad {source.unit}')} in all")

    def _compare_spellings(self, name: str, cells: list[str]) -> None:
        """Notice text that differs only in case or punctuation, which between digits does matter."""
        for text in map(plain, dict.fromkeys(cells)):
            key = text.casefold() if re.search(r"\d", text) else folded(text)
            if (other := self._spellings.setdefault((name, key), text)) != text:
                self._alike.setdefault(name, (other, text))


def _lengths(array: Any) -> list[int]:
    """Of a list of series, or of an array's rows less their padding."""
    if isinstance(array, list):
        return list(map(len, array))
    lengths = np.full(len(array), array.shape[1])
    if array.dtype.kind == "f":
        for row in np.flatnonzero(np.isnan(array[:, -1, 0])):
            lengths[row] = len(unpadded(array[row]))
    return lengths.tolist()


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
