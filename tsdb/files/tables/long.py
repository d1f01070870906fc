"""Long tables: one reading in each row."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from tsdb.clock import DAY, Clock
from tsdb.errors import DataError
from tsdb.files.formats.text import TextTable
from tsdb.files.guess.dates import EARLIEST, comes_round, time_sql
from tsdb.files.guess.header import find_header
from tsdb.files.parsing.cells import plain
from tsdb.files.parsing.numbers import is_number, is_text, not_a_number, to_float
from tsdb.files.parsing.table import FileRow, Table
from tsdb.files.source import Key, NewReadings, NewRows, SensorReadings
from tsdb.files.tables import remedies
from tsdb.files.tables.local_times import ClockChange, LocalTimes
from tsdb.files.tables.recordings import recordings
from tsdb.files.tables.sorting import ParsedLines
from tsdb.files.tables.where import where_sql
from tsdb.readings import zones
from tsdb.readings.grid import Readings, joined
from tsdb.series import MAX_MAGNITUDE, Series, all_usable
from tsdb.sqltext import quote_text
from tsdb.times import LATEST, MICROSECONDS

_NO_TIME = EARLIEST - 1
_PART_VALUES = 1 << 21
_OFFSET = r"(?i)(z|utc|gmt|:\d\d([.,]\d+)? ?[-+]\d\d(:?\d\d)?)$"


def read_long(file: Table) -> Iterator[NewReadings | NewRows]:
    source, table = file.source, _LongTable(file)
    options, parts = source.options, table.readings()
    if options.start and not (options.time or options.step):
        raise source.error("--start needs --step, or a --time that counts from it")
    if options.time and options.start:
        if not table.counts_time:
            raise source.error("its times are not counts, so leave out --start")
        start = source.start()
        parts = (part._replace(times=start + part.times) for part in parts)
    elif options.step and not options.time:  # Each reading's time is so far its place, in seconds.
        clock = Clock(source.start(), options.step)
        parts = (part._replace(times=clock.moments(part.times // MICROSECONDS)) for part in parts)
    timed = bool(options.time or options.step)
    yield from recordings(
        source, parts, table.key_names, timed=timed, step=None if timed else 1.0, explain=table.explain
    )


class _LongTable:
    """The SQL for a file's keys, times and values."""

    def __init__(self, table: Table) -> None:
        self.table, self.source = table, table.source
        source, options = table.source, table.source.options
        header, body, names = find_header(table)
        self.time_columns, self.value_columns, key_columns = (
            [self.table.column(names, name) for name in wanted]
            for wanted in (options.time, options.value, options.by)
        )
        self.key_names = [names[at] or f"column_{at + 1}" for at in key_columns]
        body = [row for row in body if not header or row.cells != header.cells] or body
        self.width, self.skip = len(names), header.ordinal if header else body[0].ordinal - 1
        self.names = names
        self._spellings: dict[Key, Key] = {}  # As the file has each key that `plain` changes.

        self.keys = [f"nfc_normalize(trim(coalesce(c{at}, '')))" for at in key_columns]
        if len(names) - 1 not in self.time_columns + self.value_columns + key_columns:
            table.allow_empty_last(names, body)
        table.take_off_units(body, self.value_columns)
        decimal = self.table.decimal_mark(body, self.value_columns)
        self.values = [table.number(at, decimal) for at in self.value_columns]
        self._markers = [to_float(text) for text in options.missing if is_number(text)]
        used = self.time_columns + self.value_columns if self.time_columns else range(self.width)
        self.is_filled = f"coalesce({' OR '.join(map(table.is_filled, used))}, false)"
        if isinstance(table, TextTable):  # A first character that is no space spares the trimming.
            self.is_filled = f"CASE WHEN c{used[0]} BETWEEN '!' AND '~' THEN true ELSE {self.is_filled} END"
        self._is_local = self.counts_time = False
        parts = [f"trim(c{at})" for at in self.time_columns]
        self.time_text = parts[0] if len(parts) == 1 else f"concat_ws(' ', {', '.join(parts)})"
        if not parts:
            self.time = "0"
            if not self.keys:  # A reading's place is its time, so an empty row may stand for one.
                self._settle_blanks()
        else:
            head = [(row.line, self._time_cell(row)) for row in body]
            head = [(line, cell) for line, cell in head if cell.strip()] or head
            remedies.refuse_finer_times(source, head)
            stored = len(parts) == 1 and table.instant(self.time_columns[0])
            self.time = stored or time_sql(source, self.time_text, head, self._first_time)
            self._settle_zone([cell for _, cell in head], is_spelled=not stored)
        self.is_filled += self._is_not_above(body[0])
        if options.where:
            times = dict.fromkeys(self.time_columns, self.time) if len(parts) == 1 else {}
            self.is_filled += f" AND {where_sql(table, names, body, decimal, times)}"
        if parts and not stored and comes_round(source, head):
            self._require_order()

    def readings(self) -> Iterator[SensorReadings]:
        """The usable readings, sorted by key and time, in large parts."""
        time = f"coalesce({self.time}, {_NO_TIME})" if self.time_columns else None
        lines = ParsedLines(self.source, self._rows(keep_rejects=True), self.keys, time, self.values)
        local = LocalTimes(self.source, partial(self._around_change, lines))
        for cells, pieces in groupby(self._pieces(lines), itemgetter(0)):
            if (key := tuple(map(plain, cells))) != cells:
                self._spellings[key] = cells
            for times, values in _parts(readings for _, readings in pieces):
                try:
                    yield SensorReadings(
                        key, *(local.settle(cells, times, values) if self._is_local else (times, values))
                    )
                except ClockChange as change:
                    raise self._error(change, self._lines(key, [change.time])[:1], key) from None

    def _pieces(self, lines: ParsedLines) -> Iterator[tuple[Key, Readings]]:
        """Each sensor's share of each of DuckDB's batches."""
        source, total, done = self.source, self.table.count(), 0
        for times, values, sensors in lines.in_order():
            usable = self._usable(times, self._unmarked(values))
            for key, own in sensors:
                if usable is None:
                    yield key, (times[own], values[own])
                elif (kept := usable[own]).any():
                    yield key, (times[own][kept], values[own].compress(kept, axis=0))
            done += len(times)
            source.progress(done, total)
        self.table.report_rejects(self.width)
        if source.counts["unusable"]:
            self._reject_first_unusable()

    def explain(self, key: Key, error: DataError) -> DataError:
        """An error about a sensor's readings, with their lines and what can be done."""
        rows = []
        if (time := getattr(error, "time", None)) is not None:
            zone = self._is_local and self.source.options.timezone
            near = (time - zones.HOUR, time + zones.HOUR)  # In a repeated hour, either offset may be meant.
            rows = self._lines(key, [time + zones.offset_at(zone, at) for at in near] if zone else [time])
        unused = set(range(self.width)) - {*self.time_columns, *self.value_columns}
        others = {at: self.names[at] or str(at + 1) for at in sorted(unused)}
        cells = [(row.line, self._time_cell(row)) for row in rows]
        return self._error(remedies.with_remedy(self.source, error, rows, cells, others), rows, key)

    def _error(self, error: DataError, rows: Sequence[FileRow], key: Key) -> DataError:
        whose = "".join(f"{name} {cell!r:.40}: " for name, cell in zip(self.key_names, key) if not rows)
        return self.source.error(f"{whose}{error}", rows[-1].line if rows else None)

    def _lines(self, key: Key, times: Sequence[int]) -> list[FileRow]:
        """The first two of a sensor with any of these times."""
        cells = self._spellings.get(key, key)
        keys = "".join(f" AND {sql} = {quote_text(text)}" for sql, text in zip(self.keys, cells))
        return self._find(f"{self.time} IN ({', '.join(map(str, times))}){keys}", 2)

    def _is_not_above(self, first: FileRow) -> str:
        """More of a condition, to leave out lines that repeat the header, or a line of words above it."""
        table, at, tests = self.table, self.value_columns[0], list[str]()
        for row in table.head if isinstance(table, TextTable) else ():
            if row.line < first.line and len(row.cells) == self.width and is_text(row.cells[at]):
                same = " AND ".join(
                    f"trim(coalesce(c{n}, ''), ' \ufeff') = {quote_text(cell)}"
                    for n, cell in enumerate(row.cells)
                )
                may_be = f"contains(c{at}, {quote_text(row.cells[at])})"
                tests.append(f" AND CASE WHEN {may_be} THEN NOT ({same}) ELSE true END")
        return "".join(tests)

    def _settle_zone(self, cells: list[str], is_spelled: bool) -> None:
        """Times are local unless the first have an offset or count from 1970, or all are only dates."""
        source, form = self.source, self.source.options.time_format
        counts = form in ("s", "ms", "us", "ns") or (not form and 2 * sum(map(is_number, cells)) > len(cells))
        self.counts_time = counts
        self._is_local = not counts and not all(re.search(_OFFSET, cell) for cell in cells)
        has_clock = any(":" in cell for cell in cells)
        if self._is_local and (source.options.timezone or not has_clock):
            # A date names the same day in any zone, and moving it could change its month.
            at_midnight = self._first_time(f"{self.time} % {DAY} <> 0") is None
            self._is_local = not at_midnight or (has_clock and not self._are_months_apart())
        source.has_local_times = self._is_local
        if not source.options.timezone:
            return
        zones.check_zone(source.options.timezone)
        if not (self._is_local or source.options.start):
            source.notes.append("left the times as they are, since they need no --timezone")
        elif (
            is_spelled and self._is_local
        ):  # One with an offset among them must not be moved again, so it is a bad line.
            plain_length = min(map(len, cells)) - (len(self.time_columns) - 1)
            has_offset = f"regexp_matches({self.time_text}, {quote_text(_OFFSET)})"
            is_longer = " + ".join(f"strlen(c{at})" for at in self.time_columns) + f" > {plain_length}"
            self.time = (
                f"CASE WHEN CASE WHEN {is_longer} THEN {has_offset} END THEN NULL ELSE {self.time} END"
            )

    def _are_months_apart(self) -> bool:
        key = f"[{', '.join(self.keys)}]::VARCHAR[]"
        times = f"SELECT DISTINCT {key} AS key, {self.time} AS t FROM {self._rows()}"
        steps = f"SELECT t - lag(t) OVER (PARTITION BY key ORDER BY t) AS step FROM ({times})"
        return bool(self.source.query(f"SELECT min(step) >= {28 * DAY} FROM ({steps})")[0][0])

    def _around_change(self, lines: ParsedLines, sensor: Key, change: zones.Change) -> Readings:
        times, values = lines.between(change.start - zones.NEAR, change.stop + zones.NEAR)[sensor]
        usable = (np.abs(self._unmarked(values)) <= MAX_MAGNITUDE).all(axis=1)
        return times[usable], values[usable]

    def _unmarked(self, values: Series) -> Series:
        """With NaN for the numbers that --missing names."""
        for marker in self._markers:
            values[values == marker] = np.nan
        return values

    def _find(self, condition: str, limit: int) -> list[FileRow]:
        return self.table.find(self.skip, self.width, f"{self.is_filled} AND {condition}", limit)

    def _settle_blanks(self) -> None:
        """Parquet's empty rows are missing readings. In text they may be, or may only be spacing."""
        table, source = self.table, self.source
        if source.options.fill or not isinstance(table, TextTable):
            self.is_filled = "true"
        elif source.query(f"FROM {table.scan(self.skip, self.width)} WHERE NOT {self.is_filled} LIMIT 1"):
            blanks: list[int] = []
            for row in islice(table.rows(), self.skip, None):
                if any(row.cells):
                    for line in blanks:
                        source.reject(line, "it is empty, and may be a missing reading", "pass --fill if so")
                    blanks = []
                elif row.cells or self.width == 1:
                    blanks.append(row.line)

    def _require_order(self) -> None:
        """Times that come round can be sorted only if each series' all rise, or all fall."""
        key = f"[{', '.join(self.keys)}]::VARCHAR[]"
        rows = f"SELECT {key} AS key, {self.time} AS t, row_number() OVER () AS n FROM {self._rows()}"
        steps = (
            f"SELECT *, lead(t) OVER (PARTITION BY key ORDER BY n) - t AS step FROM ({rows}) WHERE t NOTNULL"
        )
        for key, time in self.source.query(
            f"SELECT key, arg_min(t, n) FILTER (step < 0) FROM ({steps}) GROUP BY key "
            "HAVING min(step) < 0 AND (max(step) > 0 OR count_if(step < 0) = 1) ORDER BY min(n) LIMIT 1"
        ):
            (row,) = self._lines(tuple(key), [time])[:1]
            raise self.source.error(
                f"the times go back after {self._time_cell(row)!r}, as at midnight, and no full date orders "
                "them; give one with --time DATE CLOCK, or leave out --time to keep the file's order",
                row.line,
            )

    def _rows(self, keep_rejects: bool = False) -> str:
        return f"{self.table.scan(self.skip, self.width, keep_rejects)} WHERE {self.is_filled}"

    def _usable(self, times: Any, values: Any) -> Any:
        """A mask of the readings with a time and all their values, or None if that is all of them."""
        if times.min() >= EARLIEST and times.max() <= LATEST and all_usable(values):
            return None
        bad = (times < EARLIEST) | (times > LATEST) | (np.abs(values) > MAX_MAGNITUDE).any(axis=1)
        missing = np.isnan(values).any(axis=1) & ~bad
        self.source.counts.update(unusable=int(bad.sum()), missing=int(missing.sum()))
        if bad.any() and not self.source.options.skip_bad_lines:
            self._reject_first_unusable()
        return ~(bad | missing)

    def _reject_first_unusable(self) -> None:
        tests = [f"coalesce({self.time}, {_NO_TIME}) NOT BETWEEN {EARLIEST} AND {LATEST}"]
        tests += [f"(abs({sql}) > {MAX_MAGNITUDE} AND NOT isnan({sql}))" for sql in self.values]
        unusable = f"({' OR '.join(tests)})"
        (row,) = self._find(unusable, 1)
        (failed,) = self.source.query(f"SELECT {', '.join(tests)} FROM {self._rows()} AND {unusable} LIMIT 1")
        if failed[0]:
            cell = self._time_cell(row)
            problem = f"{cell!r:.40} is not a time, or not written like the others"
            self.source.reject(row.line, problem if cell.strip() else "it has no time")
        else:
            cell = row.cells[self.value_columns[failed.index(True) - 1]]
            problem, remedy = not_a_number(cell)
            if not re.search(r"\d", cell):
                remedy = f"pass --missing={shlex.quote(cell[:40])} if it marks a missing reading"
            self.source.reject(row.line, problem, remedy)
        self.source.counts["bad"] += self.source.counts["unusable"] - 1

    def _first_time(self, condition: str) -> str | None:
        query = f"SELECT {self.time_text} FROM {self._rows()} AND {condition} LIMIT 1"
        return next((text for (text,) in self.source.query(query)), None)

    def _time_cell(self, row: FileRow) -> str:
        return " ".join(row.cells[at] for at in self.time_columns if at < len(row.cells))


def _parts(pieces: Iterator[Readings]) -> Iterator[Readings]:
    """Pieces joined into large parts. No time is in two, and where it can be, the cut is at noon."""
    held: list[Readings] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += piece[1].size
        if size >= _PART_VALUES:
            times, values = joined(held)
            noon = (times[-1] - DAY // 2) // DAY * DAY + DAY // 2  # No clocks change near it.
            cut = int(times.searchsorted(noon if noon > times[len(times) // 2] else times[-1]))
            if cut:
                yield times[:cut], values[:cut]
            held, size = [(times[cut:], values[cut:])], 0
    yield joined(held)
