"""The command's output streams, which keep a file's control characters from the terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from tsdb.errors import printable


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def write(self, text: str) -> int:
        return self.unescaped.write(printable(text))

    def writelines(self, texts: Iterable[str]) -> None:
        self.unescaped.writelines(map(printable, texts))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextmanager
def escaped_output() -> Iterator[None]:
    """Whatever prints, be it a library's warning or APSW's shell, has to pass here."""
    with redirect_stdout(_Escaping(sys.stdout)), redirect_stderr(_Escaping(sys.stderr)):
        yield


def unescaped(stream: TextIO) -> TextIO:
    return getattr(stream, "unescaped", stream)


def for_csv(stream: TextIO) -> TextIO:
    """CSV has no escapes, so text must go to a file or pipe as it is."""
    return stream if stream.isatty() else unescaped(stream)
