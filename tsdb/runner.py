"""Threads, cancellation and progress for long work."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tsdb.errors import OperationalError, ProgrammingError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, int, int], object]

MAX_THREADS = 1024
_POLL_SECONDS = 0.02
_task = threading.local()

# A forked child would inherit the locks of `interruptibly`'s work, but not its thread. So a fork waits.
_one_at_a_time = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_one_at_a_time.acquire,
        after_in_parent=_one_at_a_time.release,
        after_in_child=_one_at_a_time.release,
    )


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory() -> int:
    """The bytes of the machine, or of the container. Windows does not say, but it refuses to overcommit."""
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize
    ]
    with suppress(OSError, ValueError):  # It reads "max" if there is no limit.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def poll_task(_: object = None) -> None:
    """`Runner.poll` for work that knows no runner: it raises to stop the `map` or `call` it serves."""
    getattr(_task, "poll", bool)()


def as_task(poll: Callable[[], object], function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function, in which `poll_task` is `poll`."""
    outer, _task.poll = getattr(_task, "poll", bool), poll
    try:
        return function(*arguments)
    finally:
        _task.poll = outer


def interruptibly(work: Callable[[], Result]) -> Result:
    """Wait, polling, while another thread does work that can poll only rarely: compiling.

    If the wait is given up, the work goes on until its next `poll_task`.
    """
    future: Future[Result] = Future()
    given_up = False

    def check() -> None:
        if given_up:
            raise SystemExit  # Unlike an Exception, the compiler does not take it for a fault in the code.

    def run() -> None:
        try:
            with _one_at_a_time:
                future.set_result(as_task(check, work))
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, name="tsdb-compiler", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # Python is exiting.
        return work()
    try:
        while not wait([future], _POLL_SECONDS).done:
            poll_task()
    finally:
        given_up = True
    thread.join()
    return future.result()


class Runner:
    """Runs GIL-free work on `threads` threads for one connection.

    Only the calling thread may touch SQLite, so only it iterates inputs, polls and reports.
    """

    def __init__(self, threads: int | None = None, interrupted: Callable[[], bool] = bool) -> None:
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise ProgrammingError(f"threads must be None or from 1 to {MAX_THREADS}, not {threads!r}")
        self.threads = threads or available_cores()
        self.on_progress: Progress | None = None
        self._interrupted = interrupted
        self._pool: ThreadPoolExecutor | None = None
        self._pool_pid = 0

    def poll(self, _: object = None) -> None:
        """Raise if the user has asked to stop. Long work, kernels too, calls this every few milliseconds."""
        if self._interrupted():
            raise OperationalError("interrupted")

    def report(self, task: str, done: int, total: int) -> None:
        """Poll, and tell the user's callback how far `task` has come."""
        self.poll()
        if self.on_progress:
            self.on_progress(task, done, total)

    def call(self, function: Callable[[Item], Result], item: Item) -> Result:
        """`function` of one item, on this thread."""
        return as_task(self.poll, function, item)

    def offer(self, function: Callable[..., Result], *arguments: Any) -> Future[Result] | None:
        """Hand work to another thread if there is one: pools refuse it once the main thread has ended."""
        if self._pool is None or self._pool_pid != os.getpid():  # A forked child inherits no threads.
            self._pool, self._pool_pid = ThreadPoolExecutor(self.threads, "tsdb"), os.getpid()
        try:
            return self._pool.submit(function, *arguments)
        except RuntimeError as error:
            # Only the text tells a refusal from a thread that failed to start, which leaves the work queued.
            if "cannot schedule" not in str(error):
                raise
        return None

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        if (future := self.offer(function, *arguments)) is None:
            future = Future()
            future.set_result(function(*arguments))
        return future

    def result(self, future: Future[Result]) -> Result:
        """Wait for submitted work, polling meanwhile."""
        while True:
            try:
                future.exception(_POLL_SECONDS)
            except TimeoutError:
                self.poll()
            else:
                return future.result()

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], stop: Callable[[], object] = bool
    ) -> Iterator[Result]:
        """`function` of each item, in order, with few items in memory at once.

        Nothing is still running once the iterator ends, fails or is closed, so keep each call short,
        or have it `poll_task`, or have `stop` cut the calls short.
        """
        running: deque[Future[Result]] = deque()
        over = False

        def check() -> None:
            if over:
                raise CancelledError

        try:
            for item in items:
                self.poll()
                if self.threads == 1:
                    yield self.call(function, item)
                    continue
                running.append(self.submit(as_task, check, function, item))
                if len(running) > self.threads + 1:
                    self.result(running[0])
                    yield running.popleft().result()
            while running:
                self.result(running[0])
                yield running.popleft().result()
        finally:
            over = True
            stop()
            finish(running)

    def close(self) -> None:
        if self._pool is not None and self._pool_pid == os.getpid():
            self._pool.shutdown()
        self._pool = None


def finish(futures: Iterable[Future[Any]]) -> None:
    """Cancel or wait out work that may be reading mapped pages, even under repeated Ctrl-C."""
    running = [future for future in futures if not future.cancel()]
    interrupt = None
    while not all(future.done() for future in running):
        try:
            wait(running)
        except KeyboardInterrupt as error:
            interrupt = error
    if interrupt:
        raise interrupt
