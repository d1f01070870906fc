"""Angle-based scores by their definitions, over every pair."""

import numpy as np


def _offsets(point, rows):
    offsets = np.asarray(rows, np.longdouble) - np.asarray(point, np.longdouble)
    return offsets[offsets.any(axis=1)]


def _pairs(gram, weighted):
    """The value and weight of every ordered pair, with 0 weight on the diagonal."""
    squares = np.outer(gram.diagonal(), gram.diagonal())
    return gram / squares, (squares**-0.5 if weighted else 1) * (1 - np.eye(len(gram)))


def abof_from_gram(gram, weighted=True):
    unit = gram.diagonal().max()  # Or products would overflow where a long double is only a double.
    values, weights = _pairs(gram / unit, weighted)
    variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    return float(variance / unit / unit)


def abof(point, rows, weighted=True, neighbors=None):
    offsets = _offsets(point, rows)
    offsets = offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")[:neighbors]]
    return abof_from_gram(offsets @ offsets.T, weighted)


def all_abof(rows, weighted=True, neighbors=None):
    return np.array([abof(row, rows, weighted, neighbors) for row in rows])


def neighbor_bound(point, rows, weighted, neighbors=20):
    """Pairs of near rows exactly, and all the other pairs at their mean."""
    offsets = _offsets(point, rows)
    offsets = offsets[np.argsort((offsets**2).sum(axis=1))]
    values, weights = _pairs(offsets @ offsets.T, weighted)
    far = np.ones(values.shape, bool)
    far[:neighbors, :neighbors] = False
    values[far] = np.average(values[far], weights=weights[far])
    return float(np.average((values - np.average(values, weights=weights)) ** 2, weights=weights))


def angles_from_gram(gram):
    lengths = np.sqrt(gram.diagonal())
    return np.arccos(np.clip(gram / np.outer(lengths, lengths), -1, 1))[np.triu_indices(len(gram), 1)]


def angle_moments(rows):
    """Each row's mean angle and mean squared angle."""
    angles = [angles_from_gram(v @ v.T) for v in (_offsets(row, rows) for row in rows)]
    return np.array([(a.mean(), (a**2).mean()) for a in angles], float).T


def voa(rows):
    distinct = np.unique(rows, axis=0)
    return np.array(
        [angles_from_gram(v @ v.T).var() for v in (_offsets(row, distinct) for row in rows)], float
    )


def separation_norms(orders):
    """|P|² of each row, where P[a, b] counts the orders with a before it and b after it."""
    ranks = np.argsort(orders, axis=1)
    return np.array(
        [(((ranks < own[:, None]).T * 1.0 @ (ranks > own[:, None])) ** 2).sum() for own in ranks.T]
    )


def sink_grams(rows, gamma):
    """For each row, the inner products of the offsets to the other rows in SINK's feature space."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    sums = np.array([[np.exp(gamma * np.correlate(a, b, "full")).sum() for a in units] for b in units])
    kernel = sums / np.sqrt(np.outer(sums.diagonal(), sums.diagonal()))
    for own in kernel:
        others = own < 1 - 1e-12
        yield kernel[np.ix_(others, others)] - own[others] - own[others, None] + 1
