"""The command's one progress bar, and its word on a wait that has none."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from tsdb.cli.terminal import unescaped
from tsdb.dbapi.progress import ProgressBar


class TerminalBar(ProgressBar):
    def _stream(self) -> TextIO | None:
        return unescaped(sys.stderr) if sys.stderr.isatty() else None


bar = TerminalBar()


class _CompilingNotice(logging.Handler):
    _given = False

    def emit(self, _: logging.LogRecord) -> None:
        if not self._given and sys.stderr.isatty():
            self._given = True
            bar.clear()
            print("tsdb: compiling for this processor, which is done once and takes seconds", file=sys.stderr)


@contextmanager
def explained_waits() -> Iterator[None]:
    log, notice = logging.getLogger("tsdb.compiler"), _CompilingNotice()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(notice)
    try:
        yield
    finally:
        log.removeHandler(notice)
        log.setLevel(level)
