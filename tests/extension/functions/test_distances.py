import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.search.data import KINDS, awkward

A, B = "'[0,3,0,0,0]'", "'[0,0,0,3,0]'"
Q, C = "'[0,1,3,2,0,-1,0,1]'", "'[1,0,0,1,4,3,-2,-1]'"


@pytest.fixture(scope="module")
def con():
    connection = tsdb.connect(":memory:")
    yield connection
    connection.close()


def value(con, expression, *parameters):
    return con.execute(f"SELECT {expression}", parameters).fetchone()[0]


@pytest.mark.parametrize(
    ("expression", "square"),
    [
        (f"dtw({A}, {B}, 0)", 18),
        (f"dtw({A}, {B}, 1)", 18),
        (f"dtw({A}, {B}, 2)", 0),
        (f"dtw({A}, {B}, '39%')", 18),
        (f"dtw({A}, {B}, '40%')", 0),
        (f"dtw({A}, {B})", 0),
        (f"dtw({A}, {B}, NULL)", 0),
        (f"dtw({A}, {B}, 9223372036854775807)", 0),
        (f"euclidean({A}, {B})", 18),
        ("dtw('[0,0]', '[3,4]')", 25),
        ("dtw('[0,5,0,0,0,0]', '[0,0,5,0]', 0)", 50),
        ("dtw('[0,0,5,0]', '[0,5,0,0,0,0]', 0)", 50),
        ("dtw('[0,5,0,0,0,0]', '[0,0,5,0]', 1)", 0),
        ("dtw('[0,0,5,0]', '[0,5,0,0,0,0]', 1)", 0),
        ("lb_keogh('[-3,-2,-3,-2]', '[-1,-1,-1,-1]', 1)", 4),
        ("dtw('[-3,-2,-3,-2]', '[-1,-1,-1,-1]', 1)", 10),
        ("dtw('[[0,0],[1,0],[0,1],[0,0]]', '[[0,0],[0,1],[1,0],[0,0]]')", 2),
        ("dtw(ts_znorm('[0.1,0.1,0.1]'), '[0,0,0]')", 0),
        ("dtw(ts_znorm('[1,3,2]'), ts_znorm('[1000000001,1000000003,1000000002]'))", 0),
        (f"dtw({Q}, {C}, 1)", 25),
        (f"dtw({Q}, {C}, 'itakura')", 27),
        (f"lb_kim({Q}, {C})", 4),
        (f"lb_yi({Q}, {C})", 2),
        (f"lb_keogh({Q}, {C}, 1)", 16),
        (f"lb_keogh({C}, {Q}, 1)", 9),
        (f"lb_improved({Q}, {C}, 1)", 21),
        (f"lb_paa({Q}, {C}, 1, 4)", 14.5),
        (f"lb_paa({Q}, {C}, 1, 5)", 15),
    ],
)
def test_worked_examples(con, expression, square):
    assert value(con, expression) == pytest.approx(square**0.5, rel=1e-14, abs=0)


def test_a_share_is_rounded_in_decimal(con):
    """In floating point, 0.29 * 100 is under 29."""
    spikes = np.eye(100)
    assert value(con, "dtw(?, ?, '29%')", spikes[10], spikes[39]) == 0
    assert value(con, "dtw(?, ?, '29%')", spikes[10], spikes[40]) > 0


