"""What SQL adds to a search: MATCH, filters and joins, scalar distances, stopping, and time ranges."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tsdb
from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each

WALKS = "dtype='float32', normalize='zscore', band=25"
STOP_WITHIN = 0.1

_KNN = "SELECT id, distance FROM dtw_knn(:q, 10)"
_MATCH = "SELECT t.id, match_distance FROM t {} WHERE series MATCH :q {} ORDER BY match_distance LIMIT 10"
_AMONG = _KNN + " WHERE among = (SELECT json_group_array(id) FROM t WHERE patient = 7)"
_RECIPE = Path(__file__).parents[2] / "sql" / "best_per_label.sql"


def cases(bench: Bench) -> Iterator[Result]:
    if wanted := [group for name, group in (("MATCH", _match), ("stop", _stop_rows)) if bench.wants(name)]:
        count = bench.scaled(1 << 20)
        rows, patients = datasets.walks(count, dtype=np.float32), np.arange(count) % 1000
        with database(rows, f"patient INTEGER INDEXED, {WALKS}", patient=patients) as con:
            del rows
            for group in wanted:
                yield from group(con)
    if bench.wants("filter"):
        yield from _filters(bench)
    if bench.wants("stop"):
        yield from _stop_recordings(bench)
    if bench.wants("scalar", "dtaidistance"):
        yield from _scalar(bench)
    if bench.wants("row"):
        yield from _row_costs(bench)
    if bench.wants("time"):
        yield from _time(bench)


def _match(con: tsdb.Connection) -> Iterator[Result]:
    queries = datasets.walks(20, seed=1)
    with con:
        con.execute("CREATE TABLE patients(id INTEGER PRIMARY KEY, age INTEGER)")
        con.executemany("INSERT INTO patients VALUES (?, ?)", [(row, row % 100) for row in range(1000)])

    def run(sql: str) -> tuple[Measure, list[Any]]:
        answers = [con.execute(sql, {"q": query}).fetchall() for query in queries]
        return timed_each(lambda query: con.execute(sql, {"q": query}).fetchall(), queries, 2), answers

    join = "JOIN patients ON patients.id = patient"
    (knn, nearest), (among, filtered) = run(_KNN), run(_AMONG)
    for name, sql, expected in (
        ("MATCH, LIMIT 10", _MATCH.format("", ""), nearest),
        ("MATCH and a join", _MATCH.format(join, ""), nearest),
        ("MATCH and a join that keeps 1 row in 10", _MATCH.format(join, "AND age < 10"), None),
        (
            "MATCH and an INDEXED filter that keeps 1 row in 1,000",
            _MATCH.format("", "AND patient = 7"),
            filtered,
        ),
    ):
        ours, answers = run(sql)
        assert expected in (None, answers), name
        yield Result(name, ours, "dtw_knn, unfiltered", knn)
    yield Result("dtw_knn among 1 row in 1,000", among, "dtw_knn, unfiltered", knn)


def _filters(bench: Bench) -> Iterator[Result]:
    """Each query's patient has its nearest rows. `patient` and `label` are indexed, and `plain` is not."""
    count, rng = bench.scaled(1 << 20), np.random.default_rng(2)
    rows, queries = datasets.walks(count, dtype=np.float32, seed=2), datasets.walks(13, seed=3)
    patients, order = rng.integers(100, 1100, count), rng.permutation(count)
    sizes = [bench.scaled(10_000)] * 12 + [bench.scaled(100_000)]
    for patient, own in enumerate(np.split(order, np.cumsum(sizes))[:-1]):
        rows[own], patients[own] = queries[patient] + rng.normal(0, 0.2, (len(own), 256)), patient
    labels = rng.choice(list("NVSFQ"), count, p=[0.9, 0.06, 0.03, 0.005, 0.005]).tolist()
    own = [{"q": query, "p": patient} for patient, query in enumerate(queries)]
    others = [
        {
            "query": query,
            "q": query,
            "p": 100 + 20 * at,
            "ids": tsdb.ids(rng.permutation(count)[: count // 2]),
        }
        for at, query in enumerate(datasets.walks(12, seed=4))
    ]
    listed = ", ".join(f":p + {at}" for at in range(13))
    statements = [
        *(
            (name.format(column), _MATCH.format("", f"AND {column} {condition}"), parameters)
            for column in ("patient", "plain")
            for name, condition, parameters in (
                (f"{{}} <> one with the nearest {sizes[0]:,}", "<> :p", own[:-1]),
                (f"{{}} <> one with the nearest {sizes[-1]:,}", "<> :p", own[-1:] * 3),
                ("{} IN, 1 row in 100", f"IN ({listed})", others),
            )
        ),
        ("IN an empty subquery", _MATCH.format("", "AND patient IN (SELECT 1 WHERE 0)"), others),
        ("among half the rows", f"{_KNN} WHERE among = :ids", others),
        ("the best of each of 5 labels", _RECIPE.read_text().replace("beats", "t"), others),
    ]
    definition = f"patient INTEGER INDEXED, plain INTEGER, label TEXT INDEXED, {WALKS}"
    with database(rows, definition, patient=patients, plain=patients, label=labels) as writer:
        del rows
        tsdb.warm_up()
        path = writer.execute("PRAGMA database_list").fetchone()[2]
        for name, sql, parameters in statements:
            with closing(tsdb.connect(path, threads=THREADS)) as con:
                yield from _first_and_later(con, f"filter: {name}", sql, parameters)


def _first_and_later(con: tsdb.Connection, name: str, sql: str, parameters: list[Any]) -> Iterator[Result]:
    """No condition is repeated within a pass. The baseline's passes bring in the pages."""

    def run(text: str, some: list[Any]) -> Measure:
        return timed_each(lambda values: con.execute(text, values).fetchall(), some)

    k = 3 if "labels" in name else 10
    plain, peer = f"SELECT * FROM dtw_knn(:q, {k})", f"an unfiltered top {k}"
    baseline = min(run(plain, parameters) for _ in range(3))
    yield Result(f"{name}, a connection's first", run(sql, parameters[:1]), peer, baseline)
    yield Result(f"{name}, the next {len(parameters) - 1}", run(sql, parameters[1:]), peer, baseline)
    yield Result(f"{name}, again", min(run(sql, parameters) for _ in range(2)), peer, baseline)
    with con:
        con.execute("INSERT INTO t(series, patient, plain, label) VALUES (?, 99, 99, 'N')", [np.arange(256)])
    yield Result(f"{name}, the first after a write", run(sql, parameters[:1]), peer, baseline)


def _latency(con: tsdb.Connection, name: str, work: Callable[[], object]) -> Iterator[Result]:
    """The longest wait from interrupt() to the error, over several moments of the work."""
    waits, asked = [], []

    def stop() -> None:
        asked.append(time.perf_counter())
        con.interrupt()

    for delay in 0.01, 0.03, 0.1, 0.3, 1:
        asked.clear()
        (timer := threading.Timer(delay, stop)).start()
        with suppress(tsdb.OperationalError):
            work()
        ended = time.perf_counter()
        timer.cancel()
        timer.join()
        waits += [ended - moment for moment in asked if moment < ended]
    if waits:
        yield Result(
            f"stop: {name}", Measure(max(waits)), "the limit", Measure(STOP_WITHIN), f"worst of {len(waits)}"
        )


def _stop_each(con: tsdb.Connection, query: Any, statements: dict[str, str]) -> Iterator[Result]:
    def fetch(sql: str) -> None:
        con.execute(sql, {"q": query}).fetchall()

    for name, sql in statements.items():
        yield from _latency(con, name, partial(fetch, sql))


def _stop_rows(con: tsdb.Connection) -> Iterator[Result]:
    queries = datasets.noise(64)
    tsdb.warm_up()
    statements = {
        "dtw_knn": "SELECT * FROM dtw_knn(:q, 10, 't', 'full')",
        "dtw_knn, scanning": "SELECT * FROM dtw_knn(:q, 10, 't', 'full') WHERE strategy = 'scan'",
        "dtw_knn among every row": f"{_KNN} WHERE among = (SELECT json_group_array(id) FROM t)",
        "dtw_range of every row": "SELECT * FROM dtw_range(:q, 1e9, 't', 0)",
        "MATCH of every row": "SELECT id FROM t WHERE series MATCH :q AND patient >= 0 AND match_band = 0",
        "dtw_find in short rows": "SELECT * FROM dtw_find(ts_slice(:q, 0, 64), 10)",
        "dtw() of every row": "SELECT min(dtw(:q, series)) FROM t",
    }
    yield from _stop_each(con, queries[0], statements)
    yield from _latency(con, "con.knn", lambda: con.knn("t", queries, 10))


def _stop_recordings(bench: Bench) -> Iterator[Result]:
    tsdb.warm_up()
    with database(datasets.noise(2, bench.scaled(10_000_000)), "normalize='zscore', band='10%'") as con:
        statements = {
            "dtw_find": "SELECT * FROM dtw_find(ts_slice(:q, 0, 1024), 10)",
            "dtw_find of every window": "SELECT start FROM dtw_find('[1,2,4,3]') WHERE max_distance = 9",
            "dtw_find with a long query": "SELECT * FROM dtw_find(:q, 1)",
            "dtw_knn of recordings": "SELECT * FROM dtw_knn(:q, 1)",
            "dtw_path": "SELECT * FROM dtw_path(ts_slice(:q, 0, 20000), ts_slice(:q, 1, 20000))",
        }
        con.execute("SELECT * FROM dtw_path('[1]', '[1]')").fetchall()
        yield from _stop_each(con, datasets.noise(1, 50_000, seed=1)[0], statements)


def _scalar(bench: Bench) -> Iterator[Result]:
    for length, radius in (32, 3), (256, 25), (2048, 200):
        yield _scalar_case(
            datasets.walks(bench.scaled(80_000_000 // (length * (radius + 25))), length), radius
        )


def _scalar_case(rows: Any, radius: int) -> Result:
    from dtaidistance import dtw_cc  # The C function itself: dtw.distance_fast adds some microseconds.

    query = datasets.walks(1, rows.shape[1], seed=1)[0]
    with database(rows) as con:

        def ours() -> list[Any]:
            return con.execute("SELECT dtw(?, series, ?) FROM t", [query, radius]).fetchall()

        def theirs() -> list[Any]:
            return [dtw_cc.distance(query, row, window=radius + 1) for row in rows]

        np.testing.assert_allclose(np.ravel(ours()), theirs())
        name = f"scalar: dtw() of {len(rows):,} rows of {rows.shape[1]}, radius {radius}"
        return Result(name, timed(ours, 2), "a loop over dtaidistance, in memory", timed(theirs, 2))


def _row_costs(bench: Bench) -> Iterator[Result]:
    for length, count in (32, bench.scaled(100_000)), (256, bench.scaled(30_000)):
        walks = datasets.walks(count, length, seed=5)
        for kind, rows in ("wide", walks), ("narrow", walks.round(2)):
            with database(rows) as con:

                def each(expression: str, con: tsdb.Connection = con, rows: Any = rows) -> Measure:
                    sql = f"SELECT {expression} FROM t"
                    whole = timed(lambda: con.execute(sql, {"q": rows[0]}).fetchall(), 3)
                    return Measure(whole.value / len(rows))

                for call in "ts_length(series)", "dtw(:q, series, 3)", "dtw(:q, series)":
                    yield Result(f"row: {call}, {kind}, of {length}", each(call), "SELECT id", each("id"))


def _time(bench: Bench) -> Iterator[Result]:
    length = bench.scaled(10_000_000)
    starts, more = np.random.default_rng(0).integers(length - 1000, size=200), np.ones(60)
    with database(datasets.walks(1, length), "timed=true", first_time=0, step=1) as con:

        def cut(expression: str, start: int) -> Any:
            return con.execute(f"SELECT {expression} FROM t", [start, start + 1000]).fetchall()

        def append(_: object) -> None:
            with con:
                con.append("t", 1, more)

        def rewrite(_: object) -> None:
            with con:
                (series,) = con.execute("SELECT series FROM t").fetchone()
                con.execute("UPDATE t SET series = ?", [np.r_[series, more]])

        yield Result(
            f"time: ts_between, 1,000 of {length:,} points",
            timed_each(partial(cut, "ts_between('t', id, ?, ?)"), starts, 2),
            "ts_slice of the whole row",
            timed_each(partial(cut, "ts_slice(series, ?, ?)"), starts[:3]),
        )
        yield Result(
            f"time: con.append of 60 to {length:,} points, committed",
            timed_each(append, starts),
            "UPDATE of the whole row",
            timed_each(rewrite, starts[:3]),
        )
