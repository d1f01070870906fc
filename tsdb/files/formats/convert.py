"""Copies of other kinds of file as UTF-8 text, so that one reader serves them all."""

import csv
import gzip
import shutil
import sys
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any
from zipfile import BadZipFile

from tsdb.files.source import Source


def recode(source: Source) -> None:
    """Decompress and decode a text file, or take in a pipe, leaving one kind of line end."""
    encoding = source.options.encoding or "utf-8-sig"
    opener: Any = gzip.open if source.path.suffix.lower() == ".gz" else open
    origin = (
        sys.stdin.fileno() if source.name == "-" and source.path.parent != source.scratch else source.path
    )
    try:
        with opener(origin, "rt", encoding=encoding) as text, _replacement(source) as copy:
            shutil.copyfileobj(text, copy)
    except UnicodeError:
        raise source.error(f"the text is not {encoding.removesuffix('-sig')}; name its --encoding") from None
    except (LookupError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise source.error(str(error)) from None
    source.options = replace(source.options, encoding=None)


def shorten(source: Source, lines: int) -> None:
    with source.open() as text, _replacement(source) as copy:
        copy.writelines(islice(text, lines))


def from_aligned(source: Source) -> None:
    """Columns that are set apart by runs of spaces."""
    with source.open() as text:
        _write_rows(source, (line.split() for line in text))


def from_xlsx(source: Source) -> None:
    import openpyxl

    with warnings.catch_warnings(), source.path.open("rb") as file:
        warnings.simplefilter("ignore")  # They concern styles and other parts that hold no values.
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
            raise source.error(f"not an xlsx workbook ({error})") from None
        names = [sheet.title for sheet in book.worksheets]
        name = source.options.sheet or names[0]
        if name not in names:
            raise source.error(f"there is no sheet {name!r}; the sheets are {', '.join(names)}")
        if len(names) > 1 and not source.options.sheet:
            source.caveat = f"read the sheet {name!r}; --sheet picks one of {', '.join(names[1:])}"
        book[name].reset_dimensions()  # Some programs record them wrongly, which would cut rows off.
        rows = list(book[name].iter_rows(values_only=True))
    width = max(map(len, rows), default=0)  # A row ends with its last value.
    spelled = partial(_spelled, decimal=source.options.decimal or ".")
    _write_rows(source, ([*map(spelled, row), *[None] * (width - len(row))] for row in rows))
    source.unit = "row"


def _spelled(cell: Any, decimal: str) -> Any:
    """A number takes the mark of those typed as text. A date has no clock, as a column may supply one."""
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return cell.date() if isinstance(cell, datetime) and cell.time() == time.min else cell


def _write_rows(source: Source, rows: Iterable[Iterable[Any]]) -> None:
    with _replacement(source) as copy:
        csv.writer(copy, delimiter="\t", lineterminator="\n").writerows(rows)
    source.options = replace(source.options, delimiter="\t", encoding=None)


def _replacement(source: Source) -> IO[str]:
    """A new file, which becomes the one that the source reads."""
    copy = NamedTemporaryFile("w", encoding="utf-8", newline="", dir=source.scratch, delete=False)  # noqa: SIM115
    source.path = Path(copy.name)
    return copy
