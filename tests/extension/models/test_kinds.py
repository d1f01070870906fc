"""A third kind of model, added by its record alone, gets all that the others have."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

import tsdb
from tests.command import run
from tsdb.mining.kinds import KINDS, ModelKind
from tsdb.mining.options import ModelOptions

__all__ = ["run"]


@dataclass(frozen=True)
class ExtremesOptions(ModelOptions):
    seed: int = 0


@dataclass(frozen=True)
class Extremes:
    """Two clusters, around the least and the greatest values of each step, in the data's own units."""

    options: ExtremesOptions
    centroids: np.ndarray
    rows: int

    comparisons = 2
    shape = property(lambda self: self.centroids.shape[1:])
    preparer = staticmethod(lambda _: np.asarray)

    @staticmethod
    def of(population, options, report):
        def extremes(series):
            return np.array([series.min(axis=0), series.max(axis=0)])

        ends = population.reduce(lambda _, rows: extremes(rows), lambda a, b: extremes(np.r_[a, b]), 1, bool)
        return Extremes(options, ends, population.count)

    def distances_to(self, others):
        return lambda series: np.abs(series[:, None] - others).sum(axis=(2, 3))

    def apply(self, series):
        distances = self.distances_to(self.centroids)(series)
        return distances.argmin(axis=1), distances.min(axis=1)


EXTREMES = ModelKind(
    "extremes",
    ExtremesOptions,
    lambda: Extremes,
    columns={"cluster": "INTEGER", "distance": "REAL"},
    axes={"centroids": ("k", "length", "channels")},
    member_sql="series",
)


@pytest.fixture(autouse=True)
def fitted(run, monkeypatch):
    monkeypatch.setitem(KINDS, EXTREMES.name, EXTREMES)
    with closing(tsdb.connect("x.db", autocommit=True)) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", [[80, 80], [81, 81], [200, 200]])
        con.execute("CREATE VIRTUAL TABLE m USING extremes(t, seed=3)")


def test_it_is_stored_listed_applied_and_drawn(run):
    listed = run.rows("SELECT kind, rows, k, length, channels, seed FROM tsdb_models")
    assert listed == [("extremes", 3, 2, 2, 1, 3)]
    assert run.rows("SELECT * FROM m") == [(1, 0, 0.0), (2, 0, 2.0), (3, 1, 0.0)]
    assert run.rows("SELECT * FROM m WHERE id = 2") == [(2, 0, 2.0)]
    assert run.rows("SELECT * FROM extremes_centroids('m')") == [(0, 2, [80, 80]), (1, 1, [200, 200])]
    [(cluster, score)] = run.rows("SELECT extremes_predict('m', '[190,190]'), extremes_silhouette('m')")
    assert (cluster, score) == (1, pytest.approx((119 / 120 + 118 / 119) / 3))
    assert run("plot x.db --clusters m -o m.svg") == "m.svg\n"


def test_it_is_never_taken_for_another_kind(run, monkeypatch):
    assert "this needs a grail model" in run.fails("sql x.db", "SELECT grail_embed('m', '[1,2]')")
    monkeypatch.delitem(KINDS, EXTREMES.name)
    assert run.rows("SELECT kind FROM tsdb_models") == [("extremes",)]
