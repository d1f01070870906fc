import itertools

import numpy as np
import pytest

import tsdb
from tsdb.plot import source

START = np.datetime64("2024-03-04T13:30:00.123456")


@pytest.fixture
def wave(con, rng):
    """A timed row that has not been committed, on a connection whose rows are not tuples."""
    con.row_factory = lambda cursor, row: dict(enumerate(row))
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(note TEXT, timed=true, band=2)")
    values = np.sin(np.arange(3000) / 5) + rng.normal(0, 0.01, 3000)
    con.insert("c", [values], note="W" * 200, first_time=START, step=0.00025)
    return values


def test_matches_lie_on_their_times_and_no_texts_collide(con, wave):
    figure = tsdb.plot.matches(con, wave[400:420], 8)
    assert con.in_transaction and figure._repr_png_().startswith(b"\x89PNG")
    row, *close_ups = figure.axes
    assert close_ups[0].get_title("left") == "1: distance 0\n2024-03-04 13:30:00.223456"
    times = START + np.arange(400, 420) * np.timedelta64(250, "us")
    assert (close_ups[0].lines[1].get_xdata() == times).all()
    assert sorted(",".join(text.get_text() for text in row.texts).split(",")) == list("12345678")
    texts = [text for axes in close_ups for text in (axes._left_title, *axes.get_xticklabels())]
    boxes = [text.get_window_extent() for text in (*row.texts, *texts)]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_one_excerpt_is_on_its_clock_and_several_start_together(con, wave):
    sql = "SELECT start_time, stop_time, excerpt FROM dtw_find(?, ?)"
    (line,) = tsdb.plot.series(con, sql, [wave[400:420], 1]).axes[0].lines
    assert line.get_xdata()[1] == START + np.timedelta64(401 * 250, "us")
    (axes,) = tsdb.plot.series(con, sql, [wave[400:420], 2]).axes
    assert axes.get_xlabel() == "milliseconds from the start"
    assert [line.get_xdata()[4] for line in axes.lines] == [1, 1]


def test_a_long_row_is_read_in_pieces_and_keeps_its_spikes(con, monkeypatch):
    monkeypatch.setattr(source, "_VALUES_AT_ONCE", 7000)
    con.execute("CREATE VIRTUAL TABLE c USING tsdb()")
    con.insert("c", [9.0 * (np.arange(30_000) == 23_456)])
    positions, values = tsdb.plot.matches(con, [0, 0, 0], 1).axes[0].lines[0].get_data()
    assert len(values) <= 4000 and abs(positions[values == 9] - 23_456) < 20


def test_a_collections_name_draws_its_rows_and_among_limits_a_search(con):
    con.execute('CREATE VIRTUAL TABLE "my days" USING tsdb(kind)')
    con.insert("my days", [[0, 1, 0], [0, 2, 0], [0, 3, 0]], kind=["a", "b", "a"])
    (legend,) = tsdb.plot.series(con, "my days").legends
    assert [text.get_text() for text in legend.texts] == ["kind a", "kind b"]
    (axes,) = tsdb.plot.neighbors(con, 1, among=[1, 3]).axes
    assert axes.get_title("left") == "id 3, kind a, distance 2"
    with pytest.raises(tsdb.DataError, match="within the limits"):
        tsdb.plot.matches(con, [5, 5], max_distance=0.1)
