"""Every window of a stretch as a candidate: LB_PAA on its survey, then the refiner.

Consecutive windows are lanes already, so STEP of them are bounded at once.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.interrupts import spend
from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Shorts,
    Singles,
    Struct,
    address,
    address_of,
    bit_count,
    contiguous,
    local,
    lowest_bit,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import Vector, at_most, load, maximum, minimum, multiply_add, rows, splat
from tsdb.kernels.dtw.collector import offer
from tsdb.kernels.dtw.corners import least_way_out
from tsdb.kernels.dtw.probe import ROUNDOFF, STEP, aim, cutoff, most_terms, set_query
from tsdb.kernels.dtw.refine import Refiner, admit, finish, new_refiner
from tsdb.kernels.normalize import NONE, measure
from tsdb.kernels.windows.survey import (
    EVERY_LANE,
    SEGMENTS,
    TRUST,
    Survey,
    sums_error,
    survey_at,
    survey_block,
)

_RULED_OUT, _TWIN = -1.0, -2.0  # In place of a window's distance.
_SIDE = 4  # Of a corner.
_CORNER_CELLS = _SIDE * _SIDE * STEP
_QUERY, _LOWER, _UPPER, _CORNER_ITEMS = (part * _SIDE for part in range(4))
_LEAST_LIMIT = 1e-30  # Sums near float32's least, 1e-38, are rounded by more than a roundoff.


@struct
class Scanner(Struct):
    """One thread's part in a search of windows. It can be aimed at one query after another."""

    refiner: Refiner
    size: int  # Of its queries.
    margin: float  # What the survey's float32 can add to a bound.
    scale: float  # Brings values that are not normalised near 1, so that float32 holds their squares.
    lower: Singles  # The envelope's mean on each segment of each channel.
    upper: Singles
    corners: Singles  # For each corner of each channel: _QUERY, _LOWER and _UPPER, from the end inwards.
    gains: Singles  # For each channel of the block in hand, in place of the survey's when the mode is NONE.
    shifts: Singles
    moments: Doubles  # Of the window in hand.


_scanner_at = struct_at(Scanner)


def new_scanner(size: int, channels: int) -> Scanner:
    scanner = Scanner(refiner=new_refiner(size, size, channels), size=size)
    scanner.allocate(
        lower=SEGMENTS * channels, upper=SEGMENTS * channels, corners=2 * _CORNER_ITEMS * channels,
        gains=channels, shifts=channels, moments=2 * channels,
    )  # fmt: skip
    return scanner


def aim_scanner(scanner: Scanner, query: NDArray[Any], survey: Survey) -> None:
    """Prepare to scan `survey`, or any other of its size, channels and mode, for a query."""
    probe = scanner.refiner.probe
    if not query.shape == (scanner.size, probe.channels) == (survey.size, survey.channels):
        raise ValueError(f"a query of {query.shape} does not fit this scanner and survey")
    query = contiguous(query)
    probe.mode = survey.mode
    _aim(scanner.address, address_of(query), survey.address)


def scan_windows(scanner: Scanner, survey: Survey, row: int, first: int, step: int) -> NDArray[np.float64]:
    """Offer every `step`-th window of a stretch that starts at `first` in a row. `step` divides STEP.

    Returns the distance of each window that may be in the answer, and a negative number for the others.
    """
    probe = scanner.refiner.probe
    if (probe.size, probe.channels, probe.mode) != (survey.size, survey.channels, survey.mode):
        raise ValueError("the scanner is not aimed at such a survey")
    found = np.empty(survey.windows)
    _scan(scanner.address, survey.address, row, first, step, found)
    return found


@kernel
def _aim(scanner_address: int, query: int, survey_address: int) -> None:
    aim_at(_scanner_at(scanner_address), query, survey_at(survey_address))


@routine(apart=True)
def aim_at(scanner: Scanner, query: int, survey: Survey) -> None:
    """`aim_scanner`, for kernels. The query is float64 at an address."""
    probe, size, channels, width = scanner.refiner.probe, survey.size, survey.channels, survey.width
    set_query(probe, query, size)
    aim(probe, size, size)
    scale = scanner.scale = 1.0 / probe.reach if probe.mode == NONE and probe.reach > 1e-150 else 1.0
    for channel in range(channels):
        for segment in range(survey.segments):
            low = high = 0.0
            for j in range(segment * width, (segment + 1) * width):
                low += probe.lower[j * channels + channel]
                high += probe.upper[j * channels + channel]
            scanner.lower[channel * SEGMENTS + segment] = low / width * scale
            scanner.upper[channel * SEGMENTS + segment] = high / width * scale
        for at_end in range(probe.corners):
            corner = offset(scanner.corners, (2 * channel + at_end) * _CORNER_ITEMS)
            for j in range(_SIDE):
                at = (size - 1 - j if at_end else j) * channels + channel
                corner[_QUERY + j] = probe.centred[at] * scale
                corner[_LOWER + j], corner[_UPPER + j] = probe.lower[at] * scale, probe.upper[at] * scale

    # Moments that are off by a share of the deviation move a normalised value z by that share of |z| + 1.
    # Near the query |z| is at most its reach, and farther off the error is relative. The refiner is given
    # these moments too, so the probe's own margins grow.
    extent = math.sqrt(most_terms(probe)) * (probe.reach + (probe.mode != NONE))
    probe.absolute_margin += extent * sums_error(survey)
    probe.relative_margin += sums_error(survey)
    # point * gain + shift rounds all three and the product. Where trusted, none counts for over 1 / TRUST.
    scanner.margin = extent * 4 * ROUNDOFF / TRUST


