"""Projection, clustering, sampling and classification on embedded series.

`read` yields blocks of (ids, vectors) afresh on each call, at least one of them not empty.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tsdb.errors import NotSupportedError
from tsdb.kernels.shapes.correlation import Floats
from tsdb.mining.nystrom import eigenpairs, with_fixed_signs
from tsdb.mining.population import Batch, Ids, Least, hashed
from tsdb.runner import Runner, poll_task

Read = Callable[[], Iterable[Batch]]

_TINY = 1e-12
_POOL = 20_000  # Rows from which a sample is drawn.
_COSTS = 1.0, 10.0, 100.0, 1000.0
_WORK_AT_ONCE = 10**7  # Classes times values: a few tenths of a second.
_FOLDS = 5
_VALIDATED_ROWS = 2000
_TRAINING_VALUES = 10**7  # The SVM needs some 32 bytes for each.


def principal_plane(read: Read) -> tuple[Ids, Floats]:
    """Kernel PCA: each row's first two principal components."""
    mean = _mean(read)
    axes = _leading_axes(read, lambda vectors: vectors - mean, 2)[1]
    plane = np.zeros((len(mean), 2))
    plane[:, : axes.shape[1]] = axes
    return _gathered(read, lambda vectors: (vectors - mean) @ plane)


def spectral_clusters(read: Read, k: int, seed: int, runner: Runner) -> tuple[Ids, Ids]:
    """Normalised spectral clustering under the affinity ZZ', which is never formed."""
    with _scikit_learn():
        from sklearn.cluster import KMeans

        mean = _mean(read)

        def by_degree(vectors: Floats) -> Floats:
            degrees = vectors @ mean
            return vectors / np.sqrt(np.where(degrees > _TINY, degrees, np.inf))[:, None]

        energies, axes = _leading_axes(read, by_degree, k)
        ids, points = _gathered(read, lambda vectors: by_degree(vectors) @ (axes / np.sqrt(energies)))
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), _TINY)
        if not points.size:
            return ids, np.zeros_like(ids)

        def fits() -> Iterator[Any]:
            for state in np.random.default_rng(seed).integers(2**32, size=10):
                runner.poll()
                yield KMeans(k, n_init=1, random_state=state).fit(points)

        return ids, min(fits(), key=lambda fit: round(fit.inertia_, 6)).labels_


def diverse_sample(
    read: Callable[[Ids], Iterable[Batch]], ids: Ids, count: int, seed: int, runner: Runner
) -> Ids:
    """`count` of the `ids`, from the determinantal point process on the leading eigenvectors of ZZ'.

    One draw holds at most as many rows as there are coordinates, so a larger sample joins draws
    from disjoint random parts.
    """
    if not 0 < count < len(ids):
        return ids[:count]
    ids = np.sort(Least(max(_POOL, 4 * count), hashed(ids, seed), ids, ids).ids)
    vectors = np.concatenate([vectors for _, vectors in read(ids)])
    rng = np.random.default_rng(seed)
    draws = math.ceil(count / vectors.shape[1])
    picks = []
    for draw, part in enumerate(np.array_split(rng.permutation(len(ids)), draws)):
        runner.poll()
        picks += part[_determinantal_draw(vectors[part], len(range(draw, count, draws)), rng)].tolist()
    return ids[picks]


def training_rows(classes: Ids, dims: int, seed: int) -> Ids:
    """The sorted positions to learn from: all that memory allows, and of each class the same share."""
    share = _TRAINING_VALUES / (dims * len(classes))
    order = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    ordered = classes[order]
    ranks = np.arange(len(order)) - ordered.searchsorted(ordered)
    return np.sort(order[ranks < share * np.bincount(classes)[ordered]])


