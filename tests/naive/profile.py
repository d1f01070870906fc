"""Discords, motifs and outlying rows, from the distance of every pair."""

import numpy as np

from tests.naive import dtw


def every_pair(rows, size, band, prepare, since=0, until=None, min_deviation=0):
    """The (id, start) of each window of a dict of series, and the distances of those that are neighbours."""
    places = [
        (row, start)
        for row in sorted(rows)
        for start in range(since, len(rows[row][:until]) - size + 1)
        if dtw.shaped(rows[row][start : start + size]).std(axis=0).max() >= min_deviation
    ]
    windows = np.array([dtw.shaped(prepare(rows[row][start : start + size])) for row, start in places])
    distances = np.full((len(places), len(places)), np.inf)
    ids, starts = np.reshape(places, (-1, 2)).T
    for at, (row, start) in enumerate(places):
        later = (ids > row) | (ids == row) & (starts >= start + size)
        distances[at, later] = distances[later, at] = dtw.dtw_many(windows[at], windows[later], band)
    return places, distances


def _overlap(one, other, size):
    return one[0] == other[0] and abs(one[1] - other[1]) < size


def discords(places, distances, size, normal_until=None, k=None):
    """The first `k` (id, start, distance, neighbour's id, neighbour's start), worst first."""
    if normal_until is not None:
        starts = np.array([start for _, start in places])
        counted = (starts >= normal_until)[:, None] & (starts + size <= normal_until)
        distances = np.where(counted, distances, np.inf)
    found = []
    for at in sorted(range(len(places)), key=lambda at: -distances[at].min()):
        if len(found) == k:
            break
        nearest = distances[at].argmin()
        if distances[at, nearest] < np.inf and not any(_overlap(places[at], given, size) for given in found):
            found.append((*places[at], distances[at, nearest], *places[nearest]))
    return found


def motifs(places, distances, size, rows, k=None):
    """The first `k` motifs, in the same form, best first."""
    free = np.array([np.ptp(rows[row][start : start + size], axis=0).any() for row, start in places], bool)
    found = []
    while (
        len(found) != k
        and (left := np.where(free[:, None] & free, distances, np.inf)).min(initial=np.inf) < np.inf
    ):
        one, other = divmod(left.argmin(), len(places))
        found.append((*places[one], distances[one, other], *places[other]))
        for end in one, other:
            free &= [not _overlap(place, places[end], size) for place in places]
    return found


def outliers(rows, band, neighbors, normal=None):
    """Every (id, score) of a dict of series as they are compared, highest first."""
    scores = []
    for row, series in rows.items():
        others = [rows[other] for other in rows if other != row and (normal is None or other in normal)]
        if len(others) >= neighbors:
            scores.append((row, np.sort(dtw.distances(series, others, band))[neighbors - 1]))
    return sorted(scores, key=lambda scored: (-scored[1], scored[0]))
