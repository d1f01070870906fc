"""Fills the cache ahead of need: `python -m tsdb.kernels.precompile [kernel ...]`.

Given names, it compiles those that no other process is compiling. Given none, it compiles every kernel
and prints the files that hold them.
"""

import os
import sys
from importlib import import_module
from typing import Any

from tsdb.kernels.compiler.cache import cache_folder
from tsdb.kernels.compiler.jit import LINKED, Compiled
from tsdb.kernels.signatures import SIGNATURES


def find(name: str) -> tuple[Compiled, list[tuple[Any, ...]]]:
    """A kernel or linked routine, and each way in which it is called."""
    module_name, _, function = name.rpartition(".")
    module = import_module(f"tsdb.kernels.{module_name}")
    if name in LINKED:
        return LINKED[name], [LINKED[name].signature.args]
    kernel = getattr(module, function)
    return kernel, [kernel.types_of(arguments) for arguments in SIGNATURES[name]]


def is_listed(name: str, kinds: tuple[Any, ...]) -> bool:
    return name in SIGNATURES and kinds in find(name)[1]


def compile_unclaimed(names: list[str]) -> None:
    for name in names:
        kernel, signatures = find(name)
        for kinds in signatures:
            # Whoever has deleted the folder does not want it back.
            if cache_folder().is_dir() and kernel.cache.is_wanted(kinds, kernel.targetctx):
                kernel.obtain(kinds)


def compile_all() -> list[str]:
    """Give the names of their files in the cache."""
    files = []
    kernels = [find(name) for name in SIGNATURES]
    for kernel, signatures in kernels + [find(name) for name in LINKED]:
        for kinds in signatures:
            kernel.compile(kinds)
            files.append(kernel.cache.path(kinds, kernel.targetctx).name)
    return files


if __name__ == "__main__":
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # numba would import it, for nothing.
    if sys.argv[1:]:
        compile_unclaimed(sys.argv[1:])
    else:
        print(*compile_all(), flush=True)
    os._exit(0)  # Freeing the compiler's objects would only take time.
