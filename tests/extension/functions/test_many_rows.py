"""The quick ways in which scalar functions and `SELECT series` take short rows, against the general ones."""

import struct

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive


@pytest.mark.parametrize(
    ("options", "channels", "ragged", "digits"),
    [
        ("", 1, False, 17),
        ("dtype='float32'", 3, False, 2),
        ("", 3, True, 1),
        ("dtype='float32'", 1, True, 17),
    ],
)
def test_many_rows_read_back_bit_for_bit(con, rng, options, channels, ragged, digits):
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels}{', ' * bool(options)}{options})")
    values = rng.normal(size=(4000, 9, channels)).round(digits).astype("f4" if options else "f8")
    values[::2, -1] = 0  # Trailing zero bytes are not padding.
    rows = [row[ragged * number % 5 :] for number, row in enumerate(values)]
    con.insert("t", rows)
    for number, row in (3000, values[0]), (3002, np.ones((40_000, channels), values.dtype)):
        con.execute("UPDATE t SET series = ? WHERE id = ?", [row, number + 1])
        rows[number] = row
    found = con.execute("SELECT series, ts_length(series) FROM t").fetchall()
    assert [(series.tobytes(), length) for series, length in found] == [(r.tobytes(), len(r)) for r in rows]


@pytest.mark.parametrize("band", [None, 0, 3, "20%"])
@pytest.mark.parametrize(("size", "length", "channels"), [(9, 9, 1), (5, 12, 3), (2, 2, 1024), (1, 2049, 1)])
def test_dtw_of_blobs_has_the_bits_of_a_search(con, rng, band, size, length, channels):
    a, b = rng.normal(size=(size, channels)), rng.normal(size=(length, channels)).astype("f4")
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(channels={channels})")
    con.insert("t", [b])
    sql = "SELECT dtw(?1, ?2, ?3), dtw(ts_json(?1), ?2, ?3), distance FROM dtw_knn(?1, 1, 't', ?3)"
    (distance,) = set(con.execute(sql, [a, b, band]).fetchone())
    if band == 3:
        assert distance == pytest.approx(naive.distances(a, [b.astype("f8")], band)[0])


def blob(values, dtype="<f8"):
    return tsdb.pack(np.zeros(len(values), dtype))[:16] + np.array(values, dtype).tobytes()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (blob([1, np.nan]), "NaN .* position 1"),
        (blob([-np.inf, 1], "<f4"), "infinity at position 0"),
        (blob([1, -1.001e150]), "magnitudes are limited"),
        (blob([1, 2])[:-1], "damaged BLOB"),
        (blob([1, 2]) + bytes(8), "damaged BLOB"),
        (b"x" + blob([1, 2])[1:], "without tsdb's header"),
        (b"", "without tsdb's header"),
        (struct.pack("<4sHHQd", b"\x89TSD", 8, 1, 2**61 + 1, 0), "damaged BLOB"),
        (struct.pack("<4sHHQ", b"\x89TSD", 8, 0, 3), "empty"),
    ],
)
def test_a_bad_short_blob_is_still_named(con, bad, message):
    for call in "ts_length(?)", "dtw(?, '[1]')", "dtw('[1]', ?)":
        with pytest.raises(tsdb.DataError, match=message):
            con.execute(f"SELECT {call}", [bad])


def test_the_largest_values_are_allowed(con):
    large = [blob([1e150, -1e150]), blob([3e38], "<f4")]
    assert con.execute("SELECT ts_length(?1), ts_length(?2), dtw(?1, ?1)", large).fetchone() == (2, 1, 0)
