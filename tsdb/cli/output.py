"""A query's rows as a table, CSV or JSON. All three stream."""

import json
import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
from apsw.unicode import text_width

from tsdb.cli.progress import bar
from tsdb.dbapi.cursor import Cursor
from tsdb.dbapi.display import shown
from tsdb.files.parsing.cells import csv_cell

_Result = Iterable[Sequence[Any]]

_ROWS_MEASURED = 1000


def write_result(cursor: Cursor, format: str, out: TextIO) -> None:
    if cursor.description:
        bar.clear()
        writer = {"table": write_table, "csv": _write_csv, "json": _write_json}[format]
        writer([column[0] for column in cursor.description], cursor, out)


def write_table(names: Sequence[str], rows: _Result, out: TextIO) -> None:
    rows = iter(rows)
    first = list(islice(rows, _ROWS_MEASURED))
    lines = [[shown(value) for value in row] for row in (names, *first)]
    widths = [max(map(text_width, column)) for column in zip(*lines)]
    numeric = [any(isinstance(row[at], int | float) for row in first) for at in range(len(names))]
    lines.insert(1, ["─" * width for width in widths])
    bar.clear()
    for line in chain(lines, ([shown(value) for value in row] for row in rows)):
        pads = (" " * (width - text_width(cell)) for cell, width in zip(line, widths))
        cells = (pad + cell if right else cell + pad for cell, pad, right in zip(line, pads, numeric))
        out.write("  ".join(cells).rstrip() + "\n")


def _write_csv(names: Sequence[str], rows: _Result, out: TextIO) -> None:
    for row in chain([names], rows):
        out.write((",".join(map(csv_cell, row)) or '""') + "\n")


def _write_json(names: Sequence[str], rows: _Result, out: TextIO) -> None:
    keys = [json.dumps(f"{name}:{at}" if name in names[:at] else name) for at, name in enumerate(names)]
    out.write("[")
    for count, row in enumerate(rows):
        members = ", ".join(f"{key}: {_json(value)}" for key, value in zip(keys, row))
        out.write((",\n " if count else "") + "{" + members + "}")
    out.write("]\n")


def _json(value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return "9e999" if value > 0 else "-9e999"  # JSON has no infinity; this is how SQLite spells it.
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return json.dumps(value, default=bytes.hex, ensure_ascii=False)
