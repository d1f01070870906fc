"""Compiles what a first search needs on other cores, while this one compiles what is needed at once.

numba compiles on one thread of a process, so the helpers are processes. They share nothing with this one but
the cache, and outlive it by a few seconds if need be: the search may be another command's.
"""

import functools
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tsdb.kernels.compiler.cache import cache_folder
from tsdb.kernels.compiler.sources import ROOT
from tsdb.runner import available_cores

# A kernel and the routines that it links to. Each process takes the first that nobody has, so long ones lead.
FIRST_SEARCH = (
    "knn.search.search_pages",
    "dtw.refine._run_stages",
    "dtw.finalists.measure_finalists",
    "dtw.refine.admit",
    "dtw.refine.exact_distance",
    "dtw.refine._measure",
)
FIRST_LOAD = ("pages.packing.extract_features",)
_MOST_HELPERS = 3


def start_helpers(needed: str) -> None:
    """Start them if this kernel, which is about to be compiled, is a sign that a search is coming."""
    # The executable of a frozen application, or of a host that embeds Python, would start that again.
    is_python = not hasattr(sys, "frozen") and Path(sys.executable or "").name.lower().startswith("python")
    if needed in (*FIRST_LOAD, FIRST_SEARCH[0]) and is_python and "TSDB_NO_HELPERS" not in os.environ:
        _start_once()


@functools.cache
def _start_once() -> None:
    for _ in range(min(available_cores() - 1, _MOST_HELPERS)):
        with suppress(OSError, RuntimeError):  # Without them it only takes longer.
            helper = compile_elsewhere(FIRST_SEARCH, cache_folder(), {}, subprocess.DEVNULL)
            threading.Thread(target=helper.wait, name="tsdb-helper", daemon=True).start()


def compile_elsewhere(
    names: tuple[str, ...], folder: Path, variables: dict[str, str], output: int
) -> subprocess.Popen[bytes]:
    """Start kernels/precompile.py, with the same packages as this process has."""
    paths = [str(ROOT), *(os.path.abspath(path) for path in sys.path)]
    ours = {"PYTHONPATH": os.pathsep.join(paths), "TSDB_CACHE_DIR": str(folder.absolute())}
    ours |= {"TSDB_NO_HELPERS": "1", "OPENBLAS_NUM_THREADS": "1"}  # numpy's idle threads spin at first.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "tsdb.kernels.precompile", *names],
        env={**os.environ, **ours, **variables},
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
