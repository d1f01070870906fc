"""How well the angle-based methods and dtw_outliers find outliers, and dtw_discords anomalies.

    python -m tools.outlier_quality pyod FOLDER      PyOD's published ROC figures, under its protocol
    python -m tools.outlier_quality methods FOLDER   every method's ROC and time
    python -m tools.outlier_quality pruning FOLDER   the share of rows that an exact top 10 never scores
    python -m tools.outlier_quality faults DATA      rows of other classes among those of a UCR set's largest
    python -m tools.outlier_quality anomalies DATA   the UCR Anomaly Archive's, with no length given
    python -m tools.outlier_quality gaussians        precision and recall against LOF
    python -m tools.outlier_quality voa              the VOA estimators' agreement with exact VOA

FOLDER holds ODDS sets as .mat files, and PyOD's table as pyod_published_roc.csv.
DATA is the folder of public data that tools/datasets.py describes.
Needs scipy and scikit-learn.
"""

import argparse
import csv
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import StandardScaler

import tsdb
from tools import datasets
from tools.speed.harness import database
from tsdb.mining.outliers.exact import Scorer, lowest_scores
from tsdb.mining.outliers.limits import bounds_are_cheap
from tsdb.runner import Runner

Array = NDArray[Any]

METHODS = ("exact", "knn", "voa", "fastvoa", "sampled")
PLANTED = 10
ROC_TOLERANCE = 0.005
LEAST_USUAL = 100
VOA_ROWS = 2000  # Exact VOA is cubic, so it gets a sample of any larger set.


def timed_scores(
    con: tsdb.Connection, function: str = "abod_outliers", **arguments: Any
) -> tuple[Array, float]:
    """Every row's score in id order, lowest for an outlier, and the seconds taken."""
    where = " AND ".join(f"{name} = :{name}" for name in arguments)
    start = time.perf_counter()
    rows = con.execute(f"SELECT score FROM {function}(NULL) WHERE {where} ORDER BY id", arguments).fetchall()
    return np.array(rows)[:, 0] * (-1 if function == "dtw_outliers" else 1), time.perf_counter() - start


def warm_up() -> None:
    for dimensions in 4, 40:
        with database(np.random.default_rng(0).normal(size=(100, dimensions))) as con:
            for method in METHODS:
                timed_scores(con, method=method)
            timed_scores(con, "dtw_outliers", band=0)


def labelled_sets(folder: Path, names: list[str]) -> Iterator[tuple[str, Array, Array]]:
    for name in names or sorted(path.stem for path in folder.glob("*.mat")):
        contents = loadmat(folder / f"{name}.mat")
        yield name, contents["X"].astype(np.float64), contents["y"].ravel()


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def pyod(folder: Path, names: list[str]) -> None:
    """Ten 60/40 splits; the test part is scored against its 5 nearest training rows, unweighted."""
    with open(folder / "pyod_published_roc.csv", newline="") as file:
        published = {row["Data"]: float(row["ABOD"]) for row in csv.DictReader(file)}
    show("Set", "Published", "tsdb")
    worst = 0.0
    for name, rows, labels in labelled_sets(folder, names):
        areas = []
        for seed in range(10):
            train, test, _, truth = train_test_split(rows, labels, test_size=0.4, random_state=seed)
            scaler = StandardScaler().fit(train)
            with database(scaler.transform(train)) as con:
                con.execute("CREATE VIRTUAL TABLE test USING tsdb(label)")
                con.insert("test", scaler.transform(test))
                query = """SELECT -abof_score(series, 't', (SELECT json_group_array(id) FROM t), 5, false)
                           FROM test ORDER BY id"""
                areas.append(roc_auc_score(truth, con.execute(query).fetchall()))
        worst = max(worst, abs(np.mean(areas) - published[name]))
        show(name, f"{published[name]:.4f}", f"{np.mean(areas):.4f}")
    print(f"largest difference: {worst:.4f}")
    sys.exit(int(worst > ROC_TOLERANCE))


