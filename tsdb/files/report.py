"""What loading a file added, and what was done to its values on the way."""

import re
from collections import Counter
from typing import Any

import numpy as np

from tsdb.clock import Clock
from tsdb.files.parsing.cells import folded, plain
from tsdb.files.source import NewReadings, NewRows, Source
from tsdb.readings.adding import Adding
from tsdb.series import unpadded

_COUNTED = {  # The note for each count, and what it counts.
    "known": ("skipped {} stored already", "reading"),
    "filled": ("filled {} by interpolation", "value"),
    "dropped": ("left out {} for want of a free point, at strays or where the clock ran fast", "reading"),
    "moved": ("interpolated between {} that kept to no regular step", "reading"),
    "averaged": ("averaged {} with others in the same step", "reading"),
    "repeats": ("merged {} at repeated times", "value"),
    "missing": ("skipped {} with a value marked as missing", "reading"),
    "repeated hour": ("skipped {} in a repeated hour", "reading"),
}
_SPELLINGS_KEPT = 10_000


class LoadReport:
    def __init__(self, name: str) -> None:
        self.name = name
        self.count = self.channels = 0
        self.columns: list[str] = []
        self.notes: list[str] = []
        self.readings: Counter[str] = Counter()  # The counts of `con.add_readings`.
        self.annotations = ""  # The table that the file's went to.
        self._annotated: Counter[str] = Counter()
        self._merged: dict[int, int] = {}  # The lengths of the rows that readings made or changed.
        self._steps: set[float] = set()
        self._lengths: set[int] = set()
        self._last_length = 0  # It may yet be continued.
        self._spellings: dict[tuple[str, str], str] = {}
        self._alike: dict[str, tuple[str, str]] = {}

    @property
    def lengths(self) -> list[int]:
        """The least and the greatest, or the only one."""
        lengths = set(self._merged.values()) or self._lengths | {self._last_length}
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
        self._note_spellings(batch.columns)

    def merge(self, batch: NewReadings, adding: Adding) -> None:
        self.readings.update(adding.counts)
        self._merged = {row: size for row, size in (self._merged | adding.lengths).items() if size}
        self._steps |= adding.steps
        self.count, self.channels = len(self._merged), batch.parts[0].values.shape[1]
        self._note_spellings(dict(zip(batch.names, map(list, zip(*(part.key for part in batch.parts))))))

    def annotate(self, table: str, added: int, unplaced: int) -> None:
        self.annotations = table
        self._annotated.update(added=added, unplaced=unplaced)

    def summary(self, collection: str) -> str:
        if not (self.count or self.readings):
            return f"{self.name}: it has only annotations"
        if self.readings["known"] and not self.readings["added"]:
            return f"{self.name}: nothing is new, so {collection} is unchanged"
        size = " to ".join(f"{length:,}" for length in self.lengths)
        channels = f" in {self.channels} channels" if self.channels > 1 else ""
        columns = f", with {', '.join(self.columns)}" if self.columns else ""
        if (self.readings["added"] and self.count != self.readings["rows"]) or not self.count:
            new = _plural(max(self.readings["rows"], 0), "new row")
            return (
                f"{self.name}: added {_plural(self.readings['added'], 'reading')} to {collection}, with {new}"
            )
        return (
            f"{self.name}: loaded {self.count:,} series of {size} points{channels} into {collection}{columns}"
        )

    def _note_spellings(self, columns: dict[str, list[str]]) -> None:
        for name, cells in columns.items():
            if len(self._spellings) < _SPELLINGS_KEPT:
                self._compare_spellings(name, cells[:_SPELLINGS_KEPT])

    def finish(self, source: Source) -> None:
        counts = source.counts + self.readings
        self.notes = [*filter(None, [source.caveat]), *source.notes]
        self.notes += [
            f"{name} has both {first!r} and {second!r}, which were kept apart"
            for name, (first, second) in self._alike.items()
        ]
        if self._steps:
            found = " to ".join(map(_span, sorted({min(self._steps), max(self._steps)})))
            self.notes.append(f"the step is {found}, from the readings")
        self.notes += [
            text.format(_plural(counts[key], noun)) for key, (text, noun) in _COUNTED.items() if counts[key]
        ]
        if counts["gaps"]:
            self.notes.append(
                f"split at {_plural(counts['gaps'], 'gap')} too long to fill; --max-gap sets the limit"
            )
        if self.annotations:
            added, unplaced = self._annotated["added"], self._annotated["unplaced"]
            outside = f", {unplaced:,} of them at no timed row's position" * bool(unplaced)
            self.notes.append(f"added {_plural(added, 'annotation')} to {self.annotations}{outside}")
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


def _span(step: float) -> str:
    return _plural(months, "month") if (months := Clock(0, step).months) else f"{step:.10g} s"


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
