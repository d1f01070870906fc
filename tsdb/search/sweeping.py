"""The threads of a search of windows, and their working memory."""

import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import Band
from tsdb.kernels.compiler.memory import address_of
from tsdb.kernels.dtw.collector import Collector, new_collector
from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.dtw.refine import Find, Finds, weigh
from tsdb.kernels.normalize import normalized
from tsdb.kernels.windows.gate import Gate
from tsdb.kernels.windows.scan import new_scanner
from tsdb.kernels.windows.scout import Scout, new_scout, scout_tasks
from tsdb.kernels.windows.survey import new_survey
from tsdb.kernels.windows.sweep import SPARE_FINDS, Sweeper, Tasks, aim_sweeper, sweep
from tsdb.kernels.windows.tape import Tape
from tsdb.search.greedy import joined
from tsdb.search.threads import Brake, prepare, run_together, sum_counters
from tsdb.search.workspace import KEPT_VALUES
from tsdb.store.collection import Collection, Ids

_TASK_VALUES = 1 << 15  # They stay in a core's own cache.
_TASK_WINDOWS = 128  # However few it has, a task may cost as much as so many.
_WORK_OF_A_POINT = 0.09  # Of a window that is admitted, and again if it is warped.
_WORK_OF_A_TILE = 1.5 * STEP  # That passes the coarse bound.
_LEAST_TASKS = 8  # For each thread, so that none is left with much when the others have done.
_CELLS_PER_THREAD = 1 << 20  # Windows times the query's values. Waking a thread for fewer does not pay.


class Pattern(NamedTuple):
    """A query at each of its lengths, shortest first."""

    queries: list[NDArray[np.float64]]
    bands: list[Band]
    weights: list[float]
    gate: Gate

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.queries))


