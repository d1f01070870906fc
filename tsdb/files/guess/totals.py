"""Rows at the foot of a table that sum it up, and are no part of its data."""

import re
from itertools import takewhile

from tsdb.files.parsing.numbers import has_json_series, has_values, is_text
from tsdb.files.parsing.table import Table

_SUMMARY = re.compile(
    r".*\b((sub)?total[es]?|sum|average|avg|mean|median|summe|gesamt\w*|mittelwert|moyenne|promedio)\b.*"
    r"|(all|overall|count|min(imum)?|max(imum)?|sd|st(d|andard)?\W*(dev(iation)?)?|variance)\W*",
    re.IGNORECASE,
)
_QUARTILES = ("25%", "50%", "75%")  # pandas' describe() has them between min and max.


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
    if not foot or all(map(_may_be_foot, above)) or names[-1] in [*names[:-1], *map(_name, others)]:
        return
    for line in table.cut(len(foot)):
        problem = f"{names.pop()!r:.40} looks like a summary of the rows above"
        source.reject(line, problem, "pass --keep-totals to load it")


def _may_be_foot(cells: list[str]) -> bool:
    return bool(_SUMMARY.fullmatch(_name(cells))) or _name(cells) in _QUARTILES or not has_values(cells)


def _name(cells: list[str]) -> str:
    return next((cell for cell in cells if is_text(cell) and not has_json_series([cell])), "")
