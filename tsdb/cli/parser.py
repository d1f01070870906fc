"""The commands, their flags and their help."""

import argparse
import math
import re
from typing import Any, NoReturn

from tsdb import __version__
from tsdb.clock import MONTH
from tsdb.store.definition import DTYPES, NORMALIZATIONS

_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SECONDS |= {"mo": MONTH, "y": 12 * MONTH}
FORMATS = ("table", "csv", "json")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tsdb: {message}; see {self.prog} --help\n")


class _CommandParser(_Parser):
    """Lets flags come between a command's plain arguments, as in `sql DB --format csv SQL`."""

    _intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing:
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        return self.parse_known_intermixed_args(args, namespace)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tsdb",
        description="Search and mine time series by shape.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog=_examples(
            "demo",
            "load ecg.db beats ECG200_TRAIN.tsv --normalize zscore --band 10%",
            'sql ecg.db "SELECT * FROM dtw_knn((SELECT series FROM beats WHERE id = 1), 5)"',
            "plot ecg.db --neighbors 1 -o neighbors.png",
        ),
    )
    parser.add_argument("--version", action="version", version=f"tsdb {__version__}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser
    )

    def command(name: str, module: str, purpose: str, *examples: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            usage=f"%(prog)s {examples[0]}",
            epilog=_examples(*(f"{name} {example}".strip() for example in examples[1:])),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(module=module)
        if name != "demo":
            sub.add_argument("database", metavar="DB", help="the database file")
        return sub

    demo = command("demo", "demo", "generate series, store them and search them", "[DB]", "", "demo.db")
    demo.add_argument("database", metavar="DB", nargs="?", help="a new file to keep the database in")
    _load_flags(
        command(
            "load",
            "transfer",
            "load CSV, TSV, Parquet, xlsx, .npy, .ts or .arff files, all or none",
            "DB COLLECTION FILE... [flags]",
            "ecg.db beats ECG200_TRAIN.tsv --normalize zscore --band 10%",
            "plant.db power meters.csv --time time --value kw --by meter --max-gap 2h",
            "moves.db gestures recordings.npy --channels 3 --dtype float32",
        )
    )
    trim = command(
        "trim",
        "transfer",
        "drop a timed collection's old readings",
        "DB COLLECTION --before TIME",
        "plant.db power --before 2024-01-01",
    )
    trim.add_argument("collection", metavar="COLLECTION")
    trim.add_argument(
        "--before", metavar="TIME", required=True, help="as in 2024-01-01T06:00+01:00; later ones stay"
    )
    _sql_flags(
        command(
            "sql",
            "shell",
            "run SQL, or open a shell",
            "DB [SQL] [flags]",
            "ecg.db",
            'ecg.db "SELECT * FROM dtw_knn(:q, :k)" -p q=@beat.npy -p k=5 --format json',
            "ecg.db --file report.sql --format csv",
        )
    )
    _plot_flags(
        command(
            "plot",
            "plot",
            "draw series, neighbours, matches, clusters or a projection",
            "DB (SQL | --neighbors QUERY | --matches QUERY | --clusters MODEL | --projection MODEL) [flags]",
            'ecg.db "SELECT label, series FROM beats LIMIT 20" -o beats.png',
            "ecg.db --neighbors 7 -k 3 -o neighbors.svg",
            "plant.db --matches \"ts_between('power', 1, '2024-03-04', '2024-03-05')\"",
            "ecg.db --projection g --color label",
        )
    )
    export = command(
        "export",
        "transfer",
        "write a collection to a file that load reads back",
        "DB COLLECTION [FILE] [flags]",
        "ecg.db beats beats.parquet",
        'ecg.db beats --where "label = 1" > normal.csv',
    )
    export.add_argument("collection", metavar="COLLECTION")
    export.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        default="-",
        help=".csv, .tsv, .parquet or .npy; by default, CSV is printed",
    )
    export.add_argument("--where", metavar="SQL", help="only the rows that meet this condition")
    export.add_argument("--long", action="store_true", help="a line for each reading of a timed collection")
    command("info", "upkeep", "describe the collections and models", "DB", "ecg.db")
    command("check", "upkeep", "look for damage, and exit with 1 if there is any", "DB", "ecg.db")
    command("optimize", "upkeep", "repack and shrink a database that nothing else has open", "DB", "ecg.db")
    backup = command("backup", "upkeep", "copy a database, even one in use", "DB TO", "ecg.db copy.db")
    backup.add_argument("to", metavar="TO", help="the file to create")
    return parser


