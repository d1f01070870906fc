from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

BUMPS = "kind,t0,t1,t2,t3,t4\n$a$,0,3,0,0,0\n$a$,0,0,0,3,0\nb,5,4,3,2,1\nb,9,7,5,3,2\n"


@pytest.fixture
def draw(run, monkeypatch):
    """The panels of a picture, which is not rendered."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: figures.append(figure))

    def panels(flags):
        run(f"plot x.db {flags}")
        return figures[-1].axes

    return panels


def values(axes):
    return [line.get_ydata().tolist() for line in axes.lines]


def test_a_query_is_drawn_with_its_labels_as_they_are(run):
    run.load(BUMPS)
    assert run("plot x.db -o a.svg", "SELECT kind, series FROM c") == "a.svg\n"
    assert "<!-- kind $a$ -->" in Path("a.svg").read_text()


def test_timed_rows_get_a_time_axis_and_keep_their_spikes(run, draw):
    run.load("t,v\n" + "".join(f"{10**6 + t},{9 * (t == 4321)}\n" for t in range(9000)), "--time t --value v")
    ((line,),) = (axes.lines for axes in draw("'SELECT * FROM c'"))
    assert line.get_xdata()[0] == np.datetime64(10**6, "s")
    assert len(line.get_ydata()) < 9000 and max(line.get_ydata()) == 9


def test_neighbours_are_joined_along_the_warping_path(run, draw):
    run.load(BUMPS)
    (axes,) = draw("--neighbors 1 -k 1")
    assert axes.get_title("left") == "id 2, kind $a$, distance 0"
    assert values(axes)[1] == [0, 0, 0, 3, 0]
    assert [1, 3] in [pair[:, 0].tolist() for pair in axes.collections[0].get_segments()]


def test_matches_are_marked_where_they_are(run, draw):
    run.load("0,0,1,3,1,0,0,0,0,2,6,2,0,0\n", "--normalize zscore --band 1")
    recording, *excerpts = draw("--matches [0,1,3,1,0] -k 2")
    assert sorted(line.get_xdata()[0] for line in recording.lines[1:]) == [1, 8]
    assert [values(axes)[0] == pytest.approx(values(axes)[1]) for axes in excerpts] == [True, True]


def test_discords_and_motifs_are_drawn_with_their_neighbours(run, draw):
    run.load("0,1,3,1,0,0,2,3,1,0,0,1,9,1,0,0,1,3,1,0\n", "--band 1")
    recording, close_up = draw("--discords 3 -k 1 --normal-until 10 --since 1")
    assert list(recording.lines[1].get_xdata()) == [10, 11, 12]
    assert values(close_up) == [[0, 2, 3], [0, 1, 9]]
    recording, close_up = draw("--motifs 5 -k 1 --min-deviation 0.5")
    assert [line.get_xdata()[0] for line in recording.lines[1:]] == [0, 15]
    assert values(close_up) == [[0, 1, 3, 1, 0]] * 2
    assert "no two windows to compare; try a shorter length" in run.fails("plot x.db --discords")


@pytest.mark.parametrize(
    ("flags", "start", "length"),
    [
        ("[0,1,3,1,0] --since 2", 8, 5),
        ("[0,2,6,2,0] --until 12", 1, 5),
        ("[0,2,6,2,0] --max-scale 1.5", 8, 5),
        ("[0,2,6,2,0] --max-shift 0.1", 8, 5),
        ("[0,0.5,1,2,3,2,1,0.5,0] --stretch 2 --until 7", 1, 5),
    ],
)
def test_matches_take_the_arguments_of_dtw_find(run, draw, flags, start, length):
    run.load("0,0,1,3,1,0,0,0,0,2,6,2,0,0\n", "--normalize zscore --band 0")
    recording, _ = draw(f"--matches {flags} -k 1")
    assert list(recording.lines[1].get_xdata()) == list(range(start, start + length))


def test_digits_that_are_no_time_are_refused_in_a_timed_collection(run, draw):
    values = [0, 0, 1, 3, 1, 0, 0, 0, 0, 2, 6, 2, 0, 0]
    lines = "".join(f"2024-03-04 12:00:{second:02},{value}\n" for second, value in enumerate(values))
    run.load(f"t,v\n{lines}", "--time t --value v --band 0")
    for flag in "--matches [0,1,3,1,0] --since", "--motifs 3 --until", "--discords 3 --normal-until":
        for digits in "6", "2024":
            assert f"needs a time such as '2024-03-01 12:30', not {digits}" in run.fails(
                f"plot x.db {flag} {digits}"
            )
    for time in "2024-03-04T12:00:06", "1709553606":
        recording, _ = draw(f"--matches [0,2,6,2,0] -k 1 --until {time}")
        assert recording.lines[1].get_xdata()[0] == np.datetime64("2024-03-04T12:00:01")


def test_models_are_drawn(run, draw):
    run.load(BUMPS)
    run("sql x.db", "CREATE VIRTUAL TABLE m USING kshape(c, k=2); CREATE VIRTUAL TABLE g USING grail(c)")
    centroids = run.rows("SELECT size, centroid FROM kshape_centroids('m')")
    assert [(len(axes.lines) - 1, values(axes)[-1]) for axes in draw("--clusters m")] == centroids
    (axes,) = draw("--projection g --color kind")
    points = [tuple(point) for group in axes.collections for point in group.get_offsets().tolist()]
    assert len(axes.collections) == 2 and points == run.rows("SELECT x, y FROM grail_project('g')")
    assert "there is no kshape or dtw_kmeans model 'g'; there are: m" in run.fails("plot x.db --clusters g")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "exactly one of"),
        ("'SELECT id FROM c'", "returns no series"),
        ("--neighbors 9", "c has no row 9"),
        ("--matches [1,2,3,4,5,6]", "as long as the query"),
        ("--neighbors 1 -o x.db", "must end with .png"),
        ("--neighbors 1 --since 2 --max-scale 2", "--neighbors does not take --since, --max-scale"),
        ("'SELECT * FROM c' -k 4", "SQL does not take -k"),
        ("--motifs 2 -p a=1", "--motifs does not take -p"),
    ],
)
def test_what_cannot_be_drawn_is_named(run, flags, message):
    run.load(BUMPS)
    assert message in run.fails(f"plot x.db {flags}")
