"""DBA, one cell at a time."""

import numpy as np

from tests.naive.dtw import allowed, shaped


def path(query, series, band):
    """A cheapest path. Ties prefer the diagonal, and then a step in the query."""
    total, before = {(-1, -1): 0.0}, {}
    for i, j in np.argwhere(allowed(len(query), len(series), band)).tolist():
        steps = (i - 1, j - 1), (i - 1, j), (i, j - 1)
        before[i, j] = min(steps, key=lambda cell: total.get(cell, np.inf))
        total[i, j] = total.get(before[i, j], np.inf) + sum((query[i] - series[j]) ** 2)
    cell = len(query) - 1, len(series) - 1
    while cell != (-1, -1):
        yield cell
        cell = before[cell]


def dba_step(centroid, members, band):
    centroid = shaped(centroid)
    met = [[] for _ in centroid]
    for member in map(shaped, members):
        for i, j in path(centroid, member, band):
            met[i].append(member[j])
    return np.array([np.mean(points, axis=0) for points in met])
