"""The windows of a survey as candidates: through the sieve, and then to the refiner."""

import math

import numpy as np

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Shorts,
    Struct,
    address,
    bit_count,
    local,
    lowest_bit,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import maximum, minimum
from tsdb.kernels.dtw.probe import STEP, aim, set_query
from tsdb.kernels.dtw.refine import (
    Refiner,
    admit,
    admit_points,
    exact_distance,
    new_refiner,
    report,
    threshold_of,
)
from tsdb.kernels.normalize import NONE, measure
from tsdb.kernels.windows.gate import Gate, lets_in
from tsdb.kernels.windows.sieve import (
    TILES_AT_ONCE,
    Sieve,
    aim_sieve,
    frame_block,
    limit_of,
    new_sieve,
    pass_coarse,
    pass_fine,
)
from tsdb.kernels.windows.survey import Survey
from tsdb.kernels.windows.tape import Tape, part_at

_ENDLESS = 1 << 62
_UNKNOWN = -1.0  # In place of a distance.


@struct
class Scanner(Struct):
    """One thread's part in a search of windows of one length. It can be aimed at one query after another."""

    refiner: Refiner
    sieve: Sieve
    gate: Gate
    size: int  # Of its queries.
    moments: Doubles  # Of the window in hand.
    fine_tiles: int  # How many have ever passed the coarse bound.

    # What names a window. Without a tape it is in row 0, at its position in the survey.
    tape: Tape
    tape_position: int  # That of the survey's first point.
    span_stop: int  # Windows before this position of the survey are in `row`, `row_shift` further on.
    row: int
    row_shift: int

    # All the windows of a flat stretch would tie, so one is measured for them all.
    flat_point: Doubles
    flat_distance: float


scanner_at = struct_at(Scanner)


def new_scanner(size: int, channels: int) -> Scanner:
    refiner = new_refiner(size, size, channels)
    scanner = Scanner(
        refiner=refiner, sieve=new_sieve(refiner.probe), gate=Gate(), size=size, span_stop=_ENDLESS
    )
    scanner.allocate(moments=2 * channels, flat_point=channels)
    return scanner


@routine(apart=True)
def aim_at(scanner: Scanner, query: int, survey: Survey) -> None:
    """Prepare to scan a survey, or any other of its size, channels and mode, for a float64 query."""
    probe, size = scanner.refiner.probe, scanner.size
    set_query(probe, query, size)
    aim(probe, size, size)
    aim_sieve(scanner.sieve, survey)
    scanner.flat_distance = _UNKNOWN


