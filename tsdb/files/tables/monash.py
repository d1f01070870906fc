"""The .tsf files of the Monash forecasting archive: in each line some attributes, and then a series."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import numpy as np

from tsdb.clock import MONTH, Clock
from tsdb.files.formats.ucr import header_and_lines
from tsdb.files.parsing.numbers import not_a_number
from tsdb.files.parsing.records import Record, converted
from tsdb.files.source import Batch, SensorReadings, Source, named
from tsdb.files.tables.recordings import recordings
from tsdb.series import MAX_MAGNITUDE

_SECONDS = {"second": 1, "minute": 60, "half_hour": 1800, "hour": 3600, "dai": 86400, "day": 86400}
_SECONDS |= {"week": 604800, "month": MONTH, "quarter": 3 * MONTH, "year": 12 * MONTH}


def read_tsf(source: Source) -> Iterator[Batch]:
    header, lines = header_and_lines(source)
    attributes = [text.split() for tag, text in header if tag == "attribute" and text]
    dates = [at for at, words in enumerate(attributes) if words[-1].lower() == "date"][:1]
    keys = [at for at in range(len(attributes)) if at not in dates]
    step = _step(source, dict(header).get("frequency", "").lower())
    timed = bool(step and (dates or source.options.start or source.options.step))
    if not timed:  # A date is then one more attribute.
        dates, keys = [], list(range(len(attributes)))
    source.describe(source=named(source.name))

    def records() -> Iterator[Record]:
        seen: dict[tuple[str, ...], int] = {}
        for number, line in lines:
            *cells, values = line.split(":")
            if len(cells) != len(attributes):
                source.reject(
                    number, f"it has {len(cells)} attributes, but the header lists {len(attributes)}"
                )
            elif (first := seen.setdefault(tuple(cells[at] for at in keys), number)) != number:
                source.reject(number, f"it has the same attributes as line {first}")
            elif dates and not _moment(cells[dates[0]]):
                source.reject(number, f"{cells[dates[0]]!r:.40} is not a time such as 2001-01-31 00-00-00")
            else:
                yield Record(number, [values], cells)

    def readings() -> Iterator[SensorReadings]:
        for chunk in converted(source, records(), ","):
            for row, values in enumerate(np.split(chunk.values, chunk.lengths.cumsum()[:-1])):
                line, cells = int(chunk.lines[row]), chunk.cells(row)
                if len(bad := np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)) and chunk.spelled:
                    source.reject(line, *not_a_number(chunk.spelled(line, 0, bad[0])))
                    continue
                start = source.start(_moment(cells[dates[0]]) if dates else None)
                times = Clock(start, step if timed and step else 1.0).moments(np.arange(len(values)))
                yield SensorReadings(tuple(cells[at] for at in keys), times, values[:, None])

    names = [attributes[at][0] for at in keys]
    return recordings(source, readings(), names, timed=timed, step=step if timed else 1.0)


def _step(source: Source, frequency: str) -> float | None:
    """Of one such as hourly, half_hourly or 10_minutes."""
    found = re.fullmatch(rf"(?:([1-9]\d{{0,5}})_)?({'|'.join(_SECONDS)})(?:s|ly)?", frequency)
    if frequency and not found and not source.options.step:
        raise source.error(f"the frequency {frequency!r:.40} is not a known one; pass --step")
    return float(int(found[1] or 1) * _SECONDS[found[2]]) if found else source.options.step


def _moment(cell: str) -> datetime | None:
    day, _, clock = cell.strip().partition(" ")
    with suppress(ValueError):
        return datetime.fromisoformat(f"{day} {clock.replace('-', ':')}".strip())
    return None
