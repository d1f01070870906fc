"""Which columns of a wide table are the series in each row: the one rule for DataFrames and for files.

Names decide. Values can only raise a doubt, and a doubt is an error that the caller words the remedy of.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import DataError

NEVER_VALUES = ("", "id", "label", "class", "target", "first_time", "step", "index", "unnamed: 0")
TIME_TEXT = re.compile(
    r"\d{4}-\d\d|\d+[/.-]\w+[/.-]\d+|\d\d?:\d\d|[A-Za-z]{3,9} \d+,? \d{4}|\d+ \w{3,9} \d{4}"
)
# Such as timestamp, time_ms or Time (s).
TIME_NAME = re.compile(r"(?i)(ts?|time|timestamp|date|datetime)([\W_]+[^\W\d_]+\W*)?")

# Such as store_id, or the index that pandas saves in Parquet.
_NOT_A_STEP = re.compile(r"(?i:.*[\W_]id|(grand )?total|sum)|.*[a-z]I[dD]|__index_level_\d+__")
_POSITION = re.compile(r"t?[\W\d_]+", re.IGNORECASE)  # A name such as t7, 1990 or 08:30.
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?: ?[ap]m$)?")
_CALENDAR = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?|(mon|fri|sun)(day)?|tue(s|sday)?|wed(nesday)?|thu(rs?|rsday)?|sat(urday)?"
)
_AXIS = re.compile(r"(?i:.*[\W_]|)([xyzXYZ])|.*[a-z]([XYZ])")  # Such as x, acc_y or gyroZ.
_FEWER_CLASSES = 4  # No time step takes so many times fewer values than the next.
_HINTED_AMONG = 16
_LEAST_RISING_ROWS = 12  # So many fall in order by chance once in 479 million tables.


class Holds(Enum):
    NUMBERS, TEXT, TIMES = range(3)


class Remedies(NamedTuple):
    """What the user can do about each doubt. The fields {column} and {other} are filled with names."""

    readings: str  # Each row may be a reading, with its time in {column} and a value in {other}.
    channels: str  # Each row seems to be a reading, with a value in {column}.
    label: str  # {column} may be a label.
    set_apart: str  # {column} is among the series' columns, but cannot be one of them.


class Choice(NamedTuple):
    channels: list[list[int]]  # Each channel's columns.
    notes: tuple[str, ...] = ()


class WideTable(NamedTuple):
    names: Sequence[str]
    holds: Callable[[int], Holds]
    numbers: Callable[[int], NDArray[Any]]  # Some or all of a column's, in order, with none missing.
    remedies: Remedies

    def choose(self, free: list[int], trust_ends: bool = False) -> Choice:
        """The series among the `free` columns: those whose names count time, or else the run of numbers."""
        if steps := self.exported(free):
            return Choice([steps])
        names = self.names
        free = [at for at in free if names[at].lower() not in NEVER_VALUES]
        free = [at for at in free if not _NOT_A_STEP.fullmatch(names[at])]
        if free and names[free[-1]].lower() in ("average", "avg", "mean"):
            free.pop()
        numeric = [at for at in free if self.holds(at) is Holds.NUMBERS]
        channels, notes = self._families(free, numeric)
        if not channels or not all(_POSITION.fullmatch(names[channel[0]]) for channel in channels):
            self._refuse_readings(free, numeric)  # Even beside numbered columns: sensor1, sensor2, ...
            channels = channels or [self.run(free, numeric)]
            notes += (
                f"each row's series is the columns {names[channels[0][0]]!r} to {names[channels[-1][-1]]!r}",
            )
        if not trust_ends:
            self.check_ends(channels[0])
        return Choice(channels, notes)

    def exported(self, free: list[int]) -> list[int]:
        """The last columns if they are t0, t1, ..., as `tsdb export` writes them."""
        names = list(self.names)
        first = max((at for at, name in enumerate(names) if name == "t0"), default=len(names))
        steps = [f"t{at}" for at in range(len(names) - first)]
        if len(steps) > 1 and names[first:] == steps and "t-1" not in names:
            return [at for at in free if at >= first]
        return []

    def run(self, free: list[int], numeric: list[int]) -> list[int]:
        """The `numeric` columns, if no other of the `free` ones lies between them."""
        if len(numeric) < 2:
            raise self._doubt("a row needs several numbers to be a series", self.remedies.channels, *numeric)
        for at in sorted(set(free) - set(numeric)):
            if numeric[0] < at < numeric[-1]:
                raise self._doubt("{column} has text between columns of numbers", self.remedies.set_apart, at)
        return numeric

    def check_ends(self, steps: list[int]) -> None:
        """Refuse a first or last column that is unlike the others, in the way that times or labels are."""
        if len(steps) > 1 and self._alone(_rises, steps[0], steps[1:][-3:]):
            raise self._doubt("the column {column} rises as times do", self.remedies.readings, *steps[:2])
        if len(steps) < 4:
            return
        # A first column may also number the rows, whereas a last one would repeat a few classes.
        for inwards, share in (steps, 1.0), (steps[::-1], 0.5):
            end, values = inwards[0], self.numbers(inwards[0])
            distinct = len(np.unique(values))
            if len(values) < 4 or not 1 < distinct <= share * len(values) or not _whole(values):
                continue
            if np.count_nonzero(values) < 2:  # The longest row, among others padded with zeros.
                continue
            # Padding may have emptied the far columns, and more labels may fill the near ones.
            beside_fractions = any(
                self._alone(_whole, end, others) for others in (inwards[1:4], inwards[-3:])
            )
            beside = [self.numbers(at) for at in inwards[1:3]]
            fewer = len(np.unique(beside[0])) / distinct
            if beside_fractions or fewer >= _FEWER_CLASSES or (fewer >= 2 and _stands_apart(values, *beside)):
                raise self._doubt("the column {column} could be labels or values", self.remedies.label, end)

    def holds_times(self, column: int, numeric: list[int]) -> DataError:
        """The value that it suggests is one that varies, and is no count if it can be helped."""

        def is_unlikely(at: int) -> tuple[bool, ...]:
            values = self.numbers(at)
            return len(np.unique(values)) < 2, _whole(values) and _rises(values), _whole(values)

        others = sorted((at for at in numeric[:_HINTED_AMONG] if at != column), key=is_unlikely)[:1]
        return self._doubt("the column {column} holds times", self.remedies.readings, column, *others)

    def _alone(self, test: Callable[[NDArray[Any]], bool], column: int, others: list[int]) -> bool:
        return test(self.numbers(column)) and not any(test(self.numbers(at)) for at in others)

    def _refuse_readings(self, free: list[int], numeric: list[int]) -> None:
        for at in free:
            if TIME_NAME.fullmatch(self.names[at]) or self.holds(at) is Holds.TIMES:
                raise self.holds_times(at, numeric)
        axes = {m[m.lastindex or 0].lower(): at for at in numeric if (m := _AXIS.fullmatch(self.names[at]))}
        if len(axes) == 3:
            raise self._doubt("the columns are axes, not time steps", self.remedies.channels, axes["x"])

    def _families(self, free: list[int], numeric: list[int]) -> Choice:
        """Columns whose names differ only in a number, a month or a day: one set, or one for each channel."""
        by_pattern = defaultdict(list)
        for at in free:
            name = self.names[at].lower()
            by_pattern["#" if _CALENDAR.fullmatch(name) else _NUMBER.sub("#", name)].append(at)
        # R calls every column V1, V2, ..., though the first may hold names.
        texts = set(free) - set(numeric)
        families = [list(dropwhile(texts.__contains__, c)) for name, c in by_pattern.items() if "#" in name]
        families = [c for c in families if len(c) > 2] or [c for c in families if len(c) > 1]
        counts = list(map(self._counts, families))
        if len(counts) > 1 and any(all(c == [*range(n, n + len(counts[0]))] for c in counts) for n in (0, 1)):
            return Choice(families)
        largest = max(families, key=len, default=[])
        if not largest or len(largest) < (1 / 2 if len(families) == 1 else 3 / 4) * len(numeric):
            return Choice([])
        return Choice([largest], self._order_notes(largest))

    def _counts(self, family: list[int]) -> list[int]:
        return [int(re.findall(r"\d{1,18}", f"0 {self.names[at]}")[-1]) for at in family]

    def _order_notes(self, family: list[int]) -> tuple[str, ...]:
        counts, names = self._counts(family), [self.names[at] for at in family]
        if counts == sorted(counts) or len(set(counts)) < len(counts):
            return ()
        one_number = all(len(re.findall(r"\d+", name)) == 1 for name in names)
        if one_number and names == sorted(names) and counts != sorted(counts, reverse=True):
            at = int(np.argmax(np.diff(counts) < 0))
            raise DataError(
                f"the columns are sorted as text, with {names[at]!r} before {names[at + 1]!r}; "
                "put them in order of time"
            )
        return ("the columns' numbers do not rise; took the values from left to right",)

    def _doubt(self, problem: str, remedy: str, *columns: int) -> DataError:
        column, other, *_ = *(repr(self.names[at]) for at in columns), "COLUMN", "COLUMN"
        return DataError(f"{problem}; {remedy}".format(column=column, other=other))


def _whole(values: NDArray[Any]) -> bool:
    return bool((values == np.round(values)).all())


@np.errstate(all="ignore")
def _stands_apart(*columns: NDArray[Any]) -> bool:
    """Whether the first of three does not follow the second as that follows the third, as time steps do."""
    if len(set(map(len, columns))) > 1 or (count := len(columns[0])) < _LEAST_RISING_ROWS:
        return False
    correlations = np.arctanh(np.corrcoef(columns))  # Fisher's z, whose variance is 1 / (count - 3).
    return bool(correlations[1, 2] - abs(correlations[0, 1]) > 3 * np.sqrt(2 / (count - 3)))


def _rises(values: NDArray[Any]) -> bool:
    return len(values) >= _LEAST_RISING_ROWS and bool((values[1:] > values[:-1]).all())
