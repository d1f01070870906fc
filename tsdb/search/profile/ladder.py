"""Discords when no length is given: those of a ladder of lengths vote on where something is wrong.

Distances at different lengths do not compare, but how far a discord stands out among those of its own
length does. And where something is truly wrong, many lengths agree. The voters compare windows in the same
way in every collection, since a wide band or raw values alone hide many faults. The rows that are given are
the collection's own discords at the places that win.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsdb.bands import parse_band
from tsdb.search.profile.discords import Hunt
from tsdb.search.profile.windows import PAIR, Question, Report
from tsdb.store.collection import Ids

SIZES = 16, 24, 32, 48, 64, 96, 128, 192, 256, 384
# Normalising a short window magnifies its noise until a spike is lost in it. So these vote on raw values.
_RAW_SIZES = 8, 16, 32, 64
_VOTING_BAND = parse_band("5%")
_LONGEST_ROW = 192  # Under a wide band, longer ones would take most of the time.
_CANDIDATES = 10  # At each size.
_YARDSTICK = 2  # The rank, from 0, of the score that the others at its size are measured against.
_QUARTERS = np.arange(-2, 3)  # The windows that a score covers, by their offsets in quarters of the size.
_RESOLUTION = 1e-4  # Of a deviation, or of the range of raw values. Voters take less for rounding.
_VOTING_SHARE = 0.75  # Of the progress.


def sizes(edges: Ids) -> list[int]:
    """Those that fit the parts with these edges, with room for several windows."""
    most = min(int(np.diff(edges).max()), int(edges[-1]) // 4)
    return [size for size in SIZES if size <= most] or [SIZES[0]]


def discords_of_any_size(question: Question, k: int, report: Report) -> NDArray[Any]:
    """The first `k`, as PAIRs."""
    count, fitting = max(k + _YARDSTICK, _CANDIDATES), sizes(question.edges)
    places = _places(_ballots(question, fitting, count, lambda share: report(share * _VOTING_SHARE)))
    own = [size for size in fitting if size <= _LONGEST_ROW]

    @functools.cache
    def discords(size: int) -> NDArray[Any]:
        part = _part(lambda share: report(_VOTING_SHARE + share * (1 - _VOTING_SHARE)), own, own.index(size))
        return Hunt(question, size, part).discords(count)

    def elect(place: Any) -> Any:
        likest = sorted(own, key=lambda size: abs(size - place["size"]))
        return _row_at(_points(place), map(discords, likest), taken, len(rows))

    rows: list[Any] = []
    taken = np.zeros(question.edges[-1], bool)
    for row in chain(map(elect, places), chain.from_iterable(map(discords, own))):
        question.runner.poll()
        if row is not None and not taken[_points(row)].any():
            rows.append(row)
            taken[_points(row)] = True
            if len(rows) == k:
                break
    return np.array(rows, PAIR)


class _Ballot(NamedTuple):
    """The discords of one size, by falling score."""

    pairs: NDArray[Any]
    scores: NDArray[np.float64]  # Logarithms. One more, for copies, may follow the discords'.

    def margins(self) -> NDArray[np.float64]:
        return np.asarray(self.scores[: len(self.pairs)] - self.scores[: _YARDSTICK + 1][-1:])

    def without(self, points: slice) -> "_Ballot":
        gone = np.flatnonzero(_overlap(self.pairs, points))
        return _Ballot(np.delete(self.pairs, gone), np.delete(self.scores, gone))


def _ballots(question: Question, fitting: list[int], count: int, report: Report) -> list[_Ballot]:
    shape = "shared" if question.settings.normalize == "shared" else "zscore"
    rungs = [(shape, size) for size in fitting]
    rungs += [("none", size) for size in _RAW_SIZES if size <= fitting[-1]]
    ballots = []
    for number, (normalize, size) in enumerate(rungs):
        settings = dataclasses.replace(question.settings, normalize=normalize)
        part = _part(report, [size for _, size in rungs], number)
        ballots.append(_ballot(question._replace(settings=settings, band=_VOTING_BAND), size, count, part))
    return ballots


def _places(ballots: list[_Ballot]) -> Iterator[Any]:
    """The winners, as PAIRs. Each is struck out before the next count, lest faults hide each other."""
    while len(voters := np.concatenate([ballot.pairs for ballot in ballots])):
        votes = np.concatenate([ballot.margins() for ballot in ballots]).clip(0)
        merits = np.zeros(len(votes))
        for at in np.flatnonzero(votes):
            merits[at] = votes[at] * votes[_overlap(voters, _points(voters[at]))].sum()
        yield (winner := voters[merits.argmax()])
        ballots = [ballot.without(_points(winner)) for ballot in ballots]


def _ballot(question: Question, size: int, count: int, report: Report) -> _Ballot:
    """Score the first `count` discords of a size.

    A score is the mean distance around the discord, since a fault disturbs every window that holds it. It is
    divided by the root of the neighbours' own mean distance, which is high where the data are only noisy.
    """
    hunt = Hunt(question, size, report, _RESOLUTION)
    pairs = hunt.discords(count)
    positions = pairs["position"][:, None]
    around = (positions + _QUARTERS * size // 4).clip(0, len(hunt.scored) - 1)
    distances, neighbors = hunt.distances(np.where(hunt.scored[around], around, positions))
    # In a short row a window may have no neighbour, and one that has a copy may not have found the first.
    is_vague = distances <= hunt.floor
    distances = np.where(distances < 0, distances[:, _QUARTERS == 0], distances.clip(hunt.floor))
    usual, _ = hunt.distances(np.where(is_vague, neighbors[:, _QUARTERS == 0], neighbors))
    usual = np.where(usual < 0, distances, usual.clip(distances / 100).clip(hunt.floor))
    scores = np.log(distances.mean(axis=1)) - np.log(usual.mean(axis=1)) / 2
    order = np.argsort(-scores, kind="stable")
    return _Ballot(pairs[order], np.append(scores[order], [math.log(hunt.floor) / 2] * hunt.has_copies))


def _row_at(place: slice, ladder: Iterable[NDArray[Any]], taken: NDArray[np.bool_], number: int) -> Any:
    """The discord of lowest rank that meets a place and no point that is taken, if there is one.

    Sizes are tried only until one has it among its first `number` + 1.
    """
    best, least = None, math.inf
    for pairs in ladder:
        for rank in np.flatnonzero(_overlap(pairs, place)).tolist():
            if rank < least and not taken[_points(pairs[rank])].any():
                best, least = pairs[rank], rank
        if least <= number:
            break
    return best


def _points(pair: Any) -> slice:
    return slice(pair["position"], pair["position"] + pair["size"])


def _overlap(pairs: NDArray[Any], points: slice) -> NDArray[np.bool_]:
    return np.asarray((pairs["position"] < points.stop) & (points.start < pairs["position"] + pairs["size"]))


def _part(report: Report, weights: list[int], number: int) -> Report:
    """Reports on one of several steps."""
    return lambda share: report((sum(weights[:number]) + weights[number] * share) / sum(weights))
