"""The hook's choice of what to carry. tools/freeze.py tests a real bundle."""

import pytest

from tsdb.integrations.pyinstaller.usage import may_use_files

modulegraph = pytest.importorskip("PyInstaller.lib.modulegraph.modulegraph")


@pytest.mark.parametrize(
    ("script", "module", "expected"),
    [
        ("import own, json", "def search(con): con.execute('load')", False),
        ("def main(con): con.load('t', 'x.csv')", "", True),
        ("import own", "class Window:\n def open(self): self.con.load('t', 'x.csv')", True),
        ("import tsdb.files", "", True),
    ],
)
def test_the_loader_is_carried_if_the_application_may_call_it(tmp_path, script, module, expected):
    (tmp_path / "tsdb").mkdir()
    files = {"app": script, "own": module, "json": "print(load)", "tsdb/__init__": "", "tsdb/files": ""}
    for name, source in files.items():
        (tmp_path / f"{name}.py").write_text(source)
    graph = modulegraph.ModuleGraph([str(tmp_path)])
    graph.add_script(str(tmp_path / "app.py"))
    assert may_use_files(graph) == expected
