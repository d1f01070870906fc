"""Long tables: one reading in each row. DuckDB reads and sorts them, spilling to disk if need be."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from tsdb.files.duck import numbers_of, texts_of
from tsdb.files.formats.text import TextTable
from tsdb.files.guess.dates import EARLIEST, comes_round, time_sql
from tsdb.files.guess.header import find_header
from tsdb.files.parsing.cells import plain
from tsdb.files.parsing.numbers import not_a_number
from tsdb.files.parsing.table import FileRow, Table
from tsdb.files.source import NewRows
from tsdb.files.tables.recordings import Readings, recordings
from tsdb.grid import ConflictingReadings
from tsdb.series import MAX_MAGNITUDE
from tsdb.sqltext import quote_text
from tsdb.times import LATEST, MICROSECONDS

_NO_TIME = EARLIEST - 1


def read_long(file: Table) -> Iterator[NewRows]:
    source, table = file.source, _LongTable(file)
    try:
        yield from recordings(source, table.readings(), table.key_names, timed=bool(source.options.time))
    except ConflictingReadings as conflict:
        rows = table.find_readings(table.current_key, conflict.time, 2)
        hint = "" if table.keys else ", or --by if the file has several series"
        raise source.error(
            f"{conflict}, first at {source.place(rows[0].line)}; pass --repeats mean, first or last{hint}",
            rows[-1].line,
        ) from None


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
        self.width, self.skip = len(names), header.ordinal if header else body[0].ordinal - 1
        self.current_key: tuple[str, ...] = ()

        self.keys = [f"nfc_normalize(trim(coalesce(c{at}, '')))" for at in key_columns]
        decimal = self.table.decimal_mark(body, self.value_columns)
        self.values = [table.number(at, decimal) for at in self.value_columns]
        used = self.time_columns + self.value_columns if self.time_columns else range(self.width)
        self.is_filled = f"coalesce({' OR '.join(map(table.is_filled, used))}, false)"
        parts = [f"trim(c{at})" for at in self.time_columns]
        self.time_text = parts[0] if len(parts) == 1 else f"concat_ws(' ', {', '.join(parts)})"
        if not parts:
            self.time = "0"
            if not self.keys:  # A reading's place is its time, so an empty row may stand for one.
                self._settle_blanks()
        elif len(parts) == 1 and (stored := table.instant(self.time_columns[0])):
            self.time = stored
        else:
            head = [(row.line, self._time_cell(row)) for row in body]
            head = [(line, cell) for line, cell in head if cell.strip()] or head
            self.time = time_sql(source, self.time_text, head, self._first_time)
            if comes_round(source, head):
                self._require_order()

    def readings(self) -> Iterator[Readings]:
        """The usable readings, sorted by key and time."""
        source, count = self.source, len(self.keys)
        total, done = self.table.count(), 0
        previous = None
        for batch in source.stream("sorting", self._sorted()):
            children = list(batch.children)
            groups, times = numbers_of(children[0], np.uint64), numbers_of(children[1], np.int64)
            values = np.stack([numbers_of(child, np.float64) for child in children[2 + count :]], axis=1)
            usable = self._usable(times, values)
            edges = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(times)]
            keys = [texts_of(child, edges[:-1]) for child in children[2 : 2 + count]]
            for at, (start, stop) in enumerate(pairwise(edges)):
                rows: Any = (
                    slice(start, stop) if usable is None else start + np.flatnonzero(usable[start:stop])
                )
                if len(times[rows]):
                    key = tuple(column[at] for column in keys)
                    if previous not in (None, key):
                        yield None  # Lets the last key's readings be settled while it is still current.
                    self.current_key = previous = key
                    yield tuple(map(plain, key)), times[rows], values[rows]
            done += len(times)
            source.progress(done, total)
        self.table.report_rejects(self.width)
        if source.counts["unusable"]:
            self._reject_first_unusable()
        if previous is not None:
            yield None

    def find_readings(self, key: Sequence[str], time: int, limit: int) -> list[FileRow]:
        keys = "".join(f" AND {sql} = {quote_text(text)}" for sql, text in zip(self.keys, key))
        return self._find(f"{self.time} = {time}{keys}", limit)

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
            (row,) = self.find_readings(key, time, 1)
            raise self.source.error(
                f"the times go back after {self._time_cell(row)!r}, as at midnight, and no full date orders "
                "them; give one with --time DATE CLOCK, or leave out --time to keep the file's order",
                row.line,
            )

    def _rows(self, keep_rejects: bool = False) -> str:
        return f"{self.table.scan(self.skip, self.width, keep_rejects)} WHERE {self.is_filled}"

    def _sorted(self) -> str:
        keys = [f"k{at}" for at in range(len(self.keys))]
        values = [f"v{at}" for at in range(len(self.values))]
        cells = [f"{sql} AS {name}" for sql, name in zip(self.keys + self.values, keys + values)]
        cells.append(f"coalesce({self.time}, {_NO_TIME}) AS t")
        order = [*keys, "t"]
        if self.source.options.repeats in ("first", "last") or not self.time_columns:
            cells.append("row_number() OVER () AS n")
            order.append("n")
        rows = f"SELECT {', '.join(cells)} FROM {self._rows(keep_rejects=True)}"
        if not self.time_columns:
            groups = f"PARTITION BY {', '.join(keys)}" if keys else ""
            place = f"(row_number() OVER ({groups} ORDER BY n) - 1) * {MICROSECONDS}"
            rows = f"SELECT * REPLACE ({place} AS t) FROM ({rows})"
        return (
            f"SELECT hash({', '.join(keys) or 0}), {', '.join(['t', *keys, *values])} "
            f"FROM ({rows} ORDER BY {', '.join(order)})"
        )

    def _usable(self, times: Any, values: Any) -> Any:
        """A mask of the readings with a time and all their values, or None if that is all of them."""
        if times.min() >= EARLIEST and times.max() <= LATEST and np.abs(values).max() <= MAX_MAGNITUDE:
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
            self.source.reject(row.line, *not_a_number(row.cells[self.value_columns[failed.index(True) - 1]]))
        self.source.counts["bad"] += self.source.counts["unusable"] - 1

    def _first_time(self, condition: str) -> str | None:
        query = f"SELECT {self.time_text} FROM {self._rows()} AND {condition} LIMIT 1"
        return next((text for (text,) in self.source.query(query)), None)

    def _time_cell(self, row: FileRow) -> str:
        return " ".join(row.cells[at] for at in self.time_columns if at < len(row.cells))
