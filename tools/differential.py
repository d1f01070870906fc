"""dtw_knn, dtw_range, MATCH and dtw_find against naive scans of awkward data, for as long as one likes.

python -m tools.differential [--seconds 60] [--seed 1000]
"""

import argparse
import itertools
import tempfile
import time
from contextlib import closing
from pathlib import Path

import tsdb
from tests.search.differential import check_rows, check_windows

_LARGE_EVERY = 10  # Coprime with the tests' cycle, so that every kind of data has its turn.


def check(seed: int) -> None:
    """Most seeds run what the tests do. The rest have a deeper tree, longer rows and a recording."""
    trials = [(check_rows, {}), (check_windows, {})]
    if seed % _LARGE_EVERY == 0:
        trials = [
            (check_rows, {"count": 20_000}),
            (check_rows, {"lengths": (64, 130, 200)}),
            (check_windows, {"longest": 40_000}),
        ]
    for trial, sizes in trials:
        with tempfile.TemporaryDirectory() as folder, closing(tsdb.connect(Path(folder, "t.db"))) as con:
            trial(con, seed, **sizes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1000, help="the first seed")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    for seed in itertools.count(arguments.seed):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"Repeat this with --seed {seed} --seconds 0")
            raise
        if time.monotonic() >= deadline:
            break
    print(f"seeds {arguments.seed} to {seed} gave the naive answers")


if __name__ == "__main__":
    main()
