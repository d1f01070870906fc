"""CSV and TSV. DuckDB spells the numbers, as Python's `repr` would, on several threads."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

from tsdb.files.duck import arrow_batches, arrow_table, open_duckdb, texts_of
from tsdb.files.parsing.cells import csv_cell
from tsdb.files.writing.rows import Part, Rows
from tsdb.sqltext import quote_text

_SPREADSHEET_COLUMNS = 16_000
_TIME = "strftime(make_timestamp(t), '%Y-%m-%d %H:%M:%S{}')"


def write_text(rows: Rows, file: TextIO, delimiter: str) -> None:
    mark, channels = quote_text(delimiter), rows.settings.channels
    if rows.long:
        names = ["time", *rows.value_names]
        time = f"if(t % 1000000 = 0, {_TIME.format('')}, {_TIME.format('.%f')})"
        cells = [time, *(f"v{at}::DOUBLE" for at in range(channels))]
        sql = f"concat_ws({mark}, {', '.join(cells)})"
    elif channels == 1 and 1 < rows.longest <= _SPREADSHEET_COLUMNS and not rows.is_too_ragged:
        names = [f"t{at}" for at in range(rows.longest)]
        padding = f"repeat({mark}, {rows.longest} - len(series))"
        sql = f"array_to_string(series::DOUBLE[]::VARCHAR[], {mark}) || {padding}"
    else:
        names = ["series"]
        sql = f"""'"' || replace(series::DOUBLE[]{"[]" * (channels > 1)}::VARCHAR, ' ', '') || '"'"""
    file.write(_line(rows.names + names, delimiter) + "\n")

    def spelled(part: Part) -> str:
        starts = [_line(cells, delimiter) + delimiter for cells in part.cells]
        with duck.cursor() as cursor:
            cursor.register("part", arrow_table(part.readings() if rows.long else {"series": part.lists()}))
            ends = [
                t for b in arrow_batches(cursor.sql(f"SELECT {sql} FROM part")) for t in texts_of(b.child(0))
            ]
        if not rows.long:
            return "".join([f"{start}{end}\n" for start, end in zip(starts, ends)])
        stops = part.lengths.cumsum().tolist()
        own = (ends[first:stop] for first, stop in zip([0, *stops], stops))
        return "".join([start + f"\n{start}".join(lines) + "\n" for start, lines in zip(starts, own)])

    with TemporaryDirectory(prefix="tsdb-") as scratch, open_duckdb(Path(scratch), 1) as duck:
        texts: Any = rows.runner.map(spelled, rows.parts())
        with closing(texts):
            file.writelines(texts)


def _line(cells: Iterable[Any], delimiter: str) -> str:
    return delimiter.join(map(csv_cell, cells))
