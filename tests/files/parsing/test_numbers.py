"""Python judges a file's first rows and DuckDB converts them all, so the two must know the same numbers."""

import math
from contextlib import closing
from itertools import product

import pytest

from tsdb.files.parsing.numbers import is_missing, is_number, is_text, number_sql, to_float
from tsdb.files.source import LoadOptions, Source
from tsdb.runner import Runner

WHOLES = ["", "0", "7", "007", "1234", "1,234", "1.234", "12,34", "1 234", "1'234", "1’234", "1\u00a0234"]
WHOLES += ["1\u202f234", "12,345,678", "12.345.678", "0,123", "1234,567", "x1", "0x1F"]
PARTS = ["", "+", "-", "−"], WHOLES, ["", ".", ",", ".5", ",5", ".250", ",250"], ["", "e3", "E-2", "e", "%"]
CELLS = [*map("".join, product(*PARTS)), "NaN", "NA", "n/a", "#N/A", "null", "None", "?", "inf", "1_000"]


def converted(decimal, folder):
    """DuckDB's number for each cell: NaN if it is missing, and infinity if it is text."""
    options = LoadOptions(decimal=decimal)
    with closing(Runner(1)) as runner, closing(Source("a.csv", options, folder, runner)) as source:
        sql = f"SELECT cell, {number_sql(source, 'cell', decimal)} FROM unnest(?) AS cells(cell)"
        return dict(source.query(sql, CELLS))


@pytest.fixture(scope="module")
def readings(tmp_path_factory):
    return {mark: converted(mark, tmp_path_factory.mktemp("numbers")) for mark in ".,"}


def test_both_know_the_same_missing_values(readings):
    for numbers in readings.values():
        assert {cell for cell in CELLS if math.isnan(numbers[cell])} == set(filter(is_missing, CELLS))


def test_both_know_the_same_text(readings):
    unreadable = {cell for cell in CELLS if all(math.isinf(numbers[cell]) for numbers in readings.values())}
    # The one difference: a column of names such as 2024_01 is taken for text, though DuckDB could read it.
    assert unreadable == set(filter(is_text, CELLS)) - {"1_000"}
    assert readings["."]["1_000"] == 1000


def test_both_give_a_number_the_same_value(readings):
    plain = list(filter(is_number, CELLS))
    assert len(plain) > 100
    for cell in plain:
        assert readings["," if "," in cell else "."][cell] == to_float(cell), cell
