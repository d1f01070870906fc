"""The commands, their flags and their help."""

import argparse
import functools
from typing import Any, NoReturn

from tsdb import __version__
from tsdb.files.flags import add_load_flags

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
            "load tables, arrays or instruments' files, all or none",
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
            "draw series, what a search finds, or a model",
            "DB (SQL | a view's flag) [flags]",
            'ecg.db "SELECT label, series FROM beats LIMIT 20" -o beats.png',
            "ecg.db --neighbors 7 -k 3 -o neighbors.svg",
            "plant.db --matches \"ts_between('power', 1, '2024-03-04', '2024-03-05')\"",
            "plant.db --discords --normal-until 2024-03-04",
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
        help=".csv, .tsv, .parquet, .npy or .sqlite; by default, CSV is printed",
    )
    export.add_argument("--where", metavar="SQL", help="only the rows that meet this condition")
    export.add_argument("--long", action="store_true", help="a line for each reading of a timed collection")
    command("info", "upkeep", "describe the collections and models", "DB", "ecg.db")
    command("check", "upkeep", "look for damage, and exit with 1 if there is any", "DB", "ecg.db")
    command("optimize", "upkeep", "repack and shrink a database that nothing else has open", "DB", "ecg.db")
    _backup_flags(
        command(
            "backup",
            "upkeep",
            "copy a database, even one in use",
            "DB TO [flags]",
            "ecg.db copy.db",
            "ecg.db shipped.db --single-file",
        )
    )
    return parser


def _backup_flags(backup: argparse.ArgumentParser) -> None:
    backup.add_argument("to", metavar="TO", help="the file to create")
    kind = functools.partial(backup.add_mutually_exclusive_group().add_argument, dest="single_file")
    kind("--single-file", action="store_const", const=True, help="make the copy one file")
    kind("--sidecar", action="store_const", const=False, help="keep the copy's series in a second file")


def _single_file_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--single-file", action="store_true", help="a new database never has a sidecar")


def _load_flags(load: argparse.ArgumentParser) -> None:
    load.add_argument("collection", metavar="COLLECTION", help="created if it does not exist")
    load.add_argument("files", metavar="FILE", nargs="+", help="text may be gzipped; - is standard input")
    _single_file_flag(load)
    add_load_flags(load)


def _sql_flags(sql: argparse.ArgumentParser) -> None:
    sql.add_argument("sql", metavar="SQL", nargs="?", help="statements; by default, those on standard input")
    sql.add_argument("-f", "--file", metavar="SCRIPT", help="run the statements in a file")
    sql.add_argument("--format", choices=FORMATS, default="table", help="of the results (default: table)")
    sql.add_argument("--readonly", action="store_true", help="refuse changes")
    sql.add_argument("--immutable", action="store_true", help="read with no lock, and make no file")
    _single_file_flag(sql)
    _parameter_flag(sql)


def _plot_flags(plot: argparse.ArgumentParser) -> None:
    plot.add_argument("sql", metavar="SQL", nargs="?", help="a query; its other columns label its series")
    flag = plot.add_argument_group(
        "views (QUERY is a row's id, a JSON array, or SQL that gives a series)"
    ).add_argument
    flag("--neighbors", metavar="QUERY", help="its nearest rows, and the warping to each")
    flag("--matches", metavar="QUERY", help="where it occurs within longer rows")
    flag(
        "--discords", metavar="LENGTH", type=int, nargs="?", const=...,
        help="the most unusual windows of so many points, or of any length",
    )  # fmt: skip
    flag("--motifs", metavar="LENGTH", type=int, help="the closest pairs of windows of so many points")
    flag("--clusters", metavar="MODEL", help="a kshape or dtw_kmeans model's clusters and centroids")
    flag("--projection", metavar="MODEL", help="a grail model's rows in two dimensions")
    flag = plot.add_argument
    flag("-o", "--output", metavar="FILE", default="plot.png", help=".png, .svg or .pdf (default: plot.png)")
    flag("-k", type=int, help="how many to find (default: 4)")
    flag("--collection", metavar="NAME", help="to search, if there are several")
    flag("--band", help="for the search (default: the collection's)")
    flag("--color", metavar="COL", help="the collection's column that colours a projection")
    flag("--title", metavar="TEXT", help="above the picture")
    _parameter_flag(plot)
    flag = plot.add_argument_group(
        "windows (WHEN is a time, or in an untimed collection a position)"
    ).add_argument
    when: dict[str, Any] = {"metavar": "WHEN", "type": lambda text: int(text) if text.isdecimal() else text}
    number: dict[str, Any] = {"metavar": "X", "type": float}
    flag("--since", **when, help="only those that start from then on")
    flag("--until", **when, help="only those that end by then")
    flag("--stretch", **number, help="matches may be up to this factor longer or shorter")
    flag("--max-scale", **number, help="matches' deviations are within this factor of the query's")
    flag("--max-shift", **number, help="matches' means are within this of the query's")
    flag("--normal-until", **when, help="discords are compared only with what came before then")
    flag("--min-deviation", **number, help="discords and motifs must vary by this much")


def _parameter_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--param",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="the value of :NAME: a number, text, a JSON series or @FILE.npy",
    )


def _examples(*commands: str) -> str:
    return "examples:\n" + "\n".join(f"  tsdb {command}" for command in commands)
