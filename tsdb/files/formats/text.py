"""A table in a text file: its dialect, its first rows and the numbers of its lines."""

import csv
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from tsdb.files.duck import file_sql
from tsdb.files.formats import convert
from tsdb.files.parsing import records
from tsdb.files.parsing.lines import SEPARATOR, Lines
from tsdb.files.parsing.numbers import is_number
from tsdb.files.parsing.table import HEAD_ROWS, TAIL_ROWS, FileRow, Table
from tsdb.files.source import Source
from tsdb.sqltext import quote_text

_HEAD_CHARACTERS = 1 << 18


class TextTable(Table):
    def __init__(self, source: Source) -> None:
        csv.field_size_limit(2**31 - 1)  # One cell may hold a whole series.
        self.source, self.has_header = source, source.options.header
        with source.open() as file:
            lines = [line for line in file.readlines(_HEAD_CHARACTERS) if line.strip()]
            if file.newlines not in (None, "\n", "\r\n"):
                convert.recode(source)
        if not lines:
            raise source.error("the file is empty")
        self.delimiter = source.options.delimiter or self._sniff(lines[:HEAD_ROWS])
        self._is_aligned = self.delimiter == " "
        if self._is_aligned:
            convert.from_aligned(source)
            self.delimiter = "\t"
        self.head = []
        size = 0
        for row in self.rows():
            if any(row.cells):
                self.head.append(row)
                size += sum(map(len, row.cells))
            if len(self.head) == HEAD_ROWS or (size > _HEAD_CHARACTERS and len(self.head) > 4):
                break
        if not self.head:
            raise source.error("the file has no data")

    def rows(self) -> Iterator[FileRow]:
        with self.source.open() as file:
            reader, line = csv.reader(file, delimiter=self.delimiter), 1
            for ordinal, cells in enumerate(reader, 1):
                yield FileRow(line, ordinal, [cell.strip() for cell in cells])
                line = reader.line_num + 1

    def blocks(self, first: int) -> Iterator[Lines]:
        """The lines from that number on, many at a time, with their quotes taken off."""
        size = self.source.path.stat().st_size
        with self.source.open() as file:
            deque(islice(file, first - 1), 0)
            while text := file.read(records.CHUNK_CHARACTERS) + file.readline():
                self.source.progress(file.buffer.tell(), size)
                if '"' in text:
                    lines, first = self._unquoted(first, text.removesuffix("\n").split("\n"), file)
                else:
                    lines = Lines.parted(first, text, self.delimiter)
                    first += len(lines.numbers)
                yield lines

    def _unquoted(self, first: int, lines: list[str], rest: Iterator[str]) -> tuple[Lines, int]:
        """Also the number of the next line, as a quoted cell may go on into the `rest`."""
        ended = (line + "\n" for line in lines)
        reader, numbers, texts = csv.reader(chain(ended, rest), delimiter=self.delimiter, strict=True), [], []
        try:
            while reader.line_num < len(lines):
                numbers.append(first + reader.line_num)
                texts.append(SEPARATOR.join(next(reader)))
        except csv.Error as error:
            raise self.source.error(f"its quotes do not pair up ({error})", numbers[-1]) from None
        return Lines.of(numbers, texts, SEPARATOR), first + reader.line_num

    def names(self, header: FileRow, body: Sequence[FileRow]) -> list[str]:
        """R's write.table leaves out the first name, above its quoted row names."""
        names = super().names(header, body)
        if body and all(len(row.cells) == len(header.cells) + 1 for row in body):
            with self.source.open() as file:
                starts = [line[:1] for _, line in zip(range(body[0].line), file)]
            if starts[header.line - 1] == starts[-1] == '"' and any(row.cells[-1] for row in body):
                return ["", *names]
        return names

    def allow_empty_last(self, names: Sequence[str], body: Sequence[FileRow]) -> None:
        short = len(names) - 1
        # In aligned text, a name of two words would do the same, and move those after it.
        if 2 * sum(len(row.cells) == short for row in body) > len(body) and not self._is_aligned:
            self.source.note(f"most rows have no cell for {names[-1]!r}, so took it to be empty there")
            with self.source.open() as file:
                rows = csv.reader(file, delimiter=self.delimiter)
                convert.write_rows(
                    self.source, (row + [""] * (len(row) == short) for row in rows), self.delimiter
                )
            self.head = [
                row._replace(cells=row.cells + [""] * (len(row.cells) == short)) for row in self.head
            ]

    def count(self) -> int:
        line_size = sum(len(cell) + 1 for row in self.head for cell in row.cells) / len(self.head)
        return int(self.source.path.stat().st_size / line_size)

    def tail(self) -> list[list[str]]:
        longest = max(sum(len(cell) + 3 for cell in row.cells) for row in self.head)
        with self.source.path.open("rb") as file:
            start = file.seek(
                max(0, self.source.path.stat().st_size - TAIL_ROWS * longest - _HEAD_CHARACTERS)
            )
            lines = file.read().decode("utf-8-sig", "replace").replace("\r", "\n").split("\n")[start > 0 :]
        last = deque(filter(self._has_text, lines), TAIL_ROWS)
        rows = (next(csv.reader([line], delimiter=self.delimiter)) for line in last)
        return [[cell.strip() for cell in row] for row in rows]

    def ends_in_mid_line(self) -> bool:
        with self.source.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() not in b'\r\n"'

    def cut(self, count: int) -> list[int]:
        lines = deque((number for number, line in self.source.lines() if self._has_text(line)), count)
        if self.source.options.skip_bad_lines:  # Otherwise the load ends here, and needs no copy.
            convert.shorten(self.source, lines[0] - 1)
        self.head = [row for row in self.head if row.line < lines[0]]
        return list(lines)

    def scan(self, skip: int, width: int, keep_rejects: bool = False) -> str:
        columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
        return (
            f"read_csv({file_sql(self.source.path)}, auto_detect = false, header = false, skip = {skip}, "
            f"delim = {quote_text(self.delimiter)}, quote = '\"', escape = '\"', columns = {{{columns}}}, "
            f"compression = 'none', {'store_rejects' if keep_rejects else 'ignore_errors'} = true)"
        )

    def find(self, skip: int, width: int, condition: str, limit: int) -> list[FileRow]:
        """DuckDB numbers no lines, so they are sought by their text."""
        cells = ", ".join(f"coalesce(c{at}, '')" for at in range(width))
        query = f"SELECT {cells} FROM {self.scan(skip, width)} WHERE {condition} LIMIT {limit}"
        wanted = [[cell.strip() for cell in row] for row in self.source.query(query)]
        found: list[FileRow] = []
        for row in self.rows():
            if len(found) == len(wanted):
                break
            if row.ordinal > skip and row.cells[:width] == wanted[len(found)]:
                found.append(row)
        return found + [FileRow(0, 0, cells) for cells in wanted[len(found) :]]

    def report_rejects(self, width: int) -> None:
        """Only `error_type` says why DuckDB left a line out. One that we do not know stops the load."""
        self.source.duck.execute(
            "SELECT line, any_value(error_type::VARCHAR), min(column_idx) FROM reject_errors "
            "WHERE NOT regexp_full_match(csv_line, '[\\s,;|]*') GROUP BY line ORDER BY line"
        )
        for line, kind, fields in iter(self.source.duck.fetchone, None):
            if kind == "INVALID ENCODING":
                raise self.source.not_utf8(line)
            elif kind == "MISSING COLUMNS":
                self.source.reject(line, f"it is cut short, with {fields} of {width} fields")
            elif kind == "TOO MANY COLUMNS":
                self.source.reject(line, f"it has more than {width} fields")
            else:  # Not to be skipped, as an open quote takes in the lines after it.
                raise self.source.error(
                    f"its quotes do not pair up, or it is too long ({kind.lower()})", line
                )

    def _has_text(self, line: str) -> bool:
        return bool(line.strip(' "\n' + self.delimiter))

    def _sniff(self, lines: list[str]) -> str:
        # Only the delimiter is taken from DuckDB: its guesses at titles and comments can drop rows of data.
        # It sees the ends of the first lines and of the last, as it is slow on thousands of columns.
        lines = [line.strip(" \n") for line in lines[:5] + lines[5:][-20:]]
        sample = self.source.scratch / "sample.csv"
        shortened = (re.sub(r'"[^"]*"', "x", line).replace('"', "")[:200] for line in lines)
        sample.write_text("\n".join(shortened), encoding="utf-8")
        ((delimiter,),) = self.source.query(
            f"SELECT Delimiter FROM sniff_csv({file_sql(sample)}, "
            "all_varchar = true, null_padding = true, ignore_errors = true)"
        )
        if delimiter == "," and (other := re.search(r"(?:^|[;\t])-?\d+,\d+([;\t])-?\d", lines[-1][:200])):
            return other[1]  # Decimal commas outnumber the delimiters.
        words = lines[-1][:200].split()
        if delimiter not in lines[-1] and any(map(is_number, words[1:])):
            return " "
        return str(delimiter)
