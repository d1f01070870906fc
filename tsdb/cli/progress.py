"""The command's one progress bar."""

import sys
from typing import TextIO

from tsdb.cli.terminal import unescaped
from tsdb.dbapi.progress import ProgressBar


class TerminalBar(ProgressBar):
    def _stream(self) -> TextIO | None:
        return unescaped(sys.stderr) if sys.stderr.isatty() else None


bar = TerminalBar()
