"""Lines of text in blocks, which DuckDB splits into cells and converts on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import nanoarrow
import numpy as np
from numpy.typing import NDArray

from tsdb.files.duck import MOST_THREADS, arrow_batches, arrow_table
from tsdb.files.parsing.numbers import number_sql
from tsdb.files.source import Source
from tsdb.runner import Runner, finish
from tsdb.sqltext import quote_text

Result = TypeVar("Result")

_BLOCKS_AHEAD = 24
SEPARATOR = "\x1f"  # Between cells whose quotes have been taken off, and which may hold any delimiter.


class Lines(NamedTuple):
    numbers: NDArray[np.int64]
    data: NDArray[np.uint8]  # UTF-8.
    edges: NDArray[np.int64]  # Of the lines in `data`.
    separator: str

    @classmethod
    def of(cls, numbers: Sequence[int], texts: Sequence[str], separator: str) -> "Lines":
        encoded = list(map(str.encode, texts))
        data = np.frombuffer(b"".join(encoded), np.uint8)
        return cls(np.array(numbers), data, np.cumsum([0, *map(len, encoded)]), separator)

    @classmethod
    def parted(cls, first: int, text: str, separator: str) -> "Lines":
        """Text with no quotes, from the line of that number. Each line's end becomes a space."""
        data = np.frombuffer(bytearray(text if text.endswith("\n") else text + "\n", "utf-8"), np.uint8)
        ends = np.flatnonzero(data == ord("\n"))
        data[ends] = ord(" ")
        return cls(first + np.arange(len(ends)), data, np.r_[0, ends + 1], separator)

    def cells(self, at: int) -> list[str]:
        return self.data[self.edges[at] : self.edges[at + 1]].tobytes().decode().split(self.separator)


class Converter:
    """Takes the cells of each line that the SQL `values` picks from the list `cells`, as numbers."""

    def __init__(self, source: Source, decimal: str, values: str = "cells", more: Sequence[str] = ()) -> None:
        careful = f"[{number_sql(source, 'cell', decimal)} FOR cell IN {values}]"
        # A plain cast is quicker, and nearly always enough.
        casts = [f"try_cast({values} AS DOUBLE[])", careful] if decimal == "." else [careful]
        self._duck, self._selections = source.duck, [", ".join([cast, *more]) for cast in casts]

    def __call__(self, lines: Lines) -> list[tuple[Any, ...]]:
        """The Arrow batches of each column: the lists of numbers, and then `more`."""
        buffers = [None, lines.edges, lines.data]
        texts = nanoarrow.c_array_from_buffers(nanoarrow.large_string(), len(lines.numbers), buffers)
        rows = f"(SELECT string_split(line, {quote_text(lines.separator)}) AS cells FROM lines)"
        with self._duck.cursor() as cursor:
            for selection in self._selections:
                cursor.register("lines", arrow_table({"line": texts}))
                batches = list(arrow_batches(cursor.sql(f"SELECT {selection} FROM {rows}")))
                if not any(batch.child(0).child(0).view().null_count for batch in batches):
                    break
        return list(zip(*(batch.children for batch in batches)))


def parsed(source: Source, parse: Callable[[Lines], Result], blocks: Iterable[Lines]) -> Iterator[Result]:
    """As `Runner.map`, but far ahead and on other threads, to go on while the store waits for the disk."""
    if source.runner.threads == 1:
        yield from source.runner.map(parse, blocks)
        return
    parsers, running = Runner(min(source.runner.threads, MOST_THREADS)), deque[Future[Result]]()
    source.cleanup.callback(parsers.close)
    source.cleanup.callback(finish, running)
    for lines in blocks:
        running.append(parsers.submit(parse, lines))
        if len(running) > _BLOCKS_AHEAD:
            yield source.runner.result(running.popleft())
    while running:
        yield source.runner.result(running.popleft())
