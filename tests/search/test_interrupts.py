import signal
import threading

import pytest

import tsdb

# Each takes minutes or hours if left alone.
ENDLESS = {
    "knn": "SELECT * FROM dtw_knn(:long, 1, 'paged')",
    "range": "SELECT * FROM dtw_range(:long, 1e9, 'paged')",
    "match": "SELECT id FROM paged WHERE series MATCH :long",
    "knn of recordings": "SELECT * FROM dtw_knn(:long, 1, 'recordings')",
    "find": "SELECT * FROM dtw_find(ts_slice(:long, 0, 20000), 1, 'recordings')",
    "discords": "SELECT * FROM dtw_discords(5000, 1, 'recordings')",
    "motifs": "SELECT * FROM dtw_motifs(500, 1, 'recordings')",
    "outliers": "SELECT * FROM dtw_outliers(1, 'paged')",
    "dtw": "SELECT dtw(:long, ts_resample(:long, 2000000))",
    "batch": None,
}


@pytest.mark.parametrize(("how", "threads"), [("interrupt", 1), ("interrupt", 2), ("ctrl-c", 2)])
@pytest.mark.parametrize("kind", ENDLESS)
def test_endless_work_stops_and_the_connection_goes_on(path, rng, kind, how, threads):
    con = tsdb.connect(path, threads=threads)
    rows, query = rng.normal(size=(20, 30_000)), rng.normal(size=100_000)
    with con:
        con.execute("CREATE VIRTUAL TABLE paged USING tsdb()")
        con.execute("CREATE VIRTUAL TABLE recordings USING tsdb()")
        con.insert("paged", rows)
        con.insert("recordings", rows.reshape(2, -1))

    def check_answers():
        found = con.execute("SELECT * FROM dtw_knn(?, 1, 'paged', 0, '[6,7]')", [rows[6]]).fetchall()
        assert found == [(7, 0)]
        sql = "SELECT id, start, dtw(excerpt, ?1) FROM dtw_find(?1, 1, 'recordings', 0, '[1]')"
        assert con.execute(sql, [rows[0, 5:13]]).fetchall() == [(1, 5, 0)]

    def stop():
        while not finished.wait(0.05):
            if how == "ctrl-c":
                return signal.raise_signal(signal.SIGINT)
            con.interrupt()

    check_answers()  # Also compiles the kernels, so that it is they that are stopped.
    finished, thread = threading.Event(), threading.Thread(target=stop)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    try:
        with pytest.raises(KeyboardInterrupt if how == "ctrl-c" else tsdb.OperationalError) as caught:
            thread.start()
            if sql := ENDLESS[kind]:
                con.execute(sql, {"long": query}).fetchall()
            else:
                con.knn("paged", [query] * 4, 1)
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGINT, handler)
    assert how == "ctrl-c" or "interrupted" in str(caught.value)
    check_answers()
    con.close()


@pytest.mark.parametrize(
    "then", ["SELECT 1", "SELECT * FROM tsdb_check", "INSERT INTO t(t) VALUES ('optimize')"]
)
def test_uncommitted_pages_outlive_an_interrupted_search(con, rng, then):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", rng.normal(size=(3, 30_000)))
    con.execute("DELETE FROM t WHERE id = 2")
    con.execute(then).fetchall()
    con.on_progress(lambda *_: con.interrupt())
    with pytest.raises(tsdb.OperationalError, match="interrupted"):
        con.execute("SELECT * FROM dtw_discords(100)")
    con.on_progress(None)
    con.commit()
    assert con.execute("SELECT min(id) FROM t").fetchone() == (1,)


def test_a_signal_handler_may_search_in_the_middle_of_a_search(path, rng):
    con = tsdb.connect(path, threads=1)
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=full)")
    con.insert("t", rows := rng.normal(size=(600, 600)))
    con.execute("INSERT INTO t(t) VALUES ('optimize')")
    inner = []

    def search(*_):
        inner.append(con.execute("SELECT * FROM dtw_knn(?, 1, 't', 0, '[1]')", [rows[0]]).fetchall())

    def raise_once():  # Kernels poll this, which is where Python runs handlers.
        con._guard.session.runner._interrupted = bool
        signal.raise_signal(signal.SIGTERM)

    search()
    handler = signal.signal(signal.SIGTERM, search)
    try:
        con._guard.session.runner._interrupted = raise_once
        assert con.execute("SELECT count(*) FROM dtw_knn(?, 600)", [rows[1]]).fetchall() == [(600,)]
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert inner == [[(1, 0)]] * 2
    con.close()
