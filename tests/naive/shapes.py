"""SBD, SINK and shape extraction, straight from their definitions."""

import numpy as np


def znorm(series):
    series = np.asarray(series, float).reshape(len(series), -1)
    flat = np.ptp(series, axis=0) == 0
    return np.where(flat, 0, (series - series.mean(0)) / np.where(flat, 1, series.std(0)))


def ncc(x, y):
    """Normalised cross-correlation at the lags -(m-1) to m-1."""
    x, y = znorm(x), znorm(y)
    total = sum(np.correlate(a, b, "full") for a, b in zip(x.T, y.T))
    return total / (np.linalg.norm(x) * np.linalg.norm(y) or 1)


def sbd(x, y):
    return 1 - ncc(x, y).max()


def shift(x, y):
    values = ncc(x, y)
    return int(np.argmax(values > values.max() - 1e-12)) - (len(x) - 1) if values.any() else 0


def shifted(y, lag):
    result = np.zeros_like(y)
    for i in range(len(y)):
        if 0 <= i - lag < len(y):
            result[i] = y[i - lag]
    return result


def sink(x, y, gamma):
    def total(a, b):
        return np.exp(gamma * ncc(a, b)).sum()

    return total(x, y) / np.sqrt(total(x, x) * total(y, y))


def extract(members, centroid):
    aligned = np.array([znorm(shifted(znorm(y), shift(centroid, y))) for y in members])
    channels = []
    for rows in aligned.transpose(2, 0, 1):
        vector = np.linalg.eigh(rows.T @ rows)[1][:, -1]
        channels.append(vector if (rows @ vector).sum() >= 0 else -vector)
    return znorm(np.transpose(channels))


def silhouette(series, labels):
    distances = np.array([[sbd(x, y) for y in series] for x in series])
    scores = []
    for i, label in enumerate(labels):
        mates = (labels == label) & (np.arange(len(labels)) != i)
        if not mates.any():
            scores.append(0)
            continue
        inside = distances[i, mates].mean()
        outside = min(distances[i, labels == other].mean() for other in set(labels) - {label})
        scores.append((outside - inside) / max(inside, outside))
    return np.mean(scores)


def families(rng, count, length=48, channels=1, noise=0.05):
    """Three unlike shapes, moved, scaled and blurred, and the family of each."""
    labels = np.arange(count) % 3
    time = np.linspace(-1, 1, length)[:, None] + rng.uniform(-0.15, 0.15, (count, 1, 1))
    time = time * (1 + 0.3 * np.arange(channels))
    shapes = [np.exp(-60 * time**2), np.sin(14 * time), np.sign(np.sin(5 * time))]
    series = np.choose(labels[:, None, None], shapes) + noise * rng.normal(size=time.shape)
    return series * rng.uniform(0.5, 20, (count, 1, 1)) + rng.normal(size=(count, 1, 1)), labels


def segment_means(series, width):
    count = len(series) // width
    return series[: count * width].reshape(count, width, -1).mean(axis=1)


def sbd_bounds(query, means, width, error=0):
    """The least SBD of rows of any level and scale that have these segment means, each to within an error."""
    query, theirs = znorm(query) / np.linalg.norm(znorm(query)), means - means.mean(1, keepdims=True)
    norms, best = np.linalg.norm(theirs, axis=1), 0
    for lag in range(1 - len(query), len(query)):
        moved = np.roll(query, lag, axis=0)
        moved[slice(0, lag) if lag >= 0 else slice(lag, None)] = 0
        ours = segment_means(moved, width)
        ours -= ours.mean(0)
        cosines = (ours * theirs).sum(1) / (np.linalg.norm(ours, axis=0) * norms + 1e-300)
        sines = np.sqrt(1 - cosines.clip(0, 1) ** 2) - error * np.sqrt(len(ours)) / norms
        lost = width * (ours**2).sum(0) * sines.clip(0) ** 2
        best = np.maximum(best, ((moved - moved.mean(0)) ** 2).sum() - lost.sum(1))
    return 1 - np.sqrt(best)
