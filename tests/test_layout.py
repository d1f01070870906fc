"""Imports point one way, as docs/architecture.md says. Lazy ones and those for type checking count."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# The parts of a package, lowest first. Those in one string may not import each other.
# Every folder must be here. A module that is not may stand anywhere that makes no cycle.
ORDERS = {
    "tsdb": [
        "errors",
        "checks series sqltext runner times",
        "clock",
        "bands wide",
        "kernels",
        "store",
        "search mining readings",
        "extension",
        "dbapi",
        "__init__",
        "files integrations plot spark",
        "cli",
        "__main__",
    ],
    "tsdb.kernels": [
        "compiler narrow",
        "codec normalize",
        "pages dtw shapes outliers",
        "knn windows",
        "profile",
    ],
    "tsdb.store": [
        "values",
        "locks sidecar single_file",
        "store",
        "parts",
        "collection",
        "catalog writing",
        "upkeep",
    ],
    "tsdb.search": ["nearest", "profile"],
    "tsdb.mining": ["sink", "outliers"],
    "tsdb.readings": ["points rates zones", "grid", "entries", "sensor", "repeats trim", "regrid", "adding"],
    "tsdb.extension": ["session", "collections", "functions models", "registration"],
    "tsdb.dbapi": ["conversion", "bulk guard", "cursor", "connection", "internal"],
    "tsdb.files": ["source", "parsing", "guess", "formats", "tables", "instruments writing", "load export"],
    "tsdb.integrations": ["pyinstaller"],
}
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("tsdb/**/*.py")}


def nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imports(path):
    """The modules of tsdb that a file imports. A package is its `__init__`."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            if name.partition(".")[0] == "tsdb":
                home = name.rpartition(".")[0]
                yield next(m for m in (name, f"{name}.__init__", home, f"{home}.__init__") if m in MODULES)


@pytest.fixture(scope="module")
def graphs():
    """For each package, which of its parts import which. A folder is one part, whatever it holds."""
    graphs = defaultdict(lambda: defaultdict(set))
    for module, path in MODULES.items():
        for imported in set(imports(path)) - {module}:
            own, other = module.split("."), imported.split(".")
            fork = next(at for at, (one, two) in enumerate(zip(own, other)) if one != two)
            graphs[".".join(own[:fork])][own[fork]].add(other[fork])
    return graphs


def heights(package):
    return {part: height for height, parts in enumerate(ORDERS.get(package, ())) for part in parts.split()}


def test_no_modules_or_folders_import_each_other_in_a_cycle(graphs):
    # A cycle of modules shows as one of parts in the smallest package that holds them all.
    assert set(graphs) > set(ORDERS)
    for graph in graphs.values():
        TopologicalSorter(graph).prepare()  # Raises CycleError, which lists the cycle.


@pytest.mark.parametrize("package", ORDERS)
def test_each_part_imports_only_from_beneath_it(graphs, package):
    height, graph = heights(package), graphs[package]
    upward = {
        (part, other)
        for part in height
        for other in graph[part] & height.keys()
        if height[other] >= height[part]
    }
    assert not upward


def test_the_orders_name_every_folder_and_nothing_that_is_gone():
    listed = {f"{package}.{part}" for package in ORDERS for part in heights(package)}
    folders = {module.rpartition(".")[0] for module in MODULES} - {"tsdb"}
    top_modules = {module for module in MODULES if module.count(".") == 1}
    assert folders | top_modules <= listed <= folders | MODULES.keys()


def test_mining_knows_no_store_so_that_spark_can_run_it(graphs):
    assert "store" not in graphs["tsdb"]["mining"]


@pytest.mark.parametrize("kind", ["sidecar", "single_file"])
def test_a_value_store_knows_no_series_and_is_named_in_one_place(graphs, kind):
    store = graphs["tsdb.store"]
    assert store[kind] <= {"values", "transaction", "versions", "filesystem"}
    assert [part for part in store if kind in store[part]] == ["store"]


def test_only_the_driver_touches_a_connections_guard():
    touching = {
        module.split(".")[1]
        for module, path in MODULES.items()
        if any(isinstance(node, ast.Attribute) and node.attr == "_guard" for node in nodes(path))
    }
    assert touching == {"dbapi"}


def test_oracles_import_nothing_from_tsdb():
    oracles = list((ROOT / "tests" / "naive").glob("*.py"))
    assert oracles
    assert not [path for path in oracles if any(imports(path))]
