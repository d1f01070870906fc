"""Files loaded into a collection, all or none."""

import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from tsdb.dbapi.connection import Connection
from tsdb.dbapi.internal import in_session, runner_of
from tsdb.errors import DataError, IntegrityError, ProgrammingError
from tsdb.files.destination import Destination
from tsdb.files.formats import convert
from tsdb.files.formats.npy import read_npy
from tsdb.files.formats.parquet import ParquetTable
from tsdb.files.formats.text import TextTable
from tsdb.files.formats.ucr import read_arff, read_ts
from tsdb.files.formats.xlsx import from_xlsx
from tsdb.files.guess.markers import note_markers
from tsdb.files.guess.totals import drop_cut_line, drop_totals
from tsdb.files.instruments.kinds import KINDS, kind_of
from tsdb.files.instruments.signals import read_instrument
from tsdb.files.report import LoadReport
from tsdb.files.source import UNTIMED, Batch, LoadOptions, NewAnnotations, NewReadings, Source
from tsdb.files.tables.long import read_long
from tsdb.files.tables.monash import read_tsf
from tsdb.files.tables.wide import read_wide
from tsdb.store.definition import OPTIONS
from tsdb.times import format_time

_ARCHIVES: dict[str, Callable[[Source], Iterator[Batch]]] = {
    ".ts": read_ts,
    ".arff": read_arff,
    ".tsf": read_tsf,
}
_MISREAD_IN_A_PATH = re.compile(r"[\\\udc80-\udcff]")


def options_of(flags: Namespace) -> tuple[LoadOptions, dict[str, Any]]:
    """The last two arguments of `load`, from parsed flags."""
    given: dict[str, Any] = {n: tuple(v) if isinstance(v, list) else v for n, v in vars(flags).items()}
    settings = {name: given[name] for name in OPTIONS if given[name] is not None}
    if str(flags.band).isdecimal():
        settings["band"] = int(flags.band)
    return LoadOptions(**{field.name: given[field.name] for field in fields(LoadOptions)}), settings


def load(
    con: Connection, collection: str, files: Sequence[str], options: LoadOptions, settings: dict[str, Any]
) -> list[LoadReport]:
    """Load `files`, all or none. `settings` are the collection's options, if it has to be created."""
    if options.time and not options.value:
        raise ProgrammingError("--time needs --value, the column or columns with the readings")
    if options.value and options.keep:
        raise ProgrammingError("a long table keeps its --by columns; --keep is for wide tables")
    if options.skip_repeated_hour and not options.time:
        raise ProgrammingError("--skip-repeated-hour needs --time, the column of times")
    with _all_or_none(con):
        destination = Destination(con, collection, settings, dict(options.set))
        fixed: dict[str, Any] = {
            name: destination.settings.get(name) for name in ("channels", "length", "dtype", "timed")
        }
        options = replace(options, **fixed)
        return [_load_file(con, destination, name, options) for name in files]


@contextmanager
def _all_or_none(con: Connection) -> Iterator[None]:
    """A transaction of its own, or a savepoint in the one that is open."""
    alone = not con.in_transaction
    con.execute("BEGIN IMMEDIATE" if alone else "SAVEPOINT tsdb_load")
    try:
        with in_session(con, lambda session: session.store.snapshot()):  # It makes an interrupt last.
            yield
        con.execute("COMMIT" if alone else "RELEASE tsdb_load")
    except BaseException:
        if con.in_transaction:
            for statement in ["ROLLBACK"] if alone else ["ROLLBACK TO tsdb_load", "RELEASE tsdb_load"]:
                con.execute(statement)
        raise


