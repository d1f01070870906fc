"""What the store needs of the file system."""

import os
from contextlib import suppress
from typing import NamedTuple

from tsdb.errors import OperationalError

POSIX = os.name == "posix"


class Access(NamedTuple):
    """A file's permissions and owner. By default, this user's alone."""

    mode: int = 0o600
    user: int = -1
    group: int = -1


def access_of(path: str) -> Access:
    """The access for files that hold what the one at `path` does. An in-memory database has no path."""
    if not path:
        return Access()
    try:
        status = os.stat(path)
    except OSError as error:
        raise OperationalError(f"{path} was moved or deleted while open: {error.strerror}") from None
    return Access(status.st_mode & 0o666 | 0o600, status.st_uid, status.st_gid)


def may_write(path: str) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def touch(path: str, access: Access) -> None:
    """Make an empty file, if there is none, with these permissions and where we may this owner."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, access.mode))
    except FileExistsError:
        return
    with suppress(OSError):  # Some file systems have neither.
        os.chmod(path, access.mode)
        if POSIX:
            os.chown(path, access.user if os.geteuid() == 0 else -1, access.group)


def allocate(path: str, size: int) -> None:
    """Give a file real blocks. Writing to a hole through a map is a signal when the disk is full."""
    if hasattr(os, "posix_fallocate"):
        with open(path, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)


def sync_folder(path: str) -> None:
    """Make a file's name durable, where the system lets a folder be opened."""
    if POSIX:
        folder = os.open(os.path.dirname(path) or ".", os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
