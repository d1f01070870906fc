"""Arguments that only SQL has: the ids in `among`, and those of CREATE VIRTUAL TABLE."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.errors import ProgrammingError

NAME = r"""(?:"(?:[^"]|"")+"|'(?:[^']|'')+'|`(?:[^`]|``)+`|\[[^\]]+\]|[^\W\d][\w$]*)"""
_OPTION = re.compile(r"(\w+)\s*=\s*(.*)", re.DOTALL)
_WORDS = {"true": 1, "false": 0, "null": None}
_MARK = b"\x89TSDids\0"  # Starts a BLOB of ids, which are little-endian int64s.
_MOST_AS_JSON = 1024
_TEXT_AT_ONCE = 1 << 18  # Parsed in a few milliseconds.
_JSON_SPACE = " \t\r\n"


def ids(sequence: Iterable[int]) -> str | bytes:
    """Row ids in the form that the `among` argument takes: JSON text for a few, and a BLOB for many."""
    values = distinct_ids(sequence)
    if len(values) <= _MOST_AS_JSON:
        return json.dumps(values.tolist())
    return b"".join([_MARK, np.ascontiguousarray(values, "<i8").data])


def distinct_ids(sequence: Iterable[int]) -> NDArray[np.int64]:
    """A sequence's, checked and sorted."""
    if hasattr(sequence, "__array__") and not np.ma.is_masked(sequence):
        array = np.asarray(sequence)
        if array.ndim == 1 and array.dtype.kind in "iu" and np.can_cast(array.dtype, np.int64):
            return _rising(np.ascontiguousarray(array, np.int64))
    values = sequence.tolist() if isinstance(sequence, np.ndarray) else list(sequence)
    if set(map(type, values)) != {int}:
        values = [int(value) if isinstance(value, np.integer) else value for value in values]
    return _rising(_id_array(values, "among"))


def among_ids(among: Any, poll: Callable[[], object], name: str = "among") -> NDArray[np.int64] | None:
    """The sorted, distinct ids in an `among` argument, or None if it was left out."""
    if among is None:
        return None
    if isinstance(among, bytes) and among.startswith(_MARK) and len(among) % 8 == 0:
        return _rising(np.frombuffer(among, "<i8", offset=len(_MARK)))
    if isinstance(among, str):
        with suppress(ValueError, RecursionError):
            return _rising(np.concatenate([_id_array(part, name) for part in _parsed(among, poll)]))
    raise ProgrammingError(
        f"{name} must be a JSON array of ids, such as (SELECT json_group_array(id) FROM ...), "
        "or tsdb.ids(sequence) from Python"
    )


def _parsed(text: str, poll: Callable[[], object]) -> Iterator[list[Any]]:
    """A JSON array of numbers, in parts."""
    text = text.strip(_JSON_SPACE)
    if text[:1] != "[":
        raise ValueError
    start = 1
    while start:
        poll()
        comma = text.find(",", start + _TEXT_AT_ONCE)
        part = json.loads(f"[{text[start:comma]}]" if comma > 0 else f"[{text[start:]}")
        if not part and (start > 1 or comma > 0):
            raise ValueError
        yield part
        start = comma + 1


def _id_array(values: list[Any], name: str) -> NDArray[np.int64]:
    if set(map(type, values)) <= {int}:
        with suppress(OverflowError):
            return np.array(values, np.int64)
    bad = next(value for value in values if type(value) is not int or not -(2**63) <= value < 2**63)
    raise ProgrammingError(f"{name} must hold integer ids, not {bad!r:.40}")


def _rising(values: NDArray[np.int64]) -> NDArray[np.int64]:
    if (values[1:] > values[:-1]).all():
        return values
    values = np.sort(values)
    is_new = np.r_[True, values[1:] != values[:-1]]
    return values if is_new.all() else values[is_new]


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
