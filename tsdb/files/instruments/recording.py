"""What an adapter tells of a file."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, time
from typing import Any, NamedTuple

_PIECE_VALUES = 1 << 21


class Channel(NamedTuple):
    name: str
    step: float | None = None  # In seconds. None if the file does not say.
    start: datetime | time | None = None  # A time of day, if the date is not given.
    unit: str = ""
    length: int | None = None  # In samples.
    group: str = ""  # A name for it and some others, such as their array's.


class Piece(NamedTuple):
    """Consecutive samples of some channels. An invalid one is NaN."""

    position: float  # Of the first, in steps from the start.
    channels: Sequence[Any]  # A flat array for each.


class Annotation(NamedTuple):
    seconds: float  # From the start.
    duration: float | None
    label: str
    note: str | None = None
    annotator: str | None = None


class Recording(NamedTuple):
    channels: list[Channel]
    read: Callable[[list[int]], Iterator[Piece]]  # Of channels with one step, start and length.
    annotations: Sequence[Annotation] = ()
    start: datetime | time | None = None  # What the annotations count from.
    name: str | None = None  # Of the file that stands for it, if it has several.


def spans(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Ranges of a convenient size, of items that each have `width` values."""
    size = max(_PIECE_VALUES // max(width, 1), 1)
    return ((at, min(at + size, stop)) for at in range(start, stop, size))
