"""Few readings at equal intervals skip the measuring, and must come out as if they had not."""

import numpy as np

from tsdb.readings import grid
from tsdb.readings.entries import entry_of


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
        taken += grid._exact_block(times, values, rule) is not None
        quick = outcome(times, values, rule)
        with monkeypatch.context() as patch:
            patch.setattr(grid, "_exact_block", lambda *_: None)
            assert quick == outcome(times, values, rule)
    assert taken > 200
