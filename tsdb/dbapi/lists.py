"""Letting MATCH see the whole of an IN list, so that it can choose its candidates by it.

APSW fails a statement when such a list is empty, before the collection hears of it. So only a statement that
can be run again is planned that way: one that changes nothing, and none of whose rows has been handed out.
"""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

import apsw

from tsdb.extension.session import ListUse, Session
from tsdb.sqltext import words_of

_COLLATE, _MATCH = re.compile("collate", re.IGNORECASE), re.compile("match", re.IGNORECASE)
_EMPTY_LIST = "<NULL>"  # APSW's whole message.
_CHANGES = {"insert", "update", "delete", "replace"}
_FEW_ROWS = {"limit", "group", "count", "min"}  # Without these, the user may mean to fetch rows one by one.
_MOST_HELD = 10_000


def list_use_of_script(sql: str) -> ListUse:
    return "never" if _COLLATE.search(sql) else "after"  # Even in quotes: a model's `where` is SQL too.


def list_use_for(sql: str) -> ListUse:
    if (use := list_use_of_script(sql)) == "never" or not _MATCH.search(sql):
        return use
    said = set(words := words_of(sql))
    is_query = words[:1] in (["select"], ["with"]) and said.isdisjoint(_CHANGES)
    has_list = "match" in said and ("in" in said or "or" in said)  # SQLite turns some ORs into lists.
    return "whole" if is_query and has_list and not said.isdisjoint(_FEW_ROWS) else "after"


def run_with(session: Session, use: ListUse, run: Callable[[str], Any], sql: str) -> Any:
    outer, session.list_use = session.list_use, use
    try:
        return run(sql)
    finally:
        session.list_use = outer


def run_with_lists(session: Session, sql: str, use: ListUse, run: Callable[[str], Any]) -> Any:
    """A statement's rows. `run` starts one, and returns its APSW cursor."""

    def planned(use: ListUse) -> Any:
        return run_with(session, use, run, f"/* {use} */ {sql}")  # APSW caches a plan by its text.

    if use != "whole":
        return run_with(session, use, run, sql)
    try:
        rows = planned("whole")
        if len(held := list(islice(rows, _MOST_HELD + 1))) <= _MOST_HELD:
            return iter(held)
        rows.close(True)
    except apsw.SQLError as error:
        if str(error) != _EMPTY_LIST:
            raise
        return iter(planned("each"))
    return iter(planned("after"))
