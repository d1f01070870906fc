"""A progress bar on standard error, for a terminal or a notebook."""

import shutil
import sys
import time
from typing import TextIO

from tsdb.errors import printable

_DELAY_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_WIDTH = 24


class ProgressBar:
    """A callback for `on_progress`. It draws once work has lasted half a second, and goes as that ends."""

    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._due = 0.0
        self._drawn, self._drawn_task = 0, ""

    def __call__(self, task: str, done: int, total: int) -> None:
        """Each task waits on its own, so that a short one does not flicker within a long one."""
        now = time.monotonic()
        started = self._started[task] = self._started.get(task, now) if done else now
        if done >= total:
            del self._started[task]
            if self._drawn and task == self._drawn_task:
                self._draw("")
            return
        if now < max(started + _DELAY_SECONDS, self._due):
            return
        self._due, self._drawn_task = now + _REDRAW_SECONDS, task
        share = done / total
        line = f"[{'#' * round(share * _WIDTH):{_WIDTH}}] {share:4.0%} {printable(task)}"
        self._draw(line[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        self._started.clear()
        if self._drawn:
            self._draw("")

    def _stream(self) -> TextIO | None:
        return sys.stderr

    def _draw(self, line: str) -> None:
        if stream := self._stream():
            print(f"\r{line:{self._drawn}}", end="\r", file=stream, flush=True)
            self._drawn = len(line)
