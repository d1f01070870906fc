"""What every reader is given, and what it gives back."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar
from zoneinfo import ZoneInfo

import duckdb

from tsdb.clock import Times
from tsdb.errors import DataError
from tsdb.files.duck import arrow_batches, open_duckdb
from tsdb.readings.grid import Rule
from tsdb.readings.zones import check_zone
from tsdb.runner import Runner
from tsdb.series import Series
from tsdb.times import parse_time

Item = TypeVar("Item")
Key = tuple[str, ...]  # The cells that name a sensor.
Explain = Callable[[Key, DataError], DataError]

UNTIMED = "stored no times, as the collection is not timed"
AS_THEY_STAND = ""

_LINES_NAMED = 3
_BATCHES_AHEAD = 16
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class LoadOptions:
    """How to read a file. Each field is the `tsdb load` flag of the same name."""

    time: tuple[str, ...] = ()
    value: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    step: float | None = None
    max_gap: float | None = None
    repeats: str = "error"
    timezone: str | None = None
    skip_repeated_hour: bool = False
    missing: tuple[str, ...] = ()
    where: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    label: str | bool | None = None
    keep: tuple[str, ...] = ()
    header: bool | None = None
    first_line: int | None = None
    keep_totals: bool = False
    fill: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_bad_lines: bool = False
    start: str | None = None
    set: tuple[tuple[str, str], ...] = ()
    channels: int | None = None
    length: int | None = None
    dtype: str | None = None
    timed: bool | None = None


@dataclass
class NewRows:
    """A batch of series, as an array or a list, with a value for each in every column."""

    series: Any
    columns: dict[str, list[Any]] = field(default_factory=dict)
    timing: dict[str, list[Any]] = field(default_factory=dict)  # first_time and step, for timed rows.
    continues: bool = False  # The first series extends the last one of the batch before.
    has_ids: bool = False  # A column called id may give the ids of the rows.


class SensorReadings(NamedTuple):
    key: Key
    times: Times
    values: Series  # (len(times), channels)


@dataclass
class NewReadings:
    """A batch of readings, each part with rising times, to be merged with those that are stored."""

    parts: list[SensorReadings]
    names: list[str]  # Of the columns that hold the keys.
    rule: Rule
    explain: Explain
    zone: str | None = None  # That of times which had no offset, or AS_THEY_STAND.


class NewAnnotations(NamedTuple):
    start: int  # What they count from, in microseconds.
    annotations: Sequence[tuple[Any, ...]]  # Seconds, duration, label, note and annotator.


Batch = NewRows | NewReadings | NewAnnotations


def named(file: str) -> str:
    """A file's path as the column `source` has it."""
    return Path(os.path.normpath(file)).as_posix().encode(errors="replace").decode()