@routine(forceinline=True)
def _frame_block(scanner: Scanner, survey: Survey, plane: int) -> int:
    """Set the gains and shifts of a block that is not normalised. Returns its trusted lanes: all or none."""
    probe, trusted = scanner.refiner.probe, EVERY_LANE
    for channel in range(survey.channels):
        reach, apart = (
            survey.reaches[plane + channel],
            survey.origins[plane + channel] - probe.centre[channel],
        )
        scanner.gains[channel], scanner.shifts[channel] = reach * scanner.scale, apart * scanner.scale
        if (reach + abs(apart)) * TRUST > probe.reach:
            trusted = 0
    return trusted


@routine(forceinline=True)
def _frame(scanner: Scanner, survey: Survey, channel: int, at: int) -> tuple[Vector, Vector]:
    """The gains and shifts that take the survey's points to the query's scale."""
    if survey.mode == NONE:
        return splat(scanner.gains[channel], STEP), splat(scanner.shifts[channel], STEP)
    return load(survey.gains, at, STEP), load(survey.shifts, at, STEP)


@routine(forceinline=True)
def _pass_paa(scanner: Scanner, survey: Survey, start: int, limit: float) -> int:
    """Which of the STEP windows from the survey's item `start` pass LB_PAA and their corners, if trusted."""
    size, channels, pitch, width = survey.size, survey.channels, survey.pitch, survey.width
    bound = splat(np.float32(0), STEP)
    for channel in range(channels):
        at = start + channel * pitch
        gain, shift = _frame(scanner, survey, channel, at)
        lower, upper = offset(scanner.lower, channel * SEGMENTS), offset(scanner.upper, channel * SEGMENTS)
        for segment in range(survey.segments):
            mean = multiply_add(load(survey.segment_means, at + segment * width, STEP), gain, shift)
            gap = mean - minimum(maximum(mean, lower[segment]), upper[segment])
            bound = multiply_add(gap, gap, bound)
    bound *= width

    cells = rows(local(_CORNER_CELLS, np.float32), 0, STEP)
    for number in range(scanner.refiner.probe.corners * channels):  # Equal lengths have both corners or none.
        if not at_most(bound, limit):
            break
        channel, at_end = number >> 1, number & 1
        at, corner = start + channel * pitch, offset(scanner.corners, number * _CORNER_ITEMS)
        gain, shift = _frame(scanner, survey, channel, at)
        for j in range(_SIDE):
            value = multiply_add(load(survey.points, at + (size - 1 - j if at_end else j), STEP), gain, shift)
            inside = minimum(maximum(value, corner[_LOWER + j]), corner[_UPPER + j])
            for i in range(_SIDE):  # (value - point)² - (value - inside)², with no digits lost.
                point = corner[_QUERY + i]
                cells[j * _SIDE + i] = maximum((inside - point) * ((value - point) + (value - inside)), 0)
        bound += least_way_out(cells, _SIDE)
    return at_most(bound, limit)


@routine(forceinline=True)
def _is_twin(survey: Survey, position: int, last_twin: int) -> bool:
    """Whether a window and the one before it are the same, being flat. In a flat stretch all would tie."""
    values, channels, stop = survey.values, survey.channels, position + survey.size
    unknown = maximum(position, last_twin + survey.size)  # Points before this are known to be flat.
    for at in range(stop * channels - 1, unknown * channels - 1, -1):
        if values[at] != values[at - channels]:
            return False
    return True


@routine(forceinline=True)
def _copy_moments(survey: Survey, plane: int, at: int, window: Doubles, moments: Doubles) -> None:
    """The moments of a block's window number `at`, as `measure` would give them."""
    for channel in range(survey.channels):
        own, item = plane + channel, (plane + channel) * survey.pitch + at
        moments[2 * channel] = survey.means[item] * survey.reaches[own] - (
            window[channel] - survey.origins[own]
        )
        moments[2 * channel + 1] = survey.deviations[item]


