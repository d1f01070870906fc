"""The kernel cache, seen from new processes that run a small copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from tsdb import errors
from tsdb.kernels.compiler import jit

INNER = """
from tsdb.kernels.compiler.jit import routine
from tsdb.limits import STEP

@routine
def step(x):
    return x + STEP
"""
OUTER = """
from tsdb.kernels.inner import step
from tsdb.kernels.compiler.jit import kernel

@kernel
def twice(x):
    return step(step(x))
"""
REPORT = "print(twice(1), 'cached' if twice.stats.cache_hits else 'compiled')"


@pytest.fixture
def install(tmp_path):
    package = tmp_path / "tsdb"
    (package / "kernels" / "compiler").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "kernels" / "compiler")
    shutil.copy(errors.__file__, package)
    sources = {"__init__": "", "limits": "STEP = 1", "kernels/inner": INNER, "kernels/outer": OUTER}
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    return tmp_path


def run(install, first="pass"):
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"from tsdb.kernels.outer import twice; {first}; {REPORT}"],
        cwd=install,
        env={**os.environ, "TSDB_CACHE_DIR": str(install / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    return done.stdout.strip()


def test_damage_and_edits_cost_only_a_compilation(install):
    before = set((install / "tsdb").rglob("*"))
    assert run(install) == "3 compiled"
    assert run(install) == "3 cached"
    assert set((install / "tsdb").rglob("*")) == before  # So the install may be read-only.

    (entry,) = (install / "cache").iterdir()
    damaged = bytearray(entry.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    entry.write_bytes(damaged)
    # An upgrade under a running process must not file the old code as the new.
    assert run(install, "open('tsdb/limits.py', 'w').write('STEP = 10')") == "3 compiled"
    assert run(install) == "21 compiled"


def test_an_unusable_cache_folder(install):
    (install / "cache").write_text("a file in the way")
    assert run(install) == "3 compiled"


@pytest.mark.parametrize(("platform", "variable"), [("linux", "XDG_CACHE_HOME"), ("win32", "LOCALAPPDATA")])
def test_the_cache_is_in_the_users_folder(monkeypatch, platform, variable):
    monkeypatch.delenv("TSDB_CACHE_DIR", raising=False)
    monkeypatch.setenv(variable, "base")
    monkeypatch.setattr(sys, "platform", platform)
    assert jit.cache_folder() == Path("base/sqlite-tsdb")


def test_a_routine_runs_only_inside_a_kernel():
    @jit.routine
    def half(x):
        if x % 2:
            raise ValueError("odd")
        return x // 2

    quarter = jit.kernel(lambda x: half(half(x)))
    assert quarter(12) == 3
    with pytest.raises(ValueError, match="odd"):
        quarter(6)
    with pytest.raises(TypeError, match="only kernels can call half"):
        half(2)


def test_kernels_import_in_the_one_way_that_the_cache_follows():
    for module in Path(jit.__file__).parent.glob("*.py"):
        assert not re.search(
            r"^\s*(import tsdb|from \.|from tsdb(\.kernels)? import)", module.read_text(), re.M
        )


def test_numba_switched_off_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(errors.NotSupportedError, match="NUMBA_DISABLE_JIT"):
        jit.kernel(lambda: monkeypatch)()
