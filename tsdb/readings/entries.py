"""A block as the ledger holds it: all that its points do not say of its readings.

The body has a bit for each point that is a reading, how far those readings' times are from an even step, and
the times and values of the other readings. That of an exactly regular stream is a few bytes.
"""

import struct
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tsdb.clock import Times
from tsdb.readings.grid import FATES, Block, Readings, Rule
from tsdb.readings.points import Slots
from tsdb.readings.rates import Rate
from tsdb.series import Series
from tsdb.store.parts.ledger import Entry
from tsdb.times import MICROSECONDS

_HEAD = struct.Struct("<3q5IB?4d")
# The least, the unit, and the bytes in each count of units above the least.
_INTEGERS = struct.Struct("<qIB")
_CYCLIC = 0x80  # Added to those bytes if the counts come round. A u16 then says how many make one cycle.
_CYCLE = struct.Struct("<H")
_LONGEST_CYCLE = 2048


class Head(NamedTuple):
    first: int  # The times of the first reading, of the last, and of the first point.
    last: int
    begin: int
    readings: int
    points: int
    kept: int
    filled: int
    age: int
    fate: int
    opens_row: bool
    step: float
    usual: float
    given_step: float  # These two are -1 where the user gave none.
    given_gap: float

    @classmethod
    def read(cls, head: bytes) -> "Head":
        return cls(*_HEAD.unpack(head))

    @property
    def rate(self) -> Rate:
        return Rate(self.step, self.usual)

    @property
    def rule(self) -> Rule:
        return Rule(*(None if given < 0 else given for given in (self.given_step, self.given_gap)))

    @property
    def counts(self) -> Counter[str]:
        gaps = self.opens_row and self.age > 0
        return Counter({"filled": self.filled, FATES[self.fate]: self.readings - self.kept, "gaps": gaps})


class Body(NamedTuple):
    slots: Slots  # Of the readings that are points, from the block's first point.
    times: Times  # Of the same.
    spare: Readings  # The others.

    def readings(self, points: Series) -> Readings:
        values = points if len(self.slots) == len(points) else points[self.slots]
        if not len(self.spare[0]):
            return self.times, values
        times, values = np.r_[self.times, self.spare[0]], np.concatenate([values, self.spare[1]])
        order = times.argsort(kind="stable")
        return times[order], values[order]


def entry_of(block: Block, rule: Rule) -> Entry:
    times, made = block.times, block.points
    spare = slice(0) if isinstance(made.kept, slice) else ~made.kept
    head = Head(
        int(times[0]), int(times[-1]), block.clock.moment(block.start), len(times), len(made.values),
        len(made.slots), made.filled, block.age, FATES.index(block.fate), block.opens_row, *block.rate,
        *(-1.0 if given is None else given for given in rule),
    )  # fmt: skip
    return pack(head, Body(made.slots, times[made.kept], (times[spare], block.values[spare])))


def pack(head: Head, body: Body) -> Entry:
    parts = [_packed(body.times - _even(head, body.slots))]
    if head.kept < head.points:
        is_read = np.zeros(head.points, bool)
        is_read[body.slots] = True
        parts.append(np.packbits(is_read).tobytes())
    if head.kept < head.readings:
        times, values = body.spare
        parts += [_packed(times[:1]), _packed(np.diff(times)), values.tobytes()]
    return Entry(head.first, _HEAD.pack(*head), b"".join(parts))


def unpack(head: Head, body: bytes, points: Series) -> Body:
    """`points` gives only the type and the channels."""
    offsets, rest = _unpacked(memoryview(body), head.kept)
    slots, size = np.arange(head.points), -(-head.points // 8)
    if head.kept < head.points:
        slots, rest = np.flatnonzero(np.unpackbits(np.frombuffer(rest[:size], np.uint8))), rest[size:]
    times = np.empty(0, np.int64)
    if head.kept < head.readings:
        first, rest = _unpacked(rest, 1)
        intervals, rest = _unpacked(rest, head.readings - head.kept - 1)
        times = np.r_[first, intervals].cumsum()
    values = np.frombuffer(rest, points.dtype).reshape(len(times), points.shape[1])
    return Body(slots, _even(head, slots) + offsets, (times, values))


def _even(head: Head, slots: Slots) -> Times:
    return head.begin + np.rint(slots * (head.step * MICROSECONDS)).astype(np.int64)


def _packed(integers: Any) -> bytes:
    least, most = (int(integers.min()), int(integers.max())) if np.count_nonzero(integers) else (0, 0)
    if least == most:
        return _INTEGERS.pack(least, 1, 0)
    above = integers - least
    for unit in MICROSECONDS, 1000:
        if (most - least) % unit == 0 and ((counts := above // unit) * unit == above).all():
            break
    else:
        unit, counts = 1, above
    size = np.min_scalar_type((most - least) // unit).itemsize
    data = counts.astype(f"<u{size}").tobytes()
    if size == 1 and (cycle := _cycle(data)):
        return _INTEGERS.pack(least, unit, size + _CYCLIC) + _CYCLE.pack(cycle) + data[:cycle]
    return _INTEGERS.pack(least, unit, size) + data


def _cycle(data: bytes) -> int:
    """After how many the bytes repeat, or 0. The rounding of a step such as 1/360 s to microseconds does."""
    cycle = data.find(data[:_LONGEST_CYCLE], 1, 2 * _LONGEST_CYCLE)
    return cycle if cycle > 0 and data.startswith(data[cycle:]) else 0


def _unpacked(data: memoryview, count: int) -> tuple[Times, memoryview]:
    least, unit, size = _INTEGERS.unpack_from(data)
    data = data[_INTEGERS.size :]
    if size == 1 + _CYCLIC:
        (cycle,), data = _CYCLE.unpack_from(data), data[_CYCLE.size :]
        once = least + unit * np.frombuffer(data, np.uint8, cycle).astype(np.int64)
        return np.tile(once, count // max(cycle, 1) + 1)[:count], data[cycle:]
    counts = np.frombuffer(data, f"<u{size}", count).astype(np.int64) if size else np.zeros(count, np.int64)
    return least + unit * counts, data[size * count :]
