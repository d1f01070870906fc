"""Parquet tables. Their numbers and times are read as they are stored, never through text."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from itertools import pairwise

import nanoarrow.ipc
import numpy as np

from tsdb.files.duck import (
    BATCH_ROWS,
    MEMORY,
    arrow_batches,
    arrow_errors,
    file_sql,
    lists_of,
    numbers_of,
    path_sql,
    texts_of,
)
from tsdb.files.guess.columns import WideColumns
from tsdb.files.parsing.cells import FORMULA
from tsdb.files.parsing.records import MOST_PADDED, Chunk
from tsdb.files.parsing.table import HEAD_ROWS, TAIL_ROWS, FileRow, Table
from tsdb.files.source import Source
from tsdb.series import Series
from tsdb.sqltext import quote_text

_CHUNK_VALUES = 1 << 19
_BATCHES_AHEAD = 32
_MOST_LISTED = 40 * 10**6  # Values in a batch of whole rows.
_GROUPS_HELD = 16  # A few copies on each thread.
_TICKS_IN_A_SECOND = {"tDs": 1, "tDm": 10**3, "tDu": 10**6, "tDn": 10**9}  # By Arrow's format.
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


class ParquetTable(Table):
    """Column n is `rn` as it is stored and `cn` as text. The header is row 0."""

    has_header = True

    def __init__(self, source: Source) -> None:
        self.source, source.unit = source, "row"
        file = f"read_parquet({file_sql(source.path)})"
        names, kinds = zip(*(column[:2] for column in source.query(f"DESCRIBE FROM {file}")))
        self._kinds, self._arrow_types = list(kinds), dict(enumerate(_arrow_types(source)))
        self._stored = f"{file} AS stored({', '.join(f'r{at}' for at in range(len(names)))})"
        for at, kind in self._arrow_types.items():
            if ticks := _TICKS_IN_A_SECOND.get(kind):
                self._kinds[at] = "DOUBLE"
                self._stored = f"(SELECT * REPLACE (r{at} / {ticks} AS r{at}) FROM {self._stored})"
                source.notes.append(f"read the durations in {names[at]!r} as seconds")
        ((self._count,),) = source.query(f"SELECT count(*) FROM {file}")
        # A row group cannot spill, and its writer chose its size.
        ((group,),) = source.query(
            "SELECT coalesce(max(n), 0) FROM (SELECT sum(greatest(8 * num_values, total_uncompressed_size)) "
            f"AS n FROM parquet_metadata({path_sql(source.path)}) GROUP BY row_group_id)"
        )
        source.duck.execute(f"SET memory_limit = '{MEMORY + _GROUPS_HELD * group}B'")
        rows = [[name.strip() for name in names], *self._cells(0, HEAD_ROWS)]
        self.head = [FileRow(n, n, cells) for n, cells in enumerate(rows)]

    def count(self) -> int:
        return int(self._count)

    def tail(self) -> list[list[str]]:
        if "VARCHAR" not in self._kinds:  # No row has a name, so this would be a read for nothing.
            return []
        return self._cells(max(0, self._count - TAIL_ROWS), TAIL_ROWS)

    def cut(self, count: int) -> list[int]:
        self._count -= count
        self._stored = f"(FROM {self._stored} LIMIT {self._count})"
        self.head = self.head[: self._count + 1]
        return list(range(self._count + 1, self._count + count + 1))

    def scan(self, skip: int, width: int, keep_rejects: bool = False) -> str:
        texts = ", ".join(f"{self._text(at)} AS c{at}" for at in range(width))
        return f"(SELECT *, {texts} FROM {self._stored})"

    def number(self, at: int, decimal: str) -> str:
        stored = _NUMERIC.fullmatch(self._kinds[at])
        return f"coalesce(r{at}::DOUBLE, 'nan')" if stored else super().number(at, decimal)

    def instant(self, at: int) -> str | None:
        if self._arrow_types.get(at) == "pandas.period":
            raise self.source.error(
                f"{self.head[0].cells[at]!r} holds pandas periods; use to_timestamp(), or leave out --time"
            )
        if self._arrow_types.get(at) in _TICKS_IN_A_SECOND:
            return f"try_cast(r{at} * 1e6 AS BIGINT)"
        return f"epoch_us(r{at})" if re.fullmatch(r"DATE|TIMESTAMP[\w ]*", self._kinds[at]) else None

    def is_filled(self, at: int) -> str:
        return super().is_filled(at) if self._kinds[at] == "VARCHAR" else f"r{at} IS NOT NULL"

    def find(self, skip: int, width: int, condition: str, limit: int) -> list[FileRow]:
        numbered = f"SELECT *, row_number() OVER () AS n FROM {self.scan(skip, width)}"
        cells = ", ".join(f"coalesce(c{at}, '')" for at in range(width))
        rows = self.source.query(f"SELECT n, {cells} FROM ({numbered}) WHERE {condition} LIMIT {limit}")
        return [FileRow(n, n, cells) for n, *cells in rows]

    def chunks(self, wide: WideColumns) -> Iterator[Chunk]:
        """The series of a wide table. Their values come in a stream of their own, whatever their lengths."""
        source, table = self.source, self.scan(0, len(self._kinds))
        values, lengths = self._packed(wide.channels[0][0]) if wide.packed else self._spread(wide)
        cells = [f"coalesce(c{at}, '')" for at in wide.kept]
        rows, flat = (source.cleanup.enter_context(source.duck.cursor()) for _ in range(2))
        if not wide.packed and min(self._count, BATCH_ROWS) * len(self._kinds) <= _MOST_LISTED:
            batches = arrow_batches(flat.sql(f"SELECT {values} FROM {table}"))
            stream = _Numbers(source.ahead((lists_of([batch.child(0)])[1] for batch in batches), 1))
        else:  # This is slower, but a batch of whole rows could take any amount of memory.
            batches = arrow_batches(flat.sql(f"SELECT unnest({values}) FROM {table}"))
            stream = _Numbers(
                source.ahead((numbers_of(b.child(0), np.float64) for b in batches), _BATCHES_AHEAD)
            )
        lengths = f"coalesce(nullif({lengths}::BIGINT[], []), [0])"
        done = 0
        for batch in arrow_batches(rows.sql(f"SELECT {', '.join([lengths, *cells])} FROM {table}")):
            lists, *kept = batch.children
            (channels, own), columns = lists_of([lists], np.int64), list(map(texts_of, kept))
            firsts = np.r_[0, channels.cumsum()]
            edges = np.r_[0, own.cumsum()][firsts]
            cuts = np.flatnonzero(np.diff(edges[:-1] // _CHUNK_VALUES, prepend=-1)).tolist()
            for start, stop in pairwise([*cuts, len(channels)]):
                source.progress(done + stop, self._count)
                yield Chunk(
                    done + 1 + np.arange(start, stop),
                    [column[start:stop] for column in columns],
                    channels[start:stop],
                    own[firsts[start] : firsts[stop]],
                    stream.take(edges[stop] - edges[start]),
                )
            done += len(channels)

    def _cells(self, skip: int, count: int) -> list[list[str]]:
        """Some rows as text. The start of a list is enough to show that it is a series."""
        columns = range(len(self._kinds))
        starts = [f"r{at}[:3] AS r{at}" if self._depth(at) else f"r{at}" for at in columns]
        rows = self.source.query(
            f"SELECT {', '.join(map(self._text, columns))} "
            f"FROM (SELECT {', '.join(starts)} FROM {self._stored} LIMIT {count} OFFSET {skip})"
        )
        return [[(cell or "").strip() for cell in row] for row in rows]

    def _spread(self, wide: WideColumns) -> tuple[str, str]:
        """SQL for a row's values, channel after channel, and for the length of each channel."""
        values = [self.number(at, wide.decimal) for channel in wide.channels for at in channel]
        return f"[{', '.join(values)}]", str([len(channel) for channel in wide.channels])

    def _packed(self, at: int) -> tuple[str, str]:
        depth = self._depth(at) or 1 + _starts_nested(self.head[1:], at)
        series = f"r{at}::DOUBLE{'[]' * depth}"
        if depth == 1:
            return f"[coalesce(x, 'nan') FOR x IN {series}]", f"[coalesce(len({series}), 0)]"
        widths = f"[len(x) FOR x IN {series}]"
        ragged = "error('the steps of a series have different numbers of channels')"
        too_padded = f"list_max({widths}) > {MOST_PADDED} * list_avg({widths})"
        channels = f"range(if({too_padded}, {ragged}, list_max({widths})))"
        return (
            f"flatten([[coalesce(x[k + 1], 'nan') FOR x IN {series}] FOR k IN {channels}])",
            f"[len({series}) FOR k IN {channels}]",
        )

    def _depth(self, at: int) -> int:
        """How deeply a column's lists are nested."""
        return len(re.findall(r"\[\d*\](?=[\[\]\d]*$)", self._kinds[at]))

    def _text(self, at: int) -> str:
        if self._kinds[at] == "VARCHAR":  # Guarded as in our CSV files, since loading takes one guard off.
            return rf"regexp_replace(r{at}, {quote_text(f'^{FORMULA.pattern}')}, '''\0')"
        return f"r{at}::DOUBLE::VARCHAR" if self._kinds[at] == "FLOAT" else f"r{at}::VARCHAR"


