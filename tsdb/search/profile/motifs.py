"""The closest pairs of windows.

Each window looks for a partner only as far as a guess at the last motif's distance. The guess comes from the
pairs found so far and decides nothing: a pair is given only once every window has looked as far as it.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.profile.motifs import Pairing, pair_up
from tsdb.kernels.profile.strip import UNKNOWN, packed
from tsdb.kernels.windows.survey import kept_survey
from tsdb.search.profile.windows import PAIR, Crew, Flags, Question, Report, flat_windows, overlapping
from tsdb.store.collection import Ids

_FIRST_LOT = 32  # Lots double, so that the guess is good before most windows look.


def motifs(question: Question, size: int, k: int, report: Report) -> NDArray[Any]:
    """The first `k` motifs, as PAIRs."""
    strip = question.strip(size)
    allowed = question.eligible(strip) & ~flat_windows(strip)
    question.log.add({"candidates": (total := int(np.count_nonzero(allowed)))})
    pairing = Pairing(strip=strip, survey=kept_survey(strip.values, size, strip.mode, question.runner.poll))
    distances = pairing.distances = np.full(strip.windows, -1.0)
    partners = pairing.partners = np.full(strip.windows, UNKNOWN)
    shuffled = np.random.default_rng(0).permutation(strip.windows)
    found: list[tuple[float, int, int, int]] = []
    looked = 0

    def poll(_: int = 0) -> None:
        report(min((looked + pairing.taken) / total, 1))

    crew = Crew(question, size, question.runner.threads, poll)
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
            lot = np.sort(shuffled[behind[shuffled]][: max(looked, _FIRST_LOT)])
            pairing.allowed, pairing.threshold = packed(allowed), _guess(pairing, paired, k - len(found))
            crew.run([functools.partial(pair_up, pairing.address, s.address, lot) for s in crew.scanners])
            looked, pairing.taken = looked + len(lot), 0
        elif len(paired):
            found.append((distances[paired[0]], paired[0], partners[paired[0]], size))
            _retire(pairing, paired, allowed)
        else:
            break
        question.runner.poll()
    crew.log()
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


def _retire(pairing: Pairing, paired: Ids, allowed: Flags) -> None:
    """Rule out the windows that overlap the closest pair."""
    for position in paired[0], pairing.partners[paired[0]]:
        allowed[overlapping(position, pairing.strip.size)] = False
    parted = paired[~(allowed[paired] & allowed[pairing.partners[paired]])]
    pairing.partners[parted] = UNKNOWN
    pairing.distances[parted] = np.nextafter(pairing.distances[parted], -1)  # Another may be just as near.
