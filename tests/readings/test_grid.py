from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tests.naive import grid as naive
from tests.readings.streams import KINDS, stream
from tsdb.clock import MONTH
from tsdb.errors import DataError
from tsdb.kernels.slots import DROPPED, choose_slots
from tsdb.readings.grid import Rule, blocks
from tsdb.readings.rates import find_rate
from tsdb.times import parse_time


def microseconds(seconds):
    return np.rint(np.array(seconds) * 1e6).astype(np.int64)


def gridded(times, values, cuts=(), **rule):
    """Rows of (first time, step, values), in seconds, and the counts."""
    parts = [(times[a:b], values[a:b, None]) for a, b in pairwise([0, *cuts, len(times)])]
    rows, counts = [], Counter()
    for block in blocks(parts, Rule(**rule)):
        if block.opens_row:
            rows.append((block.clock.first / 1e6, block.clock.step, []))
        rows[-1][2].extend(block.points.values[:, 0].tolist())
        counts.update(block.counts)
    return rows, +counts


def audited(times, values, **rule):
    rows, counts = gridded(times, values, **rule)
    lost, filled = naive.audit(zip((times / 1e6).tolist(), values.tolist()), rows)
    assert (lost, filled) == (counts["dropped"], counts["filled"])
    return rows, lost, filled


@pytest.mark.parametrize("seed", range(40))
def test_the_slots_are_the_best_of_every_possible_choice(seed):
    rng = np.random.default_rng(seed)
    places = rng.choice([0.2, 0.7, 1, 1, 1.3, 1.6, 2.1], 7).cumsum() + rng.uniform(-0.05, 0.05, 7)
    room, slots = np.r_[np.inf, np.maximum(np.diff(places) - 0.75, 0) // 1], np.empty(7, np.int64)
    choose_slots(places, room, 0.999, seed % 2 - 1, np.empty((2, 3, 2)), np.empty((7, 3), np.int8), slots)
    chosen = [None if slot == DROPPED else slot for slot in slots.tolist()]
    assert naive.slot_costs(places, chosen, seed % 2 - 1) == pytest.approx(
        naive.least_costs(places, seed % 2 - 1)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "most_lost", "most_filled"),
    [("exact", 0, 0), ("jitter", 0, 0), ("fast", 6, 0), ("slow", 0, 6), ("stalls", 0, 30), ("strays", 0, 0)],
)
def test_a_regular_stream_keeps_its_values_and_stays_one_row(seed, kind, most_lost, most_filled):
    rng = np.random.default_rng(seed)
    rows, lost, filled = audited(*stream(rng, kind, 20_000, [1, 0.01, 300][seed]))
    assert len(rows) == 1 and lost <= most_lost and filled <= most_filled


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["gaps", "rates", "all"])
def test_gaps_and_changes_of_rate_start_rows_and_lose_next_to_nothing(seed, kind):
    rows, lost, _ = audited(*stream(np.random.default_rng(seed), kind, 10_000))
    assert len(rows) < 40 and lost <= (10 if kind == "all" else 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [None, 7.0])
def test_how_the_readings_are_cut_changes_nothing(rng, kind, step):
    times, values = stream(rng, kind, 20_000)
    cuts = np.unique(rng.integers(1, len(times), 9))
    assert gridded(times, values, cuts, step=step) == gridded(times, values, step=step)


@pytest.mark.parametrize(
    ("seconds", "first", "expected"),
    [
        ([0, 59, 121, 180], 0, [0, 1, 2, 3]),
        ([-6, *range(0, 100, 5)], -5, range(21)),  # A stray first time does not set the phase.
        ([-1, *range(0, 100, 5)], -5, range(21)),
        (
            [0, 10, 20, 25, 30, 40, 50, 60, 70, 80],
            0,
            [0, 1, 2, 4, 5, 6, 7, 8, 9],
        ),  # There is no room for this one.
        ([0, 10, 20, 38, 40, 50, 60, 70, 80], 0, range(9)),
        ([*range(0, 100, 10), *range(107, 200, 10)], 0, range(20)),  # A stall of under a step adds no point.
    ],
)
def test_strays_and_stalls_move_nothing_else(seconds, first, expected):
    (row,), _ = gridded(microseconds(seconds), np.arange(len(seconds), dtype=float))
    assert (row[0], row[2]) == (first, list(expected))


