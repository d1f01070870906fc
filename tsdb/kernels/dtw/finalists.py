"""Candidates that every bound has passed, measured eight at a time when a search wants several matches.

Each costs a quarter of `exact_dtw`, and has the same bits. But the threshold has to wait for them.
"""

import math

import numpy as np

from tsdb.kernels.codec import Codec, decode
from tsdb.kernels.compiler.interrupts import Poller
from tsdb.kernels.compiler.jit import linked, routine
from tsdb.kernels.compiler.memory import Doubles, Struct, address, local, offset, struct
from tsdb.kernels.compiler.vectors import minimum, splat, store
from tsdb.kernels.dtw.collector import Collector, offer
from tsdb.kernels.dtw.dtw64 import LANES, PairLanes, new_lanes, seat, warp
from tsdb.kernels.dtw.probe import Probe
from tsdb.kernels.normalize import normalize_in_place

_LEAST_K = 4  # With fewer, each match may move the threshold a long way.
_PATIENCE = 512  # After bounding so many more candidates, it costs little to measure a few alone.
_MOST_VALUES = 1 << 13  # Eight longer series would leave the cache.


@struct
class Ticket(Struct):
    """What a waiting candidate is."""

    values: int  # The address of its raw values.
    codec: Codec
    length: int
    row: int
    start: int


@struct
class Finalists(Struct):
    count: int
    room: int  # With none, every candidate is measured at once.
    waited: int  # Candidates, since the first was put off.
    tickets: Ticket
    lanes: PairLanes
    series: Doubles  # One for each lane, `pitch` apart.
    pitch: int


def make_room(
    finalists: Finalists, burst: int, size: int, longest: int, channels: int, poller: Poller
) -> None:
    """For a `burst` of candidates to come between two calls of `measure_finalists`."""
    if max(size, longest) * channels <= _MOST_VALUES:
        finalists.room, finalists.pitch = burst + LANES, longest * channels
        tickets = np.zeros(finalists.room, np.dtype(Ticket))
        finalists.point(tickets=tickets, lanes=new_lanes(size, longest, channels))
        finalists.lanes.poller = poller
        finalists.allocate(series=LANES * finalists.pitch)


@routine(forceinline=True)
def put_off(finalists: Finalists, ticket: Ticket, best: Collector) -> bool:
    """Keep a candidate for later, unless the threshold may need it now."""
    if finalists.count == finalists.room or best.k < _LEAST_K:
        return False
    kept = finalists.tickets[finalists.count]
    kept.values, kept.codec, kept.length = ticket.values, ticket.codec, ticket.length
    kept.row, kept.start = ticket.row, ticket.start
    finalists.count += 1
    return True


@routine(forceinline=True)
def are_due(finalists: Finalists) -> bool:
    """To be asked after each candidate."""
    finalists.waited = finalists.waited + 1 if finalists.count else 0
    return finalists.count >= LANES or finalists.waited > _PATIENCE


@linked
def measure_finalists(finalists: Finalists, probe: Probe, best: Collector) -> None:
    """Offer them all to the collector."""
    lanes, channels, finalists.waited = finalists.lanes, probe.channels, 0
    limits, totals = local(LANES, np.float64), local(LANES, np.float64)
    store(limits, 0, splat(math.inf, LANES))  # Few that have come so far could be abandoned.
    lanes.resized |= (
        (lanes.radius != probe.radius) | (lanes.share != probe.share) | (lanes.slope != probe.slope)
    )
    lanes.radius, lanes.share, lanes.slope = probe.radius, probe.share, probe.slope
    while finalists.count:
        count = minimum(finalists.count, LANES)
        finalists.count -= count
        tickets = finalists.tickets[finalists.count]
        for lane in range(LANES):
            taken = minimum(lane, count - 1)  # Spare lanes repeat the last.
            ticket, series = tickets[taken], offset(finalists.series, taken * finalists.pitch)
            if lane < count:
                decode(ticket.codec, ticket.values, ticket.length * channels, series)
                normalize_in_place(series, ticket.length, channels, probe.mode, probe.tails)
            seat(lanes, lanes.queries, lane, address(probe.query), probe.size)
            seat(lanes, lanes.series, lane, address(series), ticket.length)
        lanes.queries.moved = lanes.series.moved = True  # The same addresses hold new values.
        warp(lanes, limits, totals, False)
        for lane in range(count):
            offer(best, math.sqrt(totals[lane]), tickets[lane].row, tickets[lane].start)
