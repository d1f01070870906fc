"""Spans of rows, wherever the rows are kept, against slices of what was stored."""

import numpy as np
import pytest

import tsdb
from tsdb.dbapi.internal import find_collection
from tsdb.extension.functions.windows import chosen_spans
from tsdb.search import tapes
from tsdb.search.io_log import LogEntry


def read(con, among=None, since=None, until=None):
    collection = find_collection(con, "t")
    with collection.store.snapshot():
        spans = chosen_spans(collection, among, since, until).by_id()
        values = tapes.read_spans(collection, spans, LogEntry(1, "test", "t"))
    parts = np.split(values, tapes.edges_of(spans.sizes)[1:-1])
    return {row: part.tolist() for row, part in zip(spans.ids.tolist(), parts)}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_in_pages_the_buffer_and_recordings(con, rng, monkeypatch, dtype):
    monkeypatch.setattr(tapes, "_VALUES_BETWEEN_POLLS", 14_000)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels=2, dtype={dtype})")
    batch = [rng.normal(size=(length, 2)).astype(dtype) for length in [*rng.integers(1, 60, 300), 20_000]]
    rows = dict(zip(con.insert("t", batch).tolist(), batch))
    con.execute("INSERT INTO t(t) VALUES ('optimize')")

    def check():
        for since, until in (None, None), (30, None), (5, 9), (9000, 19_999), (7, 7), (9, 5):
            parts = {row: series[since:until].tolist() for row, series in rows.items()}
            assert read(con, None, since, until) == {row: part for row, part in parts.items() if part}

    check()
    for row in -1, 400:
        con.execute("INSERT INTO t(id, series) VALUES (?, ?)", [row, batch[row % 7]])
        rows[row] = batch[row % 7]
    check()
    con.append("t", 301, batch[0])
    con.execute("DELETE FROM t WHERE id = 3")
    rows[301] = np.concatenate([rows[301], batch[0]])
    del rows[3]
    check()
    assert read(con, tsdb.ids([-1, 3, 4])) == {row: rows[row].tolist() for row in (-1, 4)}


def test_times_become_each_rows_own_positions(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(timed=true)")
    clocks = {1: (1000, 10), 2: (1035.5, 0.25), 3: (0, 1), 4: (5000, 1), 5: (1030, 1)}
    for row, clock in clocks.items():
        sql = "INSERT INTO t(id, first_time, step, series) VALUES (?, ?, ?, ?)"
        con.execute(sql, [row, *clock, np.arange(8.0)])
    for since, until in (1030, 1036.25), (0, 9000), (1036.1, 1070), (7, 1000.5):
        parts = {
            row: [[at] for at in range(8) if since <= first + at * step < until]
            for row, (first, step) in clocks.items()
        }
        assert read(con, None, since, until) == {row: part for row, part in parts.items() if part}


@pytest.mark.parametrize("since", [-1, 2.5, "2024-01-01"])
def test_an_untimed_collection_takes_only_positions(con, since):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    with pytest.raises(tsdb.ProgrammingError, match=r"since must be a position.* is not timed"):
        read(con, since=since)
