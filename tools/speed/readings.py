"""Keeping timed collections current: top-ups and trims against what is stored, and a dirty load."""

import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tsdb
from tools.speed.files import run_duckdb, run_python
from tools.speed.harness import Bench, Measure, Result, timed, timed_each
from tsdb.clock import Times
from tsdb.sqltext import quote_text

START = 1_700_000_000
DAY = 86_400
MACHINES = 40


def cases(bench: Bench) -> Iterator[Result]:
    if bench.wants("top-up and trim"):
        yield from _against_size(10**6, bench.scaled(10**8))
    if bench.wants("many sensors"):
        yield _many_sensors(bench.scaled(1000))
    if bench.wants("a year"):
        yield _a_year()
    if bench.wants("dirty log"):
        with TemporaryDirectory() as folder:
            yield loading(write_log(Path(folder, "log.csv"), bench.scaled(13 * 10**6)))


class _Logger:
    """A reading every `step` seconds, give or take 8 ms. One in 5,000 is missing."""

    def __init__(self, step: int = 1) -> None:
        self._rng, self._step, self._done = np.random.default_rng(0), step, 0

    def read(self, count: int) -> tuple[Times, np.ndarray]:
        ticks = np.flatnonzero(self._rng.random(count) > 2e-4) + self._done
        self._done += count
        times = (START + ticks * self._step) * 1000 + self._rng.integers(-8, 9, len(ticks))
        return times.astype("datetime64[ms]"), self._rng.normal(size=len(ticks))


@contextmanager
def _plant() -> Iterator[tuple[tsdb.Connection, Path]]:
    with TemporaryDirectory() as folder, closing(tsdb.connect(Path(folder, "x.db"), autocommit=True)) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(sensor INTEGER, timed=true)")
        yield con, Path(folder)


def _against_size(small: int, large: int) -> Iterator[Result]:
    def measure(points: int) -> dict[str, Measure]:
        with _plant() as (con, _):
            logger, hours = _Logger(), itertools.count(START, 3600)
            for start in range(0, points, 10**7):
                con.add_readings("t", *logger.read(min(10**7, points - start)), sensor=1)
            return {
                f"top-up of {count:,} readings": timed_each(
                    lambda readings: con.add_readings("t", *readings, sensor=1),
                    [logger.read(count) for _ in range(20)],
                )
                for count in (60, DAY)
            } | {"trim of an hour": timed_each(lambda _: con.trim("t", next(hours)), range(20))}

    baseline = measure(small)
    for name, ours in measure(large).items():
        yield Result(f"{name}, {large:.0e} points stored", ours, f"With {small:.0e} stored", baseline[name])


def _many_sensors(count: int) -> Result:
    """A day of readings each minute for every sensor, after a month of them, in one transaction."""
    with _plant() as (con, folder), closing(sqlite3.connect(folder / "plain.db")) as plain:
        plain.execute("CREATE TABLE t(sensor, time, value, PRIMARY KEY(sensor, time)) WITHOUT ROWID")
        logger = _Logger(60)

        def add(times: Times, values: np.ndarray) -> None:
            with con:
                con.execute("BEGIN")
                for sensor in range(count):
                    con.add_readings("t", times, values, sensor=sensor)

        def insert() -> None:
            rows = list(zip(day[0].astype(np.int64).tolist(), day[1].tolist()))
            with plain:
                for sensor in range(count):
                    plain.executemany(f"INSERT OR IGNORE INTO t VALUES ({sensor}, ?, ?)", rows)

        add(*logger.read(30 * 1440))
        day = logger.read(1440)
        name = f"a day's top-up of {count:,} sensors"
        return Result(name, timed(lambda: add(*day)), "sqlite3 inserts it in an empty table", timed(insert))


def _a_year() -> Result:
    """Ten sensors read every 10 s, topped up daily and trimmed to 30 days."""
    with _plant() as (con, folder):
        logger, sizes = _Logger(10), []
        for day in range(365):
            readings = logger.read(DAY // 10)
            with con:
                con.execute("BEGIN")
                for sensor in range(10):
                    con.add_readings("t", *readings, sensor=sensor)
            con.trim("t", START + (day - 29) * DAY)
            sizes.append(Measure(sum(file.stat().st_size for file in folder.iterdir())))
    return Result(
        "the files after a year of top-ups and trims", sizes[-1], "After 60 days", sizes[59], unit="B"
    )


def write_log(path: Path, lines: int) -> Path:
    """Machines in Berlin's time, over the night its clocks go back, with jitter, holes and bad values."""
    seconds = f"n // {MACHINES} * 10"
    instant = (
        f"TIMESTAMPTZ '2024-10-20 00:00+00' + to_milliseconds({seconds} * 1000 + (hash(n) % 17)::INTEGER - 8)"
    )
    value = f"round(20 + 5 * sin({seconds} / 900 + n % {MACHINES}) + hash(n, 1) % 1000 / 1e3, 3)::VARCHAR"
    query = f"""SELECT strftime(timezone('Europe/Berlin', {instant}), '%Y-%m-%d %H:%M:%S.%g') AS time,
        printf('M%02d', n % {MACHINES}) AS machine,
        CASE hash(n, 2) % 4000 WHEN 0 THEN 'Bad' WHEN 1 THEN '-999' ELSE {value} END AS temp
        FROM range({lines}) AS lines(n) WHERE hash(n, 3) % 4000 > 0"""
    run_duckdb(f"COPY ({query}) TO {quote_text(str(path))}", path.parent)
    return path


def loading(path: Path) -> Result:
    flags = "--time time --value temp --by machine --timezone Europe/Berlin --missing Bad -999"
    rows = f"FROM read_csv({quote_text(str(path))}, nullstr = 'Bad') ORDER BY machine, time"
    with TemporaryDirectory(dir=path.parent) as folder:
        ours = run_python("-m", "tsdb", "load", f"{folder}/x.db", "t", str(path), *flags.split())
        note = f"{path.stat().st_size / 1e6:,.0f} MB file"
        theirs = run_duckdb(rows, Path(folder))
    return Result(
        "a dirty log in local time", ours, "DuckDB reads and sorts it, storing nothing", theirs, note
    )
