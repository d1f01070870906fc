"""`tsdb sql`: statements, scripts and a shell built on APSW's."""

import io
import sys
import time
from argparse import Namespace
from contextlib import ExitStack
from typing import Any

import apsw.shell

import tsdb
from tsdb.cli.database import opened, parameters
from tsdb.cli.output import write_result
from tsdb.cli.parser import FORMATS
from tsdb.cli.progress import bar
from tsdb.cli.terminal import for_csv
from tsdb.dbapi.internal import in_session
from tsdb.dbapi.statement import ScriptLines, statements
from tsdb.errors import ProgrammingError

# These would see only the SQLite file, without the series, or lose tsdb's SQL.
_WITHDRAWN = {f"command_{name}" for name in ("open", "close", "connection", "restore", "dump")}


def sql(arguments: Namespace) -> None:
    if arguments.sql is not None and arguments.file:
        raise ProgrammingError("give SQL or --file, not both")
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig")  # As a file is read, and not in Windows's code page.
    with ExitStack() as stack:
        script = stack.enter_context(open(arguments.file, encoding="utf-8-sig")) if arguments.file else None
        options = {"single_file": arguments.single_file, "immutable": arguments.immutable}
        con = stack.enter_context(opened(arguments.database, arguments.readonly, create=True, **options))
        shell = Shell(con, arguments.format, script)
        shell.bindings.update(parameters(arguments.param))
        if arguments.sql is None and shell.interactive:
            shell.cmdloop(f"tsdb {tsdb.__version__}. End statements with ; and enter .help for more.\n")
        else:
            shell.run(arguments.sql)
        if con.in_transaction:
            raise ProgrammingError("a transaction was left open, so it is rolled back; end it with COMMIT")


class Shell(apsw.shell.Shell):
    def __init__(self, con: tsdb.Connection, format: str, script: Any = None) -> None:
        super().__init__(stdin=script, db=in_session(con, lambda session: session.db))
        self._con, self._format = con, format
        self.prompt, self.moreprompt, self.history_file = "tsdb> ", "  ..> ", "~/.tsdb_history"

    def run(self, text: str | None) -> None:
        """Run `text`, or else all the input, stopping at the first error."""
        self.interactive = False
        try:
            if text is not None:
                return self.process_complete_line(text)
            while (command := self.get_complete_line()) is not None:
                self.process_complete_line(command)
        except (self.Error, tsdb.Error, apsw.Error) as error:
            place = "" if text is not None else f"line {self.input_line_number}: "
            raise ProgrammingError(f"{place}{error}") from None

    def get_complete_line(self) -> str | None:
        """As APSW's, but a script's last statement needs no semicolon and comments may precede commands."""
        if self.interactive:
            return super().get_complete_line()
        script = ScriptLines()
        while (line := self.get_line()) is not None:
            if "\0" in line:
                raise self.Error("it has a NUL character; a script must be UTF-8 text")
            if not script.lines and line.startswith("."):
                return line
            if (script.lines or line.lstrip()[:2] not in ("", "--")) and script.completed_by(line):
                break
        return "\n".join(script.lines) or None

    def process_sql(
        self, sql: str, bindings: Any = None, internal: bool = False, summary: Any = None
    ) -> None:
        if internal or summary:
            return super().process_sql(sql, bindings, internal, summary)
        out = for_csv(self.stdout) if self._format == "csv" else self.stdout
        for statement in statements(sql):
            started = time.perf_counter()
            if self.echo:
                self.write_error(statement.strip() + "\n")
            try:
                with self._con.execute(statement, bindings or self.bindings) as cursor:
                    write_result(cursor, self._format, out)
            finally:
                bar.clear()
            if self.timer:
                self.write_error(f"{(time.perf_counter() - started) * 1000:.1f} ms\n")

    def command_mode(self, cmd: list[str]) -> None:
        """mode table|csv|json: Sets how results are shown"""
        if len(cmd) != 1 or cmd[0] not in FORMATS:
            raise self.Error(f"the modes are {', '.join(FORMATS)}")
        self._format = cmd[0]

    def command_colour(self, cmd: Any = None) -> None:
        """colour: Colours are always off, as no escape sequence is passed to the terminal"""
        super().command_colour(["off"])

    command_color = command_colour

    def command_tables(self, cmd: list[str]) -> None:
        """tables: Lists collections, models, tables and views, but not tsdb's own"""
        self.process_sql(
            "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') "
            "AND name NOT GLOB 'tsdb_*' AND name NOT GLOB 'sqlite_*' ORDER BY name"
        )

    def command_backup(self, cmd: list[str]) -> None:
        """backup FILE: Copies the database, with its series, to FILE"""
        if len(cmd) != 1:
            raise self.Error("backup takes the name of a file")
        self._con.backup(cmd[0])

    def __getattribute__(self, name: str) -> Any:
        if name in _WITHDRAWN:
            raise AttributeError(name)
        return super().__getattribute__(name)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in _WITHDRAWN]
