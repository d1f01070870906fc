import pytest

from tests.search.differential import CYCLE, check_rows, check_windows


@pytest.mark.parametrize("seed", range(2 * CYCLE))
def test_every_search_of_rows_equals_a_naive_scan(con, seed):
    check_rows(con, seed)


@pytest.mark.parametrize("seed", range(CYCLE))
def test_every_search_of_windows_equals_a_naive_greedy_scan(con, seed):
    check_windows(con, seed)
