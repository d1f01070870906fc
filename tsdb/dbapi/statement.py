"""What must be known of a statement's text before it runs."""

import functools
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import apsw

from tsdb.dbapi.lists import list_use_for
from tsdb.errors import ProgrammingError
from tsdb.extension.arguments import unquote
from tsdb.extension.session import ListUse
from tsdb.sqltext import COMMENT, NOTHING, QUOTED, words_of

_BLANK = re.compile(NOTHING, re.DOTALL)
_CHANGE = re.compile(rf"{NOTHING}(?:insert|update|delete|replace)\b", re.DOTALL | re.IGNORECASE)
_QUOTED_OR_END = re.compile(rf"{QUOTED}|{COMMENT}|;", re.DOTALL)
_DROP = re.compile(rf"{NOTHING}drop\b", re.DOTALL | re.IGNORECASE)
_OPENERS = "'", '"', "`", "[", "/*"
_KEYS = {"id": "id", "*": "id", "rowid": "rowid", "oid": "rowid", "_rowid_": "rowid"}


class Statement(NamedTuple):
    sql: str
    changes: bool  # Whether it is a change that opens a transaction.
    returned_keys: frozenset[tuple[str, str]]  # As in Session.
    dropped: str | None  # What it drops, in lower case.
    list_use: ListUse


@functools.lru_cache(maxsize=256)
def parse(sql: str) -> Statement:
    """The one statement in `sql`."""
    if not isinstance(sql, str):
        raise TypeError(f"a statement must be str, not {type(sql).__name__}")
    if "\0" in sql:
        raise ProgrammingError("the statement contains a null character")
    if ";" in sql and (end := next(_ends(sql), None)) is not None:
        if not _BLANK.fullmatch(sql, end):
            raise ProgrammingError("only one statement can run at a time; use executescript for several")
        sql = sql[:end]
    keys = _returned_keys(words_of(sql)) if "returning" in sql.lower() else frozenset()
    dropped = unquote(words_of(sql)[-1]) if _DROP.match(sql) else None
    return Statement(sql, bool(_CHANGE.match(sql)), keys, dropped, list_use_for(sql))


def statements(script: str) -> Iterator[str]:
    start = 0
    for end in _ends(script):
        yield script[start : end + 1]
        start = end + 1
    if not _BLANK.fullmatch(script, start):
        yield script[start:]


class ScriptLines:
    """Gathers lines until they end a statement, looking at each only once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._open = ""  # The quote or comment that the last line left open.
        self._ended = False  # Whether only comments follow the last semicolon.

    def completed_by(self, line: str) -> bool:
        self.lines.append(line)
        text, rest = f"{self._open} {line}\n", 0
        self._open = ""
        for token in _QUOTED_OR_END.finditer(text):
            if token[0] == ";":
                self._ended, rest = True, token.end()
            elif token.end() == len(text):  # Only an unclosed one takes in the newline.
                self._open = next(opener for opener in _OPENERS if token[0].startswith(opener))
        self._ended = self._ended and bool(_BLANK.fullmatch(text, rest))
        return self._ended and not self._open and apsw.complete("\n".join(self.lines))


def _ends(sql: str) -> Iterator[int]:
    """Where the semicolons that end statements are. A trigger's body has some of its own."""
    start = 0
    for token in _QUOTED_OR_END.finditer(sql):
        if token[0] == ";" and apsw.complete(sql[start : token.end()]):
            yield token.start()
            start = token.end()


def _returned_keys(words: list[str]) -> frozenset[tuple[str, str]]:
    """Both keywords are reserved, so neither can be a bare name."""
    if "into" not in words or "returning" not in words:
        return frozenset()
    named = words[words.index("into") + 1 :]
    table = unquote(named[2] if named[1:2] == ["."] and named[2:] else "".join(named[:1]))
    clause = words[words.index("returning") :]
    asked = (
        unquote(word)
        for before, word in pairwise(clause)
        if word[0] != "'" and (word != "*" or before in ("returning", ","))
    )
    return frozenset((table, _KEYS[name]) for name in asked if name in _KEYS)
