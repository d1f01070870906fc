"""The way from any reader's readings to a collection."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from tsdb.errors import DataError
from tsdb.files.source import (
    AS_THEY_STAND,
    UNTIMED,
    Explain,
    Key,
    NewReadings,
    NewRows,
    SensorReadings,
    Source,
)
from tsdb.readings.grid import Block, Rule, blocks
from tsdb.readings.repeats import without_repeats
from tsdb.series import all_usable, check_values

Item = TypeVar("Item")

_BATCH_VALUES = 1 << 21
_BATCH_ROWS = 1 << 16


def recordings(
    source: Source,
    parts: Iterable[SensorReadings],
    names: Sequence[str] = (),
    *,
    timed: bool = True,
    step: float | None = None,
    explain: Explain | None = None,
) -> Iterator[NewReadings | NewRows]:
    """Batches for `Destination`, with each part's key in the columns `names`.

    A sensor's parts come one after another, with times that do not fall and no time in two of them. A NaN is
    a missing reading. `step` is the file's own, if it states one. Unless `timed`, the rows are new and have
    no times. `explain` can add a line or a remedy to a DataError about some sensor.
    """
    options = source.options
    rule, explain = (
        Rule(options.step or step, options.max_gap),
        explain or (lambda _, e: source.error(str(e))),
    )
    parts = _settled(source, parts, explain)
    if timed and options.timed is not False:
        for batch in _batches((part, part.values.size) for part in parts):
            zone = (options.timezone or AS_THEY_STAND) if source.has_local_times else None
            yield NewReadings(batch, list(names), rule, explain, zone)
        return
    if timed:
        source.notes.append(UNTIMED)
    for made in _batches(
        ((key, block), block.points.values.size) for key, block in _blocks(source, parts, rule)
    ):
        starts = [at for at, (_, block) in enumerate(made) if not at or block.opens_row]
        series = [
            np.concatenate([block.points.values for _, block in made[start:stop]])
            for start, stop in zip(starts, [*starts[1:], len(made)])
        ]
        columns = dict(zip(names, map(list, zip(*(made[at][0] for at in starts)))))
        yield NewRows(series, columns, continues=not made[0][1].opens_row)


def _settled(source: Source, parts: Iterable[SensorReadings], explain: Explain) -> Iterator[SensorReadings]:
    """Without missing values and repeated times."""
    for key, times, values in parts:
        try:
            if not all_usable(values):
                known = ~np.isnan(values).any(axis=1)
                source.counts["missing"] += len(times) - int(known.sum())
                times, values = times[known], values.compress(known, axis=0)
                check_values(values, "a part of the readings")
            settled = without_repeats(times, values, source.options.repeats)
        except DataError as error:
            raise explain(key, error) from None
        if len(times):
            source.counts["repeats"] += len(times) - len(settled[0])
            yield SensorReadings(key, *settled)


def _blocks(source: Source, parts: Iterable[SensorReadings], rule: Rule) -> Iterator[tuple[Key, Block]]:
    for key, own in groupby(parts, lambda part: part.key):
        for block in blocks(((part.times, part.values) for part in own), rule):
            source.counts.update(block.counts)
            if len(block.points.values) or block.opens_row:
                yield key, block


def _batches(sized: Iterable[tuple[Item, int]]) -> Iterator[list[Item]]:
    batch, total = [], 0
    for item, size in sized:
        batch.append(item)
        total += size
        if total >= _BATCH_VALUES or len(batch) >= _BATCH_ROWS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
