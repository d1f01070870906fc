"""Arguments that only SQL has: the ids in `among`, and those of CREATE VIRTUAL TABLE."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import ProgrammingError

NAME = r"""(?:"(?:[^"]|"")+"|'(?:[^']|'')+'|`(?:[^`]|``)+`|\[[^\]]+\]|[^\W\d][\w$]*)"""
_OPTION = re.compile(r"(\w+)\s*=\s*(.*)", re.DOTALL)
_WORDS = {"true": 1, "false": 0, "null": None}


def ids(sequence: Iterable[int]) -> str:
    """SqlRow ids in the form that the `among` argument takes."""
    values = sequence.tolist() if isinstance(sequence, np.ndarray) else list(sequence)
    return json.dumps(_id_array([int(v) if isinstance(v, np.integer) else v for v in values]).tolist())


def among_ids(among: Any, name: str = "among") -> NDArray[np.int64] | None:
    """The sorted, distinct ids in an `among` argument, or None if it was left out."""
    if among is None:
        return None
    values = None
    if isinstance(among, str):
        with suppress(ValueError, RecursionError):
            values = json.loads(among)
    if not isinstance(values, list):
        raise ProgrammingError(
            f"{name} must be a JSON array of ids, such as (SELECT json_group_array(id) FROM ...), "
            "or tsdb.ids(sequence) from Python"
        )
    ordered = np.sort(_id_array(values, name))
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


def _id_array(values: list[Any], name: str = "among") -> NDArray[np.int64]:
    if set(map(type, values)) <= {int}:
        with suppress(OverflowError):
            return np.array(values, np.int64)
    bad = next(value for value in values if type(value) is not int or not -(2**63) <= value < 2**63)
    raise ProgrammingError(f"{name} must hold integer ids, not {bad!r:.40}")


def unquote(token: str) -> str:
    """The name or text that an SQL token spells."""
    if len(token) > 1 and token[0] in "\"'`" and token[-1] == token[0]:
        return token[1:-1].replace(token[0] * 2, token[0])
    return token[1:-1] if token[:1] + token[-1:] == "[]" else token


def split_options(arguments: Iterable[str], known: Collection[str]) -> tuple[list[str], dict[str, Any]]:
    """Part a module's arguments into plain ones, as written, and `name=value` options, as values."""
    plain, options = [], {}
    for argument in map(str.strip, arguments):
        if not (match := _OPTION.fullmatch(argument)):
            plain.append(argument)
            continue
        name = match[1].lower()
        if name not in known:
            raise ProgrammingError(f"unknown option {name!r}; the options are {', '.join(known)}")
        if name in options:
            raise ProgrammingError(f"the option {name} is given twice")
        options[name] = _literal(match[2])
    return plain, {name: value for name, value in options.items() if value is not None}


def _literal(token: str) -> Any:
    for number in int, float:
        with suppress(ValueError):
            return number(token)
    return _WORDS.get(token.lower(), unquote(token))
