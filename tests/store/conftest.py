import pytest

import tsdb
from tests.store.helpers import shrink_thresholds


@pytest.fixture
def small(monkeypatch):
    shrink_thresholds(monkeypatch.setattr)


@pytest.fixture(params=[False, True], ids=["sidecar", "single file"])
def single_file(request, path):
    """Run a test on each kind of database. Whoever opens `path` finds that kind."""
    if request.param:
        tsdb.connect(path, single_file=True).close()
    return request.param