class _Numbers:
    """Arrays read as one. They are copied only where what is taken spans them."""

    def __init__(self, parts: Iterator[Series]) -> None:
        self._parts, self._rest = parts, np.empty(0)

    def take(self, count: int) -> Series:
        taken = []
        while count > len(self._rest):
            taken.append(self._rest)
            count, self._rest = count - len(self._rest), next(self._parts)
        last, self._rest = self._rest[:count], self._rest[count:]
        return np.concatenate([*taken, last]) if taken else last


def _arrow_types(source: Source) -> list[str]:
    """Each column's extension or format, if Arrow wrote the file. To Parquet, a duration is any integer."""
    query = f"SELECT value FROM parquet_kv_metadata({path_sql(source.path)}) WHERE key = 'ARROW:schema'"
    for (schema,) in source.query(query):
        with arrow_errors(), nanoarrow.ipc.InputStream.from_readable(b64decode(schema)) as stream:
            fields = nanoarrow.c_array_stream(stream).get_schema().children
            return [
                dict(f.metadata or {}).get(b"ARROW:extension:name", b"").decode() or f.format for f in fields
            ]
    return []


def _starts_nested(body: Sequence[FileRow], at: int) -> bool:
    return any(re.match(r"\[\s*\[", row.cells[at]) for row in body)
