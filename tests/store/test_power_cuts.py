"""Simulated power cuts leave a commit, and nothing to do by hand. tools/power_cuts.py tries many more."""

import os

import pytest

import tsdb
from tools import power_cuts
from tools.power_cuts import Pragmas
from tsdb.store.sidecar import reclaim

pytestmark = pytest.mark.skipif(os.name != "posix", reason="follows SQLite's syncs on POSIX")

DEFAULTS = Pragmas("wal", "normal", "full")
LAZY = [Pragmas("wal", "exclusive", "normal"), Pragmas("delete", "normal", "full")]
FREEING = ["load", "drop", "load"]


def test_cuts_in_the_first_create(tmp_path):
    assert power_cuts.run(tmp_path, 0, DEFAULTS, [], share=1) > 8


@pytest.mark.parametrize("pragmas", [DEFAULTS, *LAZY], ids=" ".join)
def test_cuts_in_writes_optimize_and_backup(tmp_path, pragmas):
    assert power_cuts.run(tmp_path, 0, pragmas, [*FREEING, "delete", "optimize", "backup"], share=0.3) > 8


@pytest.mark.parametrize("pragmas", [DEFAULTS, LAZY[1]], ids=" ".join)
def test_cuts_in_a_single_file(tmp_path, pragmas):
    steps = [*FREEING, "delete", "optimize", "backup"]
    assert power_cuts.run(tmp_path, 0, pragmas, steps, share=0.3, single_file=True) > 8


def test_values_are_freed_only_after_a_sync(tmp_path_factory, monkeypatch):
    def run():
        power_cuts.run(
            tmp_path_factory.mktemp("cuts"), 0, LAZY[0], ["load", "close", *FREEING[1:]], share=0.5
        )

    run()
    monkeypatch.setattr(reclaim, "sync_commits", lambda _: None)
    with pytest.raises(tsdb.DatabaseError, match="is missing"):
        run()
