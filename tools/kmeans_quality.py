"""The adjusted Rand index of dtw_kmeans on UCR sets, through SQL, beside tslearn's TimeSeriesKMeans.

    python -m tools.kmeans_quality DATA [--keep FILE]

Train and test are merged and z-normalised, k is the true one, there is no band, and all else is each
library's default. tslearn is slow, so it gets the smallest sets and fewer seeds, and FILE keeps its results.
"""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

import tsdb
from tools.datasets import split, standardized, ucr_names

SEEDS, PEERS_SEEDS = 10, 3
MOST_CELLS = 16_000_000  # Rows times length squared, in a set that tslearn gets.


def ours(series: Any, k: int, seed: int, options: str = "") -> Any:
    with closing(tsdb.connect(":memory:", autocommit=True, threads=1)) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(normalize='zscore')")
        con.insert("t", series)
        con.execute(f"CREATE VIRTUAL TABLE m USING dtw_kmeans(t, k={k}, seed={seed}{options})")
        return [cluster for (cluster,) in con.execute("SELECT cluster FROM m ORDER BY id")]


def theirs(series: Any, k: int, seed: int) -> Any:
    from tslearn.clustering import TimeSeriesKMeans

    return TimeSeriesKMeans(k, metric="dtw", random_state=seed).fit_predict(standardized(series)[..., None])


def scored(
    cluster: Callable[[Any, int, int], Any], series: Any, labels: Any, seeds: int = SEEDS
) -> list[float]:
    """The mean index, and the mean seconds of processor time."""
    start, k = time.process_time(), len(set(labels))
    scores = [adjusted_rand_score(labels, cluster(series, k, seed)) for seed in range(seeds)]
    return [float(np.mean(scores)), (time.process_time() - start) / seeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    keep = arguments.keep
    kept = json.loads(keep.read_text()) if keep and keep.exists() else {}

    print("| Set | tslearn | Seconds | `n_init=1` | Default | Seconds |\n" + "|---" * 6 + "|")
    table = []
    for name in ucr_names(arguments.data):
        series, labels = map(np.concatenate, zip(*split(arguments.data, name)))
        if series.size * series.shape[1] > MOST_CELLS:
            continue
        if name not in kept:
            kept[name] = scored(theirs, series, labels, PEERS_SEEDS)
            if keep:
                keep.write_text(json.dumps(kept))
        single, _ = scored(partial(ours, options=", n_init=1"), series, labels)
        table.append([*kept[name], single, *scored(ours, series, labels)])
        print(f"| {name} |", *(f"{figure:.3f} |" for figure in table[-1]), flush=True)
    print(f"| **Mean of {len(table)}** |", *(f"**{figure:.3f}** |" for figure in np.mean(table, axis=0)))


if __name__ == "__main__":
    main()
