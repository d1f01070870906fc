"""A vector of candidates, one to a lane, and the slots in which they wait between stages.

A slot holds a candidate's levels, its remainders (see bound16.py), and the last row of its DTW so far.
"""

import numpy as np

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Ints, Shorts, Struct, lowest_bit, offset, pointer, struct
from tsdb.kernels.compiler.transpose import into_lanes, out_of_lanes
from tsdb.kernels.compiler.vectors import maximum, rows, splat, store
from tsdb.kernels.dtw.probe import STEP, STRIP, Probe
from tsdb.kernels.dtw.quantize_query import FAR, LANES, Quantizer

_STRIP_ITEMS = STRIP * LANES
_WIDE_ROW = 64  # A longer row is kept only as far as it is alive. For others that would save too little.
_END_ITEMS = 4  # Where such a row ends, as an int64.


@struct
class LaneGroup(Struct):
    """Each array holds one vector per position."""

    probe: Probe
    quantizer: Quantizer
    sources: Ints  # The address of each lane's slot: see `slot_items`.
    levels: Shorts
    phases: Shorts  # Of one strip, by channel and then row.
    lows: Shorts  # The extremes of each pair of positions, clipped to the envelope.
    highs: Shorts
    tails: Shorts
    remainders: Shorts  # LB_Keogh's for the strips of rows, then the second pass's for those of columns.
    cells: Shorts  # One row, from column -1.
    start: int  # Its columns that may be alive.
    filled: int
    is_whole: int  # Whether all the levels and remainders are here, as they are after the bound.


def new_group(size: int, longest: int, channels: int) -> LaneGroup:
    group, positions = LaneGroup(), (longest + STRIP) * LANES
    group.allocate(
        sources=LANES, levels=positions * channels, phases=_STRIP_ITEMS * channels, lows=positions // 2,
        highs=positions // 2, tails=positions + STRIP * _STRIP_ITEMS,
        remainders=_remainder_room(size, longest) * LANES, cells=(size + 1 + STRIP) * LANES,
    )  # fmt: skip
    return group


def _remainder_room(size: int, longest: int) -> int:
    """Each side may end in part of a strip, and `_scatter` writes whole strips."""
    return (size + longest) // STRIP + 2 + STRIP


def slot_items(size: int, longest: int, channels: int) -> int:
    """The room that a source needs: for its levels, its remainders and a row of cells."""
    return (longest + STRIP) * channels + STEP + _remainder_room(size, longest) + _END_ITEMS + size + LANES


@routine(forceinline=True)
def remainder_count(probe: Probe) -> int:
    return (probe.padded + probe.size + STRIP - 1) // STRIP


@routine
def gather(sources: Ints, start: int, count: int, target: Shorts) -> None:
    for at in range(0, count, STRIP):
        into_lanes(sources, start + at, rows(target, at * LANES, LANES))


@routine
def _scatter(sources: Ints, start: int, count: int, vectors: Shorts) -> None:
    for at in range(0, count, STRIP):
        out_of_lanes(sources, start + at, rows(vectors, at * LANES, LANES))


@routine(forceinline=True)
def _kept_row(probe: Probe, strips: int) -> tuple[int, int, int]:
    """Where a slot has its row after so many strips, and the corridor's columns in that."""
    row_at = probe.padded * probe.channels + remainder_count(probe) + STRIP
    return row_at, probe.first[strips * STRIP - 1], probe.last[strips * STRIP - 1] + 1


@routine(apart=True)
def set_aside(group: LaneGroup, strips: int) -> None:
    """Leave in the slots what their candidates need to go on, after so many strips."""
    probe, sources, cells = group.probe, group.sources, rows(group.cells, LANES, LANES)
    if group.is_whole:
        _scatter(sources, probe.padded * probe.channels, remainder_count(probe), group.remainders)
    if not strips:
        return
    row_at, start, stop = _kept_row(probe, strips)
    if stop - start > _WIDE_ROW:
        stop = group.filled
        for lane in range(LANES):
            pointer(sources[lane] + 2 * row_at, np.int64)[0] = stop
    for i in range(start, group.start):
        cells[i] = FAR
    for i in range(group.filled, stop):
        cells[i] = FAR
    _scatter(sources, row_at + _END_ITEMS, stop - start, offset(group.cells, (start + 1) * LANES))


@routine(apart=True)
def take_up(group: LaneGroup, strips: int, wanted: int) -> None:
    """Make a group of the `wanted` lanes' sources, which were set aside after so many strips."""
    sources, group.is_whole = group.sources, False
    if not strips:
        return
    row_at, start, stop = _kept_row(group.probe, strips)
    if stop - start > _WIDE_ROW:  # They come from different groups, so their rows end apart.
        stop, lanes = start, wanted
        while lanes:
            stop = maximum(stop, pointer(sources[lowest_bit(lanes)] + 2 * row_at, np.int64)[0])
            lanes &= lanes - 1
        while wanted:
            row = sources[lowest_bit(wanted)] + 2 * row_at
            wanted &= wanted - 1
            for i in range(pointer(row, np.int64)[0], stop, LANES):
                store(pointer(row, np.uint16), _END_ITEMS + i - start, splat(FAR, LANES))
    gather(sources, row_at + _END_ITEMS, stop - start, offset(group.cells, (start + 1) * LANES))
    rows(group.cells, LANES, LANES)[start - 1] = FAR
    group.start, group.filled = start, stop