@pytest.mark.parametrize(("rate", "digits"), [(360, 3), (256, 3), (62.7, 3), (192_000, 6), (400_000, 6)])
@pytest.mark.parametrize("given", [True, False])
def test_rounded_times_leave_the_readings_as_they_are(rng, rate, digits, given):
    times = microseconds((np.arange(7, 5007) / rate).round(digits))
    values = rng.normal(size=len(times))
    (row,), _ = gridded(times, values, step=1 / rate if given else None)
    assert row[2] == values.tolist()


@pytest.mark.parametrize("step", [None, 1.0, 0.25])
def test_irregular_readings_are_interpolated_and_never_averaged(rng, step):
    seconds = np.r_[0, rng.uniform(0.3, 2.1, 12_000).cumsum()].round(6)
    values = rng.normal(size=len(seconds))
    ((first, step, points),), counts = gridded(microseconds(seconds), values, step=step)
    near = np.rint((seconds - first) / step) * step + first
    anchors = np.where(np.abs(seconds - near) <= 0.1 * step + 1e-9, near, seconds)
    assert points == pytest.approx(
        np.interp(first + np.arange(len(points)) * step, anchors, values), abs=1e-6
    )
    assert set(counts) == {"moved"}


@pytest.mark.parametrize("step", [2, 60, 30_000])
def test_a_coarser_step_averages_the_readings_nearest_each_point(rng, step):
    values = rng.normal(size=70_000)
    ((_, _, points),), _ = gridded(microseconds(np.arange(70_000)), values, step=step)
    nearest = (np.arange(70_000) + step // 2) // step
    assert points == pytest.approx(np.bincount(nearest, values) / np.bincount(nearest))


def test_a_step_of_months_averages_whole_months():
    days = np.arange("2021-01-15", "2021-04-01", dtype="datetime64[D]")
    months = days.astype("datetime64[M]").astype(float) % 12
    rows, _ = gridded(days.astype("datetime64[us]").astype(np.int64), months, step=MONTH)
    assert rows == [(parse_time("2021-01-01") / 1e6, MONTH, [0, 1, 2])]


def test_a_clock_that_speeds_up_a_little_gets_a_new_step(rng):
    seconds = np.r_[np.arange(20_000), 20_000 + np.arange(60_000) * 0.97]
    rows, lost, _ = audited(microseconds(seconds), rng.normal(size=len(seconds)))
    assert (rows[0][1], rows[-1][1]) == (1, 0.97) and len(rows) <= 3 and lost < 250


def test_filling_past_the_limit_is_refused():
    with pytest.raises(DataError, match="longer step"):
        gridded(np.array([0, 10**12]), np.zeros(2), step=1e-6, max_gap=1e9)


@pytest.mark.parametrize(
    ("seconds", "step"),
    [
        ([0, 1, 3], 1),
        (np.floor(np.arange(5000) * 15.625) / 1000, 0.015625),
        (np.arange(5000) / 360, 1 / 360),
        (np.arange(900) * 60 - np.arange(900) % 3 // 2, 60),
        (np.cumsum([0, 1, 1, 24, 23, 24, 1, 48, 24]) * 3600, 3600),
        (np.r_[np.arange(100) * 600, 59_401], 600),
        (np.arange(5000) / 100 + 0.004 * (np.arange(5000) > 900), 0.01),
        (np.delete(np.arange(9000) + np.random.default_rng(0).uniform(-0.3, 0.3, 9000), np.s_[::37]), 1),
        (np.arange(9) * 28 * 86400, 28 * 86400),
        ([parse_time(f"2021-{month}") / 1e6 for month in ("07-01", "08-01", "09-01")], MONTH),
        ([parse_time(f"2021-{month}") / 1e6 for month in ("03-31", "06-30", "09-30")], 3 * MONTH),
        (
            [parse_time(f"2021-{month}") / 1e6 for month in ("01-04", "02-01", "03-01", "04-01", "05-03")],
            MONTH,
        ),
    ],
)
def test_the_step_is_seen_through_gaps_stalls_and_rounding(seconds, step):
    assert find_rate(microseconds(seconds)).step == step
