import ast
import csv
import re
from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient

from tests.naive import profile

ROOT = Path(__file__).parents[2]


def test_the_example_runs_in_jupyter_and_shows_each_picture_once(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/notebook.md").read_text("utf-8"), re.DOTALL)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, blocks)))
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "docs"}}).execute()
    shown = [[output.data for output in cell.outputs if "data" in output] for cell in notebook.cells]
    (loaded,), *pictures, (numbers,) = shown
    assert "loaded 61 series of 12 points" in loaded["text/plain"]
    assert [["image/png" in data for data in cell] for cell in pictures] == [[True]] * 3

    _, *lines = csv.reader((ROOT / "docs/elnino.csv").read_text().splitlines())
    years = {int(year): np.array(months, float) for year, *months in lines}
    worst = profile.discords(*profile.every_pair(years, 6, 1, lambda window: window), 6, k=2)
    assert ast.literal_eval(numbers["text/plain"]) == ((61, 12), [found[:2] for found in worst])