class Source:
    """One file being loaded, and the record of what was done to it."""

    def __init__(self, name: str, options: LoadOptions, scratch: Path, runner: Runner) -> None:
        self.name, self.options, self.scratch, self.runner = name, options, scratch, runner
        self.path = Path(name).absolute()  # Becomes a copy in `scratch` if the file has to be converted.
        self.unit = "line"
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.caveat = ""  # A note that could also explain an error.
        self.description: dict[str, str] = {}  # Columns for the rows in hand, if the collection has them.
        self.has_local_times = False  # With no offset, so that --timezone decides what they mean.
        self.cleanup = ExitStack()

    def describe(self, **columns: str) -> None:
        self.description |= columns

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def start(self, own: datetime | None = None) -> int:
        """The microseconds of --start, or else of the file's own, or 0. --timezone is that of a local one."""
        given, zone = self.options.start, self.options.timezone
        moment = datetime.fromisoformat(given) if given else own
        self.has_local_times |= bool(moment and not moment.tzinfo)
        if moment and zone and not moment.tzinfo:
            check_zone(zone)
            moment = moment.replace(tzinfo=ZoneInfo(zone))
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise self.error(f"the clocks change at {moment:%Y-%m-%d %H:%M}; give --start an offset")
        return parse_time(moment) if moment else 0

    @cached_property
    def duck(self) -> duckdb.DuckDBPyConnection:
        return self.cleanup.enter_context(open_duckdb(self.scratch, self.runner.threads))

    def query(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run DuckDB's SQL on a cursor of its own, as the file may be streaming through another."""
        with self.duck.cursor() as cursor:
            return cursor.execute(sql, parameters).fetchall()

    def execute(self, task: str, sql: str) -> None:
        """Run a statement that may take long, reporting progress."""
        list(self._watched(task, map(self.duck.execute, [sql])))

    def stream(self, task: str, sql: str) -> Iterator[Any]:
        """A query's Arrow batches, fetched a few ahead. The wait for the first reports progress."""
        return self._watched(task, chain.from_iterable(map(arrow_batches, map(self.duck.sql, [sql]))))

    def _watched(self, task: str, results: Iterator[Item]) -> Iterator[Item]:
        def waiting() -> None:
            self.progress(max(1, int(self.duck.query_progress())), 100, task)

        return self.ahead(results, _BATCHES_AHEAD, waiting, self.duck.interrupt)

    def ahead(
        self,
        items: Iterator[Item],
        count: int = 2,
        waiting: Callable[[], object] | None = None,
        interrupt: Callable[[], object] = bool,
    ) -> Iterator[Item]:
        """The items, made on another thread up to so many ahead. Any wait can be interrupted."""
        maker, coming = Runner(1), deque[Future[list[Item]]]()

        def fetch() -> None:
            coming.append(maker.submit(lambda: list(islice(items, 1))))

        def stop() -> None:
            running = [future for future in reversed(coming) if not future.cancel()]
            while not all(future.done() for future in running):
                interrupt()
                wait(running, _POLL_SECONDS)
            maker.close()

        def arrivals() -> Iterator[Item]:
            while arrived := self.runner.result(coming[0]):
                coming.popleft()
                fetch()
                yield arrived.pop()

        self.cleanup.callback(stop)
        for _ in range(count):
            fetch()
        while waiting and wait([coming[0]], _POLL_SECONDS).not_done:
            waiting()
        return arrivals()

    def close(self) -> None:
        self.cleanup.close()

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError:
            with self.path.open(encoding="utf-8", errors="replace") as file:
                raise self.not_utf8(next(n for n, line in enumerate(file, 1) if "\ufffd" in line)) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Every line with its number, reporting progress."""
        size, number = self.path.stat().st_size, 1
        with self.open() as file:
            while lines := file.readlines(1 << 20):
                self.progress(file.buffer.tell(), size)
                yield from enumerate(lines, number)
                number += len(lines)

    def progress(self, done: int, total: int, task: str = "loading") -> None:
        self.runner.report(f"{task} {Path(self.name).name}", min(done, total), total)

    def place(self, line: int) -> str:
        return f"{self.unit} {line}"

    def error(self, problem: str, line: int | None = None) -> DataError:
        place, caveat = f", {self.place(line)}" if line else "", self.caveat and f" ({self.caveat})"
        return DataError(f"{self.name}{place}: {problem}{caveat}")

    def not_utf8(self, line: int) -> DataError:
        return self.error("the text is not UTF-8; name its --encoding, such as cp1252 or utf-16", line)

    def reject(self, line: int, problem: str, remedy: str = "correct it") -> None:
        """Fail on a bad line, or count it if the user has asked for those to be skipped."""
        if not self.options.skip_bad_lines:
            raise self.error(f"{problem}; {remedy}, or pass --skip-bad-lines", line)
        self.counts["bad"] += 1
        if self.counts["named"] < _LINES_NAMED:
            self.counts["named"] += 1
            self.notes.append(f"skipped {self.place(line)}: {problem}")
