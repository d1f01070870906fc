"""The window whose nearest neighbour is furthest, found without measuring most windows' nearest.

Each window has an upper bound: the distance to the best neighbour known. The window with the highest
scans a little further for a better one. What it finds is *spread* to the windows around it, since the
window after it nearly always resembles the window after its neighbour. When the highest bound belongs to
a window that has scanned everything, that window is the discord.
"""

import math

from tsdb.kernels.compiler.jit import kernel, routine
from tsdb.kernels.compiler.memory import (
    Doubles,
    Ints,
    Shorts,
    Struct,
    atomic_add,
    atomic_swap,
    lowest_bit,
    offset,
    struct,
    struct_at,
)
from tsdb.kernels.compiler.vectors import at_most, lane_max, load, maximum, minimum, pick, splat, store
from tsdb.kernels.dtw.probe import STEP, set_query
from tsdb.kernels.dtw.refine import exact_distance, finish
from tsdb.kernels.dtw.upper import UpperLanes, upper_bounds
from tsdb.kernels.profile.strip import UNKNOWN, Strip, bits_from, fill_lanes, window_address
from tsdb.kernels.windows.scan import Scanner, admit_windows, aim_at
from tsdb.kernels.windows.survey import Survey

OUT = -1.0  # The bound of a window that is not scored, or no longer.
UNSCANNED = -1  # In `scanned`: not even the window's surroundings have been.

# Adjacent windows are nearly as good a neighbour as each other, so a scan makes several sweeps, each over
# the windows that have these bits of a word. Most scans end in the first.
SWEEPS = 0x0001, 0x1110, 0xEEEE
_SWEEP_COUNT = len(SWEEPS)

_HINTS = 8  # Windows on each side whose neighbours are tried before a scan.
_WORTHWHILE = 0.9  # The share of a bound that hints must bring it to, to put a scan off.
_LEAST_SCAN, _MOST_SCAN = 4096, 1 << 16
_SCATTER = 2654435761  # Knuth's multiplier. Adjacent windows would fail alike if they scanned alike.
_FIRST_RADIUS = 16
_TIE = 1e-9  # Distances that differ by less than this share are taken for a sign of many more ties.
_MOST_MISSES = 4


@struct
class Profile(Struct):
    """What the threads share. Windows are cut into tiles, and only the thread that holds one writes to it."""

    strip: Strip
    survey: Survey
    allowed: Shorts  # A bit for each window that may be a neighbour.
    swept: Shorts  # The same for each sweep, less copies that cannot be the nearest.
    words: int  # In each of those.
    flat: Shorts
    first: int  # All that are allowed are among the `span` windows from here.
    span: int

    floor: float  # No bound is improved once it is down to this.
    bounds: Doubles
    neighbors: Ints
    scanned: Ints  # How far each window is through its sweeps of the span. At their end its bound is exact.

    tile: int  # A multiple of STEP.
    tiles: int
    worst: Ints  # For each tile, its first window with the highest bound.
    peaks: Doubles  # That bound.
    exact: Ints  # Whether it is.
    open_peaks: Doubles  # The same bound, or OUT if it is exact or the tile is held.
    lock: int

    chosen: Ints  # Windows whose exact distances are wanted, however low.
    chosen_count: int
    taken: int


@struct
class Hunter(Struct):
    """One thread's working memory."""

    profile: Profile
    scanner: Scanner
    lanes: UpperLanes
    moments: Doubles
    latest: float  # The distance that it last found.


_profile_at, _hunter_at = struct_at(Profile), struct_at(Hunter)


@routine(apart=True)
def _highest(values: Doubles, first: int, count: int) -> int:
    """Where the first of the greatest of `count` values is. They are padded to whole vectors."""
    highs = splat(OUT, STEP)
    for at in range(first, first + count, STEP):
        highs = maximum(highs, load(values, at, STEP))
    high = lane_max(highs)
    while not at_most(high, load(values, first, STEP)):
        first += STEP
    return first + lowest_bit(at_most(high, load(values, first, STEP)))


@routine(forceinline=True)
def _is_exact(profile: Profile, position: int) -> bool:
    return bool(profile.scanned[position] == _SWEEP_COUNT * profile.span)


@routine(forceinline=True)
def _post(profile: Profile, tile: int, worst: int) -> None:
    profile.worst[tile], profile.peaks[tile] = worst, profile.bounds[worst]
    profile.exact[tile] = _is_exact(profile, worst)
    profile.open_peaks[tile] = OUT if profile.exact[tile] else profile.bounds[worst]


@kernel
def post_tiles(profile_address: int, first: int, stop: int) -> None:
    """Take note of bounds that Python has changed."""
    profile = _profile_at(profile_address)
    for tile in range(first, stop):
        _post(profile, tile, _highest(profile.bounds, tile * profile.tile, profile.tile))