@routine(apart=True)
def admit_windows(scanner: Scanner, survey: Survey, first: int, stop: int, allowed: Shorts) -> None:
    """`scan_block` for the windows first..stop - 1 of a kept survey. `allowed` has a bit for every window."""
    block = survey.block
    for place in range(first // block, (stop + block - 1) // block):
        start = place * block
        low, high = maximum(first - start, 0), minimum(stop - start, block)
        scan_block(scanner, survey, place, start, low, high, offset(allowed, start // STEP))


@routine(apart=True)
def scan_block(
    scanner: Scanner, survey: Survey, place: int, block_start: int, low: int, high: int, allowed: Shorts
) -> None:
    """Admit those of a block's windows low..high - 1 that have a bit in `allowed` and pass the sieve.

    The caller must `finish` the refiner.
    """
    refiner, sieve, plane = scanner.refiner, scanner.sieve, place * survey.channels
    first_item, trusted = plane * survey.pitch, offset(survey.trusted, place * survey.block // STEP)
    normalised = survey.mode != NONE
    all_trusted = 0 if normalised else frame_block(sieve, survey, plane, threshold_of(refiner))
    starts, lanes = local(TILES_AT_ONCE, np.int64), local(TILES_AT_ONCE, np.int64)
    spend(refiner.poller, 4 * (high - low) * survey.channels)
    for begin in range(low // STEP * STEP, high, TILES_AT_ONCE * STEP):
        tiles, left, pruned = minimum((high - begin + STEP - 1) // STEP, TILES_AT_ONCE), 0, 0
        pass_coarse(sieve, survey, first_item + begin, tiles, limit_of(sieve, threshold_of(refiner)), lanes)
        for number in range(tiles):
            start = begin + number * STEP
            present = np.int64(allowed[start // STEP])
            if start < low or start + STEP > high:
                present &= ((1 << minimum(high - start, STEP)) - 1) & (-1 << maximum(low - start, 0))
            doubtful = ~(np.int64(trusted[start // STEP]) if normalised else all_trusted)
            wanted = present & (lanes[number] | doubtful)
            starts[left], lanes[left] = start, wanted
            left += wanted != 0  # A branch here could not be foreseen.
            pruned += bit_count(present)

        scanner.fine_tiles += left
        flat_stop = 0
        for number in range(left):
            start = starts[number]
            doubtful = ~(np.int64(trusted[start // STEP]) if normalised else all_trusted)
            limit = limit_of(sieve, threshold_of(refiner))
            wanted = lanes[number] & (pass_fine(sieve, survey, first_item + start, limit) | doubtful)
            if wanted:
                pruned -= bit_count(wanted)
                flat_stop = _admit_tile(
                    scanner, survey, plane, block_start, start, wanted, doubtful, flat_stop
                )
        refiner.counters.pruned_paa += pruned


@routine(apart=True)
def _admit_tile(
    scanner: Scanner, survey: Survey, plane: int, block_start: int, start: int, wanted: int, doubtful: int,
    flat_stop: int,
) -> int:  # fmt: skip
    """The latest flat window ended at the position `flat_stop`. Returns the same for the next tile."""
    refiner, moments, size, channels = scanner.refiner, scanner.moments, scanner.size, survey.channels
    has_points = ~doubtful if survey.mode != NONE and channels == 1 and size >= STEP else 0
    while wanted:
        lane = lowest_bit(wanted)
        wanted &= wanted - 1
        position = block_start + start + lane
        window = offset(survey.values, position * channels)
        if position >= scanner.span_stop:
            _enter_span(scanner, position)
        if scanner.gate.is_set and not lets_in(scanner.gate, window, size, moments):
            refiner.counters.pruned_paa += 1
            continue
        row, row_start = scanner.row, position + scanner.row_shift
        if _is_flat(window, maximum(flat_stop - position, 1), size, channels):
            flat_stop = position + size
            _report_flat(scanner, window, row, row_start)
            continue
        if has_points >> lane & 1:
            item = plane * survey.pitch + start + lane
            points, gain, shift = offset(survey.points, item), survey.gains[item], survey.shifts[item]
            admit_points(refiner, address(window), points, gain, shift, row, row_start)
            continue
        if survey.mode != NONE and doubtful >> lane & 1:
            measure(window, size, channels, survey.mode, moments)
        elif survey.mode != NONE:
            _copy_moments(survey, plane, start + lane, moments)
        admit(refiner, address(window), size, moments, row, row_start)
    return flat_stop


@routine(forceinline=True)
def _enter_span(scanner: Scanner, position: int) -> None:
    tape = scanner.tape
    span = part_at(tape.span_edges, tape.spans, scanner.tape_position + position)
    scanner.row, scanner.span_stop = tape.rows[span], tape.span_edges[span + 1] - scanner.tape_position
    scanner.row_shift = tape.firsts[span] + scanner.tape_position - tape.span_edges[span]


@routine(forceinline=True)
def _copy_moments(survey: Survey, plane: int, at: int, moments: Doubles) -> None:
    """The moments of a block's window number `at`, as `measure` would give them."""
    for channel in range(survey.channels):
        item = (plane + channel) * survey.pitch + at
        gain = np.float64(survey.gains[item])
        deviation = moments[2 * channel + 1] = survey.reaches[plane + channel] / gain
        moments[2 * channel] = -(survey.points[item] * gain + survey.shifts[item]) * deviation


@routine(forceinline=True)
def _is_flat(window: Doubles, known: int, size: int, channels: int) -> bool:
    """Whether all of a window's points are equal, as its first `known` are."""
    if window[0] != window[(size - 1) * channels]:
        return False
    for at in range(size * channels - 1, known * channels - 1, -1):
        if window[at] != window[at - channels]:
            return False
    return True


@routine(forceinline=True)
def _report_flat(scanner: Scanner, window: Doubles, row: int, start: int) -> None:
    refiner, channels = scanner.refiner, scanner.refiner.probe.channels
    for channel in range(channels if refiner.probe.mode == NONE else 0):  # Normalised, they are all zeros.
        if scanner.flat_point[channel] != window[channel]:
            scanner.flat_point[channel], scanner.flat_distance = window[channel], _UNKNOWN
    if scanner.flat_distance == _UNKNOWN:
        scanner.flat_distance = exact_distance(refiner, address(window), scanner.size, math.inf)
        refiner.counters.dtw_computed += 1
    refiner.counters.series_read += 1
    if scanner.flat_distance <= threshold_of(refiner):
        report(refiner, scanner.flat_distance, row, start)
        spend(refiner.poller, 32 + refiner.best.count)
