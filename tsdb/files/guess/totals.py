"""Rows that sum up others, and a last line that was cut off: they could pass for a table's data."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np

from tsdb.files.parsing.numbers import has_json_series, has_values, is_number, is_text, is_value, to_float
from tsdb.files.parsing.records import Chunk
from tsdb.files.parsing.table import Table, matches
from tsdb.files.source import Source
from tsdb.series import MAX_MAGNITUDE, Series

_SUMMARY = re.compile(
    r".*\b((sub)?total[es]?|sum|average|avg|mean|median|summe|gesamt\w*|mittelwert|moyenne|promedio)\b.*"
    r"|(all|overall|count|min(imum)?|max(imum)?|sd|st(d|andard)?\W*+(dev(iation)?)?|variance)\W*",
    re.IGNORECASE,
)
_QUARTILES = ("25%", "50%", "75%")  # pandas' describe() has them between min and max.
_ROUNDING = 1e-3  # A sheet saves what it shows, so a total need not be quite the sum of the values saved.
_CHANCE_BITS = 8
_ROWS_AT_ONCE = 2048
_LEAST_ALIKE = 8  # Numbers of one width, below which a narrower one is taken to be cut.


def drop_cut_line(table: Table) -> None:
    """Reject a last line that has no end, if its last number could be the start of one like those above."""
    if not table.ends_in_mid_line() or not (tail := table.tail()) or not is_number(cell := tail[-1][-1]):
        return
    if not _is_read(table, len(tail[-1]) - 1):
        return
    above = [row[-1] for row in tail[:-1] if len(row) == len(tail[-1]) and is_number(row[-1])]
    decimals = [len(number.replace(",", ".").partition(".")[2]) for number in (*above, cell)]
    *widths, width = decimals if any(decimals) else [len(number.lstrip("+-")) for number in (*above, cell)]
    # Numbers that are printed in full vary by a few digits.
    if len(widths) < _LEAST_ALIKE or width >= 2 * min(widths) - max(widths):
        return
    # Unless zeros are written too, one number in ten has a decimal less: 21 under 20.1.
    is_padded = any(number.endswith("0") for number in above)
    lacks_decimals = any(decimals) and (is_padded or width < min(widths) - 1)
    if lacks_decimals or (not decimals[-1] and _could_begin(cell, above)):
        (line,) = table.cut(1)
        table.source.reject(line, f"it could be cut short in {cell!r}", "end the line if it is whole")


def _is_read(table: Table, column: int) -> bool:
    """A long table needs only the columns that its flags name."""
    options = table.source.options
    names = [*options.time, *options.value, *options.by]
    if options.where or not options.value or str(column + 1) in names:
        return True
    # Row names have no heading, so a heading's place counts from the end.
    last_names = [row.cells[-1:] for row in table.head if not has_values(row.cells)]
    return not last_names or any(matches(cells, name) for cells in last_names for name in names)


def _could_begin(cell: str, above: list[str]) -> bool:
    """Whether more digits would bring a whole number nearer to those above. 99 after 100 needs none."""
    sizes, size = np.abs([to_float(number) for number in above]), abs(to_float(cell))
    digits = np.arange(max(map(len, above)) + 1)[:, None]
    with np.errstate(all="ignore"):
        nearest = np.clip(sizes, size * 10.0**digits, (size + 1) * 10.0**digits - 1)
        return bool(size and np.abs(np.log(nearest / sizes)).min(axis=1).argmin())


def drop_totals(table: Table) -> None:
    """Reject the last rows if they are called Total, Average or the like, as no other row is."""
    source = table.source
    if source.options.keep_totals or source.options.time:  # Such a row has no time, and is rejected for that.
        return
    tail = table.tail()
    if not tail or (table.head[0].cells[0] == "id" and tail[-1][0].isdecimal()):  # As in an export.
        return
    foot = list(takewhile(_may_be_foot, reversed(tail)))
    while foot and not (_SUMMARY.fullmatch(_name(foot[-1])) and has_values(foot[-1])):
        foot.pop()
    names = list(map(_name, foot))
    above = tail[: len(tail) - len(foot)]
    others = [*above, *(row.cells for row in table.head if row.cells not in foot)]
    if foot and not all(map(_may_be_foot, above)) and names[-1] not in [*names[:-1], *map(_name, others)]:
        for line in table.cut(len(foot)):
            _reject(source, line, names.pop())
    elif source.options.value and _sums_a_column(table, tail):
        _reject(source, table.cut(1)[0], "")
    if source.options.value:
        _refuse_subtotals(table, len(tail[-1]))


def without_totals(source: Source, chunks: Iterable[Chunk], width: int) -> Iterator[Chunk]:
    """A wide table's rows, less any that is the sum of those above it, or of those since the last such."""
    sums, tally = np.zeros((2, width)), np.zeros((2, 3))  # Since the last total, and since the start.
    weights = 1 + np.random.default_rng(0).random(width)
    for chunk in chunks:
        sizes = chunk.sizes
        if sizes.max() > width or 4 * sizes.sum() < len(sizes) * width:  # Such a table has no totals.
            yield chunk
            continue
        rows, is_total, start = _as_matrix(chunk.values, sizes, width), np.zeros(len(sizes), bool), 0
        # One number for each row, which adds up as the rows do, spares nearly all of them the comparison.
        digests = np.einsum("ij,j->i", rows, weights)
        tallies = np.c_[digests, np.ones(len(rows)), (digests != 0) & (np.diff(digests, prepend=0) != 0)]
        while start < len(rows):
            stop = min(start + _ROWS_AT_ONCE, len(rows))
            running = tally + np.r_[np.zeros((1, 3)), tallies[start : stop - 1]].cumsum(axis=0)[:, None]
            for at, group, share, needs_name in _candidates(digests[start:stop, None], running):
                row = rows[at := start + at]
                if _is_suspect(chunk, at) or (not needs_name and _is_past_chance(row)):
                    expected = (sums[group] + rows[start:at].sum(axis=0)) / share
                    if np.abs(expected - row).max() < _ROUNDING * np.abs(row).max():
                        is_total[at], stop = True, at
                        break
            sums, tally = sums + rows[start:stop].sum(axis=0), tally + tallies[start:stop].sum(axis=0)
            if is_total[stop : stop + 1].any():
                _reject(source, chunk.lines[stop], _name(chunk.cells(stop)))
                sums[0], tally[0], stop = 0, 0, stop + 1
            start = stop
        yield from chunk.without(is_total)