@pytest.mark.parametrize("seed", range(64))
def test_distances_paths_and_bounds_equal_their_definitions(con, seed):
    rng = np.random.default_rng(seed)
    size, channels = int(rng.choice([1, 2, 7, 20, 45])), int(rng.choice([1, 1, 2, 5]))
    length = size if seed % 3 else int(rng.integers(1, 40))
    query, series = (awkward(rng, KINDS[seed % 8], n, channels) for n in (size, length))
    if seed % 5 == 0:
        series = series.astype(np.float32)
    bands = [0, 1, 4, "10%", "33.3%", "full", *(["itakura", "itakura:1.2"] if size == length else [])]
    band, segments = bands[rng.integers(len(bands))], int(rng.integers(1, length + 1))

    distance = naive.dtw(query, series, band)
    assert value(con, "dtw(?, ?, ?)", query, series, band) == distance
    assert value(con, "dtw(?, ?, ?)", series, query, band) == distance
    if size == length:
        assert value(con, "euclidean(?, ?)", query, series) == pytest.approx(np.linalg.norm(query - series))

    path = np.array(con.execute("SELECT i, j FROM dtw_path(?, ?, ?)", [query, series, band]).fetchall())
    assert path[[0, -1]].tolist() == [[0, 0], [size - 1, length - 1]]
    assert set(map(tuple, np.diff(path, axis=0).tolist())) <= {(0, 1), (1, 0), (1, 1)}
    assert naive.allowed(size, length, band)[*path.T].all()
    assert np.linalg.norm(query[path[:, 0]] - series[path[:, 1]]) == pytest.approx(distance, rel=1e-12, abs=0)

    bounds = []
    for name, *more in (
        ("lb_kim",),
        ("lb_yi",),
        ("lb_paa", band, segments),
        ("lb_keogh", band),
        ("lb_improved", band),
    ):
        bounds.append(value(con, f"{name}(?, ?{', ?' * len(more)})", query, series, *more))
        expected = getattr(naive, name)(query, series, *more)
        assert bounds[-1] == pytest.approx(expected, rel=1e-9, abs=1e-6 * distance)
    kim, yi, paa, keogh, improved = bounds
    for lower, higher in (kim, distance), (yi, keogh), (paa, keogh), (keogh, improved), (improved, distance):
        assert lower <= higher * (1 + 1e-12)


def test_arguments_that_change_from_row_to_row(con, rng):
    series = rng.normal(size=(3, 9))
    for a, b, band in (0, 1, 1), (0, 2, 1), (0, 2, 3), (1, 2, 3), (2, 1, 3), (0, 1, 1):
        assert value(con, "dtw(?, ?, ?)", series[a], series[b], band) == naive.dtw(series[a], series[b], band)


@pytest.mark.parametrize(
    "call", ["dtw(?, ?)", "euclidean(?, ?)", "lb_kim(?, ?)", "lb_yi(?, ?)", "lb_keogh(?, ?, 1)",
             "lb_improved(?, ?, 1)", "lb_paa(?, ?, 1, 1)", "(SELECT i FROM dtw_path(?, ?))"],
)  # fmt: skip
def test_null_and_bad_series(con, call):
    assert value(con, call, None, [1]) is value(con, call, [1], None) is None
    for first, second, message in (
        ([1, np.nan, 3], [1, 2, 3], "first series has NaN .* position 1"),
        ([1, 2, 3], [1, np.nan, 3], "second series has NaN .* position 1"),
        ([1, 2, 3], np.array([1, 2, -np.inf], np.float32), "second series has infinity at position 2"),
        ([1e151], [1e151], "magnitudes are limited"),
        ([1], "[]", "second series is empty"),
        ([1], np.array([1.0]).tobytes(), "without tsdb's header"),
        ([1], tsdb.pack([1, 2])[:-8], "damaged BLOB"),
        ([1, 2], [[1, 2], [3, 4]], "1 and 2 channels"),
    ):
        with pytest.raises(tsdb.DataError, match=message):
            value(con, call, first, second)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (f"dtw({A}, {B}, 0.1)", tsdb.ProgrammingError, "'10%'"),
        (f"dtw({A}, {B}, 1) + dtw({A}, {B}, 1.0)", tsdb.ProgrammingError, "'10%'"),
        (f"dtw({A}, {B}, -1)", tsdb.ProgrammingError, "a band is"),
        (f"dtw({A}, {B}, '101%')", tsdb.ProgrammingError, "a band is"),
        (f"dtw({A}, {B}, 'itakura:0.5')", tsdb.ProgrammingError, "slope must be from 1"),
        (f"lb_paa({A}, {B}, 1, 6)", tsdb.ProgrammingError, "segments must be an integer from 1 to 5"),
        (f"dtw({A}, {Q}, 'itakura')", tsdb.DataError, "equal lengths.* 5 and 8"),
        (f"euclidean({A}, {Q})", tsdb.DataError, "equal lengths, not 5 and 8"),
        (
            f"i FROM dtw_path(ts_resample({A}, 40000), ts_resample({B}, 40000))",
            tsdb.DataError,
            "narrower band",
        ),
    ],
)
def test_a_bad_argument_is_named(con, expression, error, message):
    with pytest.raises(error, match=message):
        value(con, expression)
