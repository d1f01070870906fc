"""Models fitted on, and applied to, series that are in no collection."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.extension.models.fitting import check_fits
from tsdb.mining.kinds import Columns, Fit, kind_of
from tsdb.mining.options import ModelOptions
from tsdb.mining.population import Batch, Floats, LocalPopulation, blocks, padded, padding_runs
from tsdb.runner import Runner
from tsdb.series import Series, check_shapes

# Checked series: (rows, length, channels), or a list of any lengths.
Checked = NDArray[Any] | list[Series]


def fit_to(series: Checked, options: ModelOptions, runner: Runner) -> Fit:
    """The model that SQL would fit on a new collection of these series."""
    kind, (length, channels) = kind_of(options), max(_shapes(series))
    for shape, number in _shapes(series).items():
        check_shapes(
            f"series {number}",
            (length if kind.any_lengths else shape[0], shape[1]),
            "others",
            (length, channels),
        )
    algorithm, read = kind.load(), partial(_batches, series)
    population = LocalPopulation(read, len(series), (length, channels), algorithm.preparer(options), runner)
    return runner.call(partial(algorithm.of, population, options), runner.report)


def apply_to(
    series: Checked, model: Fit, runner: Runner, step: Callable[[Floats], Columns] | None = None
) -> Columns:
    """The model's columns for one series or more, or what `step` makes of them once they are prepared."""
    for shape, number in _shapes(series).items():
        check_fits(f"series {number}", shape, "the model", model)
    prepare, apply = model.preparer(model.options), step or model.apply
    results: Any = runner.map(
        lambda block: apply(prepare(block[1])), blocks(_batches(series), model.comparisons)
    )
    parts, done = [], 0
    with closing(results):
        for columns in results:
            parts.append(columns)
            done += len(columns[0])
            runner.report("applying the model", done, len(series))
    return tuple(map(np.concatenate, zip(*parts)))


def _shapes(series: Checked) -> dict[tuple[int, ...], int]:
    """Each shape that is there, and the number of a series that has it."""
    return {
        row.shape: number for number, row in enumerate(series if isinstance(series, list) else series[:1])
    }


def _batches(series: Checked) -> Iterator[Batch]:
    ids = np.arange(1, len(series) + 1)
    if isinstance(series, np.ndarray):
        yield ids, series
        return
    lengths = np.array(list(map(len, series)))
    for run in padding_runs(lengths, series[0].shape[1]):
        yield ids[run], padded(np.concatenate(series[run]), lengths[run])
