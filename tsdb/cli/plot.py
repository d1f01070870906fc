"""`tsdb plot`: flags made into a call of `tsdb.plot`."""

import inspect
import re
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from tsdb.cli.database import opened, parameters, value_of
from tsdb.errors import NotSupportedError, ProgrammingError

# Each flag that chooses a picture, and the function that gets its value, which is ... if it was left out.
# Other flags go by their names.
_VIEWS = {
    "sql": "series",
    "neighbors": "neighbors",
    "matches": "matches",
    "discords": "discords",
    "motifs": "motifs",
    "clusters": "clusters",
    "projection": "projection",
}
_FOR_THE_COMMAND = {"command", "module", "database", "output", "param"}


def plot(arguments: Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if len(views := given.keys() & _VIEWS) != 1:
        raise ProgrammingError(f"plot needs exactly one of {', '.join(map(_flag, _VIEWS))}")
    if Path(arguments.output).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ProgrammingError(f"{arguments.output} must end with .png, .svg or .pdf")
    try:
        import tsdb.plot
    except ModuleNotFoundError as error:
        raise NotSupportedError(str(error)) from None

    (view,) = views
    draw, subject = getattr(tsdb.plot, _VIEWS[view]), given.pop(view)
    takes = inspect.signature(draw).parameters
    keywords = {name: value for name, value in given.items() if name not in _FOR_THE_COMMAND}
    if arguments.param:
        keywords["parameters"] = parameters(arguments.param)
    if unused := [name for name in keywords if name not in takes]:
        raise ProgrammingError(f"a plot of {_flag(view)} does not take {', '.join(map(_flag, unused))}")
    if str(arguments.band).isdecimal():
        keywords["band"] = int(arguments.band)
    with opened(arguments.database, readonly=True) as con, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        subjects = [] if subject is ... else [_query(subject) if "query" in takes else subject]
        draw(con, *subjects, **keywords).savefig(arguments.output)
    print(arguments.output)


def _flag(name: str) -> str:
    return {"sql": "SQL", "k": "-k", "parameters": "-p"}.get(name, f"--{name.replace('_', '-')}")


def _query(text: str) -> Any:
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    return value_of(text) if text.startswith("@") else text
