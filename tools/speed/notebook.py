"""Arrays out of a collection, a model's batch calls, the plain view, and the estimators."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from tools import datasets
from tools.speed.harness import THREADS, Bench, Result, database, timed


def _arrays(bench: Bench) -> Iterator[Result]:
    rows = bench.scaled(100_000)
    for length, dtype in (32, "float32"), (128, "float32"), (128, "float64"), (512, "float64"):
        X = datasets.walks(rows, length, 0).astype(dtype)
        yield _fetching(f"{rows:,} × {length} {dtype}", X)
    yield _fetching(f"{rows:,} × 128 counts", np.rint(datasets.walks(rows, 128, 0) * 50).astype(float))


def _fetching(name: str, X: Any) -> Result:
    with database(X, f"dtype='{X.dtype}'") as con:
        first = timed(lambda: con.arrays("t"))
        assert np.array_equal(con.arrays("t")[1], X)
        ours, copy = timed(lambda: con.arrays("t"), 9), timed(X.copy, 9)
    return Result(f"arrays: {name}", ours, "numpy's copy", copy, f"first call {first.value * 1e3:.0f} ms")


def _models(bench: Bench) -> Iterator[Result]:
    X = datasets.walks(bench.scaled(10_000), 128, 0)
    with database(X[:1000]) as con:
        for kind, verb, options in ("kshape", "predict", "k=8"), ("grail", "embed", "landmarks=50"):
            con.execute(f"CREATE VIRTUAL TABLE {kind}_model USING {kind}(t, {options})")
            yield _batch_call(con, kind, verb, X)


def _batch_call(con: Any, kind: str, verb: str, X: Any) -> Result:
    sql = f"SELECT {kind}_{verb}('{kind}_model', ?)"
    ours = timed(lambda: getattr(con, verb)(f"{kind}_model", X), 3)
    each = timed(lambda: [con.execute(sql, [series]).fetchone() for series in X])
    return Result(f"con.{verb} of {len(X):,} × 128", ours, "SQL for each", each)


def _view(bench: Bench) -> Iterator[Result]:
    rows = bench.scaled(300_000)
    with database(datasets.walks(rows, 8, 0), "label TEXT", label=np.arange(rows) % 10) as con:
        con.executescript(
            "CREATE TABLE plain(id INTEGER PRIMARY KEY, label); INSERT INTO plain SELECT id, label FROM t"
        )
        with closing(sqlite3.connect(con.execute("PRAGMA database_list").fetchone()[2])) as db:
            view, plain = (
                timed(
                    lambda table=table: db.execute(
                        f"SELECT label, count(*) FROM {table} GROUP BY 1"
                    ).fetchall(),
                    5,
                )
                for table in ("tsdb_view_t", "plain")
            )
    yield Result(f"GROUP BY over the view of {rows:,} rows", view, "a plain table", plain)


def _estimators(bench: Bench) -> Iterator[Result]:
    from tslearn import clustering, neighbors

    from tsdb.integrations import sklearn as ours

    X = datasets.walks(max(bench.scaled(200), 20), 128, 0).astype(float)
    X = ((X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True))[:, :, None]
    rounds = {"n_clusters": 4, "max_iter": 10, "random_state": 0}
    dtw = {"metric": "dtw", "metric_params": {"sakoe_chiba_radius": 12}, "n_jobs": THREADS}
    for module, name, options in (
        (clustering, "KShape", rounds),
        (clustering, "TimeSeriesKMeans", rounds | dtw),
        (neighbors, "KNeighborsTimeSeriesRegressor", dtw),
    ):
        models = [getattr(library, name)(**options) for library in (ours, module)]
        for model in models:  # Both compile.
            model.fit(X[:20], X[:20, 0, 0]).predict(X[:2])
        mine, theirs = (
            timed(lambda model=model: model.fit(X, X[:, 0, 0]).predict(X[:50]), 2) for model in models
        )
        note = " against ".join(f"{model.inertia_:.3g}" for model in models if hasattr(model, "inertia_"))
        yield Result(f"{name}, {len(X)} × 128", mine, "tslearn", theirs, note and f"inertia {note}")


def cases(bench: Bench) -> Iterator[Result]:
    for name, group in ("arrays", _arrays), ("models", _models), ("view", _view):
        if bench.wants(name):
            yield from group(bench)
    if bench.wants("estimators", "tslearn"):
        yield from _estimators(bench)
