"""From raw values to exact SBD, a vector of candidates at a time, by the kernels behind sbd()."""

from typing import Any

from tsdb.kernels.codec import Codec, decode
from tsdb.kernels.compiler.interrupts import Poller, spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import Doubles, Ints, Struct, array_at, offset, struct
from tsdb.kernels.compiler.vectors import DOUBLE_LANES, minimum
from tsdb.kernels.dtw.collector import Collector, offer
from tsdb.kernels.dtw.refine import Counters
from tsdb.kernels.shapes.correlation import WIDE, find_peaks, make_units, scratch_size
from tsdb.kernels.shapes.fft import transform_size, twiddles


@struct
class ShiftProbe(Struct):
    channels: int
    size: int  # The length of the query, and of every candidate.
    query: Doubles  # From `units`.
    spectrum: Doubles


@struct
class ShiftRefiner(Struct):
    """One thread's part in a search. The collector keeps each match's shift as its start."""

    probe: ShiftProbe
    best: Collector
    poller: Poller
    counters: Counters
    codec: Codec
    waiting: int
    ids: Ints
    series: Doubles
    heights: Doubles
    lags: Ints
    moments: Doubles
    points: int  # Of the transform.
    roots: Doubles
    root_count: int
    scratch: Doubles
    scratch_count: int


def new_shift_refiner(size: int, channels: int) -> ShiftRefiner:
    points = transform_size(size)
    roots, scratch = twiddles(points), scratch_size(points, channels, DOUBLE_LANES)
    refiner = ShiftRefiner(
        probe=ShiftProbe(channels=channels, size=size), poller=Poller(), counters=Counters(),
        points=points, roots=roots, root_count=len(roots), scratch_count=scratch,
    )  # fmt: skip
    refiner.allocate(
        ids=DOUBLE_LANES, series=DOUBLE_LANES * size * channels, heights=DOUBLE_LANES, lags=DOUBLE_LANES,
        moments=2 * channels, scratch=scratch,
    )  # fmt: skip
    return refiner


@routine
def admit(refiner: ShiftRefiner, values: int, length: int, moments: Any, row: int, start: int) -> None:
    """Take a candidate whose raw values are at an address."""
    size, channels = refiner.probe.size, refiner.probe.channels
    target = offset(refiner.series, refiner.waiting * size * channels)
    decode(refiner.codec, values, minimum(length, size) * channels, target)
    refiner.ids[refiner.waiting] = row
    refiner.waiting += 1
    refiner.counters.series_read += 1
    if refiner.waiting == DOUBLE_LANES:
        finish(refiner)


@routine(apart=True)
def finish(refiner: ShiftRefiner) -> None:
    """Measure the waiting candidates."""
    probe, count, points = refiner.probe, refiner.waiting, refiner.points
    size, channels, refiner.waiting = probe.size, probe.channels, 0
    series = array_at(refiner.series, (count, size * channels))
    make_units(series, size, array_at(refiner.moments, (2 * channels,)))
    roots = array_at(refiner.roots, (refiner.root_count,))
    scratch = array_at(refiner.scratch, (refiner.scratch_count,))
    find_peaks(
        series, (size, channels, points, roots, scratch, WIDE),
        array_at(probe.spectrum, (1, 2 * points * channels)),
        array_at(refiner.heights, (count, 1)), array_at(refiner.lags, (count, 1)),
    )  # fmt: skip
    for at in range(count):
        distance = 1.0 - refiner.heights[at]
        if distance <= refiner.best.threshold:
            offer(refiner.best, distance, refiner.ids[at], refiner.lags[at])
    spend(refiner.poller, 8 * count * points * channels)
