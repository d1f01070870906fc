"""What the checked-in databases hold. `python -m tests.format.contents` writes the one for a new format."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np

import tsdb
from tsdb.store.versions import FORMAT

FOLDER = Path(__file__).parent


def copy_of(version, path):
    for suffix in "", "-lmdb":
        shutil.copyfile(FOLDER / f"{version}.tsdb{suffix}", f"{path}{suffix}")


def walk(number, length, channels=1):
    """Whole-number arithmetic, so that every system makes the same values."""
    steps = np.arange(length * channels).reshape(length, channels) + 977 * number
    return (steps * steps * (2 * number + 31) // 64 % 17 - 8).cumsum(axis=0) / 8


# Each collection's definition, its rows in pages or chunks, and those that were added to the write buffer.
COLLECTIONS = {
    "plain": (
        "name TEXT UNIQUE, kind INTEGER INDEXED, length=24",
        [walk(n, 24) for n in range(300)],
        [walk(300, 24)],
    ),
    "shapes": (
        "dtype=float32, normalize=zscore, band=itakura",
        [walk(n, 32) for n in range(40)],
        [walk(40, 32)],
    ),
    "gestures": (
        "channels=3, normalize=shared, band='10%'",
        [walk(n, 16 + n % 5, 3) for n in range(40)],
        [walk(40, 19, 3)],
    ),
    "sensors": ("timed=true, dtype=float32, band=2", [walk(0, 34_000), walk(1, 50)], [walk(2, 40)]),
}
DELETED = 7
APPENDED = walk(3, 10)


def columns(collection, ids):
    if collection == "plain":
        return {"name": [f"row {row}" for row in ids], "kind": [row % 3 for row in ids]}
    return {"first_time": "2024-03-04 00:00:00", "step": 0.5} if collection == "sensors" else {}


def write(path):
    with closing(tsdb.connect(path, autocommit=True)) as con:
        for name, (definition, packed, _) in COLLECTIONS.items():
            con.execute(f"CREATE VIRTUAL TABLE {name} USING tsdb({definition})")
            con.insert(name, packed, **columns(name, range(1, len(packed) + 1)))
        con.execute("CREATE VIRTUAL TABLE clusters USING kshape(shapes, k=3)")
        con.execute("CREATE VIRTUAL TABLE vectors USING grail(shapes, landmarks=6, dims=4)")
        con.optimize()
        for name, (_, packed, buffered) in COLLECTIONS.items():
            con.insert(name, buffered, **columns(name, [len(packed) + 1]))
            con.execute(f"DELETE FROM {name} WHERE id = ?", [DELETED])
        con.append("sensors", 1, APPENDED)
        con.execute("CREATE TABLE fitted AS SELECT id, cluster, vector FROM clusters JOIN vectors USING (id)")


if __name__ == "__main__":
    if (target := FOLDER / f"{FORMAT}.tsdb").exists():
        raise SystemExit(f"{target} exists, and the database of a format never changes")
    write(target)
