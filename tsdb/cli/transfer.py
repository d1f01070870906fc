"""`tsdb load` and `tsdb export`."""

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from tsdb.cli.database import opened
from tsdb.cli.output import shown
from tsdb.cli.terminal import for_csv
from tsdb.errors import ProgrammingError
from tsdb.store import definition


def load(arguments: Namespace) -> None:
    from tsdb.files.load import load
    from tsdb.files.source import LoadOptions

    given: dict[str, Any] = {n: tuple(v) if isinstance(v, list) else v for n, v in vars(arguments).items()}
    options = LoadOptions(**{field.name: given[field.name] for field in fields(LoadOptions)})
    settings = {name: given[name] for name in definition.OPTIONS if given[name] is not None}
    if str(arguments.band).isdecimal():
        settings["band"] = int(arguments.band)
    for name in set(arguments.files) - {"-"}:
        Path(name).stat()
    with opened(arguments.database, create=True) as con:
        files = load(con, arguments.collection, arguments.files, options, settings)
    for file in files:
        size = " to ".join(f"{length:,}" for length in file.lengths)
        channels = f" in {file.channels} channels" if file.channels > 1 else ""
        columns = f", with {', '.join(file.columns)}" if file.columns else ""
        series = f"{file.count:,} series of {size} points{channels}"
        print(shown(f"{file.name}: loaded {series} into {arguments.collection}{columns}"))
        for note in file.notes:
            print(" ", shown(note))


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
