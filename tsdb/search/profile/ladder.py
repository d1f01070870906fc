"""Discords when no length is given: those of a ladder of lengths, ranked against each other.

Distances at different lengths do not compare, but how far a discord stands out among those of its own
length does. And where something is truly wrong, many lengths agree.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.search.profile.discords import Hunt
from tsdb.search.profile.windows import PAIR, Question, Report
from tsdb.store.collection import Ids

SIZES = 16, 24, 32, 48, 64, 96, 128, 192, 256, 384
# Normalising a short window magnifies its noise until a spike is lost in it. So these vote on raw values.
_RAW_SIZES = 8, 16, 32, 64
_CANDIDATES = 10  # At each size.
_YARDSTICK = 2  # The rank, from 0, of the score that the others at its size are measured against.
_QUARTERS = np.arange(-2, 3)  # The windows that a score covers, by their offsets in quarters of the size.
_TINY = 1e-150


def sizes(edges: Ids) -> list[int]:
    """Those that fit the parts with these edges, with room for several windows."""
    most = min(int(np.diff(edges).max()), int(edges[-1]) // 4)
    return [size for size in SIZES if size <= most] or [SIZES[0]]


def discords_of_any_size(question: Question, k: int, report: Report) -> NDArray[Any]:
    """The first `k`, as PAIRs."""
    rungs = [(question, size) for size in sizes(question.edges)]
    own = len(rungs)
    if question.settings.normalize != "none":
        raw = question._replace(settings=dataclasses.replace(question.settings, normalize="none"))
        rungs += [(raw, size) for size in _RAW_SIZES if size <= rungs[own - 1][1]]
    found: list[NDArray[Any]] = []
    margins, weights = [], np.array([size for _, size in rungs]) / sum(size for _, size in rungs)

    def report_rung(share: float) -> None:
        report(weights[: len(found)].sum() + weights[len(found)] * share)

    for asked, size in rungs:
        hunt = Hunt(asked, size, report_rung)
        pairs = hunt.discords(max(k, _CANDIDATES))
        margins.append(_margins(hunt, pairs["position"], size))
        found.append(pairs)
        del hunt  # Before the next takes as much memory again.

    voters, votes = np.concatenate(found), np.concatenate(margins)
    ranks = np.concatenate([np.arange(len(pairs)) for pairs in found[:own]])
    pairs, merits = voters[: len(ranks)], votes[: len(ranks)].copy()
    for at in np.flatnonzero(merits > 0):
        merits[at] *= votes[(votes > 0) & _overlap(voters, pairs[at])].sum()
    return _choose(pairs, ranks, merits, k)


def _margins(hunt: Hunt, positions: Ids, size: int) -> NDArray[np.float64]:
    """The logarithm of each discord's score over the yardstick.

    A score is the mean distance around the discord, since a fault disturbs every window that holds it. It is
    divided by the root of the neighbours' own mean distance, which is high where the data are only noisy.
    """
    if not len(positions):
        return np.empty(0)
    around = (positions[:, None] + _QUARTERS * size // 4).clip(0, len(hunt.scored) - 1)
    around = np.where(hunt.scored[around], around, positions[:, None])
    distances, neighbors = hunt.distances(around)
    lonely = distances < 0  # In a short row. The discord stands in for such a window.
    distances, neighbors = (
        np.where(lonely, each[:, _QUARTERS == 0], each) for each in (distances, neighbors)
    )
    usual, _ = hunt.distances(neighbors)
    usual = np.where(usual < 0, distances, usual.clip(distances / 100))  # A neighbour may have a copy.
    scores = np.log(distances.mean(axis=1) + _TINY) - np.log(usual.mean(axis=1) + _TINY) / 2
    return np.asarray(scores - np.sort(scores)[::-1][: _YARDSTICK + 1][-1])


def _overlap(pairs: NDArray[Any], one: Any) -> NDArray[np.bool_]:
    starts = pairs["position"]
    return np.asarray((starts < one["position"] + one["size"]) & (one["position"] < starts + pairs["size"]))


def _choose(pairs: NDArray[Any], ranks: Ids, merits: NDArray[np.float64], k: int) -> NDArray[Any]:
    """By merit and without overlaps. The n-th is among the first n of its size, if any such is left."""
    chosen: list[Any] = []
    while len(chosen) < k and len(pairs):
        chosen.append(pairs[np.lexsort((-merits, ranks.clip(len(chosen))))[0]])
        left = ~_overlap(pairs, chosen[-1])
        pairs, ranks, merits = pairs[left], ranks[left], merits[left]
    return np.array(chosen, PAIR)
