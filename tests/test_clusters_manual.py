import re
import runpy
from pathlib import Path

MANUAL = (Path(__file__).parents[1] / "docs/clusters.md").read_text(encoding="utf-8")


def test_the_examples_run_and_their_assertions_hold(tmp_path, monkeypatch):
    script = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
    assert script.count("assert") >= 4
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(script, encoding="utf-8")
    runpy.run_path("example.py")["con"].close()
