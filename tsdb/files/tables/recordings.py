"""Sorted readings gathered into gap-free rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tsdb.files.source import NewRows, Source
from tsdb.grid import DEFAULT_GAP_STEPS, Grid, Piece, Times, usual_step
from tsdb.series import Series
from tsdb.times import MICROSECONDS, format_time

Key = tuple[str, ...]
Readings = tuple[Key, Times, Series] | None  # None ends a key's readings.

_STEP_SAMPLE = 100_000
_BATCH_VALUES = 1 << 21
_BATCH_ROWS = 1 << 16


def recordings(
    source: Source, readings: Iterable[Readings], names: Sequence[str], timed: bool
) -> Iterator[NewRows]:
    """A row for each stretch of each key's readings, with the key in the columns `names`."""
    rows: list[tuple[Key, float, Piece]] = []
    size = 0
    steps: dict[float, None] = {}
    for key, step, piece in _pieces(source, readings):
        steps[step] = None
        if rows and (size >= _BATCH_VALUES or len(rows) >= _BATCH_ROWS):
            yield _batch(rows, names, timed)
            rows, size = [], 0
        rows.append((key, step, piece))
        size += piece.values.size
    if rows:
        yield _batch(rows, names, timed)
    if steps and timed and source.options.step is None:
        found = f"{min(steps):.10g}" + (f" to {max(steps):.10g}" if len(steps) > 1 else "")
        source.notes.append(f"the step is {found} s, from the readings; --step sets another")


def _pieces(source: Source, readings: Iterable[Readings]) -> Iterator[tuple[Key, float, Piece]]:
    options = source.options
    held: list[tuple[Key, Times, Series]] = []
    grid, usual = None, 1.0
    for part in readings:
        if held and (part is None or sum(len(times) for _, times, _ in held) >= _STEP_SAMPLE):
            keys, *arrays = zip(*held)
            times, values = map(np.concatenate, arrays)
            if grid is None and part is None and (step := _exact_step(source, times)):
                held, usual = [], step
                yield keys[0], step, Piece(int(times[0]), values, False)  # Spares many short series the grid.
                continue
            if grid is None:
                usual = (usual_step(times) or usual) if options.time else 1.0
                step = options.step or usual
                gap = DEFAULT_GAP_STEPS * max(step, usual) if options.max_gap is None else options.max_gap
                grid = Grid(step, gap, options.repeats)
            for piece in grid.add(times, values, final=part is None):
                yield keys[0], grid.step, piece
            held = []
        if part is not None:
            held.append(part)
        elif grid:
            source.counts.update(grid.counts)
            grid = None


def _exact_step(source: Source, times: Times) -> float:
    """The step of readings that are on their grid already, or else 0."""
    intervals = times[1:] - times[:-1]
    step = int(intervals[0]) / MICROSECONDS if len(intervals) and (intervals == intervals[0]).all() else 0
    wanted = source.options.step if source.options.time else 1
    return step if wanted in (None, step) else 0


def _batch(rows: list[tuple[Key, float, Piece]], names: Sequence[str], timed: bool) -> NewRows:
    starts = [at for at, (_, _, piece) in enumerate(rows) if not at or not piece.continues]
    keys, steps, pieces = zip(*(rows[at] for at in starts))
    series = [
        np.concatenate([piece.values for _, _, piece in rows[start:stop]])
        for start, stop in zip(starts, [*starts[1:], len(rows)])
    ]
    timing = {"first_time": [format_time(piece.first_time) for piece in pieces], "step": list(steps)}
    return NewRows(
        series, dict(zip(names, map(list, zip(*keys)))), timing if timed else {}, pieces[0].continues
    )
