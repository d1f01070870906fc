"""Copies of other kinds of file as UTF-8 text, so that one reader serves them all."""

import csv
import gzip
import json
import re
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from tsdb.files.source import Source

_CHARACTERS_AT_ONCE = 1 << 20
_ROWS_AT_ONCE = 256
_HEAD_BYTES = 4096
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def alias(source: Source) -> None:
    """Give the file a name that DuckDB can take: it parts folders at a backslash, and needs UTF-8."""
    link = source.scratch / f"linked{source.path.suffix if source.path.suffix[1:].isalnum() else ''}"
    link.symlink_to(source.path)
    source.path = link


def is_binary(source: Source) -> bool:
    """Whether it starts with control characters that no text has, among bytes that are no UTF-8 text's."""
    head = _head(source)
    if source.options.encoding or marked_encoding(source) or not _CONTROL.search(head):
        return False
    return b"\0" in head or "\ufffd" in head.decode(errors="replace")[:-1]


def marked_encoding(source: Source) -> str | None:
    """UTF-16 or UTF-32, if a byte-order mark says so."""
    encoding = json.detect_encoding(_head(source))
    return encoding if encoding in ("utf-16", "utf-32") else None


def _head(source: Source) -> bytes:
    """Nothing, of a pipe or a damaged archive: reading it whole will say what is wrong."""
    if source.name != "-" and source.path.is_file():
        with suppress(EOFError, gzip.BadGzipFile, zlib.error), _opener(source)(source.path, "rb") as file:
            return bytes(file.read(_HEAD_BYTES))
    return b""


def _opener(source: Source) -> Any:
    return gzip.open if source.path.suffix.lower() == ".gz" else open


def recode(source: Source) -> None:
    """Decompress and decode a text file, or take in a pipe, leaving one kind of line end."""
    encoding = source.options.encoding or marked_encoding(source) or "utf-8-sig"
    origin = (
        sys.stdin.fileno() if source.name == "-" and source.path.parent != source.scratch else source.path
    )
    try:
        with _opener(source)(origin, "rt", encoding=encoding) as text, _replacement(source) as copy:
            while part := text.read(_CHARACTERS_AT_ONCE):
                source.runner.poll()
                copy.write(part)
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
        write_rows(source, (line.split() for line in text))


def write_rows(source: Source, rows: Iterable[Iterable[Any]], delimiter: str = "\t") -> None:
    with _replacement(source) as copy:
        writer, rows = csv.writer(copy, delimiter=delimiter, lineterminator="\n"), iter(rows)
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            source.runner.poll()
            writer.writerows(some)
    source.options = replace(source.options, delimiter=delimiter, encoding=None)


def _replacement(source: Source) -> IO[str]:
    """A new file, which becomes the one that the source reads."""
    copy = NamedTemporaryFile("w", encoding="utf-8", newline="", dir=source.scratch, delete=False)  # noqa: SIM115
    source.path = Path(copy.name)
    return copy
