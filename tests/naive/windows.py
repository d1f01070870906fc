"""dtw_find with all its arguments, as a loop over every window of every length."""

import math
from fractions import Fraction

import numpy as np

from tests.naive.dtw import dtw_many, shaped, znorm


def lengths(size, stretch):
    steps = [i for i in range(-30, 31) if Fraction(11, 10) ** abs(i) <= Fraction(str(stretch))]
    return sorted({round(size * 1.1**i) for i in steps} - {0})


def resample(series, length):
    if length == 1:
        return series.mean(axis=0, keepdims=True)
    wanted = np.linspace(0, len(series) - 1, length)
    return np.column_stack([np.interp(wanted, np.arange(len(series)), channel) for channel in series.T])


def is_alike(window, query, max_scale, max_shift):
    own, wanted = (window - window[0]).std(axis=0), (query - query[0]).std(axis=0)
    scaled = max_scale is None or ((own <= wanted * max_scale) & (wanted <= own * max_scale)).all()
    return scaled and (
        max_shift is None or (abs(window.mean(axis=0) - query.mean(axis=0)) <= max_shift).all()
    )


def windows(
    rows,
    query,
    band,
    mode,
    since=0,
    until=math.inf,
    stretch=1,
    max_scale=None,
    max_shift=None,
    normalize=znorm,
):
    """(distance, id, start, stop) of each window that counts."""
    query, found = shaped(query), []
    for length in lengths(len(query), stretch):
        places = [
            (row, start, start + length)
            for row, series in rows.items()
            for start in range(since, min(len(series), until) - length + 1)
            if is_alike(shaped(series[start : start + length]), query, max_scale, max_shift)
        ]
        if places:
            batch = np.array([shaped(normalize(rows[row][start:stop], mode)) for row, start, stop in places])
            scaled = band * length // len(query) if isinstance(band, int) else band
            distances = dtw_many(normalize(resample(query, length), mode), batch, scaled)
            found += [
                (d * math.sqrt(len(query) / length), *place) for d, place in zip(distances.tolist(), places)
            ]
    return found


def greedy(windows, overlap=0, k=None):
    taken, share = [], Fraction(str(overlap))
    for distance, row, start, stop in sorted(windows):
        if len(taken) == k:
            break
        if not any(
            row == other and min(stop, end) - max(start, begin) > share * min(stop - start, end - begin)
            for _, other, begin, end in taken
        ):
            taken.append((distance, row, start, stop))
    return taken
