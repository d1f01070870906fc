"""The source on which a module's kernels depend, for the cache's keys."""

import ast
import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

ROOT = Path(__file__).parents[__name__.count(".")]  # The folder that holds tsdb.


@functools.cache
def sources_of(module: str) -> list[tuple[str, str]]:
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
            if is_ours(base) and not _is_package(base):
                yield base
            elif is_ours(base):
                for alias in node.names:  # A module of the package, or else anything that it defines.
                    yield from _within(f"{base}.{alias.name}") or _within(base)


def _within(name: str) -> list[str]:
    """The module of tsdb with this name, or all of the package's."""
    if not is_ours(name):
        return []
    stem = Path(_stem(name))
    files = [*stem.parent.glob(f"{stem.name}.py"), *stem.rglob("*.py")]
    names = (".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files)
    return [name.removesuffix(".__init__") for name in names]


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "tsdb"


def _is_package(module: str) -> bool:
    return os.path.isfile(os.path.join(_stem(module), "__init__.py"))  # A move can leave an empty folder.


def _stem(module: str) -> str:
    return os.path.join(ROOT, *module.split("."))