def _load_flags(load: argparse.ArgumentParser) -> None:
    load.add_argument("collection", metavar="COLLECTION", help="created if it does not exist")
    load.add_argument("files", metavar="FILE", nargs="+", help="text may be gzipped; - is standard input")
    columns: dict[str, Any] = {"metavar": "COL", "nargs": "+", "action": "extend", "default": []}

    flag = load.add_argument_group("a new collection").add_argument
    flag("--length", type=int, metavar="N", help="refuse series of any other length")
    flag("--channels", type=int, metavar="N", help="values in a time step (default: as in the file)")
    flag("--dtype", choices=DTYPES, help="how values are stored (default: float64)")
    flag("--normalize", choices=NORMALIZATIONS, help="how series are compared (default: none)")
    flag("--band", help="for searches: a radius, a share such as 10%%, itakura or full (the default)")
    flag("--timed", action="store_const", const=True, help="add first_time and step (implied by --time)")

    flag = load.add_argument_group("long tables, with a reading in each row").add_argument
    flag("--time", **columns, help="the column of times, or those of the date and the time of day")
    flag("--value", **columns, help="the readings, a column for each channel; without --time, in file order")
    flag("--by", **columns, help="the columns that tell one series from another")
    flag(
        "--step",
        type=_step,
        metavar="SPAN",
        help="such as 0.5, 10s, 15min, 1h, 1d or 3mo (default: the usual one)",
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


def _sql_flags(sql: argparse.ArgumentParser) -> None:
    sql.add_argument("sql", metavar="SQL", nargs="?", help="statements; by default, those on standard input")
    sql.add_argument("-f", "--file", metavar="SCRIPT", help="run the statements in a file")
    sql.add_argument("--format", choices=FORMATS, default="table", help="of the results (default: table)")
    sql.add_argument("--readonly", action="store_true", help="refuse changes")
    _parameter_flag(sql)


def _plot_flags(plot: argparse.ArgumentParser) -> None:
    plot.add_argument("sql", metavar="SQL", nargs="?", help="a query; its other columns label its series")
    flag = plot.add_argument_group(
        "views (QUERY is a row's id, a JSON array, or SQL that gives a series)"
    ).add_argument
    flag("--neighbors", metavar="QUERY", help="its nearest rows, and the warping to each")
    flag("--matches", metavar="QUERY", help="where it occurs within longer rows")
    flag("--clusters", metavar="MODEL", help="a kshape model's clusters and centroids")
    flag("--projection", metavar="MODEL", help="a grail model's rows in two dimensions")
    flag = plot.add_argument
    flag("-o", "--output", metavar="FILE", default="plot.png", help=".png, .svg or .pdf (default: plot.png)")
    flag("-k", type=int, default=4, help="how many neighbours or matches (default: 4)")
    flag("--collection", metavar="NAME", help="to search, if there are several")
    flag("--band", help="for the search (default: the collection's)")
    flag("--color", metavar="COL", help="the collection's column that colours a projection")
    flag("--title", metavar="TEXT", help="above the picture")
    _parameter_flag(plot)


def _parameter_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--param",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="the value of :NAME: a number, text, a JSON series or @FILE.npy",
    )


def _span(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) *([a-z]*)", text.lower())
    if not match or match[2] not in _SECONDS or text.endswith("M") or math.isinf(float(match[1])):
        raise argparse.ArgumentTypeError(f"{text!r} is not seconds, or a span such as 20ms, 15min, 1h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def _step(text: str) -> float:
    if (seconds := _span(text)) < 1e-6:
        raise argparse.ArgumentTypeError("a step must be at least a microsecond")
    return seconds


def _delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return character


def _examples(*commands: str) -> str:
    return "examples:\n" + "\n".join(f"  tsdb {command}" for command in commands)
