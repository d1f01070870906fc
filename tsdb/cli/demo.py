"""`tsdb demo`: generate series, store them, search them, and show what the search read."""

import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tsdb
from tsdb.cli.database import opened
from tsdb.cli.output import write_result
from tsdb.dbapi.display import shown
from tsdb.errors import ProgrammingError
from tsdb.series import Series

ROWS, LENGTH = 50_000, 128

_CREATE = (
    "CREATE VIRTUAL TABLE signals USING tsdb(kind TEXT, dtype='float32', normalize='zscore', band='10%')"
)
_SEARCH = (
    "SELECT id, kind, distance, series FROM dtw_knn(:query, 5) JOIN signals USING (id) ORDER BY distance"
)
_READ = """SELECT candidates, rtree_nodes, pages_read, bytes_read, series_read, dtw_computed, elapsed_ms
FROM tsdb_io ORDER BY search_id DESC LIMIT 1"""
_SHAPES = {
    "bell": lambda t: np.exp(-(((t - 0.5) / 0.12) ** 2)),
    "twin peaks": lambda t: np.exp(-(((t - 0.3) / 0.07) ** 2)) + np.exp(-(((t - 0.7) / 0.07) ** 2)),
    "ramp": lambda t: np.where(t < 0.75, t / 0.75, 0),
    "plateau": lambda t: 1.0 * (np.abs(t - 0.5) < 0.25),
    "ringing": lambda t: np.exp(-3 * t) * np.cos(25 * t),
}


def demo(arguments: Namespace) -> None:
    if arguments.database and Path(arguments.database).exists():
        raise ProgrammingError(f"{arguments.database} exists; the demo needs a new file")
    with (
        TemporaryDirectory(prefix="tsdb-") as scratch,
        opened(arguments.database or str(Path(scratch, "demo.db")), create=True) as con,
    ):
        con.on_progress(None)
        _show(con)
    if not arguments.database:
        print("\nTo keep this database and query it: tsdb demo demo.db && tsdb sql demo.db")


def signals(kinds: list[str], rng: np.random.Generator) -> Series:
    """A series of each kind, with its own pace, drift, noise, scale and offset."""
    pace = np.exp(rng.normal(0, 0.12, (len(kinds), LENGTH)).cumsum(axis=1) / 2).cumsum(axis=1)
    series = pace / pace[:, -1:]
    for kind, shape in _SHAPES.items():
        rows = np.array(kinds) == kind
        series[rows] = shape(series[rows])
    series += rng.normal(0, 0.02, series.shape).cumsum(axis=1) + rng.normal(0, 0.01, series.shape)
    return series * rng.uniform(1, 10, (len(kinds), 1)) + rng.normal(0, 20, (len(kinds), 1))


def _show(con: tsdb.Connection) -> None:
    rng = np.random.default_rng(0)
    kinds = rng.choice(list(_SHAPES), ROWS).tolist()
    print(f"Storing {ROWS:,} generated series of {LENGTH} points. A first run also compiles the kernels.")
    print(f"\n  {_CREATE}\n", flush=True)
    with con:
        con.execute("BEGIN")
        con.execute(_CREATE)
        con.insert("signals", signals(kinds, rng), kind=kinds)

    parameters = {"query": signals(["twin peaks"], rng)[0]}
    print(f"Searching for the five most like a new one, {shown(parameters['query'])}")
    print(f"\n  {_SEARCH}\n", flush=True)
    con.execute(_SEARCH, parameters).fetchall()  # Loads the kernels, which is no part of a search's time.
    write_result(con.execute(_SEARCH, parameters), "table", sys.stdout)
    print("\nThe answer is exact, yet the index spared most of the work, as tsdb_io shows:\n")
    write_result(con.execute(_READ), "table", sys.stdout)
