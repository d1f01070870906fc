"""What the checked-in databases hold.

`python -m tests.format.contents` writes the newest format's, one of each kind. Until that format is released,
`--replace` writes them again.
"""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import apsw
import numpy as np

import tsdb
from tsdb.store.versions import FORMAT

FOLDER = Path(__file__).parent


def copy_of(version, path):
    for suffix in "", "-lmdb":
        if (file := FOLDER / f"{version}.tsdb{suffix}").exists():
            shutil.copyfile(file, f"{path}{suffix}")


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

# From format 2 on. It stores the pages above narrow and the chunks plain, and these the other way round.
THIRDS = [walk(n, 40) / 3 for n in range(60)] + [walk(60, 8200) * 8]
# Readings that are off their grid, and so have a ledger, and some a calendar month apart.
UNEVEN = np.datetime64("2024-03-04", "ms") + np.arange(50) * 10_000 + np.arange(50) ** 2 % 7 * 100
MONTHS = np.arange("2023-01", "2025-01", dtype="datetime64[M]").astype("datetime64[ms]")
READINGS = {"uneven": (UNEVEN, walk(4, 50)), "monthly": (MONTHS, walk(5, 24))}


def columns(collection, ids):
    if collection == "plain":
        return {"name": [f"row {row}" for row in ids], "kind": [row % 3 for row in ids]}
    return {"first_time": "2024-03-04 00:00:00", "step": 0.5} if collection == "sensors" else {}


def add_format_2(con):
    con.execute("CREATE VIRTUAL TABLE thirds USING tsdb()")
    con.insert("thirds", [*THIRDS[:-1], THIRDS[-1][:10]])
    con.append("thirds", len(THIRDS), THIRDS[-1][10:])
    con.add_column("thirds", "note TEXT INDEXED")
    con.execute("UPDATE thirds SET note = 'added' WHERE id = 2")
    con.execute("CREATE VIRTUAL TABLE meters USING tsdb(name TEXT, timed=true)")
    for name, (times, values) in READINGS.items():
        con.add_readings("meters", times, values, name=name)
    con.execute("CREATE VIRTUAL TABLE warped USING dtw_kmeans(gestures, k=2)")


def write(path, single_file):
    with closing(apsw.Connection(str(path))) as db:
        db.execute("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL").fetchall()  # For a small file.
    with closing(tsdb.connect(path, autocommit=True, single_file=single_file)) as con:
        for name, (definition, packed, _) in COLLECTIONS.items():
            con.execute(f"CREATE VIRTUAL TABLE {name} USING tsdb({definition})")
            con.insert(name, packed, **columns(name, range(1, len(packed) + 1)))
        con.execute("CREATE VIRTUAL TABLE clusters USING kshape(shapes, k=3)")
        con.execute("CREATE VIRTUAL TABLE vectors USING grail(shapes, landmarks=6, dims=4)")
        add_format_2(con)
        con.optimize()
        for name, (_, packed, buffered) in COLLECTIONS.items():
            con.insert(name, buffered, **columns(name, [len(packed) + 1]))
            con.execute(f"DELETE FROM {name} WHERE id = ?", [DELETED])
        con.append("sensors", 1, APPENDED)
        con.execute("CREATE TABLE fitted AS SELECT id, cluster, vector FROM clusters JOIN vectors USING (id)")
        con.execute("CREATE TABLE warped_fitted AS SELECT * FROM warped")


if __name__ == "__main__":
    existing = [*FOLDER.glob(f"{FORMAT}.tsdb*"), *FOLDER.glob(f"{FORMAT}-single.tsdb*")]
    if existing and sys.argv[1:] != ["--replace"]:
        raise SystemExit(f"{existing[0]} exists, and the database of a released format never changes")
    for file in existing:
        file.unlink()
    write(FOLDER / f"{FORMAT}.tsdb", single_file=False)
    write(FOLDER / f"{FORMAT}-single.tsdb", single_file=True)
