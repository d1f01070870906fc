"""The windows whose nearest neighbours are furthest."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.dtw.probe import STEP
from tsdb.kernels.dtw.upper import new_pair_lanes
from tsdb.kernels.profile.discords import OUT, SWEEPS, UNSCANNED, Hunter, Profile, hunt, post_tiles
from tsdb.kernels.profile.strip import UNKNOWN, Strip, packed
from tsdb.kernels.windows.survey import kept_survey
from tsdb.search.profile.windows import PAIR, Crew, Flags, Question, Report, flat_windows, overlapping

_LEAST_TILE = 2048


def discords(question: Question, size: int, k: int, report: Report) -> NDArray[Any]:
    """The first `k` discords, as PAIRs."""
    strip = question.strip(size)
    scored = allowed = question.eligible(strip)
    if question.normal_stops is not None:
        scored = scored & question.within(size, question.normal_stops, question.edges[1:])
        allowed = allowed & question.within(size, question.edges[:-1], question.normal_stops)
    question.log.add({"candidates": int(np.count_nonzero(scored))})
    if not (scored.any() and allowed.any()):
        return np.empty(0, PAIR)
    profile = _new_profile(strip, scored, allowed)
    profile.survey = kept_survey(strip.values, size, strip.mode, question.runner.poll)
    peaks, tile = profile.peaks[: profile.tiles], profile.tile
    found: list[tuple[float, int, int, int]] = []

    def poll(_: int = 0) -> None:
        """Giving every window a bound counts for as much as settling one discord."""
        report((np.isfinite(peaks).mean() + len(found)) / (1 + k))

    crew = Crew(question, size, min(question.runner.threads, profile.tiles), poll)
    hunters = [Hunter(profile=profile, scanner=scanner) for scanner in crew.scanners]
    for hunter in hunters:
        hunter.lanes = new_pair_lanes(size, strip.channels, question.band)
        hunter.allocate(moments=2 * strip.channels * STEP)
    while len(found) < k and peaks[top := peaks.argmax()] != OUT:
        if not profile.exact[top]:
            crew.run([functools.partial(hunt, hunter.address) for hunter in hunters])
            continue
        position = profile.worst[top]
        found.append((profile.bounds[position], position, profile.neighbors[position], size))
        profile.bounds[passed := overlapping(position, size)] = OUT
        post_tiles(profile.address, passed.start // tile, min(passed.stop // tile + 1, profile.tiles))
        poll()
    crew.log()
    return np.array(found, PAIR)


def _new_profile(strip: Strip, scored: Flags, allowed: Flags) -> Profile:
    flat, distinct = flat_windows(strip), allowed.copy()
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
    profile.neighbors, profile.scanned = np.full(tiles * tile, UNKNOWN), np.full(tiles * tile, UNSCANNED)
    profile.peaks, profile.open_peaks = np.full((2, tiles + STEP), OUT)
    profile.allocate(worst=tiles, exact=tiles)
    post_tiles(profile.address, 0, tiles)
    return profile
