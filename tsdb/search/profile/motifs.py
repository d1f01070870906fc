"""The closest pairs of windows.

Each window looks for a partner only as far as a guess at the last motif's distance. The guess comes from the
pairs found so far and decides nothing: a pair is given only once every window has looked as far as it.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.pairs import greatest_radius
from tsdb.kernels.normalize import normalized
from tsdb.kernels.profile.groups import new_group_lanes, new_groups
from tsdb.kernels.profile.heads import Heads, new_heads
from tsdb.kernels.profile.motifs import Matcher, Pairing, pair_up
from tsdb.kernels.profile.strip import UNKNOWN, Strip, packed
from tsdb.kernels.windows.survey import kept_survey
from tsdb.search.profile.windows import PAIR, Flags, NeighborScan, Question, Report, flat_windows, overlapping
from tsdb.store.collection import Ids

_FIRST_LOT = 4  # In groups. Lots double, so that the guess is good before most windows look.
_FINE = 0.02  # A threshold is, under this share of the closest pair's deviation.


def motifs(question: Question, size: int, k: int, report: Report) -> NDArray[Any]:
    """The first `k` motifs, as PAIRs."""
    strip = question.strip(size)
    allowed = question.eligible(strip) & ~flat_windows(strip)
    question.log.add({"candidates": (total := int(np.count_nonzero(allowed)))})
    if not total:
        return np.empty(0, PAIR)
    runner, radius = question.runner, greatest_radius(question.band, size)
    groups = new_groups(strip, packed(allowed), radius, runner.poll)
    pairing = Pairing(
        strip=strip,
        groups=groups,
        heads=Heads(),
        survey=kept_survey(strip.values, size, strip.mode, runner.poll),
    )
    distances = pairing.distances = np.full(strip.windows, -1.0)
    partners = pairing.partners = np.full(strip.windows, UNKNOWN)
    turns = np.random.default_rng(0).permutation(groups.count)
    group_starts = np.arange(groups.count) * groups.width
    found: list[tuple[float, int, int, int]] = []
    looked = 0

    def poll(_: int = 0) -> None:
        report(min((looked + pairing.taken) * groups.width / total, 0.99))

    scan = NeighborScan(question, size, runner.threads)
    matchers = [Matcher(pairing=pairing, scanner=scanner) for scanner in scan.scanners]
    for matcher in matchers:
        matcher.point(lanes=new_group_lanes(groups), near=np.empty(groups.count, np.int64))
    while len(found) < k:
        paired = np.flatnonzero(partners != UNKNOWN)
        paired = paired[np.argsort(distances[paired], kind="stable")]
        behind = (
            allowed
            & (partners == UNKNOWN)
            & (distances < (distances[paired[0]] if len(paired) else math.inf))
        )
        if len(paired) and not distances[paired[0]]:
            behind[paired[0] :] = False  # They could only tie, and would lose.
        if behind.any():
            waiting = np.logical_or.reduceat(behind, group_starts)
            lot = np.sort(turns[waiting[turns]][: max(looked, _FIRST_LOT)])
            pairing.point(allowed=packed(allowed), behind=packed(behind))
            pairing.threshold = _guess(pairing, paired, k - len(found))
            is_fine = len(paired) and pairing.threshold < _FINE * _deviation(strip, paired[0])
            if is_fine and not pairing.heads.count:
                pairing.heads = new_heads(strip, allowed, runner.poll)
                turns.sort()  # Earlier windows win ties, and a computed signal is rounded least at its start.
            scan.run([functools.partial(pair_up, matcher.address, lot) for matcher in matchers], poll)
            looked, pairing.taken = looked + len(lot), 0
        elif len(paired):
            found.append((distances[paired[0]], paired[0], partners[paired[0]], size))
            _retire(pairing, paired, allowed)
        else:
            break
        poll()
    return np.array(found, PAIR)


def _guess(pairing: Pairing, paired: Ids, wanted: int) -> float:
    """The distance of the last motif that is wanted, if the pairs so far were all."""
    size, blocked = pairing.strip.size, np.zeros(pairing.strip.windows, bool)
    wanted += wanted > 1  # A closer pair may yet displace two, and then every window would look again.
    for position, partner in zip(paired, pairing.partners[paired]):
        if not (blocked[position] or blocked[partner]):
            blocked[overlapping(position, size)] = blocked[overlapping(partner, size)] = True
            if not (wanted := wanted - 1):
                return float(pairing.distances[position])
    return math.inf


def _deviation(strip: Strip, position: int) -> float:
    """That of a window's first channel, as it is compared."""
    return float(normalized(strip.values[position : position + strip.size], strip.mode)[:, 0].std())


def _retire(pairing: Pairing, paired: Ids, allowed: Flags) -> None:
    """Rule out the windows that overlap the closest pair."""
    for position in paired[0], pairing.partners[paired[0]]:
        allowed[overlapping(position, pairing.strip.size)] = False
    parted = paired[~(allowed[paired] & allowed[pairing.partners[paired]])]
    pairing.partners[parted] = UNKNOWN
    pairing.distances[parted] = np.nextafter(pairing.distances[parted], -1)  # Another may be just as near.