def methods(folder: Path, names: list[str]) -> None:
    """The area under the ROC curve and the milliseconds taken; † marks a sample of the rows."""
    warm_up()
    show("Set", "Size", *METHODS, "dtw_outliers")
    for name, rows, labels in labelled_sets(folder, names):
        cells, shuffled = [], np.random.default_rng(0).permutation(len(rows))
        with database(StandardScaler().fit_transform(rows)) as con:
            for method in METHODS:
                chosen = np.sort(shuffled[: VOA_ROWS if method == "voa" else None])
                scores, seconds = timed_scores(con, method=method, among=tsdb.ids(chosen + 1))
                mark = " †" if len(chosen) < len(rows) else ""
                cells.append(f"{roc_auc_score(labels[chosen], -scores):.3f} ({seconds * 1000:,.0f}){mark}")
            scores, seconds = timed_scores(con, "dtw_outliers", band=0)
            cells.append(f"{roc_auc_score(labels, -scores):.3f} ({seconds * 1000:,.0f})")
        show(name, "{:,} × {}".format(*rows.shape), *cells)


def pruning(folder: Path, names: list[str]) -> None:
    show("Set", "Pruned", "Filter used")
    noise = np.random.default_rng(0).normal(size=(2000, 100))
    sets = [(name, StandardScaler().fit_transform(rows)) for name, rows, _ in labelled_sets(folder, names)]
    for name, rows in [*sets, ("Gaussian", noise), ("random walks", noise.cumsum(axis=1))]:
        scores = lowest_scores(Scorer(np.ascontiguousarray(rows), True, Runner()), np.arange(len(rows)), 10)
        show(name, f"{np.isinf(scores).mean():.0%}", "yes" if bounds_are_cheap(*rows.shape) else "no")


