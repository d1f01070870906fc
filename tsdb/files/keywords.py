"""`con.load`. Its keywords are read as the command's flags, so that the two cannot come to differ."""

import argparse
import datetime
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tsdb.dbapi.connection import Connection
from tsdb.errors import Error, ProgrammingError
from tsdb.files.flags import add_load_flags
from tsdb.files.load import load, options_of

_OPPOSITES = {"header": "--no-header", "label": "--no-label", "day_first": "--month-first"}
_FLAG = re.compile(r"(?<![\w'\"-])--[a-z][a-z-]*")


@dataclass(frozen=True)
class Loaded:
    """What one file added. It shows as the text that the command prints."""

    file: str
    count: int
    summary: str
    notes: list[str]  # All that was filled, merged or skipped.

    def __repr__(self) -> str:
        return "\n  ".join([self.summary, *self.notes])


class _Keywords(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__("load", add_help=False, allow_abbrev=False)
        add_load_flags(self)
        self._by_flag = {flag: action for action in self._actions for flag in action.option_strings}

    def error(self, message: str) -> NoReturn:
        raise ProgrammingError(message)

    def parse(self, keywords: Mapping[str, Any]) -> argparse.Namespace:
        given = {name: value for name, value in keywords.items() if value is not None}
        return self.parse_args([word for name, value in given.items() for word in self._words(name, value)])

    def reworded(self, message: str) -> str:
        """With keywords in the place of flags."""

        def keyword(flag: re.Match[str]) -> str:
            if not (action := self._by_flag.get(flag[0])):
                return flag[0]
            return (
                f"`{action.dest}`"
                if action.nargs != 0
                else f"{action.dest}={flag[0] not in _OPPOSITES.values()}"
            )

        return _FLAG.sub(keyword, message)

    def _words(self, name: str, value: Any) -> Iterator[str]:
        if not (action := self._by_flag.get(flag := "--" + name.replace("_", "-"))):
            names = ", ".join(dict.fromkeys(action.dest for action in self._actions))
            self.error(f"load has no option {name!r}; it has {names}")
        is_switch = isinstance(value, bool | np.bool_)
        if is_switch and not value:
            yield from [_OPPOSITES[name]] if name in _OPPOSITES else []
        elif is_switch != (action.nargs == 0):
            self.error(f"{name} must be {'a value' if is_switch else 'True or False'}, not {value!r:.40}")
        elif is_switch:
            yield flag
        elif isinstance(value, Mapping) and name == "set":
            yield from (f"{flag}={column}={'' if cell is None else cell}" for column, cell in value.items())
        elif isinstance(value, str) or not hasattr(value, "__iter__"):
            yield f"{flag}={_text(value)}"
        elif action.nargs == "+":
            yield from (f"{flag}={_text(item)}" for item in value)
        else:
            self.error(f"{name} takes one value, not {value!r:.40}")


def _text(value: Any) -> str:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return f"{np.timedelta64(value) / np.timedelta64(1, 's'):.6f}"
    return str(value)


def load_files(
    con: Connection, collection: str, files: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Loaded]:
    if (
        not isinstance(collection, str)
        or not files
        or not all(isinstance(f, str | os.PathLike) for f in files)
    ):
        raise ProgrammingError(
            "load takes a collection's name and then paths; insert takes arrays and DataFrames"
        )
    names, parser = [os.fsdecode(file) for file in files], _Keywords()
    for name in set(names) - {"-"}:
        os.stat(name)
    row_factory, con.row_factory = con.row_factory, None
    try:
        reports = load(con, collection, names, *options_of(parser.parse(keywords)))
    except Error as error:
        error.args = (parser.reworded(str(error)),)
        raise
    finally:
        con.row_factory = row_factory
    return [
        Loaded(
            report.name, report.count, report.summary(collection), list(map(parser.reworded, report.notes))
        )
        for report in reports
    ]
