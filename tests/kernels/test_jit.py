"""The compiler, and its cache as seen from new processes that run a small copy of the package."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import pytest

from tsdb import errors
from tsdb.kernels.compiler import cache, jit

ROOT = Path(__file__).parents[2]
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
    for module in jit, cache:
        shutil.copy(module.__file__, package / "kernels" / "compiler")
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
    assert not done.stderr, done.stderr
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
    assert cache.cache_folder() == Path("base/sqlite-tsdb")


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


@pytest.mark.parametrize(
    ("statement", "followed"),
    [
        ("from tsdb.a.b import X", "b"),
        ("from tsdb.a.b import (\n    X,\n\n    Y,\n)", "b"),
        ("from tsdb.a import b", "b"),
        ("from tsdb.a import b as other, c", "b c"),
        ("from . import b", "b"),
        ("from .b import *", "b"),
        ("from ..a.c import X", "b c"),
        ("import tsdb.a.b as b", "b"),
        ("x = 1; import os, tsdb.a.b as b", "b"),
        ("def late():\n    x = 1\n\n    from tsdb.a \\\n  import b\n\n    return b", "b"),
        ("from tsdb.a import X", "a b c"),
        ("from tsdb import a", "a b c"),
        ("import tsdb.a.b", "tsdb a b c"),
        ('"""from tsdb.a import b\n\n"""\nimport numpy.linalg', ""),
    ],
)
def test_every_form_of_import_is_followed_and_no_further(tmp_path, monkeypatch, statement, followed):
    (tmp_path / "tsdb" / "a").mkdir(parents=True)
    sources = {"__init__": "", "a/__init__": "X = 1", "a/b": "from . import own", "a/c": "from .b import X"}
    for name, source in {**sources, "a/own": statement}.items():
        (tmp_path / "tsdb" / f"{name}.py").write_text(source)
    monkeypatch.setattr(cache, "_ROOT", tmp_path)
    monkeypatch.setattr(cache, "_read", cache._read.__wrapped__)
    hashed = {name.rpartition(".")[2] for name, _ in cache._sources.__wrapped__("tsdb.a.own")}
    assert hashed == {"own", *followed.split()}


def test_a_change_in_numba_is_no_silent_compilation(install):
    assert run(install) == "3 compiled"
    with pytest.raises(AssertionError, match="AttributeError.*_rebuild"):
        run(install, "from numba.core.compiler import CompileResult; del CompileResult._rebuild")


def test_numba_still_has_every_method_that_is_overridden():
    for ours in jit._Dispatcher, jit._Routine, jit._RoutineCompiler, jit._IntermediateCode, cache.DiskCache:
        methods = {name for name, member in vars(ours).items() if callable(member)} - {"_path"}
        assert methods
        assert not methods - set(dir(ours.__base__)), ours


def test_numba_is_capped_at_a_minor_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = (line for line in project["dependencies"] if line.startswith("numba"))
    major, minor = map(int, requirement.partition(",<")[2].split("."))
    assert numba.version_info.short < (major, minor)


def test_only_the_compiler_touches_numba():
    touching = set()
    for path in (ROOT / "tsdb").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [getattr(node, "module", None), getattr(node, "arg", None)]
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if {name.partition(".")[0] for name in names if name} & {"numba", "llvmlite", "_nrt"}:
                touching.add(path.parent)
    assert touching == {ROOT / "tsdb" / "kernels" / "compiler"}


def test_numba_switched_off_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(errors.NotSupportedError, match="NUMBA_DISABLE_JIT"):
        jit.kernel(lambda: monkeypatch)()