def _load_file(con: Connection, destination: Destination, name: str, options: LoadOptions) -> LoadReport:
    report = LoadReport(name)
    with (
        TemporaryDirectory(prefix="tsdb-") as scratch,
        closing(Source(name, options, Path(scratch), runner_of(con))) as source,
    ):
        try:
            for batch in _batches(source):
                _store(source, destination, report, batch)
        except duckdb.Error as error:
            raise source.error(str(error).splitlines()[0]) from None
    report.finish(source)
    if not (report.count or report.readings or report.annotations):
        problem = "it has no usable data"
        if options.where and not source.counts.total():
            problem = f"no line meets --where {options.where!r}"
        raise DataError("; ".join([f"{name}: {problem}", *report.notes]))
    return report


def _store(source: Source, destination: Destination, report: LoadReport, batch: Batch) -> None:
    destination.description = source.description
    if isinstance(batch, NewAnnotations):
        report.annotate(*destination.annotate(batch))
    elif isinstance(batch, NewReadings):
        note_markers(source, batch)
        report.columns, adding = destination.add(batch)
        report.merge(batch, adding)
    else:
        if (step := source.options.step) and not batch.timing and UNTIMED not in source.notes:
            timing = {"first_time": format_time(source.start()), "step": step}
            batch.timing = {name: [value] * len(batch.series) for name, value in timing.items()}
        elif source.options.start and not (step or UNTIMED in source.notes):
            raise source.error("--start needs --step, and is for series that have no times")
        try:
            report.columns = destination.write(batch)
        except (DataError, IntegrityError) as error:
            after = f" (after its first {report.count:,} series)" if report.count else ""
            cause = "it repeats an id or a unique value: " * isinstance(error, IntegrityError)
            raise source.error(f"{cause}{error}{after}") from None
        report.add(batch)
        if batch.timing and not destination.settings["timed"]:
            source.note(UNTIMED)


def _batches(source: Source) -> Iterator[Batch]:
    if kind := kind_of(source):
        return read_instrument(source, kind)
    suffix = source.path.suffix.lower()
    if suffix in (".xls", ".ods", ".zip", ".npz", ".json"):
        raise source.error(f"{suffix} files are not read; use CSV, xlsx, Parquet or .npy")
    name, options = source.name.lower().removesuffix(".gz"), source.options
    if options.timezone and not (options.time or options.start):
        raise ProgrammingError("--timezone needs --time, the column of times, or --start")
    if (options.missing or options.where) and not options.value:
        raise ProgrammingError("--missing and --where are for long tables, and need --value")
    if options.first_line is not None and name.endswith((".npy", ".parquet", ".pq", *_ARCHIVES)):
        raise source.error("--first-line is for text tables and workbooks")
    if source.name != "-" and _MISREAD_IN_A_PATH.search(source.path.as_posix()):
        convert.alias(source)
    if suffix == ".npy":
        return _whole_file(source, read_npy)
    if suffix in (".parquet", ".pq"):
        return _table(ParquetTable(source))
    if suffix in (".xlsx", ".xlsm"):
        from_xlsx(source)
    elif convert.is_binary(source):
        kinds = ", ".join(kind.name for kind in KINDS)
        raise source.error(
            "it is a binary file of a kind that tsdb does not read; those that it does are known by their "
            f"names' ends: Parquet, xlsx, .npy, {kinds} (a WFDB record by its .hea)"
        )
    elif suffix == ".gz" or options.encoding or convert.marked_encoding(source) or not source.path.is_file():
        convert.recode(source)
    if reader := _ARCHIVES.get(Path(name).suffix):
        return _whole_file(source, reader)
    return _table(TextTable(source))


def _table(table: TextTable | ParquetTable) -> Iterator[Batch]:
    drop_cut_line(table)
    drop_totals(table)
    return read_long(table) if table.source.options.value else read_wide(table)


def _whole_file(source: Source, reader: Callable[[Source], Iterator[Batch]]) -> Iterator[Batch]:
    options = source.options
    if options.value or options.by or options.keep or options.label is not None:
        raise source.error("it has no columns for --time, --value, --by, --keep or --label to choose")
    return reader(source)
