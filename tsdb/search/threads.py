"""Runs one kernel on several threads, so that it can be stopped and never outlives its memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

from tsdb.bands import Band
from tsdb.errors import DataError
from tsdb.kernels.dtw.refine import Counters, Refiner
from tsdb.runner import Runner, as_task, finish
from tsdb.series import Series
from tsdb.store.definition import Settings

MAX_QUERY_VALUES = 1 << 21  # Each costs a thread about 600 bytes of working memory.

_COUNTER_NAMES = tuple(Counters.kind.fields)


def check_query(query: Series, settings: Settings, what: str = "the query") -> None:
    settings.check_channels(query.shape, what)
    if query.size > MAX_QUERY_VALUES:
        raise DataError(f"{what} has {query.size} values, past the limit of {MAX_QUERY_VALUES} for a search")


class Brake:
    """What kernels poll. Other threads than the caller's stop once `pull` has been called."""

    def __init__(self, runner: Runner) -> None:
        self._pulled = False
        self.for_caller, self.for_others = runner.poll, self._check

    def _check(self, _: int = 0) -> None:
        if self._pulled:
            raise CancelledError

    def pull(self) -> None:
        self._pulled = True

    def release(self) -> None:
        self._pulled = False


def run_together(runner: Runner, brake: Brake, jobs: Sequence[Callable[[], Any]]) -> None:
    """Run the first job on this thread and the rest on others. The first could do all the work alone."""
    others: list[Future[Any]] = []
    try:
        others += filter(None, (runner.offer(as_task, brake.for_others, job) for job in jobs[1:]))
        jobs[0]()
        for other in others:
            if not other.cancel():  # One that has not begun has nothing left to do.
                runner.result(other)
    finally:
        brake.pull()
        finish(others)


def prepare(refiner: Refiner, settings: Settings, band: Band, poll: Callable[..., Any]) -> None:
    """Ready a thread's refiner for a new search under DTW, whatever the last one left in it."""
    probe = refiner.probe
    probe.mode, (probe.radius, probe.share, probe.slope) = settings.mode, band
    restart(refiner, poll)


def restart(refiner: Refiner, poll: Callable[..., Any]) -> None:
    poller = refiner.poller
    poller.poll, poller.spent = poll, 0
    memoryview(refiner.counters).cast("B")[:] = bytes(8 * len(_COUNTER_NAMES))


def sum_counters(refiners: Sequence[Refiner]) -> dict[str, int]:
    counts = (memoryview(refiner.counters).cast("B").cast("q") for refiner in refiners)
    return dict(zip(_COUNTER_NAMES, map(sum, zip(*counts))))
