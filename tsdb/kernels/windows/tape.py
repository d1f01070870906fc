"""A tape: parts of rows laid end to end, so that many short rows are searched as one long one is.

Nothing is copied to make it. It lists where its values lie, and any thread decodes the range that it needs.
"""

from typing import Any

from tsdb.kernels.codec import codec_at, decode_part
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Shorts,
    Struct,
    address,
    offset,
    prefetch,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import maximum, minimum

_AHEAD = 4  # Extents. Each is too short, or too far from the last, for the processor to see it coming.
_AHEAD_BYTES = 1024
_WORD = 16
_EVERY_BIT = (1 << _WORD) - 1


@struct
class Tape(Struct):
    channels: int
    points: int

    spans: int  # Each is consecutive points of one row.
    span_edges: Ints  # Where on the tape each begins, and then `points`.
    rows: Ints
    firsts: Ints  # Where in its row each begins.

    extents: int  # Each is consecutive values in memory.
    extent_edges: Ints
    addresses: Ints
    skips: Ints  # The points at each address that come before it.
    codecs: Ints  # The address of each one's codec.


tape_at = struct_at(Tape)


@routine
def part_at(edges: Ints, count: int, position: int) -> int:
    """Which of a tape's `count` spans or extents holds a position."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) >> 1
        if edges[middle] <= position:
            low = middle
        else:
            high = middle
    return low


@routine(apart=True)
def play(tape: Tape, first: int, stop: int, target: Doubles) -> None:
    """Write the values of the points first..stop - 1."""
    edges, channels = tape.extent_edges, tape.channels
    extent, position = part_at(edges, tape.extents, first), first
    while position < stop:
        prefetch(tape.addresses[minimum(extent + _AHEAD, tape.extents - 1)], _AHEAD_BYTES)
        codec, end = codec_at(tape.codecs[extent]), minimum(edges[extent + 1], stop)
        skipped, into = (
            tape.skips[extent] + position - edges[extent],
            offset(target, (position - first) * channels),
        )
        decode_part(
            codec, tape.addresses[extent], skipped * channels, (end - position) * channels, address(into)
        )
        extent, position = extent + 1, end


@kernel
def play_into(tape: int, first: int, target: Any) -> None:
    """Fill a (points, channels) array."""
    play(tape_at(tape), first, first + len(target), offset(target, 0))


@routine(apart=True)
def mark_windows(tape: Tape, first: int, count: int, size: int, step_bits: int, marks: Shorts) -> bool:
    """Of `count` windows from `first` on, 2**step_bits apart, set a bit for each that lies within one span.

    Returns whether any does.
    """
    edges, marked = tape.span_edges, False
    for word in range((count + _WORD - 1) // _WORD):
        marks[word] = 0
    for span in range(part_at(edges, tape.spans, first), tape.spans):
        low = maximum(-((first - edges[span]) >> step_bits), 0)
        if low >= count:
            break
        high = minimum(((edges[span + 1] - size - first) >> step_bits) + 1, count)
        if low < high:
            marked, low_word, high_word = True, low // _WORD, (high - 1) // _WORD
            before = marks[low_word]
            for word in range(low_word, high_word + 1):
                marks[word] = _EVERY_BIT
            marks[high_word] >>= _WORD - 1 - (high - 1) % _WORD
            marks[low_word] = before | (marks[low_word] & (_EVERY_BIT << low % _WORD))
    return marked