class _Hand:
    """One thread's memory, for patterns of some lengths."""

    def __init__(self, lengths: list[int], channels: int, mode: int) -> None:
        self.lengths, self.own_best = lengths, new_collector(1, math.inf, 1)
        survey = new_survey(lengths[-1], channels, mode)
        self.block, self.most_windows = (
            survey.block,
            max(_TASK_VALUES // channels // survey.block, 1) * survey.block,
        )
        survey.values = np.empty((self.most_windows + survey.size + STEP) * channels)
        self.scanners = [new_scanner(length, channels) for length in lengths]
        # Only as much of this is touched as is found.
        self._found = np.empty(
            (SPARE_FINDS + self.most_windows * len(lengths), len(Find.kind.fields)), np.int64
        )
        self.sweeper = Sweeper(
            lengths=len(lengths), scanners=np.array([scanner.address for scanner in self.scanners]),
            survey=survey, marks=np.zeros(survey.block // STEP, np.uint16), finds=Finds(items=self._found),
        )  # fmt: skip
        self.sweeper.allocate(queries=len(lengths), cuts=survey.pitch)
        for scanner in self.scanners:
            scanner.refiner.finds = self.sweeper.finds

    @functools.cached_property
    def scout(self) -> Scout:
        return new_scout(self.sweeper, self.lengths[0], self.most_windows + self.lengths[-1])

    def collect_in(self, best: Collector) -> None:
        for scanner in self.scanners:
            scanner.refiner.best = best

    def take_finds(self) -> NDArray[np.int64]:
        finds = self.sweeper.finds
        found, finds.count = self._found[: finds.count].ravel(), 0
        return found


# Making them takes longer than a small search. Only a search that ends well gives its hands back.
_idle: weakref.WeakKeyDictionary[Collection, list[_Hand]] = weakref.WeakKeyDictionary()


class Crew:
    """Sweeps and scouts tapes for one pattern."""

    def __init__(self, collection: Collection, pattern: Pattern, windows: int) -> None:
        self._collection, self._pattern = collection, pattern
        self._runner, settings = collection.store.runner, collection.settings
        self._brake, self._tasks = Brake(self._runner), Tasks()
        self._values = sum(query.size for query in pattern.queries)
        self.lengths = lengths = pattern.lengths
        count = self._threads_for(windows)
        self._all_hands = hands = [hand for hand in _idle.pop(collection, []) if hand.lengths == lengths]
        hands += [_Hand(lengths, settings.channels, settings.mode) for _ in range(count - len(hands))]
        self._hands = hands[:count]
        for hand in self._hands:
            self._aim(hand, self._brake.for_caller if hand is hands[0] else self._brake.for_others)

    def _threads_for(self, windows: int) -> int:
        return min(self._runner.threads, 1 + windows * self._values // _CELLS_PER_THREAD)

    def _aim(self, hand: _Hand, poll: Callable[..., Any]) -> None:
        queries, bands, weights, gate = self._pattern
        for scanner, band, weight in zip(hand.scanners, bands, weights):
            prepare(scanner.refiner, self._collection.settings, band, poll)
            weigh(scanner.refiner, weight)
            scanner.gate = gate
        hand.sweeper.point(tasks=self._tasks, gate=gate)
        hand.sweeper.queries[:] = list(map(address_of, queries))
        aim_sweeper(hand.sweeper.address)

    def dismiss(self) -> dict[str, int]:
        """Keep the memory for the next search, and return the counts for tsdb_io."""
        refiners = [scanner.refiner for hand in self._hands for scanner in hand.scanners]
        for refiner in refiners:
            refiner.poller.poll = None  # Or the cache would keep whatever it refers to.
        self._tasks.tape = None  # type: ignore[assignment]
        if self._values <= KEPT_VALUES:
            _idle[self._collection] = self._all_hands
        return sum_counters(refiners)

    def collect_in(self, best: Collector) -> None:
        self._tasks.apart = False
        for hand in self._hands:
            hand.collect_in(best)

    def collect_apart(self, distance: float) -> None:
        """Seek only the best of each task, within a distance."""
        self._tasks.point(apart=True, distance=distance)
        for hand in self._hands:
            hand.collect_in(hand.own_best)

    def cover(self, tape: Tape, windows: int, step: int = 1) -> None:
        """Make the tasks a tape's first so many windows, or every `step`-th part of them."""
        hand = self._hands[0]
        size = min(windows // (_LEAST_TASKS * len(self._hands) * hand.block) * hand.block, hand.most_windows)
        edges = np.arange(0, windows + (size := size or hand.block), size)
        edges[-1] = windows
        self.assign(tape, edges[:-1:step].copy(), edges[1::step].copy())

    def assign(self, tape: Tape, firsts: Ids, stops: Ids) -> None:
        """Make the tasks these ranges of a tape's windows, none longer than a block."""
        self._tasks.point(tape=tape, firsts=firsts, stops=stops, count=len(firsts), taken=0)
        windows = int((stops - firsts).sum()) + _TASK_WINDOWS * len(firsts)
        self._busy = self._hands[: min(len(firsts), self._threads_for(windows))]

    def sweeps(self, meanwhile: Callable[[], object] = bool) -> Iterator[tuple[NDArray[Any], int | None]]:
        """Do the tasks, pausing whenever there are many finds. This thread first does `meanwhile`.

        Gives the finds, and the position on the tape from which tasks are left, if any are.
        """
        tasks = self._tasks
        while tasks.taken < tasks.count:
            self._run([functools.partial(sweep, hand.sweeper.address) for hand in self._busy], meanwhile)
            found = joined([hand.take_finds() for hand in self._hands])
            yield found, int(tasks.firsts[tasks.taken]) if tasks.taken < tasks.count else None

    def distance_to_flat(self) -> float:
        """The query's, from a line at its own mean."""
        query = normalized(self._pattern.queries[0], self._collection.settings.mode)
        return math.sqrt(len(query) * query.var(axis=0).sum()) * self._pattern.weights[0]

    def work_done(self) -> float:
        """A running total of that which a lower threshold spares. Sweeping a window costs 1 besides."""
        total = 0.0
        for scanner in (scanner for hand in self._hands for scanner in hand.scanners):
            counters = scanner.refiner.counters
            points = scanner.size * (counters.series_read + counters.dtw_computed)
            total += _WORK_OF_A_POINT * points + _WORK_OF_A_TILE * scanner.fine_tiles
        return total

    def scout(self, count: int, meanwhile: Callable[[], object]) -> tuple[Ids, int]:
        """The tasks' `count` likeliest windows by each of two scores, and how rough their places are."""
        # Those kept are twice this apart, as roughly placed events may be.
        spacing = max(self.lengths[0] // 4, 1)
        rankings = warped, unwarped = [new_collector(count, math.inf, spacing) for _ in range(2)]
        for hand in self._busy:
            hand.scout.point(warped=warped, unwarped=unwarped)
        self._run([functools.partial(scout_tasks, hand.scout.address) for hand in self._busy], meanwhile)
        ranked = [
            sorted(zip(best.distances[: best.count].tolist(), best.starts.tolist())) for best in rankings
        ]
        by_rank = sorted((rank, start) for ranking in ranked for rank, (_, start) in enumerate(ranking))
        starts = list(dict.fromkeys(start for _, start in by_rank))
        return np.array(starts, np.int64), 1 << self._hands[0].scout.group_bits

    def _run(self, jobs: list[Callable[[], None]], meanwhile: Callable[[], object]) -> None:
        def own() -> None:
            meanwhile()
            jobs[0]()

        self._brake.release()
        if len(jobs) > 1:
            run_together(self._runner, self._brake, [own, *jobs[1:]])
        else:
            own()
