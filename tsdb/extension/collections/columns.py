"""A collection's columns as SQLite numbers them: id, series, the user's own, and then the hidden ones."""

from tsdb.sqltext import quote_name
from tsdb.store.definition import Column

ROWID, ID, SERIES, FIRST_OWN = -1, 0, 1, 2

DISTANCE, BAND = "match_distance", "match_band"
_HIDDEN_TYPES = {DISTANCE: "REAL", BAND: ""}  # The command column follows these.
LAST_TIME = "last_time"  # Hidden too, and last, unless a column of the user's has the name.
FIXED_NAMES = {"id", "series", *_HIDDEN_TYPES}


class TableColumns:
    def __init__(self, own: tuple[Column, ...], timed: bool) -> None:
        self.own = own
        first_hidden = FIRST_OWN + len(own)
        self.own_numbers = range(FIRST_OWN, first_hidden)
        # Of the values that SQLite gives for a row.
        self.own_part, self.hidden_part = slice(FIRST_OWN, first_hidden), slice(first_hidden, None)
        hidden = {name: number for number, name in enumerate(_HIDDEN_TYPES, first_hidden)}
        self.distance, self.band = hidden[DISTANCE], hidden[BAND]
        self.command = first_hidden + len(hidden)
        has_last_time = timed and LAST_TIME not in (column.name.lower() for column in own)
        self.last_time = self.command + 1 if has_last_time else None

    def schema(self, table: str) -> str:
        """What SQLite is told of the virtual table."""
        # As in FTS5, commands go to a hidden column with the table's name, if that name is free.
        timing = {LAST_TIME: "TEXT"} if self.last_time else {}
        taken = FIXED_NAMES | timing.keys() | {column.name.lower() for column in self.own}
        command = "tsdb_command" if table.lower() in taken else table
        own = [f"{quote_name(column.name)} {column.type}" for column in self.own]
        hidden = [
            f"{quote_name(name)} {type} HIDDEN"
            for name, type in {**_HIDDEN_TYPES, command: "", **timing}.items()
        ]
        return f"CREATE TABLE x(id INTEGER, series SERIES, {', '.join(own + hidden)})"
