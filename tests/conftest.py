import os
import sys

import numpy as np
import pytest

import tsdb

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # Or scikit-learn skips one of its checks of an estimator.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def con(path):
    connection = tsdb.connect(path)
    yield connection
    connection.close()


@pytest.fixture(autouse=True)
def only_listed_signatures():
    """A frozen application would have to compile any other. Tests that call a kernel must do as tsdb does."""
    yield
    if jit := sys.modules.get("tsdb.kernels.compiler.jit"):
        from tsdb.kernels.precompile import is_listed

        called, jit.CALLED[:] = jit.CALLED[:], []
        missing = [
            (kernel.name, kinds)
            for kernel, kinds in called
            if kernel.__module__.startswith("tsdb.") and not is_listed(kernel.name, kinds)
        ]
        assert not missing, "add these to tsdb/kernels/signatures.py"
