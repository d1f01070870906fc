"""The `tsdb` command."""

import atexit
import errno
import gc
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
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours. Looking for cycles would take a tenth of many a command's time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    # Windows would otherwise use its code page in a pipe, and change the line breaks inside a cell.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    with escaped_output(), explained_waits():
        return _run(build_parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"]))


def _run(arguments: Namespace) -> int:
    try:
        # Imported only now, so that no command waits for another's libraries.
        status = getattr(import_module(f"tsdb.cli.{arguments.module}"), arguments.command)(arguments)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except OSError as error:
        if _is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
            return _PIPE_CLOSED
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (Error, apsw.Error, UnicodeError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__)
    except Exception:  # Printed here, while it is still escaped.
        traceback.print_exc()
        return 1


def _is_closed_pipe(error: OSError) -> bool:
    """Windows calls a write to one an invalid argument."""
    is_invalid_write = error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_invalid_write)


def _fail(problem: object, status: int = 1) -> int:
    print("tsdb:", " ".join(str(problem).splitlines()), file=sys.stderr)
    return status
