"""The PEP 249 exception family, raised by every layer."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # All but tab and newline.


def printable(text: str) -> str:
    """Text with nothing that a terminal would act on. The escapes are JSON's, so JSON keeps its meaning."""
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


class Warning(Exception):
    """Required by PEP 249; never raised."""


class Error(Exception):
    """Base of every error that tsdb raises."""

    def __str__(self) -> str:
        """A message may quote a file, and is likely to be printed."""
        return printable(super().__str__())


class InterfaceError(Error):
    """The driver was misused."""


class DatabaseError(Error):
    """Base of the errors about a database. Raised itself when a file is damaged."""


class DataError(DatabaseError):
    """A value is unusable: NaN, the wrong shape, past a limit."""


class OperationalError(DatabaseError):
    """The work could not go on: a lock, a full disk, an interrupt, a missing table."""


class IntegrityError(DatabaseError):
    """A constraint failed."""


class InternalError(DatabaseError):
    """A fault in tsdb or SQLite."""


class ProgrammingError(DatabaseError):
    """A call or statement is wrong: a bad option, a missing argument, a closed connection."""


class NotSupportedError(DatabaseError):
    """The request is understood, but tsdb does not do it."""
