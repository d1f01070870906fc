"""Imports point one way, as docs/architecture.md says."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"errors", "checks", "series", "bands", "times", "grid", "sqltext", "runner"},
    {"kernels"},
    {"store"},
    {"search", "mining"},
    {"extension"},
    {"dbapi"},
    {"__init__"},
    {"files", "integrations", "spark"},
    {"cli"},
    {"__main__"},
]
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def imported_parts(path):
    """The packages and top-level modules of tsdb that a file imports, however lazily."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, part, *_ = f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".").split(".")
                if package == "tsdb":
                    yield part if part in HEIGHTS else "__init__"


def test_each_part_imports_only_from_beneath_it():
    wrong = set()
    for path in (ROOT / "tsdb").rglob("*.py"):
        own = path.relative_to(ROOT / "tsdb").parts[0].removesuffix(".py")
        allowed = {own, *LAYERS[0], *(part for part in HEIGHTS if HEIGHTS[part] < HEIGHTS[own])}
        if own == "mining":  # So that Spark can run it.
            allowed.remove("store")
        wrong |= {(str(path.relative_to(ROOT)), part) for part in set(imported_parts(path)) - allowed}
    assert not wrong


def test_oracles_import_nothing_from_tsdb():
    oracles = list((ROOT / "tests" / "naive").glob("*.py"))
    assert oracles
    assert not [path for path in oracles if any(imported_parts(path))]
