"""Whether an application needs tsdb's readers of files, which bring 80 MB with DuckDB."""

import sys
from types import CodeType
from typing import Any

_NEVER_CALL_IT = {*sys.stdlib_module_names, "tsdb", "numpy", "numba", "apsw"}


def may_use_files(graph: Any) -> bool:
    """Whether it imports them, or its own code or libraries call a `load`, on whatever object."""
    if graph.find_node("tsdb.files"):
        return True
    waiting = [node for node in graph.iter_graph() if type(node).__name__ == "Script"]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if isinstance(node.code, CodeType) and _names_load(node.code):
            return True
        for imported in filter(None, graph.outgoing(node)):
            if imported not in seen and imported.identifier.partition(".")[0] not in _NEVER_CALL_IT:
                seen.add(imported)
                waiting.append(imported)
    return False


def _names_load(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "load" in code.co_names or any(map(_names_load, inner))
