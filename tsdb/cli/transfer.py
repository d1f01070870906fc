"""`tsdb load`, `trim` and `tsdb export`."""

import ctypes
import re
import sys
from argparse import Namespace
from pathlib import Path

from tsdb.cli.database import opened, value_of
from tsdb.cli.terminal import for_csv
from tsdb.dbapi.display import shown
from tsdb.errors import ProgrammingError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


def load(arguments: Namespace) -> None:
    from tsdb.files.load import load, options_of

    for name in set(arguments.files) - {"-"}:
        Path(name).stat()
    _keep_freed_memory()
    with opened(arguments.database, create=True, single_file=arguments.single_file) as con:
        files = load(con, arguments.collection, arguments.files, *options_of(arguments))
    for file in files:
        print(shown(file.summary(arguments.collection)))
        for note in file.notes:
            print(" ", shown(note))


def _keep_freed_memory() -> None:
    """glibc would hand each batch's memory back to the system, and the next would fault it in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def trim(arguments: Namespace) -> None:
    # Fewer digits are more likely a year or a date than Unix seconds.
    is_seconds = re.fullmatch(r"\d{9,18}(\.\d+)?", arguments.before)
    before = value_of(arguments.before) if is_seconds else arguments.before
    with opened(arguments.database) as con, con:
        counts = con.trim(arguments.collection, before)
    rows = f"deleting {counts['deleted']:,} rows and cutting {counts['cut']:,}"
    print(shown(f"{arguments.collection}: dropped {counts['points']:,} points, {rows}"))


def export(arguments: Namespace) -> None:
    from tsdb.files.export import Export

    with opened(arguments.database, readonly=True) as con:
        con.execute("BEGIN")
        rows = Export(con, arguments.collection, arguments.where, arguments.long)
        if arguments.file == "-":
            if sys.stdout.isatty():
                con.on_progress(None)
            return rows.write_text(for_csv(sys.stdout))
        if Path(arguments.file).resolve() == Path(arguments.database).resolve():
            raise ProgrammingError(f"{arguments.file} is the database itself")
        rows.save(Path(arguments.file))
    print(f"{arguments.file}: exported {rows.count:,} series")