def fit_classifier(vectors: Floats, classes: Ids, seed: int, runner: Runner) -> Callable[[Floats], Ids]:
    """A linear SVM, its cost chosen by cross-validation. Returns its prediction function."""
    with _scikit_learn():
        from sklearn.svm import LinearSVC

        # Centred and scaled as a whole, so that the same costs suit any gamma.
        mean = vectors.mean(axis=0)
        scale = max(math.sqrt(vectors.var(axis=0).sum()), _TINY)

        def fit(rows: Any, cost: float) -> Callable[[Floats], Ids]:
            """liblinear fits each class against the rest. A large fit is split there, so that it can stop."""
            points, known = (vectors[rows] - mean) / scale, np.unique(classes[rows])
            if len(known) == 1:
                return lambda new: np.full(len(new), known[0])
            machine = LinearSVC(C=cost, dual=False, tol=1e-3, random_state=0)
            if len(known) * points.size <= _WORK_AT_ONCE:
                machine.fit(points, classes[rows])
                return lambda new: machine.predict((new - mean) / scale)
            planes = np.empty((points.shape[1] + 1, len(known)))
            for plane, one in zip(planes.T, known):
                poll_task()
                machine.fit(points, classes[rows] == one)
                plane[:-1], plane[-1] = machine.coef_[0], machine.intercept_[0]
            return lambda new: known[((new - mean) / scale @ planes[:-1] + planes[-1]).argmax(axis=1)]

        tried = np.random.default_rng(seed).permutation(len(classes))[:_VALIDATED_ROWS]
        tried = tried[np.argsort(classes[tried], kind="stable")]  # So every fold gets its share of a class.
        folds = min(_FOLDS, len(tried))

        def hits(cost: float, fold: int) -> int:
            held, rest = tried[fold::folds], np.delete(tried, np.s_[fold::folds])
            return int((fit(rest, cost)(vectors[held]) == classes[held]).sum()) if len(rest) else 0

        best = max(_COSTS, key=lambda cost: sum(runner.map(functools.partial(hits, cost), range(folds))))
        return runner.call(functools.partial(fit, slice(None)), best)


@contextmanager
def _scikit_learn() -> Iterator[None]:
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise NotSupportedError("this needs scikit-learn: pip install 'sqlite-tsdb[sklearn]'") from None
    with warnings.catch_warnings():  # Its advice is about settings that our users cannot reach.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        yield


def _mean(read: Read) -> Floats:
    total: Any = 0.0
    count = 0
    for ids, vectors in read():
        total, count = total + vectors.sum(axis=0), count + len(ids)
    return total / count


def _leading_axes(read: Read, change: Callable[[Floats], Floats], most: int) -> tuple[Floats, Floats]:
    """The leading squared singular values and right singular vectors, less any that are only rounding."""
    gram: Any = sum(rows.T @ rows for rows in (change(vectors) for _, vectors in read()))
    energies, axes = eigenpairs(gram)
    usable = np.flatnonzero(energies > _TINY * max(energies[0], _TINY))[:most]
    return energies[usable], with_fixed_signs(axes[:, usable])


def _gathered(read: Read, change: Callable[[Floats], Floats]) -> tuple[Ids, Floats]:
    ids, results = zip(*((ids, change(vectors)) for ids, vectors in read()))
    return np.concatenate(ids), np.concatenate(results)


def _determinantal_draw(vectors: Floats, count: int, rng: np.random.Generator) -> list[int]:
    """Each pick is drawn by its squared distance from the span of those before it."""
    energies, axes = _leading_axes(lambda: [(np.arange(len(vectors)), vectors)], lambda same: same, count)
    rest = vectors @ (axes / np.sqrt(energies))
    picks: list[int] = []
    for _ in energies:
        weights = np.vecdot(rest, rest)
        weights[picks] = 0
        picks.append(int(rng.choice(len(rest), p=weights / weights.sum())))
        direction = rest[picks[-1]] / math.sqrt(weights[picks[-1]])
        rest -= np.outer(rest @ direction, direction)
    return picks + np.delete(np.arange(len(rest)), picks)[: count - len(picks)].tolist()
