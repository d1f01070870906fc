"""Seeded series of the kinds that break bounds."""

import numpy as np

import tsdb

KINDS = ("walks", "noise", "ties", "offset", "tiny", "huge", "mixed scales", "spikes", "flats", "readings")


def awkward(rng, kind, length, channels):
    noise = rng.normal(size=(length, channels))
    if rng.random() < 0.03:
        noise[:, rng.integers(channels)] = 0
    walk = noise.cumsum(axis=0)
    return {
        "walks": lambda: walk,
        "noise": lambda: noise,
        "ties": lambda: np.repeat(rng.integers(2, size=(4, channels)), length, axis=0)[::4].astype(float),
        "offset": lambda: walk + 1e9,
        "tiny": lambda: walk * 1e-30,
        "huge": lambda: walk * 1e30,
        "mixed scales": lambda: walk * 10.0 ** rng.integers(-20, 20),
        "spikes": lambda: np.where(rng.random((length, channels)) < 0.05, noise * 1e4, noise * 1e-3),
        "flats": lambda: (noise * (rng.random((length, 1)) < 0.1)).cumsum(axis=0) + rng.integers(3) / 10,
        "readings": lambda: np.round(walk + rng.choice([0, 500]), rng.integers(3)),  # Stored narrow.
    }[kind]()


def as_compared(con, series, mode):
    """A series as a collection with this `normalize` compares it."""
    if mode == "none":
        return np.asarray(series, np.float64)
    sql = "SELECT ts_znorm(?)" if mode == "zscore" else "SELECT ts_znorm(?, 'shared')"
    return con.execute(sql, [tsdb.pack(series)]).fetchone()[0]


def last_search(con):
    cursor = con.execute("SELECT * FROM tsdb_io ORDER BY search_id DESC LIMIT 1")
    return dict(zip([column[0] for column in cursor.description], cursor.fetchone()))
