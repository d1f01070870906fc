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

from tsdb import errors, runner
from tsdb.kernels.compiler import cache, jit, pipeline, processors, sources

ROOT = Path(__file__).parents[2]
INNER = """
from tsdb.kernels.compiler.jit import linked, routine
from tsdb.limits import STEP

@routine
def step(x):
    return x + STEP

@linked
def root(x: float, most: int) -> float:
    if x > most:
        raise ValueError("too large")
    return x ** 0.5
"""
OUTER = """
from tsdb.kernels.inner import root, step
from tsdb.kernels.compiler.jit import kernel

@kernel
def twice(x):
    return step(step(x))

@kernel
def hypotenuse(x, y):
    return root(x * x + y * y, 100)
"""
REPORT = "print(twice(1), 'cached' if twice.stats.cache_hits else 'compiled')"


@pytest.fixture
def install(tmp_path):
    package = tmp_path / "tsdb"
    shutil.copytree(Path(jit.__file__).parent, package / "kernels" / "compiler")
    for module in errors, runner:
        shutil.copy(module.__file__, package)
    files = {"__init__": "", "limits": "STEP = 1", "kernels/inner": INNER, "kernels/outer": OUTER}
    for name, source in files.items():
        (package / f"{name}.py").write_text(source)
    return tmp_path


def run(install, first="pass", **variables):
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"from tsdb.kernels.outer import twice; {first}; {REPORT}"],
        cwd=install,
        env={**os.environ, "TSDB_CACHE_DIR": str(install / "cache"), **variables},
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


def test_a_linked_routine_is_cached_on_its_own_and_may_raise(install):
    call = "from tsdb.kernels.outer import hypotenuse as h; print(h(3, 4), len(h.stats.cache_hits), end=' ')"
    assert run(install, call) == "5.0 0 3 compiled"
    next((install / "cache").glob("root-*")).unlink()
    assert run(install, call) == "5.0 1 3 cached"
    with pytest.raises(AssertionError, match="ValueError: too large"):
        run(install, f"{call}; h(30, 40)")


@pytest.mark.skipif("x86-64-v3" not in processors.runnable_levels(), reason="needs AVX2")
def test_carried_code_runs_only_where_the_processor_has_its_features(install):
    carried, features = install / cache.CARRIED, processors.features_of("x86-64-v3")
    run(install, TSDB_CACHE_DIR=str(carried), **processors.variables_for("x86-64-v3"))
    assert run(install, NUMBA_CPU_FEATURES=features) == "3 cached"
    assert not (install / "cache").exists()
    assert run(install, NUMBA_CPU_FEATURES=features.replace("+fma", "-fma")) == "3 compiled"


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
    files = {"__init__": "", "a/__init__": "X = 1", "a/b": "from . import own", "a/c": "from .b import X"}
    for name, source in {**files, "a/own": statement}.items():
        (tmp_path / "tsdb" / f"{name}.py").write_text(source)
    monkeypatch.setattr(sources, "ROOT", tmp_path)
    monkeypatch.setattr(sources, "_read", sources._read.__wrapped__)
    hashed = {name.rpartition(".")[2] for name, _ in sources.sources_of.__wrapped__("tsdb.a.own")}
    assert hashed == {"own", *followed.split()}


def test_a_change_in_numba_is_no_silent_compilation(install):
    assert run(install) == "3 compiled"
    with pytest.raises(AssertionError, match="AttributeError.*_rebuild"):
        run(install, "from numba.core.compiler import CompileResult; del CompileResult._rebuild")


def test_numba_still_has_every_method_that_is_overridden():
    classes = [value for value in vars(pipeline).values() if isinstance(value, type)]
    classes = [ours for ours in classes if ours.__module__ == pipeline.__name__]
    for ours in {jit._Dispatcher, jit._Routine, jit.Compiled, *classes} - {pipeline._Typing}:
        methods = {name for name in vars(ours) if not name.startswith(("__", "_abc"))}
        methods -= {"attributes", "returns", "types_of", "obtain", "_load"}
        assert not methods - set(dir(ours.__base__)), ours


def test_numba_is_capped_at_a_minor_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = (
        line for line in project["dependencies"] if line.startswith("numba") and ";" not in line
    )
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