@routine(apart=True)
def _admit(hunter: Hunter, position: int, first: int, stop: int, words: Shorts) -> None:
    """Admit those of the windows first..stop - 1 that have bits and do not overlap the one at `position`."""
    profile, size = hunter.profile, hunter.profile.strip.size
    first, stop = maximum(first, profile.first), minimum(stop, profile.first + profile.span)
    best = hunter.scanner.refiner.best
    if not best.threshold:  # Only an earlier window could take the place of a neighbour at no distance.
        stop = minimum(stop, best.starts[0] if best.count else profile.neighbors[position])
    for low, high in (first, minimum(stop, position - size + 1)), (maximum(first, position + size), stop):
        if low < high:
            admit_windows(hunter.scanner, profile.survey, low, high, words)


@routine(forceinline=True)
def _try_hints(hunter: Hunter, position: int) -> None:
    """Admit the windows that are as far from this one as those around it are from their neighbours."""
    profile = hunter.profile
    stride, tried = maximum(profile.strip.size // _HINTS, 1), UNKNOWN
    for other in range(position - _HINTS * stride, position + _HINTS * stride + 1, stride):
        neighbor = profile.neighbors[other] if 0 <= other < profile.strip.windows else UNKNOWN
        if neighbor != UNKNOWN and neighbor + position - other != tried:
            tried = neighbor + position - other
            _admit(hunter, position, tried, tried + 1, profile.allowed)


@routine(forceinline=True)
def _scan_on(hunter: Hunter, position: int) -> None:
    """Admit some of a window's surroundings at first, and from then on ever longer parts of its sweeps."""
    profile = hunter.profile
    scanned, span, size = profile.scanned[position], profile.span, profile.strip.size
    if scanned == UNSCANNED:
        centre = minimum(maximum(position, profile.first), profile.first + span)
        reach = size + maximum(_LEAST_SCAN // 2, size)
        _admit(hunter, position, centre - reach, centre + reach, profile.swept)
        # No sweep has this one if it is flat, and its twin overlaps the window.
        _admit(hunter, position, position + size, position + size + 1, profile.allowed)
        profile.scanned[position] = 0
        return
    words, done = offset(profile.swept, scanned // span * profile.words), scanned % span
    count = minimum(minimum(maximum(scanned // 2, _LEAST_SCAN), _MOST_SCAN), span - done)
    first = profile.first + (position * _SCATTER + done) % span
    _admit(hunter, position, first, first + count, words)
    _admit(hunter, position, first - span, first - span + count, words)  # Round the end.
    profile.scanned[position] = scanned + count


@routine(apart=True)
def _spread(hunter: Hunter, first: int, stop: int, way: int, shift: int, found: float, level: float) -> None:
    """Bound windows by those `shift` on, a vector at a time, for as long as that is worth its cost."""
    profile, lanes, poller = hunter.profile, hunter.lanes, hunter.scanner.refiner.poller
    strip = profile.strip
    for start in range(first, stop, way * STEP):
        old = load(profile.bounds, start, STEP)
        paired = bits_from(profile.allowed, strip.windows, start + shift) & at_most(0.0, old)
        nothing = splat(OUT, STEP)
        highest = lane_max(pick(paired, old, nothing))
        if (highest <= found and start != first) or not paired:
            return
        error = fill_lanes(strip, start, start, lanes.left, hunter.moments)
        error += fill_lanes(strip, start + shift, start, lanes.right, hunter.moments)
        radius = minimum(lanes.radius, _FIRST_RADIUS)
        while True:
            new = upper_bounds(lanes, radius, error, poller) / strip.scale
            reached = lane_max(pick(paired, minimum(new, old), nothing))
            if radius == lanes.radius or reached <= level:
                break
            radius = minimum(4 * radius, lanes.radius)
        better = paired & ~at_most(old, new)
        store(profile.bounds, start, pick(better, new, old))
        if not better and start != first:
            return
        while better:
            position = start + lowest_bit(better)
            profile.neighbors[position] = position + shift
            better &= better - 1
        if reached > 2 * level and abs(start - first) > strip.size // 2:
            return


@routine(forceinline=True)
def _share_with_twins(profile: Profile, position: int, first: int, stop: int) -> None:
    """Flat windows in a row are the same, so the neighbour of one is as near to them all."""
    distance, neighbor, strip = profile.bounds[position], profile.neighbors[position], profile.strip
    for way in -1, 1:
        twin = position + way
        while (
            first <= twin < stop
            and profile.bounds[twin] != OUT
            and bits_from(profile.flat, strip.windows, twin) & 1
        ):
            if distance < profile.bounds[twin] and abs(twin - neighbor) >= strip.size:
                profile.bounds[twin], profile.neighbors[twin] = distance, neighbor
            twin += way


@routine(apart=True)
def _improve(hunter: Hunter, position: int) -> bool:
    """Look a little further for a window's neighbour, and say whether there is news for those around it."""
    profile, scanner = hunter.profile, hunter.scanner
    refiner, strip, bound = scanner.refiner, profile.strip, profile.bounds[position]
    probe, best = refiner.probe, refiner.best
    band, flat = (
        (probe.radius, probe.share, probe.slope),
        bits_from(profile.flat, strip.windows, position) & 1,
    )
    if flat:  # Warping gains nothing, and once normalised it ties with every window that is not flat.
        probe.radius = probe.share = probe.slope = 0
    best.count, best.threshold = 0, bound
    aim_at(scanner, window_address(strip, position), profile.survey)
    _try_hints(hunter, position)
    finish(refiner)
    if not best.threshold < _WORTHWHILE * bound or bound == math.inf:
        _scan_on(hunter, position)
        finish(refiner)
        if best.count and best.starts[0] != profile.neighbors[position]:
            _admit(hunter, position, best.starts[0] - STEP // 2, best.starts[0] + STEP // 2, profile.allowed)
            finish(refiner)
    probe.radius, probe.share, probe.slope = band

    distance, neighbor, known = best.threshold, best.starts[0], profile.neighbors[position]
    if best.count and (distance < bound or neighbor < known):
        profile.bounds[position], profile.neighbors[position] = distance, neighbor
        return bool(flat or neighbor != known or distance < _WORTHWHILE * bound)
    if known == UNKNOWN and _is_exact(profile, position):
        profile.bounds[position] = OUT
    return False


@routine(forceinline=True)
def _pass_on(hunter: Hunter, position: int, first: int, stop: int) -> None:
    """Let the other windows of the tile first..stop - 1 gain by this one's neighbour."""
    profile = hunter.profile
    distance, shift = profile.bounds[position], profile.neighbors[position] - position
    if bits_from(profile.flat, profile.strip.windows, position) & 1:
        _share_with_twins(profile, position, first, stop)
    own, level = position // STEP * STEP, 1.25 * distance + 2 * hunter.scanner.refiner.probe.absolute_margin
    _spread(hunter, own, stop, 1, shift, distance, level)
    _spread(hunter, own - STEP, first - STEP, -1, shift, distance, level)


@routine(apart=True)
def _break_ties(hunter: Hunter, position: int, first: int, stop: int) -> None:
    """`_pass_on` in float64, if this window's new distance is one that float32 cannot bound closely enough.

    Otherwise every window that ties with it would keep a bound a little above it, and have to scan.
    """
    profile, refiner = hunter.profile, hunter.scanner.refiner
    strip, distance, shift = profile.strip, profile.bounds[position], profile.neighbors[position] - position
    is_tie = distance < refiner.probe.absolute_margin or abs(distance - hunter.latest) <= _TIE * distance
    hunter.latest = distance
    for way in -1, 1:
        other, misses = position + way, 0
        while is_tie and first <= other < stop and misses < _MOST_MISSES:
            misses += 1
            if (
                profile.bounds[other] > distance
                and bits_from(profile.allowed, strip.windows, other + shift) & 1
            ):
                limit = minimum(profile.bounds[other], 2 * distance)
                set_query(refiner.probe, window_address(strip, other), strip.size)
                found = exact_distance(refiner, window_address(strip, other + shift), strip.size, limit)
                if found < profile.bounds[other] and found <= limit:
                    profile.bounds[other], profile.neighbors[other], misses = found, other + shift, 0
            other += way


@routine(forceinline=True)
def _measure_chosen(hunter: Hunter) -> None:
    profile = hunter.profile
    turn = atomic_add(profile, "taken", 1)
    while turn < profile.chosen_count:
        position = profile.chosen[turn]
        while profile.bounds[position] > profile.floor and not _is_exact(profile, position):
            _improve(hunter, position)
        turn = atomic_add(profile, "taken", 1)


@routine(forceinline=True)
def _lower_peaks(hunter: Hunter) -> None:
    """Improve the highest bounds until the highest of all is exact, or only other threads have work."""
    profile, tile, worst = hunter.profile, -1, 0
    while True:
        while atomic_swap(profile, "lock", 1):
            pass
        if tile >= 0:
            _post(profile, tile, worst)
        top, tile = _highest(profile.peaks, 0, profile.tiles), _highest(profile.open_peaks, 0, profile.tiles)
        settled = profile.exact[top] or profile.open_peaks[tile] <= profile.floor
        if not settled:
            profile.open_peaks[tile] = OUT
        atomic_swap(profile, "lock", 0)
        if settled:
            return
        first, position = tile * profile.tile, profile.worst[tile]
        if _improve(hunter, position):
            _pass_on(hunter, position, first, first + profile.tile)
        if profile.floor < profile.bounds[position] < profile.peaks[tile]:
            _break_ties(hunter, position, first, first + profile.tile)
        worst = _highest(profile.bounds, first, profile.tile)


@kernel
def hunt(hunter_address: int) -> None:
    """One thread's part in measuring the chosen windows or, if there are none, in settling the top bound."""
    hunter = _hunter_at(hunter_address)
    if hunter.profile.chosen_count:
        _measure_chosen(hunter)
    else:
        _lower_peaks(hunter)