def faults(folder: Path, names: list[str]) -> None:
    """The largest class is normal, and a twentieth as many faults come from the next largest.

    Each cell is the area under the ROC curve. `normal` is half of the normal rows; the others are scored.
    """
    show("Set", "Rows", "Faults", "exact", "knn", "dtw_outliers", "with normal")
    areas = []
    for name in names or datasets.ucr_names(folder):
        rows, labels = map(np.concatenate, zip(*datasets.split(folder, name)))
        classes, counts = np.unique(labels, return_counts=True)
        usual, other = (rows[labels == label] for label in classes[np.argsort(-counts, kind="stable")[:2]])
        if len(usual) < LEAST_USUAL:
            continue
        rows = np.concatenate([usual, other[: len(usual) // 20]])
        numbers = np.arange(len(rows))
        faulty = numbers >= len(usual)
        known = ~faulty & (numbers % 2 == 0)
        with database(rows, "normalize=zscore, band='10%'") as con:
            scores = [timed_scores(con, method=method)[0] for method in ("exact", "knn")]
            scores.append(timed_scores(con, "dtw_outliers", neighbors=5)[0])
            scores.append(timed_scores(con, "dtw_outliers", normal=tsdb.ids(numbers[known] + 1))[0])
        areas.append([roc_auc_score(faulty[~known], -score[~known]) for score in scores])
        show(name, f"{len(rows):,}", faulty.sum(), *(f"{area:.3f}" for area in areas[-1]))
    show("Mean", "", "", *(f"{area:.3f}" for area in np.mean(areas, axis=0)))


def anomalies(folder: Path, names: list[str], definition: str) -> None:
    """A hit is a first discord whose middle is within 100 points of the labelled range."""
    with open(folder / "anomaly" / "ucr_anomaly.csv", newline="") as file:
        labels = [label for label in csv.DictReader(file) if not names or label["key"] in names]
    series, hits, seconds = np.load(folder / "anomaly" / "ucr_anomaly.npz"), 0, []
    for label in labels:
        with database([series[label["key"]]], definition) as con:
            start, sql = (
                time.perf_counter(),
                "SELECT (start + stop) / 2 FROM dtw_discords WHERE normal_until = ?",
            )
            (middle,) = con.execute(sql, [int(label["train_end"])]).fetchone()
            seconds.append(time.perf_counter() - start)
        hits += int(label["anomaly_start"]) - 100 <= middle <= int(label["anomaly_end"]) + 100
    print(f"{hits} of {len(labels)} found, in {np.mean(seconds):.1f} s each and {max(seconds):.1f} s at most")


def five_gaussians(count: int, dimensions: int, seed: int, box: str = "rows") -> Array:
    """Clusters of random means and spreads, then PLANTED rows uniform in the box of the rows or means."""
    generator = np.random.default_rng(seed)
    means, spreads = generator.uniform(size=(5, dimensions)), generator.uniform(0.05, 0.25, size=(5, 1))
    cluster = np.arange(count - PLANTED) % 5
    inliers = generator.normal(means[cluster], spreads[cluster])
    low, high = (inliers.min(axis=0), inliers.max(axis=0)) if box == "rows" else (0, 1)
    return np.vstack([inliers, generator.uniform(low, high, size=(PLANTED, dimensions))])


def gaussians() -> None:
    """Means of five sets: precision at the recalls 50% and 100%, and recall in the first ten."""
    show("Box", "Size", "LOF", *METHODS, "dtw_outliers")
    for box, count, dimensions in itertools.product(("rows", "means"), [1000], (25, 50, 100)):
        results = []
        for seed in range(5):
            rows = five_gaussians(count, dimensions, seed, box)
            scores = [LocalOutlierFactor(20).fit(rows).negative_outlier_factor_]
            with database(rows) as con:
                scores += [timed_scores(con, method=method, neighbors=100)[0] for method in METHODS]
                scores.append(timed_scores(con, "dtw_outliers", band=0)[0])
            places = np.array([np.flatnonzero(np.argsort(s) >= count - PLANTED) + 1 for s in scores])
            results.append([5 / places[:, 4], PLANTED / places[:, -1], (places <= PLANTED).mean(axis=1)])
        cells = (" / ".join(f"{value:.2f}" for value in cell) for cell in np.mean(results, axis=0).T)
        show(box, f"{count:,} × {dimensions}", *cells)


def voa() -> None:
    """Means of three sets of 2,000 × 50: Spearman correlation, the exact top ten found, and time."""
    warm_up()
    settings: list[dict[str, Any]] = [{"method": "voa"}]
    settings += [{"method": "fastvoa", "s1": s1} for s1 in (32, 320, 3200)]
    settings += [{"method": "sampled", "pairs": pairs} for pairs in (100, 1000, 10_000)]
    results = []
    for seed in range(3):
        noise = np.random.default_rng(100 + seed).normal(size=(2000, 50))  # Not FastVOA's own directions.
        for rows in five_gaussians(2000, 50, seed), noise:
            with database(rows) as con:
                runs = [timed_scores(con, seed=seed, **arguments) for arguments in settings]
            exact = runs[0][0]
            for scores, seconds in runs:
                found = np.intersect1d(np.argsort(scores)[:10], np.argsort(exact)[:10])
                results.append([spearmanr(scores, exact).statistic, len(found), seconds])
    show("Setting", "Five Gaussians", "One Gaussian", "ms")
    for arguments, five, one in zip(settings, *np.reshape(results, (3, 2, -1, 3)).mean(axis=0)):
        name = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        show(name, *(f"{cell[0]:.2f} ({cell[1]:.1f})" for cell in (five, one)), f"{five[2] * 1000:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for experiment in pyod, methods, pruning, faults, anomalies, gaussians, voa:
        command = commands.add_parser(experiment.__name__)
        command.set_defaults(run=experiment)
        if experiment is anomalies:
            command.add_argument("--definition", default="", help="of the collection")
        if experiment not in (gaussians, voa):
            command.add_argument("folder", type=Path)
            command.add_argument("names", nargs="*", help="the sets to use; all if none is named")
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)


if __name__ == "__main__":
    main()
