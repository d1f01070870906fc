"""ABOF of one point against rows that arrive in blocks, of which only the nearest few are kept."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tsdb.mining.outliers import moments
from tsdb.mining.outliers.moments import SET_APART, RowMoments, quietly
from tsdb.mining.outliers.rows import Floats, Indices, Rows
from tsdb.runner import Runner

Part = tuple[Floats, RowMoments | None]  # The nearest rows in order, and a summary of the others if wanted.


@dataclass(frozen=True)
class Reference:
    """The rows to score against. `blocks` may be called more than once."""

    blocks: Callable[[], Iterable[Rows]]
    count: int
    coincident: float  # Rows within this squared distance of each other are the same.
    runner: Runner

    def score(self, point: Floats, neighbors: int | None, weighted: bool) -> float | None:
        """Over the nearest `neighbors` rows, or all. None with under three rows, or only copies of one."""
        point = point[None]
        explicit = neighbors or (self.count if self.count <= point.size else None)
        for count in [explicit] if explicit else SET_APART:
            near, rest = self._scan(point, count, weighted, summarize=not explicit)
            if len(near) < 3:
                return None
            if np.square(near - near[0]).sum(axis=1).max() <= self.coincident:
                different, _ = self._scan(point, 1, weighted, summarize=False, unlike=near[:1])
                if not len(different):
                    return None
                if neighbors:
                    near[-1] = different[0]
            score, doubtful = _score(point, near, rest, weighted)
            if not len(doubtful):
                break
        return float(score[0])

    @quietly
    def _scan(
        self, point: Floats, count: int, weighted: bool, summarize: bool, unlike: Floats | None = None
    ) -> Part:
        @quietly
        def split(rows: Rows) -> Part:
            squares = rows.squared_distances(point)
            squares[squares <= self.coincident] = 0
            if unlike is not None:
                squares[rows.squared_distances(unlike) <= self.coincident] = 0
            chosen = moments.set_apart(squares, min(count, rows.count))
            rest = moments.summarize(point, rows, squares, weighted) if summarize else None
            return rows.values[chosen[chosen >= 0]], rest

        def merge(one: Part, other: Part) -> Part:
            near = np.concatenate([one[0], other[0]])
            near, displaced = split(Rows(near)) if len(near) > count else (near, None)
            summaries = [rest for rest in (one[1], other[1], displaced) if rest]
            return near, functools.reduce(moments.merged, summaries) if summaries else None

        blocks = self.blocks()
        if isinstance(blocks, list) and len(blocks) == 1:  # Too little work to hand to another thread.
            return split(blocks[0])
        return functools.reduce(merge, self.runner.map(split, self._reporting(blocks)))

    def _reporting(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        done = 0
        for rows in blocks:
            yield rows
            done += rows.count
            self.runner.report("abof_score", done, self.count)


@quietly
def _score(point: Floats, near: Floats, rest: RowMoments | None, weighted: bool) -> tuple[Floats, Indices]:
    everything = np.arange(len(near))[None]
    if rest is None:
        return moments.scores_among(point, near, everything, weighted), np.empty(0, np.int64)
    return moments.combine(moments.seen_from(point, near, everything, weighted), rest)
