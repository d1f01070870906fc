"""dtw_find through SQL on a database file: against wildboar's scaled_dtw, and against its easier cases."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tsdb
from tools import datasets
from tools.speed.harness import THREADS, Bench, Measure, Result, database, timed, timed_each
from tsdb.extension.functions.find import stretched_lengths
from tsdb.extension.functions.values import resample

Recording = NDArray[np.float64]

QUERIES = {128: 3, 256: 3, 1024: 1}  # By length. wildboar takes minutes over a long one.
_STEADY_ECGS = {"ecg-sddb": "109", "ecg-14157": "235"}  # Of the UCR Anomaly Archive, by their keys.
_ZSCORE = "normalize=zscore, band='10%'"
_REPEATS = 5


def _find(con: tsdb.Connection, query: Any, **arguments: Any) -> list[Any]:
    terms = " AND ".join(f"{name} = :{name}" for name in arguments)
    sql = f"SELECT start, stop, distance FROM dtw_find(:query) WHERE {terms}"
    return con.execute(sql, {"query": query, **arguments}).fetchall()


def _time(con: tsdb.Connection, queries: Any, **arguments: Any) -> Measure:
    return timed_each(lambda query: _find(con, query, **arguments), queries, _REPEATS)


def _parted(whole: Recording) -> list[Recording]:
    """What is searched, and the last tenth, from which queries are cut."""
    return np.split(whole, [len(whole) * 9 // 10])


def _queries(rest: Recording, length: int, count: int) -> list[Recording]:
    starts = np.random.default_rng(length).integers(len(rest) - length, size=100)
    return [query for at in starts if np.ptp(query := rest[at : at + length])][:count]


def _lengthened(recording: Recording, points: int) -> Recording:
    """It over and over, with noise of a fifth of its usual step so that no two copies tie."""
    noise = np.random.default_rng(0).normal(size=(points, *recording.shape[1:]))
    return np.resize(recording, noise.shape) + noise * np.abs(np.diff(recording, axis=0)).mean() / 5


def _rare_shapes(length: int) -> list[Recording]:
    """A wander, a sweep, a fast vibration and a knock, each with deviation 1."""
    times, swell = np.linspace(0, 1, length), np.hanning(length)
    shapes = [
        np.random.default_rng(1).normal(size=length).cumsum(),
        np.sin(2 * np.pi * (2 * times + 4 * times**2)) * swell,
        np.sin(2 * np.pi * times * length / 14) * swell,
        np.sin(40 * times) * np.exp(-12 * np.abs(times - 0.3)),
    ]
    return [(shape - shape.mean()) / shape.std() for shape in shapes]


def _planted(recording: Recording, shape: Recording, starts: Any, length: int) -> Recording:
    """A copy with the shape at these starts, warped by up to 2% and with noise."""
    result, rng, times = recording.copy(), np.random.default_rng(2), np.linspace(0, 1, length)
    for start in starts:
        warped = times + rng.uniform(-0.02, 0.02) * np.sin(2 * np.pi * times)
        event = np.interp(warped, np.linspace(0, 1, len(shape)), shape) + rng.normal(0, 0.08, length)
        result[start : start + length] = result[start] + event * recording[:100_000].std()
    return result


def _race(searched: Recording, rest: Recording, name: str, counts: dict[int, int]) -> Iterator[Result]:
    from wildboar.distance import pairwise_subsequence_distance

    with database([searched], _ZSCORE) as con:
        for length, count in counts.items():
            queries, theirs = _queries(rest, length, count), list[Any]()

            def wildboar(query: Any, answers: list[Any] = theirs) -> None:
                options = {"metric": "scaled_dtw", "metric_params": {"r": 0.1}}
                answers.append(pairwise_subsequence_distance(query, searched, **options))

            ours = [_find(con, query, k=1)[0][2] for query in queries]
            our_time, their_time = _time(con, queries, k=1), timed_each(wildboar, queries)
            note = f"{np.isclose(ours, theirs, rtol=1e-4).sum()}/{len(queries)} distances agree"
            yield Result(f"{name}, length {length}", our_time, "wildboar", their_time, note)


def _against_told(con: tsdb.Connection, queries: list[Recording], k: int, name: str) -> Result:
    answers = [_find(con, query, k=k) for query in queries]
    told = [(query, answer[-1][2]) for query, answer in zip(queries, answers)]
    assert answers == [_find(con, query, max_distance=distance)[:k] for query, distance in told]
    baseline = timed_each(lambda case: _find(con, case[0], max_distance=case[1]), told, _REPEATS)
    return Result(name, _time(con, queries, k=k), "told max_distance", baseline)


def _rare(recording: Recording, name: str, ks: tuple[int, ...] = (1, 3, 20)) -> Iterator[Result]:
    last = len(recording) - 300
    for k in ks:
        places = {"spread": np.linspace(last, last // 3, k).astype(int)}
        if k == 3:
            places["together at the end"] = last - 260 * np.arange(k)
        for where, starts in places.items():
            results = []
            for shape in _rare_shapes(256):
                with database([_planted(recording, shape, starts, 256)], _ZSCORE) as con:
                    results.append(_against_told(con, [shape], k, f"{name}, k = {k}, {where}"))
            worst = min(results, key=lambda result: result.ratio)
            yield worst._replace(note=f"the worst of {len(results)} shapes")


def _common(whole: Recording, points: int, name: str) -> Iterator[Result]:
    searched, rest = _parted(whole)
    channels = whole[0].size
    with database([_lengthened(searched, points)], f"{_ZSCORE}, channels={channels}") as con:
        for k in 1, 3, 20:
            yield _against_told(con, _queries(rest, 256, 3), k, f"{name}, k = {k}")


def _short_rows(recording: Recording, rest: Recording, name: str) -> Iterator[Result]:
    with database([recording], _ZSCORE) as one, database(recording.reshape(-1, 100), _ZSCORE) as many:
        for length in 24, 64:
            queries = _queries(rest, length, 3)
            yield Result(
                f"{name}, length {length}", _time(many, queries, k=3), "one row", _time(one, queries, k=3)
            )


def _recent(recording: Recording, rest: Recording, name: str) -> Result:
    queries = _queries(rest, 128, 20)
    with database([recording], _ZSCORE) as whole, database([recording[-600:]], _ZSCORE) as alone:
        ours = _time(whole, queries, k=1, since=len(recording) - 600)
        return Result(name, ours, "a row of 600", _time(alone, queries, k=1))


def _stretched(recording: Recording, name: str) -> Iterator[Result]:
    start = len(recording) * 3 // 4
    for shape, duration in zip(_rare_shapes(200), (1.4, 0.5, 2, 0.7)):
        length = round(len(shape) * duration)
        with database([_planted(recording, shape, [start], length)], _ZSCORE) as con:
            ((first, stop, _),) = _find(con, shape, k=1, stretch=2)
            each = [resample(shape[:, None], size) for size in stretched_lengths(len(shape), 2)]
            baseline = Measure(_time(con, each, k=1).value * len(each))
            note = f"found {first - start} to {stop - start}, for 0 to {length}"
            ours = _time(con, [shape], k=1, stretch=2)
            yield Result(f"{name}, duration {duration}", ours, "a search for each length", baseline, note)


def _cold(points: int, name: str) -> Result:
    """A walk in float32, so that nothing is stored narrow, with three events near its end."""
    shape, part = _rare_shapes(256)[1], min(points, 10**7)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bench.db")
        with closing(tsdb.connect(path, threads=THREADS)) as con:
            con.execute(f"CREATE VIRTUAL TABLE t USING tsdb({_ZSCORE}, dtype=float32)")
            for seed in range(points // part):
                walk = datasets.walks(1, part, seed, np.float32)[0]
                if seed == points // part - 1:
                    walk = _planted(walk, shape, part - np.arange(1, 4) * (part // 5), len(shape))
                con.append("t", 1, walk) if seed else con.insert("t", [walk])
                con.commit()
            _find(con, shape, k=3, until=10**6)  # Loads the kernels.

        def forget() -> None:
            for file in Path(folder).iterdir():
                with open(file, "rb") as opened:
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        def read() -> None:
            room = bytearray(1 << 20)
            for file in Path(folder).iterdir():
                with open(file, "rb", buffering=0) as opened:
                    while opened.readinto(room):
                        pass

        forget()
        with closing(tsdb.connect(path, threads=THREADS)) as con:
            cold, warm = (timed(lambda: _find(con, shape, k=3)) for _ in range(2))
        forget()
        return Result(name, cold, "reading the files", timed(read), f"{warm.value:.2g} s when warm")


def cases(bench: Bench) -> Iterator[Result]:
    def recording(source: str) -> Recording:
        assert bench.data
        if source in _STEADY_ECGS:
            return np.load(bench.data / "anomaly" / "ucr_anomaly.npz")[_STEADY_ECGS[source]].astype(float)
        return datasets.recording(bench.data, source)

    points = bench.scaled(5_600_000) // 100 * 100
    for source in datasets.RECORDINGS:
        if bench.wants(name := f"dtw_find: {source}", "wildboar", data=True):
            searched, rest = _parted(recording(source))
            yield from _race(searched[: bench.scaled(len(searched))], rest, name, QUERIES)
    for source in _STEADY_ECGS:
        if bench.wants(name := f"steady ECG: {source}", "wildboar", data=True):
            searched, rest = _parted(recording(source))
            yield from _race(_lengthened(searched, points // 2), rest, name, {128: 3, 256: 3, 512: 1})
    for source in "ecg", "seismic":
        if bench.wants(name := f"rare events: {source}", data=True):
            yield from _rare(_lengthened(recording(source), points), name)
        if bench.wants(name := f"common patterns: {source}", data=True):
            yield from _common(recording(source), points, name)
        if bench.wants(name := f"rows of 100 points: {source}", data=True):
            searched, rest = _parted(recording(source))
            yield from _short_rows(_lengthened(searched, 100 * bench.scaled(40_000)), rest, name)
        if bench.wants(name := f"stretch=2: {source}", data=True):
            yield from _stretched(_lengthened(recording(source), points // 2), name)
    if bench.wants(name := "common patterns: two leads", data=True):
        yield from _common(np.c_[recording("ecg"), recording("ecg-v5")], points, name)
    if bench.wants(name := "rare events: a day of ecg", data=True):
        yield from _rare(_lengthened(recording("ecg"), bench.scaled(360 * 86_400)), name, (3,))
    if bench.wants(name := f"the last 600 of {points} points", data=True):
        searched, rest = _parted(recording("ecg"))
        yield _recent(_lengthened(searched, points), rest, name)
    if bench.wants(name := f"a cold cache, {bench.scaled(10**8)} points") and hasattr(os, "posix_fadvise"):
        yield _cold(bench.scaled(10**8), name)
