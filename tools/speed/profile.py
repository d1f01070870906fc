"""Discords and motifs against the Euclidean ones of pyscamp and DAMP, and outliers against searches."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each

LENGTH = 256
SOURCES = "ecg", "icu", "seismic", "walk"
_DEFINITION = "normalize=zscore, band='5%'"


def _series(bench: Bench, source: str, points: int) -> NDArray[np.float64]:
    if source == "walk":
        return np.array(datasets.walks(1, points)[0])
    assert bench.data
    return datasets.recording(bench.data, source)[:points]


def _noiseless(kind: str, points: int) -> NDArray[np.float64]:
    """Signals whose windows tie, exactly or but for rounding. Each has one glitch."""
    time = np.arange(points)
    series: NDArray[np.float64] = {
        "sine": np.sin(2 * np.pi * time / 100),
        "square wave": time // 40 % 2 * 1.0,
        "idle sensor": 20 + 0.1 * (np.random.default_rng(0).random(points) < 0.01),
    }[kind]
    series[2 * points // 3 :][:5] += 1
    return series


def _ours(series: NDArray[Any], function: str, band: int | str = "5%", repeats: int = 2) -> Measure:
    sql = f"SELECT * FROM {function}({LENGTH}, 3, 't', ?) WHERE until = ?"
    with database([series], _DEFINITION) as con:
        con.execute(sql, [band, 4 * LENGTH]).fetchall()
        return timed(lambda: con.execute(sql, [band, len(series)]).fetchall(), repeats)


@functools.cache
def _pyscamp(points: int) -> Measure:
    """It does the same work on any data, so it is timed once, on a walk."""
    import pyscamp

    return timed(lambda: pyscamp.selfjoin(datasets.walks(1, points)[0], LENGTH, threads=THREADS))


def _damp(series: NDArray[np.float64]) -> Measure:
    """It has one thread, and compares a window only with those before it."""
    from aeon.anomaly_detection.series.distance_based import DAMP

    detector = DAMP(LENGTH, n_discords=3)
    detector.fit_predict(series[: 16 * LENGTH])
    return timed(lambda: detector.fit_predict(series))


def _day(bench: Bench, points: int, name: str) -> Result:
    """No public recording here is so long. Each copy of the ECG has its own pace and noise."""
    assert bench.data
    generator, parts = np.random.default_rng(0), []
    leads = [datasets.recording(bench.data, lead) for lead in ("ecg", "ecg-v5")]
    while sum(map(len, parts)) < points:
        lead = leads[len(parts) % 2]
        part = np.interp(np.arange(0, len(lead), generator.uniform(0.85, 1.15)), np.arange(len(lead)), lead)
        parts.append(np.round(part + generator.normal(0, 1, len(part))))
    day = np.concatenate(parts)[:points]
    whole, tenth = (_ours(part, "dtw_discords", repeats=1) for part in (day, day[: points // 10]))
    return Result(name, whole, "10 × the time for a tenth", Measure(10 * tenth.value))


def _outliers(bench: Bench, source: str, count: int, name: str, shuffled: bool = True) -> Result:
    if source == "walk":
        rows = datasets.walks(count + 100, LENGTH, dtype=np.float32)
    else:
        windows = np.lib.stride_tricks.sliding_window_view(_series(bench, source, 2**31).astype("f4"), LENGTH)
        starts = np.random.default_rng(0).permutation(len(windows))[: count + 100]
        rows = windows[starts if shuffled else np.r_[starts[:100], np.sort(starts[100:])]]
    queries, rows = rows[:100], rows[100:]
    with database(rows, f"{_DEFINITION}, dtype=float32") as con:
        con.execute("SELECT * FROM dtw_outliers(1) WHERE among = '[1, 2, 3, 4, 5, 6, 7]'").fetchall()
        one = timed_each(lambda q: con.execute("SELECT * FROM dtw_knn(?, 5)", [q]).fetchall(), queries, 2)
        ours = timed(lambda: con.execute("SELECT * FROM dtw_outliers(100)").fetchall())
    note = f"{len(rows)} rows; as long as {ours.value / one.value:.0f} searches"
    return Result(name, ours, "3,000 searches", Measure(3000 * one.value), note)


def cases(bench: Bench) -> Iterator[Result]:
    for source in SOURCES:
        public, points = source != "walk", bench.scaled(2**19)
        if bench.wants(name := f"discords against pyscamp: {source}", "pyscamp", data=public):
            yield Result(
                name, _ours(_series(bench, source, points), "dtw_discords"), "pyscamp", _pyscamp(points)
            )
        if bench.wants(name := f"discords against DAMP: {source}", "aeon", data=public):
            series = _series(bench, source, points)
            yield Result(name, _ours(series, "dtw_discords"), "DAMP", _damp(series))
        for band in "5%", 0:
            if bench.wants(name := f"motifs at band {band}: {source}", "pyscamp", data=public):
                ours = _ours(_series(bench, source, points // 4), "dtw_motifs", band, 1)
                yield Result(name, ours, "pyscamp", _pyscamp(points // 4))
        if bench.wants(name := f"dtw_outliers: {source}", data=public):
            yield _outliers(bench, source, bench.scaled(2**20), name)
        if public and bench.wants(name := f"outliers of rows in order: {source}", data=True):
            yield _outliers(bench, source, bench.scaled(2**20), name, shuffled=False)
    for kind, function in itertools.product(("sine", "square wave", "idle sensor"), ("discords", "motifs")):
        if bench.wants(name := f"{function} among ties: {kind}", "pyscamp"):
            ours = _ours(_noiseless(kind, points := bench.scaled(2**17)), f"dtw_{function}", repeats=1)
            yield Result(name, ours, "pyscamp", _pyscamp(points))
    if bench.wants(name := "discords in a day of ECG", data=True):
        yield _day(bench, bench.scaled(2 * 10**7), name)
