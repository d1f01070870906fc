"""Readings with the faults of real loggers. Times are in seconds, to the microsecond, and rise."""

import numpy as np

START = 1_700_000_000
KINDS = "exact", "jitter", "fast", "slow", "stalls", "strays", "gaps", "rates", "irregular", "bursts", "all"


def stream(rng, kind, count, step=1.0):
    places = np.arange(count, dtype=float)

    def has(*names):
        return kind in (*names, "all")

    if has("fast", "slow"):
        places *= 1 + (1 if kind == "slow" else -1) * 3e-4 * np.linspace(0, 1, count)
    if has("stalls"):
        places += np.where(rng.random(count) < 5 / count, rng.uniform(0.1, 3, count), 0).cumsum()
    if has("rates"):
        places = (
            np.diff(places, prepend=0) * np.repeat(rng.choice([1, 2, 0.1, 60], 4), -(-count // 4))[:count]
        )
        places = places.cumsum()
    if has("gaps"):
        places += np.where(rng.random(count) < 20 / count, rng.choice([1, 3, 7, 500], count), 0).cumsum()
    if has("jitter", "fast", "slow"):
        places += rng.uniform(-1, 1, count) * rng.choice([0.002, 0.02] if kind == "all" else [0.01, 0.2, 0.4])
    if has("strays"):
        places[rng.integers(count, size=5)] += rng.uniform(-0.9, 0.9, 5)
    if kind == "irregular":
        places = rng.exponential(size=count).cumsum()
    if kind == "bursts":
        places = rng.lognormal(0, 1.2, size=count).cumsum()
    times = np.unique(np.rint(places * step * 1e6).astype(np.int64)) + START * 10**6
    return times, rng.normal(size=len(times))
