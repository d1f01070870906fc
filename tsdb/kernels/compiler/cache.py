"""A disk cache of compiled kernels that survives edits, damage and read-only installs.

numba's own cache misses an edit to a callee in another file, fails without a writable folder
beside the source, and trusts whatever it reads. Here each compiled signature is one checksummed
file, named by a hash of everything that shaped it and replaced atomically.
"""

import ast
import functools
import importlib.util
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys

_CHECKSUM_BYTES = 16
_ROOT = Path(__file__).parents[__name__.count(".")]  # The folder that holds tsdb.


def cache_folder() -> Path:
    if chosen := os.environ.get("TSDB_CACHE_DIR"):
        return Path(chosen)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(base).expanduser() / "sqlite-tsdb"


class DiskCache(NullCache):
    """A file that is missing, damaged or cannot be written only costs a compilation.

    Any other failure means that numba has changed beneath us, and is raised.
    """

    def __init__(self, function: Any) -> None:
        self._name = function.__name__
        self._origin = None
        # Read now, as an upgrade may replace the files before the first call. Only tsdb's imports are
        # followed, and kernels that one function makes differ only in their closures, so no others are kept.
        with suppress(OSError):
            if _is_ours(function.__module__) and not function.__closure__:
                self._origin = function.__module__, function.__qualname__, _sources(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = b""
        if path := self._path(signature, context.codegen()):
            with suppress(OSError):
                stored = path.read_bytes()
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != xxhash.xxh3_128_digest(payload):
            return None
        rtsys.initialize(context)  # numba's own cache loads the whole compiler here, doubling start-up time.
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature, result.codegen)
        if not path or result.library.has_dynamic_globals:  # Those are this process's addresses.
            return
        payload = serialize.dumps(result._reduce())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder, path.name)
                draft.write_bytes(xxhash.xxh3_128_digest(payload) + payload)
                draft.replace(path)

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        if not self._origin:
            return None
        tools = numba.__version__, llvmlite.__version__, np.__version__, sys.version, numba.config.BOUNDSCHECK
        key = xxhash.xxh3_128_hexdigest(
            repr((self._origin, signature, codegen.magic_tuple(), tools)).encode()
        )
        try:
            return cache_folder() / f"{self._name}-{key}"
        except RuntimeError:  # The user has no home folder.
            return None


@functools.cache
def _sources(module: str) -> list[tuple[str, str]]:
    """The name and hash of a module, and of every one of tsdb's that it imports, however indirectly."""
    hashes, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) not in hashes:
            hashes[name], imported = _read(name)
            waiting += imported
    return sorted(hashes.items())


@functools.cache
def _read(module: str) -> tuple[str, list[str]]:
    """A hash of a module's source, and the modules of tsdb that it imports."""
    is_package = _is_package(module)
    source = Path(_stem(module) + ("/__init__.py" if is_package else ".py")).read_bytes()
    package = module if is_package else module.rpartition(".")[0]
    return xxhash.xxh3_128_hexdigest(source), list(_imported(_parse_head(source), package))


def _parse_head(source: bytes) -> ast.Module:
    """The source as far as its last import. Parsing all of every kernel's would slow each start."""
    end = source.find(b"\n\n", source.rfind(b"import"))
    try:
        return ast.parse(source[:end] if end > 0 else source)
    except SyntaxError:  # The cut fell inside a statement.
        return ast.parse(source)


def _imported(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:  # `import a.b` binds all of a.
                yield from _within(alias.name if alias.asname else alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            if _is_ours(base) and not _is_package(base):
                yield base
            elif _is_ours(base):
                for alias in node.names:  # A module of the package, or else anything that it defines.
                    yield from _within(f"{base}.{alias.name}") or _within(base)


def _within(name: str) -> list[str]:
    """The module of tsdb with this name, or all of the package's."""
    if not _is_ours(name):
        return []
    stem = Path(_stem(name))
    files = [*stem.parent.glob(f"{stem.name}.py"), *stem.rglob("*.py")]
    names = (".".join(file.relative_to(_ROOT).with_suffix("").parts) for file in files)
    return [name.removesuffix(".__init__") for name in names]


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "tsdb"


def _is_package(module: str) -> bool:
    return os.path.isfile(os.path.join(_stem(module), "__init__.py"))  # A move can leave an empty folder.


def _stem(module: str) -> str:
    return os.path.join(_ROOT, *module.split("."))
