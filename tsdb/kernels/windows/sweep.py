"""A sweep: threads take ranges of a tape's windows in turn, and scan each for queries of several lengths."""

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import Doubles, Ints, Shorts, Struct, atomic_add, offset, struct, struct_at
from tsdb.kernels.compiler.vectors import minimum
from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.dtw.refine import Finds, finish
from tsdb.kernels.normalize import NONE
from tsdb.kernels.windows.gate import Gate, lanes_within, widened
from tsdb.kernels.windows.scan import Scanner, aim_at, scan_block, scanner_at
from tsdb.kernels.windows.survey import Survey, frame_windows, moments_at, sum_block, variance_error
from tsdb.kernels.windows.tape import Tape, mark_windows, part_at, play

SPARE_FINDS = 1 << 14  # A thread that has more takes no further task.


@struct
class Tasks(Struct):
    """Ranges of a tape's window starts. Whichever is taken is finished."""

    tape: Tape
    firsts: Ints
    stops: Ints
    count: int
    taken: int  # It runs on past `count`.
    apart: int  # Whether each is a search of its own, within `distance`, in its thread's own collector.
    distance: float


@struct
class Sweeper(Struct):
    """One thread's part. Its lengths share the values, their running sums and the finds."""

    tasks: Tasks
    gate: Gate
    lengths: int
    scanners: Ints  # The address of one for each length, shortest first.
    queries: Ints  # And of its float64 query.
    survey: Survey  # Its values have room for a task.
    marks: Shorts  # For the block in hand, as is the next.
    cuts: Ints
    finds: Finds


sweeper_at = struct_at(Sweeper)


@routine(forceinline=True)
def scanner_of(sweeper: Sweeper, number: int) -> Scanner:
    return scanner_at(sweeper.scanners[number])


@kernel
def aim_sweeper(sweeper_address: int) -> None:
    sweeper = sweeper_at(sweeper_address)
    for number in range(sweeper.lengths):
        aim_at(scanner_of(sweeper, number), sweeper.queries[number], sweeper.survey)


@routine(forceinline=True)
def play_task(sweeper: Sweeper, task: int, values: Doubles) -> int:
    """Decode the points of a task's windows, and return how many there are."""
    tasks = sweeper.tasks
    first, stop = tasks.firsts[task], minimum(tasks.stops[task] + sweeper.survey.size - 1, tasks.tape.points)
    play(tasks.tape, first, stop, values)
    return stop - first


@kernel
def sweep(sweeper_address: int) -> None:
    """Take tasks until there are none, or until the finds need emptying."""
    sweeper = sweeper_at(sweeper_address)
    tasks, survey, marks = sweeper.tasks, sweeper.survey, sweeper.marks
    while sweeper.finds.count <= SPARE_FINDS:
        task = atomic_add(tasks, "taken", 1)
        if task >= tasks.count:
            break
        first, points = tasks.firsts[task], play_task(sweeper, task, survey.values)
        for number in range(sweeper.lengths):
            scanner = scanner_of(sweeper, number)
            scanner.tape, scanner.tape_position, scanner.span_stop = tasks.tape, first, 0
            if tasks.apart:
                scanner.refiner.best.count, scanner.refiner.best.threshold = 0, tasks.distance
        for start in range(0, tasks.stops[task] - first, survey.block):
            count = minimum(survey.block, tasks.stops[task] - first - start)
            length = minimum(count + survey.size - 1, points - start)
            is_level_free = survey.mode != NONE and not sweeper.gate.is_set
            cuts = _find_cuts(tasks.tape, first + start, length, sweeper.cuts) if is_level_free else 0
            sum_block(survey, start, length, 0, sweeper.cuts, cuts)
            for number in range(sweeper.lengths):
                scanner = scanner_of(sweeper, number)
                if not mark_windows(tasks.tape, first + start, count, scanner.size, 0, marks):
                    break  # No longer window fits either.
                if sweeper.gate.is_set:
                    _unmark_outside(sweeper.gate, survey, scanner.size, count, marks)
                frame_windows(survey, scanner.size, count, 0)
                scan_block(scanner, survey, 0, start, 0, count, marks)
        for number in range(sweeper.lengths):
            finish(scanner_of(sweeper, number).refiner)


@routine(forceinline=True)
def _find_cuts(tape: Tape, first: int, length: int, cuts: Ints) -> int:
    """List where spans begin within some points, and return how many do."""
    edges, count = offset(tape.span_edges, part_at(tape.span_edges, tape.spans, first) + 1), 0
    while edges[count] < first + length:
        cuts[count] = edges[count] - first
        count += 1
    return count


@routine(apart=True)
def _unmark_outside(gate: Gate, survey: Survey, size: int, count: int, marks: Shorts) -> None:
    """Drop the windows of the latest block that the gate would certainly not let in."""
    error = variance_error(survey, size)
    for channel in range(survey.channels):
        limits = widened(gate, channel, survey.origins[channel], survey.reaches[channel], error)
        for at in range(0, count, STEP):
            mean, variance = moments_at(survey.sums, survey.squares, channel * survey.pitch + at, size)
            marks[at // STEP] &= lanes_within(limits, mean, variance)
