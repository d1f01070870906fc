import numpy as np
import pytest

import tsdb


@pytest.mark.parametrize("form", [np.array, list])
def test_a_bad_batch_names_a_few_of_its_bad_rows_by_their_ids(con, form):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(timed=true)")
    rows, times = np.ones((9, 3)), [0] * 8 + ["soon"]
    rows[[1, 6], 1] = np.nan, np.inf
    with pytest.raises(
        tsdb.DataError, match="id 18 must be .*; .* id 11 has NaN .*; .* id 16 has infinity .*1$"
    ):
        con.insert("t", form(rows), ids=range(10, 19), first_time=times, step=1)
    with pytest.raises(tsdb.DataError, match="^(row . of the batch has NaN [^;]*; ){5}and more$"):
        con.insert("t", form(rows * np.nan), first_time=0, step=1)
    assert con.execute("SELECT count(*) FROM t").fetchone() == (0,)
