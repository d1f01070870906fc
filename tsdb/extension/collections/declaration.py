"""The arguments of CREATE VIRTUAL TABLE ... USING tsdb(...)."""

import re
from collections.abc import Iterable

from tsdb.bands import parse_band
from tsdb.checks import choice, whole
from tsdb.errors import NotSupportedError, ProgrammingError
from tsdb.extension.arguments import NAME, split_options, unquote
from tsdb.extension.collections.columns import FIXED_NAMES
from tsdb.series import MAX_CHANNELS, MAX_LENGTH
from tsdb.store.definition import DTYPES, NORMALIZATIONS, OPTIONS, TIME_COLUMNS, Column, Settings

MAX_COLUMNS = 500
# The command, and the argument that it leaves in the CREATE statement.
ADDITION = re.compile(r"\s*add\s+column\s+(.*)", re.IGNORECASE | re.DOTALL)

_RESERVED = {*FIXED_NAMES, "rowid", "oid", "_rowid_"}
_UNHONOURED = re.compile(
    r"\b(not\s+null|null|default|check|primary\s+key|primary|references|foreign|collate|generated|as|constraint"
    r"|autoincrement|hidden|on|unique|indexed|index)\b",
    re.IGNORECASE,
)
_TYPE = re.compile(
    r"(?:[a-z]\w*+\s*+)*+(?:(?<=[\w\s])\(\s*\d+\s*(?:,\s*\d+\s*)?\))?", re.IGNORECASE | re.ASCII
)
_INDEX = re.compile(r"(?:^|\s|(?<=\)))(unique|indexed)$", re.IGNORECASE)
_TABLE_CONSTRAINTS = {"primary", "unique", "check", "foreign", "constraint"}


def parse_declaration(arguments: Iterable[str]) -> tuple[Settings, tuple[Column, ...]]:
    plain, options = split_options(arguments, OPTIONS)
    parse_band(band := options.get("band", "full"))
    settings = Settings(
        length=whole(options["length"], "length", 1, MAX_LENGTH) if "length" in options else None,
        channels=whole(options.get("channels", 1), "channels", 1, MAX_CHANNELS),
        dtype=choice(options.get("dtype", "float64"), "dtype", DTYPES),
        normalize=choice(options.get("normalize", "none"), "normalize", NORMALIZATIONS),
        band=band,
        timed=_flag(options.get("timed", 0)),
    )
    # Added columns come after even the time columns, so that no column's position ever changes.
    first = [parse_column(argument) for argument in plain if argument and not ADDITION.match(argument)]
    added = [parse_column(match[1]) for match in map(ADDITION.match, plain) if match]
    columns = (*first, *(TIME_COLUMNS if settings.timed else ()), *added)
    check_columns(settings, columns)
    return settings, columns


def check_columns(settings: Settings, columns: tuple[Column, ...]) -> None:
    if (own := len(columns) - len(TIME_COLUMNS) * settings.timed) > MAX_COLUMNS:
        raise ProgrammingError(f"a collection has at most {MAX_COLUMNS} columns of its own, not {own}")
    names = [column.name.lower() for column in columns]
    for name in names:
        if is_reserved(name):
            raise ProgrammingError(f"the column name {name!r} is tsdb's own; choose another")
        if names.count(name) > 1:
            raise ProgrammingError(f"the column {name!r} is there twice")


def is_reserved(column: str) -> bool:
    return column in _RESERVED or column.startswith("tsdb_")


def check_table_name(name: str) -> None:
    """Such a name could hide tsdb_check, or take that of a table that tsdb has yet to make."""
    if name.lower().startswith("tsdb_"):
        raise ProgrammingError(f"names that start with tsdb_ are tsdb's own; choose another than {name!r}")


def _flag(value: object) -> bool:
    if value in (0, 1, "true", "false"):
        return value in (1, "true")
    raise ProgrammingError(f"timed must be true or false, not {value!r}")


def parse_column(argument: str) -> Column:
    if not (name := re.match(NAME, argument)):
        raise ProgrammingError(f"cannot read {argument!r} as a column or an option")
    if argument.lower() == "timed":
        raise ProgrammingError("write the option as timed=true, or give a column of that name a type")
    declared, index = argument[name.end() :].strip(), ""
    if suffix := _INDEX.search(declared):
        declared, index = declared[: suffix.start()].strip(), suffix[1].lower()
    unhonoured = _UNHONOURED.search(declared)
    if unhonoured or name[0].lower() in _TABLE_CONSTRAINTS:
        word = (unhonoured or name)[0].upper()
        raise NotSupportedError(
            f"{word} in {argument!r} is not supported; a column is: name TYPE [UNIQUE | INDEXED]"
        )
    if not _TYPE.fullmatch(declared):
        raise ProgrammingError(f"cannot read {argument!r}; a column is: name TYPE [UNIQUE | INDEXED]")
    return Column(unquote(name[0]), declared, index)
