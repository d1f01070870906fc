"""The windows whose nearest neighbours are furthest."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.dtw.upper import new_upper_lanes
from tsdb.kernels.profile.copies import find_copies
from tsdb.kernels.profile.discords import OUT, SWEEPS, UNSCANNED, Hunter, Profile, hunt, post_tiles
from tsdb.kernels.profile.strip import UNKNOWN, Strip, packed
from tsdb.kernels.windows.survey import kept_survey
from tsdb.search.profile.windows import PAIR, Flags, NeighborScan, Question, Report, flat_windows, overlapping
from tsdb.store.collection import Ids

_LEAST_TILE = 2048


def discords(question: Question, size: int, k: int, report: Report) -> NDArray[Any]:
    """The first `k` discords, as PAIRs."""
    return Hunt(question, size, report).discords(k)


class Hunt:
    """What is known of the distances from the windows of one size to their nearest neighbours.

    With a `resolution`, windows that differ by no more than that at each point, as float32 scales them, count
    as copies: a distance of `floor` or less is not exact, and makes no discord.
    """

    def __init__(self, question: Question, size: int, report: Report, resolution: float = 0) -> None:
        self._size, self._report, strip = size, report, question.strip(size)
        scored = allowed = question.eligible(strip)
        if question.normal_stops is not None:
            scored = scored & question.within(size, question.normal_stops, question.edges[1:])
            allowed = allowed & question.within(size, question.edges[:-1], question.normal_stops)
        question.log.add({"candidates": int(np.count_nonzero(scored))})
        self.scored = scored & allowed.any()
        self._profile = profile = _new_profile(strip, self.scored, allowed, question.runner.poll)
        self.floor = profile.floor = resolution * math.sqrt(size) / strip.scale or OUT
        profile.survey = kept_survey(strip.values, size, strip.mode, question.runner.poll)
        self._scan = NeighborScan(question, size, min(question.runner.threads, profile.tiles))
        self._hunters = [Hunter(profile=profile, scanner=scanner) for scanner in self._scan.scanners]
        for hunter in self._hunters:
            hunter.lanes = new_upper_lanes(size, strip.channels, question.band)
            hunter.allocate(moments=2 * strip.channels * STEP)

    def discords(self, k: int) -> NDArray[Any]:
        """The first `k`, as PAIRs. Call this once, and before `distances`."""
        profile, size = self._profile, self._size
        peaks, tile = profile.peaks[: profile.tiles], profile.tile
        found: list[tuple[float, int, int, int]] = []

        def poll(_: int = 0) -> None:
            """Giving every window a bound counts for as much as settling one discord."""
            self._report((np.isfinite(peaks).mean() + len(found)) / (1 + k))

        while len(found) < k and peaks[top := peaks.argmax()] > profile.floor:
            if not profile.exact[top]:
                self._run(poll)
                continue
            position = profile.worst[top]
            found.append((profile.bounds[position], position, profile.neighbors[position], size))
            profile.bounds[passed := overlapping(position, size)] = OUT
            post_tiles(profile.address, passed.start // tile, min(passed.stop // tile + 1, profile.tiles))
            poll()
        return np.array(found, PAIR)

    @property
    def has_copies(self) -> bool:
        """Whether the discords ran out at the floor, with windows left."""
        return bool(OUT < self._profile.peaks.max() <= self.floor)

    def distances(self, positions: Ids) -> tuple[NDArray[np.float64], Ids]:
        """Some windows' distances and nearest neighbours: OUT and UNKNOWN for one that has none."""
        profile = self._profile
        profile.chosen = chosen = np.unique(positions)
        forgotten = chosen[profile.bounds[chosen] == OUT]
        profile.bounds[forgotten], profile.scanned[forgotten] = np.inf, UNSCANNED
        if len(chosen):
            profile.point(chosen_count=len(chosen), taken=0)
            self._run(lambda _: self._report(1))
        return profile.bounds[positions], profile.neighbors[positions]

    def _run(self, poll: Callable[[int], None]) -> None:
        self._scan.run([functools.partial(hunt, hunter.address) for hunter in self._hunters], poll)


def _new_profile(strip: Strip, scored: Flags, allowed: Flags, poll: Callable[..., None]) -> Profile:
    flat, (copies, distinct) = flat_windows(strip), find_copies(strip, allowed, poll)
    distinct[1:] &= ~(flat[1:] & flat[:-1] & allowed[:-1])
    first, stop = int(allowed.argmax()), len(allowed) - int(allowed[::-1].argmax())
    tile = max(_LEAST_TILE, 4 * strip.size // STEP * STEP)
    tiles = -(-strip.windows // tile)
    profile = Profile(strip=strip, first=first, span=stop - first, tile=tile, tiles=tiles)
    profile.point(allowed=packed(allowed), flat=packed(flat))
    profile.swept, profile.words = (
        np.array(SWEEPS, np.uint16)[:, None] & packed(distinct),
        len(profile.allowed),
    )
    profile.bounds = np.full(tiles * tile, OUT)
    profile.bounds[: strip.windows][scored] = np.inf
    profile.bounds[: strip.windows][scored & (copies != UNKNOWN)] = 0
    profile.neighbors = np.pad(copies, (0, tiles * tile - strip.windows), constant_values=UNKNOWN)
    profile.scanned = np.full(tiles * tile, UNSCANNED)
    profile.peaks, profile.open_peaks = np.full((2, tiles + STEP), OUT)
    profile.allocate(worst=tiles, exact=tiles)
    post_tiles(profile.address, 0, tiles)
    return profile
