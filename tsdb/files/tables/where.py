"""--where: the user's condition on a table's lines, in DuckDB's SQL."""

import re
from collections.abc import Mapping, Sequence

import duckdb

from tsdb.files.parsing.numbers import is_missing, is_value
from tsdb.files.parsing.table import FileRow, Table
from tsdb.sqltext import quote_name


def where_sql(
    table: Table, names: Sequence[str], body: Sequence[FileRow], decimal: str, times: Mapping[int, str]
) -> str:
    """The condition, for a scan of the table. `times` has the SQL of the microseconds in some columns.

    A column is a number if most of its first cells are, and none is a code such as 007. Empty cells are NULL.
    """
    source, columns = table.source, dict[str, str]()
    for at, name in enumerate(names):
        cells = [row.cells[at] for row in body if at < len(row.cells) and not is_missing(row.cells[at])]
        if at in times:
            sql = f"make_timestamp({times[at]})"
        elif 2 * sum(map(is_value, cells)) > len(cells) and not any(re.match(r"0\d", cell) for cell in cells):
            sql = f"nullif(nullif({table.number(at, decimal)}, 'nan'), 'infinity')"
        else:
            sql = f"nullif(trim(c{at}), '')"
        columns.setdefault(quote_name(name.lower() or f"column_{at + 1}"), sql)
    try:
        source.query(f"CREATE MACRO is_wanted({', '.join(columns)}) AS ({source.options.where}\n)")
        condition = f"coalesce(is_wanted({', '.join(columns.values())}), false)"
        source.query(f"EXPLAIN FROM {table.scan(0, len(names))} WHERE {condition}")
    except duckdb.Error as error:
        problem = str(error).splitlines()[0]
        raise source.error(
            f"--where cannot be used ({problem}); the columns are {', '.join(names[:12])}"
        ) from None
    return condition
