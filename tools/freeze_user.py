"""Frozen in by freeze.py, to stand in for a user: it draws on docs/sketch.py's window and prints the matches.

Under EVERY_FEATURE it then loads every kernel, and uses one of each family.
"""

import importlib.util
import math
import os
import tempfile
import time
import tkinter as tk
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import tsdb

_QUERIES = (
    "SELECT id FROM dtw_knn(?1, 3, 'walks')",
    "SELECT id FROM sbd_knn(?1, 3, 'walks')",
    "SELECT id FROM dtw_find(ts_slice(?1, 0, 32), 3, 'walks')",
    "SELECT round(dtw(?1, ts_znorm(?1)), 6)",
)


def draw(window: Any) -> None:
    window._pad.wait_visibility()
    window._pad.event_generate("<ButtonPress-1>", x=10, y=110)
    for x in range(20, 700, 10):
        window._pad.event_generate("<B1-Motion>", x=x, y=110 + round(90 * math.sin(x / 100)))
    window._pad.event_generate("<ButtonRelease-1>")
    while window._search:
        window.update()
        time.sleep(0.005)
    status, results = str(window._status["text"]), window._results
    window_texts = [
        results.itemcget(item, "text") for item in results.find_all() if results.type(item) == "text"
    ]
    window.destroy()
    if not window_texts:
        raise SystemExit(status)
    print(window_texts[0])
    if "EVERY_FEATURE" in os.environ:
        use_every_feature()


def use_every_feature() -> None:
    from tsdb.kernels.precompile import compile_all

    compile_all()
    walks = np.random.default_rng(0).normal(size=(2000, 64)).cumsum(axis=1)
    with tempfile.TemporaryDirectory() as folder, closing(tsdb.connect(Path(folder, "walks.db"))) as con:
        if importlib.util.find_spec("tsdb.files"):
            np.savetxt(Path(folder, "walks.csv"), walks, delimiter=",")
            con.load("walks", Path(folder, "walks.csv"))
        else:
            con.execute("CREATE VIRTUAL TABLE walks USING tsdb(normalize='zscore')")
            con.insert("walks", walks)
        for query in _QUERIES:
            print(con.execute(query, [walks[7]]).fetchall())
        for kind in "kshape(walks, k=3)", "dtw_kmeans(walks, k=3, n_init=1)":
            con.execute(f"CREATE VIRTUAL TABLE model USING {kind}")
            print(con.execute("SELECT count(*) FROM model").fetchall())
            con.execute("DROP TABLE model")


tk.Tk.mainloop = draw