def _candidates(digests: Series, above: Series) -> Iterator[tuple[int, int, float, bool]]:
    """Rows whose digest is a group's sum or mean: the row, the group, the divisor, and if it needs a name.

    `above` has each group's digest, rows, and rows unlike the one before. Chance gives a sum of two rows,
    or a mean, too often for those to count without a suspect name.
    """
    total, count, changes = np.moveaxis(above, 2, 0)
    shares = np.stack([np.ones_like(count), np.maximum(count, 1)], axis=2)
    is_near = np.abs(total[..., None] / shares - digests[..., None]) < _ROUNDING * np.abs(digests[..., None])
    for at, group, is_mean in np.argwhere(is_near & (changes > 1)[..., None]).tolist():
        yield at, group, shares[at, group, is_mean], bool(is_mean or changes[at, group] < 3)


def _is_past_chance(row: Series) -> bool:
    """Whether a row says too much to be a sum by accident, as one of flags or small counts often is."""
    return bool(np.count_nonzero(row) > 2) and bool(
        (row % 1).any() or np.log2(1 + np.abs(row)).sum() > _CHANCE_BITS
    )


def _is_suspect(chunk: Chunk, at: int) -> bool:
    """Whether a row is called Total or the like, or has no name though the one above it has."""
    name = _name(chunk.cells(at))
    return bool(_SUMMARY.fullmatch(name) if name else at and _name(chunk.cells(at - 1)))


def _as_matrix(values: Series, sizes: Series, width: int) -> Series:
    """With 0 for what is missing or unreadable, as a spreadsheet sums it."""
    if not max(values.max(), -values.min()) <= MAX_MAGNITUDE:
        values = np.where(np.abs(values) <= MAX_MAGNITUDE, values, 0)
    if sizes.min() == width:
        return values.reshape(-1, width)
    rows = np.zeros((len(sizes), width))
    rows[np.arange(width) < sizes[:, None]] = values
    return rows


def _sums_a_column(table: Table, tail: list[list[str]]) -> bool:
    """Whether a value in a long table's last row is the sum of its column."""
    *above, last = tail
    numbers = {at: to_float(cell) for at, cell in enumerate(last) if is_number(cell)}
    for at, total in numbers.items():
        seen = [abs(to_float(row[at])) for row in above if row[at:] and is_number(row[at])]
        if np.count_nonzero(seen) > 3 and 2 * max(seen) < abs(total):  # Only then is the file read for this.
            value = table.number(at, "," if any("," in cell for cell in last) else ".")
            query = (
                f"SELECT sum(v) FROM (SELECT {value} AS v FROM {table.scan(0, len(last))}) WHERE isfinite(v)"
            )
            if abs((table.source.query(query)[0][0] or 0) - 2 * total) < _ROUNDING * abs(total):
                return True
    return False


def _refuse_subtotals(table: Table, width: int) -> None:
    """Among readings with no times, which nothing else would set them apart from."""
    source, head = table.source, table.head
    keys = {at for row in head for name in source.options.by for at in matches(row.cells, name)}
    keys |= {int(name) - 1 for name in source.options.by if name.isdecimal()}
    body = [row for row in head if has_values(row.cells)]
    texts = {at for row in body for at, cell in enumerate(row.cells[:width]) if not is_value(cell)} - keys
    if texts and not any(_SUMMARY.fullmatch(_name(row.cells)) for row in body[:1]):
        named = " OR ".join(f"regexp_matches(c{at}, '(?i)\\b(sub)?total\\b')" for at in sorted(texts))
        for row in table.find(body[0].ordinal - 1, width, named, 2):
            if row.line > body[0].line:
                raise source.error(
                    "it looks like a summary of the rows above; remove it, or pass --keep-totals", row.line
                )


def _reject(source: Source, line: int, name: str) -> None:
    problem = f"{repr(name)[:40] if name else 'it'} looks like a summary of the rows above"
    source.reject(line, problem, "pass --keep-totals to load it")


def _may_be_foot(cells: list[str]) -> bool:
    return bool(_SUMMARY.fullmatch(_name(cells))) or _name(cells) in _QUARTILES or not has_values(cells)


def _name(cells: list[str]) -> str:
    return next((cell for cell in cells if is_text(cell) and not has_json_series([cell])), "")
