"""A progress bar on standard error, drawn only on a terminal and only for work that lasts."""

import shutil
import sys
import time

from tsdb.cli.terminal import unescaped
from tsdb.errors import printable

_DELAY_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_WIDTH = 24


class Bar:
    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._due = 0.0
        self._drawn = 0

    def show(self, task: str, done: int, total: int) -> None:
        """Each task waits on its own, so that a short one does not flicker within a long one."""
        now = time.monotonic()
        started = self._started[task] = self._started.get(task, now) if done else now
        if done >= total:
            del self._started[task]
        if now < max(started + _DELAY_SECONDS, self._due) or not sys.stderr.isatty():
            return
        self._due = now + _REDRAW_SECONDS
        share = min(done / total, 1) if total else 0
        line = f"[{'#' * round(share * _WIDTH):{_WIDTH}}] {share:4.0%} {printable(task)}"
        self._draw(line[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        self._started.clear()
        if self._drawn:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line:{self._drawn}}", end="\r", file=unescaped(sys.stderr), flush=True)
        self._drawn = len(line)


bar = Bar()
