"""The command line: loading and exporting beside DuckDB by itself, and start-up beside Python's.

Each side is a process of its own, timed from start to exit.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tools.speed.harness import THREADS, Bench, Measure, Result, timed
from tsdb.sqltext import quote_text


class Shape(NamedTuple):
    columns: str  # SQL over the line's number, `n`.
    line_bytes: float  # As CSV.
    flags: tuple[str, ...] = ()
    order: str = ""  # What the reader, too, must sort by.


def _noise(*keys: object) -> str:
    return f"(hash({', '.join(map(str, keys))}) % 10000000) / 1e6"


SHAPES = {
    "wide": Shape("n % 7 AS label, " + ", ".join(f"{_noise('n', at)} AS t{at}" for at in range(256)), 2277),
    "long": Shape(
        "'sensor' || n % 8 AS sensor, TIMESTAMP '2020-01-01' + to_seconds(n // 8) AS time, "
        f"{_noise('n')} AS v",
        36.9,
        ("--time", "time", "--value", "v", "--by", "sensor"),
        "ORDER BY sensor, time",
    ),
}
_DUCKDB = f"""
import sys, duckdb, nanoarrow
duck = duckdb.connect(config=dict(memory_limit=sys.argv[3], threads={THREADS}, temp_directory=sys.argv[2]))
duck.execute("SET enable_progress_bar = false")
if (rows := duck.sql(sys.argv[1])) is not None:
    for batch in nanoarrow.c_array_stream(rows):
        pass
"""


def cases(bench: Bench) -> Iterator[Result]:
    for suffix, usual in (".csv", 2e9), (".parquet", 5e8):
        for shape in SHAPES:
            if bench.wants(f"load: {shape} {suffix[1:]}"):
                with TemporaryDirectory() as folder:
                    yield from loading(
                        generate(shape, bench.scaled(int(usual)), Path(folder, shape + suffix))
                    )
    for suffix in ".csv", ".parquet":
        if bench.wants(f"export: {suffix[1:]}"):
            with TemporaryDirectory() as folder:
                yield exporting(
                    generate("wide", bench.scaled(2 * 10**8), Path(folder, "wide.parquet")), suffix
                )
    if bench.wants("start-up"):
        yield from _starting()


def generate(shape: str, size: int, path: Path) -> Path:
    """A table that would take `size` bytes as CSV."""
    columns, line_bytes, *_ = SHAPES[shape]
    query = f"SELECT {columns} FROM range({int(size / line_bytes)}) AS lines(n)"
    run_duckdb(f"COPY ({query}) TO {quote_text(str(path))}", path.parent)
    return path


def loading(path: Path) -> Iterator[Result]:
    _, _, flags, order = SHAPES[path.stem]
    name, rows = f"load: {path.stem} {path.suffix[1:]}", f"FROM {quote_text(str(path))} {order}"
    with TemporaryDirectory(dir=path.parent) as folder:
        ours = run_python("-m", "tsdb", "load", f"{folder}/x.db", "t", str(path), *flags)
        note = f"{path.stat().st_size / 1e6:,.0f} MB file"
        peer = f"DuckDB {'reads and sorts' if order else 'reads'} it, storing nothing"
        yield Result(name, ours, peer, run_duckdb(rows, Path(folder)), note)
        if not order:
            storing = f"ATTACH {quote_text(f'{folder}/duck.db')} AS d; CREATE TABLE d.t AS {rows}"
            yield Result(name.replace(":", ","), ours, "DuckDB stores it", run_duckdb(storing, Path(folder)))


def exporting(path: Path, suffix: str) -> Result:
    with TemporaryDirectory(dir=path.parent) as folder:
        database, output = f"{folder}/x.db", f"{folder}/out{suffix}"
        run_python("-m", "tsdb", "load", database, "t", str(path))
        ours = run_python("-m", "tsdb", "export", database, "t", output)
        note = f"{Path(output).stat().st_size / 1e6:,.0f} MB file"
        theirs = run_duckdb(f"COPY (FROM {quote_text(str(path))}) TO {quote_text(output)}", Path(folder))
    return Result(f"export: {suffix[1:]}", ours, "DuckDB writes it from Parquet", theirs, note)


def _starting() -> Iterator[Result]:
    bare = run_python("-c", "import sqlite3", repeats=5)
    yield Result("start-up, --help", run_python("-m", "tsdb", "--help", repeats=5), "import sqlite3", bare)
    with TemporaryDirectory() as folder:
        run_python("-m", "tsdb", "demo", database := f"{folder}/x.db")
        search = "SELECT * FROM dtw_knn((SELECT series FROM signals WHERE id = 1), 5)"
        ours = run_python("-m", "tsdb", "sql", database, search, repeats=3)
    yield Result("start-up, a search", ours, "import numba", run_python("-c", "import numba", repeats=3))


def run_duckdb(sql: str, scratch: Path) -> Measure:
    memory = "1GB" if "ORDER BY" in sql else "4GB"  # Its sort, like ours, has to spill.
    return run_python("-c", _DUCKDB, sql, str(scratch), memory)


def run_python(*arguments: str, repeats: int = 1) -> Measure:
    command = [sys.executable, *arguments]
    return timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), repeats)
