"""The `tsdb` command."""

import io
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

import apsw

from tsdb.cli.parser import build_parser
from tsdb.cli.progress import explained_waits
from tsdb.cli.terminal import escaped_output
from tsdb.errors import Error

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with escaped_output(), explained_waits():
        return _run(build_parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"]))


def _run(arguments: Namespace) -> int:
    try:
        # Imported only now, so that no command waits for another's libraries.
        status = getattr(import_module(f"tsdb.cli.{arguments.module}"), arguments.command)(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (Error, apsw.Error, UnicodeError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__)
    except Exception:  # Printed here, while it is still escaped.
        traceback.print_exc()
        return 1


def _fail(problem: object, status: int = 1) -> int:
    print("tsdb:", " ".join(str(problem).splitlines()), file=sys.stderr)
    return status
