"""The flags of `tsdb load`, which are also the keywords of `con.load`. Importing this loads no reader."""

import argparse
import re
from datetime import datetime
from typing import Any

from tsdb.clock import LONGEST_SPAN, MONTH
from tsdb.errors import DataError
from tsdb.store.definition import DTYPES, NORMALIZATIONS
from tsdb.times import parse_time

_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SECONDS |= {"mo": MONTH, "y": 12 * MONTH}


def add_load_flags(load: argparse.ArgumentParser) -> None:
    columns: dict[str, Any] = {"metavar": "COL", "nargs": "+", "action": "extend", "default": []}

    flag = load.add_argument_group("a new collection").add_argument
    flag("--length", type=int, metavar="N", help="refuse series of any other length")
    flag("--channels", type=int, metavar="N", help="values in a time step (default: as in the file)")
    flag("--dtype", choices=DTYPES, help="how values are stored (default: float64)")
    flag("--normalize", choices=NORMALIZATIONS, help="how series are compared (default: none)")
    flag("--band", help="for searches: a radius, a share such as 10%%, itakura or full (the default)")
    flag("--timed", action="store_const", const=True, help="add first_time and step (implied by --time)")

    flag = load.add_argument_group("what a file may lack").add_argument
    flag(
        "--start",
        type=_start,
        metavar="TIME",
        help="of the first point, such as '2024-03-01 12:30'; see --step",
    )
    flag(
        "--set",
        type=_constant,
        metavar="COL=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="columns for all its rows, such as patient=7",
    )

    flag = load.add_argument_group("long tables, with a reading in each row, and recordings").add_argument
    flag("--time", **columns, help="the column of times, or those of the date and the time of day")
    flag("--value", **columns, help="the columns, channels or arrays to read; without --time, in file order")
    flag("--by", **columns, help="the columns that tell one series from another")
    flag(
        "--step",
        type=_step,
        metavar="SPAN",
        help="such as 0.5, 15min, 1d, 3mo or 360Hz (default: the file's, or the usual one)",
    )
    flag(
        "--max-gap", type=_span, metavar="SPAN", help="split at longer gaps, fill the rest (default: 5 steps)"
    )
    flag(
        "--repeats",
        choices=("error", "mean", "first", "last"),
        default="error",
        help="for a time with differing values",
    )
    flag("--timezone", metavar="NAME", help="of times with no offset, such as Europe/Berlin; they become UTC")
    flag("--skip-repeated-hour", action="store_true", help="leave a gap where two hours cannot be told apart")
    flag(
        "--missing",
        metavar="TEXT",
        nargs="+",
        action="extend",
        default=[],
        help="more marks of a missing value, such as Bad or -999",
    )
    flag(
        "--where", metavar="SQL", help="only the lines that meet this condition, such as \"quality = 'Good'\""
    )
    flag("--day-first", action="store_const", const=True, help="01/02/2024 is in February")
    flag("--month-first", action="store_const", const=False, dest="day_first", help="it is in January")
    flag("--time-format", metavar="FORMAT", help="a strptime pattern, or for numbers s, ms, us, ns or excel")

    flag = load.add_argument_group("wide tables, with a series in each row").add_argument
    flag("--label", metavar="COL", help="the column to store as label")
    flag("--no-label", action="store_const", const=False, dest="label", help="the first column is a value")
    flag("--keep", **columns, help="columns to store beside the series, not in it")
    flag("--fill", action="store_true", help="interpolate values missing inside a series")

    flag = load.add_argument_group("any table (COL is a name, or a number from 1)").add_argument
    flag("--skip-bad-lines", action="store_true", help="count and leave out lines that cannot be read")
    flag("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    flag("--first-line", type=int, metavar="N", help="where the data starts, under a header of several rows")
    flag("--keep-totals", action="store_true", help="load last rows that are called Total or the like")
    flag(
        "--delimiter", type=_delimiter, metavar="CHAR", help="one character, tab or space (default: detected)"
    )
    flag("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma (default: detected)")
    flag("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    flag("--sheet", metavar="NAME", help="of an xlsx workbook (default: the first)")


def _span(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) *([a-z]*)", text.lower())
    if not match or match[2] not in _SECONDS or text.endswith("M"):
        raise argparse.ArgumentTypeError(f"{text!r} is not seconds, or a span such as 20ms, 15min, 1h or 7d")
    if (seconds := float(match[1]) * _SECONDS[match[2]]) > LONGEST_SPAN:
        raise argparse.ArgumentTypeError(f"{text!r} is longer than any two times can be apart")
    return seconds


def _step(text: str) -> float:
    rate = re.fullmatch(r"(\d*\.?\d+) *(k?)hz", text.lower())
    hertz = float(rate[1]) * (1000 if rate[2] else 1) if rate else 0
    if (seconds := 1 / hertz if hertz else _span(text)) < 1e-6 or seconds > LONGEST_SPAN:
        raise argparse.ArgumentTypeError(
            f"a step must be at least a microsecond, and at most {LONGEST_SPAN:g} s"
        )
    return seconds


def _start(text: str) -> str:
    try:
        parse_time(text)
        datetime.fromisoformat(text)
    except (DataError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as '2024-03-01 12:30:00'") from None
    return text


def _constant(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not COL=VALUE")
    return name.strip(), value


def _delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return character
