"""Readings that keep time skip the measuring, and must come out as if they had not."""

import numpy as np
import pytest

from tsdb.clock import Clock
from tsdb.readings import grid
from tsdb.readings.entries import Head, entry_of, unpack


def outcome(times, values, rule):
    blocks = grid.blocks([(times, values)], rule)
    return [(b.clock, b.start, b.points.values.tobytes(), b.counts, entry_of(b, rule)) for b in blocks]


def test_the_shortcut_changes_nothing(monkeypatch):
    rng, taken = np.random.default_rng(0), 0
    for _ in range(400):
        interval = int(
            rng.choice([1000, 2778, 15625, 10**6, 60 * 10**6, 86_400 * 10**6, rng.integers(1000, 10**9)])
        )
        first = int(rng.integers(-9000, 20_000)) * interval + int(rng.choice([0, 0, 1, -1, 2, interval // 3]))
        times = first + interval * np.arange(rng.choice([2, 3, 8, 10, 40, 256]))
        values = rng.normal(size=(len(times), 2))
        rule = grid.Rule(*[(None, None), (interval / 1e6, None), (None, 0.0)][rng.integers(3)])
        taken += grid.exact_block(times, values, rule) is not None
        quick = outcome(times, values, rule)
        with monkeypatch.context() as patch:
            patch.setattr(grid, "exact_block", lambda *_: None)
            assert quick == outcome(times, values, rule)
    assert taken > 200


@pytest.mark.parametrize("step", [1 / 360, 1 / 256, 1 / 44100, 1.0])
@pytest.mark.parametrize("jitter", [0, 0.03, 0.06])
@pytest.mark.parametrize("is_given", [True, False])
def test_punctual_blocks_are_what_measuring_them_gives(monkeypatch, step, jitter, is_given):
    rng = np.random.default_rng(0)
    places = np.delete(np.arange(50_000), [30_000, 30_001])
    times = Clock(0, step).moments(places + rng.uniform(-jitter, jitter, len(places)))
    values, rule = rng.normal(size=(len(times), 1)), grid.Rule(step if is_given else None)
    quick = outcome(times, values, rule)
    monkeypatch.setattr(grid, "_are_punctual", lambda *_: False)
    assert quick == outcome(times, values, rule)


@pytest.mark.parametrize("rate", [360, 256, 44100, 360.123])
def test_times_rounded_to_microseconds_come_back_from_a_small_entry(rate):
    times, rule = Clock(5, 1 / rate).moments(np.arange(40_000)), grid.Rule(1 / rate)
    for block in grid.blocks([(times, np.zeros((len(times), 1)))], rule):
        entry = entry_of(block, rule)
        assert np.array_equal(unpack(Head.read(entry.head), entry.body, block.values).times, block.times)
        assert len(entry.body) < 1000 or rate % 1 or len(block.times) < 4096
