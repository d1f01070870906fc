"""Opening the database for a command, and the values that the command line gives to SQL."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import tsdb
from tsdb.cli.progress import bar
from tsdb.dbapi.internal import in_session
from tsdb.errors import DataError, Error, ProgrammingError
from tsdb.series import as_series, encode
from tsdb.sqltext import BUILT_IN
from tsdb.store import filesystem
from tsdb.store.sidecar.file import SUFFIX


@contextmanager
def opened(
    path: str, readonly: bool = False, create: bool = False, **options: Any
) -> Iterator[tsdb.Connection]:
    if (readonly or not create) and path != ":memory:":
        Path(path).stat()
    files = [] if path == ":memory:" else [Path(path + end) for end in (SUFFIX, "")]
    new = [file for file in files if not os.path.lexists(file)]
    with closing(tsdb.connect(path, readonly=readonly, autocommit=True, **options)) as con:
        con.on_progress(bar)
        # Python sees Ctrl-C only while it runs, so SQLite must call it now and then.
        in_session(con, lambda session: session.db.set_progress_handler(lambda: False, 100_000))
        try:
            yield con
        except BaseException:
            if Path(path) in new:
                _remove_if_unused(con, new)
            raise
        finally:
            bar.clear()


def _remove_if_unused(con: tsdb.Connection, files: list[Path]) -> None:
    """Take back a database that a failed command made, unless it has a table or another user.

    Only a sole user can leave WAL mode, and SQLite refuses a later one's switch back in a deleted file.
    """
    with suppress(Error, OSError):
        con.rollback()
        con.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE")
        tables = (
            "SELECT count(*) FROM sqlite_schema WHERE name NOT GLOB 'tsdb_*' AND name NOT GLOB 'sqlite_*'"
        )
        state = f"SELECT journal_mode, ({tables}) FROM {BUILT_IN}.pragma_journal_mode"
        if con.execute(state).fetchall() == [("delete", 0)]:
            if not filesystem.POSIX:  # Windows deletes no open file, which also spares any newcomer's.
                con.close()
                files.reverse()  # The database goes first, as it is what a newcomer opens first.
            for file in files:
                file.unlink(missing_ok=True)


def parameters(assignments: Iterable[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ProgrammingError(f"a parameter is given as NAME=VALUE, not {assignment!r}")
        values[name.lstrip(":")] = value_of(text)
    return values


def value_of(text: str) -> Any:
    """The series in @FILE.npy, a number, or else the text. Digits with a leading zero stay text."""
    if text.startswith("@") and text.lower().endswith(".npy"):
        try:
            return encode(as_series(np.lib.format.open_memmap(text[1:], mode="r"), text[1:]))
        except (ValueError, EOFError) as error:
            raise DataError(f"{text[1:]} is not a .npy file of numbers: {error}") from None
    with suppress(ValueError):
        number = json.loads(text, parse_constant=str)
        if type(number) is float or (type(number) is int and abs(number) < 2**63):
            return number
    return text
