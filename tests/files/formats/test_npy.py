import numpy as np
import pytest

PAIRS = [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    ("array", "flags", "expected"),
    [
        (np.array([1, 2, 3], np.int16), "", [[1, 2, 3]]),
        (np.array([[1, 2, np.nan], [4, 5, 6]], ">f4"), "", [[1, 2], [4, 5, 6]]),
        (np.array([[1, np.nan, 3, np.nan]]), "--fill", [[1, 2, 3]]),
        (np.array([PAIRS]), "", [PAIRS]),
        (np.array(PAIRS), "--channels 2", [PAIRS]),
        (np.array([PAIRS]).transpose(0, 2, 1), "--channels 2", [PAIRS]),
    ],
)
def test_shapes(run, array, flags, expected):
    np.save("a.npy", array)
    run(f"load x.db c a.npy {flags}")
    assert [row[0] for row in run.rows("SELECT series FROM c")] == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "not a whole .npy file of numbers"),
        (np.array(["a"]), "real numbers"),
        (np.zeros((2, 3, 50)), "--channels 3 or --channels 50"),
        (np.array([[1, np.nan, 3]]), "position 1"),
    ],
)
def test_other_arrays_are_refused(run, array, message):
    np.save("a.npy", array)
    assert message in run.fails("load x.db c a.npy")