@routine(forceinline=True)
def _limit(scanner: Scanner) -> float:
    """The threshold, as `_pass_paa` measures."""
    limit = cutoff(scanner.refiner.probe, scanner.refiner.best.threshold + scanner.margin)
    return maximum(limit * scanner.scale * scanner.scale, _LEAST_LIMIT)


@routine(forceinline=True)
def _admit_window(
    scanner: Scanner, survey: Survey, plane: int, position: int, at: int, trusted: int, row: int, first: int
) -> None:
    """Hand the refiner the window at `position`, which is number `at` of its block."""
    window, moments = offset(survey.values, position * survey.channels), scanner.moments
    if survey.mode != NONE and trusted:
        _copy_moments(survey, plane, at, window, moments)
    elif survey.mode != NONE:
        measure(window, survey.size, survey.channels, survey.mode, moments)
    admit(scanner.refiner, address(window), survey.size, moments, row, first + position)


@routine(apart=True)
def admit_windows(scanner: Scanner, survey: Survey, first: int, stop: int, allowed: Shorts) -> None:
    """Admit those of a kept survey's windows first..stop - 1 that have a bit in `allowed` and pass LB_PAA.

    They are offered as windows of row 0. The caller must `finish` the refiner.
    """
    refiner, block = scanner.refiner, survey.block
    for place in range(first // block, (stop + block - 1) // block):
        plane, block_start = place * survey.channels, place * block
        trusted = _frame_block(scanner, survey, plane) if survey.mode == NONE else 0
        low, high = maximum(first, block_start), minimum(stop, block_start + block)
        spend(refiner.poller, 16 * (high - low) * survey.channels)
        for start in range(low // STEP * STEP, high, STEP):
            present = np.int64(allowed[start // STEP]) & ((1 << minimum(high - start, STEP)) - 1)
            present &= -1 << maximum(low - start, 0)
            if not present:
                continue
            if survey.mode != NONE:
                trusted = survey.trusted[start // STEP]
            at = start - block_start
            wanted = present & (
                _pass_paa(scanner, survey, plane * survey.pitch + at, _limit(scanner)) | ~trusted
            )
            refiner.counters.pruned_paa += bit_count(present & ~wanted)
            while wanted:
                lane = lowest_bit(wanted)
                wanted &= wanted - 1
                _admit_window(scanner, survey, plane, start + lane, at + lane, trusted >> lane & 1, 0, 0)


@kernel
def _scan(scanner_address: int, survey_address: int, row: int, first: int, step: int, found: Any) -> None:
    scanner, survey = _scanner_at(scanner_address), survey_at(survey_address)
    refiner, size, channels = scanner.refiner, survey.size, survey.channels
    counters, best = refiner.counters, refiner.best
    refiner.found, refiner.found_from = offset(found, 0), first
    for position in range(survey.windows):
        found[position] = _RULED_OUT
    chosen, last_twin = 0, -size
    for lane in range(0, STEP, step):
        chosen |= 1 << lane
    for block_start in range(0, survey.windows, survey.block):
        count = minimum(survey.block, survey.windows - block_start)
        place = block_start // survey.block if survey.kept else 0
        if not survey.kept:
            survey_block(survey, block_start, place)
        spend(refiner.poller, 16 * (count + size) * channels)
        plane = place * channels
        trusted = _frame_block(scanner, survey, plane) if survey.mode == NONE else 0
        for start in range(0, count, STEP):
            if survey.mode != NONE:
                trusted = survey.trusted[(place * survey.block + start) // STEP]
            passed = _pass_paa(scanner, survey, plane * survey.pitch + start, _limit(scanner))
            present = chosen & ((1 << minimum(count - start, STEP)) - 1)
            wanted = present & (passed | ~trusted)
            if step == 1:  # A sparse sweep's windows are counted when they come round again.
                counters.pruned_paa += bit_count(present & ~wanted)
            while wanted:
                lane = lowest_bit(wanted)
                wanted &= wanted - 1
                position = block_start + start + lane
                if position and _is_twin(survey, position, last_twin):
                    found[position], last_twin = _TWIN, position
                    counters.series_read += 1
                    continue
                _admit_window(scanner, survey, plane, position, start + lane, trusted >> lane & 1, row, first)
    finish(refiner)

    for position in range(1, last_twin + 1):  # Now that distances are known, each twin takes its elder's.
        if found[position] == _TWIN:
            distance = found[position - 1]
            wanted_too = distance >= 0 and offer(best, distance, row, first + position)
            found[position] = distance if wanted_too else _RULED_OUT
            spend(refiner.poller, best.count)
